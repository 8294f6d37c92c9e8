"""A cloud of real processes on loopback. Only Glance and Neutron are stand-ins."""

import atexit
import concurrent.futures
import functools
import getpass
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pymysql
from keystoneauth1 import adapter, identity, session

from tests import support
from tests.cloud import stubs
from tests.cloud.processes import Processes
from tests.cloud.rabbit import Rabbit
from tests.placement import free_port
from vnuioa_agent.model import report_format
from vnuioa_agent.model.report import provider_uuid
from vnuioa_agent.reporting.placement import Placement

PASSWORD = "secret"
REPORT_MAX_AGE_S = 24
DATABASES = ("keystone", "placement", "nova_api", "nova_cell0", "nova")
SERVICES = ("database", "keystone", "placement", "compute", "stubs")


def ini(sections):
    return "".join(
        f"[{name}]\n" + "".join(f"{key} = {value}\n" for key, value in options.items())
        for name, options in sections.items()
    )


@functools.cache
def shared_cloud():
    """Start one cloud for all tests. VNUIOA_CLOUD_LOGS names a directory for its logs."""
    directory = Path(tempfile.mkdtemp(prefix="vnuioa-cloud-"))
    cloud = Cloud(directory)

    def stop():
        cloud.processes.stop_all()
        for log in directory.glob("*.log") if os.environ.get("VNUIOA_CLOUD_LOGS") else ():
            shutil.copy(log, os.environ["VNUIOA_CLOUD_LOGS"])
        shutil.rmtree(directory, ignore_errors=True)

    atexit.register(stop)
    cloud.start()
    return cloud


