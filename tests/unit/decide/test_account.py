"""The account of each node: measured use, plus the claims that no sample shows yet."""

import dataclasses
import unittest

from tests.hosts import guest, host
from tests.unit.decide.accounts import NOW, OPTIONS, account, record
from tests.unit.decide.plans import two_nodes
from vnuioa_agent.decide.account import Account
from vnuioa_agent.decide.tracker import Reading, Tracker
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.record import HomeClaim, Lease, Move, Record, State
from vnuioa_agent.model.snapshot import Kind
from vnuioa_agent.policies import POLICIES


def moving(cpus=(1,), memory=(1,)):
    return record(state=State.QUEUED, move=Move(cpus, memory, Trigger.PLAN, "", NOW))


def starting(nodes=(1,), cpus=4, state=State.STARTING, until=NOW + 120):
    return record(state=state, claim=HomeClaim(nodes, until, cpus, 4096))


def loads(known):
    return [round(node.load, 9) for node in known.nodes.values()]


def free_mib(known):
    return [node.free_mib for node in known.nodes.values()]


class GuestsTest(unittest.TestCase):
    def test_a_guest_with_no_past_has_a_blank_record(self):
        known = account(host(), records=[moving()])
        self.assertEqual(moving(), known.record(guest()))
        new = dataclasses.replace(guest("uuid"), name="instance-1")
        self.assertEqual(Record("uuid", "instance-1"), known.record(new))

    def test_a_home_changes_with_a_claim_or_as_soon_as_a_move_is_queued(self):
        for kept, home in (
            (record(), (0,)),
            (starting(until=NOW), (1,)),
            (starting(until=NOW - 1), (0,)),
            (moving(cpus=(2, 3), memory=(2,)).but(claim=HomeClaim((1,), NOW)), (2, 3)),
        ):
            self.assertEqual({"guest": home}, account(host(guest()), records=[kept]).homes)

    def test_a_claim_lasts_until_a_sample_from_after_its_end(self):
        known = account(host(guest()), records=[starting(until=NOW + 1)], now=NOW + 5)
        self.assertEqual({"guest": (1,)}, known.homes)

    def test_a_guest_that_has_ended_since_the_sample_leaves_nothing_behind(self):
        ended = dataclasses.replace(guest(), name="ended")
        other = dataclasses.replace(guest("other", on=1, demand=4), name="running")
        known = account(two_nodes(ended, other), records=[moving()], running={"running"})
        self.assertEqual({"other": (1,)}, known.homes)
        self.assertEqual(([0, 0.25], [44096, 40000]), (loads(known), free_mib(known)))

    def test_its_pages_on_an_offline_node_free_nothing(self):
        known = account(two_nodes(guest(resident_mib={0: 100, 7: 200})), running=())
        self.assertEqual([40100, 40000], free_mib(known))

    def test_the_host_is_settled_after_a_full_set_of_samples(self):
        self.assertFalse(account(host(), host()).is_settled)
        self.assertTrue(account(host(), host(), host()).is_settled)

    def test_a_guest_is_known_once_it_has_rates_in_a_full_set_of_samples(self):
        without, there = host(), host(guest())
        self.assertTrue(account(there, there, there).knows("guest"))
        self.assertFalse(account(there, there).knows("guest"))
        self.assertFalse(account(without, there, there).knows("guest"))
        # Its first sample has no rates, and a job that runs each minute could hide in that gap.
        self.assertFalse(account(without, there, there, there).knows("guest"))
        self.assertTrue(account(without, there, there, there, there).knows("guest"))


