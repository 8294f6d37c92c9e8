"""Enforce mode from sample to move, with the real agent over a simulated host."""

import dataclasses
import errno
import itertools
from unittest import mock

from tests import support
from tests.unit.simulated import (
    ALL_CPUS,
    IO_FLAVOR,
    NIC_CPUS,
    PINNED,
    SLOW_COPY,
    TRAFFIC,
    SimulatedTestCase,
)
from vnuioa_agent.model.errors import Busy, Unavailable
from vnuioa_agent.model.snapshot import Kind


class MoveTest(SimulatedTestCase):
    def test_a_remote_io_guest_moves_once_its_state_has_lasted(self):
        guest = self.boot(2, io=TRAFFIC)
        self.start()
        self.cycles(2)
        self.assert_stayed(guest, 2)
        self.cycles(1)
        self.assertEqual(({0, 1, 2, 3}, {0: 128}), (self.tree.cpuset(guest), guest.resident_mib()))
        self.cycles(60)
        self.assertEqual([("guest", "done")], self.outcomes())
        self.assertEqual(128, self.results[0].copied_mib)

    def test_a_calm_host_is_not_planned_in_every_cycle(self):
        self.boot(2)
        self.start()
        self.cycles(4)
        plans = []
        for _ in range(6):
            self.cycles(1)
            plans.append(self.agent.controller.decided.planned_at)
        self.assertEqual([1, 3, 2], [plans.count(at) for at in sorted(set(plans))])

    def test_observe_mode_never_moves(self):
        guest = self.boot(2, io=TRAFFIC, demand=3.9, vcpus=4)
        self.start("observe")
        self.cycles(10)
        self.agent.stop()
        self.assert_untouched(guest, 2)

    def test_pinned_foreign_and_opted_out_guests_are_never_touched(self):
        guests = [
            self.boot(2, "pinned", demand=1.3, io=TRAFFIC, xml=PINNED.format(2)),
            self.boot(2, "off", demand=1.3, io=TRAFFIC, specs={"vnuioa:locality": "off"}),
            self.host.boot(support.foreign_xml("foreign", 2), 1.3, TRAFFIC, node=2),
        ]
        self.start()
        self.cycles(10)
        self.agent.stop()
        for guest in guests:
            self.assert_untouched(guest, 2)

    def test_a_guest_stays_within_its_own_cpuset(self):
        self.tree.write("etc/nova/nova.conf", "[compute]\ncpu_shared_set = 0-15")
        inside, outside = self.boot(2, "inside", io=TRAFFIC), self.boot(2, "outside", io=TRAFFIC)
        inside.domain = dataclasses.replace(inside.domain, cpuset=frozenset({1, 2, 8, 9}))
        outside.domain = dataclasses.replace(outside.domain, cpuset=frozenset({8, 9}))
        self.start()
        self.cycles(4)
        self.assertEqual({1, 2}, self.tree.cpuset(inside))
        self.assertEqual(({8, 9}, {2: 128}), (self.tree.cpuset(outside), outside.resident_mib()))

    def test_a_cpu_that_goes_offline_between_samples_is_not_in_the_move(self):
        guest = self.boot(2, io=TRAFFIC)
        self.start()
        self.cycles(2)
        self.tree.write("sys/devices/system/cpu/online", "0,2-15")
        self.cycles(1)
        self.assertEqual({0, 2, 3}, self.tree.cpuset(guest))

    def test_isolated_cpus_are_used_by_neither_a_move_nor_a_release(self):
        self.tree.write("sys/devices/system/cpu/isolated", "3")
        guest = self.boot(2, io=TRAFFIC)
        self.start()
        self.cycles(3)
        self.assertEqual({0, 1, 2}, self.tree.cpuset(guest))
        self.agent.stop()
        self.assertEqual(ALL_CPUS - {3}, self.tree.cpuset(guest))

    def test_a_wide_guest_gets_two_nodes(self):
        guest = self.boot(2, vcpus=6, demand=2, io=TRAFFIC)
        guest.vcpu_on = [0, 4, 8, 12, 13, 5]
        self.start()
        self.cycles(4)
        self.assertIn(self.host.nodes_of(guest), ([0, 1], [0, 3]))
        self.assertEqual({0: 128}, guest.resident_mib())

    def test_without_a_cpuset_controller_it_only_observes_and_says_why(self):
        self.tree.write("sys/fs/cgroup/cgroup.controllers", "cpu memory")
        guest = self.boot(2, io=TRAFFIC)
        with self.assertLogs("vnuioa_agent", "WARNING") as logs:
            self.start()
        self.cycles(5)
        self.assert_untouched(guest, 2)
        self.assertIn("only observing: enforcing needs cgroup v2", logs.output[-1])


