"""Making room for a guest that Nova has bound to a node which floating guests have filled."""

import dataclasses
import errno
import itertools
from unittest import mock

from tests.unit.simulated import PINNED, TRAFFIC, SimulatedTestCase
from vnuioa_agent.host.domain import parse_domain
from vnuioa_demo.guest import nova_xml

REALTIME = '<cputune><vcpusched vcpus="0" scheduler="fifo" priority="1"/></cputune>'


class ShortfallTest(SimulatedTestCase):
    def setUp(self):
        super().setUp()
        self.busy = self.boot(0, "busy", 0.9, TRAFFIC, vcpus=1, mib=512)
        self.idle = self.boot(0, "idle", 0.01, vcpus=1, mib=512)

    def bind(self, mib=3328, more=""):
        xml = nova_xml("bound", 1, mib, {}, PINNED.format(0) + more)
        self.bound = self.host.boot(xml, 0.1, node=0, touched_mib=16)

    def homes(self):
        return [list(guest.resident_mib()) for guest in (self.busy, self.idle)]

    def node_status(self):
        node = self.agent.view().status()["nodes"]["0"]
        return node["bound_shortfall_mib"], node["bound_shortfall_cause"]

    def test_the_idlest_guests_leave_at_once_and_do_not_come_back(self):
        self.start(smoothing_s=600)
        self.bind()
        self.wait(13)
        self.assertEqual([[0], [1]], self.homes())
        self.assertEqual([("shortfall", "move", "done")], self.history())
        self.idle.cpu_demand, self.idle.packets_per_s = 0.9, TRAFFIC
        self.cycles(100)
        self.assertNotIn(0, self.idle.resident_mib())
        self.assertEqual((0, None), self.node_status())

    def test_it_goes_ahead_of_a_cooldown_and_of_a_running_copy_at_the_copy_rate(self):
        self.host.destroy(self.idle)
        self.host.destroy(self.busy)
        moved = self.boot(2, "moved", io=TRAFFIC, mib=64)
        self.start(conf="copy_rate = 4\n")
        self.wait_until(lambda: self.results, 60)
        crowd = [self.boot(2, f"crowd-{n}", 1.8, mib=512) for n in range(2)]
        self.wait_until(lambda: any(guest.copied_mib for guest in crowd), 90)
        self.bind(4064)
        self.assertIn(self.wait_until(lambda: 0 not in moved.resident_mib(), 30), range(15, 28))
        self.assertIn("more urgent", self.results[1].detail)

    def test_a_copy_that_starves_its_guest_goes_on_with_no_lease(self):
        self.start(conf="copy_rate = 32\n")
        self.bind(3968)
        self.wait_until(lambda: self.lease(self.busy) not in ([], [0]), 60)
        self.host.start_hog(self.tree.cpuset(self.busy), 8)
        self.assertLessEqual(self.wait_until(lambda: not self.lease(self.busy), 5), 2)
        self.wait_until(lambda: 0 not in self.busy.resident_mib(), 20)
        self.assertEqual([], self.lease(self.busy))

    def test_a_busy_guest_is_kept_from_running_there_again(self):
        self.busy.packets_per_s = 0
        self.start()
        self.bind(3968)
        self.wait_until(lambda: 0 not in self.busy.resident_mib(), 30)
        self.busy.vcpu_on = [0]
        self.cycles(1)
        self.assertEqual(list(self.busy.resident_mib()), self.lease(self.busy))

    def test_a_bound_guest_that_is_shut_off_keeps_its_ram(self):
        xml = nova_xml("bound", 1, 3328, {}, PINNED.format(0))
        stopped, running = dataclasses.replace(parse_domain(xml), running=False), self.host.domains
        self.host.domains = lambda: [*running(), stopped]
        far = self.boot(2, "far", io=TRAFFIC, mib=512)
        self.start()
        self.cycles(20)
        guests = self.busy, self.idle, far
        self.assertEqual(512, sum(guest.resident_mib().get(0, 0) for guest in guests))

    def test_persistent_memory_is_not_ram(self):
        size = f"<target><size unit='KiB'>{8 << 20}</size></target>"
        self.bind(16 + 8192, f"<devices><memory model='nvdimm'>{size}</memory></devices>")
        self.start()
        self.cycles(2)
        self.assertEqual(((0, None), [[0], [0]]), (self.node_status(), self.homes()))

    def test_it_goes_on_although_huge_pages_split(self):
        move, splits = self.host.move, itertools.count(4, 4)

        def splitting(*args):
            self.tree.write("proc/vmstat", f"thp_migration_split {next(splits)}")
            move(*args)

        self.start()
        self.bind()
        with mock.patch.object(self.host, "move", splitting):
            self.cycles(2)
        self.assertEqual([("idle", "done")], self.outcomes())

    def test_guests_that_balancing_hides_go_last_and_the_smallest_of_them_first(self):
        for bound_mib, expected in (
            (3000, ["busy"]),
            (3428, ["busy", "small"]),
            (3800, ["busy", "small", "idle"]),
        ):
            with self.subTest(bound_mib):
                self.setUp()
                hidden = {self.idle.pid, self.boot(0, "small", 0.01, vcpus=1, mib=256).pid}
                self.tree.write("proc/sys/kernel/numa_balancing", 1)

                def locate(pid, addresses, hidden=hidden, locate=self.host.locate):
                    return (
                        [-errno.ENOENT] * len(addresses)
                        if pid in hidden
                        else locate(pid, addresses)
                    )

                self.host.locate = locate
                self.start()
                self.bind(bound_mib)
                with mock.patch.object(self.host, "migrate", wraps=self.host.migrate) as unpaced:
                    self.wait(40)
                self.assertEqual([(name, "done") for name in expected], self.outcomes())
                self.assertEqual(
                    (len(expected) - 1, 0), (unpaced.call_count, self.node_status()[0])
                )

    def test_it_says_what_prevents_it(self):
        def fill():
            for node in (1, 2, 3):
                self.boot(node, f"full-{node}", 0, vcpus=1, mib=3900, xml=PINNED.format(node))

        for cause, prepare, conf, more in (
            ("the agent is paused", lambda: self.command("pause"), "", ""),
            ("opted out", None, "[guests]\nexclude_instances = busy, idle\n", ""),
            ("realtime", None, "", REALTIME),
            ("no other node has the free memory", fill, "", ""),
        ):
            with self.subTest(cause):
                self.setUp()
                self.start(conf=conf)
                self.answer()
                if prepare:
                    prepare()
                self.bind(more=more)
                with self.assertLogs("vnuioa_agent.daemon.agent", "WARNING") as logs:
                    self.cycles(4)
                self.assertEqual([[0], [0]], self.homes())
                self.assertEqual(256, self.node_status()[0])
                (line,) = logs.output
                for text in (
                    line,
                    self.node_status()[1],
                    " ".join(self.command("status")[1].split()),
                ):
                    self.assertIn(cause, text)

    def test_a_guest_whose_pages_stay_is_not_tried_in_every_cycle(self):
        self.start()
        self.bind()
        with mock.patch.object(self.host, "move"):
            self.cycles(10)
        self.assertEqual([("idle", "reverted"), ("busy", "reverted")], self.outcomes())
        self.assertIn("failed", self.node_status()[1])

    def test_a_guest_whose_ram_is_all_there_keeps_its_lease_on_that_node(self):
        self.start()
        self.bind()
        self.cycles(4)
        self.assertEqual(([[0], [1]], [0]), (self.homes(), self.lease(self.busy)))
        self.boot(0, "more", 0, vcpus=1, mib=128)
        self.cycles(1)
        self.assertEqual([0], self.lease(self.busy))
