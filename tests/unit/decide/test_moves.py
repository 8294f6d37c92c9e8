"""Which of a plan's moves are queued."""

import dataclasses
import unittest

from tests.hosts import guest, host
from tests.unit.decide.accounts import NOW, account, record
from tests.unit.decide.plans import move, plan, stay, two_nodes
from vnuioa_agent.decide import moves, outcomes
from vnuioa_agent.decide.draft import Draft, decision_for
from vnuioa_agent.decide.step import decide
from vnuioa_agent.model.flavor import Workload
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.record import HomeClaim, Lease, Move, RollbackWindow, State
from vnuioa_agent.model.room import Room
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Kind
from vnuioa_agent.policies import POLICIES

TWO_NODES = [[10, 21], [21, 10]]
GIB = 1024
LEASE = Lease((0,), 4, Trigger.LEASE, NOW)


def due(name, node, **fields):
    return record(name, wanted=(node,), times_wanted=60, **fields)


def queued(decided):
    return {uuid: each.move for uuid, each in decided.account.records.items() if each.move}


def far(name="guest", **fields):
    """Return a small guest on node 1 that uses one CPU. Having no traffic, it has no priority."""
    return guest(name, **{"on": 1, "demand": 1, "memory_mib": 256, "io_per_s": 0, **fields})


def all_due(*snapshots, records=(), **options):
    """Return an account in which each guest that has no other record has long been due."""
    waited = [due(each.uuid, 0) for each in snapshots[-1].instances]
    return account(*snapshots, records=[*waited, *records], **options)


def queue(known, *decisions, held=None, trade_limit=None):
    """Return the guests that are queued, in their turns, and why others wait."""
    draft = Draft(known, held or {})
    waiting = moves.queue_moves(draft, plan(*decisions, trade_limit=trade_limit))
    return sorted(draft.changes, key=lambda uuid: draft.changes[uuid].after.move.turn), waiting


def order(known, *decisions, **given):
    return queue(known, *decisions, **given)[0]


def is_queued(known, **how):
    return order(known, move(known, **how)) == ["guest"]


def moving(name="guest", cpus=(0,), memory=(0,), queued_at=NOW, state=State.QUEUED):
    return record(name, state=state, move=Move(cpus, memory, Trigger.PLAN, "", queued_at))


class SwapTest(unittest.TestCase):
    def setUp(self):
        small = [guest(f"io-{i}", on=1, io=True, demand=2, memory_mib=256) for i in range(4)]
        large = guest("large", vcpus=8, demand=8, memory_mib=256)
        snapshot = host(large, *small, load={0: 0.74, 1: 0.74}, latency=TWO_NODES)
        records = [due("large", 1), *(due(each.uuid, 0) for each in small)]
        self.decided = decide(account(snapshot, records=records))

    def test_one_large_guest_changes_places_with_more_small_ones_than_a_cycle_may_move(self):
        swap = queued(self.decided)
        self.assertEqual([0, 1, 2, 3, 4], sorted(each.turn for each in swap.values()))
        self.assertEqual({"io-0", "io-1", "io-2", "io-3"}, set(swap["large"].partners))

    def test_the_moves_past_the_cap_begin_in_the_next_cycle(self):
        after = self.decided.account
        by_turn = sorted(after.records.values(), key=lambda each: each.move.turn)
        self.assertEqual(
            [True] * 4 + [False], [bool(outcomes.start_copy(after, r)) for r in by_turn]
        )
        after.now += 10
        self.assertIsNotNone(outcomes.start_copy(after, by_turn[-1]))


