"""Which guests earn a lease, and who gets one when the budget is short."""

import unittest

from tests.hosts import guest, host
from tests.unit.decide.accounts import NOW, OPTIONS, account, record
from vnuioa_agent.decide import leases
from vnuioa_agent.decide.account import Account
from vnuioa_agent.decide.draft import Draft
from vnuioa_agent.decide.tracker import Reading, Tracker
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.plan import Action, Decision, Plan, project
from vnuioa_agent.model.record import Lease, Move, State
from vnuioa_agent.model.snapshot import Kind
from vnuioa_agent.policies import POLICIES

# A guest's A_m is 1 beside its memory, and 0.5 on the other node.
PAIR = [[10, 20], [20, 10]]
EARLIER = NOW - 100
BESIDE_NIC, AT_HOME = "stays beside its NIC", "stays beside its memory"
NO_CORES = "no cores are left for leases on node 0"
NO_RAM = "the rest of its RAM would not fit on node 0"


def pair(*guests, **fields):
    return host(*guests, latency=PAIR, **fields)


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


class BidTest(unittest.TestCase):
    def test_a_busy_guest_is_leased_to_its_home(self):
        for instance, gain, reason in (
            (guest(on=1), 0.25, AT_HOME),
            (guest(io=True), 0.25, BESIDE_NIC),
        ):
            after = allot(pair(instance)).records["guest"]
            lease = Lease(tuple(instance.run_share), 4, Trigger.LEASE, NOW, gain=gain)
            self.assertEqual(
                (State.LEASED, lease, reason), (after.state, after.lease, after.reason)
            )

    def test_a_guest_with_more_vcpus_than_cores_needs_the_allowance_for_a_second_on_all(self):
        # It would lose 0.7 of each of 6 vCPUs, and its allowance is 1.5 s of its demand.
        threads = {0: {"siblings": 8, "sibling_worth": 0.3}}
        for demand, leased in ((2.81, True), (2.79, False)):
            seen = pair(guest(demand=demand, vcpus=14), nodes=threads)
            self.assertEqual(leased, "guest" in allot(seen).records)

    def test_each_refusal_says_why_and_ends_a_lease(self):
        for reason, snapshot in (
            ("it is idle", pair(guest(demand=0.019))),
            ("its home is the whole host", pair(guest(vcpus=17))),
            (NO_CORES, pair(guest(demand=3), cores={0: 2})),
            (NO_RAM, pair(guest(resident_mib={0: 96}), nodes={0: {"free_mib": 3999}})),
        ):
            allotted = allot(snapshot, records=[holder()])
            self.assertEqual({"guest": reason}, allotted.refused)
            self.assertEqual(record(reason=reason), allotted.records["guest"])

    def test_a_lease_keeps_its_age_until_its_home_changes(self):
        for home, since in ((0, EARLIER), (1, NOW)):
            lease = allot(pair(guest(on=home)), records=[holder()]).records["guest"].lease
            self.assertEqual(((home,), since), (lease.nodes, lease.since))

    def test_until_there_are_rates_nothing_changes(self):
        known = just_started(pair(guest(demand=0), guest("free")), holder())
        self.assertEqual({}, Allotted(known).changes)

    def test_a_spent_allowance_keeps_a_guest_from_a_new_lease(self):
        refused = allot(pair(guest()), repaid_at={"guest": NOW + 301}).refused
        self.assertEqual({"guest": "its waits under leases have used up its allowance"}, refused)

    def test_a_held_guest_keeps_its_lease_but_gets_no_other(self):
        for home, records, state in (
            (0, [], None),
            (0, [holder()], State.LEASED),
            (1, [holder()], State.FREE),
        ):
            known = account(pair(guest(on=home)), records=records)
            after = Allotted(known, {"guest": "it is paused"}).records.get("guest")
            self.assertEqual(state, after and after.state)

    def test_guests_that_are_not_ours_or_not_at_rest_are_left_as_they_are(self):
        self.assertEqual({}, allot(pair(guest(kind=Kind.NOVA_NUMA))).changes)
        for state in (State.STARTING, State.COPYING, State.RELEASING):
            self.assertEqual(
                {}, allot(pair(guest(demand=0)), records=[holder(state=state)]).changes
            )

    def test_the_papers_policy_gets_only_the_leases_that_it_asks_for(self):
        known = account(pair(guest(), guest("other")), policy=POLICIES["paper"])
        allotted = Allotted(known, guest=(Action.MOVE, (1,)))
        self.assertEqual({"other": "the policy has not asked for one"}, allotted.refused)
        change = allotted.changes["guest"]
        self.assertEqual(((1,), Trigger.PLAN), (change.after.lease.nodes, change.trigger))


