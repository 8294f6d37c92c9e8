"""Which guests earn a lease, and who gets one when the budget is short."""

import dataclasses
import unittest

from tests.hosts import guest, host
from tests.unit.decide.accounts import NOW, OPTIONS, account, record
from vnuioa_agent.decide import leases
from vnuioa_agent.decide.account import Account
from vnuioa_agent.decide.draft import Draft
from vnuioa_agent.decide.tracker import Reading, Tracker
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.plan import Action, Decision, Plan, project
from vnuioa_agent.model.record import HomeClaim, Lease, State
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Kind
from vnuioa_agent.policies import POLICIES

# A guest's A_m is 1 beside its memory, 0.5 one node away, and 0.25 two nodes away.
PAIR = [[10, 20], [20, 10]]
LINE = [[10, 20, 40], [20, 10, 20], [40, 20, 10]]
EARLIER = NOW - 100
BESIDE_NIC, CLOSER = "stays beside its NIC", "gets closer to its memory"
KEEPS_OFF = "keeps its pages off a node that bound guests need"
UNAIDED = "its threads stay with its memory unaided"
NO_CORES = "no cores are left for leases on node 0"
NO_RAM = "the rest of its RAM would not fit on node 0"
NODE_1_RESERVED = {"nodes": {1: {"free_mib": 0}}, "shortfall_mib": {1: 100}}


def pair(*guests, **fields):
    return host(*guests, latency=PAIR, **fields)


def stray(name="guest", away=1.0, **fields):
    return guest(name, run_share={0: 1 - away, 1: away}, **fields)


def holder(name="guest", state=State.LEASED, nodes=(0,), **lease):
    lease = Lease(nodes, 4, Trigger.LEASE, EARLIER, **lease)
    return record(name, state=state, lease=lease, reason="it had one")


def just_started(snapshot, *records):
    return Account(Tracker(Reading(NOW, snapshot)), {r.uuid: r for r in records}, OPTIONS, NOW)


class Allotted:
    """What `allot` makes of a plan in which all stay, but for those given an action and nodes."""

    def __init__(self, known, held=None, **planned):
        self.decisions = {}
        for uuid, each in known.instances.items():
            before = project(known.sampled, each, 0).locality
            outcome = project(known.sampled, each, 0, *planned.get(uuid, ()))
            self.decisions[uuid] = Decision(each, each.io_per_s > 500, before, outcome, "planned")
        draft = Draft(known, held or {})
        allotment = leases.allot(draft, Plan.of(known.sampled, self.decisions.values()))
        self.granted, self.refused = allotment.granted, allotment.refused
        self.refused_cache = allotment.refused_cache
        self.changes, self.records = draft.changes, draft.settle().records


def allot(*snapshots, **how):
    return Allotted(account(*snapshots, **how))


class LeaseTestCase(unittest.TestCase):
    def assert_leased(self, allotted, reason, name="guest"):
        """Return the lease."""
        after = allotted.records[name]
        self.assertEqual((State.LEASED, reason), (after.state, after.reason))
        self.assertEqual((after.lease, reason), allotted.granted[name])
        self.assertNotIn(name, allotted.refused)
        return after.lease

    def assert_refused(self, allotted, reason, name="guest"):
        self.assertEqual(reason, allotted.refused.get(name))
        self.assertNotIn(name, allotted.granted)
        self.assertNotIn(name, allotted.changes)

    def assert_released(self, allotted, reason, name="guest"):
        self.assertEqual(reason, allotted.refused.get(name))
        self.assertEqual(record(name, reason=reason), allotted.records[name])