class PaceTest(SimulatedTestCase):
    def test_calls_keep_to_their_rate_under_any_policy_even_if_they_move_nothing(self):
        guest, times = self.boot(2, mib=256), []
        # The paper's policy copies a quiet guest's memory. A quarter is there already.
        guest.huge_page_on[32:] = [1] * 96
        guest.vcpu_on = [8, 9]
        self.tree.write_residence(guest)
        self.start(conf="[DEFAULT]\npolicy = paper\n[moves]\ncall_rate = 2\n")

        def timed(call):
            return lambda *args: times.append(self.host.clock.now()) or call(*args)

        self.host.locate, self.host.move = timed(self.host.locate), timed(self.host.move)
        self.cycles(12)
        self.assertEqual(({2: 256}, 32 + 24), (guest.resident_mib(), len(times)))
        self.assertGreaterEqual(min(b - a for a, b in zip(times, times[4:], strict=False)), 1.5)

    def test_a_guest_that_makes_room_leaves_first(self):
        self.boot(2, "io", demand=2, io=TRAFFIC)
        self.boot(0, "quiet", demand=2)
        self.boot(2, "ballast", demand=1, xml=PINNED.format(2))
        self.start(conf=SLOW_COPY)
        for _ in range(120):
            self.wait(1)
            self.assertLessEqual(self.host.load(0), 0.75)
        self.assertEqual([("quiet", "done"), ("io", "done")], self.outcomes())

    def test_a_guest_does_not_wait_for_a_long_copy_that_only_makes_room_for_its_load(self):
        self.boot(2, "io", demand=2, io=TRAFFIC, mib=16)
        self.boot(0, "quiet", demand=2, mib=512)
        self.start(conf=SLOW_COPY)
        self.wait(200)
        self.assertEqual([("io", "done"), ("quiet", "done")], self.outcomes())

    def test_two_guests_can_swap_nodes(self):
        io, quiet = self.boot(2, "io", demand=2, io=TRAFFIC), self.boot(0, "quiet", demand=2)
        for node in (1, 3):
            self.boot(node, f"ballast-{node}", demand=3, vcpus=4, xml=PINNED.format(node))
        self.start()
        self.cycles(4)
        self.assertEqual(({0: 128}, {2: 128}), (io.resident_mib(), quiet.resident_mib()))

    def test_heavy_traffic_wins_the_nics_node_over_more_cpu_with_a_trickle(self):
        heavy, trickle = self.boot(2, "heavy", 1.4, 250_000), self.boot(3, "trickle", 2, 600)
        self.start()
        self.cycles(10)
        self.assertEqual([True, False], [0 in guest.resident_mib() for guest in (heavy, trickle)])

    def test_relief_does_not_wait_because_two_like_nodes_take_turns_at_being_idler(self):
        guest, _ = self.boot(2), self.boot(2, "ballast", 2.8, vcpus=4, xml=PINNED.format(2))
        others = [self.boot(n, f"other-{n}", 2, xml=PINNED.format(n)) for n in (0, 1, 3)]
        self.start(smoothing_s=10)
        for turn in range(3):
            others[1].cpu_demand, others[2].cpu_demand = turn % 2, 1 - turn % 2
            self.cycles(1)
        self.assertNotIn(2, guest.resident_mib())

    def test_no_guest_is_held_away_from_its_memory_before_its_copy_can_start(self):
        guests = [self.boot(2, f"guest-{n}", demand=0.5, io=TRAFFIC, vcpus=1) for n in range(3)]
        self.start(conf=SLOW_COPY)
        for _ in range(200):
            self.wait(1)
            self.assertEqual([], [g for g in guests if set(self.lease(g)) - set(g.resident_mib())])
        self.assertEqual([{0: 128}] * 3, [guest.resident_mib() for guest in guests])

    def test_a_gain_must_repay_its_copy(self):
        small = self.boot(2, "small", demand=0.04, io=600, mib=16)
        large = self.boot(2, "large", demand=0.04, io=600, mib=3072)
        self.start(conf="payback = 400\n")
        self.cycles(8)
        self.assertEqual(({0: 16}, {2: 3072}), (small.resident_mib(), large.resident_mib()))

    def test_relief_interrupts_a_long_copy_which_goes_on_afterwards(self):
        large = self.boot(2, "large", 1, TRAFFIC, mib=2048)
        crowd = [self.boot(1, f"crowd-{n}", 0.5, mib=16) for n in range(2)]
        self.start(conf=SLOW_COPY)
        self.wait_until(lambda: large.copied_mib, 40)
        for guest in crowd:
            guest.cpu_demand = 1.9
        self.wait_until(lambda: any(1 not in guest.resident_mib() for guest in crowd), 45)
        self.assertEqual(("large", "interrupted"), self.outcomes()[0])
        self.wait_until(lambda: large.resident_mib() == {0: 2048}, 600)

    def test_a_node_is_overloaded_until_the_pages_have_moved(self):
        crowd = [self.boot(1, f"crowd-{n}", 1.9, mib=1024) for n in range(2)]
        self.start(conf=SLOW_COPY)
        self.wait(120)
        self.assertTrue(any(guest.copied_mib for guest in crowd))
        self.assertEqual({1}, self.agent.view().overloaded)

    def test_an_idle_guest_is_not_moved_and_so_has_no_cooldown_when_its_traffic_comes(self):
        guest = self.boot(2, demand=0.01, specs=IO_FLAVOR)
        self.start(smoothing_s=60)
        self.wait(305)
        self.assert_untouched(guest, 2)
        guest.cpu_demand, guest.packets_per_s = 1, TRAFFIC
        self.wait_until(lambda: guest.resident_mib() == {0: 128}, 30)


