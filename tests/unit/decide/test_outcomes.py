"""When a queued move begins, how it is judged, and what it leaves on record."""

import dataclasses
import unittest
from unittest import mock

from tests.hosts import guest, host
from tests.unit.decide.accounts import NOW, account, record
from vnuioa_agent.decide import outcomes
from vnuioa_agent.decide.draft import decision_for
from vnuioa_agent.model.move import MoveResult, Status, Trigger
from vnuioa_agent.model.record import HomeClaim, Lease, Move, RollbackWindow, State


def move(trigger=Trigger.PLAN, queued_at=NOW, **fields):
    return Move((0,), (0,), trigger, "it pays", queued_at, **fields)


def queued(**fields):
    return record(state=State.QUEUED, move=move(**fields))


class MergedPagesTest(unittest.TestCase):
    """Of 1,000 MiB that were to be copied, KSM holds 400 in place."""

    MERGED = "400 MiB are merged by KSM and cannot move"

    def judge(self, stray_mib, cause="", interrupted=False, numa_balancing=False):
        return outcomes.judge(1000, 1000, stray_mib, cause, interrupted, numa_balancing, 400)

    def test_a_copy_that_leaves_only_them_is_partial_and_says_why(self):
        self.assertEqual((Status.PARTIAL, self.MERGED), self.judge(400))

    def test_the_rest_is_judged_as_if_they_were_not_there(self):
        for stray_mib, status in ((600, Status.PARTIAL), (800, Status.REVERTED)):
            detail = f"{self.MERGED}; {stray_mib - 400} MiB would not move"
            self.assertEqual((status, detail), self.judge(stray_mib))

    def test_another_cause_is_told_too(self):
        stopped = self.judge(800, "it was paused", interrupted=True)
        self.assertEqual((Status.INTERRUPTED, f"{self.MERGED}; it was paused"), stopped)
        left = (Status.PARTIAL, f"{self.MERGED}; 400 MiB are left to the kernel")
        self.assertEqual(left, self.judge(800, numa_balancing=True))


class QueueTest(unittest.TestCase):
    def begin(self, before, *others):
        snapshot = host(guest(io_threads=1), cores={0: 8})
        return outcomes.start_copy(account(snapshot, records=[before, *others]), before)

    def test_moves_for_bound_guests_go_first_and_the_rest_in_the_order_queued(self):
        moves = [move(Trigger.SHORTFALL), move(queued_at=NOW - 10, turn=3), move(), move(turn=1)]
        backwards = moves[::-1]
        self.assertEqual(moves, sorted(backwards, key=outcomes.place_in_queue))

    def test_a_copy_begins_with_a_lease_on_its_target(self):
        lease, before = Lease((0,), 5, Trigger.UNDO, NOW), queued(trigger=Trigger.UNDO)
        expected = before.but(
            state=State.COPYING, lease=dataclasses.replace(lease, gain=mock.ANY), reason="it pays"
        )
        self.assertEqual(expected, self.begin(before))

    def test_it_goes_ahead_without_one_if_the_last_has_just_given_way_or_a_boot_has_the_cores(self):
        small, large = (
            record("boot", state=State.BOOTING, lease=Lease((0,), vcpus, Trigger.BOOT, NOW))
            for vcpus in (6, 7)
        )
        self.assertIsNotNone(self.begin(queued(), small).lease)
        for after in self.begin(queued(), large), self.begin(queued().but(gave_way_at=NOW)):
            self.assertEqual((State.COPYING, None), (after.state, after.lease))

    def test_it_has_none_if_one_burst_on_shared_cores_would_cost_more_than_its_allowance(self):
        # It would lose 0.7 of each of 6 vCPUs, and its allowance is 1.5 s of its demand.
        threads = {0: {"siblings": 8, "sibling_worth": 0.3}}
        for demand, leased in ((2.81, True), (2.79, False)):
            known = account(host(guest(on=1, demand=demand, vcpus=14), nodes=threads))
            self.assertEqual(leased, bool(outcomes.start_copy(known, queued()).lease))


