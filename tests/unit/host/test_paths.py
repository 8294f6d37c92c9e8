"""Each guest's path to its devices, from directory trees and Open vSwitch's own replies."""

import concurrent.futures
import contextlib
import dataclasses
import json
import os
import socket
import stat
import subprocess
import sys
import threading
import unittest
from unittest import mock

from tests import support
from tests.unit.simulated import SimulatedTestCase
from vnuioa_agent.host.paths import ovsdb
from vnuioa_agent.host.paths.netlink import Netlink
from vnuioa_agent.host.paths.network import Network
from vnuioa_agent.host.paths.pci import read_pci_device
from vnuioa_agent.host.topology import read_topology
from vnuioa_agent.model.errors import Unavailable
from vnuioa_agent.model.report import TUNNELS
from vnuioa_demo.guest import nova_xml

NET = "sys/class/net"


class PathTestCase(SimulatedTestCase):
    """eth0 is on node 0, eth1 on node 1 and so on. Netlink's answers are the test's to give."""

    def setUp(self):
        super().setUp()
        for n in (1, 2, 3):
            self.tree.write(f"{NET}/eth{n}/device/numa_node", n)
        self.addresses, self.routes, self.functions = {}, {}, {}
        answers = {
            "link_with": lambda _, address: self.addresses.get(address),
            "links_toward": lambda _, address: self.routes.get(address, []),
            "function_packets": lambda _, parent: self.functions,
        }
        self.enterContext(mock.patch.multiple(Netlink, **answers))

    def guest(self, port=None, devices="", io=0):
        """Boot a guest whose one virtual port is the named link, which is left unplugged."""
        xml = nova_xml(
            f"guest-{len(self.host.guests)}", 2, 128, {}, f"<devices>{devices}</devices>"
        )
        guest = self.host.boot(xml, 1, io, node=0)
        guest.domain = dataclasses.replace(guest.domain, interfaces=(port,) if port else ())
        return guest

    def measured(self, conf=""):
        self.start("observe", conf)
        return self.snapshot().instances

    def shares(self, conf=""):
        return [instance.device_share for instance in self.measured(conf)]

    def nics(self):
        return [(nic.node, nic.physnet) for nic in self.agent.sample.nics]

    def serve(self, name, reply):
        """Answer each request on one of Open vSwitch's sockets."""
        path, server = self.tree.root / name, socket.socket(socket.AF_UNIX)
        self.addCleanup(server.close)
        path.parent.mkdir(parents=True, exist_ok=True)
        server.bind(str(path))
        server.listen()

        def answer():
            with contextlib.suppress(OSError):
                while True:
                    with server.accept()[0] as connection:
                        connection.recv(65536)
                        connection.sendall(reply())

        threading.Thread(target=answer, daemon=True).start()


