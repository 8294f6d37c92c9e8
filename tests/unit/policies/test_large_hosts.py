"""Hosts with more choices than one plan weighs. The limits are lowered so that a small one has."""

import unittest
from unittest import mock

from tests.hosts import guest, host
from tests.unit.policies.test_affinity import STAY, decide, where
from vnuioa_agent.model.plan import History
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.policies.affinity import planning, problem
from vnuioa_agent.policies.guest import guests_of

LINE = [[10 + 3 * abs(i - j) for j in range(10)] for i in range(10)]


def weighed(snapshot):
    """Return the sets of nodes that each guest could choose."""
    found = problem.Problem(snapshot, guests_of(snapshot, History(), Settings()), Settings())
    return {
        each.instance.uuid: sorted({choice.cpu_nodes for choice in choices} - {()})
        for each, choices in zip(found.guests, found.choices, strict=True)
    }


@mock.patch.object(problem, "MAX_SETS", 1)
class ManySetsTest(unittest.TestCase):
    def test_each_guest_weighs_its_best_nodes_its_memorys_and_others_in_turn(self):
        guests = (guest(f"io-{n}", on=8, memory_on=9, io=True, demand=3 - n) for n in range(3))
        self.assertEqual(
            {
                "io-0": [(0,), (1,), (2,), (9,)],
                "io-1": [(0,), (1,), (4,), (9,)],
                "io-2": [(0,), (1,), (8,), (9,)],
            },
            weighed(host(*guests, latency=LINE)),
        )

    def test_a_quiet_guests_best_nodes_are_beside_its_memory(self):
        snapshot = host(guest(on=0, memory_on=9), latency=LINE)
        self.assertEqual([(6,), (7,), (8,), (9,)], weighed(snapshot)["guest"])


class WideGuestsTest(unittest.TestCase):
    def wide(self, name, demand):
        return guest(
            name, io=True, vcpus=20, demand=demand, run_share={2: 0.5, 3: 0.5}, memory_on=3
        )

    @mock.patch.object(problem, "MAX_WIDE_WORK", 2**3 + 7)
    def test_the_busiest_is_weighed_on_its_best_nodes_and_the_others_are_told_why_not(self):
        snapshot = host(self.wide("calm", 2), self.wide("busy", 4), guest(on=2, io=True))
        self.assertEqual([(0, 3)], weighed(snapshot)["busy"])
        with mock.patch.object(planning, "_MAX_GUESTS_TO_REPEAT", 2):
            decisions = decide(snapshot)
        self.assertEqual(
            [("move", [0, 3], [0]), STAY, ("move", [0], [0])],
            [where(decisions[name]) for name in ("busy", "calm", "guest")],
        )
        self.assertEqual(
            "this host has more wide guests than one plan can weigh, and others are busier",
            decisions["calm"]["reason"],
        )
