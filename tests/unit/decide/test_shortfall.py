"""Making room on a node whose bound guests lack memory."""

import unittest

from tests.hosts import guest, host
from tests.unit.decide.accounts import NOW, account, record
from vnuioa_agent.decide.draft import Draft
from vnuioa_agent.decide.shortfall import clear_shortfalls
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.record import Lease, Move, RollbackWindow, State
from vnuioa_agent.model.snapshot import Kind

MOVING = "floating guests are being moved away"
NOBODY = "no more floating guests have memory there"
NO_ROOM = "no other node has the free memory"
IMMOVABLE = "some guests are opted out, or their memory cannot move"
NO_MEMORY = {"memory_mib": 0, "free_mib": 0}


def small(name="guest", memory_mib=1000, **fields):
    return guest(name, memory_mib=memory_mib, **fields)


def queued(name, trigger):
    return record(name, state=State.QUEUED, move=Move((1,), (1,), trigger, "", NOW - 10))


class Cleared:
    """Node 0 is short, in a ring of four. Each has 10000 MiB, of which 500 are to be kept free."""

    def __init__(self, *guests, short=100, free=(9000,) * 3, nodes=None, load=None, **how):
        sizes = {
            n: {"memory_mib": 10_000, "free_mib": mib, **(nodes or {}).get(n, {})}
            for n, mib in enumerate((0, *free))
        }
        snapshot = host(*guests, nodes=sizes, load=load, shortfall_mib={0: short})
        draft = Draft(account(snapshot, records=how.get("records", ())), how.get("held", {}))
        self.said = clear_shortfalls(draft, {})[0]
        self.changes = draft.changes
        self.moves = {uuid: change.after.move for uuid, change in draft.changes.items()}


class WhoMovesTest(unittest.TestCase):
    def test_a_guest_is_released_and_queued_whatever_its_cooldown_or_trial(self):
        lease = Lease((0,), 4, Trigger.LEASE, NOW)
        before = record(
            state=State.LEASED, lease=lease, window=RollbackWindow((2,), {}), moved_at=(NOW,)
        )
        cleared = Cleared(small(), records=[before])
        reason = "guests bound to node 0 need 100 MiB more than is free there"
        move, change = Move((1,), (1,), Trigger.SHORTFALL, reason, NOW), cleared.changes["guest"]
        expected = record(state=State.QUEUED, reason=reason, move=move, moved_at=(NOW,))
        self.assertEqual(expected, change.after)
        self.assertEqual((Trigger.SHORTFALL, MOVING), (change.trigger, cleared.said))

    def test_its_demand_counts_on_the_target_even_if_its_threads_run_there_already(self):
        astray = small(on=3, memory_on=0, io=True, nic=3, demand=4)
        self.assertEqual((2,), Cleared(astray, load={3: 0.95}).moves["guest"].cpu_nodes)

    def test_a_node_that_is_short_is_no_target_whatever_it_shows_as_free(self):
        cleared = Cleared(small(), nodes={0: {"free_mib": 9000}})
        self.assertEqual((1,), cleared.moves["guest"].memory_nodes)

    def test_guests_move_until_the_node_has_what_is_to_be_kept_free(self):
        for short, names in ((500, "a"), (501, "ab"), (1500, "ab"), (1501, "abc")):
            cleared = Cleared(*map(small, "cba"), short=short)
            self.assertEqual((names, MOVING), ("".join(cleared.moves), cleared.said))

    def test_those_that_work_least_for_their_memory_go_first_and_then_the_largest(self):
        for stays, goes in (
            (small("a", demand=0.3), small("b", demand=0.1)),
            (small("a", demand=1), small("b", 2000, demand=1.9)),
            (small("a", 2000, demand=2.1), small("b", demand=1)),
            (small("a", demand=0), small("b", 2000, demand=0.04)),
        ):
            self.assertEqual(["b"], list(Cleared(stays, goes).moves))

    def test_a_guest_with_under_8_mib_there_is_left_alone(self):
        guests = small("a", resident_mib={0: 7, 1: 993}), small("b", resident_mib={0: 8, 1: 992})
        self.assertEqual(["b"], list(Cleared(small("elsewhere", on=1), *guests).moves))

    def test_no_more_move_if_those_on_their_way_will_free_enough(self):
        leaving = [queued("a", Trigger.SHORTFALL)]
        for short, names in ((1000, []), (1001, ["b"])):
            cleared = Cleared(small("a"), small("b"), short=short, records=leaving)
            self.assertEqual((names, MOVING), (list(cleared.moves), cleared.said))

    def test_an_ordinary_move_becomes_urgent_and_keeps_the_room_that_it_had_claimed(self):
        cleared = Cleared(small(), free=(1500, 0, 0), records=[queued("guest", Trigger.PLAN)])
        self.assertEqual(Trigger.SHORTFALL, cleared.moves["guest"].trigger)

    def test_a_guest_that_fits_nowhere_does_not_hold_up_the_next(self):
        cleared = Cleared(small("large", 5000), small(), free=(1500, 0, 0))
        self.assertEqual((["guest"], MOVING), (list(cleared.moves), cleared.said))


