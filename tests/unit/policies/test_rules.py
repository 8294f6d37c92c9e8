"""The five rules on seeded random hosts, judged from the decisions by arithmetic of our own."""

import dataclasses
import functools
import unittest

from tests.hosts import random_host
from vnuioa_agent.model.plan import History
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.policies import POLICIES

SEEDS = range(300)
SLACK = 1e-6


def plan_for(snapshot, **settings):
    return POLICIES["affinity"](snapshot, History(), Settings(**settings))


def shares(amounts):
    return {n: amount / sum(amounts.values()) for n, amount in amounts.items() if amount}


@dataclasses.dataclass
class Change:
    """A guest before and after its decision."""

    snapshot: object
    before: object
    after: object
    action: str

    def a_m(self, guest):
        return self.closeness(guest.run_share, guest.resident_mib)

    def score(self, guest):
        if guest.io_per_s < 500 or not guest.device_share:
            return self.a_m(guest)
        places = guest.run_share, guest.resident_mib
        to_nic = sum(self.closeness(guest.device_share, place) for place in places)
        return (0.7 * to_nic + 0.3 * self.a_m(guest)) / 1.7

    def closeness(self, sources, targets):
        latency = self.snapshot.latency
        pairs = (
            (i, a, j, b) for i, a in shares(sources).items() for j, b in shares(targets).items()
        )
        return sum(a * b * min(1, latency[i][i] / latency[i][j]) for i, a, j, b in pairs)

    def load(self, n):
        share = self.after.run_share.get(n, 0) - self.before.run_share.get(n, 0)
        return share * self.before.cpu_demand / (self.snapshot.nodes[n].cpus or 1)

    def mib(self, n):
        return self.after.resident_mib.get(n, 0) - self.before.resident_mib.get(n, 0)

    @property
    def parted(self):
        return self.a_m(self.after) < self.a_m(self.before) - SLACK

    @property
    def relieves(self):
        return any(node.load > 0.8 and self.load(n) < 0 for n, node in self.snapshot.nodes.items())


class Result:
    """A host, the changes planned for it, and the host once they are made."""

    def __init__(self, snapshot, **settings):
        self.before, self.changes, guests = snapshot, [], []
        for decision in plan_for(snapshot, **settings).decisions:
            guest, outcome = decision.instance, decision.outcome
            if outcome.action != "stay":
                resident, homes = guest.resident_mib, outcome.memory_nodes
                stray = sum(mib for n, mib in resident.items() if n not in homes)
                guest = dataclasses.replace(
                    guest,
                    run_share=shares({n: snapshot.nodes[n].cpus for n in outcome.cpu_nodes}),
                    resident_mib={n: resident.get(n, 0) + stray / len(homes) for n in homes}
                    or resident,
                    confined_to=outcome.cpu_nodes if outcome.action == "move" else (),
                )
                self.changes.append(Change(snapshot, decision.instance, guest, outcome.action))
            guests.append(guest)
        nodes = {
            n: dataclasses.replace(
                node,
                load=max(0, node.load + sum(change.load(n) for change in self.changes)),
                free_mib=node.free_mib - sum(change.mib(n) for change in self.changes),
            )
            for n, node in snapshot.nodes.items()
        }
        self.after = dataclasses.replace(snapshot, nodes=nodes, instances=tuple(guests))
        self.moves = [change for change in self.changes if change.action == "move"]

    def breaks_a_limit_without(self, change):
        for n, was in self.before.nodes.items():
            node = self.after.nodes[n]
            most_load = max(0.75, min(was.load, 0.8))
            least_mib = min(was.free_mib, 0.05 * was.memory_mib)
            if change.load(n) < 0 and node.load - change.load(n) > most_load - SLACK:
                return True
            if change.mib(n) < 0 and node.free_mib + change.mib(n) < least_mib + SLACK:
                return True
        return False


@functools.cache
def results(live):
    """Trades have a limit of their own, and so their own tests."""
    settings = {"payback_s": 600 if live else None, "trade": False}
    return [Result(random_host(seed), **settings) for seed in SEEDS]