class LoadTest(unittest.TestCase):
    def sampled(self, *on_node_0):
        return account(*(two_nodes(load={0: load}) for load in on_node_0))

    def test_it_rises_with_the_last_samples_mean(self):
        for samples, load, overloaded in (
            ((0.1, 0.2, 0.6), 0.3, []),
            ((0, 0, 0, 0.9, 0.9, 0.9), 0.9, [0]),
        ):
            known = self.sampled(*samples)
            self.assertAlmostEqual(load, known.load[0])
            self.assertEqual(overloaded, known.overloaded)

    def test_it_falls_slowly_but_a_memory_is_no_overload(self):
        # Three samples' means, of 0.5, 0.3 and 0.1, each count for a thirtieth.
        self.assertAlmostEqual(0.66, self.sampled(0.7, 0.7, 0.7, 0.1, 0.1, 0.1).load[0], 2)
        known = self.sampled(1, 1, 1, 0.1, 0.1, 0.1)
        self.assertEqual((0.8, []), (known.load[0], known.overloaded))

    def test_rounding_error_makes_no_overload(self):
        self.assertEqual([], self.sampled(0.8000004).overloaded)
        self.assertEqual([0], self.sampled(0.800001).overloaded)

    def test_the_first_sample_stands_in_until_there_are_readings(self):
        first = Tracker(Reading(NOW, two_nodes(load={0: 0.5})))
        self.assertEqual([0.5, 0], loads(Account(first, {}, OPTIONS, NOW)))

    def test_a_movable_guest_is_charged_to_its_home_and_a_pinned_one_to_where_it_ran(self):
        for kind, expected in ((Kind.FLOATING, [0.25, 0.25]), (Kind.NOVA_NUMA, [0.5, 0])):
            strayed = guest(memory_on=1, demand=4, kind=kind)
            self.assertEqual(expected, loads(account(two_nodes(strayed, load={0: 0.5}))))

    def test_under_the_papers_policy_each_guest_is_charged_to_where_it_ran(self):
        known = account(two_nodes(guest(memory_on=1, demand=4)), policy=POLICIES["paper"])
        self.assertEqual([0.25, 0], loads(known))

    def test_a_queued_move_takes_its_load_along(self):
        self.assertEqual([0, 0.25], loads(account(two_nodes(guest(demand=4)), records=[moving()])))

    def test_demand_spreads_by_cpu_count_over_the_nodes_that_are_online(self):
        snapshot = two_nodes(guest(demand=4), nodes={1: {"cpus": 48}})
        known = account(snapshot, records=[moving(cpus=(0, 1, 7))])
        self.assertEqual({0: 0.25, 1: 0.75}, known.spread((0, 1, 7)))
        self.assertEqual([1 / 16, 1 / 16], loads(known))

    def test_a_node_that_was_offline_or_has_no_cpus_has_no_load(self):
        known = account(two_nodes(), host(nodes={3: {"cpus": 0}}))
        self.assertEqual([0, 0, 0, 0], loads(known))


class ExpectedLoadTest(unittest.TestCase):
    def test_a_starting_guests_claim_counts_before_any_sample_has_it(self):
        snapshot = two_nodes(load={1: 0.25})
        for state in (State.STARTING, State.BOOTING):
            known = account(snapshot, records=[starting((0, 1), state=state)])
            self.assertEqual(([0.125, 0.375], [37952, 37952]), (loads(known), free_mib(known)))

    def test_the_claim_of_a_guest_that_is_gone_does_not(self):
        known = account(two_nodes(), records=[starting(state=State.FREE)])
        self.assertEqual(([0, 0], [40000, 40000]), (loads(known), free_mib(known)))

    def test_a_booting_guest_counts_for_its_claim_or_its_use_whichever_is_more(self):
        for demand, load in ((1, 0.25), (4, 0.25), (8, 0.5)):
            known = account(two_nodes(guest(on=1, demand=demand)), records=[starting()])
            self.assertEqual([0, load], loads(known))

    def test_a_claim_fills_a_node_but_never_overloads_it(self):
        for measured, expected in ((0.7, 0.8), (0.9, 0.9)):
            known = account(two_nodes(load={1: measured}), records=[starting()])
            self.assertEqual([0, expected], loads(known))


