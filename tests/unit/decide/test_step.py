"""The deciding step as a whole, and what one step hands to the next."""

import unittest

from tests.hosts import guest, host
from tests.unit.decide.accounts import NOW, OPTIONS, account, record
from tests.unit.decide.plans import move, plan, stay, two_nodes
from vnuioa_agent.decide.account import Account
from vnuioa_agent.decide.step import decide, decide_once, unmovable
from vnuioa_agent.decide.tracker import Reading, Tracker
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.record import Lease, Move, RollbackWindow, State
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Kind

FAR = guest(on=1, io=True, memory_mib=256)
MOVE = Move((0,), (0,), Trigger.PLAN, "gets closer to its NIC", NOW)
DUE = record(wanted=(0,), times_wanted=60)


def first_sample(snapshot):
    return Account(Tracker(Reading(NOW, snapshot)), {}, OPTIONS, NOW)


class DecideTest(unittest.TestCase):
    def test_a_move_is_queued_when_three_plans_in_a_row_agree(self):
        records, decided, states = (), None, []
        for _ in range(3):
            known = account(two_nodes(FAR), records=records)
            decided = decide(known, previous=decided)
            records = decided.account.records.values()
            states.append(decided.account.records["guest"].state)
        self.assertEqual([State.FREE, State.FREE, State.QUEUED], states)
        (change,) = decided.changes
        self.assertEqual(
            (known.records["guest"], (0,)), (change.before, change.after.move.cpu_nodes)
        )
        self.assertIs(known, decided.before)

    def test_the_first_sample_counts_toward_no_move(self):
        decided = decide(first_sample(two_nodes(FAR)))
        self.assertEqual((1, (), {}), (len(decided.plan.changes), decided.changes, decided.waiting))

    def test_a_held_guest_is_neither_planned_nor_leased(self):
        snapshot = two_nodes(FAR, guest("near", io=True))
        decided = decide(account(snapshot), {"guest": "it is migrating", "near": "it is paused"})
        reasons = [decision.reason for decision in decided.plan.decisions]
        self.assertEqual((["it is migrating", "it is paused"], ()), (reasons, decided.changes))

    def test_a_halted_agent_plans_as_usual_but_changes_nothing(self):
        known = account(two_nodes(FAR, guest("near", io=True)), records=[DUE])
        decided = decide(known, halted="it only observes")
        self.assertEqual(["guest"], [d.instance.uuid for d in decided.plan.changes])
        self.assertEqual((["near"], ()), (list(decided.allotment.granted), decided.changes))

    def test_a_halt_calls_off_queued_moves_before_the_plan_is_made(self):
        known = account(two_nodes(FAR), records=[record(state=State.QUEUED, move=MOVE)])
        decided = decide(known, halted="it is paused")
        self.assertEqual(record(reason="it is paused"), decided.changes[0].after)
        self.assertEqual({"guest": (1,)}, decided.planned_from.homes)

    def test_rollbacks_and_bound_guests_come_before_the_plan(self):
        hurt = guest("hurt", on=2, cpu_wait=0.5)
        window = record("hurt", window=RollbackWindow((3,), {"hurt": 0}, {"hurt": 2}))
        snapshot = host(FAR, hurt, nodes={1: {"free_mib": 0}}, shortfall_mib={1: 100})
        decided = decide(account(snapshot, records=[DUE, window]))
        triggers = {change.after.uuid: change.trigger for change in decided.changes}
        self.assertEqual({"hurt": Trigger.UNDO, "guest": Trigger.SHORTFALL}, triggers)
        self.assertEqual({1: "floating guests are being moved away"}, decided.shortfalls)
        self.assertEqual([], decided.plan.changes)

    def test_a_given_plan_is_used_even_if_the_last_one_holds(self):
        known = account(two_nodes(guest()))
        given = plan(stay(known))
        self.assertIs(given, decide(known, previous=decide(known), plan=given).plan)

    def test_an_io_guest_stays_one_down_to_the_lower_threshold(self):
        previous = decide(account(two_nodes(FAR)))
        slower = account(two_nodes(guest(on=1, io_per_s=300)))
        self.assertEqual({"guest"}, decide(slower, previous=previous).io_intensive)
        self.assertEqual(frozenset(), decide(slower).io_intensive)

    def test_of_like_nodes_the_last_plans_is_chosen_again(self):
        for node in (1, 2, 3):
            known = account(host(guest(), load={0: 0.9}), records=[record(wanted=(node,))])
            self.assertEqual((node,), decide(known).plan.changes[0].outcome.cpu_nodes)

    def test_the_plan_leaves_it_to_leases_to_place_threads(self):
        spread = guest(io=True, kind=Kind.PASSTHROUGH, resident_mib={0: 2048, 1: 2048})
        self.assertEqual([], decide(account(two_nodes(spread))).plan.changes)

    def test_deciding_once_queues_every_move_however_many_or_large(self):
        far = [guest(f"io-{i}", on=1, io=True, demand=1) for i in range(6)]
        decided = decide_once(two_nodes(*far), OPTIONS)
        self.assertEqual([State.QUEUED] * 6, [change.after.state for change in decided.changes])


