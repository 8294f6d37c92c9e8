"""With no NIC configured, the agent reads the lab host as its wiring and its kernel say."""

import json
import re

from tests.lab.base import LabTestCase
from tests.lab.host import NIC_NODE, NICS, NODES, NVME_NODE

VLAN_ON_A_BOND = """
ip link add bond0 type bond mode active-backup miimon 1000
ip link set primary master bond0
ip link set standby master bond0
ip link set bond0 up
ip link add link bond0 name bond0.42 type vlan id 42
ip link add br42 type bridge
ip link set bond0.42 master br42 up
ip link set br42 up
"""
OPEN_VSWITCH = """
ip link set switched up
ovs-vsctl add-br br-int -- add-br br-ex -- add-port br-ex switched \\
  -- add-port br-int to-ex -- set Interface to-ex type=patch options:peer=to-int \\
  -- add-port br-ex to-int -- set Interface to-int type=patch options:peer=to-ex \\
  -- set Open_vSwitch . external_ids:ovn-bridge-mappings=physnet1:br-ex
"""
ON_BR_INT = "ovs-vsctl add-port br-int {tap} -- set Interface {tap} external_ids:iface-id={tap}"
UNWIRE = """
ovs-vsctl --if-exists del-br br-int -- --if-exists del-br br-ex \\
  -- remove Open_vSwitch . external_ids ovn-bridge-mappings
ip link delete br42
ip link delete bond0
"""
MACHINED = "/usr/share/dbus-1/system-services/org.freedesktop.machine1.service"


def node_of(nic):
    return NICS[nic][1]


class MeasuringTestCase(LabTestCase):
    def snapshot(self, seconds=2):
        return json.loads(
            self.host.run(f"/opt/vnuioa/bin/vnuioa snapshot --seconds {seconds} -f json")
        )


class PathTest(MeasuringTestCase):
    def test_slow_each_kind_of_port_leads_to_its_nic_and_follows_a_failover(self):
        self.host.run(VLAN_ON_A_BOND + OPEN_VSWITCH)
        self.addCleanup(self.host.run, UNWIRE)
        function = self.sriov_function()
        bonded = self.guest("floating", node_of("primary"), plug="ip link set {tap} master br42 up")
        expected = {
            self.guest("floating", 2).name: NIC_NODE,
            bonded.name: node_of("primary"),
            self.guest("floating", 0, plug=ON_BR_INT).name: node_of("switched"),
            self.guest("sriov", 0, plug="true", function=function).name: node_of("sriov"),
        }
        found = {guest["name"]: guest["device_share"] for guest in self.snapshot()["instances"]}
        self.assertEqual({name: {str(node): 1} for name, node in expected.items()}, found)

        def a_b_by_sample():
            samples = self.notifications("vnuioa.host.locality")
            return [g["a_b"] for s in samples for g in s["instances"] if g["uuid"] == bonded.uuid]

        self.start_agent("observe")
        self.wait_for_cycles(2)
        # The standby NIC is two hops from the guest's memory. One command fails over and counts.
        before = int(
            self.host.run("ip link set primary down; grep -c host.locality /var/log/vnuioa.log")
        )
        self.wait_for_cycles(2)
        samples = a_b_by_sample()
        self.assertGreater(samples[0], 0.75)
        self.assertLess(samples[before + 1], 0.55)


class DiskTest(MeasuringTestCase):
    def test_slow_a_guest_that_only_reads_its_disk_is_drawn_to_its_controller(self):
        self.host.run(
            "mkfs.ext4 -qF /dev/nvme0n1; mkdir -p /mnt/nvme; mount /dev/nvme0n1 /mnt/nvme"
        )
        self.addCleanup(self.host.run, "umount /mnt/nvme")
        guest = self.guest("floating", NIC_NODE, work="disk", disks="/mnt/nvme")
        self.start_agent("enforce")
        move = self.wait_for_move(guest)
        self.assertEqual("io", move["workload"])
        self.wait_for_lease(guest, NVME_NODE)
        self.assert_arrived(guest, move, NVME_NODE)


class AccuracyTest(MeasuringTestCase):
    def test_slow_figures_agree_with_the_kernels_with_and_without_machined(self):
        self.check_figures("/machine.slice/")
        self.doCleanups()
        self.addCleanup(self.host.run, f"mv /root/machined {MACHINED}; systemctl restart libvirtd")
        self.host.run(
            f"mv {MACHINED} /root/machined; systemctl stop systemd-machined;"
            "systemctl reload dbus; systemctl restart libvirtd"
        )
        self.check_figures("/machine/")

    def check_figures(self, cgroup):
        # Large, because numastat also counts QEMU's program and libraries, which we leave out.
        guest = self.guest("floating", 1, work="spin", confined=True, ram_mib=768)
        view = guest.view()
        self.assertIn(cgroup, view["cgroup"])
        snapshot, loads = self.snapshot(seconds=8), self.node_loads()
        (measured,) = snapshot["instances"]
        self.assertEqual(
            (["cgroup"], [1]), ([measured["sources"]["cpu_demand"]], measured["confined_to"])
        )

        totals = re.search(r"^Total +(.*)", self.host.run(f"numastat -p {view['pid']}"), re.M)[1]
        *by_node, total_mib = map(float, totals.split())
        error = sum(
            abs(measured["resident_mib"].get(str(n), 0) - mib) for n, mib in enumerate(by_node)
        )
        # The last node is left out, as the two measuring commands themselves run there.
        load_error = max(
            abs(snapshot["nodes"][str(n)]["load"] - loads[n]) for n in range(NODES - 1)
        )
        self.note(
            f"under {cgroup}: memory within {error / total_mib:.1%} of numastat, load within "
            f"{load_error:.1%} of /proc/stat, demand {measured['cpu_demand']:.2f} CPUs"
        )
        self.assertLess(error / total_mib, 0.05)
        self.assertLess(load_error, 0.05)
        self.assertAlmostEqual(2 * loads[1], measured["cpu_demand"], delta=0.1)


class ProbeTest(MeasuringTestCase):
    def test_slow_the_agent_probes_and_does_not_believe_nodes_that_are_equally_fast(self):
        self.addCleanup(self.host.run, "rm -f /var/lib/vnuioa/latency.*")
        self.start_agent("observe", "[hardware]\nprobe = true\n")
        ended = re.compile("Measured the latency|Trying again when")
        self.wait_for("the probe", lambda: ended.search(self.log()), timeout_s=1200)
        self.assertRegex(self.log(), "result was (implausible|noisy)")
        topology = json.loads(self.host.run("/opt/vnuioa/bin/vnuioa topology -f json"))
        self.assertEqual("firmware", topology["latency_source"])
        self.assertEqual([NODES] * NODES, [len(row) for row in topology["latency"].values()])
