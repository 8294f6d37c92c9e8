"""The cores that leases may take, and who gives way when there are too few."""

import unittest

from tests.hosts import guest, host
from tests.unit.decide.accounts import NOW, account, record
from vnuioa_agent.decide import budget
from vnuioa_agent.decide.budget import Budget
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.record import Lease, State
from vnuioa_agent.model.snapshot import Kind
from vnuioa_demo.host import TWO_SOCKETS

SHORT = State.STARTING, State.BOOTING, State.COPYING


def holder(name, threads=4, nodes=(0,), state=State.LEASED):
    return record(name, state=state, lease=Lease(nodes, threads, Trigger.LEASE, NOW))


def eight_cores(*guests, records=()):
    return account(host(*guests, latency=TWO_SOCKETS, cores={0: 8, 1: 8}), records=records)


def all_io(name, demand=2, **fields):
    """Return a guest whose work is all traffic, which counts four times."""
    return guest(name, demand=demand, io_per_s=1_000_000, **fields)


class BudgetTest(unittest.TestCase):
    def test_each_vcpu_and_each_busy_io_thread_takes_a_core(self):
        self.assertEqual(6, budget.threads_of(guest(vcpus=4, io_threads=2)))

    def test_a_node_has_its_physical_cores_or_if_those_are_unknown_its_cpus(self):
        known = account(host(latency=TWO_SOCKETS, cores={0: 8}))
        self.assertEqual({0: 8, 1: 16}, Budget(known, []).left)

    def test_vcpus_that_nova_bound_and_leases_use_it_up(self):
        bound = guest(kind=Kind.NOVA_NUMA, bound_vcpus={0: 2, 1: 1})
        holders = holder("a", 1), record("free"), holder("b", 2)
        self.assertEqual({0: 3, 1: 7}, Budget(eight_cores(bound), holders).left)

    def test_a_lease_may_take_the_last_core_and_no_more(self):
        half_taken = Budget(eight_cores(), [holder("a", 4)])
        self.assertTrue(half_taken.fits((0,), 4))
        self.assertFalse(half_taken.fits((0,), 5))

    def test_a_wide_lease_takes_of_each_node_by_its_size(self):
        unequal = account(host(latency=TWO_SOCKETS, cores={0: 12, 1: 4}))
        self.assertEqual({0: 6, 1: 2}, Budget(unequal, [holder("a", 8, (0, 1))]).left)

    def test_a_wide_lease_must_fit_on_each_of_its_nodes(self):
        uneven = Budget(eight_cores(), [holder("a", 6)])
        self.assertTrue(uneven.fits((0, 1), 4))
        self.assertFalse(uneven.fits((0, 1), 5))

    def test_a_node_that_has_gone_offline_bears_none_of_a_lease(self):
        self.assertEqual({0: 4, 1: 8}, Budget(eight_cores(), [holder("a", 4, (0, 7))]).left)


class ShortLeaseTest(unittest.TestCase):
    def allowed(self, threads, *records):
        return budget.allows_short_lease(eight_cores(records=records), (0,), threads)

    def test_one_that_is_alone_on_its_node_may_exceed_the_budget(self):
        self.assertTrue(self.allowed(20))
        self.assertTrue(self.allowed(20, holder("elsewhere", nodes=(1,), state=State.COPYING)))
        self.assertTrue(self.allowed(20, record("unleased", state=State.COPYING)))

    def test_a_second_must_fit_beside_the_first(self):
        for state in SHORT:
            self.assertTrue(self.allowed(4, holder("first", state=state)), state)
            self.assertFalse(self.allowed(5, holder("first", state=state)), state)

    def test_earned_leases_are_not_in_its_way(self):
        self.assertTrue(self.allowed(4, holder("earned", 8), holder("boot", state=State.BOOTING)))


class DisplacingIoTest(unittest.TestCase):
    def displaces(self, other, newcomer=None, records=None, **over):
        known = eight_cores(other, records=records or [holder(other.uuid)])
        return budget.would_displace_io(known, newcomer or guest(vcpus=5), (0,), **over)

    def test_a_lease_displaces_an_io_guest_if_both_do_not_fit(self):
        self.assertTrue(self.displaces(all_io("io", demand=0.1), guest(vcpus=5)))
        self.assertFalse(self.displaces(all_io("io"), guest(vcpus=4)))

    def test_a_guest_that_does_no_io_is_not_spared(self):
        self.assertFalse(self.displaces(guest("quiet")))

    def test_only_those_that_rank_above_the_given_figure_are_spared(self):
        self.assertTrue(self.displaces(all_io("io"), over=1.9))
        self.assertFalse(self.displaces(all_io("io"), over=2))

    def test_a_guest_does_not_displace_itself(self):
        self.assertFalse(self.displaces(all_io("io"), all_io("io", vcpus=5)))

    def test_io_guests_are_not_blamed_for_a_lease_that_would_not_fit_anyway(self):
        self.assertFalse(self.displaces(all_io("io"), guest(vcpus=9)))

    def test_other_short_leases_count(self):
        records = holder("io"), holder("boot", 2, state=State.BOOTING)
        self.assertTrue(self.displaces(all_io("io"), guest(vcpus=3), records))
        self.assertFalse(self.displaces(all_io("io"), guest(vcpus=7), records))


class DisplacedTest(unittest.TestCase):
    def displaced(self, boot_threads):
        guests = guest("light", demand=1), guest("busy", demand=4), all_io("io", demand=0.1)
        records = [holder(name, 2) for name in ("ended", "light", "busy", "io")]
        records.append(holder("boot", boot_threads, state=State.BOOTING))
        return [each.uuid for each in budget.displaced(eight_cores(*guests, records=records))]

    def test_ended_guests_give_way_first_then_the_least_busy_and_io_guests_last(self):
        self.assertEqual([], self.displaced(0))
        self.assertEqual(["ended"], self.displaced(2))
        self.assertEqual(["light", "ended"], self.displaced(3))
        self.assertEqual(["busy", "light", "ended"], self.displaced(6))
        self.assertEqual(["io", "busy", "light", "ended"], self.displaced(7))

    def test_a_guest_ranks_by_its_use_of_each_core_and_traffic_counts_four_times(self):
        for instance, expected in (
            (guest(demand=2, io_per_s=0), (False, 0.5)),
            (guest(demand=2, io_per_s=0, io_threads=4), (False, 0.25)),
            (all_io("io", demand=2), (True, 2)),
            (None, (False, 0)),
        ):
            self.assertEqual(expected, budget.rank(eight_cores(), instance))
