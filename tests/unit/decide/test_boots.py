"""Where a starting guest is leased, and when that lease has served."""

import unittest

from tests.hosts import guest, host
from tests.unit.decide.accounts import NOW, account, record
from vnuioa_agent.decide import boots
from vnuioa_agent.model.flavor import Workload
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.record import HomeClaim, Lease, Move, Record, RollbackWindow, State
from vnuioa_agent.model.snapshot import Kind
from vnuioa_demo.host import TWO_SOCKETS

BESIDE_NIC, AWAY = (0,), (1,)


def pair(*guests, nodes=None, **fields):
    """Return a host whose two nodes have 10000 MiB, of which 500 are to be kept free."""
    sizes = {
        n: {"memory_mib": 10_000, "free_mib": 9000, **(nodes or {}).get(n, {})} for n in (0, 1)
    }
    return host(*guests, nodes=sizes, latency=TWO_SOCKETS, **fields)


def idle(name, on=1, memory_mib=100, **fields):
    return guest(name, on=on, demand=0, memory_mib=memory_mib, resident_mib={on: 100}, **fields)


def booting(name, node=1, vcpus=4, memory_mib=100, since=NOW):
    lease, claim = (
        Lease((node,), vcpus, Trigger.BOOT, since),
        HomeClaim((node,), NOW, 0, memory_mib),
    )
    return record(name, state=State.BOOTING, lease=lease, claim=claim)


def decide(known, cpus=(16, 16), **fields):
    new = guest("new", demand=1, vcpus=4, memory_mib=1000, resident_mib={}, **fields)
    return boots.place(known, new, dict(enumerate(cpus)), nic_nodes=[0])


def place(snapshot, records=(), **fields):
    return decide(account(snapshot, records=records), **fields).outcome.cpu_nodes


class PlaceTest(unittest.TestCase):
    def test_an_io_guest_starts_beside_the_nic_and_any_other_away_from_it(self):
        self.assertEqual(BESIDE_NIC, place(pair(), workload=Workload.IO))
        self.assertEqual(AWAY, place(pair()))

    def test_after_a_hard_reboot_it_returns_to_its_node_unless_another_scores_better(self):
        for node, workload, expected in ((0, Workload.CPU, (0,)), (1, Workload.IO, (0,))):
            last = record("new", claim=HomeClaim((node,), NOW))
            self.assertEqual(expected, place(pair(), [last], workload=workload))

    def test_it_must_be_allowed_a_cpu_for_each_vcpu_there(self):
        self.assertEqual(AWAY, place(pair(), cpus=(16, 4)))
        self.assertEqual(BESIDE_NIC, place(pair(), cpus=(16, 3)))

    def test_all_its_ram_must_fit(self):
        self.assertEqual(AWAY, place(pair(nodes={1: {"free_mib": 1500}})))
        self.assertEqual(BESIDE_NIC, place(pair(nodes={1: {"free_mib": 1499}})))

    def test_guests_that_start_together_share_the_cores(self):
        self.assertEqual(AWAY, place(pair(cores={1: 8}), [booting("other")]))
        self.assertEqual(BESIDE_NIC, place(pair(cores={1: 7}), [booting("other")]))

    def test_it_starts_free_if_others_have_all_the_cores(self):
        known = account(pair(cores={0: 4, 1: 4}), records=[booting("a", 0), booting("b", 1)])
        decision = decide(known)
        self.assertEqual((), decision.outcome.cpu_nodes)
        self.assertEqual("other guests have all the cores for leases", decision.reason)


