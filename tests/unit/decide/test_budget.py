"""What a lease is worth, and the room that it needs."""

import dataclasses
import unittest

from tests.hosts import guest
from tests.unit.decide.accounts import NOW, account, record
from tests.unit.decide.plans import two_nodes
from vnuioa_agent.decide.budget import Budget, gain_of, rank, refused_beside, why_unfit
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.record import Lease, State
from vnuioa_agent.model.snapshot import Kind


def holder(name="guest", nodes=(0,), threads=4, state=State.LEASED, **fields):
    return record(name, state=state, lease=Lease(nodes, threads, Trigger.LEASE, NOW, **fields))


def gets(budget, bidder=None, threads=4):
    return not budget.share_out([(bidder or record(), holder(threads=threads).lease)])


class BudgetTest(unittest.TestCase):
    def test_a_guest_takes_its_peak_or_its_threads_until_it_has_been_measured(self):
        seen = [two_nodes(guest(demand=demand)) for demand in (0, 0, 3)]
        for samples, left in ((seen, 13), (seen[1:], 12)):
            self.assertEqual({0: left, 1: 16}, Budget(account(*samples), [holder()]).left)

    def test_bursts_add_up_only_where_they_came_in_the_same_second(self):
        seen, holders = two_nodes(*(guest(n, demand=1) for n in "ab")), map(holder, "ab")
        holders = list(holders)
        for other, left in (([4, 0, 0], 9), ([0, 4, 0], 12), ([0, 9, 0], 12)):
            known = account(seen, bursts={"a": [3, 0, 0], "b": other})
            self.assertEqual(left, Budget(known, holders).left[0])

    def test_a_lease_on_two_nodes_takes_half_of_each_second_from_each(self):
        known = account(two_nodes(guest(demand=1)), bursts={"guest": [3, 0]})
        self.assertEqual({0: 14.5, 1: 14.5}, Budget(known, [holder(nodes=(0, 1))]).left)

    def test_leases_may_share_cores_as_much_as_the_whole_host_did_in_that_second(self):
        guests = guest(demand=1, vcpus=12), guest("other", on=1, demand=1, vcpus=16)
        seen = two_nodes(*guests, nodes={n: {"siblings": 8} for n in (0, 1)})
        for own, other, fits in (
            ([8, 0], [0, 0], True),
            ([8.1, 0], [0, 0], False),
            ([10, 0], [10, 0], True),
            ([10, 0], [9.9, 16], False),
        ):
            budget = Budget(account(seen, bursts={"guest": own, "other": other}))
            self.assertEqual(fits, gets(budget, threads=12), own)

    def fits(self, *samples, held=(), threads=8):
        """Return whether `guest` gets a lease beside those that are `held`."""
        budget = Budget(account(*samples), [holder(name, threads=8) for name in held])
        return gets(budget, threads=threads)

    def test_cpus_are_left_for_bursts_of_runnable_threads_that_no_sample_shows(self):
        # Three guests of 8 threads that each use d: 3 d + 1.5 sqrt(3 d (1 - d / 8)) is 16 at 4.109.
        for demand, fits in ((4.1, True), (4.12, False)):
            guests = (guest(name, demand=demand, vcpus=8) for name in ("a", "b", "guest"))
            self.assertEqual(fits, self.fits(two_nodes(*guests), held="ab"))

    def test_the_margin_for_bursts_grows_with_the_hosts_debt_up_to_a_core_for_each_thread(self):
        # A peak of 12 and a mean of 4: 12 + 1.5 m sqrt(4 (1 - 4 / 20)) is 16 at a margin m of 1.49.
        for owed_s, threads, fits in (
            (-300, 20, True),
            (140, 20, True),
            (150, 20, False),
            (600, 16, True),
        ):
            seen = [two_nodes(guest(demand=demand, vcpus=threads)) for demand in (0, 0, 12)]
            budget = Budget(account(*seen, repaid_at={"host": NOW + owed_s}))
            self.assertEqual(fits, gets(budget, threads=threads))

    def test_only_cores_count_and_bound_guests_take_theirs(self):
        bound = guest("bound", demand=2, kind=Kind.NOVA_NUMA, bound_vcpus={0: 3, 1: 1})
        self.assertEqual({0: 6.5, 1: 15.5}, Budget(account(two_nodes(bound, cores={0: 8}))).left)

    def test_the_hosts_own_threads_keep_only_a_new_lease_out(self):
        for host_cpus, fits in ((14, True), (14.1, False)):
            known = account(two_nodes(guest(demand=2), load={0: (2 + host_cpus) / 16}))
            self.assertEqual(fits, gets(Budget(known)))
            self.assertTrue(gets(Budget(known), holder()))

    def test_the_ram_that_leased_guests_have_yet_to_touch_must_fit(self):
        guests = [guest(name, resident_mib={0: 96}) for name in "ab"]
        for free_mib, fits in ((8000, True), (7999, False)):
            budget = Budget(
                account(two_nodes(*guests, nodes={0: {"free_mib": free_mib}})), [holder("a")]
            )
            self.assertEqual(fits, gets(budget, record("b")))

    def test_a_boot_outbids_only_cheaper_leases_and_may_exceed_the_cores_if_it_is_the_best(self):
        boot = Lease((0,), 4, Trigger.BOOT, NOW, NOW + 60, gain=0.25)
        booting = record("other", state=State.BOOTING, lease=boot)
        for other, threads, losers in (
            (booting, 12, []),
            (booting, 13, ["guest"]),
            (holder("heavy", nodes=(1,), gain=0.25), 20, []),
            (holder("ended", gain=0.25), 20, []),
            (holder("quiet", gain=0.25), 12, []),
            (holder("quiet", gain=0.25), 20, ["quiet"]),
            (holder("heavy", gain=0.25), 20, ["guest"]),
        ):
            snapshot = two_nodes(guest("quiet"), guest("heavy", io_per_s=200_000))
            lease = dataclasses.replace(boot, threads=threads)
            found = refused_beside(account(snapshot, records=[other]), record(), lease)
            self.assertEqual(losers, list(found), (other, threads))

    def test_a_guest_that_reboots_bids_as_a_new_one(self):
        snapshot = two_nodes(guest(), guest("heavy", io_per_s=200_000).but(name="heavy"))
        known = account(snapshot, records=[holder("heavy", gain=0.25)], running={"heavy"})
        boot = Lease((0,), 15, Trigger.BOOT, NOW, NOW + 60, gain=0.25)
        self.assertEqual(["guest"], list(refused_beside(known, record(), boot)))


