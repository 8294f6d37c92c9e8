import dataclasses
import resource
from pathlib import Path
from unittest import mock

from tests import support
from tests.unit.simulated import PINNED, SimulatedTestCase
from vnuioa_agent.host.domain import parse_domain
from vnuioa_agent.host.hypervisor import Counters
from vnuioa_agent.model.plan import project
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
        self.assertEqual((4, 0.375, 4096, 3968, 0, 1), dataclasses.astuple(snapshot.nodes[2]))

    def test_guests_with_more_files_than_may_be_open_are_all_measured(self):
        self.start("observe")
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.addCleanup(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        in_use = len(list(Path("/proc/self/fd").iterdir()))
        resource.setrlimit(resource.RLIMIT_NOFILE, (in_use + 300, limits[1]))
        for number in range(40):
            self.boot(number % 4, f"guest-{number}", demand=0.25, vcpus=4)
        self.cycles(1)
        self.assertEqual([0.25] * 40, [guest.cpu_demand for guest in self.snapshot().instances])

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

    def test_a_guest_that_ends_during_a_sample_is_left_out_in_silence(self):
        gone = self.boot(1, "gone")
        self.boot(1, "here")
        self.observe()
        listed = self.host.domains()
        self.host.destroy(gone)
        with (
            self.assertNoLogs("vnuioa_agent"),
            mock.patch.object(self.host, "domains", lambda: listed),
        ):
            self.assertEqual(["here"], [guest.name for guest in self.snapshot().instances])

    def test_a_guest_whose_process_id_is_anothers_is_left_out_and_logged_once(self):
        self.tree.write(f"proc/{self.boot(1).pid}/cmdline", "sshd\0")
        with self.assertLogs("vnuioa_agent.sampler", "WARNING") as logs:
            self.assertEqual((), self.observe().instances)
            self.cycles(3)
        self.assertEqual(1, len(logs.output))

    def test_a_paused_guest_has_no_rates_and_is_still_somewhere(self):
        guest = self.boot(1, io=1000)
        self.observe()
        guest.cpu_demand = guest.packets_per_s = 0
        self.cycles(30)
        (paused,) = self.snapshot().instances
        self.assertEqual((0, 0, {1: 1}), (paused.cpu_demand, paused.io_per_s, paused.run_share))

    def test_threads_that_appear_after_the_first_sample_are_found(self):
        guest = self.boot(2)
        for tid in (1, 2):
            self.tree.write(f"proc/{guest.pid}/task/{guest.pid + tid}/comm", "qemu-system-x86")
        self.observe()
        self.tree.add_guest(guest)
        guest.vcpu_on = [4, 8]
        self.cycles(15)
        self.assertEqual({1: 0.5, 2: 0.5}, self.snapshot().instances[0].run_share)

    def test_numa_faults_stand_for_accesses_only_while_they_are_fresh(self):
        guest = self.boot(1)
        guest.huge_page_on[:32] = [2] * 32
        self.tree.write_residence(guest)
        self.tree.write("proc/sys/kernel/numa_balancing", 1)

        def after_a_minute(on_node_2):
            lines = (
                f"numa_faults node={n} task_private={count} task_shared=0 group_private=9"
                for n, count in ((1, 100), (2, on_node_2), (3, 500))
            )
            self.tree.write(f"proc/{guest.pid}/task/{guest.pid + 1}/sched", "\n".join(lines))
            self.cycles(5)
            (instance,) = self.snapshot().instances
            share = {n: round(value, 2) for n, value in instance.access_share.items()}
            return (
                instance.sources["access_share"],
                share,
                round(project(self.agent.sample.snapshot, instance, 0).locality.a_m, 2),
            )

        self.start("observe")
        self.assertEqual(("residence", {}, 0.74), after_a_minute(800))
        self.assertEqual(("numa_faults", {1: 0.1, 2: 0.9}, 0.53), after_a_minute(900))
        self.assertEqual(("residence", {}, 0.74), after_a_minute(900))

    def test_cpi_where_perf_events_are_on(self):
        uuid = self.boot(1).domain.uuid
        polls = [{uuid: Counters({}, perf)} for perf in ((100, 100), (400, 300), (50, 50))]
        with mock.patch.object(self.host, "counters", side_effect=polls):
            (instance,) = self.observe().instances
            self.assertEqual((1.5, "perf"), (instance.cpi, instance.sources["cpi"]))
            self.cycles(2)
            self.assertIsNone(self.snapshot().instances[0].cpi)

    def test_halt_polling_is_neither_demand_nor_load_and_its_share_holds_until_it_is_counted(self):
        guest, _ = self.boot(1, demand=2), self.boot(1, "other")
        polls = ({guest.domain.uuid: Counters({}, None, ns)} for ns in ((5, 10), (35, 50), None))
        with mock.patch.object(self.host, "counters", side_effect=polls):
            self.observe()
            for _ in range(4):
                snapshot = self.snapshot()
                demands = [round(instance.cpu_demand, 2) for instance in snapshot.instances]
                self.assertEqual(([0.5, 1], 0.375), (demands, snapshot.nodes[1].load))

    def test_a_sleep_that_the_kernel_counts_as_a_wait_is_none(self):
        guests = [self.boot(1, "asleep", demand=1e-6), self.boot(1, "busy"), self.boot(2, "waits")]

        def stalled(*totals_s):
            for guest, total_s in zip(guests[1:], totals_s, strict=True):
                line = f"some avg10=0.00 avg60=0.00 avg300=0.00 total={total_s * 10**6}"
                self.tree.write(f"sys/fs/cgroup/{guest.cgroup}/cpu.pressure", line)

        stalled(7, 7)
        self.observe()
        for guest in guests:
            guest.wait_s += 3
        stalled(7, 9)
        self.assertEqual([0, 0, 0.3], [round(i.cpu_wait, 2) for i in self.snapshot().instances])

    def test_reserved_huge_pages_are_not_free(self):
        lines = (
            "MemTotal: 4194304 kB",
            "MemFree: 204800 kB",
            "HugePages_Total: 1800",
            "HugePages_Free: 1800",
        )
        self.tree.write(f"{NODE}/node1/meminfo", "\n".join(f"Node 1 {line}" for line in lines))
        self.assertEqual(200, self.observe().nodes[1].free_mib)

    def test_cpus_that_dpdk_polls_on_leave_the_load(self):
        self.tree.write("run/openvswitch/ovs-vswitchd.pid", 77)
        for tid, name in enumerate(("ovs-vswitchd", "pmd-c01/id:8", "pmd-c14/id:9")):
            self.tree.write(f"proc/77/task/{tid}/comm", name)
        self.assertEqual([3, 4, 4, 3], [node.cpus for node in self.observe().nodes.values()])

    def test_a_cgroup_that_counts_no_memory_is_not_believed(self):
        self.tree.write(f"sys/fs/cgroup/{self.boot(3).cgroup}/memory.numa_stat", "anon N0=0 N3=0")
        (guest,) = self.observe().instances
        self.assertEqual(
            ({3: 128}, "numa_maps"), (guest.resident_mib, guest.sources["resident_mib"])
        )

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
        with self.assertLogs("vnuioa_agent.daemon.agent", "INFO") as logs:
            self.assertEqual({}, self.observe().instances[0].device_share)
            self.cycles(3)
        (line,) = logs.output
        self.assertIn("no node is known for eth0; set [hardware] nic_nodes", line)
        corrected = self.observe("[hardware]\nnic_nodes = eth0:3")
        self.assertEqual({3: 1}, corrected.instances[0].device_share)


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
