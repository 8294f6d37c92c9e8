import ctypes
import os
import threading
from pathlib import Path
from unittest import mock

from tests import support
from tests.unit.simulated import PINNED, SimulatedTestCase
from vnuioa_agent.daemon.prober import Prober
from vnuioa_agent.host.latency import chase, mlc, probe, store
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.model.errors import Error


class ChaseTest(support.TestCase):
    def test_the_chain_visits_every_line_once(self):
        memory, visits = chase.huge_pages(1), []
        compare = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: visits.append(None) or 1)
        chase.follow(chase.link(memory, 1000), compare)
        self.assertEqual(1000, len(visits))

    def test_a_real_probe_of_this_machine_fills_the_row_of_its_cpu(self):
        topology = Machine(use_probe=False).topology()
        cpu = max(os.sched_getaffinity(0))
        (row,) = probe.probe(Path("/"), topology, frozenset({cpu})).values()
        self.assertEqual([n for n, node in topology.nodes.items() if node.memory_mib], list(row))


def chased(evict_mib, cpu, nodes):
    return {n: 80.0 if n == cpu // 4 else 130.0 for n in nodes}


class ProberTest(SimulatedTestCase):
    """One node cannot run a four-node probe, so the chase alone is replaced."""

    def setUp(self):
        super().setUp()
        self.chase = self.enterContext(mock.patch.object(probe, "_chase", side_effect=chased))
        self.machine = Machine(self.tree.root)

    def run_agent(self):
        self.start("observe")
        self.prober = Prober(self.machine, self.host.clock)
        return self.wait(40)

    def sample(self):
        return self.agent.sampler.sample(self.host.domains())

    def wait(self, seconds, step_s=10):
        for _ in range(seconds // step_s):
            self.host.run(step_s)
            sample = self.sample()
            self.prober.probe_if_due(sample, self.host.domains())
        return sample.snapshot

    def test_a_result_that_cannot_be_true_is_rejected(self):
        for words, changed in (
            ("node 2 .* node 0 .* own", {(2, 0): 79.0, (0, 2): 90.0}),
            ("own", {(1, 3): 80.0, (3, 1): 80.0}),
            ("no memory", {(i, i): 4.0 for i in range(4)}),
            ("no memory", {(0, 1): 9000.0, (1, 0): 9000.0}),
            ("way back", {(3, 1): 260.0}),
            ("nodes' own", {(3, 3): 45.0}),
        ):
            self.chase.side_effect = lambda mib, cpu, nodes, changed=changed: {
                n: changed.get((cpu // 4, n), ns) for n, ns in chased(mib, cpu, nodes).items()
            }
            with (
                self.subTest(words),
                self.assertLogs("vnuioa_agent.daemon.prober") as logs,
            ):
                self.assertEqual("firmware", self.run_agent().latency_source)
                self.assertFalse(self.machine.probe_file.exists())
                self.assertRegex(logs.output[0], "Measuring the latency")
                self.assertRegex(logs.output[1], f"WARNING.*{words}")

    def test_a_noisy_result_is_tried_again_later_but_only_on_a_quiet_host(self):
        def noisy(*args):
            factor = 1 if self.chase.call_count <= 4 else 1.3
            return {n: ns * factor for n, ns in chased(*args).items()}

        self.chase.side_effect = noisy
        self.assertEqual("firmware", self.run_agent().latency_source)
        self.chase.side_effect, guest = chased, self.boot(3, demand=0)
        self.assertEqual("firmware", self.wait(300, 60).latency_source)
        guest.cpu_demand = 2
        self.assertEqual("firmware", self.wait(3600, 60).latency_source)
        guest.cpu_demand = 0.2
        self.assertEqual("probe", self.wait(20).latency_source)

    def test_samples_go_on_beside_a_probe_and_the_next_has_its_result(self):
        self.start("observe")
        prober, stale = Prober(self.machine, self.host.clock), self.sample()
        started, may_end = threading.Event(), threading.Event()
        self.addCleanup(may_end.set)

        def slow(*args):
            if not started.is_set():
                started.set()
                may_end.wait(60)
            return chased(*args)

        self.chase.side_effect = slow
        thread = threading.Thread(target=prober.probe_if_due, args=(stale, []))
        thread.start()
        self.assertTrue(started.wait(60))
        self.host.run(3600)
        self.assertEqual("firmware", self.sample().snapshot.latency_source)
        self.assertFalse(prober.probe_if_due(stale, []))
        may_end.set()
        thread.join()
        self.assertFalse(prober.probe_if_due(stale, []))
        self.assertEqual("probe", self.sample().snapshot.latency_source)

    def test_a_saved_matrix_that_cannot_be_true_is_measured_again(self):
        store.save(self.machine.probe_file, self.machine.topology(), {0: {0: 140.0, 1: 90.0}})
        self.assertEqual("firmware", self.machine.topology().latency_source)
        self.assertEqual(80, self.run_agent().latency[0][0])

    @support.needs_shared
    def test_the_matrices_of_real_hosts_are_believed(self):
        paths = sorted((support.SHARED / "latency").glob("*_mlc.txt"))
        self.assertTrue(paths)
        topology = self.machine.topology()
        for latency in map(mlc.read_latency, paths):
            store.save(self.machine.probe_file, topology, latency)
            self.assertEqual(latency, store.load(self.machine.probe_file, topology))

    def test_it_runs_once_and_again_only_when_the_hardware_changes(self):
        snapshot = self.run_agent()
        self.assertEqual(
            ("probe", {0: 130, 1: 80, 2: 130, 3: 130}),
            (snapshot.latency_source, snapshot.latency[1]),
        )
        self.tree.write("sys/devices/system/cpu/online", "0-14")
        self.run_agent()
        self.assertEqual(8, self.chase.call_count)
        self.tree.write("sys/devices/system/node/node0/distance", "10 12 32 32")
        self.run_agent()
        self.assertEqual(16, self.chase.call_count)

    def test_it_keeps_off_dedicated_isolated_and_polled_cpus(self):
        self.tree.write("etc/nova/nova.conf", "[compute]\ncpu_dedicated_set = 3,12-15")
        self.tree.write("sys/devices/system/cpu/isolated", "7")
        self.tree.write("run/openvswitch/ovs-vswitchd.pid", 77)
        self.tree.write("proc/77/task/78/comm", "pmd-c11/id:8")
        snapshot = self.run_agent()
        self.assertEqual([2, 6, 10] * 2, [call.args[1] for call in self.chase.call_args_list])
        self.assertEqual({0: 130, 1: 130, 2: 130, 3: 80}, snapshot.latency[3])

    def test_it_waits_until_no_pinned_guest_runs_and_says_so_once(self):
        pinned = self.boot(1, xml=PINNED.format(1), specs={"vnuioa:locality": "off"})
        with self.assertLogs("vnuioa_agent.daemon.prober", "INFO") as logs:
            self.assertEqual("firmware", self.run_agent().latency_source)
        self.chase.assert_not_called()
        self.assertEqual(1, sum("vnuioa probe" in line for line in logs.output))
        self.host.destroy(pinned)
        self.assertEqual("probe", self.wait(20).latency_source)

    def test_it_does_not_bind_itself_to_a_full_node(self):
        self.boot(2, mib=4000, demand=0)
        self.assertEqual("firmware", self.run_agent().latency_source)
        self.chase.assert_not_called()

    def test_a_failure_is_repeated_ever_more_rarely(self):
        self.chase.side_effect = Error("no libnuma")
        self.assertEqual("firmware", self.run_agent().latency_source)
        self.assertEqual(1, self.chase.call_count)
        self.wait(3 * 3600, 60)
        self.assertEqual(5, self.chase.call_count)

    def test_format_1_is_read_and_a_damaged_file_is_not(self):
        machine = Machine(self.tree.root)
        hardware = ", ".join(
            f'"{n}": {{"memory_gib": 4, "distance": {list(row)}}}'
            for n, row in enumerate(self.host.hardware.distance)
        )
        text = f'{{"format": 1, "hardware": {{{hardware}}}, "latency_ns": {{"0": {{"0": 90}}}}}}'
        for content, expected in (
            (text, {0: {0: 90}}),
            (text[:-5], None),
            (text.replace("90", "0"), None),
        ):
            self.tree.write("var/lib/vnuioa/latency.json", content)
            self.assertEqual(expected, store.load(machine.probe_file, machine.topology()))
