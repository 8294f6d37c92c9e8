"""Which of a plan's moves are queued, and in what order."""

import unittest

from tests.hosts import guest, host
from tests.unit.decide.accounts import NOW, account, record
from tests.unit.decide.plans import move, plan, two_nodes
from vnuioa_agent.decide import moves, outcomes
from vnuioa_agent.decide.draft import Draft
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.record import Move, State
from vnuioa_agent.model.snapshot import Kind


def far(name="guest", **fields):
    return guest(name, **{"on": 1, "memory_mib": 256, **fields})


def moving(name="guest", state=State.COPYING, trigger=Trigger.PLAN, to=(0,), **fields):
    return record(name, state=state, move=Move(to, to, trigger, "", NOW - 1, **fields))


def queued(known, *decisions, held=None, trade_limit=None):
    draft = Draft(known, held or {})
    moves.queue_moves(draft, plan(*decisions, trade_limit=trade_limit))
    after = [change.after for change in draft.changes.values()]
    return [each.uuid for each in sorted(after, key=lambda r: outcomes.place_in_queue(r.move))]


class QueueTest(unittest.TestCase):
    def test_the_most_worth_for_the_time_of_its_copy_goes_first(self):
        guests = far("slight"), far("io", io_per_s=200_000), far("large", memory_mib=32768), far()
        known = account(two_nodes(*guests))
        gains = {"slight": 0.1, "io": 0.5, "large": 0.5, "guest": 0.5}
        order = queued(known, *(move(known, name, gain=gain) for name, gain in gains.items()))
        self.assertEqual(["io", "guest", "large"], order)

    def test_only_what_can_begin_before_the_next_cycle_is_queued(self):
        known = account(two_nodes(*(far(name, memory_mib=1280) for name in "abc")))
        self.assertEqual(["a", "b"], queued(known, *(move(known, name) for name in "abc")))

    def test_a_move_waits_behind_a_long_copy_unless_it_is_far_more_urgent(self):
        snapshot = two_nodes(far(), far("large", memory_mib=32768))
        for urgency, expected in ((0.5 / 61, []), (0.49 / 61, ["guest"]), (None, [])):
            known = account(snapshot, records=[moving("large", urgency=urgency)])
            self.assertEqual(expected, queued(known, move(known)), urgency)

    def test_a_move_that_gains_nothing_is_made_only_as_relief(self):
        for load, expected in ((0.8, []), (0.9, ["guest"])):
            known = account(two_nodes(far(), load={1: load}))
            self.assertEqual(expected, queued(known, move(known, gain=-0.5)))

    def test_a_guest_that_makes_room_goes_first(self):
        for full in ({"load": {0: 0.7}}, {"nodes": {0: {"free_mib": 3300}}}):
            known = account(host(far(), guest("quiet", memory_mib=256), **full))
            decisions = move(known), move(known, "quiet", to=(2,), gain=0)
            self.assertEqual(["quiet", "guest"], queued(known, *decisions), full)
            self.assertEqual([], queued(known, decisions[0]), full)

    def test_load_can_be_swapped_but_memory_cannot(self):
        no_memory = {n: {"free_mib": 3300} for n in (0, 1)}
        for full, expected in (({"load": {0: 0.7, 1: 0.7}}, 2), ({"nodes": no_memory}, 0)):
            known = account(two_nodes(far(), guest("quiet", memory_mib=256), **full))
            swap = move(known), move(known, "quiet", to=(1,), gain=0)
            self.assertEqual(expected, len(queued(known, *swap)))

    def test_a_trade_has_its_own_limit(self):
        known = account(two_nodes(far(), load={0: 0.75, 1: 0.8}))
        self.assertEqual([], queued(known, move(known), trade_limit=0.87))
        self.assertEqual(["guest"], queued(known, move(known), trade_limit=0.875))

    def test_a_held_or_moving_guest_and_a_move_with_no_copy_are_left_out(self):
        known = account(two_nodes(far()))
        self.assertEqual([], queued(known, move(known), held={"guest": "it is paused"}))
        self.assertEqual([], queued(known, move(known, memory=())))
        self.assertEqual([], queued(account(two_nodes(far()), records=[moving()]), move(known)))

    def test_a_change_of_home_can_be_rolled_back_and_a_gathering_of_strays_cannot(self):
        for resident_mib, old_home in (({1: 256}, (1,)), ({0: 200, 1: 56}, None)):
            draft = Draft(known := account(two_nodes(far(resident_mib=resident_mib))), {})
            moves.queue_moves(draft, plan(move(known)))
            window = draft.changes["guest"].after.window
            self.assertEqual(old_home, window and window.old_home)


class CancelTest(unittest.TestCase):
    def why(self, before, held=None, **fields):
        draft = Draft(account(two_nodes(far(**fields)), records=[before]), held or {})
        moves.cancel_moves(draft)
        return draft.changes["guest"].after.reason if draft.changes else None

    def test_a_copy_ends_once_it_may_no_longer_be_made(self):
        self.assertIsNone(self.why(moving()))
        self.assertEqual("it is paused", self.why(moving(), {"guest": "it is paused"}))
        self.assertEqual(
            "its memory cannot move while it runs", self.why(moving(), kind=Kind.PASSTHROUGH)
        )
        self.assertEqual("its new home has gone offline", self.why(moving(to=(7,))))

    def test_a_planned_move_that_has_not_begun_is_planned_anew_and_a_rescue_stays(self):
        self.assertEqual("other moves came first", self.why(moving(state=State.QUEUED)))
        self.assertIsNone(self.why(moving(state=State.QUEUED, trigger=Trigger.SHORTFALL)))
