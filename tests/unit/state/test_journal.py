"""The journal, and what an agent makes of it after a kill, damage or a full disk."""

import collections
import contextlib
import resource
import sqlite3
from unittest import mock

from tests import dying, support
from tests.unit.simulated import ALL_CPUS, IO_FLAVOR, NIC_CPUS, PINNED, TRAFFIC, SimulatedTestCase
from vnuioa_agent.model.move import Status, Trigger
from vnuioa_agent.model.plan import Action
from vnuioa_agent.state import journal
from vnuioa_agent.state.entry import Entry
from vnuioa_agent.state.journal import Journal, read_entries
from vnuioa_demo.guest import nova_xml

DAY = 86400


class Killed(BaseException):
    pass


class JournalTestCase(SimulatedTestCase):
    def setUp(self):
        super().setUp()
        self.path = self.tree.root / "var/lib/vnuioa/journal.db"

    def open(self):
        return self.enterContext(contextlib.closing(Journal(self.path, self.host.clock)))

    def sql(self, script):
        self.path.parent.mkdir(exist_ok=True)
        with contextlib.closing(sqlite3.connect(self.path)) as db:
            db.executescript(script)


class KillTest(JournalTestCase):
    def kill_at(self, step):
        self.setUp()
        guest = self.boot(2, io=TRAFFIC)
        self.start()
        with dying.dying_at(step, mock.Mock(side_effect=Killed)), self.assertRaises(Killed):
            self.cycles(4)
        return guest

    def assert_no_open_entry(self):
        self.assertEqual([], self.open().unfinished)

    def test_after_a_kill_at_any_step_the_next_agent_finishes_the_move(self):
        for step in dying.STEPS:
            with self.subTest(step):
                guest = self.kill_at(step)
                self.start()
                self.cycles(1)
                self.assertEqual(
                    (NIC_CPUS, {0: 128}), (self.tree.cpuset(guest), guest.resident_mib())
                )
                self.assertEqual([("guest", "done")], self.outcomes())
                self.assert_no_open_entry()

    def test_a_resumed_move_is_done_if_only_a_few_pages_are_left_that_will_not_move(self):
        guest = self.kill_at("copied")
        guest.huge_page_on[0] = 2
        self.tree.write_residence(guest)
        with mock.patch.object(self.host, "move"):
            self.start()
            self.cycles(1)
        self.assertEqual([("guest", "done")], self.outcomes())

    def test_after_a_kill_at_any_step_an_observing_agent_releases_the_guest(self):
        for step in dying.STEPS:
            with self.subTest(step):
                guest = self.kill_at(step)
                resident = guest.resident_mib()
                self.start("observe")
                self.assertIn(self.tree.cpuset(guest), (ALL_CPUS, set()))
                self.assertEqual(resident, guest.resident_mib())
                self.assert_no_open_entry()

    def test_after_a_kill_a_paused_agent_ends_the_lease_of_the_copy(self):
        for step in ("copying", "copied"):
            with self.subTest(step):
                guest = self.kill_at(step)
                self.command("pause")
                self.start()
                self.assertEqual(ALL_CPUS, self.tree.cpuset(guest))

    def test_a_trial_goes_on_after_a_kill(self):
        guest = self.moved_guest()
        self.start()
        guest.other_wait = 0.07
        self.cycles(4)
        self.assertEqual({2: 128}, guest.resident_mib())


class DamageTest(JournalTestCase):
    def test_a_damaged_journal_is_set_aside_and_the_cgroups_tell_what_is_confined(self):
        for name, damage in {
            "not a database": lambda data: b"x" * len(data),
            "cut short": lambda data: data[:5000],
            "emptied": lambda data: b"",
            "a page lost": lambda data: data[:4096] + bytes(4096) + data[8192:],
            "a wrong record": lambda data: data.replace(b'"leased"', b'"lessed"'),
            "a wrong word": lambda data: data.replace(b"planmove", b"plonmove"),
        }.items():
            with self.subTest(name):
                self.setUp()
                guest = self.moved_guest()
                self.agent.controller.journal.close()
                self.path.write_bytes(damaged := damage(self.path.read_bytes()))
                with self.assertLogs("vnuioa_agent.state", "WARNING") as logs:
                    self.start("observe")
                (aside,) = self.path.parent.glob("journal.db.damaged-*[0-9]")
                self.assertEqual(damaged, aside.read_bytes())
                self.assertIn(str(aside), logs.output[0])
                self.assertEqual(ALL_CPUS, self.tree.cpuset(guest))
                self.assertFalse(self.open().lost)

    def test_a_journal_from_a_later_release_is_left_as_it_is_and_nothing_is_moved(self):
        self.sql("PRAGMA user_version = 3")
        before, guest = self.path.read_bytes(), self.boot(2, io=TRAFFIC)
        with self.assertLogs("vnuioa_agent.state", "WARNING") as logs:
            self.start()
            self.cycles(6)
        self.assertIn("format 3, from a later release", logs.output[0])
        self.assertEqual(before, self.path.read_bytes())
        self.assert_untouched(guest, 2)


