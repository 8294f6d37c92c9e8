"""The window of a move, and the way back."""

import dataclasses
import unittest

from tests.hosts import guest, host
from tests.unit.decide.accounts import NOW, account, record
from vnuioa_agent.decide import rollback
from vnuioa_agent.decide.draft import Draft
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.record import Lease, Move, RollbackWindow, State
from vnuioa_agent.model.snapshot import Kind

HARM = "since its move, it waits for a CPU 30% of the time, up from 10%"


def window(until=NOW + 60, name="guest", home=(1,)):
    return RollbackWindow(home, {name: 0.1}, until)


class BeginTest(unittest.TestCase):
    def test_the_guest_and_its_new_neighbours_are_watched(self):
        guests = [guest(f"on-{n}", on=n, cpu_wait=n / 10) for n in range(4)]
        known = account(host(*guests, guest("old-neighbour", on=1, cpu_wait=0.5)))
        expected = RollbackWindow((1,), {"on-0": 0, "on-1": 0.1, "on-2": 0.2})
        self.assertEqual(expected, rollback.open_window(known, guests[1], (0, 2)))

    def test_each_is_compared_with_the_median_of_its_known_waits(self):
        seen = (host(guest(cpu_wait=wait), guest("unknown")) for wait in (0.1, 0.9, 0.2))
        begun = rollback.open_window(account(*seen), guest(), (0,))
        self.assertEqual({"guest": 0.2}, begun.wait_before)


class JudgeTest(unittest.TestCase):
    def changes(self, *records, waits=(0.3,), held=None, kind=Kind.FLOATING, **fields):
        other = dataclasses.replace(guest("other", cpu_wait=0.3), name="web\n1")
        seen = (host(guest(cpu_wait=w, kind=kind, memory_mib=1000), other, **fields) for w in waits)
        draft = Draft(account(*seen, records=records), held or {})
        rollback.judge_windows(draft)
        return draft.changes

    def after(self, window, **how):
        return self.changes(record(window=window), **how)["guest"].after

    def test_a_guest_whose_move_hurt_is_released_and_queued_to_go_back(self):
        lease = Lease((0,), 4, Trigger.LEASE, NOW)
        change = self.changes(record(state=State.LEASED, lease=lease, window=window()))["guest"]
        back = Move((1,), (1,), Trigger.UNDO, HARM, NOW)
        self.assertEqual(record(state=State.QUEUED, reason=HARM, move=back), change.after)
        self.assertEqual(Trigger.UNDO, change.trigger)

    def test_it_has_hurt_once_half_the_samples_show_five_points_more(self):
        for waits, hurt in (
            ((0, 0.16, 0.16), True),
            ((0, 0, 0.9), False),
            ((0.149,), False),
            ((None,), False),
        ):
            self.assertEqual(hurt, bool(self.changes(record(window=window()), waits=waits)), waits)

    def test_a_neighbour_that_is_harmed_is_named_on_one_line_and_one_that_has_ended_is_not(self):
        self.assertIn(", web 1 waits for a CPU 30%", self.after(window(name="other")).reason)
        self.assertEqual({}, self.changes(record(window=window(name="ended"))))

    def test_a_window_closes_when_its_time_is_up(self):
        self.assertIsNotNone(self.after(window(NOW)).move)
        self.assertEqual(record(), self.after(window(NOW - 1)))

    def test_a_guest_that_is_queued_being_released_or_gone_is_not_judged(self):
        for name, state in (
            ("guest", State.QUEUED),
            ("guest", State.RELEASING),
            ("ended", State.FREE),
        ):
            self.assertEqual({}, self.changes(record(name, state=state, window=window())))

    def test_it_stays_if_it_is_held_or_has_no_way_back(self):
        for how in ({"held": {"guest": "paused"}}, {"kind": Kind.PASSTHROUGH}):
            self.assertEqual(record(), self.after(window(), **how))
        for home in ((), (1, 7)):
            self.assertEqual(record(), self.after(window(home=home)))

    def test_its_old_home_must_have_room_for_it_as_for_any_move(self):
        for load, free_mib, room in ((0.625, 1500, True), (0.63, 1500, False), (0, 1499, False)):
            old_home = {1: {"memory_mib": 10_000, "free_mib": free_mib, "load": load}}
            self.assertEqual(room, bool(self.after(window(), nodes=old_home).move))

    def test_its_memory_goes_to_the_nearest_node_if_its_old_home_has_none(self):
        back = self.after(window(home=(2,)), nodes={2: {"memory_mib": 0, "free_mib": 0}}).move
        self.assertEqual(((2,), (1,)), (back.cpu_nodes, back.memory_nodes))
