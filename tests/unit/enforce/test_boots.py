"""Placing guests as they start, with the real agent over a simulated host."""

import collections
from unittest import mock

from tests.unit.simulated import ALL_CPUS, IO_FLAVOR, NIC_CPUS, PINNED, TRAFFIC, SimulatedTestCase
from vnuioa_demo.guest import nova_xml

FUNCTION = """
    <devices><interface type="hostdev"><source>
      <address type="pci" domain="0x0000" bus="0x81" slot="0x00" function="0x1"/>
    </source></interface></devices>"""
SRIOV_NODE = 2


class BootTest(SimulatedTestCase):
    def setUp(self):
        super().setUp()
        self.tree.write("sys/bus/pci/devices/0000:81:00.1/numa_node", SRIOV_NODE)
        self.boot(3, "first", demand=0.1)

    def running(self, **how):
        self.start(**how)
        self.cycles(3)

    def test_an_io_guest_starts_beside_its_nic_and_is_never_copied(self):
        self.running()
        guest = self.boot(None, io=TRAFFIC, specs=IO_FLAVOR)
        self.cycles(10)
        self.assertEqual((NIC_CPUS, {0: 128}), (self.tree.cpuset(guest), guest.resident_mib()))
        self.assertEqual([("boot", "move", "done")], self.history())

    def test_before_the_load_is_known_only_a_guest_that_pins_its_ram_is_placed(self):
        self.host.start_hog(NIC_CPUS)
        self.start()
        floating = self.boot(None, "floating", io=TRAFFIC, specs=IO_FLAVOR)
        pinning = self.boot(None, "pinning", xml=FUNCTION)
        self.assertEqual(([], [SRIOV_NODE]), (self.lease(floating), self.lease(pinning)))

    def test_a_quiet_guest_leaves_the_nics_node_free_and_moves_there_if_it_turns_to_io(self):
        self.running()
        guest = self.boot(None, io=TRAFFIC)
        self.assertEqual({1: 128}, guest.resident_mib())
        self.cycles(7)
        self.assertEqual({0: 128}, guest.resident_mib())

    def test_boots_that_no_sample_shows_yet_count_for_load(self):
        self.running()
        guests = [self.boot(None, f"guest-{n}", demand=0, specs=IO_FLAVOR) for n in range(2)]
        self.cycles(1)
        guests += [self.boot(None, f"guest-{n}", demand=0, specs=IO_FLAVOR) for n in (2, 3)]
        self.assertEqual([[0], [0], [0], [1]], [self.host.nodes_of(guest) for guest in guests])

    def test_boots_that_no_sample_shows_yet_count_for_memory(self):
        self.running()
        guests = [self.boot(None, f"guest-{n}", mib=2048, specs=IO_FLAVOR) for n in range(2)]
        self.assertEqual([{0: 2048}, {1: 2048}], [guest.resident_mib() for guest in guests])

    def test_a_move_that_no_sample_shows_yet_counts(self):
        self.boot(2, "moved", demand=2.5, vcpus=4, io=TRAFFIC)
        self.running()
        self.assertEqual([("moved", "done")], self.outcomes())
        self.assertEqual({1: 128}, self.boot(None, specs=IO_FLAVOR).resident_mib())

    def test_a_hard_reboot_does_not_find_its_own_last_run_in_the_way(self):
        self.running()
        for _ in range(2):
            guest = self.boot(None, demand=2.9, vcpus=4, mib=2048, specs=IO_FLAVOR)
            self.assertEqual({0: 2048}, guest.resident_mib())
            self.cycles(3)
            self.host.destroy(guest)

    def test_a_hard_reboot_keeps_a_node_too_full_for_a_new_guest_unless_it_is_overloaded(self):
        pinned = self.boot(SRIOV_NODE, "pinned", demand=0, vcpus=4, xml=PINNED.format(SRIOV_NODE))
        self.running()
        guest, kept = self.boot(None, demand=0.05, xml=FUNCTION), []
        for pinned.cpu_demand in (2.9, 3.6):
            self.cycles(3)
            self.host.destroy(guest)
            self.cycles(1)
            guest = self.boot(None, demand=0.05, xml=FUNCTION)
            kept.append(guest.resident_mib() == {SRIOV_NODE: 128})
        self.assertEqual([True, False], kept)

    def test_a_guest_that_reboots_before_any_sample_keeps_its_node_for_two_minutes(self):
        pinned = self.boot(SRIOV_NODE, "pinned", demand=0, vcpus=4, xml=PINNED.format(SRIOV_NODE))
        self.running()
        self.host.destroy(self.boot(None, demand=0.05, xml=FUNCTION))
        pinned.cpu_demand, kept = 2.9, []
        for cycles in (6, 13):
            self.cycles(cycles)
            guest = self.boot(None, demand=0.05, xml=FUNCTION)
            kept.append(guest.resident_mib() == {SRIOV_NODE: 128})
            self.host.destroy(guest)
        self.assertEqual([True, False], kept)

    def test_an_sriov_guest_gets_its_functions_node_even_if_floating_guests_must_give_way(self):
        floating = self.boot(SRIOV_NODE, "floating", demand=2.9, vcpus=4)
        self.running()
        guest = self.boot(None, xml=FUNCTION)
        self.cycles(6)
        self.assertEqual(({2: 128}, [2]), (guest.resident_mib(), self.host.nodes_of(guest)))
        self.assertNotIn(2, self.host.nodes_of(floating))

    def test_it_gets_the_nearest_node_if_pinned_guests_fill_that_one(self):
        self.boot(SRIOV_NODE, "pinned", demand=2.9, vcpus=4, xml=PINNED.format(SRIOV_NODE))
        self.running()
        self.assertEqual({1: 128}, self.boot(None, xml=FUNCTION).resident_mib())
        self.cycles(1)
        self.assertIn("no room on node 2", self.results[0].decision.reason)

    def test_it_keeps_to_the_domains_own_cpuset(self):
        self.running()
        xml = nova_xml("guest", 2, 128, IO_FLAVOR).replace("<vcpu>", '<vcpu cpuset="3,5-6,8-11">')
        self.assertEqual({5, 6}, self.tree.cpuset(self.host.boot(xml, 1)))

    def test_what_is_not_ours_or_has_no_room_starts_as_it_would_without_us(self):
        self.running(conf="[guests]\nexclude_instances = listed\n")
        for guest in (
            self.boot(None, "pinned", xml=PINNED.format(1)),
            self.boot(None, "off", specs={"vnuioa:locality": "off"}),
            self.boot(None, "listed"),
            self.boot(None, "wide", vcpus=14, demand=0),
            self.boot(None, "large", mib=4000),
        ):
            self.assertEqual(set(), self.tree.cpuset(guest), guest.domain.name)

    def test_observe_mode_places_nothing(self):
        self.running(mode="observe")
        self.assertEqual(set(), self.tree.cpuset(self.boot(None, specs=IO_FLAVOR)))

    def test_a_lost_race_is_told_and_the_guest_is_not_held_away_from_its_memory(self):
        self.running()
        guest = self.boot(0, xml=FUNCTION)
        self.agent.controller.boot_placer.starting("guest", True)
        with self.assertLogs("vnuioa_agent", "WARNING") as logs:
            self.cycles(1)
        self.assertIn("race with QEMU was lost, and 128 MiB", logs.output[0])
        self.assertEqual(ALL_CPUS, self.tree.cpuset(guest))

    def test_a_floating_guest_that_starts_with_its_memory_as_in_a_resume_is_let_go_quietly(self):
        self.running()
        guest = self.boot(2, specs=IO_FLAVOR)
        with self.assertNoLogs("vnuioa_agent", "WARNING"):
            self.agent.controller.boot_placer.starting("guest", True)
            self.assertEqual(set(), self.tree.cpuset(guest))
            self.cycles(1)
        self.assertEqual([], self.results)
        self.cycles(7)
        self.assertEqual({0: 128}, guest.resident_mib())

    def test_a_domain_that_never_starts_is_forgotten(self):
        self.running()
        self.tree.write_definition("stopped", nova_xml("stopped", 4, 128, IO_FLAVOR))
        control = self.agent.controller.leases.control
        with mock.patch.object(
            control, "confine_at_start", lambda *a: self.host.clock.sleep(a[-1])
        ):
            self.agent.controller.boot_placer.starting("stopped", False)
        self.assertEqual({0: 128}, self.boot(None, vcpus=4, specs=IO_FLAVOR).resident_mib())
        self.cycles(2)
        self.assertNotIn("stopped", self.leased_on_record())
        self.assertIn("guest", self.leased_on_record())