class JudgeTest(unittest.TestCase):
    def judge(self, stray_mib, cause="", interrupted=False, balancing=False):
        """Judge a copy of 400 MiB, of a guest that has 1000."""
        return outcomes.judge(1000, 400, stray_mib, cause, interrupted, balancing)

    def test_a_copy_is_done_with_5_percent_of_the_guest_behind_however_it_ended(self):
        self.assertEqual((Status.DONE, ""), self.judge(50, "paused", interrupted=True))
        self.assertEqual((Status.PARTIAL, "51 MiB would not move"), self.judge(51))

    def test_it_is_reverted_with_more_than_half_of_the_copy_behind(self):
        self.assertEqual((Status.PARTIAL, "200 MiB would not move"), self.judge(200))
        self.assertEqual((Status.REVERTED, "201 MiB would not move"), self.judge(201))

    def test_an_interrupted_copy_says_why(self):
        self.assertEqual((Status.INTERRUPTED, "paused"), self.judge(400, "paused", True))

    def test_numa_balancing_is_trusted_with_the_rest_unless_the_copy_was_stopped(self):
        left = self.judge(400, balancing=True)
        self.assertEqual((Status.PARTIAL, "400 MiB are left to the kernel"), left)
        self.assertEqual((Status.REVERTED, "no room"), self.judge(400, "no room", balancing=True))


class AfterMoveTest(unittest.TestCase):
    COPYING = record(
        state=State.COPYING,
        lease=Lease((0,), 4, Trigger.PLAN, NOW - 5),
        move=move(),
        window=RollbackWindow((1,), {"guest": 0}),
    )

    def after(self, status, before=COPYING, io=False, detail="", **fields):
        instance = guest(io=io)
        known = account(host(instance, **fields), records=[before], rollback_window_s=90)
        result = MoveResult(decision_for(known, instance, "", (0,), (0,)), status, detail=detail)
        return outcomes.after_move(known, before, result)

    def test_a_guest_that_has_moved_has_a_window_a_cooldown_and_its_lease_until_the_allotment(self):
        expected = record(
            state=State.LEASED,
            lease=self.COPYING.lease,
            claim=HomeClaim((0,), NOW),
            window=RollbackWindow((1,), {"guest": 0}, until=NOW + 90),
            moved_at=(NOW,),
        )
        self.assertEqual(expected, self.after(Status.DONE))
        self.assertEqual(expected, self.after(Status.PARTIAL))

    def test_a_move_that_had_no_trial_gets_none(self):
        self.assertIsNone(self.after(Status.DONE, self.COPYING.but(window=None)).window)

    def test_under_numa_balancing_its_new_home_is_claimed_for_two_minutes(self):
        self.assertEqual(
            HomeClaim((0,), NOW + 120), self.after(Status.DONE, numa_balancing=True).claim
        )

    def test_a_lease_that_is_being_released_is_not_kept(self):
        releasing = self.COPYING.but(state=State.RELEASING)
        self.assertIsNone(self.after(Status.DONE, releasing, io=True).lease)

    def test_a_move_that_did_not_arrive_leaves_no_lease_claim_or_trial(self):
        for status, counted in (
            (Status.INTERRUPTED, {}),
            (Status.SKIPPED, {"failed_at": NOW, "moved_at": (NOW,)}),
            (Status.FAILED, {"failed_at": NOW, "moved_at": (NOW,)}),
            (Status.REVERTED, {"failed_at": NOW, "moved_at": (NOW,)}),
        ):
            after = self.after(status, io=True, detail="no room")
            self.assertEqual(record(reason="no room", **counted), after)


class GivingWayTest(unittest.TestCase):
    def test_a_guest_keeps_its_home_until_its_next_lease_can_draw_its_pages_back(self):
        before = record(state=State.LEASED, lease=Lease((0,), 4, Trigger.LEASE, NOW))
        expected = before.but(gave_way_at=NOW, claim=HomeClaim((0,), NOW + 120))
        self.assertEqual(expected, outcomes.after_giving_way(before, NOW))

    def test_a_copy_goes_on(self):
        before = AfterMoveTest.COPYING
        self.assertEqual(before.but(gave_way_at=NOW), outcomes.after_giving_way(before, NOW))