class PassthroughTest(unittest.TestCase):
    def place(self, snapshot, records=()):
        return place(snapshot, records, kind=Kind.PASSTHROUGH)

    def test_it_gets_a_lease_beyond_the_budget(self):
        self.assertEqual(AWAY, self.place(pair(cores={1: 4}), [booting("other")]))

    def test_it_does_not_avoid_a_crowded_node(self):
        self.assertEqual(AWAY, self.place(pair(idle("a", vcpus=16), idle("b", vcpus=16))))

    def test_it_prefers_a_node_where_no_cache_has_to_be_dropped(self):
        self.assertEqual(AWAY, self.place(pair(cache_mib={1: 7500})))
        self.assertEqual(BESIDE_NIC, self.place(pair(cache_mib={1: 7501})))

    def test_cache_counts_as_free_if_every_node_is_full_of_it(self):
        self.assertEqual(AWAY, self.place(pair(cache_mib={0: 9000, 1: 9000})))

    def test_for_a_floating_guest_cache_always_counts_as_free(self):
        self.assertEqual(AWAY, place(pair(cache_mib={1: 9000})))


class CrowdingTest(unittest.TestCase):
    """The new guest has 4 vCPUs and 1000 MiB, and goes to node 1 unless that is crowded."""

    def assert_most(self, most, placed):
        self.assertEqual((AWAY, BESIDE_NIC), (placed(most), placed(most + 1)))

    def test_a_node_takes_three_vcpus_for_two_cpus_however_idle_they_are(self):
        self.assert_most(4, lambda n: place(pair(idle("a", vcpus=16), idle("b", vcpus=n))))

    def test_on_an_oversubscribed_host_it_takes_half_a_vcpu_for_each_cpu_above_the_mean(self):
        # With 16 vCPUs on node 0 and 32 on node 1, the mean is 1.5 and node 1 has 2.
        both = idle("a", on=0, vcpus=16), idle("b", vcpus=16)
        self.assert_most(12, lambda n: place(pair(*both, idle("c", vcpus=n))))

    def test_a_wide_guest_counts_on_each_node_by_its_share(self):
        wide = idle("wide", vcpus=20, memory_mib=2000)
        self.assert_most(12, lambda n: place(pair(wide, idle("b", vcpus=n))))
        self.assert_most(7500, lambda mib: place(pair(wide, idle("b", memory_mib=mib))))

    def test_of_novas_numa_guests_only_vcpus_on_shared_cpus_count(self):
        others = idle("a", vcpus=16), idle("pinned", vcpus=8, kind=Kind.NOVA_NUMA)

        def placed(vcpus):
            return place(pair(*others, idle("b", kind=Kind.NOVA_NUMA, bound_vcpus={1: vcpus})))

        self.assert_most(4, placed)

    def test_a_guest_that_no_sample_shows_yet_counts(self):
        wide, large = pair(idle("a", vcpus=16)), pair(idle("a", memory_mib=8000))
        self.assert_most(4, lambda n: place(wide, [booting("b", vcpus=n)]))
        self.assert_most(500, lambda mib: place(large, [booting("b", memory_mib=mib)]))

    def test_untouched_ram_may_fill_a_node_but_for_what_is_kept_free(self):
        self.assert_most(8500, lambda mib: place(pair(idle("a", memory_mib=mib))))

    def test_a_node_is_not_filled_more_than_half_above_the_hosts_mean(self):
        # 6000 MiB fill 60% of node 1, and 10% of the host.
        nodes = {0: {"memory_mib": 50_000}}
        self.assert_most(5000, lambda mib: place(pair(idle("a", memory_mib=mib), nodes=nodes)))

    def test_on_an_overcommitted_host_it_goes_where_it_stays_within_the_mean(self):
        other = idle("a", on=0, memory_mib=11_000)
        self.assert_most(11_999, lambda mib: place(pair(other, idle("b", memory_mib=mib))))


