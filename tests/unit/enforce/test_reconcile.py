"""Following Nova, the host and the operator's lists, with guests that are already confined."""

import dataclasses
from unittest import mock
from xml.etree import ElementTree

from tests import support
from tests.unit.simulated import ALL_CPUS, NIC_CPUS, PINNED, TRAFFIC, SimulatedTestCase
from vnuioa_agent.host.domain import parse_domain
from vnuioa_agent.host.scope import Scope, Selection
from vnuioa_agent.model.errors import Unavailable
from vnuioa_agent.model.snapshot import Kind
from vnuioa_agent.sampler.guest import GuestMeter
from vnuioa_demo.guest import nova_xml

KEEP = "[moves]\nrelease_on_stop = false\n"


class NovaTest(SimulatedTestCase):
    def nova_conf(self, shared, dedicated=""):
        text = f"[compute]\ncpu_shared_set = {shared}\ncpu_dedicated_set = {dedicated}"
        self.tree.write("etc/nova/nova.conf", text)

    def test_a_confined_guest_follows_cpu_shared_set_and_never_gets_a_dedicated_cpu(self):
        guest = self.moved_guest()
        for shared, dedicated, expected in (
            ("1-15", "0", {1, 2, 3}),
            ("0-15", "", NIC_CPUS),
            ("3-15", "0-2", {3, 4, 5, 6, 7}),
        ):
            self.nova_conf(shared, dedicated)
            self.cycles(1)
            self.assertEqual(expected, self.tree.cpuset(guest))

    def test_a_mistake_in_nova_conf_changes_nothing_and_stops_no_release(self):
        self.nova_conf("0-14", "15")
        guest = self.moved_guest()
        self.nova_conf("0-x")
        with self.assertLogs("vnuioa_agent", "WARNING") as logs:
            self.cycles(3)
        self.assertEqual((1, NIC_CPUS), (len(logs.output), self.tree.cpuset(guest)))
        self.agent.stop()
        self.assertEqual(ALL_CPUS - {15}, self.tree.cpuset(guest))

    def test_a_guest_whose_cpus_go_offline_is_released_to_those_too(self):
        self.tree.write("sys/devices/system/cpu/present", "0-15")
        guest = self.moved_guest()
        self.tree.write("sys/devices/system/cpu/online", "3-15")
        self.command("pause")  # Or it would get a lease on the two nodes that now hold its vCPUs.
        self.cycles(1)
        self.assertEqual(ALL_CPUS, self.tree.cpuset(guest))

    def test_a_guest_that_is_pinned_by_hand_is_released_so_that_its_pins_hold(self):
        self.tree.write("sys/devices/system/cpu/isolated", "15")
        guest = self.moved_guest()
        xml = nova_xml("guest", 2, 128, {}, PINNED.format(3))
        guest.domain = dataclasses.replace(parse_domain(xml), run_id=guest.pid)
        self.tree.write_status(guest, xml)
        self.cycles(1)
        self.assertEqual(ALL_CPUS, self.tree.cpuset(guest))

    def test_a_guest_that_has_ended_is_forgotten(self):
        self.host.destroy(self.moved_guest())
        self.cycles(1)
        self.assertEqual([], self.leased_on_record())

    def test_a_live_snapshot_shows_as_a_block_job(self):
        root = ElementTree.parse(support.FIXTURES / "domains/floating.xml").getroot()
        self.assertFalse(parse_domain(ElementTree.tostring(root)).block_job)
        ElementTree.SubElement(root.find("devices/disk"), "mirror", job="copy")
        self.assertTrue(parse_domain(ElementTree.tostring(root)).block_job)


class AdoptionTest(SimulatedTestCase):
    def test_a_guest_that_is_found_confined_keeps_that_as_a_lease_without_a_break(self):
        guest = self.boot(1, vcpus=3)
        self.confine(guest, "4-7")
        self.start()
        record = self.record(guest)
        self.assertEqual(
            ((1,), 3, "it was found confined", [1]),
            (record.lease.nodes, record.lease.threads, record.reason, self.lease(guest)),
        )
        self.answer()
        self.cycles(3)
        self.assertEqual(([], [1]), (self.document("history")["moves"], self.lease(guest)))

    def test_after_a_lost_journal_an_observing_agent_releases_only_what_it_first_finds(self):
        self.start("observe")
        self.agent.stop()
        self.agent.machine.journal_file.write_text("nonsense")
        found, later = self.boot(1, "found"), self.boot(1, "later")
        self.confine(found, "4-7")
        self.start("observe")
        self.confine(later, "4-7")
        self.cycles(2)
        self.assertEqual(([], [1]), (self.lease(found), self.lease(later)))

    def test_one_that_has_only_some_of_its_nodes_cpus_is_released(self):
        guest = self.boot(1)
        self.confine(guest, "4-5")
        self.start()
        self.assertEqual(
            ([], "the CPUs that it may use have changed"),
            (self.lease(guest), self.record(guest).reason),
        )


