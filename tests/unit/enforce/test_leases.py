"""The rules of leases, with the real agent over a simulated host."""

import unittest
from unittest import mock

from tests.unit.enforce.test_boots import FUNCTION
from tests.unit.simulated import PINNED, SLOW_COPY, TRAFFIC, SimulatedTestCase
from vnuioa_agent.model.errors import Unavailable
from vnuioa_agent.model.record import Record, State
from vnuioa_agent.privsep.guests import GuestControl
from vnuioa_agent.reporting.metrics import Metrics
from vnuioa_agent.sampler.waits import WaitMeter
from vnuioa_agent.state.records import Records
from vnuioa_agent.state.switches import Switches
from vnuioa_demo.guest import nova_xml

NIC_NODE = range(4)
QUOTA = "<cputune><period>100000</period><quota>{}</quota></cputune>"


class LeaseTestCase(SimulatedTestCase):
    def leased(self, *guests):
        return [guest.domain.name for guest in guests if self.lease(guest)]

    def leased_guest(self, conf="", **how):
        guest = self.boot(0, **{"io": TRAFFIC, "demand": 2, **how})
        self.start(conf=conf)
        self.wait(10)
        self.assertEqual([0], self.lease(guest))
        return guest

    def released_as_it_is_confined(self, guest):
        confine = GuestControl.confine

        def overtaken(control, name, cpus):
            self.agent.controller.leases.release(self.record(guest), "overtaken")
            confine(control, name, cpus)

        return mock.patch.object(GuestControl, "confine", overtaken)

    def starve(self, guest):
        """Return the seconds until it is let go."""
        hog = self.host.start_hog(NIC_NODE, 8)
        taken_s = self.wait_until(lambda: not self.lease(guest), 30)
        self.host.stop_hog(hog)
        return taken_s


class BudgetTest(LeaseTestCase):
    def io_guests(self, *demands):
        return [
            self.boot(0, f"io-{n}", demand, TRAFFIC * (4 - n / 2) * demand, vcpus=1)
            for n, demand in enumerate(demands)
        ]

    def settle(self):
        self.start(conf="[scoring]\nmin_gain = 0.9\noverload = 1\n")  # So that no home changes.
        self.cycles(4)

    def test_guests_are_lent_what_they_use_and_not_a_core_for_each_vcpu(self):
        guests = self.io_guests(*[0.2] * 7)
        self.settle()
        self.assertEqual(7, len(self.leased(*guests)))

    def test_a_guest_that_nova_binds_to_the_cores_takes_its_share_from_the_cheapest(self):
        guests = self.io_guests(1, 1, 1)
        self.settle()
        self.boot(0, "bound", 0, vcpus=3, xml=PINNED.format(0))
        self.cycles(1)
        self.assertEqual(["io-0"], self.leased(*guests))

    def leased_with_bursts_at(self, *seconds):
        """Each guest takes most of the node for that second of each minute."""
        guests = [self.boot(0, f"guest-{n}", 0.05, vcpus=3) for n in range(len(seconds))]
        self.start(smoothing_s=60)
        for now in range(130):
            for guest, second in zip(guests, seconds, strict=True):
                guest.cpu_demand = 3 if now % 60 == second else 0.05
            self.wait(1)
        return len(self.leased(*guests))

    def test_guests_that_burst_in_the_same_second_are_not_leased_together(self):
        self.assertEqual(1, self.leased_with_bursts_at(3, 3))

    def test_a_few_slow_wake_ups_in_idle_seconds_end_no_lease(self):
        guest = self.leased_guest(demand=1, vcpus=1)
        self.wait(30)
        guest.cpu_demand, guest.other_wait = 0.01, 0.012
        self.wait(5)
        self.assertEqual([0], self.lease(guest))

    def test_guests_that_burst_in_turn_are(self):
        self.assertEqual(2, self.leased_with_bursts_at(3, 4))

    def test_untouched_ram_must_fit_the_node(self):
        guests = [
            self.host.boot(
                nova_xml(f"db-{n}", 1, 1536, {}), 0.5, TRAFFIC / (n + 1), 0, touched_mib=16
            )
            for n in range(3)
        ]
        self.settle()
        self.assertEqual(["db-0", "db-1"], self.leased(*guests))

    def test_a_guest_whose_untouched_ram_would_not_fit_is_copied_without_a_lease(self):
        self.boot(0, "large", 0, vcpus=1, mib=3072, xml=PINNED.format(0))
        guest = self.host.boot(nova_xml("db", 1, 2048, {}), 0.9, TRAFFIC, 2, touched_mib=16)
        self.start()
        self.cycles(6)
        self.assertEqual(({0: 16}, []), (guest.resident_mib(), self.lease(guest)))


