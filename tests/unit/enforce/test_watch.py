"""The watch's sums, on seconds that are given to it."""

import dataclasses
from unittest import mock

from tests.unit.enforce.test_caches import NODE_0, ON, ChipletTestCase
from tests.unit.enforce.test_leases import LeaseTestCase
from tests.unit.simulated import PINNED, TRAFFIC
from vnuioa_agent.decide.harm import Contention, Crowd, crowd_of
from vnuioa_agent.enforce.crowding import Crowding
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.record import Lease, State
from vnuioa_agent.privsep.guests import GuestControl
from vnuioa_agent.sampler.waits import WaitMeter, Waits

CALM = Crowd(full=False, running=2, waiting=0)
FULL = "its CPUs were full, and others there came first"


def waits(ran=2.0, waited=0.0, worst=None, other=0.0):
    return Waits(ran, waited, waited if worst is None else worst, other)


def waiting(cpus, full=False, running=2, **fields):
    return Crowd(full, running, cpus, **fields)


class WatchTestCase(LeaseTestCase):
    def begin(self, *others):
        """Lease a guest that uses two CPUs, and others with less traffic that use half of one."""
        self.guest = self.boot(0, io=10 * TRAFFIC, demand=2)
        self.others = [self.boot(0, name, 0.5, io, vcpus=1) for name, io in others]
        self.start(conf="[scoring]\noverload = 1\n")
        self.wait(40)
        self.assertEqual(1 + len(others), len(self.leased(self.guest, *self.others)))
        self.state, self.watch = self.agent.controller.host, self.agent.controller.lease_watch
        self.second(Crowd(), waits())
        self.answer()

    def second(self, crowd, own, *others, after_s=1):
        """Have the watch find these times, for the guest and for the others. Return its reads."""
        guests = zip((self.guest, *self.others), (own, *others), strict=False)
        times = {guest.pid: each for guest, each in guests}

        def measure(meter, now):
            meter.measured_at = now
            if isinstance(found := times.get(meter._process.pid, waits(0.5)), Exception):
                raise found
            return found

        self.host.clock.sleep(after_s)
        with (
            mock.patch.object(Crowding, "around", return_value=crowd),
            mock.patch.object(WaitMeter, "measure", autospec=True, side_effect=measure) as read,
        ):
            self.watch.check()
        return read.call_count

    def owed_s(self, who=None):
        """Return how long it takes to earn back the debt. 1% of a second's demand takes 2 s."""
        return round(self.state.repaid_at[who or self.guest.domain.uuid] - self.state.now(), 3)

    def release(self):
        last = self.document("history")["moves"][-1]
        return last["action"] == "release" and (last["trigger"], last["reason"])

    def told(self):
        self.agent.controller.publish_results()
        return self.release()


