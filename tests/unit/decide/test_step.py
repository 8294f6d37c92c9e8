"""The deciding step as a whole, and what one step hands to the next."""

import unittest

from tests.hosts import guest, host
from tests.unit.decide.accounts import NOW, OPTIONS, account, record
from tests.unit.decide.plans import two_nodes
from vnuioa_agent.decide.account import Account
from vnuioa_agent.decide.step import decide, decide_once
from vnuioa_agent.decide.tracker import Reading, Tracker
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.record import Lease, Move, RollbackWindow, State
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Kind

FAR = guest(on=1, io=True, memory_mib=256)
MOVE = Move((0,), (0,), Trigger.PLAN, "gets closer to its NIC", NOW)


def first_sample(snapshot):
    return Account(Tracker(Reading(NOW, snapshot)), {}, OPTIONS, NOW)


class DecideTest(unittest.TestCase):
    def test_a_move_is_queued_once_the_host_has_been_measured_for_long_enough(self):
        snapshot = two_nodes(FAR)
        early = decide(account(snapshot, snapshot))
        self.assertEqual((1, None), (len(early.plan.changes), early.changes[0].after.move))
        decided = decide(known := account(snapshot))
        (change,) = decided.changes
        self.assertEqual((State.FREE, (0,)), (change.before.state, change.after.move.cpu_nodes))
        self.assertIs(known, decided.before)

    def test_the_first_sample_changes_nothing(self):
        self.assertEqual((), decide(first_sample(two_nodes(FAR))).changes)

    def test_a_held_guest_is_neither_planned_nor_leased(self):
        snapshot = two_nodes(FAR, guest("near", io=True))
        decided = decide(account(snapshot), {"guest": "it is migrating", "near": "it is paused"})
        reasons = [decision.reason for decision in decided.plan.decisions]
        self.assertEqual((["it is migrating", "it is paused"], ()), (reasons, decided.changes))

    def test_a_halted_agent_plans_as_usual_but_changes_nothing(self):
        known = account(two_nodes(FAR, guest("near", io=True)))
        decided = decide(known, halted="it only observes")
        self.assertEqual(["guest"], [d.instance.uuid for d in decided.plan.changes])
        self.assertEqual(({"guest", "near"}, ()), (set(decided.allotment.granted), decided.changes))

    def test_a_halt_calls_off_queued_moves_before_the_plan_is_made(self):
        known = account(two_nodes(FAR), records=[record(state=State.QUEUED, move=MOVE)])
        decided = decide(known, halted="it is paused")
        self.assertEqual(record(reason="it is paused"), decided.changes[0].after)
        self.assertEqual({"guest": (1,)}, decided.planned_from.homes)

    def test_rollbacks_and_bound_guests_come_before_the_plan(self):
        hurt = guest("hurt", on=2, cpu_wait=0.5)
        window = record("hurt", window=RollbackWindow((3,), {"hurt": 0}))
        snapshot = host(FAR, hurt, nodes={1: {"free_mib": 0}}, shortfall_mib={1: 100})
        decided = decide(account(snapshot, records=[window]))
        triggers = {change.after.uuid: change.trigger for change in decided.changes}
        self.assertEqual({"hurt": Trigger.UNDO, "guest": Trigger.SHORTFALL}, triggers)
        self.assertEqual({1: "floating guests are being moved away"}, decided.shortfalls)
        self.assertEqual([], decided.plan.changes)

    def test_the_plan_leaves_it_to_leases_to_place_threads(self):
        spread = guest(io=True, kind=Kind.PASSTHROUGH, resident_mib={0: 2048, 1: 2048})
        self.assertEqual([], decide(account(two_nodes(spread))).plan.changes)

    def test_deciding_once_queues_every_move_however_many_or_large(self):
        far = [guest(f"io-{i}", on=1, io=True, demand=1) for i in range(6)]
        decided = decide_once(two_nodes(*far), OPTIONS)
        self.assertEqual([State.QUEUED] * 6, [change.after.state for change in decided.changes])