class UnmovableTest(unittest.TestCase):
    def why(self, io=False, load=0.5, **fields):
        known = account(two_nodes(guest(), load={0: load}), records=[record(**fields)])
        return unmovable(known, ["guest"] if io else []).get("guest")

    def test_only_a_free_or_leased_guest_with_no_move_is_planned(self):
        self.assertIsNone(self.why())
        self.assertIsNone(self.why(state=State.LEASED, lease=Lease((0,), 4, Trigger.LEASE, NOW)))
        self.assertEqual("it is booting", self.why(state=State.BOOTING))
        self.assertEqual("its memory is being copied", self.why(state=State.QUEUED, move=MOVE))

    def test_nor_is_one_in_its_cooldown(self):
        self.assertIsNone(self.why(moved_at=(NOW - 300,)))
        why = self.why(moved_at=(NOW - 299,))
        self.assertEqual("it is in its cooldown after a move, for 1 min more", why)

    def test_an_io_guest_is_planned_in_the_last_five_minutes_of_it(self):
        self.assertIsNone(self.why(io=True, moved_at=(NOW - 4000, NOW - 3300)))
        self.assertIn("for 6 min more", self.why(io=True, moved_at=(NOW - 4000, NOW - 3299)))

    def test_on_an_overloaded_home_the_cooldown_does_not_grow_but_holds_for_any_guest(self):
        self.assertIsNone(self.why(load=0.9, moved_at=(NOW - 900, NOW - 300)))
        self.assertIn("for 5 min more", self.why(io=True, load=0.9, moved_at=(NOW,)))

    def test_a_starved_guest_is_left_alone_until_it_may_have_a_lease(self):
        starved = {"lease_failures": 1, "reason": "it waited for a CPU"}
        self.assertIsNone(self.why(lease_failed_at=NOW - 30, **starved))
        why = self.why(lease_failed_at=NOW - 29, **starved)
        self.assertEqual("it is left free for now, since it waited for a CPU", why)

    def test_the_record_of_a_guest_that_has_ended_does_no_harm(self):
        self.assertEqual({}, unmovable(account(two_nodes(load={0: 0.9}), records=[record()])))


class CalmHostTest(unittest.TestCase):
    def plans_again(self, then, now, after_s=10, **options):
        previous = decide(account(then))
        decided = decide(account(now, now=NOW + after_s, **options), previous=previous)
        again = decided.plan is not previous.plan
        self.assertEqual(NOW + after_s if again else NOW, decided.planned_at)
        return again

    def test_a_plan_with_nothing_to_do_holds_for_35_seconds(self):
        calm = two_nodes(guest(), guest("near", io=True))
        self.assertFalse(self.plans_again(calm, calm, after_s=34))
        self.assertTrue(self.plans_again(calm, calm, after_s=35))

    def test_one_with_a_move_to_make_does_not(self):
        self.assertTrue(self.plans_again(two_nodes(FAR), two_nodes(FAR)))

    def test_one_whose_moves_all_wait_does(self):
        known = account(two_nodes(FAR), records=[DUE.but(moved_at=(NOW,))])
        previous = decide(known, plan=plan(move(known)))
        self.assertIs(previous.plan, decide(known, previous=previous).plan)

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

    def test_it_ends_when_an_idle_io_guest_wakes(self):
        for io_per_s in (10_000, 300):
            idle = two_nodes(guest(on=1, io=True, demand=0.01))
            for demand, again in ((0.049, False), (0.05, True)):
                now = two_nodes(guest(on=1, io_per_s=io_per_s, demand=demand))
                previous = decide(account(idle))
                decided = decide(account(now, now), previous=previous)
                self.assertEqual(again, decided.plan is not previous.plan, (io_per_s, demand))


class OverloadMemoryTest(unittest.TestCase):
    def peaks(self, gain, times_wanted=60):
        known = account(
            host(guest(memory_mib=256), load={0: 0.9, 3: 0.9}),
            records=[record(wanted=(1,), times_wanted=times_wanted)],
        )
        peaks = decide(known, plan=plan(move(known, to=(1,), gain=gain))).tracker.peaks
        return {n: until for n, (until, _) in peaks.items()}

    def test_an_overload_that_has_cost_a_guest_score_is_remembered_for_an_hour(self):
        self.assertEqual({0: NOW + 3600}, self.peaks(gain=-0.1))

    def test_one_that_was_relieved_at_no_cost_is_not(self):
        self.assertEqual({}, self.peaks(gain=0))

    def test_nor_is_one_whose_move_is_not_yet_made(self):
        self.assertEqual({}, self.peaks(gain=-0.1, times_wanted=0))