class FullDiskTest(JournalTestCase):
    @contextlib.contextmanager
    def full_disk(self):
        """The host's own files are smaller than this, and a journal is larger."""
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        with self.assertLogs("vnuioa_agent", "INFO") as logs:
            resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limits[1]))
            try:
                yield
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        self.assertEqual(1, sum("released but not moved" in line for line in logs.output))

    def test_it_stops_moves_and_placing_until_there_is_space(self):
        guest = self.boot(2, io=TRAFFIC)
        self.start()
        with self.full_disk():
            newcomer = self.boot(None, "newcomer")
            self.cycles(6)
        self.assert_untouched(guest, 2)
        self.assertEqual(set(), self.tree.cpuset(newcomer))
        self.cycles(8)
        self.assertEqual({0: 128}, guest.resident_mib())

    def test_it_stops_no_release(self):
        for name, cause in {
            "starved": lambda guest: setattr(guest, "other_wait", 0.5),
            "overloaded": lambda guest: self.boot(0, "x", 2.9, vcpus=4, xml=PINNED.format(0)),
            "stopping": lambda guest: self.agent.stop(),
        }.items():
            with self.subTest(name):
                self.setUp()
                guest = self.moved_guest()
                with self.full_disk():
                    cause(guest)
                    self.cycles(0 if name == "stopping" else 6)
                self.assertEqual(ALL_CPUS, self.tree.cpuset(guest))


class ClockTest(JournalTestCase):
    def cooldown_left_s(self, guest):
        return self.record(guest).cooldown_ends(300) - self.agent.controller.host.now()

    def test_cooldowns_follow_a_clock_that_is_set_before_or_after_a_restart(self):
        for error_s, set_while_running in ((8 * 3600, True), (-8 * 3600, True), (8 * 3600, False)):
            with self.subTest(error_s=error_s, set_while_running=set_while_running):
                self.setUp()
                clock, right = self.host.clock, self.host.clock.epoch_s
                clock.epoch_s = lambda right=right, error_s=error_s: right() + error_s
                guest = self.moved_guest()
                if set_while_running:
                    clock.epoch_s = right
                self.cycles(1)
                left_s = self.cooldown_left_s(guest)
                clock.epoch_s = right
                self.start()
                self.assertAlmostEqual(left_s, self.cooldown_left_s(guest), delta=20)


class LockTest(JournalTestCase):
    def test_only_the_first_write_waits_for_a_lock_and_no_release_does(self):
        guests = [self.boot(0, f"guest-{n}", 0.3, TRAFFIC, vcpus=1) for n in range(4)]
        self.start(conf="[timeline]\nmax_size = 0\n")
        self.cycles(2)
        self.assertEqual([[0]] * 4, list(map(self.lease, guests)))
        other = self.enterContext(contextlib.closing(sqlite3.connect(self.path)))
        other.execute("BEGIN IMMEDIATE")
        self.agent.controller.journal.close()
        connect, tries = sqlite3.connect, []

        def noted(*args, timeout, **kwargs):
            tries.append((timeout, sum(map(bool, map(self.lease, guests)))))
            return connect(*args, timeout=0, **kwargs)

        with mock.patch.object(sqlite3, "connect", noted):
            self.agent.stop()
        self.assertEqual([(1, 0), *[(0, 0)] * 4], tries)


class FormatTest(JournalTestCase):
    def write(self, writer, trigger, count):
        for _ in range(count):
            entry = Entry("uuid", "name", trigger, Action.MOVE, "x" * 9999)
            writer.end(writer.begin(entry), Status.DONE)
        return collections.Counter(entry.trigger for entry in read_entries(self.path))

    def test_leases_push_out_only_leases_and_moves_last_as_long_as_the_timeline(self):
        writer = self.open()
        self.enterContext(mock.patch.object(journal, "MAX_ENTRIES", 20))
        self.write(writer, Trigger.PLAN, 3)
        self.host.clock.sleep(34 * DAY)
        self.assertEqual({"plan": 3, "lease": 20}, self.write(writer, Trigger.LEASE, 50))
        with mock.patch.object(self.host.clock, "epoch_s", lambda: 4e9):
            self.assertEqual(3, self.write(writer, Trigger.LEASE, 5)["plan"])
        self.host.clock.sleep(2 * DAY)
        self.assertEqual({"lease": 20}, self.write(writer, Trigger.LEASE, 50))
        self.assertEqual(400, len(read_entries(self.path)[0].reason))

    def test_format_1_opens_whole(self):
        self.sql((support.FIXTURES / "journal-1.sql").read_text())
        opened = self.open()
        done, unfinished = read_entries(self.path)
        self.assertEqual(
            ("done", (0,), 128, "gets closer to its NIC"),
            (done.status, done.memory_nodes, done.copied_mib, done.reason),
        )
        self.assertEqual(
            (None, (0, 1), (2,)),
            (unfinished.status, unfinished.cpu_nodes, unfinished.earlier_nodes),
        )
        leased = {uuid: record.name for uuid, record in opened.records.all.items() if record.lease}
        self.assertEqual({done.uuid: done.name, unfinished.uuid: unfinished.name}, leased)

    def test_the_guests_that_format_1_had_confined_are_taken_over(self):
        uuid = "0b6f7a52-1c0e-4d55-9d1b-3f2a8c6e4a0{}"
        web, db = (
            self.host.boot(
                nova_xml(f"instance-0000000{n}", 2, 128, IO_FLAVOR, uuid=uuid.format(n)), *how
            )
            for n, how in ((1, (1, TRAFFIC, 0)), (2, (0.01, 0, 2)))
        )
        self.confine(web, "0-3")
        self.confine(db, "0-7")
        script = (support.FIXTURES / "journal-1.sql").read_text()
        self.sql(script.replace("17980000", str(int(self.host.clock.epoch_s() // 100 - 1))))
        self.start()
        self.cycles(2)
        self.assertEqual(([0], []), (self.lease(web), self.lease(db)))
        self.assertEqual({0: 64, 1: 64}, db.resident_mib())
        self.assertGreater(self.record(web).cooldown_ends(300), self.agent.controller.host.now())
        upgraded = self.open()
        self.assertEqual(["done", "interrupted"], [e.status for e in read_entries(self.path)[:2]])
        self.assertEqual(self.agent.controller.journal.records.all, upgraded.records.all)