class UnmovableTest(unittest.TestCase):
    def why(self, load=0.5, **fields):
        known = account(two_nodes(FAR, load={1: load}), records=[record(**fields)])
        (decision,) = decide(known).plan.decisions
        return None if decision.outcome.memory_nodes else decision.reason

    def test_only_a_free_or_leased_guest_with_no_move_is_planned(self):
        self.assertIsNone(self.why())
        self.assertIsNone(self.why(state=State.LEASED, lease=Lease((1,), 4, Trigger.LEASE, NOW)))
        self.assertEqual("it is releasing", self.why(state=State.RELEASING))
        self.assertEqual("its memory is being copied", self.why(state=State.COPYING, move=MOVE))

    def test_nor_is_one_in_its_cooldown(self):
        self.assertIsNone(self.why(moved_at=(NOW - 300,)))
        why = self.why(moved_at=(NOW - 299,))
        self.assertEqual("it is in its cooldown after a move, for 1 min more", why)

    def test_one_that_has_moved_often_needs_a_larger_gain_but_can_always_relieve_a_node(self):
        self.assertIsNone(self.why(moved_at=(NOW - 300, NOW - 12 * 3600)))
        self.assertIn("it has moved too often", self.why(moved_at=(NOW - 300,) * 2))
        self.assertIsNone(self.why(load=0.9, moved_at=(NOW - 300,) * 16))

    def test_a_new_guest_is_passed_over_for_one_that_is_known(self):
        old = guest("old", on=1, demand=4)
        before, now = (two_nodes(*guests, load={1: 0.9}) for guests in ([old], [old, FAR]))
        changes = decide(account(before, before, now)).plan.changes
        self.assertEqual(["old"], [decision.instance.uuid for decision in changes])


class CalmHostTest(unittest.TestCase):
    def plans_again(self, then, now, after_s=10, **options):
        previous = decide(account(then))
        decided = decide(account(now, now=NOW + after_s, **options), previous=previous)
        again = decided.plan is not previous.plan
        self.assertEqual(NOW + after_s if again else NOW, decided.planned_at)
        return again

    def test_a_plan_with_nothing_to_do_holds_for_the_smoothing(self):
        calm = two_nodes(guest(), guest("near", io=True))
        self.assertFalse(self.plans_again(calm, calm, after_s=29))
        self.assertTrue(self.plans_again(calm, calm, after_s=30))

    def test_it_ends_once_a_new_guest_has_been_measured(self):
        empty, calm = two_nodes(), two_nodes(guest())
        previous = decide(account(empty, calm, calm))
        self.assertIsNot(previous.plan, decide(account(calm), previous=previous).plan)

    def test_one_with_a_move_to_make_does_not(self):
        self.assertTrue(self.plans_again(two_nodes(FAR), two_nodes(FAR)))

    def test_one_from_the_first_sample_does_not(self):
        previous = decide(first_sample(two_nodes(guest())))
        self.assertIsNot(previous.plan, decide(account(two_nodes(guest())), previous=previous).plan)

    def test_it_ends_with_any_change_that_a_plan_would_act_on(self):
        calm = two_nodes(guest())
        for what, now in {
            "an overload": two_nodes(guest(), load={1: 0.9}),
            "a new guest": two_nodes(guest(), guest("new")),
            "an ended guest": two_nodes(),
            "a new home": two_nodes(guest(on=1)),
            "an opt-out": two_nodes(guest(kind=Kind.FOREIGN)),
            "new traffic": two_nodes(guest(io=True)),
        }.items():
            self.assertTrue(self.plans_again(calm, now), what)
        self.assertTrue(self.plans_again(calm, calm, settings=Settings(payback_s=60)))
        self.assertFalse(self.plans_again(calm, two_nodes(guest(demand=4))))
