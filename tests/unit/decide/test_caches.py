"""Which guests get a lease on a cache, and on which."""

import dataclasses
import unittest

from tests.hosts import guest
from tests.unit.decide.accounts import NOW, account
from tests.unit.decide.test_leases import (
    BESIDE_NIC,
    EARLIER,
    Allotted,
    holder,
    just_started,
    pair,
)
from vnuioa_agent.decide import caches
from vnuioa_agent.model.flavor import CacheUse
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.record import Lease
from vnuioa_agent.model.snapshot import CacheState, Kind
from vnuioa_agent.model.topology import Cache, Node, Topology
from vnuioa_agent.policies import POLICIES

ONE = {"cache_use": CacheUse.ONE}
FULL = "no cache on node 0 has the cores left"


def chiplets(*guests, busy=None, size=4, **fields):
    """Return two nodes of 16 cores, in caches of one size."""
    firsts = range(0, 32, size)
    states = {cpu: CacheState(cpu // 16, size, (busy or {}).get(cpu, 0)) for cpu in firsts}
    return pair(*guests, caches=states, **fields)


def allot(snapshot, cache_leases=True, **how):
    return Allotted(account(snapshot, cache_leases=cache_leases, **how))


def given(snapshot, **how):
    records = allot(snapshot, **how).records
    return {name: r.lease.caches for name, r in records.items() if r.lease and r.lease.caches}


def refused(snapshot, **how):
    return allot(snapshot, **how).refused_cache


class WhoTest(unittest.TestCase):
    def test_the_flavor_overrules_the_option(self):
        snapshot = chiplets(*(guest(use.value, cache_use=use) for use in CacheUse))
        self.assertEqual({"one"}, set(given(snapshot, cache_leases=False)))
        self.assertEqual({"one", "auto"}, set(given(snapshot)))
        self.assertEqual({}, refused(snapshot))

    def test_the_lease_is_on_its_home_and_takes_its_io_threads_too(self):
        allotted = allot(chiplets(guest(on=1, vcpus=3, io_threads=1)))
        lease = Lease((1,), 4, Trigger.LEASE, NOW, gain=0.25, caches=(16,))
        self.assertEqual({"guest": (lease, "stays beside its memory")}, allotted.granted)
        self.assertEqual({}, allotted.refused)

    def test_a_lease_on_a_node_is_narrowed_and_keeps_its_reason_and_its_age(self):
        after = allot(chiplets(guest(io=True)), records=[holder()]).records["guest"]
        self.assertEqual(((0,), EARLIER), (after.lease.caches, after.lease.since))
        self.assertEqual(BESIDE_NIC, after.reason)

    def test_it_widens_to_the_node_again_with_the_option_off(self):
        held = {"records": [holder(caches=(8,))], "cache_leases": False}
        self.assertEqual((), allot(chiplets(guest()), **held).records["guest"].lease.caches)

    def test_until_there_are_rates_a_lease_stays_as_it_is(self):
        known = just_started(chiplets(guest(demand=0, **ONE)), holder(caches=(8,)))
        allotted = Allotted(known)
        self.assertEqual((8,), allotted.records["guest"].lease.caches)
        self.assertEqual({}, allotted.refused_cache)

    def test_each_refusal_says_why(self):
        spread = guest(resident_mib={0: 2048, 1: 2048}, run_share={0: 0.5, 1: 0.5})
        for reason, snapshot, how in (
            ("its home has several nodes", chiplets(spread), {}),
            (
                "the policy places threads itself",
                chiplets(guest()),
                {"policy": POLICIES["paper"], "records": [holder()]},
            ),
            ("it needs all the caches that it may use on node 0", chiplets(guest(vcpus=13)), {}),
            (
                "the kernel's cache-aware scheduling has that job",
                chiplets(guest(cache_balanced=True)),
                {},
            ),
        ):
            with self.subTest(reason):
                self.assertEqual({"guest": reason}, refused(snapshot, **how))
                self.assertEqual({}, given(snapshot, **how))

    def test_a_host_with_a_cache_for_each_node_has_nothing_to_say(self):
        self.assertEqual(({}, {}), (given(pair(guest(**ONE))), refused(pair(guest(**ONE)))))


class WhichTest(unittest.TestCase):
    def test_the_fewest_neighbours_that_have_the_cores(self):
        states = {0: CacheState(0, 2), 4: CacheState(0, 4), 8: CacheState(0, 4)}
        states[12] = CacheState(1, 8)
        found = [caches.fewest(states, 0, threads) for threads in (2, 3, 6, 7, 9)]
        expected = [[(0,), (4,), (8,)], [(4,), (8,)], [(0, 4), (4, 8)], [(4, 8)], []]
        self.assertEqual(expected, found)

    def test_the_busiest_are_spread_and_the_next_joins_the_idlest(self):
        demands = {"a": 2.0, "b": 1.5, "c": 1.0, "d": 0.9}
        guests = (guest(name, vcpus=2, demand=cpus) for name, cpus in demands.items())
        expected = {"a": (0,), "b": (8,), "c": (8,), "d": (0,)}
        self.assertEqual(expected, given(chiplets(*guests, size=8)))

    def test_what_cannot_make_way_is_avoided_but_a_free_guest_is_not(self):
        self.assertEqual({"guest": (8,)}, given(chiplets(guest(), size=8, busy={0: 1})))
        free = guest("free", cache_share={0: 1}, cache_use=CacheUse.ANY)
        snapshot = chiplets(guest(), free, size=8, busy={0: 2, 8: 0.5})
        self.assertEqual({"guest": (0,)}, given(snapshot))
        bound = dataclasses.replace(free, kind=Kind.FOREIGN)
        snapshot = chiplets(guest(), bound, size=8, busy={0: 2, 8: 0.5})
        self.assertEqual({"guest": (8,)}, given(snapshot))

    def test_two_share_a_cache_rather_than_fill_one_that_the_host_keeps_busy(self):
        pair_of = guest("a", demand=3), guest("b")
        self.assertEqual((8,), given(chiplets(*pair_of, size=8, busy={0: 6.5}))["b"])
        self.assertEqual((0,), given(chiplets(*pair_of, size=8, busy={0: 6}))["b"])

    def test_a_holder_keeps_its_cache_and_a_busier_newcomer_takes_another(self):
        snapshot = chiplets(guest(demand=0.5), guest("new", demand=4), busy={4: 1, 8: 2, 12: 2})
        allotted = allot(snapshot, records=[holder(caches=(0,))])
        self.assertEqual(
            Lease((0,), 4, Trigger.LEASE, EARLIER, gain=0.25, caches=(0,)),
            allotted.granted["guest"][0],
        )
        self.assertEqual((4,), allotted.granted["new"][0].caches)

    def test_a_holder_is_not_sent_to_an_idler_cache(self):
        snapshot = chiplets(guest(), busy={8: 1})
        self.assertEqual({"guest": (8,)}, given(snapshot, records=[holder(caches=(8,))]))

    def test_a_newcomer_takes_a_busy_cache_rather_than_a_holders_place(self):
        snapshot = chiplets(guest(demand=0.5), guest("new", demand=4), busy={4: 3, 8: 4, 12: 4})
        self.assertEqual(
            {"guest": (0,), "new": (4,)}, given(snapshot, records=[holder(caches=(0,))])
        )

    def test_a_holders_cores_count_once_when_the_next_guest_chooses(self):
        guests = guest(demand=3), guest("new", demand=1)
        snapshot = chiplets(*guests, size=8, busy={8: 7.5})
        self.assertEqual(
            {"guest": (0,), "new": (0,)}, given(snapshot, records=[holder(caches=(0,))])
        )

    def test_caches_of_unequal_size_are_compared_by_their_load_for_each_core(self):
        states = {0: CacheState(0, 4, 1), 4: CacheState(0, 12, 2)}
        self.assertEqual({"guest": (4,)}, given(pair(guest(), caches=states)))

    def test_a_barred_cache_is_passed_over(self):
        self.assertEqual({"guest": (8,)}, given(chiplets(guest(barred_caches=(0, 4)))))

    def test_the_last_cache_goes_to_a_flavor_then_a_holder_then_the_busiest_for_its_size(self):
        def winner(*guests, **how):
            only_one = (dataclasses.replace(g, barred_caches=(4, 8, 12)) for g in guests)
            allotted = allot(chiplets(*only_one), **how)
            self.assertEqual([FULL], list(allotted.refused_cache.values()))
            return next(name for name, (lease, _) in allotted.granted.items() if lease.caches)

        held = {"records": [holder("a", caches=(0,))]}
        self.assertEqual("b", winner(guest("a", demand=2), guest("b", demand=1.6, vcpus=3)))
        self.assertEqual("a", winner(guest("a", demand=2), guest("b", demand=2.2), **held))
        self.assertEqual("b", winner(guest("a", demand=4), guest("b", demand=1, **ONE), **held))


class RoomTest(unittest.TestCase):
    def room(self, snapshot, told=0, enforcing=True, **how):
        nodes = {n: Node(frozenset({n}), 1024, {0: 10, 1: 10}) for n in (0, 1)}
        each = tuple(Cache(n, frozenset({n}), 32) for n in range(told))
        topology = Topology(nodes, {}, {}, "firmware", caches=each)
        return caches.room(account(snapshot, **how), topology, enforcing)

    def test_where_a_node_is_a_cache_it_is_the_nodes_cores_and_else_unknown(self):
        self.assertEqual(8, self.room(pair(cores={0: 8, 1: 6}), told=2))
        self.assertIsNone(self.room(pair()))

    def test_only_an_agent_that_enforces_or_a_kernel_that_balances_has_any(self):
        self.assertEqual(4, self.room(chiplets()))
        self.assertEqual(0, self.room(chiplets(), enforcing=False))
        self.assertEqual(0, self.room(chiplets(), policy=POLICIES["paper"]))
        self.assertEqual(4, self.room(chiplets(cache_balancing=True), enforcing=False))

    def test_leases_take_from_it_unless_they_would_give_way(self):
        def room(held=(0,), **fields):
            states = {0: CacheState(0, 8), 8: CacheState(0, 2)}
            snapshot = pair(guest(**fields), caches=states, cores={0: 10})
            return self.room(snapshot, records=[holder(caches=held)])

        self.assertEqual([8, 4, 7], [room(), room(**ONE), room(held=(), demand=3)])

    def test_there_is_none_when_every_cache_is_taken(self):
        states = {0: CacheState(0, 4), 4: CacheState(0, 4)}
        snapshot = pair(guest("a", **ONE), guest("b", **ONE), caches=states)
        records = [holder("a", caches=(0,)), holder("b", caches=(4,))]
        self.assertEqual(0, self.room(snapshot, records=records))