class MemoryTest(unittest.TestCase):
    def test_a_move_claims_all_of_the_ram_that_is_not_there_yet(self):
        partly_there = guest(resident_mib={0: 1000, 1: 96})
        known = account(two_nodes(partly_there), records=[moving(cpus=(0, 1))])
        self.assertEqual({"guest": {1: 4000}}, known.claimed_mib)
        self.assertEqual({0: 40000, 1: 36000}, known.unclaimed_mib())
        self.assertEqual({0: 40000, 1: 40000}, known.unclaimed_mib({"guest"}))

    def test_untouched_ram_is_charged_for_a_boot_but_not_for_a_lease_that_can_give_way(
        self,
    ):
        snapshot = two_nodes(guest(resident_mib={0: 96}))
        leased = record(state=State.LEASED, lease=Lease((0,), 4, Trigger.LEASE, NOW))
        booting = leased.but(state=State.BOOTING)
        self.assertEqual([36000, 40000], free_mib(account(snapshot, records=[booting])))
        self.assertEqual([40000, 40000], free_mib(account(snapshot, records=[leased])))

    def test_what_is_missing_spreads_evenly_over_the_nodes_that_have_memory(self):
        known = account(host(guest(), nodes={3: {"memory_mib": 0}}))
        self.assertEqual({1: 2048, 2: 2048}, known.missing_mib(record(), (1, 2, 3, 7)))

    def test_qemus_own_pages_move_too(self):
        known = account(two_nodes(guest(resident_mib={0: 4200})))
        self.assertEqual({1: 4200}, known.missing_mib(record(), (1,)))

    def test_demoted_and_merged_pages_need_no_room(self):
        stays = guest(resident_mib={0: 1000}, demoted_mib=1024, merged_mib=512)
        self.assertEqual({1: 2560}, account(two_nodes(stays)).missing_mib(record(), (1,)))

    def test_a_guest_of_unknown_size_lacks_nothing(self):
        self.assertEqual({1: 0}, account(two_nodes()).missing_mib(record(), (1,)))

    def test_a_node_with_more_claimed_than_free_has_none_left(self):
        known = account(two_nodes(nodes={1: {"free_mib": 96}}), records=[starting()])
        self.assertEqual(([40000, 0], -4000), (free_mib(known), known.unclaimed_mib()[1]))

    def test_a_nearly_full_node_is_reserved_if_bound_guests_have_ram_yet_to_touch(self):
        free = {0: 1000, 1: 1001, 2: 10, 3: 10}
        nodes = {n: {"memory_mib": 20000, "free_mib": mib} for n, mib in free.items()}
        snapshot = host(nodes=nodes, shortfall_mib={3: 1})
        self.assertEqual({0}, account(snapshot, promised_mib={0: 1, 1: 1, 2: 0}).reserved)
        self.assertEqual({3}, account(snapshot).reserved)


class ForPolicyTest(unittest.TestCase):
    def planned(self, instance, **options):
        return account(two_nodes(instance), **options).for_policy().instances[0]

    def test_the_measured_state_has_lasting_figures(self):
        samples = (two_nodes(guest(memory_on=1, demand=demand)) for demand in (2, 6))
        measured = account(*samples).measured
        self.assertEqual((guest(memory_on=1, demand=4),), measured.instances)
        self.assertEqual([0, 0.25], loads(measured))

    def test_homes_are_planned_as_if_each_guest_ran_freely_at_its_own(self):
        self.assertEqual(guest(on=1), self.planned(guest(memory_on=1, confined_to=(0,))))

    def test_a_pinned_guest_and_any_guest_of_the_papers_policy_is_seen_as_it_runs(self):
        pinned = guest(memory_on=1, kind=Kind.NOVA_NUMA)
        self.assertEqual(pinned, self.planned(pinned))
        confined = guest(memory_on=1, confined_to=(0,))
        self.assertEqual(confined, self.planned(confined, policy=POLICIES["paper"]))
