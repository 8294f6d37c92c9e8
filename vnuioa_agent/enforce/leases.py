"""Taking and dropping leases: writing cpusets, with each guest's record kept in step.

A lease is on record before its cpuset is written, and until after that has been widened again. So
an agent that is killed at any step leaves no confinement that the next does not know of.
"""

import collections
import contextlib
import dataclasses
import logging
import threading
from collections.abc import Callable, Collection
from typing import NamedTuple

from vnuioa_agent.clock import Clock
from vnuioa_agent.decide.account import Account
from vnuioa_agent.decide.budget import refused_beside
from vnuioa_agent.enforce.host_state import HostState
from vnuioa_agent.host.process import GONE
from vnuioa_agent.model.errors import Error, Refused, Unavailable, one_line
from vnuioa_agent.model.move import Status, Trigger
from vnuioa_agent.model.plan import Action
from vnuioa_agent.model.record import Lease, Record, State
from vnuioa_agent.privsep.guests import GuestControl, NotAGuest
from vnuioa_agent.state.entry import Entry
from vnuioa_agent.state.journal import Journal

LOG = logging.getLogger(__name__)


_WAIT_SLICE_S = 0.25


class Request(NamedTuple):
    """A guest's record before and with its lease, its journal entry, and what finds its CPUs."""

    before: Record
    after: Record
    entry: Entry
    cpus: Callable[[], Collection[int]]


class Attempt(NamedTuple):
    """A request that was put on record. `number` is its entry's, which the caller must end."""

    record: Record
    number: int | None
    error: Exception | None


class NotStarted(Refused):
    """A guest that was about to start has not."""


class Leases:
    """The only writer of cpusets. Any thread may call it.

    A release waits for no lock, no disk and no libvirtd. `on_taken` is told of each guest that has
    just been confined.
    """

    def __init__(
        self, control: GuestControl, journal: Journal, host: HostState, clock: Clock
    ) -> None:
        self.control, self.journal, self._host, self._clock = control, journal, host, clock
        self.on_taken: Callable[[Record], None] = lambda record: None
        self.stuck: set[str] = set()
        self._reserving = threading.Lock()
        self._releases: collections.deque[Entry] = collections.deque()

    def take(
        self,
        choose: Callable[[Account], Request | None],
        running: Collection[str] | None = None,
        keep_waiting: Callable[[], bool] = lambda: False,
    ) -> Attempt | None:
        """Reserve, journal and write a lease, and undo all that on a failure.

        One `choose` runs at a time, so that guests count each other. It must wait for nothing.
        Return None if it asks for nothing, or if the guest's record has changed meanwhile.
        """
        with self._reserving:
            request = choose(self._host.account(running))
            if not (request and self.journal.records.replace(request.before, request.after)):
                return None
        record, number = request.after, None
        try:
            number = self.journal.begin(request.entry)
            if record.lease:
                self._confine(record, request.cpus(), keep_waiting)
        except Exception as error:  # A fault stays with its guest.
            self.release(record, cause_of(error))
            return Attempt(record, number, error)
        if record.lease and record.state is not State.LEASED:
            self._make_way(self._host.account(running), record, record.lease)
        return Attempt(record, number, None)

    def _confine(
        self, record: Record, cpus: Collection[int], keep_waiting: Callable[[], bool]
    ) -> None:
        if self._clock.stopping.is_set():
            raise Refused("the agent is stopping")
        if record.state is State.STARTING:
            while not self.control.confine_at_start(record.name, cpus, _WAIT_SLICE_S):
                if not keep_waiting():
                    raise NotStarted("it did not start")
        else:
            self.control.confine(record.name, cpus)
        current = self.journal.records.update(record.uuid, record.name, _started)
        if current.state is State.RELEASING or not current.lease:  # A release has overtaken it.
            self._widen(record)
            raise Refused(current.reason)
        self.on_taken(current)

    def _make_way(self, account: Account, record: Record, lease: Lease) -> None:
        """Release the guests that a boot or a copy has outbid, so that no node is overbooked."""
        for uuid, why in refused_beside(account, record, lease).items():
            if uuid != record.uuid:
                other = account.records[uuid]
                self.replace(other, other.released(why), Trigger.LEASE)

    def leave_caches(self, record: Record, reason: str) -> bool:
        """Widen a lease on caches to their node. Return false if that could not be done."""
        lease, seen, now = record.lease, self._host.seen, self._host.now()
        assert lease is not None and seen is not None
        after = record.but(
            lease=dataclasses.replace(lease, caches=()), reason=reason, gave_way_at=now
        )
        try:
            if widened := self.journal.records.replace(record, after):
                cpus = seen.limits.cpus_for(seen.sample.domains[record.uuid], lease.nodes)
                self._confine(after, cpus, lambda: False)
        except Exception:  # The caller releases it instead.
            return False
        return widened

    def release(
        self,
        guest: Record,
        reason: str,
        trigger: Trigger | None = None,
        change: Callable[[Record], Record] = lambda record: record,
    ) -> None:
        """Drop whatever lease a guest has now, and change its record at the same time.

        Given a trigger, this is an action of its own in the history.
        """
        while True:
            before = self.journal.records.get(guest.uuid, guest.name)
            if self.replace(before, change(before).released(reason), trigger):
                return

    def replace(self, before: Record, after: Record, trigger: Trigger | None = None) -> bool:
        """Give a guest a record that has no lease. Return false if it has changed meanwhile.

        If its cpuset cannot be written, it stays `releasing`, and is to be tried again.
        """
        records = self.journal.records
        if before.state in (State.FREE, State.QUEUED):
            return records.replace(before, after)
        releasing = after.but(state=State.RELEASING, lease=before.lease)
        if not records.replace(before, releasing):
            return False
        status, detail = self._widen(releasing) if before.lease else (Status.DONE, "")
        if status is not Status.FAILED:
            records.update(before.uuid, before.name, _end_of_release)
        if trigger and before.lease:
            what = before.uuid, before.name, trigger, Action.RELEASE, after.reason
            nodes = before.lease.nodes
            self._releases.append(Entry(*what, earlier_nodes=nodes, status=status, detail=detail))
        return True

    def write_history(self, describe: Callable[[Entry], Entry]) -> list[Entry]:
        """Journal the releases that were made since the last call, and return them."""
        entries = []
        with contextlib.suppress(IndexError):
            while True:
                entries.append(describe(self._releases.popleft()))
                with contextlib.suppress(Unavailable):
                    self.journal.begin(entries[-1])
        self.journal.flush()
        return entries

    def _widen(self, record: Record) -> tuple[Status, str]:
        try:
            with contextlib.suppress(*GONE, NotAGuest):
                self.control.release(record.name)
        except Exception as error:  # A fault stays with its guest.
            if record.uuid not in self.stuck:
                name, cause = one_line(record.name), cause_of(error)
                LOG.warning("%s (%s) cannot be released: %s", name, record.uuid, cause)
            self.stuck.add(record.uuid)
            return Status.FAILED, cause_of(error)
        self.stuck.discard(record.uuid)
        return Status.DONE, ""


def cause_of(error: Exception) -> str:
    """Return what stopped an action, for its result."""
    if isinstance(error, GONE):
        return "it is gone"
    return one_line(error if isinstance(error, Error | OSError) else repr(error))


def _started(record: Record) -> Record:
    return record.but(state=State.BOOTING) if record.state is State.STARTING else record


def _end_of_release(record: Record) -> Record:
    """A guest that has started anew meanwhile keeps its new lease."""
    return record.released(record.reason) if record.state is State.RELEASING else record
