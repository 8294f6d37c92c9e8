"""What a guest's earlier moves mean for it, and for the guests around it."""

import unittest

from tests.hosts import guest, host
from tests.unit.decide.accounts import NOW, account, record
from tests.unit.decide.plans import two_nodes
from vnuioa_agent.decide.step import decide

COOLING = record("web", moved_at=(NOW - 100,))


def planned(snapshot, *records, held=None):
    plan = decide(account(snapshot, records=records), held).plan
    return {d.instance.uuid: d.outcome.memory_nodes or d.reason for d in plan.decisions}


def web(io_per_s=200_000, on=1):
    return guest("web", on=on, io_per_s=io_per_s)


class CooldownTest(unittest.TestCase):
    def test_heavy_traffic_keeps_lighter_guests_off_its_nics_node_until_it_may_go_there(self):
        light = guest("light", on=1, io=True)
        self.assertEqual(
            "better on node 0, but a guest with far more traffic is to go there after its cooldown",
            planned(host(web(), light), COOLING)["light"],
        )
        for why, snapshot, held in (
            ("it is there", host(web(on=0), light), None),
            ("it is not far heavier", host(web(80_000), light), None),
            ("the other is as heavy", host(web(), light.but(io_per_s=200_000)), None),
            ("it is not to move at all", host(web(), light), {"web": "it was released"}),
        ):
            self.assertEqual((0,), planned(snapshot, COOLING, held=held)["light"], why)

    def test_relief_takes_that_node_only_if_no_other_has_room(self):
        light = guest("light", on=2, io=True)
        for load, expected in ((0.1, (3,)), (0.7, (0,))):
            snapshot = host(web(), light, load={1: 0.7, 2: 0.9, 3: load})
            self.assertEqual(expected, planned(snapshot, COOLING)["light"])


class RecentMovesTest(unittest.TestCase):
    def test_heavy_traffic_still_goes_to_its_nic_after_three_moves(self):
        thrice = record("web", moved_at=(NOW - 900, NOW - 600, NOW - 300))
        self.assertEqual((0,), planned(host(web()), thrice)["web"])
        self.assertIn("has moved too often", planned(host(web(10_000)), thrice)["web"])

    def test_a_guest_that_has_moved_twice_makes_no_room_for_the_relief_of_another_node(self):
        guests = guest("small", on=0, demand=1.5), guest("large", on=1, demand=2.5)
        snapshot = two_nodes(*guests, load={0: 0.65, 1: 0.82})
        for moves, expected in ((1, {"small": (1,), "large": (0,)}), (2, {})):
            homes = planned(snapshot, record("small", moved_at=(NOW - 300,) * moves))
            self.assertEqual(expected, {k: v for k, v in homes.items() if isinstance(v, tuple)})