class KernelLinkTest(PathTestCase):
    def test_a_vlan_on_a_bond_follows_the_active_member_through_a_failover(self):
        for link, master in (
            ("tap", "br42"),
            ("bond0.42", "br42"),
            ("eth1", "bond0"),
            ("eth3", "bond0"),
        ):
            self.tree.add_link(link, master)
        self.tree.add_link("bond0.42", lower="bond0")
        self.tree.write(f"{NET}/eth3/bonding_slave/state", "backup")
        self.guest("tap")
        self.assertEqual([{1: 1}], self.shares())
        self.tree.write(f"{NET}/eth1/operstate", "down")
        self.tree.write(f"{NET}/eth3/bonding_slave/state", "active")
        self.assertEqual({3: 1}, self.snapshot().instances[0].device_share)
        self.assertEqual([(3, None)], self.nics())

    def test_active_nics_are_weighted_by_their_traffic(self):
        for link in ("tap", "eth1", "eth3"):
            self.tree.add_link(link, "br1")
        self.guest("tap")
        self.start("observe")
        for seconds in (10, 20):
            self.host.run(10)
            self.tree.write_packets({"eth1": 30_000 * seconds, "eth3": 10_000 * seconds})
            self.agent.cycle()
        share = self.agent.sample.snapshot.instances[0].device_share
        self.assertEqual({1: 0.75, 3: 0.25}, {n: round(value, 2) for n, value in share.items()})

    def test_an_empty_host_reports_the_nics_behind_its_bridges(self):
        self.assertEqual([], list(self.measured()))
        self.assertEqual([(0, None)], self.nics())

    def test_macvtap(self):
        self.tree.add_link("macvtap0", lower="eth2")
        self.guest("macvtap0")
        self.assertEqual([{2: 1}], self.shares())

    def test_what_cannot_be_traced_is_unknown_with_the_reason(self):
        self.tree.add_link("routed")
        self.tree.add_link("isolated", "br9")
        for port in ("routed", "isolated", "absent"):
            self.guest(port)
        instances = self.measured()
        self.assertEqual([{}] * 3, [instance.device_share for instance in instances])
        self.assertEqual(
            ["it is on no bridge", "br9 leads to no physical NIC", "the host has no link absent"],
            [problem for instance in instances for problem in instance.untraced.values()],
        )
        self.assertEqual([{3: 1}] * 3, self.shares("[hardware]\nnics = eth3"))

    def test_physnets_come_from_neutrons_files_unless_the_operator_says_otherwise(self):
        self.tree.write(
            "etc/neutron/plugins/ml2/sriov_agent.ini",
            "[sriov_nic]\nphysical_device_mappings = fast:eth1, fast:eth2",
        )
        self.measured()
        self.assertEqual([(1, "fast"), (2, "fast")], self.nics())
        self.measured("[hardware]\nnic_physnets = eth2:other\nnic_nodes = eth1:3")
        self.assertEqual([(3, "fast"), (2, "other")], self.nics())