class StartTest(SimulatedTestCase):
    """libvirt tells of a domain as it is defined, and again as it has started."""

    def setUp(self):
        super().setUp()
        self.tree.write("sys/bus/pci/devices/0000:81:00.1/numa_node", SRIOV_NODE)
        self.start()
        self.answer()
        self.cycles(3)
        self.controller = self.agent.controller
        self.starting = self.controller.boot_placer.starting

    def define(self, meanwhile=lambda: None):
        """Define a domain that does not start."""

        def wait(name, cpus, seconds):
            meanwhile()
            self.host.clock.sleep(seconds)

        self.tree.write_definition("guest", nova_xml("guest", 2, 128, IO_FLAVOR))
        with (
            mock.patch.object(self.controller.leases.control, "confine_at_start", wait),
            mock.patch.object(self.controller.host, "is_blind", return_value=False),
        ):
            self.starting("guest", False)

    def entries(self, *fields):
        return [tuple(entry[f] for f in fields) for entry in self.document("history")["moves"]]

    def test_a_new_guest_is_expected_to_be_as_its_domain_says(self):
        self.tree.write("etc/nova/nova.conf", "[compute]\ncpu_shared_set = 0-9")
        self.cycles(1)
        self.boot(None, "plain", vcpus=3, mib=64, title="web-1")
        self.boot(None, "sriov", xml=FUNCTION)
        self.controller.publish_results()
        plain, sriov = (result.decision.instance for result in self.results)
        self.assertEqual(
            ("web-1", "floating", "auto", 3, 1.5, 64, 0, {0: 0.4, 1: 0.4, 2: 0.2}, {}, {0: 1}),
            (
                *(plain.display_name, plain.kind, plain.workload, plain.vcpus, plain.cpu_demand),
                *(plain.memory_mib, plain.io_per_s, plain.run_share, plain.resident_mib),
                plain.device_share,
            ),
        )
        self.assertEqual(("io", {SRIOV_NODE: 1}), (sriov.workload, sriov.device_share))
        self.assertEqual(
            [(0, 0, "")] * 2, [(r.duration_s, r.copied_mib, r.detail) for r in self.results]
        )

    def test_a_domain_is_waited_for_a_minute_and_placed_if_it_starts_later(self):
        self.define()
        self.controller.publish_results()
        fields = "status", "detail", "duration_s", "copied_mib"
        self.assertEqual([("skipped", "it did not start", 60.25, 0)], self.entries(*fields))
        self.assertEqual([], self.results)
        self.cycles(1)
        guest = self.host.boot(nova_xml("guest", 2, 128, IO_FLAVOR), 0, node=0, touched_mib=64)
        self.starting("guest", True)
        self.assertEqual([0], self.lease(guest))

    def test_a_pause_ends_the_wait(self):
        self.define(lambda: self.command("pause"))
        self.assertEqual([(0.25,)], self.entries("duration_s"))

    def test_a_domain_that_is_defined_again_meanwhile_is_placed_once(self):
        self.define(lambda: self.starting("guest", False))
        self.assertEqual([("skipped",)], self.entries("status"))

    def test_a_guest_that_was_left_unconfined_or_failed_is_not_tried_again_as_it_starts(self):
        self.tree.write("etc/nova/nova.conf", "[compute]\ncpu_shared_set = 0-14")
        self.cycles(1)
        odd = nova_xml("odd", 1, 32, {}).replace("<vcpu>", '<vcpu cpuset="15">')
        with self.assertLogs("vnuioa_agent.enforce.boots") as logs:
            self.boot(None, "wide", 0, vcpus=14, mib=32)
            self.host.boot(odd, 0)
            self.assertEqual(2, len(logs.records))
            self.starting("wide", True)
            self.assertEqual(3, len(logs.records))

    def test_one_that_could_not_be_placed_as_it_was_defined_is_as_it_starts(self):
        with self.assertLogs("vnuioa_agent.enforce.boots", "DEBUG") as logs:
            self.starting("guest", False)
        said = "guest has no definition that we can read yet"
        self.assertEqual([said], [record.getMessage() for record in logs.records])
        self.command("pause")
        guest = self.boot(0, mib=32, specs=IO_FLAVOR)
        self.starting("guest", False)
        self.command("resume")
        self.starting("guest", True)
        self.assertEqual([0], self.lease(guest))

    def test_the_race_is_lost_beyond_64_mib_and_a_twentieth_of_the_ram(self):
        for mib, touched_mib in ((128, 64), (128, 66), (2000, 100), (2000, 102)):
            xml = nova_xml("guest", 2, mib, {}, FUNCTION)
            guest = self.host.boot(xml, 0, node=0, touched_mib=touched_mib)
            self.starting("guest", True)
            self.host.destroy(guest)
        lost = "the race with QEMU was lost, and {} MiB are on other nodes"
        self.assertEqual(
            [
                ("done", ""),
                ("reverted", lost.format(66)),
                ("done", ""),
                ("reverted", lost.format(102)),
            ],
            self.entries("status", "detail"),
        )
        self.assertEqual(lost.format(102), self.record(guest).reason)