class ObstacleTest(unittest.TestCase):
    def assert_stuck(self, words, *guests, **how):
        cleared = Cleared(*guests, **how)
        self.assertEqual(({}, words), (cleared.moves, cleared.said))

    def test_bound_guests_never_move(self):
        self.assert_stuck(NOBODY, small(kind=Kind.NOVA_NUMA))

    def test_nor_do_passthrough_and_foreign_guests(self):
        self.assert_stuck(IMMOVABLE, small(kind=Kind.PASSTHROUGH))
        self.assert_stuck(IMMOVABLE, small(kind=Kind.FOREIGN))

    def test_nor_does_one_that_is_starting_or_being_released(self):
        for state in (State.STARTING, State.RELEASING):
            words = "some guests are starting, or being released"
            self.assert_stuck(words, small(), records=[record(state=state)])

    def test_a_failed_move_is_tried_again_after_the_cooldown(self):
        words = "the last move of some guests failed"
        self.assert_stuck(words, small(), records=[record(failed_at=NOW - 299)])
        self.assertEqual(MOVING, Cleared(small(), records=[record(failed_at=NOW - 300)]).said)

    def test_a_pause_and_realtime_neighbours_still_apply(self):
        self.assert_stuck("the agent is paused", small(), held={"guest": "the agent is paused"})
        realtime = small("realtime", on=2, kind=Kind.NOVA_NUMA, realtime=True)
        self.assert_stuck("no pages move on a host with realtime guests", small(), realtime)

    def test_each_obstacle_is_named_once(self):
        guests = small("a", kind=Kind.FOREIGN), small("b"), small("c")
        self.assert_stuck(f"{NO_ROOM}; {IMMOVABLE}", *guests, free=(0, 0, 0))

    def test_obstacles_are_named_only_if_the_moves_are_not_enough(self):
        guests = small(), small("foreign", kind=Kind.FOREIGN)
        self.assertEqual(MOVING, Cleared(*guests, short=1000).said)
        self.assertEqual(IMMOVABLE, Cleared(*guests, short=1001).said)


class TargetTest(unittest.TestCase):
    def target(self, instance, **how):
        move = Cleared(instance, **how).moves["guest"]
        self.assertEqual(move.cpu_nodes, move.memory_nodes)
        return move.cpu_nodes

    def test_the_target_keeps_its_share_free(self):
        self.assertEqual((2,), self.target(small(), free=(0, 1500, 0)))
        self.assertEqual(NO_ROOM, Cleared(small(), free=(0, 1499, 0)).said)

    def test_two_guests_are_not_sent_to_the_same_room(self):
        moves = Cleared(small("a"), small("b"), short=2000, free=(1500, 1500, 0)).moves
        self.assertEqual({(1,), (2,)}, {move.memory_nodes for move in moves.values()})

    def test_the_least_loaded_node_is_chosen(self):
        self.assertEqual((2,), self.target(small(), load={1: 0.3, 2: 0.1, 3: 0.2}))

    def test_that_may_be_where_its_threads_run_already(self):
        self.assertEqual((3,), self.target(small(on=3, memory_on=0), load={1: 0.3, 2: 0.3}))

    def test_an_io_guest_goes_beside_its_nic_if_that_stays_within_the_fill_limit(self):
        io = small(io=True, nic=3, demand=4)
        self.assertEqual((3,), self.target(io, load={3: 0.5}))
        self.assertEqual((2,), self.target(io, load={3: 0.51}))

    def test_it_is_spread_if_no_one_node_has_the_memory_or_the_cpu_time(self):
        self.assertEqual((1, 2, 3), self.target(small(), free=(900, 900, 900)))
        self.assertEqual((1, 2, 3), self.target(small(), load={1: 0.7, 2: 0.7, 3: 0.7}))

    def test_one_far_node_is_better_than_being_spread(self):
        self.assertEqual((3,), self.target(small(io=True, nic=1), free=(900, 900, 9000)))

    def test_it_moves_past_the_fill_limit_if_it_must(self):
        self.assertEqual((2,), self.target(small(), free=(0, 9000, 0), load={2: 0.9}))

    def test_a_wide_guest_gets_a_cpu_for_each_vcpu(self):
        self.assertEqual((2, 3), self.target(small(vcpus=20), load={1: 0.5}))

    def test_a_guest_that_needs_three_of_the_nodes_gets_them(self):
        self.assertEqual((1, 2, 3), self.target(small(vcpus=40)))

    def test_a_node_without_memory_gives_only_cpus(self):
        self.assertEqual((2,), self.target(small(), nodes={1: NO_MEMORY}))
        move = Cleared(small(vcpus=40), nodes={1: NO_MEMORY}).moves["guest"]
        self.assertEqual(((1, 2, 3), (2, 3)), (move.cpu_nodes, move.memory_nodes))