class DebtTest(WatchTestCase):
    def setUp(self):
        super().setUp()
        self.begin()

    def test_a_wait_is_charged_by_the_guests_demand_and_ten_times_to_the_host(self):
        self.second(waiting(0.04), waits(waited=0.04, worst=0.03))
        self.assertEqual((4, 40), (self.owed_s(), self.owed_s("host")))
        self.second(waiting(0.04), waits(waited=0.04, worst=0.02, other=0.025))
        self.assertEqual((7, 79), (self.owed_s(), self.owed_s("host")))
        self.assertAlmostEqual(0.055, self.watch.waited_s[self.guest.domain.uuid])

    def test_so_is_slowing_by_shared_cores_for_each_second_that_it_ran(self):
        self.second(waiting(None, slowed=0.01), waits(ran=4), after_s=2)
        self.assertEqual(4, self.owed_s())

    def test_its_usual_waits_are_not_for_each_cpu_that_it_used_but_at_least_one(self):
        free_waits = self.state.seen.tracker.free_waits
        free_waits[self.guest.domain.uuid] = 0.01
        self.second(waiting(0.05), waits(ran=4, waited=0.1), after_s=2)
        self.assertEqual(6, self.owed_s())
        self.second(waiting(0.05), waits(ran=0.5, waited=0.05))
        self.assertEqual(9, self.owed_s())

    def test_on_a_saturated_host_only_the_curable_part_is_and_not_to_the_host(self):
        self.second(waiting(0.08, running=2.06, saturated=True), waits(waited=0.08))
        self.assertEqual((2, -1), (self.owed_s(), self.owed_s("host")))

    def test_a_wait_counts_in_that_seconds_demand_up_to_all_the_waiting_there(self):
        for on_node, counted in ((0.0625, 0.0625), (1, 0.125), (None, 0.125)):
            self.second(waiting(on_node), waits(waited=0.125, worst=0))
            self.assertEqual(counted, self.state.bursts[self.guest.domain.uuid][-1])

    def test_the_waits_of_unread_seconds_count_in_the_last_only_if_its_node_waited_then(self):
        for crowd, counted in ((waiting(1), 0.625), (waiting(None), 0.0625), (CALM, 0.0625)):
            self.second(crowd, waits(ran=20, waited=0.625, worst=0), after_s=10)
            self.assertEqual(counted, self.state.bursts[self.guest.domain.uuid][-1])

    def test_a_spent_allowance_ends_the_lease_and_is_no_starving(self):
        self.state.owe(self.guest.domain.uuid, 1.5)
        self.second(CALM, waits(), after_s=0)
        self.second(waiting(0.02), waits(), after_s=0.25)
        self.assertEqual([0], self.lease(self.guest))
        self.second(waiting(0.02), waits(waited=0.02))
        self.assertEqual(("lease", "its waits have used up its allowance"), self.told())
        self.assertEqual(self.state.now(), self.record(self.guest).gave_way_at)

    def test_an_unknown_guest_is_charged_by_what_it_wanted_and_an_idle_one_as_if_it_were_not(self):
        for uuid, cpus, owed_s in (("new", 4, 1), ("idle", 0, 200)):
            self.state.charge(uuid, 0.02, cpus, saturated=True)
            self.assertEqual(owed_s, self.owed_s(uuid))


class ReadingTest(WatchTestCase):
    def setUp(self):
        super().setUp()
        self.begin()

    def test_a_guest_is_read_once_its_node_waits_over_half_a_percent_but_not_too_soon(self):
        for crowd, after_s, reads in (
            (waiting(0.0099), 9, 0),
            (waiting(0.0099), 1, 1),
            (waiting(0.0101), 0.125, 0),
            (waiting(0.0101), 0.125, 1),
        ):
            self.assertEqual(reads, self.second(crowd, waits(), after_s=after_s), (crowd, after_s))

    def test_one_that_has_ended_is_dropped_without_a_word(self):
        self.second(Crowd(), FileNotFoundError())
        self.assertEqual(("it is gone", False), (self.record(self.guest).reason, self.told()))

    def test_one_that_cannot_be_read_is_dropped_with_the_cause(self):
        with self.assertLogs("vnuioa_agent.enforce.watch", "DEBUG") as logs:
            self.second(Crowd(), ValueError("no\nnumber"))
        self.assertEqual(("upkeep", "it cannot be watched: no number"), self.told())
        (logged,) = logs.records
        said = f"Watching {self.guest.domain.uuid} raised"
        self.assertEqual((said, ValueError), (logged.getMessage(), logged.exc_info[0]))

    def test_a_first_reading_that_fails_is_only_logged(self):
        with (
            mock.patch("vnuioa_agent.enforce.watch.WaitMeter", side_effect=ValueError),
            self.assertLogs("vnuioa_agent.enforce.watch", "DEBUG") as logs,
        ):
            self.agent.controller.leases.on_taken(self.record(self.guest))
        (logged,) = logs.records
        said = f"Watching {self.guest.domain.uuid} raised"
        self.assertEqual((said, ValueError), (logged.getMessage(), logged.exc_info[0]))
        self.assertEqual([0, 1], [self.second(Crowd(), waits()) for _ in range(2)])

    def test_a_guest_that_no_sample_has_shown_may_have_a_quota(self):
        known = self.record(self.guest)
        with mock.patch("vnuioa_agent.enforce.watch.WaitMeter") as meter:
            for record in (known, known.but(uuid="new")):
                self.agent.controller.leases.on_taken(record)
        self.assertEqual([False, True], [call.args[3] for call in meter.call_args_list])

    def test_the_meter_of_a_released_guest_is_closed(self):
        self.agent.controller.leases.release(self.record(self.guest), "it is idle")
        self.second(Crowd(), waits())
        self.assertEqual({}, self.watch._watched)

    def test_a_short_lease_runs_out_unless_its_guest_has_yet_to_start(self):
        lease = Lease((0,), 2, Trigger.BOOT, 0, until=self.state.now() + 1)
        for state, reason in ((State.STARTING, "boots"), (State.BOOTING, "its lease has run out")):
            before = self.record(self.guest)
            self.state.records.replace(before, before.but(state=state, lease=lease, reason="boots"))
            self.assertEqual(0, self.second(Crowd(), waits(), after_s=state is State.STARTING))
            self.assertEqual(reason, self.record(self.guest).reason)


