"""Who leaves an overloaded node, in the agent's own plans."""

import unittest

from tests.hosts import guest, host
from tests.unit.policies.test_trading import plan_for
from vnuioa_agent.model.plan import History
from vnuioa_agent.model.snapshot import Kind

WAITING = History(held={"quiet": "it is in its cooldown"})


def beside_the_nic(io_per_s=200_000, load=0.9, **quiet):
    quiet = {"demand": 4, "vcpus": 8, **quiet}
    return host(guest("web", io_per_s=io_per_s), guest("quiet", **quiet), load={0: load})


def moved(snapshot, history=None):
    return [decision.instance.uuid for decision in plan_for(snapshot, history).changes]


class HeavyTrafficTest(unittest.TestCase):
    def test_it_keeps_the_nics_node_while_a_quiet_guest_waits_to_leave(self):
        self.assertEqual(["quiet"], moved(beside_the_nic()))
        web, _ = plan_for(beside_the_nic(), WAITING).decisions
        self.assertEqual((), web.outcome.cpu_nodes)
        self.assertIn("but guests with less traffic are to leave first", web.reason)

    def test_light_traffic_does_not(self):
        for io_per_s, expected in ((66_000, ["web"]), (67_000, [])):
            self.assertEqual(expected, moved(beside_the_nic(io_per_s), WAITING))

    def test_it_leaves_if_the_quiet_guest_never_could_or_would_not_be_enough(self):
        for quiet in (
            {"kind": Kind.PASSTHROUGH},
            {"memory_mib": 40_000},
            {"demand": 1.5},
            {"on": 1},
        ):
            self.assertEqual(["web"], moved(beside_the_nic(**quiet), WAITING), quiet)

    def test_it_does_not_make_room_for_the_relief_of_another_node(self):
        # The large guest fits only on the NIC's node, and only if the other leaves that.
        for io_per_s, expected in ((10_000, ["web", "large"]), (200_000, [])):
            guests = guest("web", io_per_s=io_per_s), guest("large", on=1, demand=6, vcpus=8)
            loads = {0: 0.45, 1: 0.9, 2: 0.6, 3: 0.6}
            self.assertEqual(expected, moved(host(*guests, load=loads)))
