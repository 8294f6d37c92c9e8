"""The classes that each kept a part of the account."""

import dataclasses
import functools
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from vnuioa_agent._decide import boots
from vnuioa_agent._decide.account import Account
from vnuioa_agent._decide.options import Options
from vnuioa_agent._decide.tracker import Reading, Tracker, Usage
from vnuioa_agent.applier._limits import HostLimits
from vnuioa_agent.clock import Clock
from vnuioa_agent.conf import load
from vnuioa_agent.conf._deciding import decide_options
from vnuioa_agent.model._python import Self
from vnuioa_agent.model._record import Record
from vnuioa_agent.model.affinity import ByNode
from vnuioa_agent.model.plan import Decision
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Instance, Snapshot
from vnuioa_agent.policies import POLICIES


@functools.cache
def _defaults() -> Options:
    return decide_options(load.agent_conf([]))


def options_with(**changes: Any) -> Options:
    """Return the default options, but for some."""
    return dataclasses.replace(_defaults(), **changes)


def account_of(
    tracker: Tracker, records: Mapping[str, Record] | None = None, **options: Any
) -> Account:
    """Return an account that charges each guest where it ran, as these classes did."""
    as_measured = options_with(policy=POLICIES["paper"], **options)
    return Account(tracker, records or {}, as_measured, tracker.latest.time)


def tracked(tracker: Tracker | None, reading: Reading, samples: int) -> Tracker:
    """Return a tracker with one more sample, which may be its first."""
    return (tracker or Tracker(reading)).add(reading, samples)


class Trend:
    """The host's lasting state."""

    def __init__(self, clock: Clock, samples: int, overload: float, peak_memory_s: float) -> None:
        self._clock, self._samples, self._peak_memory_s = clock, samples, peak_memory_s
        self.overload = overload
        # Callers correct the nodes' loads themselves, so those are tracked apart from the guests.
        self._nodes: Tracker | None = None
        self._guests: Tracker | None = None

    def add(self, snapshot: Snapshot) -> None:
        """Take a sample."""
        now = self._clock.now()
        if self._guests:
            running = {instance.uuid for instance in snapshot.instances}
            self.drop(self._guests.latest.instances.keys() - running, snapshot)
        self._guests = tracked(self._guests, Reading(now, snapshot), self._samples)
        bare = dataclasses.replace(snapshot, instances=())
        self._nodes = tracked(self._nodes, Reading(now, bare), self._samples)
        over = [n for n, load in self.lasting_loads().items() if load > self.overload]
        self._nodes = self._nodes.with_peaks(over * self.is_full(), now + self._peak_memory_s)

    def shift(self, added_load: ByNode) -> None:
        """Count a move in the earlier samples too."""
        if tracker := self._nodes:
            nodes, peaks = tracker.latest.snapshot.nodes, dict(tracker.peaks)
            for n in added_load.keys() & peaks.keys():
                until, usage = peaks[n]
                peaks[n] = until, Usage({}, {n: usage.other[n] + added_load[n] * nodes[n].cpus})
            readings = tuple(_shifted(reading, added_load) for reading in tracker.readings)
            self._nodes = Tracker(readings[-1], readings, peaks)

    def drop(self, uuids: Iterable[str], snapshot: Snapshot) -> None:
        """Take the load of guests that have ended out of the earlier samples."""
        for uuid in uuids if self._nodes and self._guests else ():
            assert self._nodes and self._guests
            readings = list(self._nodes.readings)
            for index, reading in enumerate(self._guests.readings):
                if guest := reading.instances.get(uuid):
                    cpus = {n: node.cpus for n, node in snapshot.nodes.items() if node.cpus}
                    load = {
                        n: -guest.run_share.get(n, 0) * guest.cpu_demand / cpus[n] for n in cpus
                    }
                    readings[index] = _shifted(readings[index], load)
            self._nodes = Tracker(readings[-1], tuple(readings), self._nodes.peaks)

    def copy(self) -> Self:
        """Return a trend that can be changed on another thread."""
        other = type(self)(self._clock, self._samples, self.overload, self._peak_memory_s)
        other._nodes, other._guests = self._nodes, self._guests
        return other

    def is_full(self) -> bool:
        """Return whether the host has been measured for long enough to act on."""
        return bool(self._guests and len(self._guests.readings) >= self._samples)

    def knows(self, uuid: str) -> bool:
        """Return whether a guest has been measured for long enough to act on."""
        return bool(self._guests and self._guests.knows(uuid, self._samples))

    def last_seen(self, uuid: str) -> Instance | None:
        """Return a guest as the latest sample that has it saw it."""
        return next(reversed(self._guests.history(uuid)), None) if self._guests else None

    def overloaded(self) -> bool:
        """Return whether some node is lastingly overloaded."""
        return any(load > self.overload for load in self.lasting_loads().values())

    def lasting_loads(self) -> dict[int, float]:
        """Return each node's mean load."""
        return dict(self._account(self._nodes).lasting_load) if self._nodes else {}

    def loads(self) -> dict[int, float]:
        """Return each node's lasting load, with its last overload remembered."""
        nodes = self._account(self._nodes).nodes if self._nodes else {}
        return {n: node.load for n, node in nodes.items()}

    def smoothed(self, snapshot: Snapshot) -> Snapshot:
        """Return the last sample with lasting load, demand and I/O in place of its own."""
        loads, guests = self.loads(), self._guests.smoothed if self._guests else {}
        nodes = {n: dataclasses.replace(node, load=loads[n]) for n, node in snapshot.nodes.items()}
        instances = tuple(guests.get(instance.uuid, instance) for instance in snapshot.instances)
        return dataclasses.replace(snapshot, nodes=nodes, instances=instances)

    def _account(self, tracker: Tracker) -> Account:
        return account_of(tracker, settings=Settings(overload=self.overload))