class WorthTest(unittest.TestCase):
    def test_the_gain_is_over_running_anywhere_and_counts_the_nic_only_beside_it(self):
        for instance, home, expected in (
            (guest(), (0,), (0.25, False)),
            (guest(io=True), (0,), (0.25, True)),
            (guest(io=True, on=1), (1,), (0.25, False)),
            (guest(), (0, 1), (0, False)),
        ):
            gain, for_its_nic = gain_of(account(two_nodes(instance)), instance, home)
            self.assertAlmostEqual(expected[0], gain)
            self.assertEqual(expected[1], for_its_nic)

    def ranked(self, *seen, **how):
        return rank(account(*seen, **how), record(), holder(gain=0.5).lease)

    def test_it_is_for_each_core_and_grows_with_traffic(self):
        self.assertEqual((False, 0.5), self.ranked(two_nodes(guest())))
        self.assertEqual((False, 2), self.ranked(two_nodes(guest(io_per_s=200_000))))
        self.assertAlmostEqual(
            0.5 / 3, self.ranked(*(two_nodes(guest(demand=d)) for d in (0, 0, 3)))[1]
        )

    def test_a_required_one_outranks_all_and_one_that_spares_a_reserved_node_counts_as_relief(self):
        self.assertEqual((True, 0.5), self.ranked(two_nodes(guest(required=True))))
        for node, value in ((1, 1.5), (0, 0.5)):
            short = {"nodes": {node: {"free_mib": 0}}, "shortfall_mib": {node: 1}}
            self.assertEqual((False, value), self.ranked(two_nodes(guest(), **short)))

    def test_a_guest_gets_none_just_after_giving_way_or_beyond_its_allowance(self):
        for gave_way_s, owed_s, fit in ((5, 300, True), (4, 0, False), (5, 301, False)):
            known = account(two_nodes(), repaid_at={"guest": NOW + owed_s})
            self.assertEqual(fit, not why_unfit(known, record(gave_way_at=NOW - gave_way_s)))