class CooldownTest(unittest.TestCase):
    def decide(self, moved_at):
        busy = guest("busy", on=1, io=True, demand=3, io_per_s=250_000)
        light = guest("light", on=1, io=True, demand=2)
        snapshot = host(busy, light, load={0: 0.55}, latency=TWO_NODES)
        records = [due("busy", 0, moved_at=moved_at), due("light", 0)]
        first = decide(account(snapshot, records=records), halted="it is the first sample")
        return decide(account(snapshot, records=records, now=NOW + 60), previous=first)

    def test_room_beside_the_nic_is_kept_for_a_better_guest_whose_cooldown_soon_ends(self):
        decided = self.decide(moved_at=(NOW,))
        self.assertEqual({}, queued(decided))
        self.assertEqual(
            {"busy": "it is in its cooldown after a move, for 4 min more"}, decided.waiting
        )

    def test_it_is_not_kept_through_a_long_cooldown(self):
        self.assertEqual(["light"], list(queued(self.decide(moved_at=(NOW - 300, NOW)))))


class CancelTest(unittest.TestCase):
    def cancelled(self, *records, held=None, **fields):
        draft = Draft(account(two_nodes(far(**fields), far("other")), records=records), held or {})
        moves.cancel_moves(draft)
        for change in draft.changes.values():
            self.assertEqual((None, Trigger.UPKEEP), (change.after.move, change.trigger))
        return [change.after.reason for change in draft.changes.values()]

    def test_a_move_is_given_up_when_its_guest_is_held_or_its_pages_may_not_move(self):
        self.assertEqual([], self.cancelled(moving()))
        self.assertEqual(["it is paused"], self.cancelled(moving(), held={"guest": "it is paused"}))
        self.assertEqual(["it is now a foreign guest"], self.cancelled(moving(), kind=Kind.FOREIGN))

    def test_or_when_any_node_of_its_new_home_goes_offline(self):
        self.assertEqual([], self.cancelled(moving(cpus=(0, 1))))
        for offline in (moving(cpus=(0, 2)), moving(memory=(2,))):
            self.assertEqual(["its new home has gone offline"], self.cancelled(offline))

    def test_or_when_it_has_not_begun_in_ten_minutes(self):
        self.assertEqual([], self.cancelled(moving(queued_at=NOW - 600)))
        self.assertEqual([], self.cancelled(moving(queued_at=NOW - 601, state=State.COPYING)))
        late = moving(queued_at=NOW - 601)
        self.assertEqual(["its move has waited for too long"], self.cancelled(late))

    def test_guests_that_have_ended_have_no_move_or_are_being_released_are_passed_over(self):
        held = dict.fromkeys(("ended", "other", "guest"), "it is paused")
        for other in (moving("ended"), record("other"), moving("other", state=State.RELEASING)):
            self.assertEqual(["it is paused"], self.cancelled(other, moving(), held=held))


class AgreementTest(unittest.TestCase):
    def test_only_plans_in_a_row_for_the_same_nodes_are_counted(self):
        known = account(host(far()), records=[record(wanted=(0,), times_wanted=2)])
        for decision, counted in (
            (move(known), record(wanted=(0,), times_wanted=3)),
            (move(known, to=(2,)), record(wanted=(2,), times_wanted=1)),
            (stay(known), record()),
        ):
            draft = Draft(known, {})
            moves.count_plan(draft, plan(decision))
            self.assertEqual(counted, draft.settle().records["guest"])

    def test_a_move_is_due_after_three(self):
        for times, expected in ((2, False), (3, True)):
            known = account(two_nodes(far()), records=[record(wanted=(0,), times_wanted=times)])
            self.assertEqual(expected, is_queued(known))

    def test_a_new_guest_is_measured_first(self):
        self.assertFalse(is_queued(all_due(two_nodes(), two_nodes(far()), two_nodes(far()))))


