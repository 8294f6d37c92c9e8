import dataclasses
import shutil

from tests import support
from tests.unit.simulated import PINNED, SimulatedTestCase
from vnuioa_agent.host.domain import parse_domain
from vnuioa_demo.guest import nova_xml

NODE = "sys/devices/system/node"


class SamplerTest(SimulatedTestCase):
    def observe(self, conf=""):
        self.start("observe", conf)
        return self.snapshot()

    def test_a_guest_and_its_node(self):
        self.boot(2, demand=1.5, io=800)
        snapshot = self.observe()
        (guest,) = snapshot.instances
        self.assertEqual(
            ("floating", 2, 1.5, 800), (guest.kind, guest.vcpus, guest.cpu_demand, guest.io_per_s)
        )
        self.assertEqual(
            ({2: 1}, {2: 128}, {0: 1}), (guest.run_share, guest.resident_mib, guest.device_share)
        )
        self.assertEqual((4, 0.375, 4096, 3968), dataclasses.astuple(snapshot.nodes[2]))

    def test_run_share_follows_a_guest_that_the_kernel_moves(self):
        guest = self.boot(2)
        self.observe()
        guest.vcpu_on = [4, 5]
        shares = [self.snapshot().instances[0].run_share[1] for _ in range(12)]
        self.assertEqual(sorted(shares), shares)
        self.assertEqual((True, 1), (0.5 < shares[0] < 0.9, shares[-1]))

    def test_a_reset_counter_or_a_new_process_gives_no_false_rate(self):
        guest = self.boot(1, io=1000)
        self.observe()
        self.cycles(2)
        guest.packets = 0
        self.assertEqual(0, self.snapshot().instances[0].io_per_s)
        self.host.destroy(guest)
        self.boot(1, io=1000).cpu_s = 1e6
        self.assertEqual([0, 1], [self.snapshot().instances[0].cpu_demand for _ in range(2)])

    def test_a_guest_whose_process_has_gone_or_is_anothers_is_left_out(self):
        gone, reused = self.boot(1, "gone"), self.boot(1, "reused")
        self.boot(1, "here")
        self.start("observe")
        self.host.run(10)
        shutil.rmtree(self.tree.root / f"proc/{gone.pid}")
        self.tree.write(f"proc/{reused.pid}/cmdline", "sshd\0")
        with self.assertLogs("vnuioa_agent.sampler", "WARNING") as logs:
            for _ in range(4):
                self.agent.cycle()
        self.assertEqual(2, len(logs.output))
        self.assertEqual(["here"], [guest.name for guest in self.agent.sample.snapshot.instances])

    def test_without_cgroup_v2_it_is_measured_from_procfs(self):
        guest = self.boot(3, demand=0.5)
        self.tree.write(f"proc/{guest.pid}/cgroup", "3:cpuset:/machine/qemu-1/emulator")
        (instance,) = self.observe().instances
        self.assertEqual((0.5, {3: 128}), (instance.cpu_demand, instance.resident_mib))

    def test_free_memory_counts_cache_but_not_what_a_bound_guest_may_yet_touch(self):
        guest = self.boot(1, mib=1024, xml=PINNED.format(1))
        del guest.huge_page_on[100:]
        self.tree.write_residence(guest)
        lines = ("MemTotal: 4194304", "MemFree: 2097152", "Inactive(file): 102400", "Shmem: 999999")
        self.tree.write(f"{NODE}/node1/meminfo", "\n".join(f"Node 1 {line} kB" for line in lines))
        self.assertEqual(2048 + 100 - (1024 - 200), self.observe().nodes[1].free_mib)

    def test_load_covers_only_the_cpus_that_floating_guests_may_use(self):
        self.tree.write(
            "etc/nova/nova.conf", "[compute]\ncpu_shared_set = 0-7,^1\ncpu_dedicated_set = 8-15"
        )
        self.tree.write("sys/devices/system/cpu/isolated", "7")
        self.assertEqual([3, 3, 0, 0], [node.cpus for node in self.observe().nodes.values()])
        self.tree.write("sys/devices/system/cpu/online", "0-3")
        self.assertEqual([3, 0, 0, 0], [node.cpus for node in self.snapshot().nodes.values()])

    def test_without_nova_conf_the_guests_cpusets_tell_the_shared_cpus(self):
        guest = self.boot(0)
        guest.domain = dataclasses.replace(guest.domain, cpuset=frozenset({0, 1, 4}))
        self.assertEqual([2, 1, 0, 0], [node.cpus for node in self.observe().nodes.values()])

    def test_vcpus_are_counted_as_nova_counts_them(self):
        self.tree.write("etc/nova/nova.conf", "[DEFAULT]\nreserved_host_cpus = 3")
        self.boot(0, "running", vcpus=2)
        self.boot(0, "opted out", vcpus=4, specs={"vnuioa:locality": "off"})
        stopped = self.boot(0, "stopped", vcpus=1)
        stopped.domain = dataclasses.replace(stopped.domain, running=False)
        self.host.boot(support.foreign_xml("foreign", 8), 0)
        self.assertEqual(3, len(self.observe().instances))
        self.assertEqual(3 + 2 + 4 + 1, self.agent.sample.nova_vcpus)

    def test_a_nic_with_no_known_node_is_unknown_until_the_operator_sets_it(self):
        self.boot(2)
        self.tree.write("sys/class/net/eth0/device/numa_node", -1)
        with self.assertLogs("vnuioa_agent", "WARNING") as logs:
            self.assertEqual({}, self.observe().instances[0].device_share)
        self.assertIn("no node for eth0; set it in [hardware] nic_nodes", logs.output[0])
        corrected = self.observe("[hardware]\nnic_nodes = eth0:3")
        self.assertEqual({3: 1}, corrected.instances[0].device_share)

    def test_an_sriov_port_is_its_own_device(self):
        xml = (
            (support.FIXTURES / "domains/sriov.xml")
            .read_text()
            .replace("<domain ", "<domain id='1' ")
        )
        self.host.boot(xml, 1, node=2)
        self.tree.write("sys/bus/pci/devices/0000:81:00.1/numa_node", 3)
        (guest,) = self.observe().instances
        self.assertEqual(
            ("passthrough", "io", {3: 1}), (guest.kind, guest.workload, guest.device_share)
        )


class KindTest(support.TestCase):
    def test_whatever_pins_a_guest_or_its_memory_is_recognised(self):
        for xml, kind in {
            "<cputune><shares>2048</shares></cputune>": "floating",
            "<devices><hostdev type='usb'/></devices>": "floating",
            "<devices><hostdev type='pci'/></devices>": "passthrough",
            "<devices><hostdev type='mdev'/></devices>": "passthrough",
            "<devices><interface type='vdpa'/></devices>": "passthrough",
            "<memoryBacking><locked/></memoryBacking>": "passthrough",
            "<memoryBacking><source type='file'/></memoryBacking>": "passthrough",
            "<launchSecurity type='sev'/>": "passthrough",
            "<cputune><emulatorpin cpuset='1'/></cputune>": "nova_numa",
            "<cputune><vcpupin vcpu='0' cpuset='1'/></cputune><launchSecurity/>": "nova_numa",
        }.items():
            self.assertEqual(kind, parse_domain(nova_xml("a", 2, 128, {}, xml)).kind, xml)

    @support.needs_shared
    def test_the_shared_domains(self):
        paths = sorted((support.SHARED / "domains").glob("*.xml"))
        self.assertTrue(paths)
        for path in paths:
            kind = "floating" if path.name.startswith("floating") else "nova_numa"
            self.assertEqual(kind, parse_domain(path.read_text()).kind, path.name)
