"""Nova's real API, conductor, scheduler and placement in one process, beside real agents."""

import sys
from pathlib import Path

import fixtures
from keystoneauth1 import loading
from nova.tests.fixtures import libvirt as fakelibvirt
from nova.tests.functional.libvirt import base
from nova.virt.libvirt import driver
from oslo_config import cfg

from tests import support
from tests.functional.scheduler.threads import ThreadSafety
from tests.unit.simulated import cycles
from vnuioa_demo.agent import placement_options, start_agent
from vnuioa_demo.host import Hardware, SimulatedHost
from vnuioa_nova import cache

CPUS_PER_NODE = 6
IO = {"vnuioa:workload": "io"}
REQUIRED = {**IO, "vnuioa:locality": "required"}


class CloudTestCase(base.ServersTestBase):
    microversion = "latest"
    ADMIN_API = True
    ADDITIONAL_FILTERS = ("NUMATopologyFilter", "PciPassthroughFilter")
    # The simulated hosts write domains as Nova 32 does, whichever release schedules for them.
    HOSTS_WRITE_EXTRA_SPECS = True

    def setUp(self):
        self.useFixture(ThreadSafety())
        if not getattr(self, "CAST_AS_CALL", True):  # Nova 27's base class ignores this.
            unused = fixtures.MockPatch("nova.tests.fixtures.CastAsCallFixture")
            self.useFixture(unused).mock.return_value = fixtures.Fixture()
        super().setUp()
        self.neutron = self.useFixture(base.LibvirtNeutronFixture(self))
        self.directory = Path(self.useFixture(fixtures.TempDir()).path)
        self.simulated, self.agents = {}, {}
        if self.HOSTS_WRITE_EXTRA_SPECS:
            self.useFixture(fixtures.MonkeyPatch("vnuioa_nova.request._WRITES_EXTRA_SPECS", 0))

        self.placement_url = self.placement.fixture.endpoint
        # Not by oslo.config's fixture, which would reset Nova's options before its services stop.
        cfg.CONF.register_opts(loading.get_auth_plugin_conf_options("admin_token"), "placement")
        self.flags(group="placement", **placement_options(self.placement_url))
        self.flags(group="vnuioa", refresh_interval=0, max_wait=60)
        cache.start_afresh()
        self.addCleanup(cache.start_afresh)

    def _setup_scheduler_service(self):
        """Start the scheduler with the lines that we tell operators to put in nova.conf."""
        self.flags(my_ip="127.0.0.1")
        self.flags(api_paste_config=f"{sys.prefix}/etc/nova/api-paste.ini", group="wsgi")
        lines = {}
        cfg.ConfigParser(str(support.PROJECT / "etc/nova-vnuioa.conf"), lines).parse()
        ours = lines["filter_scheduler"]
        self.flags(
            group="filter_scheduler",
            available_filters=ours["available_filters"],
            enabled_filters=ours["enabled_filters"][0].split(","),
            weight_classes=ours["weight_classes"][0].split(","),
        )
        return super()._setup_scheduler_service()

    def use_stock_scheduler(self):
        """Replace the scheduler with one that has only Nova's own filters and weighers."""
        self.scheduler.stop()
        for name in ("available_filters", "enabled_filters", "weight_classes"):
            cfg.CONF.clear_override(name, "filter_scheduler")
        self.scheduler = self.start_service("scheduler")

    def add_host(self, name, busy=(0, 0), ram_gib=16, mode="enforce", nics=None, conf="", **kwargs):
        """Start a two-node compute host, with `busy` CPUs in use on each node, and its agent."""
        info = fakelibvirt.HostInfo(cpu_nodes=2, cpu_cores=3, cpu_threads=2, kB_mem=ram_gib << 20)
        self.start_compute(name, host_info=info, **kwargs)
        if mode is None:
            return
        hardware = Hardware(
            cpus_per_node=CPUS_PER_NODE, mib_per_node=ram_gib << 9, nics=nics or {"eth0": 0}
        )
        host = self.simulated[name] = SimulatedHost(self.directory / name, name, hardware)
        host.tree.write("var/lib/nova/compute_id", self.compute_rp_uuids[name])
        for node, demand in enumerate(busy):
            host.boot(support.foreign_xml(f"other-{node}", CPUS_PER_NODE), demand, node=node)
        self.agents[name] = start_agent(host, mode, self.placement_url, conf)
        cycles(host, self.agents[name])

    def flavor(self, extra_specs=None, vcpus=2):
        return self._create_flavor(
            vcpu=vcpus, memory_mb=1024, disk=1, ephemeral=0, extra_spec=extra_specs
        )

    def boot(self, extra_specs=None, vcpus=2, networks="none", **kwargs):
        flavor = self.flavor(extra_specs, vcpus)
        return self._create_server(flavor_id=flavor, networks=networks, **kwargs)

    def host_chosen(self, *args, **kwargs):
        """Boot a server, delete it again, and return the host that it had."""
        server = self.boot(*args, **kwargs)
        self._delete_server(server)
        return host_of(server)

    def capture_xml(self):
        """Return a list that receives each domain's XML as Nova's libvirt driver writes it."""
        written, real = [], driver.LibvirtDriver._get_guest_xml

        def capture(*args, **kwargs):
            written.append(real(*args, **kwargs))
            return written[-1]

        self.useFixture(fixtures.MockPatchObject(driver.LibvirtDriver, "_get_guest_xml", capture))
        return written


class TwoHostsTestCase(CloudTestCase):
    """Stock Nova prefers `crowded` for its RAM, but only `roomy` has room beside its NIC."""

    def setUp(self):
        super().setUp()
        self.add_host("crowded", busy=(4.4, 0), ram_gib=20)
        self.add_host("roomy", busy=(0, 4.4), ram_gib=16)

    def assert_no_valid_host(self, extra_specs, **kwargs):
        server = self.boot(extra_specs, expected_state="ERROR", **kwargs)
        self.assertIn("No valid host", server["fault"]["message"])


def host_of(server):
    return server["OS-EXT-SRV-ATTR:host"]
