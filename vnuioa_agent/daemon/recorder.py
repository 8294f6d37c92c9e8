"""Summing samples into minutes for the timeline, beside the cycle, which never waits for it."""

import collections
import functools
import logging
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from vnuioa_agent.decide.tracker import Reading
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.model.affinity import locality, shares
from vnuioa_agent.model.errors import Unavailable
from vnuioa_agent.model.idlist import format_ids
from vnuioa_agent.model.move import MoveResult, Trigger
from vnuioa_agent.model.plan import Plan
from vnuioa_agent.model.record import Record
from vnuioa_agent.model.snapshot import Instance
from vnuioa_agent.model.spans import MINUTE_S, GuestSpan, KnownGuest, Minute, NodeSpan
from vnuioa_agent.outage import Outage
from vnuioa_agent.state.timeline.writer import write_minutes

LOG = logging.getLogger(__name__)

# While the disk is slow or full, only this many samples and minutes wait in memory.
_MOST_SAMPLES, _MOST_MINUTES = 6, 10
_MOST_RESULTS = 1000
_LAST_WRITE_WAIT_S = 3

_format_nodes = functools.lru_cache(maxsize=256)(format_ids)


class Cycle(NamedTuple):
    """What one cycle saw. `waited_s` is each guest's wait under leases so far."""

    epoch_s: float
    reading: Reading
    domains: Mapping[str, Domain]
    plan: Plan
    records: Mapping[str, Record]
    waited_s: Mapping[str, float]
    enforcing: bool


class Recorder:
    """Any thread may call `saw` and `told`. One calls `write`."""

    def __init__(self, path: Path, max_mib: int) -> None:
        self._path, self._max_bytes = path, max_mib << 20
        self._cycles: collections.deque[Cycle] = collections.deque(maxlen=_MOST_SAMPLES)
        self._results: collections.deque[tuple[float, MoveResult]]
        self._results = collections.deque(maxlen=_MOST_RESULTS)
        self._last: tuple[float, Mapping[str, float]] | None = None
        self._minute_of_last_cycle = 0.0
        self._minutes: dict[int, Minute] = collections.defaultdict(Minute)
        self._lock = threading.Lock()
        self.outage = Outage(LOG, f"Writing {path}", "only the history is lost")

    def saw(self, cycle: Cycle) -> None:
        """Take a cycle's figures."""
        self._cycles.append(cycle)

    def told(self, epoch_s: float, result: MoveResult) -> None:
        """Take a move or a release that has just ended."""
        if result.copied_mib or result.trigger is Trigger.STARVED:
            self._results.append((epoch_s, result))

    def write(self, unfinished_too: bool = False) -> None:
        """Write each minute that has ended."""
        with self._lock:
            while self._cycles:
                self._add_cycle(self._cycles.popleft())
            while self._results:
                self._add_result(*self._results.popleft())
            now = self._minute_of_last_cycle
            due = {s: m for s, m in self._minutes.items() if s != now or unfinished_too}
            if not due:
                return
            try:
                write_minutes(self._path, due, self._max_bytes)
            except Unavailable as error:
                self.outage.failed(error)
                done = sorted(due)[:-_MOST_MINUTES]
            else:
                self.outage.worked()
                done = list(due)
            for start in done:
                del self._minutes[start]

    def write_last(self) -> None:
        """Write what there is as the agent stops, but do not wait long for that."""
        thread = threading.Thread(target=self.write, args=(True,), name="timeline", daemon=True)
        thread.start()
        thread.join(_LAST_WRITE_WAIT_S)

    def _add_cycle(self, cycle: Cycle) -> None:
        """A sample's rates hold for the time since the one before."""
        last, self._last = self._last, (cycle.reading.time, cycle.waited_s)
        self._minute_of_last_cycle = cycle.epoch_s // MINUTE_S * MINUTE_S
        if last is None or (seconds := cycle.reading.time - last[0]) <= 0:
            return
        io = {d.instance.uuid for d in cycle.plan.decisions if d.io_intensive}
        for start, ms in _by_minute(cycle.epoch_s - seconds, cycle.epoch_s):
            minute = self._minutes[start]
            for n, node in cycle.reading.snapshot.nodes.items():
                total = minute.nodes.setdefault(n, NodeSpan())
                total.ms += ms
                total.load += node.load * ms
                total.enforcing_ms += cycle.enforcing * ms
            for uuid, instance in cycle.reading.instances.items():
                span = _span(cycle, instance, ms, uuid in io)
                waited_s = max(0, cycle.waited_s.get(uuid, 0) - last[1].get(uuid, 0))
                span.leased_wait_ms = waited_s / seconds * ms
                _add(minute, instance, cycle.domains[uuid].project_id, span)

    def _add_result(self, epoch_s: float, result: MoveResult) -> None:
        """A copy counts in each minute that it lasted for."""
        parts = dict(_by_minute(epoch_s - max(result.duration_s, 0.001), epoch_s))
        for start, share in shares(parts).items():
            starved = share * (result.trigger is Trigger.STARVED)
            span = GuestSpan(copied_mib=share * result.copied_mib, starved=starved)
            _add(self._minutes[start], result.decision.instance, "", span)


def _by_minute(start_s: float, end_s: float) -> Iterator[tuple[int, float]]:
    """Yield the start of each minute in this time, and the milliseconds that lie in it."""
    start_s = max(start_s, end_s - _MOST_MINUTES * MINUTE_S)
    for minute in range(int(start_s // MINUTE_S * MINUTE_S), int(end_s) + 1, MINUTE_S):
        if (seconds := min(end_s, minute + MINUTE_S) - max(start_s, minute)) > 0:
            yield minute, 1000 * seconds


def _span(cycle: Cycle, guest: Instance, ms: float, is_io: bool) -> GuestSpan:
    latency, record = cycle.reading.snapshot.latency, cycle.records.get(guest.uuid)
    sits = locality(latency, guest.run_share, guest.used_memory, guest.device_share, 0)
    lease, cpu_ms = record.lease.nodes if record and record.lease else (), guest.cpu_demand * ms
    return GuestSpan(
        ms=ms,
        cpu_ms=cpu_ms,
        wait_ms=(guest.cpu_wait or 0) * ms,
        requests=guest.io_per_s * ms / 1000,
        io_ms=is_io * ms,
        a_m=sits.a_m * ms,
        traced_ms=0 if sits.a_n is None else ms,
        a_n=(sits.a_n or 0) * ms,
        a_b=(sits.a_b or 0) * ms,
        counted_cpu_ms=cpu_ms if guest.cpi else 0,
        cpi=(guest.cpi or 0) * cpu_ms,
        leased_ms=ms if lease else 0,
        home=_format_nodes(cycle.reading.homes[guest.uuid]),
        lease=_format_nodes(lease),
    )


def _add(minute: Minute, guest: Instance, project: str, span: GuestSpan) -> None:
    if guest.uuid in minute.guests:
        minute.guests[guest.uuid].add(span)
    else:
        minute.guests[guest.uuid] = span
    if project or guest.uuid not in minute.known:
        names = guest.uuid, guest.name, guest.display_name, project
        minute.known[guest.uuid] = KnownGuest(*names, guest.vcpus)