def _shifted(reading: Reading, added_load: ByNode) -> Reading:
    nodes = {
        n: dataclasses.replace(node, load=max(0.0, node.load + added_load.get(n, 0)))
        for n, node in reading.snapshot.nodes.items()
    }
    return Reading(reading.time, dataclasses.replace(reading.snapshot, nodes=nodes))


class Arrivals:
    """The room that new guests have been given, and that no sample shows them using yet."""

    def __init__(self, clock: Clock, overload: float) -> None:
        self._clock, self.overload = clock, overload
        self._records: dict[str, Record] = {}

    def expect(self, decision: Decision) -> None:
        """Set room aside for a guest."""
        record = Record(decision.instance.uuid, decision.instance.name)
        self._records[record.uuid] = boots.starting(record, decision, self._clock.now())

    def forget(self, uuid: str) -> None:
        """Give back the room of a guest."""
        self._records.pop(uuid, None)

    def keep_only(self, names: Collection[str]) -> None:
        """Give back the room of every guest but these domains, and of those that have warmed up."""
        for uuid, record in list(self._records.items()):
            if not (
                record.name in names and record.claim and record.claim.until > self._clock.now()
            ):
                self.forget(uuid)

    def counted_in(self, snapshot: Snapshot) -> Snapshot:
        """Add to each node what its new guests were expected to use and do not use yet."""
        tracker, settings = Tracker(Reading(0, snapshot)), Settings(overload=self.overload)
        nodes = account_of(tracker, dict(self._records), settings=settings).nodes
        return dataclasses.replace(snapshot, nodes=nodes)


@dataclasses.dataclass(frozen=True)
class Outlook:
    """The host as one cycle left it."""

    sampled: Snapshot
    trend: Trend
    ground: HostLimits
    nic_nodes: tuple[int, ...]

    def with_only(self, running: Collection[str]) -> Snapshot:
        """Return the lasting state, less the domains that have ended since."""
        sampled, trend = self.sampled, self.trend.copy()
        ended = [instance for instance in sampled.instances if instance.name not in running]
        trend.drop((instance.uuid for instance in ended), sampled)
        options = options_with(policy=POLICIES["paper"])
        left, loads = (
            Account(Tracker(Reading(0, sampled)), {}, options, 0, None, running),
            trend.loads(),
        )
        nodes = {
            n: dataclasses.replace(at, load=loads.get(n, at.load)) for n, at in left.nodes.items()
        }
        return dataclasses.replace(left.measured, nodes=nodes)


def less_copies(snapshot: Snapshot, copies: Iterable[ByNode]) -> Snapshot:
    """Return the snapshot without the free memory that unfinished copies are about to take."""
    copies = list(copies)
    nodes = {
        n: dataclasses.replace(
            node, free_mib=max(0, node.free_mib - sum(max(0, copy.get(n, 0)) for copy in copies))
        )
        for n, node in snapshot.nodes.items()
    }
    return dataclasses.replace(snapshot, nodes=nodes)
