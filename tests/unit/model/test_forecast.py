"""What the scheduler expects a new guest to get on a host."""

import dataclasses
import random
import unittest

from tests.hosts import guest, host, random_host
from tests.unit.model.test_model import report
from vnuioa_agent.model.affinity import shares
from vnuioa_agent.model.plan import Action
from vnuioa_agent.model.report import TUNNELS, ReportedNic, physnet_key
from vnuioa_agent.model.scheduling.candidate import CandidateFactory
from vnuioa_agent.model.scheduling.forecast import Forecaster, Newcomer, Shortfall
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.policies import arrival
from vnuioa_demo.host import TWO_SOCKETS

GUEST = Newcomer(vcpus=4, cpu_demand=2, memory_mib=4096, io_intensive=True)
BEST, ONE_HOP = (1, None), (0.57, Shortfall.NO_ROOM)


def forecaster(report, **fields):
    candidate = CandidateFactory().of(report)
    return candidate, Forecaster(candidate.shape, dataclasses.replace(GUEST, **fields))


def rounded(forecast):
    return forecast.weight and round(forecast.weight, 2), forecast.shortfall


def floating(report, unreported=0, **fields):
    candidate, made = forecaster(report, **fields)
    return rounded(made.floating(candidate, unreported))


class FloatingTest(unittest.TestCase):
    def test_it_is_the_score_that_the_agent_then_gives_the_guest(self):
        placed = 0
        for seed in range(300):
            draw, snapshot = random.Random(seed), random_host(seed)
            nic, vcpus = draw.choice(list(snapshot.nodes)), draw.choice((1, 4, 8, 12))
            size = {"vcpus": vcpus, "memory_mib": draw.choice((1024, 16384))}
            cpus = shares({n: node.cpus for n, node in snapshot.nodes.items()})
            new = guest(nic=nic, io=True, demand=vcpus / 2, run_share=cpus, resident_mib={}, **size)
            outcome = arrival.place(snapshot, new, [nic], Settings()).outcome
            candidate, made = forecaster(
                report(snapshot, (ReportedNic(nic),)), cpu_demand=vcpus / 2, **size
            )
            if outcome.action is Action.MOVE:
                placed += 1
                expected = made.floating(candidate, 0).weight
                self.assertAlmostEqual(outcome.locality.score, expected, msg=f"seed {seed}")
        self.assertGreater(placed, 150)

    def test_the_score_falls_as_the_nearer_nodes_fill(self):
        for full, expected in (((), BEST), ((0,), ONE_HOP), ((0, 1, 3), (0.44, Shortfall.NO_ROOM))):
            self.assertEqual(expected, floating(report(host(load=dict.fromkeys(full, 0.7)))))

    def test_a_guest_that_fits_no_node_floats_over_all(self):
        snapshot = host(load={0: 0.7, 1: 0.7}, latency=TWO_SOCKETS)
        self.assertEqual((0.74, Shortfall.NO_ROOM), floating(report(snapshot), io_intensive=False))

    def test_a_full_host_never_outweighs_one_with_room_far_from_its_nic(self):
        snapshot = host(load={0: 0.7, 1: 0.7}, latency=TWO_SOCKETS)
        self.assertEqual((0.51, Shortfall.NO_ROOM), floating(report(snapshot)))

    def test_of_two_full_hosts_the_less_busy_weighs_more_and_a_burst_counts_as_load(self):
        def weight(load, unreported=0):
            return floating(report(host(load=load, latency=TWO_SOCKETS)), unreported)[0]

        self.assertEqual([0.51, 0.36, 0.13], [weight({0: x, 1: x}) for x in (0.75, 0.85, 1)])
        # 8 vCPUs at half a CPU each are an eighth of this host.
        self.assertEqual(weight({0: 0.8, 1: 0.95}), weight({0: 0.75, 1: 0.75}, unreported=8))
        self.assertEqual(0, weight({0: 1, 1: 1}, unreported=64))

    def test_free_memory_and_unreported_guests_count(self):
        self.assertEqual(ONE_HOP, floating(report(host(nodes={0: {"free_mib": 7000}}))))
        self.assertEqual(BEST, floating(report(host()), unreported=20))
        self.assertEqual(ONE_HOP, floating(report(host()), unreported=21))

    def test_it_cannot_tell_without_enforcement_or_a_nic(self):
        self.assertEqual((None, Shortfall.NOT_ENFORCING), floating(report(host(), enforcing=False)))
        self.assertEqual((None, Shortfall.NO_NIC), floating(report(host(), nics=())))
        self.assertEqual(BEST, floating(report(host(), nics=()), io_intensive=False))

    def test_one_node_is_always_local(self):
        self.assertEqual(BEST, floating(report(host(latency=((10,),)), nics=(), enforcing=False)))

    def test_one_node_that_is_full_weighs_less_the_busier_it_is_but_is_still_the_best_it_has(self):
        found = [floating(report(host(latency=((10,),), load={0: x}))) for x in (0.5, 0.7, 0.95)]
        self.assertEqual([BEST, (0.9, None), (0.36, None)], found)
        self.assertEqual((0.56, None), floating(report(host(latency=((10,),))), unreported=28))

    def test_its_own_device_or_else_its_networks_choose_the_nic(self):
        nics = ReportedNic(0, physnet_key("foo")), ReportedNic(1, physnet_key(TUNNELS))
        full = report(host(load={0: 0.7}, latency=TWO_SOCKETS), nics)
        self.assertEqual(ONE_HOP, floating(full, physnets=frozenset({"foo"})))
        self.assertEqual(BEST, floating(full, physnets=frozenset({TUNNELS})))
        self.assertEqual(BEST, floating(full, physnets=frozenset({"foo"}), device_nodes=(1,)))

    def test_a_quiet_guest_weighs_less_the_scarcer_the_room_that_it_takes_beside_a_nic(self):
        weights = [
            floating(report(host(load=load, latency=TWO_SOCKETS)), io_intensive=False)[0]
            for load in ({0: 0.7}, {1: 0.7}, {0: 0.6, 1: 0.7}, {0: 0.7, 1: 0.7})
        ]
        self.assertEqual([1, 0.88, 0.81, 0.74], weights)


class PinnedTest(unittest.TestCase):
    def test_it_is_scored_by_its_cells(self):
        _, made = forecaster(report(host(), enforcing=False))
        for cells, expected in (
            ({0: 4}, BEST),
            ({2: 4}, (0.44, Shortfall.FAR_CELL)),
            ({0: 2, 1: 2}, (0.78, None)),
            ({}, (None, Shortfall.NO_CELL)),
        ):
            self.assertEqual(expected, rounded(made.pinned(cells)))