class StarvingTest(WatchTestCase):
    def starves(self, crowd, times):
        """Return how two such seconds end the lease, if they do."""
        self.doCleanups()
        self.setUp()
        self.begin()
        self.second(crowd, times)
        self.assertEqual([0], self.lease(self.guest))
        self.second(crowd, times)
        return self.told()

    def test_it_takes_a_tenth_of_any_threads_time_for_two_seconds(self):
        starved = "starved", "it was losing 10% of its CPU time"
        for times, expected in (
            (waits(waited=0.1), starved),
            (waits(other=0.1), starved),
            (waits(waited=0.099), False),
            (waits(ran=1.75, waited=0.2, worst=0.05), starved),
        ):
            self.assertEqual(expected, self.starves(waiting(1), times), times)

    def test_a_thread_that_ran_waited_no_more_than_its_whole_node_did(self):
        self.assertFalse(self.starves(waiting(0.09), waits(waited=0.5)))
        found = self.starves(waiting(0.09), waits(ran=0, waited=1.25))
        self.assertEqual(("starved", "it was losing 100% of its CPU time"), found)

    def test_a_large_share_of_little_demand_counts_only_on_full_or_shared_cores(self):
        little = waits(ran=0.15, waited=0.05)
        self.assertFalse(self.starves(waiting(1), little))
        found = self.starves(waiting(1, full=True), little)
        self.assertEqual(("starved", "it was losing 25% of its CPU time"), found)
        found = self.starves(waiting(1, slowed=0.2), little)
        self.assertEqual(("starved", "it was losing 40% of its CPU time"), found)

    def test_a_second_that_was_not_read_breaks_the_two(self):
        self.begin()
        for crowd in (waiting(1), CALM, waiting(1)):
            self.second(crowd, waits(waited=0.2))
        self.assertEqual([0], self.lease(self.guest))


class FullTest(WatchTestCase):
    def setUp(self):
        super().setUp()
        self.begin(("light", TRAFFIC), ("quiet", 0))

    def kept(self):
        return self.leased(self.guest, *self.others)

    def test_none_gives_way_until_they_lose_two_percent_together(self):
        self.second(waiting(1, full=True), waits(waited=0.061))
        self.second(waiting(1), waits(waited=0.09))
        self.assertEqual(["guest", "light", "quiet"], self.kept())
        self.second(waiting(1, full=True), waits(waited=0.062))
        self.assertEqual((["guest", "light"], ("lease", FULL)), (self.kept(), self.told()))

    def test_as_many_do_as_want_what_was_lost(self):
        self.second(waiting(1, full=True), waits(waited=0.5))
        self.assertEqual(["guest", "light"], self.kept())

    def test_but_never_the_dearest(self):
        self.second(waiting(9, full=True), waits(waited=2))
        self.assertEqual(["guest"], self.kept())

    def test_shared_cores_count_as_full(self):
        self.second(waiting(0, slowed=0.03), waits())
        self.assertEqual(["guest", "light"], self.kept())

    def test_what_a_bound_neighbour_loses_is_shared_among_the_leases_by_their_demand(self):
        self.second(waiting(0.05, full=True), waits(waited=0.02))
        self.assertEqual(2, self.owed_s())
        self.boot(0, "bound", 0, vcpus=1, xml=PINNED.format(0))
        bound = self.agent.sampler.sample(self.host.domains())
        self.state.seen = dataclasses.replace(self.state.seen, sample=bound)
        self.state.repaid_at.clear()
        self.second(waiting(0.03), waits())
        self.assertEqual(0, self.owed_s())
        self.second(waiting(0.03, full=True), waits())
        self.assertEqual([2, 2], [self.owed_s(), self.owed_s(self.others[0].domain.uuid)])
        self.second(waiting(9, full=True), waits())
        self.assertEqual(([], 201), (self.kept(), self.owed_s()))


