"""A guest's record: its states, its cooldowns and its form in the journal."""

import dataclasses
import json
import unittest

from tests.unit.decide.accounts import NOW, record
from vnuioa_agent.model.move import Status, Trigger
from vnuioa_agent.model.record import HomeClaim, Lease, Move, RollbackWindow, State
from vnuioa_agent.state import record_format

MINUTE, HOUR, DAY = 60, 3600, 86400
LEASE = Lease((0,), 4, Trigger.LEASE, NOW)
MOVE = Move((0,), (0,), Trigger.PLAN, "gets closer to its NIC", NOW, partners=("other",))
GATHERING = dataclasses.replace(MOVE, gathers=True)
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


class CooldownTest(unittest.TestCase):
    def test_each_outcome_counts_as_so_many_moves_and_some_as_a_failure(self):
        earlier = NOW - HOUR
        for status, moves, failed_at in (
            (Status.DONE, 1, earlier),
            (Status.PARTIAL, 1, earlier),
            (Status.INTERRUPTED, 0, earlier),
            (Status.SKIPPED, 0, NOW),
            (Status.FAILED, 1, NOW),
            (Status.REVERTED, 2, NOW),
        ):
            with self.subTest(status):
                after = record(move=MOVE, failed_at=earlier).after_move(status, NOW)
                self.assertEqual(((NOW,) * moves, failed_at), (after.moved_at, after.failed_at))

    def test_gathering_stray_pages_is_counted_apart(self):
        after = record(move=GATHERING).after_move(Status.DONE, NOW)
        self.assertEqual(((), (NOW,)), (after.moved_at, after.gathered_at))
        self.assertEqual(NOW + 300, after.gathering_cooldown_ends(300))
        self.assertLess(after.cooldown_ends(300), NOW)

    def test_a_move_is_forgotten_after_a_day(self):
        old = record(moved_at=(NOW - DAY, NOW - DAY + 1), gathered_at=(NOW - HOUR,))
        self.assertEqual(2, old.recent_moves(NOW))
        self.assertEqual((NOW - DAY + 1, NOW), old.after_move(Status.DONE, NOW).moved_at)

    def test_a_guest_that_has_never_moved_has_no_cooldown(self):
        self.assertEqual(0, record().gathering_cooldown_ends(300))
        self.assertLess(record().cooldown_ends(300), NOW)

    def test_it_grows_from_five_minutes_to_an_hour_and_a_day_but_later_to_relieve_a_node(self):
        for moves, usual, relieving in (
            (1, 5 * MINUTE, 5 * MINUTE),
            (2, HOUR, 5 * MINUTE),
            (3, DAY, 5 * MINUTE),
            (4, DAY, DAY),
        ):
            with self.subTest(moves=moves):
                moved = record(moved_at=(NOW - 30, NOW - 20, NOW - 10, NOW)[-moves:])
                self.assertEqual(NOW + usual, moved.cooldown_ends(300))
                self.assertEqual(NOW + relieving, moved.cooldown_ends(300, relieves=True))

    def test_it_grows_to_at_most_a_day_unless_the_option_asks_for_more(self):
        moved = record(moved_at=(NOW - 20, NOW - 10, NOW))
        self.assertEqual(NOW + DAY, moved.cooldown_ends(HOUR))
        self.assertEqual(NOW + 2 * DAY, moved.cooldown_ends(2 * DAY))

    def test_a_failed_move_is_not_retried_for_one_cooldown(self):
        self.assertEqual(NOW + 300, record(failed_at=NOW).cooldown_ends(300, relieves=True))


class LeaseDelayTest(unittest.TestCase):
    def test_it_doubles_from_30_seconds_to_16_minutes(self):
        starved, delays = record(), []
        for _ in range(7):
            starved = starved.with_lease_delayed(NOW)
            delays.append(starved.lease_delay_ends() - NOW)
        self.assertEqual([30, 60, 120, 240, 480, 960, 960], delays)

    def test_it_halves_every_half_hour(self):
        for ago, delay in ((0, 240), (30 * MINUTE, 120), (HOUR, 60), (DAY, 30)):
            starved = record(lease_failures=3, lease_failed_at=NOW - ago)
            self.assertEqual(NOW + delay, starved.with_lease_delayed(NOW).lease_delay_ends())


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

    def test_anything_else_is_refused(self):
        for fields in ({"state": "asleep"}, {"colour": "red"}, {"lease": {"nodes": [0]}}):
            with self.subTest(fields), self.assertRaises(ValueError):
                record_format.loads(json.dumps({"uuid": "guest", "name": "guest", **fields}))