class BiddingTest(LeaseTestCase):
    def test_each_busy_guest_gets_one_and_an_idle_one_none(self):
        guests = (
            self.boot(0, "busy-io", 0.5, TRAFFIC, vcpus=1),
            self.boot(0, "idle-io", 0.01, TRAFFIC, vcpus=1),
            self.boot(0, "busy", 0.9, vcpus=1),
        )
        self.start()
        self.cycles(10)
        self.assertEqual(["busy-io", "busy"], self.leased(*guests))
        guests[0].cpu_demand = 0.01
        self.cycles(3)
        self.assertEqual(["busy"], self.leased(*guests))

    def test_a_guest_that_strays_is_brought_to_its_memory_and_nothing_is_copied(self):
        guest = self.boot(1)
        self.start()
        guest.vcpu_on = [8, 9]
        self.cycles(3)
        self.assertEqual(([1], {1: 128}), (self.lease(guest), guest.resident_mib()))
        self.cycles(100)
        self.assertEqual(([1], []), (self.lease(guest), self.results))

    def test_a_lease_follows_memory_that_has_spilled(self):
        guest = self.leased_guest("[scoring]\nmin_gain = 0.9\n")
        guest.huge_page_on[8:] = [2] * 56
        self.tree.write_residence(guest)
        self.cycles(1)
        self.assertEqual([2], self.lease(guest))

    def test_policy_paper_gets_the_leases_that_it_asks_for_and_no_others(self):
        far, near = self.boot(2, "far", io=TRAFFIC), self.boot(0, "near", io=TRAFFIC)
        self.start(conf="[DEFAULT]\npolicy = paper\n")
        self.cycles(10)
        self.assertEqual(
            ([0], {2: 128}, []), (self.lease(far), far.resident_mib(), self.lease(near))
        )
        self.assertEqual([("plan", "move", "done")], self.history())