class BootLeaseTest(SimulatedTestCase):
    def setUp(self):
        super().setUp()
        self.tree.write("sys/bus/pci/devices/0000:81:00.1/numa_node", SRIOV_NODE)
        self.start()
        self.cycles(3)

    def touching(self, mib_per_s, xml="", name="guest"):
        domain = nova_xml(name, 2, 1024, IO_FLAVOR, xml)
        return self.host.boot(domain, 0.01, touched_mib=16, touch_mib_per_s=mib_per_s)

    def lease_lasts_s(self, guest):
        return self.wait_until(lambda: not self.lease(guest), 600)

    def test_it_ends_once_the_memory_is_all_there_or_has_stopped_growing(self):
        self.assertEqual(40, self.lease_lasts_s(self.touching(30, name="fills")))
        self.assertEqual(20, self.lease_lasts_s(self.touching(0, name="stops")))

    def test_it_lasts_two_minutes_at_most(self):
        self.assertEqual(120, self.lease_lasts_s(self.touching(4)))

    def test_a_guest_that_pins_its_ram_keeps_it_until_that_is_done(self):
        guest = self.touching(4, FUNCTION)
        self.assertEqual(240, self.lease_lasts_s(guest))
        self.assertEqual([SRIOV_NODE], list(guest.resident_mib()))

    def test_guests_that_pin_their_ram_get_one_beyond_the_budget_and_others_do_not(self):
        self.agent.stop()
        self.start(conf="demand_per_vcpu = 0\n")
        self.cycles(1)
        pinning = [self.boot(None, f"pins-{n}", 0, vcpus=3, xml=FUNCTION) for n in range(2)]
        others = [self.boot(None, f"other-{n}", 0, vcpus=3) for n in range(4)]
        self.assertEqual([[2], [2]], list(map(self.lease, pinning)))
        self.assertEqual([[], [0], [1], [3]], sorted(map(self.lease, others)))

    def test_a_guest_that_pins_its_ram_needs_memory_that_is_free_and_not_cache(self):
        meminfo = "MemTotal: 4194304 kB\nMemFree: 65536 kB\nInactive(file): 4000000 kB"
        self.tree.write(f"sys/devices/system/node/node{SRIOV_NODE}/meminfo", meminfo)
        self.cycles(1)
        self.assertIn(self.lease(self.boot(None, xml=FUNCTION)), ([1], [3]))

    def test_the_guest_that_a_boot_outbids_is_released_at_once(self):
        quiet = self.boot(0, "quiet", demand=1.5)
        self.cycles(5)
        self.assertEqual([0], self.lease(quiet))
        guest = self.boot(None, vcpus=3, specs=IO_FLAVOR)
        self.assertEqual(([0], []), (self.lease(guest), self.lease(quiet)))
        self.answer()
        self.agent.controller.publish_results()
        last = self.document("history")["moves"][-1]
        reason = "no cores are left for leases on node 0"
        self.assertEqual(
            ("quiet", "lease", reason), (last["name"], last["trigger"], last["reason"])
        )

    def test_idle_guests_do_not_all_get_one_home(self):
        guests = []
        for number in range(32):
            guests.append(self.boot(None, f"idle-{number}", 0, vcpus=1, mib=4, specs=IO_FLAVOR))
            self.cycles(13 if number % 4 == 3 else 0)
        homes = collections.Counter(node for guest in guests for node in guest.resident_mib())
        self.assertLessEqual(max(homes.values()), 10)
        self.assertEqual([], list(filter(self.lease, guests)))

    def test_untouched_ram_keeps_homes_apart_long_after_the_boot(self):
        guests = []
        for number in range(5):
            guests.append(self.touching(0, name=f"guest-{number}"))
            self.cycles(14)
        homes = collections.Counter(node for guest in guests for node in guest.resident_mib())
        self.assertEqual(3, homes[0])
