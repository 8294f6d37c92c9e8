"""The sentence that each decision is given."""

import unittest

from tests.hosts import guest, host
from tests.unit.policies.test_affinity import decide
from vnuioa_agent.model.plan import History
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Kind
from vnuioa_agent.policies import POLICIES
from vnuioa_demo.host import TWO_SOCKETS

FAR = guest(on=1, io=True)
REALTIME = guest("rt", kind=Kind.NOVA_NUMA, realtime=True)


def pair(*guests, **fields):
    return host(*guests, latency=TWO_SOCKETS, **fields)


class AffinityTest(unittest.TestCase):
    def assert_reasons(self, cases, **settings):
        for reason, snapshot, *history in cases:
            self.assertEqual(reason, decide(snapshot, *history, **settings)["guest"]["reason"])

    def test_why_a_guest_moves(self):
        other = guest("io", on=1, io=True)
        self.assert_reasons(
            [
                ("gets closer to its NIC", pair(FAR)),
                ("gets closer to its memory", pair(guest(memory_on=1))),
                ("gets closer to its memory", pair(guest(on=1, memory_on=0))),
                ("node 0 has 90% load", pair(guest(), load={0: 0.9})),
                ("makes room on node 0 for io", pair(guest(), other, load={0: 0.7})),
                (
                    "makes room in memory on node 0 for io",
                    pair(guest(), other, nodes={0: {"free_mib": 4000}}),
                ),
                (
                    "node 0 has 100% load, and no other has room for all of this guest",
                    pair(guest(confined_to=(0,)), load={0: 1, 1: 0.74}),
                ),
            ]
        )

    def test_why_a_guest_may_not_move(self):
        self.assert_reasons(
            [
                ("Nova pinned it", pair(guest(kind=Kind.NOVA_NUMA))),
                (
                    "it is not Nova's, or its flavor or the operator's lists opt it out",
                    pair(guest(kind=Kind.FOREIGN)),
                ),
                (
                    "the firmware's nodes overlap, so nothing on this host is moved",
                    pair(FAR, nodes_trustworthy=False),
                ),
                ("no pages move on a host with realtime guests", pair(FAR, REALTIME)),
                (
                    "its memory cannot move while it runs",
                    pair(guest(on=1, io=True, kind=Kind.PASSTHROUGH)),
                ),
            ]
        )

    def test_why_a_guest_stays(self):
        self.assert_reasons(
            [
                ("well placed", pair(guest(io=True))),
                ("well placed", pair(guest(nic=None))),
                ("beside its memory; its NIC's node is unknown", pair(guest(io=True, nic=None))),
                (
                    "no set of nodes has the CPUs that it needs",
                    pair(guest(on=1, io=True, vcpus=33)),
                ),
                (
                    "no move that keeps it as near its memory gains it 0.05 of score",
                    pair(FAR, nodes={0: {"cpus": 0}}),
                ),
                (
                    "better on node 0, but node 0 would have 82% load, over the limit of 75%",
                    pair(FAR, load={0: 0.7}),
                ),
                (
                    "well placed; node 0 keeps 100% load, but no other node can take this guest",
                    pair(guest(), load={0: 1, 1: 0.74}),
                ),
            ]
        )

    def test_why_the_agent_finds_that_a_move_would_not_pay(self):
        often = History(recent_moves={"guest": 4})
        self.assert_reasons(
            [
                (
                    "better on node 0, but it has moved too often for a move to pay",
                    pair(FAR),
                    often,
                ),
                (
                    "better on node 0, but it is too idle for a move to pay",
                    pair(guest(on=1, io=True, demand=0.01)),
                ),
                (
                    "well placed; node 0 keeps 90% at home, but it is too idle to relieve it",
                    pair(guest(demand=0.01), load={0: 0.9}),
                ),
            ],
            payback_s=600,
        )


class PaperTest(unittest.TestCase):
    def test_each_branch_of_the_algorithm(self):
        strayed = guest(memory_on=1)
        for reason, snapshot in (
            ("node 0 is its NIC's node", pair(FAR)),
            ("it runs on node 0, its NIC's node", pair(guest(io=True))),
            (
                "it runs on node 1, the nearest to its NIC at or under 80% load",
                pair(FAR, load={0: 0.81}),
            ),
            ("no node at or under 80% load can hold it", pair(FAR, load={0: 0.81, 1: 0.81})),
            ("its NIC's node is unknown", pair(guest(io=True, nic=None))),
            ("no remote node has twice its local accesses", pair(guest())),
            ("a remote node has at least twice its local accesses", pair(strayed)),
            ("no pages move on a host with realtime guests", pair(strayed, REALTIME)),
            ("node 0 has too few CPUs for it", pair(guest(memory_on=1, vcpus=17))),
            ("node 0 has too little free memory", pair(strayed, nodes={0: {"free_mib": 4000}})),
        ):
            plan = POLICIES["paper"](snapshot, History(), Settings())
            self.assertEqual(reason, plan.decisions[0].reason)
