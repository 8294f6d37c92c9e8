"""Whether a plan's copies have an order in which each finds its memory free."""

import unittest

from tests.hosts import guest, host
from vnuioa_agent.model.plan import History
from vnuioa_agent.model.room import Room
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.policies.guest import guests_of
from vnuioa_agent.policies.ordering import can_be_made

# A guest has 4,096 MiB, and 3,277 MiB of a node are kept free.
FULL, FOR_ONE, FOR_TWO = ({"free_mib": mib} for mib in (4000, 8000, 12000))


def possible(*moves, **fields):
    """Each move is a guest's node, its next, and its demand."""
    guests = (guest(f"guest-{n}", on, demand=cpus) for n, (on, _, cpus) in enumerate(moves))
    snapshot = host(*guests, **fields)
    seen = guests_of(snapshot, History(), Settings())
    outcomes = (each.moved((to,), (to,)) for each, (_, to, _) in zip(seen, moves, strict=True))
    return can_be_made(outcomes, Room.of(snapshot, Settings()))


class OrderTest(unittest.TestCase):
    def test_a_swap_needs_room_for_one_copy(self):
        swap = (0, 1, 2), (1, 0, 2)
        self.assertFalse(possible(*swap, nodes={0: FULL, 1: FULL}))
        self.assertTrue(possible(*swap, nodes={0: FULL, 1: FOR_ONE}))

    def test_a_chain_is_made_from_its_end(self):
        chain = (0, 1, 2), (1, 2, 2), (2, 3, 2)
        self.assertTrue(possible(*chain, nodes={1: FULL, 2: FULL}))
        self.assertFalse(possible(*chain, nodes={1: FULL, 2: FULL, 3: FULL}))

    def test_two_copies_do_not_count_on_the_same_memory(self):
        both = (0, 2, 2), (1, 2, 2)
        self.assertFalse(possible(*both, nodes={2: FOR_ONE}))
        self.assertTrue(possible(*both, nodes={2: FOR_TWO}))

    def test_the_first_copy_of_a_swap_may_overfill_its_target_but_the_whole_swap_may_not(self):
        for demand, expected in ((2, True), (2.1, False)):
            swap = (0, 1, demand), (1, 0, 2)
            self.assertEqual(expected, possible(*swap, load={1: 0.75}, nodes={0: FULL}))

    def test_of_two_arrivals_that_overfill_a_node_the_first_still_goes(self):
        moves = (0, 1, 2), (2, 1, 2), (1, 0, 2)
        self.assertTrue(possible(*moves, load={1: 0.6}, nodes={0: FULL}))

    def test_load_can_be_swapped_on_nodes_that_are_past_the_limit_already(self):
        moves = (0, 1, 2), (1, 0, 2), (2, 3, 2), (3, 1, 0)
        self.assertTrue(possible(*moves, load={0: 0.79, 1: 0.79}, nodes={3: FULL}))