class SwapTest(SimulatedTestCase):
    def setUp(self):
        super().setUp()
        self.io, self.quiet = self.boot(2, "io", 2, TRAFFIC), self.boot(0, "quiet", 2)
        for node in (1, 3):
            self.boot(node, f"ballast-{node}", demand=3, vcpus=4, xml=PINNED.format(node))

    def homes(self):
        return self.io.resident_mib(), self.quiet.resident_mib()

    def test_it_is_not_begun_while_libvirt_is_busy_with_either_guest(self):
        for name in ("io", "quiet"):
            self.setUp()
            idle_domain = self.host.idle_domain

            def busy_with_one(uuid, name=name, idle_domain=idle_domain):
                if idle_domain(uuid).name == name:
                    raise Busy("snapshot")
                return idle_domain(uuid)

            self.host.idle_domain = busy_with_one
            self.start()
            self.cycles(20)
            self.assertEqual(({2: 128}, {0: 128}), self.homes(), name)

    def test_the_next_agent_makes_its_second_half(self):
        self.start(conf=SLOW_COPY)
        self.wait_until(lambda: self.moves(), 100)
        self.agent.stop()
        self.start()
        self.cycles(4)
        self.assertEqual(({0: 128}, {2: 128}), self.homes())

    def test_if_its_second_half_fails_the_first_guest_goes_back(self):
        self.start(conf=SLOW_COPY)
        move = self.host.move
        self.host.move = lambda pid, *args: pid == self.io.pid or move(pid, *args)
        self.wait_until(lambda: self.quiet.copied_mib, 100)
        self.wait_until(lambda: self.homes() == ({2: 128}, {0: 128}), 360)


