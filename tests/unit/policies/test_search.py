"""The knapsack's arithmetic, and the order in which guests give way, on small numbers."""

import unittest

from tests.hosts import guest, host
from tests.unit.policies.test_affinity import decide
from vnuioa_agent.model.plan import History
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.policies import worth
from vnuioa_agent.policies.affinity import search
from vnuioa_agent.policies.affinity.assignment import Assignment, Choice, penalty
from vnuioa_agent.policies.affinity.draft import PlanDraft
from vnuioa_agent.policies.guest import guests_of

LIMITS = search.Limits(work=10_000, patience=1000, sweeps=100)


def assignment(spare, *guests):
    """Each guest is its size, the resource that it uses now, and its worth on the other."""
    stays = [Choice(0, ((now, size),)) for size, now, _ in guests]
    choices = [
        sorted([stay, Choice(gain, ((1 - now, size),), (1 - now,))], reverse=True)
        for stay, (size, now, gain) in zip(stays, guests, strict=True)
    ]
    return Assignment(choices, stays, spare, [1, 1])


def movers(solved):
    return [number for number, choice in enumerate(solved.taken) if choice.cpu_nodes]


class SearchTest(unittest.TestCase):
    def test_a_penalty_is_for_the_part_of_its_own_use_that_is_not_spare(self):
        for spare, expected in ((3, 0), (2, 0), (0.5, 15), (-4, 20)):
            self.assertEqual(expected + 7, penalty(((0, 2), (1, 1)), [spare, 0], [10, 7]))

    def test_filling_takes_the_largest_gain_first_and_then_uses_the_room_that_it_left(self):
        solved = assignment([2, 0], (2, 1, 1), (2, 1, 3), (2, 0, 0.5))
        search.fill(solved)
        self.assertEqual(([0, 1, 2], 4.5), (movers(solved), solved.worth()))
        solved = assignment([2, 0], (2, 1, 1), (2, 1, 3))
        search.fill(solved)
        self.assertEqual(([1], [0, 2]), (movers(solved), solved.spare))

    def test_oscillating_finds_a_swap_and_two_small_gains_that_beat_a_large_one(self):
        for solved, expected in (
            (assignment([0, 0], (2, 1, 1), (2, 0, -0.2)), [0, 1]),
            (assignment([0, 0], (2, 1, 0.1), (2, 0, -0.2)), []),
            (assignment([4, 0], (3, 1, 0.5), (2, 1, 0.4), (2, 1, 0.4)), [1, 2]),
        ):
            search.fill(solved)
            self.assertTrue(search.oscillate(solved, LIMITS))
            self.assertEqual(expected, movers(solved))

    def test_it_says_when_nothing_fits(self):
        self.assertFalse(search.oscillate(assignment([-1, 1], (2, 0, -1)), LIMITS))

    def test_relief_goes_by_the_loss_for_what_is_needed_and_stops_at_that(self):
        for excess, expected, lowered in ((1, [1], 1), (4, [0], 4), (9, [0, 1], 5)):
            solved = assignment([0, 9], (4, 0, -0.2), (1, 0, -0.1))
            self.assertEqual(lowered, search.relieve(solved, 0, excess))
            self.assertEqual(expected, movers(solved))


class GivingWayTest(unittest.TestCase):
    def test_the_confined_guest_that_loses_least_is_let_out_and_no_more(self):
        # An I/O guest keeps its A_b, while all of a quiet one's score follows its threads.
        guests = (guest(n, io=n == "b", demand=1, confined_to=(0,)) for n in "abc")
        decisions = decide(host(*guests, load={0: 0.82, 1: 0.74, 2: 0.74, 3: 0.74}))
        self.assertEqual(["stay", "release", "stay"], [d["action"] for d in decisions.values()])

    def test_of_two_moves_that_each_relieve_enough_the_dearer_is_taken_back(self):
        guests = guest("a", memory_mib=8192), guest("b", io=True, demand=1)
        snapshot = host(*guests, load={0: 0.85})
        seen = guests_of(snapshot, History(), Settings())
        draft = PlanDraft(snapshot, seen, Settings())
        for each in seen:
            draft.choose(each, each.moved((1,), (1,)))
        draft.prune()
        self.assertEqual(["a"], [each.instance.uuid for each in draft.changes()])


class WorthTest(unittest.TestCase):
    def test_a_gain_counts_up_to_four_times_by_the_share_of_work_that_is_traffic(self):
        for io_per_s, io_intensive, expected in (
            (50_000, False, 1),
            (50_000, True, 1.75),
            (10**6, True, 4),
        ):
            self.assertEqual(expected, worth.benefit(guest(io_per_s=io_per_s), 0.5, io_intensive))
        uncounted = guest(io_per_s=0, sources={"io_per_s": "assumed"})
        self.assertEqual(4, worth.benefit(uncounted, 0.5, True))

    def test_a_move_costs_twelve_seconds_and_one_for_each_gib_over_its_expected_life(self):
        for weight, expected in ((1, [0.025, 0.3, 3.6]), (4, [0.025, 0.075, 0.225])):
            costs = (worth.cost(3072, Settings(payback_s=600), n, weight) for n in (0, 1, 2))
            self.assertEqual(expected, [round(cost, 9) for cost in costs])
        self.assertEqual(0, worth.cost(3072, Settings()))
