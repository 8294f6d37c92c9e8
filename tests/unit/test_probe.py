import ctypes
import os
from pathlib import Path
from unittest import mock

from tests import support
from tests.unit.simulated import PINNED, SimulatedTestCase
from vnuioa_agent.host.latency import chase, probe, store
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.model.errors import Error
from vnuioa_agent.service.prober import Prober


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


class ProberTest(SimulatedTestCase):
    """One node cannot run a four-node probe, so the chase alone is replaced."""

    def setUp(self):
        super().setUp()

        def chased(evict_mib, cpu, nodes):
            return {n: 80.0 if n == cpu // 4 else 130.0 for n in nodes}

        self.chase = self.enterContext(mock.patch.object(probe, "_chase", side_effect=chased))

    def run_agent(self, conf=""):
        self.start("observe", conf)
        self.agent.prober = Prober(Machine(self.tree.root), self.host.clock)
        self.cycles(3)
        return self.snapshot()

    def test_it_runs_once_and_again_only_when_the_hardware_changes(self):
        snapshot = self.run_agent()
        self.assertEqual(
            ("probe", {0: 130, 1: 80, 2: 130, 3: 130}),
            (snapshot.latency_source, snapshot.latency[1]),
        )
        self.tree.write("sys/devices/system/cpu/online", "0-14")
        self.run_agent()
        self.assertEqual(4, self.chase.call_count)
        self.tree.write("sys/devices/system/node/node0/distance", "10 12 32 32")
        self.run_agent()
        self.assertEqual(8, self.chase.call_count)

    def test_it_keeps_off_dedicated_isolated_and_polled_cpus(self):
        self.tree.write("etc/nova/nova.conf", "[compute]\ncpu_dedicated_set = 3,12-15")
        self.tree.write("sys/devices/system/cpu/isolated", "7")
        self.tree.write("run/openvswitch/ovs-vswitchd.pid", 77)
        self.tree.write("proc/77/task/78/comm", "pmd-c11/id:8")
        snapshot = self.run_agent()
        self.assertEqual([2, 6, 10], [call.args[1] for call in self.chase.call_args_list])
        self.assertEqual({0: 130, 1: 130, 2: 130, 3: 80}, snapshot.latency[3])

    def test_it_does_not_run_beside_a_pinned_guest_and_says_so_once(self):
        self.boot(1, xml=PINNED.format(1), specs={"vnuioa:locality": "off"})
        with self.assertLogs("vnuioa_agent.service.prober", "INFO") as logs:
            self.assertEqual("firmware", self.run_agent().latency_source)
        self.chase.assert_not_called()
        self.assertEqual(1, sum("vnuioa probe" in line for line in logs.output))

    def test_it_does_not_bind_itself_to_a_full_node(self):
        self.boot(2, mib=4000)
        self.assertEqual("firmware", self.run_agent().latency_source)
        self.chase.assert_not_called()

    def test_a_failure_is_not_repeated(self):
        self.chase.side_effect = Error("no libnuma")
        self.assertEqual("firmware", self.run_agent().latency_source)
        self.assertEqual(1, self.chase.call_count)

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