class LettingGoTest(LeaseTestCase):
    def test_a_starved_guest_is_let_go_in_two_seconds_and_that_is_told(self):
        guest = self.leased_guest()
        self.answer()
        self.assertEqual(2, self.starve(guest))
        self.wait(1)
        self.assertEqual([("starved", "release", "done")], self.history())
        last = self.document("history")["moves"][-1]
        self.assertEqual(("starved", "done"), (last["trigger"], last["status"]))
        (shown,) = self.document("status")["instances"]
        self.assertEqual(([0], [], "free"), (shown["home"], shown["lease"], shown["state"]))
        self.assertAlmostEqual(2 * (1 - 4 / 9 / 2), shown["leased_wait_s"], 2)
        self.assertRegex(self.command("status")[1], r"guest +\| free +\| - +\| 1.6 s")
        self.assertIn(
            "has waited 1.6 s while leased", " ".join(self.command("explain", "guest")[1].split())
        )
        served = Metrics(self.api.status).registry.get_sample_value
        waited_s = served("vnuioa_instance_leased_wait_seconds_total", {"uuid": shown["uuid"]})
        self.assertEqual(shown["leased_wait_s"], waited_s)

    def test_all_are_let_go_at_once(self):
        guests = [self.boot(0, f"io-{n}", 0.7, TRAFFIC, vcpus=1) for n in range(4)]
        self.start()
        self.wait(10)
        self.assertEqual(4, len(self.leased(*guests)))
        self.host.start_hog(NIC_NODE, 8)
        self.wait(2)
        self.assertEqual([], self.leased(*guests))

    def test_the_cheapest_gives_way_first_and_no_more_than_are_needed(self):
        heavy, quiet = self.boot(0, "heavy", 0.5, 250_000), self.boot(0, "quiet", 0.9, vcpus=1)
        other = self.boot(0, "other", 0.5, TRAFFIC)
        self.start()
        self.wait(41)
        self.assertEqual(["heavy", "quiet", "other"], self.leased(heavy, quiet, other))
        heavy.cpu_demand = other.cpu_demand = 1.8
        self.wait(3)
        self.assertEqual(["heavy", "other"], self.leased(heavy, quiet, other))
        reason = self.record(quiet).reason
        self.assertEqual("its CPUs were full, and others there came first", reason)

    def test_brief_waits_cost_nothing_until_they_have_used_up_the_allowance(self):
        guest, waited_s = self.leased_guest(), 0
        while self.lease(guest):
            for guest.other_wait in (0.25, 0):
                self.wait(1)
            waited_s += 0.25
        self.assertEqual(
            (1.75, "its waits have used up its allowance"), (waited_s, self.record(guest).reason)
        )
        self.assertLessEqual(self.wait_until(lambda: self.lease(guest), 60), 50)

    def test_the_host_has_a_tenth_of_its_guests_allowances(self):
        guest, host = self.leased_guest(), self.agent.controller.host
        guest.other_wait = 0.05
        self.wait(10)
        owed_s = [host.repaid_at[who] - host.now() for who in (guest.domain.uuid, "host")]
        self.assertEqual([91, 600], [round(seconds) for seconds in owed_s])

    def test_on_a_saturated_host_only_what_freeing_it_would_cure_is_held_against_a_lease(self):
        guest, host = self.leased_guest(), self.agent.controller.host
        self.host.start_hog(range(4, 16), 12)
        self.host.start_hog(NIC_NODE, 2)
        self.wait(2)
        guest.other_wait = 0.05
        self.wait(8)
        self.assertEqual([0], self.lease(guest))
        self.assertLessEqual(max(host.repaid_at.values()), host.now())

    def test_a_guest_that_is_pinning_its_ram_keeps_its_lease_while_others_give_way(self):
        self.tree.write("sys/bus/pci/devices/0000:81:00.1/numa_node", 0)
        self.start()
        self.wait(10)
        xml = nova_xml("pinning", 1, 1024, {}, FUNCTION)
        pinning = self.host.boot(xml, 0.5, touched_mib=16, touch_mib_per_s=4)
        other = self.boot(0, "other", 1, TRAFFIC, vcpus=1)
        self.wait(20)
        self.assertEqual(["pinning", "other"], self.leased(pinning, other))
        for guest in (pinning, other):
            self.agent.controller.host.owe(guest.domain.uuid, 1e9)
        self.wait(10)
        self.assertEqual(["pinning"], self.leased(pinning, other))

    def test_without_the_cpus_own_counters_it_is_still_let_go_in_two_seconds(self):
        guest = self.leased_guest()
        with (
            mock.patch("vnuioa_agent.enforce.crowding.CpuCounters", side_effect=OSError),
            self.assertLogs("vnuioa_agent.enforce.crowding", "DEBUG"),
        ):
            self.assertEqual(2, self.starve(guest))
        self.assertEqual("it was losing 78% of its CPU time", self.record(guest).reason)

    def test_a_lease_gives_way_to_a_bound_neighbour_that_waits(self):
        bound = self.boot(0, "bound", 1, vcpus=4, xml=PINNED.format(0))
        guest = self.boot(0, demand=1)
        self.start()
        self.wait(41)
        self.assertEqual([0], self.lease(guest))
        bound.cpu_demand = 4
        self.assertLessEqual(self.wait_until(lambda: not self.lease(guest), 5), 2)

    def test_the_guests_of_a_calm_node_are_read_only_once_in_a_cycle(self):
        self.leased_guest()
        with mock.patch.object(
            WaitMeter, "measure", autospec=True, side_effect=WaitMeter.measure
        ) as read:
            self.wait(32)
        self.assertLessEqual(read.call_count, 5)

    def test_what_it_waits_even_without_a_lease_is_not_held_against_one(self):
        for waited_before, kept in ((0.03, True), (0, False)):
            self.doCleanups()
            self.setUp()
            guest = self.boot(0, io=TRAFFIC)
            guest.other_wait = waited_before
            self.start()
            self.wait(10)
            guest.other_wait = 0.015
            self.wait(200)
            self.assertEqual(kept, not self.record(guest).gave_way_at)

    def test_throttling_by_its_quota_is_no_starving_and_hides_none(self):
        guest = self.leased_guest(xml=QUOTA.format(50000))
        self.wait(30)
        self.assertEqual([0], self.lease(guest))
        self.assertLessEqual(self.starve(guest), 2)

    def test_a_vcpu_that_never_gets_to_run_counts_as_waiting(self):
        guest = self.leased_guest()
        guest.cpu_demand = 0
        self.host.start_hog(NIC_NODE)
        for stat in (self.tree.root / f"proc/{guest.pid}/task").glob("*/stat"):
            stat.write_text(stat.read_text().replace(") S ", ") R "))
        self.assertLessEqual(self.wait_until(lambda: not self.lease(guest), 5), 2)

    def test_another_thread_of_the_guest_counts_too(self):
        guest = self.boot(0, io=TRAFFIC)
        self.tree.write(f"sys/fs/cgroup/{guest.cgroup}/emulator/cgroup.threads", "77")
        self.tree.write("proc/77/task/77/schedstat", f"{10**9} 0 1")
        self.start()
        self.wait(10)
        self.assertEqual([0], self.lease(guest))
        self.host.start_hog(NIC_NODE, 3)
        for second in (1, 2):
            self.tree.write(
                "proc/77/task/77/schedstat", f"{10**9 + second * 10**8} {second * 5 * 10**8} 1"
            )
            self.wait(1)
        self.assertEqual([], self.lease(guest))

    def test_neither_a_pause_nor_an_unreadable_switch_nor_libvirt_delays_it(self):
        for obstacle in (
            lambda: self.command("pause"),
            lambda: self.enterContext(mock.patch.object(Switches, "paused", side_effect=OSError)),
            lambda: setattr(self.host, "domains", mock.Mock(side_effect=Unavailable("down"))),
        ):
            self.doCleanups()
            self.setUp()
            guest = self.leased_guest()
            obstacle()
            self.wait(20)
            self.assertEqual(2, self.starve(guest))

    def test_a_copy_goes_on_without_it(self):
        guest = self.boot(2, demand=2, io=TRAFFIC)
        self.start(conf=SLOW_COPY)
        self.wait_until(lambda: self.lease(guest) == [0], 40)
        self.assertLessEqual(self.starve(guest), 2)
        self.wait_until(lambda: guest.resident_mib() == {0: 128}, 40)

    def test_it_comes_back_within_seconds_of_its_home_having_room_and_not_before(self):
        guest = self.moved_guest(conf="trial = 0\n", demand=2)  # So that it cannot move again.
        hog = self.host.start_hog(NIC_NODE, 4)
        self.wait_until(lambda: not self.lease(guest), 2)
        for _ in range(25):
            self.wait(1)
            self.assertEqual([], self.lease(guest))
        self.host.stop_hog(hog)
        self.assertLessEqual(self.wait_until(lambda: self.lease(guest), 30), 20)


