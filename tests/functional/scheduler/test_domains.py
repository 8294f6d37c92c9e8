"""The agent's reading of the XML that Nova's libvirt driver really writes."""

import os
from xml.etree import ElementTree

from nova.tests.fixtures import libvirt as fakelibvirt
from nova.tests.functional.libvirt.base import LibvirtNeutronFixture

from tests import support
from tests.functional.scheduler import base
from vnuioa_agent.host.domain import parse_domain

NETWORK = [{"uuid": LibvirtNeutronFixture.network_1["id"]}]


def shape(xml):
    return {element.tag for element in ElementTree.fromstring(xml).iter()}


class DomainTest(base.CloudTestCase):
    def setUp(self):
        super().setUp()
        self.flags(instances_path="/var/lib/nova/instances")
        self.written = self.capture_xml()

    def start(self, **kwargs):
        pages = [fakelibvirt.create_mempages([(4, 1048576), (2048, 2048)]) for _ in range(2)]
        info = fakelibvirt.HostInfo(cpu_nodes=2, cpu_cores=3, cpu_threads=2, mempages=pages)
        self.start_compute("host", host_info=info, **kwargs)

    def domain(self, name, extra_specs, networks=NETWORK):
        """Boot a guest, and check that the fixture which the lab boots is still like its XML."""
        self._delete_server(self.boot(extra_specs, networks=networks, name=name))
        xml, fixture = self.written[-1], support.FIXTURES / "domains" / f"{name}.xml"
        if os.environ.get("VNUIOA_WRITE_FIXTURES"):
            fixture.write_text(xml)
        self.assertEqual(shape(xml), shape(fixture.read_text()))
        return parse_domain(xml)

    def test_guests_with_no_cpu_sets_configured(self):
        self.start()
        floating = self.domain("floating", None)
        self.assertEqual(
            ("floating", None, "auto"), (floating.kind, floating.cpuset, floating.workload)
        )
        self.assertEqual(
            (2, 1024, 1), (floating.vcpus, floating.memory_mib, len(floating.interfaces))
        )
        self.assertEqual("foreign", self.domain("opted_out", {"vnuioa:locality": "off"}).kind)

    def test_guests_with_shared_and_dedicated_sets(self):
        self.flags(cpu_shared_set="0-2,6-8", cpu_dedicated_set="3-5,9-11", group="compute")
        self.start()
        floating = self.domain("floating_sharedset", base.IO)
        self.assertEqual(("floating", "io"), (floating.kind, floating.workload))
        self.assertEqual({0, 1, 2, 6, 7, 8}, floating.cpuset)
        realtime = {
            "hw:cpu_policy": "dedicated",
            "hw:cpu_realtime": "yes",
            "hw:cpu_realtime_mask": "^0",
        }
        for name, extra_specs in {
            "numa_shared": {"hw:numa_nodes": "1"},
            "hugepages": {"hw:mem_page_size": "large"},
            "dedicated": {"hw:cpu_policy": "dedicated"},
            "mixed": {"hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": "1"},
            "realtime": realtime,
        }.items():
            # Neutron's fixture has two ports, and the lab needs this guest to have one.
            domain = self.domain(name, extra_specs, NETWORK if name == "numa_shared" else "none")
            self.assertEqual("nova_numa", domain.kind, name)
            self.assertEqual(1, len(domain.bound_to), name)
            self.assertEqual(name == "hugepages", domain.huge_pages, name)
            self.assertEqual(name == "realtime", domain.realtime, name)

    def test_a_guest_with_an_sriov_port(self):
        spec = '{"vendor_id": "8086", "product_id": "1515", "physical_network": "physnet4"}'
        self.flags(device_spec=[spec], group="pci")
        self.start(pci_info=fakelibvirt.HostPCIDevicesInfo(num_pfs=1, num_vfs=1, numa_node=1))
        port = self.neutron.create_port({"port": LibvirtNeutronFixture.network_4_port_1})["port"]
        domain = self.domain("sriov", None, [{"port": port["id"]}])
        self.assertEqual("passthrough", domain.kind)
        self.assertEqual(("0000:81:00.1",), domain.pci_interfaces)