class PciTest(PathTestCase):
    def device(self, address, node, pci_class):
        self.tree.write(f"sys/bus/pci/devices/{address}/numa_node", node)
        self.tree.write(f"sys/bus/pci/devices/{address}/class", pci_class)
        return self.tree.root / "sys/bus/pci/devices" / address

    def test_an_sriov_port_is_io_until_its_nic_counts_its_packets(self):
        parent = self.device("0000:81:00.0", 3, "0x020000")
        (parent / "net/eth3").mkdir(parents=True)
        (parent / "virtfn5").symlink_to("../0000:81:00.1")
        (self.device("0000:81:00.1", -1, "0x020000") / "physfn").symlink_to(parent)
        xml = (support.FIXTURES / "domains/sriov.xml").read_text()
        self.host.boot(xml.replace("<domain ", "<domain id='1' "), 1, node=0)
        (guest,) = self.measured()
        self.assertEqual(
            ("io", "assumed", {3: 1}),
            (guest.workload, guest.sources["io_per_s"], guest.device_share),
        )
        for count in (1000, 1400):
            self.functions = {4: 99_999, 5: count}
            (guest,) = self.snapshot().instances
        self.assertEqual(("auto", 40), (guest.workload, guest.io_per_s))

    def function_of(self, links):
        """Make a NIC on node 3 with these links and their attributes, and return its function."""
        parent = self.device("0000:81:00.0", 3, "0x020000")
        (parent / "virtfn0").symlink_to("../0000:81:00.1")
        (self.device("0000:81:00.1", 3, "0x020000") / "physfn").symlink_to(parent)
        for name, attributes in links.items():
            (parent / "net" / name).mkdir(parents=True)
            (parent / "net" / name / "device").symlink_to(parent)
            (self.tree.root / NET / name).symlink_to(parent / "net" / name)
            for attribute, value in attributes.items():
                self.tree.write(f"{NET}/{name}/{attribute}", value)
        return read_pci_device(self.tree.root, "0000:81:00.1", range(4))

    def test_no_kind_of_representor_is_taken_for_the_nic(self):
        ports = ("pf0vf0", "c1pf0vf2", "pf0sf8", "pf0", "pf0vfr1", "p0pf0vf1", "7", "p0s1")
        links = {
            f"port{n}": {"phys_port_name": port, "phys_switch_id": "1c34"}
            for n, port in enumerate(ports)
        }
        self.assertEqual("port7", self.function_of(links).parent)
        self.assertEqual({"port7"}, links.keys() & read_topology(self.tree.root).nics)

    def test_an_uplink_need_not_have_a_port_name(self):
        links = {"rep": {"phys_port_name": "pf0vf0"}, "uplink": {}}
        self.function_of(links)
        # Reading this fails, as it does where the driver has no name to give.
        (self.tree.root / NET / "uplink/phys_port_name").mkdir()
        self.assertEqual("uplink", read_pci_device(self.tree.root, "0000:81:00.1", [3]).parent)

    def test_of_two_ports_on_one_address_the_one_that_is_up_is_the_nic(self):
        links = {"ens1": {"operstate": "down"}, "ens1d1": {"operstate": "up"}}
        self.assertEqual("ens1d1", self.function_of(links).parent)

    def test_a_representor_on_a_bridge_is_no_way_out(self):
        self.function_of({"rep": {"phys_port_name": "pf0vf0"}})
        self.tree.write(f"{NET}/br1/lower_rep", "")
        for link in ("tap", "eth1"):
            self.tree.add_link(link, "br1")
        self.guest("tap")
        self.assertEqual([{1: 1}], self.shares())

    def test_every_whole_device_counts_but_only_a_nic_is_reported_as_one(self):
        for bus, pci_class in ((1, "0x020000"), (2, "0x030200"), (3, "0x0c0400")):
            self.device(f"0000:0{bus}:00.0", bus, pci_class)
            self.guest(
                devices=f"<hostdev type='pci'><source><address bus='{bus}'/></source></hostdev>"
            )
        self.assertEqual([{1: 1}, {2: 1}, {3: 1}], self.shares())
        self.assertEqual({1}, {node for node, _ in self.nics()} - {0})

    def link(self, path, target):
        target.mkdir(parents=True, exist_ok=True)
        (self.tree.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.tree.root / path).symlink_to(target)

    def test_a_vgpu_and_a_vdpa_port_count_on_the_node_of_the_device_behind_them(self):
        gpu, nic = (
            self.device("0000:02:00.0", 2, "0x030200"),
            self.device("0000:03:00.0", 3, "0x02"),
        )
        self.link("sys/class/mdev_bus/0000:02:00.0", gpu)
        self.link("sys/class/mdev_bus/mtty", self.tree.root / "sys/devices/virtual/mtty")
        self.link("sys/bus/mdev/devices/c60cc50e", gpu / "c60cc50e")
        self.link("sys/bus/vdpa/devices/vdpa7", nic / "mlx5_core.sf.2/vdpa7")
        (nic / "mlx5_core.sf.2/vdpa7/vhost-vdpa-0").mkdir()
        self.guest(
            devices="<hostdev type='mdev'><source><address uuid='c60cc50e'/></source></hostdev>"
        )
        self.guest(devices="<interface type='vdpa'><source dev='/dev/vhost-vdpa-0'/></interface>")
        self.assertEqual([{2: 1}, {3: 1}], self.shares())
        self.assertEqual((2,), self.agent.sample.traffic.wiring.vgpu_nodes)


