"""Trades on a full host: what the policy plans, and how the agent carries one out."""

import dataclasses
import functools
import json
import unittest

from tests.hosts import guest, host, random_host
from tests.unit.simulated import PINNED, SLOW_COPY, TRAFFIC, SimulatedTestCase
from vnuioa_agent.model import snapshot_format
from vnuioa_agent.model.plan import History
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Kind
from vnuioa_agent.policies import POLICIES

SLACK = 1e-6
TRADED = ("plan", "move", "done")


def plan_for(snapshot, history=None, **settings):
    settings = Settings(**{"payback_s": 600, **settings})
    return POLICIES["affinity"](snapshot, history or History(), settings)


def trades(snapshot, history=None, **settings):
    changes = plan_for(snapshot, history, **settings).changes
    return {d.instance.uuid: d.outcome.cpu_nodes for d in changes if d.trade}


def crossed(load=0.9, web=None, batch=None, balancing=True):
    """Return a full host with an I/O guest far from the NIC, and a quiet one beside it."""
    return host(
        guest("web", on=2, io=True, **(web or {})),
        guest("batch", on=0, **(batch or {})),
        load=dict.fromkeys(range(4), load),
        numa_balancing=balancing,
    )


class PlanTest(unittest.TestCase):
    def test_an_io_guest_and_a_quiet_one_change_places(self):
        for load in (0.81, 0.9, 1):
            plan = plan_for(crossed(load))
            web, batch = plan.decisions
            self.assertEqual(((0,), (0,)), (web.outcome.cpu_nodes, web.outcome.memory_nodes))
            self.assertEqual(((2,), (2,)), (batch.outcome.cpu_nodes, batch.outcome.memory_nodes))
            self.assertEqual("gets closer to its NIC, in a trade on a full host", web.reason)
            self.assertEqual(
                "makes room on node 0 for web, in a trade on a full host", batch.reason
            )
            self.assertTrue(web.as_json()["trade"])
            self.assertAlmostEqual(load, max(plan.load_after.values()))

    def test_it_does_not_depend_on_the_kernels_balancing(self):
        self.assertEqual({"web": (0,), "batch": (2,)}, trades(crossed(balancing=False)))

    def test_there_is_no_trade_without_all_that_it_needs(self):
        for missing, found in {
            "the option": trades(crossed(), trade=False),
            "an agent to end it": trades(crossed(), payback_s=None),
            "a full host": trades(crossed(0.75)),
        }.items():
            self.assertEqual({}, found, missing)

    def test_a_guest_in_its_cooldown_or_whose_pages_cannot_move_is_not_traded(self):
        for who in ("web", "batch"):
            self.assertEqual({}, trades(crossed(), History(held={who: "it is in its cooldown"})))
            for kind in (Kind.PASSTHROUGH, Kind.NOVA_NUMA, Kind.FOREIGN):
                self.assertEqual({}, trades(crossed(**{who: {"kind": kind}})))
        self.assertEqual({}, trades(crossed(web={"realtime": True})))

    def test_a_swap_that_leaves_no_node_fuller_or_overloaded_is_an_ordinary_move(self):
        changes = plan_for(crossed(0.78)).changes
        self.assertEqual(
            [((0,), False), ((2,), False)], [(d.outcome.cpu_nodes, d.trade) for d in changes]
        )

    def test_a_host_that_is_not_overloaded_gets_no_overloaded_node(self):
        # 0.8 of a CPU is 5 points.
        for load, expected in ((0.78, {}), (0.82, {"web": (0,)})):
            snapshot = crossed(load, web={"demand": 0.8}, batch={"kind": Kind.NOVA_NUMA})
            self.assertEqual(expected, trades(snapshot))


@functools.cache
def full_hosts():
    """Return random hosts, filled to 76% or more, each with its plans with and without trades."""
    found = []
    for seed in range(100):
        snapshot, least = random_host(seed), 0.76 + seed / 400
        nodes = {
            n: dataclasses.replace(node, load=min(1, max(node.load, least)) if node.cpus else 0)
            for n, node in snapshot.nodes.items()
        }
        snapshot = dataclasses.replace(snapshot, nodes=nodes, numa_balancing=True)
        found.append((snapshot, plan_for(snapshot, trade=False), plan_for(snapshot)))
    return found