class FaultTest(LeaseTestCase):
    def test_a_cycle_that_raises_lets_all_go_and_is_named_until_one_works(self):
        guest = self.leased_guest()
        with (
            mock.patch.object(self.agent.sampler, "sample", side_effect=KeyError),
            self.assertLogs("vnuioa_demo", "ERROR"),
        ):
            self.wait(10)
        self.assertEqual(([], ("cycle",)), (self.lease(guest), self.agent.view().failing))
        self.assertEqual([], self.lease(self.boot(None, "newcomer")))
        self.wait(10)
        self.assertEqual(([0], ()), (self.lease(guest), self.agent.view().failing))

    def test_a_cycle_that_hangs_lets_all_go(self):
        guest = self.leased_guest()
        for seconds, lease in ((45, [0]), (10, [])):
            self.host.run(seconds)
            self.agent.controller.lease_watch.check()
            self.assertEqual(lease, self.lease(guest))
        self.assertEqual(("cycle",), self.agent.view().failing)

    def test_an_agent_that_starts_without_libvirt_lets_all_go(self):
        guest = self.leased_guest()
        with mock.patch.object(self.host, "domains", side_effect=Unavailable("down")):
            self.start()
        self.assertEqual([], self.lease(guest))
        self.assertRaisesRegex(Unavailable, "failing: libvirt", self.agent.view)

    def test_a_guest_that_cannot_be_watched_is_let_go_and_the_others_are_not(self):
        other = self.boot(0, "other", io=TRAFFIC)
        guest = self.leased_guest(demand=1)
        for path in (self.tree.root / f"proc/{guest.pid}/task").glob("*/schedstat"):
            path.write_text("nonsense")
        self.host.clock.sleep(10)
        self.agent.controller.lease_watch.check()
        self.assertEqual(["other"], self.leased(guest, other))

    def test_a_release_that_fails_is_named_once_and_retried_and_stops_no_move(self):
        guest, release = self.leased_guest(demand=1), GuestControl.release
        far = self.boot(2, "far", io=TRAFFIC)

        def failing(control, name):
            if name == "guest":
                raise OSError("busy")
            return release(control, name)

        with (
            mock.patch.object(GuestControl, "release", failing),
            self.assertLogs("vnuioa_agent.enforce.leases", "WARNING") as logs,
        ):
            guest.cpu_demand = 0
            self.wait(90)
        self.assertEqual((1, ("release",)), (len(logs.output), self.agent.view().failing))
        self.assertEqual(([0], {0: 128}), (self.lease(guest), far.resident_mib()))
        self.wait(1)
        self.assertEqual(([], ()), (self.lease(guest), self.agent.view().failing))

    def test_a_release_that_overtakes_a_lease_wins(self):
        guest = self.boot(0, io=TRAFFIC)
        self.start()
        with self.released_as_it_is_confined(guest):
            self.cycles(1)
        self.assertEqual(([], "free"), (self.lease(guest), self.record(guest).state))