class SwitchTest(PathTestCase):
    """The reply is what ovsdb-server gave for the bridges that tests/fixtures/ovsdb.sh makes."""

    def setUp(self):
        super().setUp()
        self.reply = json.loads((support.FIXTURES / "ovsdb.json").read_text())
        self.tree.write("sys/bus/pci/devices/0000:05:00.0/numa_node", 2)
        self.tree.write("sys/bus/pci/devices/0000:85:00.0/numa_node", 3)
        for link in ("tap-vlan", "tap-vxlan", "tap-ovn", "qvo1", "eth1"):
            self.tree.add_link(link, "ovs-system")
        self.addresses["192.0.2.1"] = "eth3"
        self.serve(ovsdb.SOCKET, lambda: json.dumps(self.reply).encode())

    def row(self, table, name):
        rows = self.reply["result"][list(ovsdb._COLUMNS).index(table)]["rows"]
        return next(row for row in rows if name in json.dumps(row))

    def test_a_port_goes_by_its_physnet_or_its_tunnel_and_with_no_known_network_by_either(self):
        for port in ("tap-vlan", "tap-vxlan", "tap-ovn"):
            self.guest(port)
        self.assertEqual([{1: 1}, {3: 1}, {1: 0.5, 3: 0.5}], self.shares())

    def test_a_tunnel_from_loopback_goes_by_the_route(self):
        self.tree.add_link("lo")
        self.addresses["192.0.2.1"], self.routes["192.0.2.2"] = "lo", ["eth2"]
        self.guest("tap-vxlan")
        self.assertEqual([{2: 1}], self.shares())

    def test_a_flow_based_tunnel_goes_by_ovns_address_or_the_routes_from_it(self):
        flow = [["local_ip", "flow"], ["remote_ip", "flow"]]
        self.row("Interface", "vxlan-1")["options"] = ["map", flow]
        self.row("Open_vSwitch", "")["external_ids"][1].append(["ovn-encap-ip", "192.0.2.1"])
        self.guest("tap-vxlan")
        self.assertEqual([{3: 1}], self.shares())
        self.tree.add_link("lo")
        self.addresses["192.0.2.1"], self.routes["192.0.2.2"] = "lo", ["eth1", "eth2"]
        self.assertEqual([{1: 0.5, 2: 0.5}], self.shares())

    def test_with_l2pop_and_no_tunnel_yet_a_port_goes_by_neutrons_local_ip(self):
        self.row("Interface", "vxlan-1")["type"] = "internal"
        self.guest("tap-vxlan")
        (guest,) = self.measured()
        self.assertIn("no [ovs] local_ip", guest.untraced["tap-vxlan"])
        ini = "etc/neutron/plugins/ml2/openvswitch_agent.ini"
        self.tree.write(ini, "[ovs]\nlocal_ip = 192.0.2.1\n")
        self.assertEqual([{}], self.shares())
        self.tree.write(ini, "[ovs]\nlocal_ip = 192.0.2.1\n[agent]\ntunnel_types = vxlan\n")
        self.assertEqual([{3: 1}], self.shares())
        self.assertIn((3, TUNNELS), self.nics())

    def test_hybrid_plug_crosses_the_veth_pair(self):
        for link in ("tap1", "qvb1"):
            self.tree.add_link(link, "qbr1")
        for link, index, peer in (("qvb1", 8, 9), ("qvo1", 9, 8)):
            self.tree.write(f"{NET}/{link}/ifindex", index)
            self.tree.write(f"{NET}/{link}/iflink", peer)
        self.guest("tap1")
        self.assertEqual([{1: 1}], self.shares())

    def test_vhost_user_follows_a_dpdk_bond_and_is_counted_by_the_switch(self):
        self.guest("vhu1")
        self.assertEqual([{2: 1}], self.shares())
        self.assertEqual([4, 3, 4, 4], [node.cpus for node in self.snapshot().nodes.values()])
        self.row("Port", "active-backup")["bond_active_slave"] = "02:00:00:00:00:02"
        self.row("Interface", "vhu1")["statistics"] = ["map", [["rx_packets", 9000]]]
        (guest,) = self.snapshot().instances
        self.assertEqual(({3: 1}, 900), (guest.device_share, guest.io_per_s))

    def dpdk_shares(self, devargs, numa_id):
        row = self.row("Interface", "dpdk0")
        row["options"] = ["map", [["dpdk-devargs", devargs]]]
        row["status"] = ["map", [["numa_id", numa_id]]]
        return self.shares()

    def test_a_dpdk_port_is_found_however_it_is_named(self):
        self.guest("vhu1")
        self.tree.write("sys/bus/pci/devices/0000:af:00.0/numa_node", 1)
        for link in ("eth1", "eth1.7"):
            self.tree.write(f"{NET}/{link}/address", "02:00:00:00:0a:0b")
        for devargs in (
            "af:00.0",
            "0000:AF:00.0,rxq_cqe_comp_en=0",
            "pci:0000:af:00.0",
            "bus=pci,addr=af:00.0/class=eth",
            "class=eth,mac=02:00:00:00:0A:0B",
            "net_af_xdp0,iface=eth1",
            "net_bonding0,mode=1,member=0000:af:00.0",
        ):
            with self.subTest(devargs):
                self.assertEqual([{1: 1}], self.dpdk_shares(devargs, "0"))

    def test_the_switch_gives_the_node_of_a_dpdk_port_that_sysfs_does_not_show(self):
        self.guest("vhu1")
        self.tree.write("sys/bus/pci/devices/0000:af:00.0/numa_node", -1)
        for devargs, numa_id, share in (
            ("class=eth,mac=02:00:00:00:00:01", "3", {3: 1}),
            ("class=eth,mac=02:00:00:00:00:01", "-1", {}),
            ("class=eth,mac=02:00:00:00:00:01", "9", {}),
            ("0000:af:00.0", "0", {}),
        ):
            with self.subTest(devargs=devargs, numa_id=numa_id):
                self.assertEqual([share], self.dpdk_shares(devargs, numa_id))

    def test_an_empty_host_reports_the_nics_that_a_guest_would_use(self):
        self.measured()
        self.assertEqual([(1, "physnet1"), (2, "fast"), (3, TUNNELS)], self.nics())

    def test_a_database_that_does_not_answer_is_logged_once(self):
        self.guest("tap-vlan")
        self.reply = {"result": None}
        with self.assertLogs("vnuioa_agent.sampler", "WARNING") as logs:
            (guest,) = self.measured()
            self.cycles(40)
        self.assertEqual(1, len(logs.output))
        self.assertIn("database did not answer", guest.untraced["tap-vlan"])


