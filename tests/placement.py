"""Real placement on loopback, for the tests that run an agent against it."""

import atexit
import contextlib
import functools
import socket
import tempfile
from pathlib import Path

import requests

from vnuioa_agent.model import report_format
from vnuioa_agent.model.report import provider_uuid
from vnuioa_demo import placement

HEADERS = {"X-Auth-Token": "admin", "OpenStack-API-Version": "placement 1.36"}


@functools.cache
def application():
    directory = tempfile.TemporaryDirectory(prefix="vnuioa-placement-")
    atexit.register(directory.cleanup)
    return placement.placement_app(Path(directory.name))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Placement:
    """A service that can go down and come back on the same port. A process has one database."""

    def __init__(self, test):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.requests = []
        self._running = contextlib.ExitStack()
        test.addCleanup(self.stop)

    def start(self):
        application()
        self._running.enter_context(placement.serve(self._application, self.port))
        return self

    def stop(self):
        self._running.close()

    def call(self, method, path, json=None):
        return requests.request(method, self.url + path, json=json, headers=HEADERS, timeout=60)

    def empty(self):
        """Delete what other tests have left."""
        providers = self.call("GET", "/resource_providers").json()["resource_providers"]
        for provider in sorted(providers, key=lambda p: not p["parent_provider_uuid"]):
            self.call("DELETE", f"/resource_providers/{provider['uuid']}")

    def report(self, compute_uuid):
        response = self.call(
            "GET", f"/resource_providers/{provider_uuid(compute_uuid)}/inventories"
        )
        inventories = response.json().get("inventories")
        totals = {name: inventory["total"] for name, inventory in (inventories or {}).items()}
        return report_format.decode(totals) if totals else None

    def _application(self, environ, start_response):
        self.requests.append((environ["REQUEST_METHOD"], environ["PATH_INFO"]))
        return application()(environ, start_response)