class Cloud:
    def __init__(self, directory):
        self.directory = directory
        self.ports = {name: free_port() for name in SERVICES}
        self.urls = {name: f"http://127.0.0.1:{port}" for name, port in self.ports.items()}
        self.environment = {
            "PATH": f"{support.BIN}:/usr/sbin:/usr/bin:/bin",
            "HOME": str(directory),
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(support.PROJECT),
            "PYTHONWARNINGS": "ignore",
            "OS_CLOUD": "test",
        }
        self.processes = Processes(directory, self.environment)
        self.rabbit = Rabbit(self.processes)
        self.bus_url, self.ports["bus"] = self.rabbit.url, self.rabbit.port
        self.session = session.Session(identity.Password(**self.credentials("admin")), timeout=120)
        self.placement = Placement(adapter.Adapter(self.session, service_type="placement"))
        self.computes = {}

    def start(self):
        self._start_database_and_bus()
        self._configure()
        with concurrent.futures.ThreadPoolExecutor() as pool:
            for job in [pool.submit(self._prepare_keystone), pool.submit(self._prepare_nova)]:
                job.result()
        self._serve("keystone", "keystone.wsgi.api", OS_KEYSTONE_CONFIG_DIR=self.directory)
        self._serve("placement", "placement.wsgi.api", OS_PLACEMENT_CONFIG_DIR=self.directory)
        self._serve("stubs", "tests.cloud.stubs", KERNEL=self.directory / "guest.elf")
        self.processes.wait_for_port(self.ports["keystone"])
        self._fill_keystone()
        for name in ("placement", "bus"):
            self.processes.wait_for_port(self.ports[name])
        self._serve("compute", "nova.wsgi.osapi_compute", OS_NOVA_CONFIG_DIR=self.directory)
        for name in ("conductor", "scheduler"):
            self.processes.start(name, f"nova-{name}", "--config-file", "nova.conf")
        self.processes.wait_for_port(self.ports["compute"])

    def credentials(self, user):
        return {
            "auth_url": f"{self.urls['keystone']}/v3",
            "username": user,
            "password": PASSWORD,
            "project_name": "admin" if user == "admin" else "service",
            "user_domain_id": "default",
            "project_domain_id": "default",
        }

    def account(self, user):
        """Return the options of a section that holds credentials."""
        return {"auth_type": "password", "region_name": "RegionOne", **self.credentials(user)}

    def database_url(self, name):
        return f"mysql+pymysql://root@127.0.0.1:{self.ports['database']}/{name}?charset=utf8"

    def compute_sections(self):
        """Return what nova-compute needs to find the rest of the cloud."""
        return {
            "DEFAULT": {"transport_url": self.bus_url, "my_ip": "127.0.0.1"},
            "placement": self.account("nova"),
            "neutron": {**self.account("nova"), "endpoint_override": self.urls["stubs"]},
            "glance": {"endpoint_override": self.urls["stubs"]},
            "service_user": {"send_service_user_token": True, **self.account("nova")},
            "vnc": {"enabled": False},
            "oslo_concurrency": {"lock_path": "$state_path"},
        }

    def agent_sections(self):
        """Return how an agent reaches the cloud. Its account has only the `service` role."""
        return {
            "DEFAULT": {"transport_url": self.bus_url},
            "placement": self.account("vnuioa"),
            "oslo_messaging_notifications": {"driver": "messagingv2"},
        }

    def add_compute(self, name, busy_node):
        """Start nova-compute with the fake driver, beside an agent whose host has a busy node."""
        root = self.directory / name
        state = root / "etc/nova"
        state.mkdir(parents=True)
        own = {
            "host": name,
            "state_path": state,
            "compute_driver": "fake.FakeDriverWithoutFakeNodes",
        }
        (state / "nova.conf").write_text(ini(self.compute_sections()) + ini({"DEFAULT": own}))
        self.processes.start(name, "nova-compute", "--config-file", state / "nova.conf")
        own = {
            "DEFAULT": {"mode": "enforce", "host": name, "sample_interval": 1},
            "hardware": {"root": root},
            "moves": {"smoothing": 3},
            "reporting": {"heartbeat": 4, "locality_interval": 5},
            "trial": {"allowed": True},
            "metrics": {"enabled": True, "bind_port": self.ports.setdefault(name, free_port())},
        }
        (root / "vnuioa.conf").write_text(ini(self.agent_sections()) + ini(own))
        self.set_busy(name, 11.5)
        self.processes.start(
            f"agent-{name}",
            *(sys.executable, "-m", "tests.cloud.agent", name, root, self.database_url("nova")),
            *(busy_node, "--config-file", root / "vnuioa.conf"),
        )

    def set_busy(self, name, cpus):
        (self.directory / "busy").write_text(str(cpus))
        (self.directory / "busy").rename(self.directory / name / "busy")

    def wait_for_computes(self, *names, timeout_s=300):
        """Wait until Nova can schedule to these hosts, and their agents have reported."""
        for name in names:
            find = functools.partial(self.placement.provider_named, name)
            self.computes[name] = self.processes.wait_for(f"{name}'s provider", find, timeout_s)
        self.nova_manage("cell_v2", "discover_hosts")
        for name in names:
            self.processes.wait_for(f"{name}'s report", lambda name=name: self.report(name))
            path = f"/resource_providers/{self.computes[name]}/inventories"
            inventories = functools.partial(self.placement.request, "GET", path)
            self.processes.wait_for("its inventory", lambda get=inventories: get()["inventories"])

    def report(self, name):
        totals = self.placement.reports().get(provider_uuid(self.computes[name]))
        return totals and report_format.decode(totals)

    def api(self, service, method, path, body=None):
        response = self.session.request(
            path,
            method,
            json=body,
            endpoint_filter={
                "service_type": service,
                "version": 3 if service == "identity" else None,
            },
            microversion="2.90" if service == "compute" else None,
        )
        return response.json() if response.content else None

    def openstack(self, *arguments, check=True):
        """Run the real client."""
        return self.processes.run(
            "openstack", "--os-compute-api-version", "2.90", *arguments, check=check
        )

    def boot(self, name, flavor, *more):
        """Create a server with the real client, and return it once it has settled."""
        made = self.openstack(
            *("server", "create", "--flavor", flavor, "--image", stubs.IMAGE, "--nic", "none"),
            *(*more, "-f", "json", name),
        )
        return self.settled(json.loads(made.stdout)["id"])

    def settled(self, server_id):
        def server():
            found = self.api("compute", "GET", f"/servers/{server_id}")["server"]
            return found["status"] != "BUILD" and found

        return self.processes.wait_for("a boot", server, timeout_s=900)

    def add_flavor(self, name, vcpus, extra_specs):
        flavor = {"id": name, "name": name, "vcpus": vcpus, "ram": 128, "disk": 1}
        self.api("compute", "POST", "/flavors", {"flavor": flavor})
        self.api("compute", "POST", f"/flavors/{name}/os-extra_specs", {"extra_specs": extra_specs})

    def nova_listens(self):
        """Return whether each of Nova's services takes messages."""
        heard = {name for name, consumers in self.rabbit.queues("consumers") if consumers != "0"}
        return heard >= {"conductor", "scheduler", *(f"compute.{name}" for name in self.computes)}

    def nova_manage(self, *arguments):
        self.processes.run("nova-manage", "--config-file", "nova.conf", *arguments)

    def _serve(self, name, module, **environment):
        command = sys.executable, "-m", "tests.cloud.serve", module, self.ports[name]
        self.processes.start(name, *command, **environment)

    def _start_database_and_bus(self):
        directory, ports = self.directory, self.ports
        self.rabbit.start()
        own = "--no-defaults", f"--datadir={directory}/mariadb", f"--user={getpass.getuser()}"
        self.processes.run("mariadb-install-db", *own, "--auth-root-authentication-method=normal")
        self.processes.start(
            "database",
            *("mariadbd", *own, "--bind-address=127.0.0.1", f"--port={ports['database']}"),
            *(f"--socket={directory}/mariadb.sock", "--innodb-flush-log-at-trx-commit=0"),
        )
        self.processes.wait_for_port(ports["database"])
        with pymysql.connect(host="127.0.0.1", port=ports["database"], user="root") as connection:
            for name in DATABASES:
                connection.cursor().execute(f"CREATE DATABASE {name} CHARACTER SET utf8")

    def _configure(self):
        directory = self.directory
        tokens = {
            **self.account("nova"),
            "interface": "public",
            "service_token_roles_required": True,
            "token_cache_time": 30,
        }
        files = {
            "keystone.conf": {
                "database": {"connection": self.database_url("keystone")},
                "identity": {"password_hash_rounds": 4},
                "cache": {"enabled": True, "backend": "dogpile.cache.memory"},
                "fernet_tokens": {"key_repository": directory / "keys"},
                "fernet_receipts": {"key_repository": directory / "keys"},
            },
            "placement.conf": {
                "placement_database": {
                    "connection": self.database_url("placement"),
                    "sync_on_startup": True,
                },
                "keystone_authtoken": tokens,
            },
            "nova.conf": {
                "DEFAULT": {
                    "host": "controller",
                    "state_path": directory,
                    "service_down_time": 600,
                },
                "api_database": {"connection": self.database_url("nova_api")},
                "database": {"connection": self.database_url("nova")},
                "keystone_authtoken": tokens,
                "conductor": {"workers": 1},
                "scheduler": {"workers": 2},
                "quota": {"instances": -1, "cores": -1},
                "vnuioa": {
                    "refresh_interval": 2,
                    "read_timeout": 15,
                    "max_wait": 15,
                    "report_max_age": REPORT_MAX_AGE_S,
                },
            },
        }
        for name, sections in files.items():
            (directory / name).write_text(ini(sections))
        with (directory / "nova.conf").open("a") as file:
            file.write(ini(self.compute_sections()))
            file.write((support.PROJECT / "etc/nova-vnuioa.conf").read_text())
        shutil.copy(f"{sys.prefix}/etc/nova/api-paste.ini", directory)
        clouds = {"clouds": {"test": {"auth": self.credentials("admin")}}}
        (directory / "clouds.yaml").write_text(json.dumps(clouds))

    def _prepare_keystone(self):
        manage = functools.partial(
            self.processes.run, "keystone-manage", "--config-file", "keystone.conf"
        )
        manage("db_sync")
        manage("fernet_setup", f"--keystone-user={os.getuid()}", f"--keystone-group={os.getgid()}")
        manage(
            *("bootstrap", f"--bootstrap-password={PASSWORD}", "--bootstrap-region-id=RegionOne"),
            f"--bootstrap-public-url={self.urls['keystone']}/v3",
        )

    def _prepare_nova(self):
        self.nova_manage("api_db", "sync")
        cell0 = self.database_url("nova_cell0")
        self.nova_manage("cell_v2", "map_cell0", "--database_connection", cell0)
        self.nova_manage("cell_v2", "create_cell", "--name", "cell1")
        self.nova_manage("db", "sync")

    def _fill_keystone(self):
        def create(kind, **fields):
            return self.api("identity", "POST", f"/{kind}s", {kind: fields})[kind]["id"]

        project = create("project", name="service", domain_id="default")
        roles = {r["name"]: r["id"] for r in self.api("identity", "GET", "/roles")["roles"]}
        self.users = {}
        for name, held in (
            ("nova", ("admin", "service")),
            ("vnuioa", ("service",)),
            ("tenant", ("member",)),
        ):
            user = self.users[name] = create("user", name=name, password=PASSWORD)
            for role in held:
                self.api("identity", "PUT", f"/projects/{project}/users/{user}/roles/{roles[role]}")
        for kind, url in (
            ("placement", self.urls["placement"]),
            ("compute", f"{self.urls['compute']}/v2.1"),
            ("image", self.urls["stubs"]),
            ("network", self.urls["stubs"]),
        ):
            service = create("service", name=kind, type=kind)
            create(
                "endpoint", service_id=service, interface="public", region_id="RegionOne", url=url
            )
        self.session.invalidate()  # Its token holds the catalogue.