class ReasonTest(SimulatedTestCase):
    def setUp(self):
        super().setUp()
        self.guest = self.boot(0, io=TRAFFIC)
        self.start()
        self.answer()
        self.cycles(3)

    def released(self):
        self.cycles(1)
        last = self.document("history")["moves"][-1]
        self.assertEqual(("upkeep", "release"), (last["trigger"], last["action"]))
        return last["reason"]

    def test_a_guest_that_is_opted_out(self):
        self.guest.domain = dataclasses.replace(self.guest.domain, kind=Kind.FOREIGN)
        self.assertEqual("it is opted out", self.released())

    def test_a_guest_that_is_pinned(self):
        self.guest.domain = dataclasses.replace(self.guest.domain, kind=Kind.NOVA_NUMA)
        self.assertEqual("it has been pinned", self.released())

    def test_a_guest_that_cannot_be_measured(self):
        with mock.patch.object(GuestMeter, "measure", side_effect=ValueError):
            self.assertEqual("it cannot be measured", self.released())

    def test_a_guest_that_libvirt_no_longer_lists_is_released_and_then_forgotten(self):
        with mock.patch.object(self.host, "domains", return_value=[]):
            self.agent.controller.host.owe(self.guest.domain.uuid, 1)
            self.cycles(1)
            self.assertEqual(
                ([], "it is gone"), (self.lease(self.guest), self.record(self.guest).reason)
            )
            self.cycles(1)
        state = self.agent.controller.host
        self.assertEqual(({}, set()), (state.records.all, state.repaid_at.keys() - {"host"}))

    def test_a_boots_lease_ends_with_its_agent(self):
        booting = self.boot(None, "booting")
        self.agent.controller.journal.close()
        self.start()
        self.assertEqual(
            ([], "the last agent ended"), (self.lease(booting), self.record(booting).reason)
        )


class NumadTest(SimulatedTestCase):
    def test_with_numad_running_it_releases_only_observes_and_says_why(self):
        guest = self.moved_guest(conf="[moves]\ncooldown = 0\n")
        self.tree.write("proc/77/comm", "numad")
        with self.assertLogs("vnuioa_agent", "WARNING") as logs:
            self.cycles(2)
            newcomer = self.boot(None, "newcomer", io=TRAFFIC)
            self.cycles(8)
        self.assertRegex(
            "".join(logs.output), "^[^:]*:[^:]*:Only observing: numad is running[^:]*$"
        )
        self.assertEqual((ALL_CPUS, set()), (self.tree.cpuset(guest), self.tree.cpuset(newcomer)))
        self.assertFalse(self.agent.controller.enforcing())

        (self.tree.root / "proc/77/comm").unlink()
        self.cycles(4)
        self.assertEqual(NIC_CPUS, self.tree.cpuset(newcomer))

    def test_numad_that_libvirt_runs_for_a_moment_does_not_count(self):
        guest = self.moved_guest()
        self.tree.write("proc/77/comm", "numad")
        self.cycles(1)
        self.assertEqual(NIC_CPUS, self.tree.cpuset(guest))


class RestartTest(SimulatedTestCase):
    def setUp(self):
        super().setUp()
        self.guest = self.moved_guest(conf=KEEP)
        self.agent.stop()
        self.assertEqual(NIC_CPUS, self.tree.cpuset(self.guest))

    def test_switching_to_observe_releases_our_guests_and_no_others(self):
        by_hand = self.boot(1, "by-hand")
        self.tree.write(f"sys/fs/cgroup/{by_hand.cgroup}/cpuset.cpus", "4-7")
        self.start("observe")
        self.assertEqual(ALL_CPUS, self.tree.cpuset(self.guest))
        self.assertEqual({4, 5, 6, 7}, self.tree.cpuset(by_hand))

    def test_opting_a_guest_out_releases_it_and_leaves_it_alone(self):
        other = self.boot(2, "other", io=TRAFFIC)
        self.start(conf="[moves]\ncooldown = 0\n[guests]\nexclude_instances = guest\n")
        self.cycles(5)
        self.assertEqual(
            (ALL_CPUS, NIC_CPUS), (self.tree.cpuset(self.guest), self.tree.cpuset(other))
        )

    def test_a_cooldown_outlasts_the_agent(self):
        self.start()
        self.cycles(1)
        self.assertIn("cooldown after a move", self.agent.plan.decisions[0].reason)

    def test_a_kept_lease_goes_on_unbroken(self):
        self.start()
        for _ in range(30):
            self.wait(1)
            self.assertEqual([0], self.lease(self.guest))


