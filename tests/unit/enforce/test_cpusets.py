"""Writing cpusets, with each guest's record kept in step."""

import contextlib
import dataclasses
import unittest
from unittest import mock

from tests.unit.simulated import ALL_CPUS, NIC_CPUS, SimulatedTestCase
from vnuioa_agent.enforce.host_state import HostState
from vnuioa_agent.enforce.leases import Leases, Request, cause_of
from vnuioa_agent.host.protected import Protected
from vnuioa_agent.model.errors import Refused
from vnuioa_agent.model.move import Status, Trigger
from vnuioa_agent.model.plan import Action
from vnuioa_agent.model.record import Lease, Move, Record, State
from vnuioa_agent.privsep.guests import GuestControl
from vnuioa_agent.state.entry import Entry
from vnuioa_agent.state.journal import Journal, read_entries

LOGGER = "vnuioa_agent.enforce.leases"
LEASE = Lease((0,), 2, Trigger.LEASE, since=0)
MOVE = Move((1,), (1,), Trigger.PLAN, "it pays", queued_at=0)


class LeasesTestCase(SimulatedTestCase):
    """The guest is free, and `leased` is its record as it would be with a lease."""

    def setUp(self):
        super().setUp()
        root, self.guest = self.tree.root, self.boot(2, mib=2)
        self.uuid, self.path = self.guest.domain.uuid, root / "state/journal"
        self.journal = Journal(self.path, self.host.clock)
        self.addCleanup(self.journal.close)
        self.control = GuestControl(root, Protected(root), lambda: self.host)
        self.start("observe")
        host = HostState(self.journal, self.agent.controller.host.options)
        host.seen = self.agent.controller.host.seen
        self.leases = Leases(self.control, self.journal, host, self.host.clock)
        self.free = Record(self.uuid, "guest")
        self.leased = self.free.but(state=State.LEASED, lease=LEASE)

    def take(self, meanwhile=lambda: None):
        """Take the lease. `meanwhile` runs between the journal's entry and the cpuset's write."""

        def cpus():
            meanwhile()
            return NIC_CPUS

        entry = Entry(self.uuid, "guest", Trigger.LEASE, Action.MOVE, "it pays")
        return self.leases.take(lambda account: Request(self.free, self.leased, entry, cpus))

    def change(self, **fields):
        return self.journal.records.update(self.uuid, "guest", lambda r: r.but(**fields))

    def assert_guest(self, record, cpus):
        self.assertEqual({self.uuid: record}, self.journal.records.all)
        self.assertEqual(cpus, self.tree.cpuset(self.guest))

    def releases(self):
        return self.leases.write_history(lambda entry: entry)

    def entry(self, trigger, reason, status=Status.DONE, **fields):
        what = self.uuid, "guest", trigger, Action.RELEASE, reason
        return Entry(*what, earlier_nodes=(0,), status=status, **fields)


class TakeTest(LeasesTestCase):
    def setUp(self):
        super().setUp()
        self.taken = []
        self.leases.on_taken = self.taken.append

    def assert_refused(self, words, meanwhile=lambda: None):
        error = self.take(meanwhile).error
        self.assertEqual((Refused, words, []), (type(error), str(error), self.taken))

    def test_the_cpuset_is_written_and_the_listener_gets_the_current_record(self):
        attempt = self.take(lambda: self.change(reason="it has changed"))
        current = self.leased.but(reason="it has changed")
        self.assert_guest(current, NIC_CPUS)
        self.assertEqual(
            (self.leased, None, [current]), (attempt.record, attempt.error, self.taken)
        )

    def test_the_lease_is_on_disk_before_the_cpuset_is_written(self):
        def on_disk():
            with contextlib.closing(Journal(self.path, self.host.clock)) as reopened:
                self.assertEqual({self.uuid: self.leased}, reopened.records.all)
            self.assert_untouched(self.guest, 2)

        self.assertIsNone(self.take(on_disk).error)

    def test_nothing_is_taken_if_the_record_has_changed_or_nothing_is_asked_for(self):
        current = self.change(reason="it has changed")
        self.assertEqual((None, None), (self.take(), self.leases.take(lambda account: None)))
        self.assert_guest(current, set())

    def test_no_guest_is_confined_once_the_agent_is_told_to_stop(self):
        self.host.clock.stopping.set()
        self.assert_refused("the agent is stopping")
        self.assert_guest(self.free.but(reason="the agent is stopping"), set())

    def test_a_release_that_is_under_way_wins(self):
        self.assert_refused(
            "it waits", lambda: self.change(state=State.RELEASING, reason="it waits")
        )
        self.assert_guest(self.free.but(reason="it waits"), ALL_CPUS)

    def test_so_does_one_that_has_ended(self):
        self.assert_refused("it waits", lambda: self.leases.release(self.leased, "it waits"))
        self.assert_guest(self.free.but(reason="it waits"), ALL_CPUS)

    def test_the_journals_entry_does_not_revive_a_lease_that_was_released_before_it(self):
        begin = self.journal.begin

        def released_first(entry):
            self.leases.release(self.leased, "it waits")
            return begin(entry)

        with mock.patch.object(self.journal, "begin", released_first):
            self.assert_refused("it waits")
        self.assert_guest(self.free.but(reason="it waits"), ALL_CPUS)


