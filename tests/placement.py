"""Real placement on loopback, for the tests that run an agent against it."""

import atexit
import contextlib
import functools
import socket
import tempfile
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import requests
from oslo_policy import policy as oslo_policy
from placement import policy

from vnuioa_agent.model import report_format
from vnuioa_agent.model.report import provider_uuid
from vnuioa_demo import placement

HEADERS = {"X-Auth-Token": "admin", "OpenStack-API-Version": "placement 1.36"}
WRONG_BODIES = (
    b"",
    b"null",
    b"[]",
    b'{"healthy": true}',
    b"<h1>Log in</h1>",
    b'{"resource_providers": [{}], "resource_classes": [7], "provider_summaries": {"a": {}}}',
    b'{"resource_providers": {}, "resource_classes": {}, "provider_summaries": [], '
    b'"inventories": [], "generation": "1", "resource_provider_generation": null}',
    b'{"resource_providers": [{"uuid": "a", "name": "a", "generation": 0, '
    b'"parent_provider_uuid": null}], '
    b'"provider_summaries": {"a": {"resources": {"CUSTOM_VNUIOA_FORMAT": {"capacity": "2"}}}}}',
)
_given_ports = set()


@functools.cache
def application():
    directory = tempfile.TemporaryDirectory(prefix="vnuioa-placement-")
    atexit.register(directory.cleanup)
    return placement.placement_app(Path(directory.name))


def _conf():
    """Return the running service's options, which its policy controller holds."""
    application()
    return policy._ENFORCER.conf


def option_is_known(name):
    return name in _conf().placement


def free_port():
    """Return a port that nothing listens on, and that this process has not been given before."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        if port not in _given_ports:
            _given_ports.add(port)
            return port


class Placement:
    """A running, empty service, which can go down and come back on the same port."""

    def __init__(self, test):
        self.port, self.requests = 0, []
        # A test may set this to answer 200 in placement's stead, as a proxy might.
        self.wrong_body = lambda method, path: None
        self._running = contextlib.ExitStack()
        self._test = test
        test.addCleanup(self.stop)
        self.start()
        self._empty()

    def start(self):
        application()
        self.url = self._running.enter_context(placement.serve(self._application, self.port))
        self.port = urlsplit(self.url).port

    def stop(self):
        self._running.close()

    def call(self, method, path, json=None):
        return requests.request(method, self.url + path, json=json, headers=HEADERS, timeout=60)

    def set_option(self, name, value):
        _conf().set_override(name, value, "placement")
        self._test.addCleanup(_conf().clear_override, name, "placement")

    def forbid(self, rule):
        denial = oslo_policy.Rules.from_dict({rule: "!"})
        self._test.enterContext(mock.patch.dict(policy._ENFORCER.rules, denial))

    def spoil(self, body, number):
        """Answer with this body in place of one request, counted from the next as 0."""
        spoiled = len(self.requests) + number + 1
        self.wrong_body = lambda *_: body if len(self.requests) == spoiled else None

    def report(self, compute_uuid):
        response = self.call(
            "GET", f"/resource_providers/{provider_uuid(compute_uuid)}/inventories"
        )
        inventories = response.json().get("inventories")
        totals = {name: inventory["total"] for name, inventory in (inventories or {}).items()}
        return report_format.decode(totals) if totals else None

    def _empty(self):
        """A process has one database, so delete what earlier tests have left in it."""
        providers = self.call("GET", "/resource_providers").json()["resource_providers"]
        for provider in sorted(providers, key=lambda p: not p["parent_provider_uuid"]):
            self.call("DELETE", f"/resource_providers/{provider['uuid']}").raise_for_status()
        for entry in self.call("GET", "/resource_classes").json()["resource_classes"]:
            if entry["name"].startswith("CUSTOM_"):
                self.call("DELETE", f"/resource_classes/{entry['name']}").raise_for_status()

    def _application(self, environ, start_response):
        self.requests.append((environ["REQUEST_METHOD"], environ["PATH_INFO"]))
        if (body := self.wrong_body(*self.requests[-1])) is not None:
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            start_response("200 OK", [("Content-Type", "application/json")])
            return [body]
        return application()(environ, start_response)
