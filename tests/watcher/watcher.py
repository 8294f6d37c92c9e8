"""Watcher's three services, unpatched, beside the loopback cloud."""

import json
import sys

import pymysql

from tests.cloud.cloud import ini
from tests.placement import free_port


class Watcher:
    def __init__(self, cloud):
        self.cloud, self.processes, self.port = cloud, cloud.processes, free_port()
        self._configure()
        self._register()
        conf = "--config-file", "watcher.conf"
        self.processes.run("watcher-db-manage", *conf, "upgrade")
        for name in ("decision-engine", "applier"):
            self.processes.start(f"watcher-{name}", f"watcher-{name}", *conf)
        serve = sys.executable, "-m", "tests.cloud.serve", "watcher.wsgi.api", self.port
        self.processes.start("watcher-api", *serve, *conf)
        self.processes.wait_for_port(self.port)

    def api(self, method, path, body=None):
        response = self.cloud.session.request(
            f"http://127.0.0.1:{self.port}/v1{path}", method, json=body
        )
        return response.json()

    def client(self, *arguments):
        """Run the real client, and return what it shows."""
        return json.loads(self.processes.run("openstack", "optimize", *arguments, "-fjson").stdout)

    def ended(self, path):
        def record():
            found = self.api("GET", path)
            return found["state"] not in ("PENDING", "ONGOING") and found

        return self.processes.wait_for(f"the end of {path}", record)

    def _configure(self):
        cloud, account = self.cloud, self.cloud.account("nova")
        with pymysql.connect(host="127.0.0.1", port=cloud.ports["database"], user="root") as db:
            db.cursor().execute("CREATE DATABASE watcher CHARACTER SET utf8")
        clients = {**account, "valid_interfaces": "public"}
        sections = {
            "DEFAULT": {
                "transport_url": cloud.bus_url,
                "control_exchange": "watcher",
                "host": "controller",
                "state_path": cloud.directory,
            },
            "database": {"connection": cloud.database_url("watcher")},
            "keystone_authtoken": {**account, "interface": "public"},
            # Watcher prefers each service's own section, and so must the strategy.
            "watcher_clients_auth": {**account, "password": "wrong"},
            "nova": {**clients, "migration_interval": 1},
            "placement": clients,
            "collector": {"collector_plugins": "compute"},
            # Nova sends no notifications here, which would keep this model up to date.
            "watcher_cluster_data_model_collectors.compute": {"period": 5},
        }
        (cloud.directory / "watcher.conf").write_text(ini(sections))

    def _register(self):
        body = {"service": {"name": "watcher", "type": "infra-optim"}}
        service = self.cloud.api("identity", "POST", "/services", body)["service"]["id"]
        where = {"interface": "public", "region_id": "RegionOne"}
        endpoint = {"service_id": service, "url": f"http://127.0.0.1:{self.port}", **where}
        self.cloud.api("identity", "POST", "/endpoints", {"endpoint": endpoint})