class EligibilityTest(LeaseTestCase):
    def test_a_guest_needs_6_percent_of_a_cpu_to_get_a_lease(self):
        self.assert_leased(allot(pair(guest(io=True, demand=0.061))), BESIDE_NIC)
        self.assert_refused(allot(pair(guest(io=True, demand=0.059))), "it is idle")

    def test_it_loses_its_lease_below_4_percent(self):
        kept, lost = (
            allot(pair(guest(io=True, demand=d)), records=[holder()]) for d in (0.04, 0.039)
        )
        self.assert_leased(kept, BESIDE_NIC)
        self.assert_released(lost, "it is idle")

    def test_a_starved_guest_gets_none_for_30_s(self):
        def after(seconds):
            starved = record(reason="it waited").with_lease_delayed(NOW - seconds)
            return allot(pair(guest(io=True)), records=[starved])

        self.assert_refused(after(29), "it gets none for 1 s after its last, since it waited")
        self.assert_leased(after(30), BESIDE_NIC)

    def test_only_floating_and_passthrough_guests_are_considered(self):
        allotted = allot(pair(*(guest(kind.value, io=True, kind=kind) for kind in Kind)))
        self.assertEqual({"floating", "passthrough"}, set(allotted.granted))
        self.assertEqual({}, allotted.refused)

    def test_a_guest_in_the_middle_of_something_is_left_alone(self):
        for state in (State.STARTING, State.QUEUED, State.COPYING, State.RELEASING):
            allotted = allot(pair(guest(io=True)), records=[holder(state=state)])
            self.assertEqual(({}, {}, {}), (allotted.granted, allotted.refused, allotted.changes))

    def test_a_booting_guest_keeps_its_lease_while_its_memory_grows(self):
        growing = (pair(guest(resident_mib={0: mib})) for mib in (100, 200))
        self.assertEqual({}, allot(*growing, records=[holder(state=State.BOOTING)]).changes)

    def test_once_it_has_booted_it_keeps_only_a_lease_that_it_has_earned(self):
        booting = [holder(state=State.BOOTING, gain=0.5)]
        lease = self.assert_leased(allot(pair(guest(io=True)), records=booting), BESIDE_NIC)
        self.assertEqual(EARLIER, lease.since)
        self.assert_released(allot(pair(guest()), records=booting), UNAIDED)

    def test_a_guest_whose_home_is_every_node_gets_none(self):
        self.assert_refused(allot(pair(guest(io=True, vcpus=17))), "its home is the whole host")

    def test_a_guest_that_is_held_gets_no_new_lease(self):
        self.assertEqual({}, Allotted(account(pair(guest(io=True))), {"guest": "paused"}).changes)

    def test_a_guest_that_is_held_keeps_its_lease_but_cannot_change_it(self):
        def held(nodes):
            known = account(pair(guest(io=True)), records=[holder(nodes=nodes)])
            return Allotted(known, {"guest": "it is migrating"})

        self.assert_leased(held((0,)), BESIDE_NIC)
        self.assertEqual(record(reason="it is migrating"), held((1,)).records["guest"])


class RestartTest(LeaseTestCase):
    def test_a_lease_is_kept_until_there_are_rates_to_judge_it_by(self):
        allotted = Allotted(just_started(pair(guest(demand=0, vcpus=6)), holder()))
        lease = self.assert_leased(allotted, "it had one")
        self.assertEqual(Lease((0,), 6, Trigger.LEASE, EARLIER), lease)

    def test_it_still_gives_way_to_an_io_guest(self):
        snapshot = pair(guest(), guest("io", io=True), cores={0: 4})
        self.assert_released(Allotted(just_started(snapshot, holder(gain=1))), NO_CORES)

    def test_a_boots_lease_that_has_run_its_time_is_not_kept(self):
        booting = record(state=State.BOOTING, lease=Lease((0,), 4, Trigger.BOOT, NOW - 120))
        snapshot = pair(guest(kind=Kind.PASSTHROUGH, demand=0))
        self.assert_released(Allotted(just_started(snapshot, booting)), "it is idle")

    def test_one_look_does_not_show_that_a_guest_strays(self):
        self.assertEqual({}, Allotted(just_started(pair(stray()))).granted)


