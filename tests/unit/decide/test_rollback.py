"""The window of a move, and the way back."""

import dataclasses
import unittest

from tests.hosts import guest, host
from tests.unit.decide.accounts import NOW, account, record
from vnuioa_agent.decide import rollback
from vnuioa_agent.decide.draft import Draft
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.record import HomeClaim, Lease, Move, RollbackWindow, State
from vnuioa_agent.model.snapshot import Kind

HARM = "since its move, it waits for a CPU 30% of the time, up from 10%"


def window(times_worse=0, until=NOW + 60, name="guest"):
    return RollbackWindow((1,), {name: 0.1}, {name: times_worse} if times_worse else {}, until)


class BeginTest(unittest.TestCase):
    def test_the_guest_and_its_new_neighbours_are_watched(self):
        guests = [guest(f"on-{n}", on=n, cpu_wait=n / 10) for n in range(4)]
        known = account(host(*guests, guest("old-neighbour", on=1, cpu_wait=0.5)))
        expected = RollbackWindow((1,), {"on-0": 0, "on-1": 0.1, "on-2": 0.2})
        self.assertEqual(expected, rollback.open_window(known, guests[1], (0, 2)))

    def test_each_is_compared_with_the_median_of_its_known_waits(self):
        seen = (host(guest(cpu_wait=wait), guest("unknown")) for wait in (0.1, 0.9, None, 0.2))
        begun = rollback.open_window(account(*seen), guest(), (0,))
        self.assertEqual({"guest": 0.2}, begun.wait_before)


class JudgeTest(unittest.TestCase):
    def judge(self, before, *guests):
        return rollback.judge(account(host(*guests)), "guest", before)

    def test_a_sample_counts_if_the_guest_waits_five_points_more(self):
        for wait, counted in ((0.05, {"guest": 1}), (0.049, {}), (None, {})):
            after, harm = self.judge(RollbackWindow((1,), {"guest": 0}), guest(cpu_wait=wait))
            self.assertEqual((counted, None), (after.times_worse, harm))

    def test_the_third_such_sample_in_a_row_is_harm(self):
        self.assertEqual((window(2), None), self.judge(window(1), guest(cpu_wait=0.3)))
        self.assertEqual((window(3), HARM), self.judge(window(2), guest(cpu_wait=0.3)))

    def test_one_good_sample_starts_the_count_again(self):
        self.assertEqual((window(0), None), self.judge(window(2), guest(cpu_wait=0.14)))

    def test_a_neighbour_that_has_ended_is_not_harmed(self):
        self.assertIsNone(self.judge(window(2, name="ended"), guest(cpu_wait=0.3))[1])

    def test_a_neighbour_that_is_harmed_is_named_on_one_line(self):
        neighbour = dataclasses.replace(guest("other", cpu_wait=0.3), name="web\n1")
        _, harm = self.judge(window(2, name="other"), guest(), neighbour)
        self.assertEqual("since its move, web 1 waits for a CPU 30% of the time, up from 10%", harm)


class TrialsTest(unittest.TestCase):
    def changes(self, *records, held=None, **fields):
        snapshot = host(guest(cpu_wait=0.3), guest("other"), **fields)
        draft = Draft(account(snapshot, records=records), held or {})
        rollback.judge_windows(draft)
        return draft.changes

    def after(self, *records, **how):
        return self.changes(*records, **how)["guest"].after

    def test_a_guest_whose_move_hurt_is_released_and_queued_to_go_back(self):
        lease = Lease((0,), 4, Trigger.LEASE, NOW)
        change = self.changes(record(state=State.LEASED, lease=lease, window=window(2)))["guest"]
        back = Move((1,), (1,), Trigger.UNDO, HARM, NOW)
        self.assertEqual(record(state=State.QUEUED, reason=HARM, move=back), change.after)
        self.assertEqual(Trigger.UNDO, change.trigger)

    def test_it_stays_and_its_trial_ends_if_it_is_held_or_has_no_way_back(self):
        self.assertEqual(record(), self.after(record(window=window(2)), held={"guest": "paused"}))
        self.assertEqual(record(), self.after(record(window=window(2)), load={1: 1}))

    def test_a_trial_goes_on_until_its_time_is_up(self):
        self.assertEqual(record(window=window(1, NOW)), self.after(record(window=window(0, NOW))))
        self.assertEqual(record(), self.after(record(window=window(2, NOW - 1))))

    def test_a_copy_under_way_is_on_trial_with_no_deadline(self):
        copying = record(state=State.COPYING, window=window(0, until=None))
        self.assertEqual(window(1, until=None), self.after(copying).window)

    def test_a_guest_that_is_queued_being_released_or_gone_is_not_judged(self):
        for each in (
            record(state=State.QUEUED, window=window(2)),
            record(state=State.RELEASING, window=window(2)),
            record("ended", window=window(2, name="ended")),
        ):
            self.assertEqual({}, self.changes(each))

    def test_each_guests_trial_is_judged_whatever_became_of_the_others(self):
        for other in (record("other"), record("other", window=window(until=NOW - 1))):
            self.assertEqual(window(1), self.after(other, record(window=window())).window)


class MoveBackTest(unittest.TestCase):
    def back(self, home=(1,), kind=Kind.FLOATING, claim=None, **fields):
        before = record(claim=claim)
        known = account(host(guest(memory_mib=1000, kind=kind), **fields), records=[before])
        return rollback.move_back(known, before, home, "it hurt")

    def test_a_wide_guest_goes_back_to_all_of_its_old_home(self):
        self.assertEqual(Move((1, 2), (1, 2), Trigger.UNDO, "it hurt", NOW), self.back((1, 2)))

    def test_its_memory_goes_to_the_nearest_node_if_its_old_home_has_none(self):
        back = self.back((2,), nodes={2: {"memory_mib": 0, "free_mib": 0}})
        self.assertEqual(((2,), (1,)), (back.cpu_nodes, back.memory_nodes))

    def test_there_is_no_way_back_to_a_home_that_is_unknown_or_offline(self):
        self.assertIsNone(self.back(()))
        self.assertIsNone(self.back((1, 7)))
        self.assertIsNotNone(self.back((0, 1, 2, 3)))

    def test_nor_for_a_guest_whose_pages_may_not_move(self):
        self.assertIsNone(self.back(kind=Kind.PASSTHROUGH))

    def test_nor_to_a_home_that_is_95_percent_busy(self):
        self.assertIsNotNone(self.back(load={1: 0.94}))
        self.assertIsNone(self.back(load={1: 0.95}))

    def test_the_old_home_must_keep_its_share_free_and_the_guests_own_claim_is_no_obstacle(self):
        enough, too_little = ({1: {"memory_mib": 10_000, "free_mib": mib}} for mib in (1500, 1499))
        self.assertIsNotNone(self.back(nodes=enough))
        self.assertIsNotNone(self.back(nodes=enough, claim=HomeClaim((1,), NOW)))
        self.assertIsNone(self.back(nodes=too_little))