class ProviderBridgeTest(PathTestCase):
    """physnet1 and physnet2 are mapped to ovs1 and ovs2, and each test wires those to NICs."""

    def setUp(self):
        super().setUp()
        self.interfaces, self.indexes = {}, iter(range(10, 99))
        self.settings = {"ovn-bridge-mappings": "physnet1:ovs1,physnet2:ovs2"}
        self.switch = ovsdb.Switch(self.interfaces, self.settings)

    def port(self, bridge, name, kind="", options=None, physnet=None):
        config = {"physical_network": physnet} if physnet else {}
        self.interfaces[name] = ovsdb.Interface(
            name, bridge, kind, options or {}, config, bool(physnet), False, True, 0
        )
        if not kind:
            self.tree.add_link(name, "ovs-system")

    def patch(self, *bridges):
        for near, far in (bridges, bridges[::-1]):
            self.port(near, f"{near}-{far}", "patch", {"peer": f"{far}-{near}"})

    def veth(self, *bridges, physnet=None):
        """Join two bridges. Those whose names start with "linux" are the kernel's."""
        indexes = next(self.indexes), next(self.indexes)
        for way in (1, -1):
            (near, far), (index, peer) = bridges[::way], indexes[::way]
            if near.startswith("linux"):
                self.tree.add_link(f"{near}-{far}", near)
            else:
                self.port(near, f"{near}-{far}", physnet=physnet)
            self.tree.write(f"{NET}/{near}-{far}/ifindex", index)
            self.tree.write(f"{NET}/{near}-{far}/iflink", peer)

    def under_linux_bridges(self, integration="br-int"):
        for n in (1, 2):
            self.patch(integration, f"ovs{n}")
            self.veth(f"ovs{n}", f"linux{n}")
            self.tree.add_link(f"eth{n}", f"linux{n}")

    def network(self):
        root = self.tree.root
        return Network(root, read_topology(root), self.switch, Netlink(), (), ())

    def assert_leads_to(self, nics, route):
        self.assertEqual(nics, [device.name for device in route.devices])

    def assert_physnets_are_apart(self):
        for n in (1, 2):
            self.assert_leads_to([f"eth{n}"], self.network().physnets()[f"physnet{n}"])

    def test_a_port_has_only_its_physnets_nic_behind_a_veth_pair(self):
        self.under_linux_bridges()
        self.port("br-int", "tap", physnet="physnet2")
        self.assert_leads_to(["eth2"], self.network().of_port("tap"))
        self.assert_leads_to(["eth1", "eth2"], self.network().of_integration_bridge())

    def test_physnets_are_apart_on_an_empty_host_whatever_its_integration_bridge_is_called(self):
        self.under_linux_bridges("switch0")
        self.assert_physnets_are_apart()

    def test_what_starts_on_a_linux_bridge_stays_on_its_nic(self):
        self.under_linux_bridges()
        self.settings.clear()
        self.tree.add_link("tap", "linux1")
        self.tree.add_link("linux2.7", lower="linux2")
        self.addresses["192.0.2.1"], self.routes["192.0.2.9"] = "linux2.7", ["linux1"]
        self.port("br-tun", "vxlan-1", "vxlan", {"local_ip": "192.0.2.1"})
        self.patch("br-int", "br-tun")
        self.assert_leads_to(["eth1"], self.network().of_port("tap"))
        self.assert_leads_to(["eth1"], self.network().toward("192.0.2.9"))
        self.assert_leads_to(["eth2"], self.network().of_tunnels())

    def test_without_the_database_the_datapath_is_not_taken_for_one_bridge(self):
        self.under_linux_bridges()
        self.interfaces.clear()
        self.routes["192.0.2.9"] = ["linux1"]
        self.assert_leads_to(["eth1"], self.network().toward("192.0.2.9"))

    def test_a_veth_pair_between_two_of_the_switchs_bridges_is_like_a_patch(self):
        for n in (1, 2):
            self.veth("br-int", f"ovs{n}")
            self.port(f"ovs{n}", f"eth{n}")
        self.assert_physnets_are_apart()
        self.assert_leads_to(["eth1", "eth2"], self.network().of_integration_bridge())

    def test_a_provider_bridge_may_be_patched_to_the_bridge_that_has_its_nic(self):
        for n in (1, 2):
            self.patch("br-int", f"ovs{n}")
            self.patch(f"ovs{n}", f"outer{n}")
            self.port(f"outer{n}", f"eth{n}")
        self.assert_physnets_are_apart()

    def test_a_trunk_has_the_nics_of_its_parent_and_its_subports(self):
        self.under_linux_bridges()
        self.port("tbr-1", "tap", physnet="unset")
        for prefix, physnet, nics in (
            ("tp", "physnet2", ["eth2"]),
            ("sp", "physnet1", ["eth2", "eth1"]),
        ):
            self.port("tbr-1", f"{prefix}t", "patch", {"peer": f"{prefix}i"}, "unset")
            self.port("br-int", f"{prefix}i", "patch", {"peer": f"{prefix}t"}, physnet)
            self.assert_leads_to(nics, self.network().of_port("tap"))

    def test_a_guests_own_linux_bridge_may_have_any_name(self):
        self.under_linux_bridges()
        self.veth("linux-guest", "br-int", physnet="physnet2")
        self.tree.add_link("tap", "linux-guest")
        self.assert_leads_to(["eth2"], self.network().of_port("tap"))