class QueueTest(unittest.TestCase):
    def change(self, known, **how):
        draft = Draft(known, {})
        moves.queue_moves(draft, plan(move(known, **how)))
        return draft.changes["guest"]

    def test_a_queued_guest_gives_up_its_lease_and_begins_a_trial(self):
        snapshot = host(far(cpu_wait=0.01), guest("neighbour", on=2, cpu_wait=0.02))
        known = all_due(snapshot, records=[due("guest", 0, state=State.LEASED, lease=LEASE)])
        change = self.change(known, to=(0, 2), memory=(0,), paper={"a_m": 1})
        expected = record(
            state=State.QUEUED,
            reason="it is to be moved",
            move=Move(
                (0, 2), (0,), Trigger.PLAN, "the plan says so", NOW, paper={"a_m": 1}, worth=0.5
            ),
            window=RollbackWindow((1,), {"guest": 0.01, "neighbour": 0.02}),
        )
        self.assertEqual((expected, Trigger.PLAN), (change.after, change.trigger))

    def test_a_trade_is_marked_as_one(self):
        self.assertTrue(self.change(all_due(two_nodes(far())), trade=True).after.move.trade)

    def test_gathering_stray_pages_needs_no_trial(self):
        known = all_due(two_nodes(far(on=0, resident_mib={0: 200, 1: 56})))
        after = self.change(known).after
        self.assertEqual((True, None), (after.move.gathers, after.window))

    def test_narrowing_a_wide_home_is_gathering_unless_it_relieves_a_node(self):
        wide = far(resident_mib={0: 128, 1: 128})
        for load, gathers in ((0.5, True), (0.9, False)):
            known = all_due(two_nodes(wide, load={1: load}))
            self.assertEqual(gathers, self.change(known).after.move.gathers)

    def test_a_held_or_booting_guest_is_not_queued_nor_is_a_move_that_copies_nothing(self):
        known = all_due(two_nodes(far()))
        self.assertEqual([], order(known, move(known), held={"guest": "it is paused"}))
        self.assertFalse(is_queued(known, memory=()))
        booting = due("guest", 0, state=State.BOOTING)
        self.assertFalse(is_queued(all_due(two_nodes(far()), records=[booting])))


class WorthTest(unittest.TestCase):
    """A copy costs one CPU-second for each GiB."""

    def assert_largest_copy(self, mib, kept, gain=0.5, demand=1, load=None):
        for size, expected in ((mib, True), (mib + 1, False)):
            known = account(host(far(demand=demand, memory_mib=size), load=load), records=[kept])
            self.assertEqual(expected, is_queued(known, gain=gain), size)

    def test_a_gain_is_expected_to_last_as_long_as_it_has_lasted(self):
        self.assert_largest_copy(30 * GIB, record(times_wanted=3), demand=2)

    def test_it_lasts_half_as_long_for_a_guest_that_has_moved_today(self):
        self.assert_largest_copy(10 * GIB, record(times_wanted=4, moved_at=(NOW - 7200,)))

    def test_the_copy_must_be_repaid_in_ten_minutes_however_long_it_has_lasted(self):
        self.assert_largest_copy(9600, record(times_wanted=9999), gain=1 / 8, demand=1 / 8)

    def test_with_no_time_to_repay_it_nothing_is_copied(self):
        self.assertFalse(is_queued(all_due(two_nodes(far()), settings=Settings(payback_s=0))))

    def test_each_cpu_taken_off_an_overloaded_node_counts_in_full_whatever_score_is_lost(self):
        overloads = {1: 0.9, 3: 0.9}
        self.assert_largest_copy(30 * GIB, record(times_wanted=3), gain=-0.5, load=overloads)

    def test_a_trade_does_not_count_as_relief(self):
        self.assertFalse(is_queued(all_due(two_nodes(far(), load={1: 0.9})), gain=0, trade=True))

    def test_the_score_must_rise_by_the_minimum_gain(self):
        known = all_due(two_nodes(far()))
        self.assertEqual([False, True], [is_queued(known, gain=gain) for gain in (0.049, 0.05)])

    def test_the_papers_policy_is_not_second_guessed(self):
        self.assertTrue(is_queued(all_due(two_nodes(far()), policy=POLICIES["paper"]), gain=0))

    def test_a_move_that_gains_nothing_is_made_only_to_make_room(self):
        known = all_due(host(far(), far("in the way", on=0), far("elsewhere", on=3)))
        others = [move(known, name, to=(2,), gain=0) for name in ("in the way", "elsewhere")]
        self.assertEqual(["guest", "in the way"], order(known, *others, move(known)))