class HardRebootTest(unittest.TestCase):
    """Node 1 is too busy for a new guest, but not overloaded."""

    def test_a_guest_may_return_to_the_node_that_it_still_claims(self):
        for until, nodes in ((NOW, AWAY), (NOW - 1, BESIDE_NIC)):
            claimant = record("new", claim=HomeClaim(AWAY, until))
            self.assertEqual(nodes, place(pair(load={1: 0.78}), [claimant]))

    def test_it_may_return_to_where_it_was_last_seen_unless_it_was_resized(self):
        for vcpus, nodes in ((4, AWAY), (2, BESIDE_NIC)):
            seen = (pair(idle("new", on, vcpus=vcpus), load={1: 0.78}) for on in (0, 0, 1))
            self.assertEqual(nodes, decide(account(*seen, running=())).outcome.cpu_nodes)

    def test_it_may_return_to_a_crowded_node(self):
        crowded = pair(idle("a", vcpus=16), idle("b", vcpus=16))
        self.assertEqual(AWAY, place(crowded, [record("new", claim=HomeClaim(AWAY, NOW))]))


class StartingTest(unittest.TestCase):
    def starting(self, before, **fields):
        return boots.starting(account(pair(), records=[before]), decide(account(pair()), **fields))

    def test_it_has_a_lease_and_a_claim_for_two_minutes(self):
        expected = Record(
            "new",
            name="",
            state=State.STARTING,
            reason="starts with its vCPUs and its memory together",
            lease=Lease(AWAY, 4, Trigger.BOOT, NOW, until=NOW + 120, gain=0.26),
            claim=HomeClaim(AWAY, NOW + 120, cpus=1, memory_mib=1000),
        )
        self.assertEqual(expected, self.starting(Record("new", "its old name")))

    def test_a_passthrough_guests_lease_has_no_deadline(self):
        self.assertIsNone(self.starting(record("new"), kind=Kind.PASSTHROUGH).lease.until)

    def test_its_last_runs_move_and_trial_are_forgotten_but_not_its_cooldown(self):
        for move in (Move(AWAY, AWAY, Trigger.PLAN, "", NOW), None):
            after = self.starting(
                record("new", move=move, window=RollbackWindow(AWAY, {}), moved_at=(NOW,))
            )
            self.assertEqual((None, None, (NOW,)), (after.move, after.window, after.moved_at))


class BootedTest(unittest.TestCase):
    def booted(self, *sizes_mib, age_s=60, kind=Kind.FLOATING):
        """The guest has 1000 MiB, and the samples are 10 s apart."""
        seen = (pair(guest(kind=kind, memory_mib=1000, resident_mib={0: m})) for m in sizes_mib)
        return boots.has_booted(account(*seen), booting("guest", since=NOW - age_s))

    def test_a_guest_has_booted_once_it_has_touched_95_percent_of_its_ram(self):
        for kind in (Kind.FLOATING, Kind.PASSTHROUGH):
            self.assertTrue(self.booted(0, 0, 950, kind=kind))
            self.assertFalse(self.booted(0, 0, 949, kind=kind))

    def test_or_once_it_grows_by_less_than_1_percent_in_a_sample(self):
        self.assertTrue(self.booted(0, 100, 500, 509))
        self.assertFalse(self.booted(0, 600, 500, 510))
        self.assertFalse(self.booted(500, 510))

    def test_it_has_not_stopped_growing_while_nova_keeps_it_paused(self):
        def booted(*paused):
            seen = (pair(guest(memory_mib=1000, resident_mib={0: 50}, paused=p)) for p in paused)
            return boots.has_booted(account(*seen), booting("guest", since=NOW - 60))

        self.assertFalse(booted(True, True, True))
        self.assertFalse(booted(True, True, False))
        self.assertTrue(booted(True, False, False))

    def test_samples_from_before_its_start_do_not_count(self):
        self.assertTrue(self.booted(500, 500, age_s=11))
        self.assertFalse(self.booted(500, 500, age_s=10))
        self.assertFalse(self.booted(1000, 1000, age_s=0))

    def test_a_passthrough_guest_has_two_minutes_to_begin_and_then_as_long_as_it_grows(self):
        self.assertFalse(self.booted(10, 10, age_s=119, kind=Kind.PASSTHROUGH))
        self.assertTrue(self.booted(10, 10, age_s=120, kind=Kind.PASSTHROUGH))
        self.assertFalse(self.booted(10, 20, age_s=600, kind=Kind.PASSTHROUGH))