class IoTest(LeaseTestCase):
    def test_an_io_guest_is_leased_to_its_home_beside_the_nic(self):
        allotted = allot(pair(guest(io=True, io_threads=1)))
        # Against running anywhere, A_m and A_n both rise by 0.25, and the score by 0.25 / 1.7.
        expected = Lease((0,), 5, Trigger.LEASE, NOW, until=None, gain=0.15)
        self.assertEqual(expected, self.assert_leased(allotted, BESIDE_NIC))
        change = allotted.changes["guest"]
        self.assertEqual((Trigger.LEASE, None), (change.trigger, change.decision))

    def test_a_wide_guest_gains_less(self):
        lease = self.assert_leased(allot(host(guest(io=True, vcpus=20), latency=LINE)), BESIDE_NIC)
        # A_n rises from 7/12 to 3/4, and A_m from 5/8 to 3/4.
        self.assertEqual(((0, 1), 0.09), (lease.nodes, lease.gain))

    def test_io_earns_nothing_unless_its_home_is_nearer_the_nic_than_the_rest(self):
        for devices in ({1: 1.0}, {0: 0.5, 1: 0.5}, {}):
            self.assert_refused(allot(pair(guest(io=True, device_share=devices))), UNAIDED)

    def test_a_lease_follows_its_guests_home(self):
        allotted = allot(pair(guest(io=True)), records=[holder(nodes=(1,))])
        lease = self.assert_leased(allotted, BESIDE_NIC)
        self.assertEqual(((0,), NOW), (lease.nodes, lease.since))


class StrayTest(LeaseTestCase):
    def test_a_guest_that_spends_a_fifth_of_its_time_away_is_leased(self):
        lease = self.assert_leased(allot(pair(stray(away=0.2))), CLOSER)
        self.assertEqual(Lease((0,), 4, Trigger.LEASE, NOW, until=None, gain=0.1), lease)
        self.assert_refused(allot(pair(stray(away=0.19))), UNAIDED)

    def test_it_must_have_strayed_in_each_of_the_last_samples(self):
        samples = pair(guest()), pair(guest(on=1, memory_on=0)), pair(guest(on=1, memory_on=0))
        self.assert_refused(allot(*samples, settle_samples=3), UNAIDED)
        self.assert_leased(allot(*samples, settle_samples=2), CLOSER)

    def test_the_lease_must_gain_enough(self):
        enough, too_little = (
            allot(pair(stray(away=0.5)), settings=Settings(min_gain=g)) for g in (0.25, 0.26)
        )
        self.assert_leased(enough, CLOSER)
        self.assert_refused(too_little, "a lease would raise its A_m by less than 0.26")

    def test_it_is_not_confined_to_a_home_that_it_would_overload(self):
        fits, too_full = (allot(pair(stray(demand=1.6), load={0: load})) for load in (0.7, 0.71))
        self.assert_leased(fits, CLOSER)
        self.assert_refused(too_full, "its home is overloaded")

    def test_it_keeps_the_lease_that_stops_it_from_straying(self):
        lease = self.assert_leased(allot(pair(guest()), records=[holder(gain=0.3)]), CLOSER)
        self.assertEqual(holder(gain=0.3).lease, lease)

    def test_a_lease_that_gained_nothing_is_dropped(self):
        self.assert_released(allot(pair(guest()), records=[holder(gain=0)]), UNAIDED)

    def test_under_numa_balancing_the_lease_ends_after_30_minutes_and_is_not_extended(self):
        for records, until in (
            ([], NOW + 1800),
            ([holder(gain=0.3)], NOW + 1800),
            ([holder(gain=0.3, until=NOW + 5)], NOW + 5),
        ):
            allotted = allot(pair(stray(), numa_balancing=True), records=records)
            self.assertEqual(until, self.assert_leased(allotted, CLOSER).until)


class ReservedNodeTest(LeaseTestCase):
    def test_a_guest_that_runs_on_a_node_that_bound_guests_need_is_held_at_home(self):
        lease = self.assert_leased(allot(pair(stray(away=0.01), **NODE_1_RESERVED)), KEEPS_OFF)
        self.assertEqual(Lease((0,), 4, Trigger.LEASE, NOW, until=None, gain=1), lease)

    def test_it_keeps_that_lease_though_it_no_longer_runs_there(self):
        self.assert_leased(allot(pair(guest(), **NODE_1_RESERVED), records=[holder()]), KEEPS_OFF)

    def test_a_guest_that_never_runs_there_or_whose_home_is_there_gets_none(self):
        for node in (0, 1):
            self.assert_refused(allot(pair(guest(on=node), **NODE_1_RESERVED)), UNAIDED)