class DiskTest(PathTestCase):
    def block(self, name, under, number=None, slaves=()):
        directory = self.tree.root / "sys/devices" / under / name
        (directory / "slaves").mkdir(parents=True)
        links = [f"sys/class/block/{name}", *([f"sys/dev/block/{number}"] if number else [])]
        for link in (self.tree.root / path for path in links):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(directory)
        for slave in slaves:
            (directory / "slaves" / slave).symlink_to(self.tree.root / "sys/class/block" / slave)
        return directory

    def setUp(self):
        super().setUp()
        self.tree.write("sys/devices/pci0000:80/0000:81:00.0/numa_node", 2)
        self.block("nvme0n1", "pci0000:80/0000:81:00.0/nvme/nvme0")
        partition = self.block("nvme0n1p1", "pci0000:80/0000:81:00.0/nvme/nvme0/nvme0n1")
        (partition / "partition").write_text("1")
        self.block("dm-0", "virtual/block", "253:0", slaves=["nvme0n1p1"])
        self.tree.write(
            "proc/self/mountinfo",
            "20 1 0:5 / / rw - tmpfs none rw\n"
            "21 20 253:0 / /my\\040disks rw shared:1 - xfs /dev/mapper/vg-lv rw\n"
            "22 20 0:44 / /btrfs rw - btrfs /dev/nvme0n1p1 rw\n"
            "23 20 0:45 / /nfs rw - nfs4 filer:/x rw,clientaddr=192.0.2.1,addr=192.0.2.9",
        )
        self.routes["192.0.2.9"] = ["eth3"]

    def disk_guest(self, kind, source, port=None):
        guest = self.guest(port, f"<disk type='{kind}'>{source}<target dev='vda'/></disk>", io=250)
        guest.requests_per_s = 750
        return guest

    def test_each_kind_of_disk_leads_to_its_controller_or_its_nic(self):
        (self.tree.root / "instances").symlink_to("my disks")
        self.block("sdb", "platform/host7/session3/target7:0:0/7:0:0:1/block")
        self.tree.write("sys/class/iscsi_connection/connection3:0/persistent_address", "192.0.2.9")
        self.block("nvme1n1", "virtual/nvme-subsystem/nvme-subsys1")
        self.tree.write("sys/devices/virtual/nvme-subsystem/nvme-subsys1/nvme1/transport", "tcp")
        self.tree.write(
            "sys/devices/virtual/nvme-subsystem/nvme-subsys1/nvme1/address",
            "traddr=192.0.2.9,trsvcid=4420",
        )
        cases = [
            ("file", "<source file='/instances/a/disk'/>", {2: 1}),
            ("file", "<source file='/btrfs/disk'/>", {2: 1}),
            ("block", "<source dev='/dev/dm-0'/>", {2: 1}),
            ("file", "<source file='/nfs/volume'/>", {3: 1}),
            ("block", "<source dev='/dev/sdb'/>", {3: 1}),
            ("block", "<source dev='/dev/nvme1n1'/>", {3: 1}),
            ("network", "<source protocol='rbd'><host name='192.0.2.9'/></source>", {3: 1}),
            ("file", "<source file='/in/memory'/>", {}),
        ]
        for kind, source, _ in cases:
            self.disk_guest(kind, source)
        self.assertEqual([share for *_, share in cases], self.shares())

    def test_an_iscsi_session_may_be_offloaded_bound_or_redirected(self):
        for n, under in enumerate(("pci0000:80/0000:81:00.0", "platform", "platform")):
            self.block(f"sd{n}", f"{under}/host{n}/session{n}/target{n}:0:0/{n}:0:0:1/block")
            connection = f"sys/class/iscsi_connection/connection{n}:0"
            self.tree.write(f"{connection}/persistent_address", "192.0.2.8")
            self.tree.write(f"{connection}/address", "192.0.2.9")
            self.tree.write(f"sys/class/iscsi_host/host{n}/netdev", "eth1" if n == 1 else "(null)")
            self.disk_guest("block", f"<source dev='/dev/sd{n}'/>")
        self.assertEqual([{2: 1}, {1: 1}, {3: 1}], self.shares())

    def test_cephfs_leads_to_its_monitors_however_it_is_mounted(self):
        self.routes["[2001:db8::1]"] = ["eth1"]
        mounts = (
            "192.0.2.9:6789,192.0.2.8:/nova rw",
            "[2001:db8::1]:6789:/ rw",
            "a@b.c=/ mon_addr=192.0.2.9:6789",
        )
        lines = (f"2{n} 1 0:4{n} / /ceph{n} rw - ceph {mount}" for n, mount in enumerate(mounts))
        self.tree.write("proc/self/mountinfo", "\n".join(lines))
        for n in range(3):
            self.disk_guest("file", f"<source file='/ceph{n}/disk'/>")
        self.assertEqual([{3: 1}, {1: 1}, {3: 1}], self.shares())

    def test_a_device_file_that_is_no_link_is_found_by_its_name_in_sysfs(self):
        self.tree.write("sys/devices/pci0000:00/0000:03:00.0/numa_node", 1)
        self.block("cciss!c0d0", "pci0000:00/0000:03:00.0/block")
        for n, name in enumerate(("secret", "nvme0n1", "my--vg-my--lv"), 1):
            self.block(f"dm-{n}", "virtual/block", slaves=["cciss!c0d0"])
            self.tree.write(f"sys/class/block/dm-{n}/dm/name", name)
        self.tree.write("proc/self/mountinfo", "20 1 0:44 / / rw - btrfs /dev/mapper/secret rw")
        for path in ("mapper/secret", "mapper/nvme0n1", "my-vg/my-lv", "cciss/c0d0", "mapper/gone"):
            self.disk_guest("block", f"<source dev='/dev/{path}'/>")
        self.disk_guest("file", "<source file='/disk'/>")
        self.assertEqual([{1: 1}] * 4 + [{}, {1: 1}], self.shares())

    def test_a_device_node_of_any_name_is_found_by_its_number(self):
        try:
            os.mknod(self.tree.root / "volume", stat.S_IFBLK, os.makedev(253, 0))
        except PermissionError:
            self.skipTest("making a device node needs CAP_MKNOD")
        self.disk_guest("block", "<source dev='/volume'/>")
        self.assertEqual([{2: 1}], self.shares())

    def test_requests_and_packets_add_up_and_weigh_their_devices(self):
        self.tree.add_link("tap", "br0")
        self.disk_guest("block", "<source dev='/dev/dm-0'/>", port="tap")
        self.measured()
        for _ in range(4):
            (guest,) = self.snapshot().instances
            share = {n: round(value, 2) for n, value in guest.device_share.items()}
            self.assertEqual((1000, {0: 0.25, 2: 0.75}), (guest.io_per_s, share))