class ReleaseTest(LeasesTestCase):
    def setUp(self):
        super().setUp()
        self.take()

    @contextlib.contextmanager
    def broken_cpuset(self):
        """Yield the words of the error."""
        with mock.patch.object(self.control, "release", side_effect=OSError(16, "Busy")):
            yield "[Errno 16] Busy"

    def test_a_released_guest_gets_every_cpu_back(self):
        self.leases.release(self.leased, "it is idle")
        self.assert_guest(self.free.but(reason="it is idle"), ALL_CPUS)
        self.assertEqual([], self.releases())

    def test_its_record_can_be_changed_at_the_same_time(self):
        self.leases.release(self.leased, "it pays", change=lambda r: r.but(move=MOVE))
        self.assert_guest(self.free.but(state=State.QUEUED, reason="it pays", move=MOVE), ALL_CPUS)

    def test_a_change_by_another_thread_is_not_lost(self):
        def overtaken(record):
            if not record.failed_at:
                self.change(failed_at=1)
            return record

        self.leases.release(self.leased, "it is idle", change=overtaken)
        self.assert_guest(self.free.but(reason="it is idle", failed_at=1), ALL_CPUS)

    def test_a_decision_from_an_outdated_record_is_dropped(self):
        current = self.change(reason="it has changed")
        self.assertFalse(self.leases.replace(self.leased, self.free, Trigger.LEASE))
        self.assertFalse(self.leases.replace(self.free, self.free.but(reason="it is idle")))
        self.assert_guest(current, NIC_CPUS)
        self.assertEqual([], self.releases())

    def test_the_cpuset_of_a_guest_without_a_lease_is_not_touched(self):
        self.journal.records.replace(self.leased, None)
        for states in ([], [State.QUEUED], [State.QUEUED, State.COPYING]):
            for state in states:
                self.change(state=state)
            self.leases.release(self.free, "it is paused", Trigger.UPKEEP)
            self.assert_guest(self.free.but(reason="it is paused"), NIC_CPUS)
        self.assertEqual([], self.releases())

    def test_a_guest_that_has_ended_counts_as_released(self):
        self.host.destroy(self.guest)
        self.assertTrue(self.leases.replace(self.leased, self.free))
        self.assertEqual({self.uuid: self.free}, self.journal.records.all)

    def test_so_does_one_whose_process_id_now_names_something_else(self):
        self.tree.write(f"proc/{self.guest.pid}/cgroup", "0::/system.slice/a.service")
        self.leases.replace(self.leased, self.free)
        self.assert_guest(self.free, NIC_CPUS)

    def test_a_guest_that_starts_anew_during_its_release_keeps_its_new_lease(self):
        with mock.patch.object(
            self.control, "release", lambda _: self.change(state=State.STARTING)
        ):
            self.leases.replace(self.leased, self.free)
        self.assert_guest(self.leased.but(state=State.STARTING), NIC_CPUS)

    def test_a_failed_release_stays_on_record_until_a_retry_works(self):
        with self.broken_cpuset() as cause, self.assertLogs(LOGGER):
            self.leases.release(self.leased, "it waits", Trigger.STARVED)
        self.assert_guest(self.leased.but(state=State.RELEASING, reason="it waits"), NIC_CPUS)
        self.assertEqual({self.uuid}, self.leases.stuck)
        failed = self.entry(Trigger.STARVED, "it waits", Status.FAILED, detail=cause)
        self.assertEqual([failed], self.releases())

        self.leases.release(self.leased, "it waits")
        self.assert_guest(self.free.but(reason="it waits"), ALL_CPUS)
        self.assertEqual(set(), self.leases.stuck)

    def test_it_is_logged_once(self):
        with self.broken_cpuset() as cause, self.assertLogs(LOGGER, "WARNING") as logs:
            self.leases.release(self.leased, "it waits")
            self.leases.release(self.leased, "it waits")
        expected = f"guest ({self.uuid}) cannot be released: {cause}"
        self.assertEqual([expected], [each.getMessage() for each in logs.records])


class HistoryTest(LeasesTestCase):
    def setUp(self):
        super().setUp()
        self.change(state=State.LEASED, lease=LEASE)

    def test_releases_are_journalled_later_once_each_and_in_order(self):
        self.leases.release(self.leased, "it waits", Trigger.STARVED)
        self.change(state=State.LEASED, lease=LEASE)
        self.leases.release(self.leased, "it is idle", Trigger.LEASE)
        self.assertFalse(self.path.exists())

        expected = [
            self.entry(Trigger.STARVED, "it waits", display_name="web"),
            self.entry(Trigger.LEASE, "it is idle", display_name="web"),
        ]
        written = self.leases.write_history(lambda e: dataclasses.replace(e, display_name="web"))
        self.assertEqual((expected, []), (written, self.releases()))
        stored = [dataclasses.replace(entry, epoch_s=0) for entry in read_entries(self.path)]
        self.assertEqual(expected, stored)

    def test_the_records_are_written_even_with_no_release(self):
        self.releases()
        with contextlib.closing(Journal(self.path, self.host.clock)) as reopened:
            self.assertEqual({self.uuid: self.leased}, reopened.records.all)

    def test_a_release_is_reported_even_if_the_journal_cannot_be_written(self):
        self.path.parent.write_text("a file where its directory should be")
        self.leases.release(self.leased, "it waits", Trigger.STARVED)
        with self.assertLogs("vnuioa_agent.state.journal"):
            self.assertEqual([self.entry(Trigger.STARVED, "it waits")], self.releases())


class CauseTest(unittest.TestCase):
    def test_an_expected_error_gives_its_words_and_any_other_its_type_too(self):
        for error, words in (
            (FileNotFoundError("cpuset.cpus"), "it is gone"),
            (ProcessLookupError(), "it is gone"),
            (Refused("it is\nmigrating"), "it is migrating"),
            (OSError(12, "Cannot allocate memory"), "[Errno 12] Cannot allocate memory"),
            (KeyError(7), "KeyError(7)"),
        ):
            self.assertEqual(words, cause_of(error))