class ShortBudgetTest(unittest.TestCase):
    def winner(self, *guests, records=()):
        """The node has the cores for one of them."""
        snapshot = pair(*guests, nodes={0: {"cpus": 4, "load": 0}})
        return list(allot(snapshot, records=records).granted)

    def test_heavy_traffic_goes_before_a_quiet_holder_and_a_required_lease_before_both(self):
        quiet, heavy = guest(demand=3), guest("heavy", demand=3, io_per_s=300_000)
        self.assertEqual(["heavy"], self.winner(quiet, heavy, records=[holder()]))
        self.assertEqual(
            ["required"], self.winner(heavy, guest("required", demand=3, required=True))
        )

    def test_a_holder_keeps_its_lease_from_its_equal_but_not_from_one_worth_clearly_more(self):
        for io_per_s, expected in ((103_000, "guest"), (130_000, "other")):
            guests = guest(demand=3, io_per_s=100_000), guest("other", demand=3, io_per_s=io_per_s)
            self.assertEqual([expected], self.winner(*guests, records=[holder()]))

    def contest(self, short, **rival):
        """A holder and a boot or a copy on node 0, which has the cores for only one of them."""
        guests = guest(demand=3, **rival), guest("short", on=1, demand=3)
        records = allot(pair(*guests, nodes={0: {"cpus": 4}}), records=[holder(), short]).records
        return records["guest"], records["short"]

    def test_a_boot_or_a_copy_takes_a_quiet_guests_cores_and_gives_way_to_heavy_traffic(self):
        move = Move((0,), (0,), Trigger.PLAN, "it pays", NOW)
        booting = Lease((0,), 4, Trigger.BOOT, NOW, NOW + 60, gain=0.25)
        for short, state in (
            (record("short", state=State.BOOTING, lease=booting), State.FREE),
            (holder("short", State.COPYING, gain=0.25).but(move=move), State.QUEUED),
        ):
            quiet, kept = self.contest(short)
            self.assertEqual((None, NO_CORES, short), (quiet.lease, quiet.reason, kept))
            heavy, dropped = self.contest(short, io_per_s=300_000)
            self.assertIsNotNone(heavy.lease)
            expected = short.but(state=state, lease=None, reason=NO_CORES, gave_way_at=NOW)
            self.assertEqual(expected, dropped)

    def test_room_is_made_for_a_copy_before_it_begins(self):
        queued = record("short", state=State.QUEUED, move=Move((0,), (0,), Trigger.PLAN, "", NOW))
        for short, rival, keeps in (
            (queued, {}, False),
            (queued, {"io_per_s": 300_000}, True),
            (queued.but(gave_way_at=NOW), {}, True),
        ):
            other, after = self.contest(short, **rival)
            self.assertEqual((keeps, short), (bool(other.lease), after))

    def test_a_boot_that_pins_its_ram_gives_way_to_nobody(self):
        pinning = record("short", state=State.BOOTING, lease=Lease((0,), 4, Trigger.BOOT, NOW))
        heavy, kept = self.contest(pinning, io_per_s=300_000)
        self.assertEqual((None, pinning), (heavy.lease, kept))

    def test_the_best_short_lease_on_a_node_may_exceed_its_budget_and_no_second_one(self):
        boots = [
            record(
                name, state=State.BOOTING, lease=Lease((0,), 20, Trigger.BOOT, NOW, NOW + 9, gain)
            )
            for name, gain in (("worse", 0.1), ("better", 0.2))
        ]
        self.assertEqual(["worse"], list(allot(pair(), records=boots).changes))