class NetlinkTest(unittest.TestCase):
    def test_this_machines_loopback(self):
        netlink = Netlink()
        self.assertEqual(
            ("lo", None), (netlink.link_with("127.0.0.1"), netlink.link_with("127.9.9.9"))
        )
        with concurrent.futures.ThreadPoolExecutor() as threads:  # As the daemon's cycle calls it.
            self.assertEqual(["lo"], threads.submit(netlink.links_toward, "127.0.0.1").result())
        self.assertEqual({}, netlink.function_packets("lo"))
        self.assertRaises(Unavailable, netlink.function_packets, "absent0")
        self.assertRaises(Unavailable, netlink.links_toward, "ceph-mon")

    def test_every_next_hop_of_a_route_counts(self):
        script = """
            ip link add name a type veth peer name b; ip link set dev a up; ip link set dev b up
            ip address add 192.0.2.1/31 dev a; ip address add 192.0.2.3/31 dev b
            ip route add default nexthop via 192.0.2.0 nexthop via 192.0.2.2
            "$0" -c "from vnuioa_agent.host.paths.netlink import Netlink as N
print(*map(N().links_toward, ('203.0.113.1', '192.0.2.2')))"
        """
        apart = ["unshare", "--map-root-user", "--net"]
        if subprocess.run([*apart, "true"]).returncode:
            self.skipTest("this machine allows no network namespace")
        printed = subprocess.check_output([*apart, "sh", "-ec", script, sys.executable], text=True)
        self.assertEqual("['a', 'b'] ['b']\n", printed)