class OrderTest(unittest.TestCase):
    def test_relief_goes_first_and_then_the_most_gain_for_demand_and_traffic(self):
        guests = (
            far("light", demand=2),
            far("busy", demand=3),
            far("all traffic", io_per_s=100_000),
            far("relieves", on=3),
        )
        known = all_due(host(*guests, load={3: 0.9}))
        self.assertEqual(
            ["relieves", "all traffic", "busy", "light"],
            order(known, *(move(known, each.uuid) for each in guests)),
        )

    def test_room_is_kept_for_a_guest_that_gains_over_twice_as_much_but_is_not_yet_due(self):
        known = all_due(host(far(), far("better")), records=[record("better")])
        for to, gain, expected in (((0,), 0.25, ["guest"]), ((0,), 0.26, []), ((2,), 1, ["guest"])):
            decisions = move(known, "better", to, gain=gain), move(known, gain=0.125)
            self.assertEqual(expected, order(known, *decisions), (to, gain))

    def test_the_lesser_guest_follows_once_the_better_is_queued(self):
        known = all_due(two_nodes(far(), far("better")))
        decisions = move(known, gain=0.125), move(known, "better")
        self.assertEqual(["better", "guest"], order(known, *decisions))

    def test_no_room_is_kept_for_a_guest_that_something_else_holds_up(self):
        cooling = due("better", 0, moved_at=(NOW,))
        known = all_due(two_nodes(far(), far("better")), records=[cooling])
        self.assertEqual(["guest"], order(known, move(known, gain=0.125), move(known, "better")))

    def test_a_move_that_makes_room_gives_way_to_nobody(self):
        snapshot = host(far(), far("in the way", on=0), far("better"))
        known = all_due(snapshot, records=[record("better")])
        decisions = move(known, "in the way", (2,), gain=0), move(known, "better", (2,))
        self.assertEqual(["guest", "in the way"], order(known, move(known), *decisions))

    def test_a_guest_that_has_to_yield_still_moves_to_make_room(self):
        guests = far("better"), far("lesser"), far("large", on=0, demand=2)
        known = all_due(two_nodes(*guests, load={0: 0.75, 1: 0.75}))
        decisions = move(known, "better"), move(known, "lesser", gain=0.125)
        swap = order(known, *decisions, move(known, "large", (1,), gain=0))
        self.assertEqual(["lesser", "large", "better"], swap)

    def test_a_move_overtakes_earlier_ones_that_are_worth_under_half_as_much(self):
        for worth, expected in ((0.24, True), (-1, True), (0.25, False), (None, False)):
            earlier = moving("earlier")
            earlier = earlier.but(move=dataclasses.replace(earlier.move, worth=worth))
            known = all_due(two_nodes(far(), far("earlier", memory_mib=9 * GIB)), records=[earlier])
            draft = Draft(known, {})
            moves.queue_moves(draft, plan(move(known)))
            self.assertEqual(expected, "guest" in draft.changes, worth)
            for change in draft.changes.values():
                ours, theirs = map(outcomes.place_in_queue, (change.after.move, earlier.move))
                self.assertLess(ours, theirs)

    def test_the_moves_of_one_cycle_share_the_rank_of_the_best_and_relief_is_urgent(self):
        for load, expected in ((0.5, 1), (0.9, None)):
            known = all_due(host(far(), far("other", on=3, demand=2), load={3: load}))
            draft = Draft(known, {})
            moves.queue_moves(draft, plan(move(known), move(known, "other")))
            self.assertEqual([expected] * 2, [c.after.move.worth for c in draft.changes.values()])