class RankTest(LeaseTestCase):
    def assert_wins(self, winner, loser, records=(), **fields):
        """Check who gets four cores, whichever guest comes first."""
        for guests in ((winner, loser), (loser, winner)):
            allotted = allot(pair(*guests, cores={0: 4}, **fields), records=records)
            self.assertEqual([winner.uuid], [u for u, r in allotted.records.items() if r.lease])
            self.assertEqual({loser.uuid: NO_CORES}, allotted.refused)

    def test_guests_that_endanger_bound_ones_come_before_io_guests(self):
        self.assert_wins(stray(demand=0.1), guest("io", io=True, demand=4), **NODE_1_RESERVED)

    def test_io_guests_come_before_those_that_stray(self):
        self.assert_wins(guest("io", io=True, demand=0.1), stray(demand=4))
        self.assert_wins(guest("io", io=True, demand=0.1), guest(demand=4), [holder(gain=1)])

    def test_the_busier_guest_wins(self):
        self.assert_wins(stray("busy", demand=1.1), stray(demand=1))

    def test_the_guest_that_gains_more_wins(self):
        self.assert_wins(stray("far", demand=1), stray(away=0.5, demand=1.9))

    def test_the_guest_that_makes_more_of_each_core_wins(self):
        self.assert_wins(stray("narrow", vcpus=2, demand=1), stray(vcpus=4, demand=1.9))

    def test_heavy_traffic_counts_only_beside_the_nic(self):
        heavy = {"demand": 1, "io_per_s": 100_000}
        self.assert_wins(guest("heavy", **heavy), guest(io=True, demand=2))
        self.assert_wins(stray(demand=2), stray("heavy", nic=None, **heavy))

    def test_a_guest_needs_twice_the_holders_gain_to_take_its_lease(self):
        self.assert_wins(guest(demand=1), stray("rival", demand=1.9), [holder(gain=0.5)])
        self.assert_wins(stray("rival", demand=2.1), guest(demand=1), [holder(gain=0.5)])

    def test_a_smaller_guest_gets_the_cores_that_a_better_one_cannot_use(self):
        guests = guest("wide", io=True, vcpus=8), stray("a", vcpus=2), stray("b", vcpus=2)
        self.assertEqual({"a", "b"}, set(allot(pair(*guests, cores={0: 4})).granted))

    def test_boots_and_copies_have_their_cores_first(self):
        copying = [holder("other", State.COPYING)]
        enough, too_few = (
            allot(pair(guest(io=True), cores={0: cores}), records=copying) for cores in (8, 7)
        )
        self.assert_leased(enough, BESIDE_NIC)
        self.assert_refused(too_few, NO_CORES)


class UntouchedRamTest(LeaseTestCase):
    def allot(self, free_mib, *records, names=("guest",), touched_mib=3096):
        """By default each guest has 1000 MiB yet to touch."""
        guests = (guest(name, io=True, resident_mib={0: touched_mib}) for name in names)
        return allot(pair(*guests, nodes={0: {"free_mib": free_mib}}), records=records)

    def test_it_must_fit_on_the_node(self):
        self.assert_leased(self.allot(1000), BESIDE_NIC)
        self.assert_refused(self.allot(999), NO_RAM)

    def test_a_full_node_takes_only_guests_that_have_touched_it_all(self):
        self.assert_leased(self.allot(0, touched_mib=4096), BESIDE_NIC)
        self.assert_refused(self.allot(0, touched_mib=4095), NO_RAM)

    def test_a_holder_keeps_its_lease_for_as_long_as_it_fits(self):
        self.assert_leased(self.allot(1000, holder()), BESIDE_NIC)
        self.assert_released(self.allot(999, holder()), NO_RAM)

    def test_two_guests_are_not_promised_the_same_memory(self):
        self.assertEqual({}, self.allot(2000, names="ab").refused)
        self.assertEqual([NO_RAM], list(self.allot(1999, names="ab").refused.values()))

    def test_what_a_guest_has_claimed_is_counted_once(self):
        claimant = record("a", claim=HomeClaim((0,), NOW))
        self.assertEqual({}, self.allot(2000, claimant, names="ab").refused)
        self.assertEqual({"b": NO_RAM}, self.allot(1999, claimant, names="ab").refused)