class RulesTest(unittest.TestCase):
    def each_result(self):
        for live in (False, True):
            for seed, result in zip(SEEDS, results(live), strict=True):
                yield f"seed {seed}, live {live}", result

    def test_1_a_node_stays_overloaded_only_if_no_guest_could_simply_leave_or_be_let_out(self):
        relieved = 0
        for seed, result in zip(SEEDS, results(False), strict=True):
            nodes = result.after.nodes
            for n, node in nodes.items():
                if result.before.nodes[n].load <= 0.8:
                    continue
                relieved += node.load <= 0.8 + SLACK
                for guest in result.after.instances if node.load > 0.8 + SLACK else ():
                    if guest.run_share.keys() != {n} or not guest.kind.movable:
                        continue
                    has_room = [
                        m
                        for m, other in nodes.items()
                        if other.cpus >= guest.vcpus
                        and other.load + guest.cpu_demand / other.cpus <= 0.75
                        and (guest.kind == "floating" or m in guest.resident_mib)
                    ]
                    self.assertEqual([], has_room, (seed, guest.uuid))
                    if sum(bool(other.cpus) for other in nodes.values()) > 1:
                        self.assertEqual((), guest.confined_to, (seed, guest.uuid))
        self.assertGreater(relieved, 50)

    def test_2_no_move_fills_a_node_past_its_limits(self):
        for case, result in self.each_result():
            for n, was in result.before.nodes.items():
                released = sum(max(0, c.load(n)) for c in result.changes if c.action == "release")
                node = result.after.nodes[n]
                self.assertLessEqual(node.load - released, max(0.75, was.load) + SLACK, case)
                least_mib = min(was.free_mib, 0.05 * was.memory_mib)
                self.assertGreaterEqual(node.free_mib, least_mib - SLACK, case)

    def test_3_a_move_gains_enough_or_a_limit_needs_it(self):
        for_others = 0
        for seed, result in zip(SEEDS, results(False), strict=True):
            for move in result.moves:
                if move.parted or move.score(move.after) - move.score(move.before) < 0.05 - SLACK:
                    self.assertTrue(result.breaks_a_limit_without(move), (seed, move.after.uuid))
                    for_others += not move.relieves
        self.assertGreater(for_others, 20)

    def test_4_a_guest_is_parted_from_its_memory_only_to_relieve_an_overload(self):
        parted = [(case, c) for case, r in self.each_result() for c in r.changes if c.parted]
        self.assertTrue(parted)
        self.assertEqual([], [case for case, change in parted if not change.relieves])

    def test_5_a_guest_gets_the_fewest_nodes_that_hold_it(self):
        wide = 0
        for case, result in self.each_result():
            for move in result.moves:
                guest = move.before
                cpus = [result.before.nodes[n].cpus for n in move.after.confined_to]
                self.assertTrue(all(cpus) and sum(cpus) >= guest.vcpus, case)
                if not (guest.confined_to and move.relieves):
                    needed = max(guest.vcpus, guest.cpu_demand / 0.75)
                    self.assertTrue(sum(cpus) - min(cpus) < needed <= sum(cpus), case)
                wide += len(cpus) > 1
        self.assertGreater(wide, 10)

    def test_only_what_may_move_is_touched(self):
        done = set()
        for _, result in self.each_result():
            for change in result.changes:
                copied = change.after.resident_mib != change.before.resident_mib
                done.add((change.before.kind, change.action, copied))
                self.assertTrue(change.action == "move" or change.before.confined_to)
        movable = [(k, a, False) for k in ("floating", "passthrough") for a in ("move", "release")]
        self.assertEqual({*movable, ("floating", "move", True)}, done)

    def test_planning_again_changes_nothing_on_99_hosts_in_100(self):
        unstable = [seed for seed, r in enumerate(results(False)) if plan_for(r.after).changes]
        self.assertLessEqual(len(unstable), len(SEEDS) / 100, unstable)

    def test_the_order_of_the_guests_decides_nothing(self):
        for result in results(False)[:40]:
            other = dataclasses.replace(result.before, instances=result.before.instances[::-1])
            self.assertEqual(result.after.instances, Result(other).after.instances[::-1])