class RandomHostsTest(unittest.TestCase):
    def test_trades_keep_to_their_load_limit_and_leave_memory_free(self):
        for seed, (snapshot, without, plan) in enumerate(full_hosts()):
            nodes = snapshot.nodes
            mean = sum(n.load * n.cpus for n in nodes.values()) / sum(
                n.cpus for n in nodes.values()
            )
            limit = min(mean + 0.07, 0.8 if mean <= 0.8 else 1.02)
            for n, node in nodes.items():
                most_load = max(limit, without.load_after[n])
                self.assertLessEqual(plan.load_after[n], most_load + SLACK, seed)
                free_mib = node.free_mib - sum(d.outcome.added_mib.get(n, 0) for d in plan.changes)
                least_mib = min(node.free_mib, 0.05 * node.memory_mib)
                self.assertGreaterEqual(free_mib, least_mib - SLACK, seed)

    def test_trades_raise_the_score_and_part_nobody_from_memory(self):
        traded = 0
        for seed, (_, _, plan) in enumerate(full_hosts()):
            if any(d.reason.startswith("node ") for d in plan.changes):  # Relief may cost score.
                continue
            for decision in (d for d in plan.changes if d.trade):
                instance, after = decision.instance, decision.outcome.locality
                self.assertEqual(("floating", "move"), (instance.kind, decision.outcome.action))
                self.assertGreaterEqual(after.a_m, decision.before.a_m - SLACK, seed)
                traded += 1
            won = (
                (d.outcome.locality.score - d.before.score) * d.instance.cpu_demand
                for d in plan.changes
            )
            self.assertGreaterEqual(sum(won), 0, seed)
        self.assertGreater(traded, 100)


class AgentTest(SimulatedTestCase):
    def setUp(self):
        super().setUp()
        self.host.turn_on_balancing()
        self.pinned = [
            self.boot(n, f"pinned-{n}", 2.4 if n % 2 == 0 else 3.4, vcpus=4, xml=PINNED.format(n))
            for n in range(4)
        ]
        self.web, self.batch = self.boot(2, "web", io=TRAFFIC), self.boot(0, "batch")

    def homes(self):
        return self.web.resident_mib(), self.batch.resident_mib()

    def test_each_is_moved_once_and_the_full_host_leaves_no_room_for_leases(self):
        self.start(conf=SLOW_COPY)
        leased = []
        for _ in range(700):
            self.wait(1)
            leased.append(sum(bool(self.lease(guest)) for guest in (self.web, self.batch)))
        self.assertEqual(({0: 128}, {2: 128}), self.homes())
        self.assertEqual([TRADED] * 2, self.history())
        self.assertEqual([True] * 2, [result.as_json()["trade"] for result in self.results])
        self.assertEqual(0, max(leased[100:]))

    def test_half_a_trade_is_not_undone_as_that_would_overload_a_node(self):
        self.start()
        self.cycles(3)
        self.assertEqual(({0: 128}, {2: 128}), self.homes())
        self.pinned[0].other_wait = 0.07
        self.cycles(3)
        self.assertEqual([TRADED] * 2, self.history())

    def test_plan_shows_the_trade_only_when_asked_what_the_agent_would_do(self):
        self.start("observe")
        path = self.file(json.dumps(snapshot_format.as_json(self.snapshot())))
        for flags, expected in (((), {}), (("--live",), {"web": [0], "batch": [2]})):
            guests = self.document("plan", "--snapshot", path, *flags)["instances"]
            self.assertEqual(
                expected, {g["name"]: g["memory_nodes"] for g in guests if "trade" in g}
            )

    def test_nobody_makes_room_for_a_guest_that_is_not_due_to_move(self):
        # Node 1 has room for the quiet guest, whose partner has only just been seen.
        self.pinned[1].cpu_demand = 2.6
        self.host.destroy(self.web)
        self.pinned[2].cpu_demand = 4
        self.start(smoothing_s=100)
        self.cycles(12)
        self.pinned[2].cpu_demand = 3
        self.web = self.boot(2, "web", io=TRAFFIC)
        self.cycles(8)
        self.assertEqual([], self.history())
        self.cycles(3)
        self.assertEqual([TRADED] * 2, self.history())

    def test_with_the_option_off_nothing_moves(self):
        self.start(conf="trade = false\n")
        self.cycles(20)
        self.assertEqual([], self.history())