class OtherPolicyTest(LeaseTestCase):
    CONFINE = Action.MOVE, (1,)

    def allot(self, before, *planned, times_wanted=3):
        records = [before.but(times_wanted=times_wanted)]
        known = account(pair(guest(io=True, vcpus=6)), records=records, policy=POLICIES["paper"])
        return Allotted(known, guest=planned)

    def test_a_move_that_copies_nothing_is_a_lease(self):
        allotted = self.allot(record(), *self.CONFINE)
        lease, change = self.assert_leased(allotted, "planned"), allotted.changes["guest"]
        self.assertEqual(Lease((1,), 6, Trigger.PLAN, NOW, gain=1), lease)
        self.assertEqual(Trigger.PLAN, change.trigger)
        self.assertIs(allotted.decisions["guest"], change.decision)

    def test_no_guest_is_leased_unasked_or_for_a_copy_or_before_three_plans_agree(self):
        for allotted in (
            self.allot(record()),
            self.allot(record(), Action.MOVE, (1,), (1,)),
            self.allot(record(), *self.CONFINE, times_wanted=2),
        ):
            self.assert_refused(allotted, "the policy has not asked for one")

    def test_a_lease_lasts_until_the_policy_releases_its_guest(self):
        lease = self.assert_leased(self.allot(holder()), "it had one")
        self.assertEqual(dataclasses.replace(holder().lease, threads=6), lease)
        after = self.allot(holder(), Action.RELEASE).records["guest"]
        self.assertEqual((State.FREE, None, "planned"), (after.state, after.lease, after.reason))

    def test_a_boots_lease_ends_with_the_boot(self):
        after = self.allot(holder(state=State.BOOTING)).records["guest"]
        self.assertEqual((None, "the policy has not asked for one"), (after.lease, after.reason))

    def test_the_budget_binds_that_policy_too(self):
        snapshot = pair(guest(on=1, demand=1), guest("rival", demand=3), cores={1: 4})
        records = holder(nodes=(1,), gain=1), record("rival", times_wanted=3)
        known = account(snapshot, records=records, policy=POLICIES["paper"])
        allotted = Allotted(known, rival=self.CONFINE)
        self.assert_leased(allotted, "planned", "rival")
        self.assert_released(allotted, "no cores are left for leases on node 1")


class AfterCopyTest(unittest.TestCase):
    COPYING = holder(state=State.COPYING)

    def kept(self, snapshot, before=COPYING, others=(), io=True, **options):
        known = account(snapshot, records=[before, *others], **options)
        return leases.kept_after_copy(known, before, io)

    def test_an_io_guest_that_is_now_beside_its_nic_keeps_the_lease(self):
        expected = holder(gain=0.15).but(reason=BESIDE_NIC)
        self.assertEqual(expected, self.kept(pair(guest(io=True), cores={0: 4})))

    def test_so_does_one_that_must_keep_off_a_reserved_node(self):
        self.assertEqual(KEEPS_OFF, self.kept(pair(guest(), **NODE_1_RESERVED), io=False).reason)

    def test_any_other_is_let_go_even_if_it_strayed_before(self):
        self.assertIsNone(self.kept(pair(guest()), io=False))
        self.assertIsNone(self.kept(pair(stray()), io=False))

    def test_an_idle_or_ended_guest_is_let_go(self):
        self.assertIsNone(self.kept(pair(guest(io=True, demand=0))))
        self.assertIsNone(self.kept(pair()))

    def test_only_a_lease_on_its_home_can_be_kept(self):
        for before in (self.COPYING.but(lease=None), holder(state=State.COPYING, nodes=(1,))):
            self.assertIsNone(self.kept(pair(guest(io=True)), before))

    def test_a_lease_beyond_the_budget_is_not_kept(self):
        others = [holder("other")]
        self.assertIsNotNone(self.kept(pair(guest(io=True), cores={0: 8}), others=others))
        self.assertIsNone(self.kept(pair(guest(io=True), cores={0: 7}), others=others))

    def test_another_policy_has_to_ask_for_it(self):
        self.assertIsNone(self.kept(pair(guest(io=True)), policy=POLICIES["paper"]))