class PaceTest(unittest.TestCase):
    def count(self, guests, memory_mib):
        known = all_due(two_nodes(*(far(str(i), memory_mib=memory_mib) for i in range(guests))))
        return len(order(known, *(move(known, name) for name in known.instances)))

    def test_a_cycle_queues_four_moves(self):
        self.assertEqual(4, self.count(6, memory_mib=256))

    def test_it_queues_only_what_can_begin_before_the_next(self):
        self.assertEqual([2, 3], [self.count(4, memory_mib=mib) for mib in (1280, 1279)])

    def test_what_earlier_moves_have_yet_to_copy_counts(self):
        for left_mib, expected in ((2559, True), (2560, False)):
            earlier = far("earlier", resident_mib={0: 1000, 1: left_mib})
            known = all_due(two_nodes(far(), earlier), records=[moving("earlier"), moving("ended")])
            self.assertEqual(expected, is_queued(known))

    def test_a_swap_may_take_eight_moves_but_only_as_a_cycles_first(self):
        for small, first, expected in ((7, 0, 8), (8, 0, 0), (2, 1, 4), (3, 1, 1)):
            guests = [far("first", on=2), *(far(str(i)) for i in range(small))]
            snapshot = host(far("large", on=0, demand=small), *guests, load={0: 0.75, 1: 0.75})
            known = all_due(snapshot)
            decisions = [move(known, "large", (1,), gain=0)]
            decisions += [move(known, str(i)) for i in range(small)]
            decisions += [move(known, "first", (3,), gain=1)] * first
            self.assertEqual(expected, len(order(known, *decisions)), (small, first))


class RoomTest(unittest.TestCase):
    def test_moves_fill_a_node_only_to_the_limit(self):
        known = all_due(two_nodes(far(demand=4), far("second", demand=3), load={0: 0.5}))
        self.assertEqual(["guest"], order(known, move(known), move(known, "second")))

    def test_only_trades_fill_it_further_and_they_come_last(self):
        known = all_due(two_nodes(far(), far("trader"), load={0: 0.6875}))
        decisions = move(known, "trader", trade=True, gain=0.6), move(known)
        for limit, expected in ((None, []), (0.8, []), (0.82, ["trader"])):
            self.assertEqual(["guest", *expected], order(known, *decisions, trade_limit=limit))
        full = all_due(two_nodes(far(), load={0: 0.75}))
        self.assertEqual([], order(full, move(full), trade_limit=0.9))

    def test_a_move_may_not_overload_a_node_whose_load_has_just_risen(self):
        for loads, expected in (
            ((0.1, 0.55, 0.55), True),
            ((0.1, 0.56, 0.56), False),
            ((0.1, 0.1, 0.9), True),
        ):
            known = all_due(*(two_nodes(far(demand=4), load={0: load}) for load in loads))
            self.assertEqual(expected, is_queued(known), loads)

    def test_a_guest_needs_room_for_its_risen_demand_but_for_its_mean_after_a_burst_or_a_fall(self):
        for demands, needs in (
            ((1, 1, 4, 4), 4),
            ((0.25, 1, 1), 1),
            ((1, 1, 7), 3),
            ((7, 1, 1), 3),
        ):
            for spare, expected in ((needs, True), (needs - 0.1, False)):
                load = {0: (12 - spare) / 16}
                known = all_due(*(two_nodes(far(demand=d), load=load) for d in demands))
                self.assertEqual(expected, is_queued(known), (demands, spare))