class CacheTest(ChipletTestCase):
    def test_a_lease_that_widens_to_its_node_says_why_and_when(self):
        guest = self.boot(0)
        self.leased(guest)
        controller = self.agent.controller
        self.assertTrue(controller.leases.leave_caches(before := self.record(guest), "it waits"))
        after = self.record(guest)
        self.assertEqual(
            (NODE_0, (), "it waits", controller.host.now()),
            (self.held(guest), after.lease.caches, after.reason, after.gave_way_at),
        )
        self.assertIs(False, controller.leases.leave_caches(before, "it is out of date"))

    def test_one_that_cannot_is_released(self):
        guest = self.boot(0)
        self.host.start_hog(self.leased(guest)[0], 16)
        with mock.patch.object(GuestControl, "confine", side_effect=OSError):
            self.assertLessEqual(self.wait_until(lambda: not self.held(guest), 10), 2)


class CrowdingTest(ChipletTestCase):
    """Node 0 has 12 cores of two threads, in three caches."""

    def crowds(self, busy, polling=({}, {}), leased=True):
        """Return the crowds of node 0 and of its first cache, which has these threads."""
        self.start(conf=ON)
        state = self.agent.controller.host
        sample = dataclasses.replace(state.seen.sample, polling_cpus=polling)
        state.seen = dataclasses.replace(state.seen, sample=sample)
        crowding, hog = Crowding(state, self.agent.machine), self.host.start_hog(range(8), busy)
        for _ in range(2):
            self.host.run(2)
            crowding.read(leased)
        self.host.stop_hog(hog)
        on_node = Lease((0,), 2, Trigger.LEASE, 0)
        return crowding.around(on_node), crowding.around(dataclasses.replace(on_node, caches=(0,)))

    def test_a_lease_is_compared_with_the_other_nodes_or_with_the_other_caches(self):
        idle_node, idle_cache = Contention(24, 0, 0, 12), Contention(8, 0, 0, 4)
        nodes = {0: idle_node._replace(running=8, waiting=2), 1: idle_node}
        caches = dict.fromkeys(range(6), idle_cache) | {0: Contention(8, 8, 2, 4)}
        expected = tuple(crowd_of((0,), parts, 0.3) for parts in (nodes, caches))
        self.assertEqual(expected, self.crowds(10))

    def test_polling_is_no_running_as_far_as_nothing_waited_for_its_cpus(self):
        for busy, polling, running in ((4, 3, 1), (4, 5, 0), (10, 3, 7), (10, 1, 8)):
            on_node, in_cache = self.crowds(busy, ({0: polling}, {}))
            self.assertEqual((running, min(8, busy)), (on_node.running, in_cache.running))

    def test_nothing_is_read_while_no_guest_is_leased(self):
        self.assertEqual((Crowd(), Crowd()), self.crowds(4, leased=False))

    def test_counters_that_cannot_be_read_give_no_figure(self):
        with (
            mock.patch("vnuioa_agent.enforce.crowding.CpuCounters", side_effect=IndexError),
            self.assertLogs("vnuioa_agent.enforce.crowding", "DEBUG") as logs,
        ):
            self.assertEqual((Crowd(), Crowd()), self.crowds(4))
        logged = logs.records[0]
        said = "Reading the CPUs' counters raised"
        self.assertEqual((said, IndexError), (logged.getMessage(), logged.exc_info[0]))