class SlipTest(SimulatedTestCase):
    def test_after_a_slip_in_the_lists_it_only_observes_and_says_why(self):
        guest = self.boot(2, "db", io=TRAFFIC)
        for conf, words in (
            ("[guests]\ninclude_project = staging", "use .guests. include_projects"),
            ("[guets]\nexclude_instances = db", "use .guests. exclude_instances"),
            ("[DEFAULT]\nexclude_instance = db", "use .guests. exclude_instances"),
            ("[guests]\nskip = db", "no such option"),
            ("[guests]\nexclude_instances = db  # payroll", "comment"),
            ("[guests]\nexclude_instances = db\nexclude_instances = x", "more than once"),
            ("[guests]\nexclude_flavors =\n  x\n  y", "commas"),
            ("[DEFAULT]\nhost = a\n  [guests]\n  exclude_instances = db", "indent"),
            ("[placement]\nregion_name = a\n  exclude_instances = db", "indent"),
        ):
            with self.subTest(conf):
                self.start(conf=f"{conf}\n")
                self.cycles(6)
                self.assert_untouched(guest, 2)
                status = self.agent.view().status()
                self.assertEqual("observing", status["agent"])
                self.assertRegex(status["why_observing"], words)

    def test_an_exclusion_holds_by_any_name_in_any_list_and_another_slip_stops_nothing(self):
        kept_out = [self.boot(2, f"db-{n}", io=TRAFFIC, title=f"payroll-{n}") for n in range(3)]
        other = self.boot(1, "web", io=TRAFFIC)
        lists = "exclude_instances = payroll-0\nexclude_projects = db-1, spare db-2"
        self.start(conf=f"cooldwon = 1\n[guests]\n{lists}\n")
        self.cycles(8)
        self.assertEqual([0], list(other.resident_mib()))
        for guest in kept_out:
            self.assert_untouched(guest, 2)


class UnmatchedEntryTest(SimulatedTestCase):
    def warnings(self, lists):
        with self.assertLogs("vnuioa_agent", "WARNING") as logs:
            self.start("observe", f"[guests]\n{lists}\n")
            self.cycles(3)
        return [record.getMessage() for record in logs.records if "[guests]" in record.getMessage()]

    def test_each_is_named_once_as_typed_with_its_likely_cause(self):
        uuid = self.boot(1, "instance-1", title="db-1").domain.uuid
        absent = "0B5E7C1A-0000-4000-8000-000000000000"
        for lists, words in (
            (
                f"exclude_instances = instance-1, instance-10, {absent}",
                f"'instance-10', '{absent}'",
            ),
            ("exclude_instances = DB-1", f"'DB-1'.*Nova shows.*{uuid}"),
            ("exclude_instances = spare instance-1", "'spare instance-1'.*commas"),
            ("exclude_instances = spare\n  instance-1", "spare.ninstance-1.*commas"),
            ("exclude_instances = spare;instance-1", "commas"),
            ("include_projects = staging", "include_projects.*'staging'"),
            ("exclude_flavors = instance-1", "exclude_flavors.*belongs in exclude_instances"),
        ):
            with self.subTest(lists):
                (warning,) = (w for w in self.warnings(lists) if "names no guest" in w)
                self.assertRegex(warning, words)

    def test_entries_that_match_give_no_warning(self):
        uuid = self.boot(1, "instance-1").domain.uuid
        lists = f"include_instances = {uuid.upper()},\nexclude_instances = , 'instance-1'"
        self.assertEqual([], self.warnings(lists))

    def test_nothing_is_said_until_libvirt_has_listed_the_guests(self):
        self.boot(1, "instance-1")
        with mock.patch.object(self.host, "domains", side_effect=Unavailable("it is down")):
            self.assertEqual([], self.warnings("exclude_instances = instance-1, absent"))
        with self.assertLogs("vnuioa_agent.daemon.agent", "WARNING") as logs:
            self.cycles(1)
        self.assertRegex(logs.output[0], "host: 'absent'$")


class ListTest(support.TestCase):
    def setUp(self):
        xml = (support.FIXTURES / "domains/floating.xml").read_text()
        project = '<nova:project uuid="6f70656e737461636b20342065766572">Web</nova:project>'
        xml = xml.replace("<nova:owner/>", f"<nova:owner>{project}</nova:owner>")
        self.flavor = ElementTree.fromstring(xml).find(".//{*}flavor").attrib
        self.domain = parse_domain(xml)

    def test_a_guest_is_named_by_itself_its_project_or_its_flavor_however_typed(self):
        nobody = Selection.of(["instance-00000099"], [], [])
        for lists in (
            ([self.domain.uuid.upper()], [], []),
            ([f'"{self.domain.name}"', ""], [], []),
            ([], ["web"], []),
            ([], ["6f70656e-7374-6163-6b20-342065766572"], []),
            ([], [], [self.flavor["name"]]),
            ([], [], [self.flavor["id"]]),
        ):
            named = Selection.of(*lists)
            scopes = Scope(include=named), Scope(exclude=named), Scope(named, named), Scope(nobody)
            kinds = [scope.apply(self.domain).kind for scope in scopes]
            self.assertEqual(["floating", "foreign", "foreign", "foreign"], kinds, lists)

    def test_the_name_that_its_tenant_gave_it_does_not_count(self):
        scope = Scope(include=Selection.of(["floating"], [], []))
        self.assertEqual("foreign", scope.apply(self.domain).kind)