class CopyRateTest(SimulatedTestCase):
    def test_a_copy_keeps_to_its_rate_and_spans_cycles(self):
        guest = self.boot(2, io=TRAFFIC)
        self.start(conf=SLOW_COPY)
        self.cycles(3)
        self.assertEqual({0: 24, 2: 104}, guest.resident_mib())
        self.cycles(6)
        self.assertEqual([("guest", "done")], self.outcomes())

    def test_the_daemon_copies_between_cycles_at_that_rate(self):
        guest = self.boot(2, io=TRAFFIC)
        self.start(conf=SLOW_COPY)
        self.wait_until(lambda: 0 in guest.resident_mib(), 40)
        self.assertEqual(30, self.wait_until(lambda: 2 not in guest.resident_mib(), 40))


class TroubleTest(SimulatedTestCase):
    def setUp(self):
        super().setUp()
        self.guest = self.boot(2, io=TRAFFIC)
        self.start(conf=SLOW_COPY)

    def assert_result(self, status, words):
        (result,) = self.results
        self.assertEqual(status, result.status)
        self.assertIn(words, result.detail)

    def test_a_guest_that_migrates_resizes_or_is_snapshotted_is_left_alone(self):
        with mock.patch.object(self.host, "idle_domain", side_effect=Busy("migrating")):
            self.cycles(3)
        self.assert_stayed(self.guest, 2)
        self.assert_result("interrupted", "migrating")
        self.wait_until(lambda: self.guest.copied_mib, 60)

    def check_it_is_let_go_mid_copy_and_moved_later(self, error):
        self.cycles(3)
        with mock.patch.object(self.host, "idle_domain", side_effect=error):
            self.wait(3)
        self.assertEqual(({0: 24, 2: 104}, []), (self.guest.resident_mib(), self.lease(self.guest)))
        self.assert_result("interrupted", str(error))
        self.wait_until(lambda: self.guest.resident_mib() == {0: 128}, 70)

    def test_a_job_that_starts_during_a_copy_ends_it_and_its_lease(self):
        self.check_it_is_let_go_mid_copy_and_moved_later(Busy("snapshot"))

    def test_an_outage_of_libvirt_ends_a_copy_and_its_lease(self):
        self.check_it_is_let_go_mid_copy_and_moved_later(Unavailable("no socket"))

    def test_a_realtime_guest_that_starts_ends_a_copy(self):
        self.cycles(3)
        fifo = '<cputune><vcpusched vcpus="0" scheduler="fifo" priority="1"/></cputune>'
        self.boot(1, "realtime", xml=PINNED.format(1) + fifo)
        self.cycles(20)
        self.assertEqual({0: 24, 2: 104}, self.guest.resident_mib())
        self.assert_result("interrupted", "realtime")

    def test_a_device_attached_during_a_copy_ends_it(self):
        self.cycles(3)
        self.guest.domain = dataclasses.replace(self.guest.domain, kind=Kind.PASSTHROUGH)
        self.cycles(1)
        self.assert_result("interrupted", "its memory cannot move")

    def test_pages_that_stay_are_reported_as_not_moved_and_it_backs_off(self):
        with mock.patch.object(self.host, "move"):
            self.cycles(12)
        self.assert_result("reverted", "128 MiB would not move")
        self.assertEqual((0, [2]), (self.results[0].copied_mib, self.host.nodes_of(self.guest)))
        self.cycles(4)
        self.assertIn("cooldown after a move, for 4 min", self.agent.plan.decisions[0].reason)

    def test_pages_that_stay_under_kernel_balancing_are_left_to_it(self):
        self.tree.write("proc/sys/kernel/numa_balancing", 1)
        with mock.patch.object(self.host, "move"):
            self.cycles(12)
        self.assert_result("partial", "128 MiB are left to the kernel")
        self.assertEqual(NIC_CPUS, self.tree.cpuset(self.guest))

    def test_memory_that_is_taken_after_the_sample_stops_the_move_before_it_starts(self):
        def take_the_memory(uuid):
            self.tree.write_memory(0, 4096, 300)
            return self.guest.domain

        with mock.patch.object(self.host, "idle_domain", take_the_memory):
            self.cycles(3)
        self.assert_result("skipped", "node 0 no longer has the free memory")
        self.assert_stayed(self.guest, 2)

    def test_a_copy_stops_when_huge_pages_split(self):
        def split(*args):
            self.tree.write("proc/vmstat", "thp_migration_fail 0\nthp_migration_split 4")

        self.cycles(3)
        with mock.patch.object(self.host, "move", side_effect=split) as move:
            self.cycles(2)
        self.assertEqual(1, move.call_count)
        self.assert_result("reverted", "huge pages began to split")

    def test_only_the_splits_of_its_own_huge_pages_stop_a_copy(self):
        for lost_mib, status in ((0, "done"), (8, "reverted")):
            with self.subTest(lost_mib):
                self.setUp()
                calls, stat = itertools.count(1), f"sys/fs/cgroup/{self.guest.cgroup}/memory.stat"
                self.tree.write(stat, f"anon_thp {128 << 20}")

                def split(*args, calls=calls, stat=stat, lost_mib=lost_mib, move=self.host.move):
                    self.tree.write("proc/vmstat", f"thp_migration_split {4 * (n := next(calls))}")
                    self.tree.write(stat, f"anon_thp {(128 - n * lost_mib) << 20}")
                    move(*args)

                with mock.patch.object(self.host, "move", split):
                    self.cycles(12)
                self.assertEqual([("guest", status)], self.outcomes())

    def test_a_refused_call_puts_the_vcpus_back(self):
        with mock.patch.object(
            self.host, "move", side_effect=OSError(errno.EPERM, "not permitted")
        ):
            self.cycles(4)
        self.assert_result("reverted", "not permitted")

    def test_a_copy_stops_when_its_target_runs_short(self):
        self.cycles(3)
        self.boot(0, "large", demand=0, mib=3860, xml=PINNED.format(0))
        self.cycles(1)
        self.assert_result("reverted", "node 0 ran short of free memory")
        self.assertEqual(24, self.guest.resident_mib()[0])

    def test_a_guest_that_ends_during_its_copy(self):
        self.cycles(3)
        self.host.destroy(self.guest)
        self.cycles(2)
        self.assert_result("failed", "it is gone")

    def test_stopping_ends_a_copy_within_a_batch_and_the_next_agent_finishes_it(self):
        self.cycles(3)
        copied_mib = self.guest.resident_mib()[0]
        self.host.clock.stopping.set()
        self.cycles(1)
        self.agent.stop()
        self.assertLessEqual(self.guest.resident_mib()[0], copied_mib + 8)
        self.assertEqual(ALL_CPUS, self.tree.cpuset(self.guest))
        self.assert_result("interrupted", "the agent is stopping")
        self.host.clock.stopping.clear()
        self.start()
        self.cycles(4)
        self.assertEqual(
            ({0: 128}, [0]), (self.guest.resident_mib(), self.host.nodes_of(self.guest))
        )

    def test_while_libvirt_is_down_it_measures_logs_once_and_moves_nothing(self):
        with self.assertLogs("vnuioa_agent.daemon.agent", "INFO") as logs:
            with mock.patch.object(self.host, "domains", side_effect=Unavailable("no socket")):
                self.cycles(5)
                self.assertEqual(TRAFFIC, self.snapshot().instances[0].io_per_s)
                self.assert_untouched(self.guest, 2)
            self.cycles(3)
        self.assertEqual(["WARNING", "INFO"], [record.levelname for record in logs.records])
        self.assertEqual({0, 1, 2, 3}, self.tree.cpuset(self.guest))