class ObstacleTest(unittest.TestCase):
    def why(self, snapshot, *records):
        known = all_due(snapshot, records=records)
        queued, waiting = queue(known, move(known))
        self.assertNotEqual(bool(queued), bool(waiting))
        return waiting.get("guest")

    def test_a_cooldown_is_told_in_whole_minutes(self):
        for ago, minutes in ((239, 2), (240, 1), (299, 1), (300, None)):
            why = self.why(two_nodes(far()), due("guest", 0, moved_at=(NOW - ago,)))
            self.assertEqual(
                minutes and f"it is in its cooldown after a move, for {minutes} min more", why
            )

    def test_it_does_not_hold_up_relief(self):
        self.assertIsNone(
            self.why(two_nodes(far(), load={1: 0.9}), due("guest", 0, moved_at=(NOW,)))
        )

    def test_gathering_has_a_cooldown_of_its_own_which_holds_up_no_change_of_home(self):
        leaking = two_nodes(far(on=0, resident_mib={0: 200, 1: 56}))
        for ago, minutes in ((239, 2), (240, 1), (299, 1), (300, None)):
            gathered = due("guest", 0, gathered_at=(NOW - ago,))
            expected = minutes and f"its pages keep leaving, so that waits for {minutes} min more"
            self.assertEqual(expected, self.why(leaking, gathered))
            self.assertIsNone(self.why(two_nodes(far()), gathered))

    def test_only_relief_takes_the_cores_of_io_guests_that_gain_over_twice_as_much(self):
        held = record("holder", state=State.LEASED, lease=LEASE)
        for demand, load, expected in (
            (2, 0.5, None),
            (2.1, 0.5, "I/O guests that gain far more hold the cores for leases there"),
            (2.1, 0.9, None),
        ):
            holder = far("holder", on=0, demand=demand, workload=Workload.IO)
            snapshot = two_nodes(far(), holder, load={1: load}, cores={0: 4})
            self.assertEqual(expected, self.why(snapshot, held))

    def untouched(self, free_mib):
        return two_nodes(
            far(memory_mib=4096, resident_mib={1: 256}), nodes={0: {"free_mib": free_mib}}
        )

    def test_the_node_must_have_room_for_untouched_ram_too(self):
        self.assertIsNone(self.why(self.untouched(4096)))
        for free_mib in (4095, 256):
            why = self.why(self.untouched(free_mib))
            self.assertEqual("node 0 has no room for the RAM that it has yet to touch", why)

    def test_untouched_ram_is_not_blamed_where_even_the_copy_does_not_fit(self):
        known = all_due(self.untouched(255))
        self.assertEqual(([], {}), queue(known, move(known)))

    def test_a_guests_own_claim_is_not_in_its_way(self):
        self.assertIsNone(
            self.why(self.untouched(8000), due("guest", 0, claim=HomeClaim((0,), NOW)))
        )


class NextChangesTest(unittest.TestCase):
    """Node 0 is at its limit of load, and node 3 at its limit of memory."""

    def setUp(self):
        guests = far(demand=2), far("small", on=0), far("large", on=0, demand=2), far("b", on=2)
        self.known = account(host(*guests, load={0: 0.75}, nodes={3: {"free_mib": 100}}))
        self.arrives = move(self.known)

    def next(self, *waiting, moves_left=4):
        room = Room.of(self.known.measured, self.known.options.settings)
        return [d.instance.uuid for d in moves.next_changes(list(waiting), room, moves_left)]

    def test_the_guest_that_sheds_most_leaves_first_to_make_room(self):
        leaving = [move(self.known, name, (1,)) for name in ("b", "small", "large")]
        self.assertEqual(["large", "guest"], self.next(self.arrives, *leaving))

    def test_a_change_that_cannot_be_made_is_passed_over(self):
        self.assertEqual([], self.next(self.arrives))
        self.assertEqual(["b"], self.next(self.arrives, move(self.known, "b", (1,))))

    def test_so_is_one_that_needs_more_moves_than_are_left(self):
        waiting = self.arrives, move(self.known, "large", (1,))
        for left, expected in ((2, ["large", "guest"]), (1, ["large"]), (0, [])):
            self.assertEqual(expected, self.next(*waiting, moves_left=left))

    def test_a_copy_needs_its_memory_first(self):
        self.assertEqual([], self.next(self.arrives, move(self.known, "large", (3,))))

    def test_a_release_needs_no_room(self):
        release = decision_for(self.known, self.known.instances["guest"], "it waits")
        self.assertEqual(["guest"], self.next(release))