class PeriodTest(LeaseTestCase):
    def test_a_trials_new_period_forgets_debts_and_cooldowns_but_the_same_one_does_not(self):
        guest, controller = self.moved_guest(), self.agent.controller
        period = (now := self.host.clock.epoch_s() + 1, now + 7200)
        for remembered in (False, True):
            controller.host.owe(guest.domain.uuid, 1)
            controller.keep_within(period)
            self.assertEqual(remembered, guest.domain.uuid in controller.host.repaid_at)
            self.assertEqual((), self.record(guest).moved_at)

    def test_no_copy_begins_that_would_outlast_its_period(self):
        guest = self.boot(2, io=TRAFFIC)
        self.start()
        now = self.host.clock.epoch_s()
        for end, mib in ((now + 45, {2: 128}), (now + 600, {0: 128})):
            self.agent.controller.keep_within((now, end))
            self.wait(80)
            self.assertEqual(mib, guest.resident_mib())


class RuleTest(unittest.TestCase):
    def test_a_record_changes_only_by_the_table_and_from_what_it_is_now(self):
        records, blank = Records(), Record("uuid", "name")
        self.assertRaises(ValueError, records.replace, blank, blank.but(state=State.COPYING))
        self.assertTrue(records.replace(blank, blank.found_confined()))
        self.assertFalse(records.replace(blank, blank.but(state=State.QUEUED)))
        self.assertRaises(ValueError, records.replace, blank.found_confined(), blank)


class UnexpectedFaultTest(LeaseTestCase):
    def failing_for_one(self, method):
        """Have a method raise what no code expects, for the guest that is named `odd`."""
        original = getattr(GuestControl, method)

        def call(control, name, *args):
            return {}[name] if name == "odd" else original(control, name, *args)

        return mock.patch.object(GuestControl, method, call)

    def test_in_one_guests_move_it_ends_that_move_and_no_other(self):
        for method in ("stray_spans", "confine", "move"):
            self.setUp()
            odd, sound = self.boot(2, "odd", 1.2, TRAFFIC), self.boot(2, "sound", 1, TRAFFIC)
            self.start()
            with self.failing_for_one(method):
                self.cycles(4)
            self.assertEqual(({0: 128}, False), (sound.resident_mib(), self.lease(odd) == [0]))
            details = "".join(result.detail for result in self.results)
            # A guest that cannot be confined is copied without a lease.
            self.assertEqual(method != "confine", "odd" in details)

    def test_in_one_guests_release_it_keeps_no_other_confined(self):
        guests = [self.boot(0, name, io=TRAFFIC) for name in ("odd", "sound")]
        self.start()
        self.cycles(1)
        with self.failing_for_one("release"):
            self.agent.stop()
        self.assertEqual(["odd"], self.leased(*guests))

    def test_a_release_that_overtakes_the_lease_of_a_copy_wins(self):
        guest = self.boot(2, io=TRAFFIC)
        self.start()
        with self.released_as_it_is_confined(guest):
            self.wait_until(lambda: self.results, 40)
        self.assertEqual([], self.lease(guest))
