"""A guest's record: its states, its cooldowns and its form in the journal."""

import json
import unittest

from tests.unit.decide.accounts import NOW, record
from vnuioa_agent.model.move import Status, Trigger
from vnuioa_agent.model.record import HomeClaim, Lease, Move, RollbackWindow, State
from vnuioa_agent.state import record_format

HOUR = 3600
LEASE = Lease((0,), 4, Trigger.LEASE, NOW)
MOVE = Move((0,), (0,), Trigger.PLAN, "gets closer to its NIC", NOW)
TRIAL = RollbackWindow((1,), {"guest": 0.01})


class StateTest(unittest.TestCase):
    def test_a_guest_may_keep_its_state_or_start_anew_in_any(self):
        for state in State:
            self.assertTrue(record(state=state).may_become(state), state)
            self.assertTrue(record(state=state).may_become(State.STARTING), state)

    def test_a_copy_begins_only_from_the_queue(self):
        allowed = {state for state in State if record(state=state).may_become(State.COPYING)}
        self.assertEqual({State.QUEUED, State.COPYING}, allowed)

    def test_a_confined_guest_becomes_free_only_through_a_release(self):
        allowed = {state for state in State if record(state=state).may_become(State.FREE)}
        self.assertEqual({State.FREE, State.QUEUED, State.RELEASING}, allowed)

    def test_a_free_guest_found_confined_gets_a_lease_that_takes_no_budget(self):
        lease = Lease((), 0, Trigger.RECOVERY, since=0)
        expected = record(state=State.LEASED, lease=lease, reason="it was found confined")
        self.assertEqual(expected, record().found_confined())

    def test_a_guest_known_to_be_confined_keeps_its_record(self):
        booting = record(state=State.BOOTING, lease=LEASE)
        self.assertEqual(booting, booting.found_confined())

    def test_a_released_guest_is_free(self):
        leased = record(state=State.LEASED, lease=LEASE)
        self.assertEqual(record(reason="it is idle"), leased.released("it is idle"))

    def test_a_guest_released_during_its_copy_goes_back_to_the_queue(self):
        copying = record(state=State.COPYING, lease=LEASE, move=MOVE)
        expected = record(state=State.QUEUED, move=MOVE, reason="it waited")
        self.assertEqual(expected, copying.released("it waited"))

    def test_a_move_that_is_given_up_takes_its_lease_and_its_trial_along(self):
        copying = record(state=State.COPYING, lease=LEASE, move=MOVE, window=TRIAL)
        self.assertEqual(record(reason="paused"), copying.without_move("paused"))

    def test_the_trial_of_a_finished_move_goes_on(self):
        self.assertEqual(TRIAL, record(window=TRIAL).without_move("paused").window)


class MovesTest(unittest.TestCase):
    def test_each_outcome_but_an_interruption_counts_and_starts_the_cooldown(self):
        for status in Status:
            after, counts = record().after_move(status, NOW), status is not Status.INTERRUPTED
            failed = status in (Status.SKIPPED, Status.FAILED, Status.REVERTED)
            self.assertEqual((counts, NOW * failed), (after.recent_moves(NOW), after.failed_at))
            self.assertEqual(NOW * counts + 300, after.cooldown_ends(300))

    def test_a_move_counts_half_as_much_after_twelve_hours(self):
        self.assertEqual(
            1.75, record(moved_at=(NOW - 24 * HOUR, NOW - 12 * HOUR, NOW)).recent_moves(NOW)
        )

    def test_only_the_last_sixteen_are_kept(self):
        after = record(moved_at=tuple(range(16))).after_move(Status.DONE, NOW)
        self.assertEqual((*range(1, 16), NOW), after.moved_at)


class JournalTest(unittest.TestCase):
    def test_a_record_comes_back_from_json_as_it_was(self):
        full = record(
            state=State.COPYING,
            lease=LEASE,
            move=MOVE,
            claim=HomeClaim((0, 1), NOW, 2, 4096),
            window=TRIAL,
            moved_at=(NOW,),
        )
        for written in (record(), full):
            read = record_format.loads(record_format.dumps(written))
            self.assertEqual(written, read)
            self.assertIs(written.state, read.state)
        self.assertIs(Trigger.PLAN, read.move.trigger)

    def test_a_record_of_an_earlier_release_opens_with_all_its_moves(self):
        stored = json.loads(record_format.dumps(record(move=MOVE, window=TRIAL, moved_at=(NOW,))))
        stored |= {"wanted": [1], "times_wanted": 2, "gathered_at": [NOW - 1], "lease_failures": 1}
        stored["move"] |= {"partners": ["other"], "gathers": False}
        stored["trial"] |= {"times_worse": {"guest": 1}}
        expected = record(move=MOVE, window=TRIAL, moved_at=(NOW - 1, NOW))
        self.assertEqual(expected, record_format.loads(json.dumps(stored)))

    def test_anything_else_is_refused(self):
        for fields in ({"state": "asleep"}, {"colour": "red"}, {"lease": {"nodes": [0]}}):
            with self.subTest(fields), self.assertRaises(ValueError):
                record_format.loads(json.dumps({"uuid": "guest", "name": "guest", **fields}))
