"""The last minute of samples, from which the account is made."""

import dataclasses
import functools
import statistics
from collections.abc import Mapping

from vnuioa_agent.model import fit
from vnuioa_agent.model.affinity import ByNode, shares
from vnuioa_agent.model.backports import Self
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.snapshot import Instance, Snapshot

# A guest's home is the fewest nodes that hold this share of the memory that it uses.
_HOME_SHARE = 0.75


@dataclasses.dataclass(frozen=True)
class Usage:
    """The work that each movable guest did, and that all else did on each node, in cores."""

    guests: Mapping[str, float]
    other: ByNode


@dataclasses.dataclass(frozen=True)
class Reading:
    """One sample, with the time at which it began."""

    time: float
    snapshot: Snapshot

    @functools.cached_property
    def instances(self) -> Mapping[str, Instance]:
        """Its guests, by UUID."""
        return {instance.uuid: instance for instance in self.snapshot.instances}

    @functools.cached_property
    def homes(self) -> Mapping[str, Nodes]:
        """Each guest's home, as measured."""
        return {uuid: home_of(self.snapshot, i) for uuid, i in self.instances.items()}

    @functools.cached_property
    def work(self) -> Mapping[str, float]:
        """What each guest got done, in cores. A thread that shares its core does less."""
        work = {uuid: instance.cpu_demand for uuid, instance in self.instances.items()}
        for n, node in self.snapshot.nodes.items():
            if lost := 1 - node.speed:
                for uuid, instance in self.instances.items():
                    work[uuid] -= lost * instance.run_share.get(n, 0) * instance.cpu_demand
        return work

    @functools.cached_property
    def usage(self) -> Usage:
        """Its load, told apart by who caused it."""
        nodes, work = self.snapshot.nodes, self.work
        movable = [i for i in self.snapshot.instances if i.kind.movable]
        other = {n: node.load * node.capacity for n, node in nodes.items()}
        for instance in movable:
            for n, share in instance.run_share.items():
                other[n] -= share * work[instance.uuid]
        # Where a thread ran is known only roughly, so one node's deficit is another's excess.
        excess = sum(cpus for cpus in other.values() if cpus > 0)
        scale = max(0, sum(other.values())) / excess if excess else 0
        return Usage(
            {instance.uuid: work[instance.uuid] for instance in movable},
            {n: max(0, cpus) * scale for n, cpus in other.items()},
        )


@dataclasses.dataclass(frozen=True)
class Tracker:
    """The last minute of samples. It is immutable, so any thread may read it.

    The first sample has no rates, so it is only `latest`, and not one of the `readings`.
    `peaks` has, for each node that was overloaded, until when that counts and the usage then.
    """

    latest: Reading
    readings: tuple[Reading, ...] = ()
    peaks: Mapping[int, tuple[float, Usage]] = dataclasses.field(default_factory=dict)

    def add(self, reading: Reading, samples: int) -> Self:
        """Return the tracker with one more sample, and at most so many."""
        peaks = {n: peak for n, peak in self.peaks.items() if peak[0] > reading.time}
        return type(self)(reading, (*self.readings, reading)[-samples:], peaks)

    def with_peaks(self, nodes: list[int], until: float) -> Self:
        """Return the tracker with the usage of these overloaded nodes remembered."""
        if not nodes:
            return self
        peaks = {**self.peaks, **dict.fromkeys(nodes, (until, self.mean_usage))}
        return dataclasses.replace(self, peaks=peaks)

    def knows(self, uuid: str, samples: int) -> bool:
        """Return whether a guest has been measured for long enough to be moved."""
        return len(self.readings) >= samples and uuid in self.readings[0].instances

    def history(self, uuid: str) -> list[Instance]:
        """Return a guest as each sample that has it saw it, oldest first."""
        return [r.instances[uuid] for r in self.readings if uuid in r.instances]

    @functools.cached_property
    def smoothed(self) -> Mapping[str, Instance]:
        """The latest sample's guests, with their lasting demand and I/O rate."""
        return {uuid: self._smoothed(i) for uuid, i in self.latest.instances.items()}

    @functools.cached_property
    def mean_usage(self) -> Usage:
        """The lasting usage."""
        readings = self.readings or (self.latest,)
        others = [reading.usage.other for reading in readings]
        return Usage(
            {
                uuid: statistics.fmean(r.work[uuid] for r in readings if uuid in r.work)
                for uuid in self.latest.instances
            },
            {n: statistics.fmean(other.get(n, 0) for other in others) for n in others[-1]},
        )

    def _smoothed(self, instance: Instance) -> Instance:
        """I/O rates span many powers of ten, so a mean would make one burst last.

        Traffic that has just begun counts at once. The plans that a move needs show that it lasts.
        """
        seen = self.history(instance.uuid) or [instance]
        return instance.but(
            cpu_demand=sum(guest.cpu_demand for guest in seen) / len(seen),
            io_per_s=max(instance.io_per_s, statistics.median_low(g.io_per_s for g in seen)),
        )


def home_of(snapshot: Snapshot, instance: Instance) -> Nodes:
    """Return the nodes that hold most of a guest's memory, and enough CPUs for its vCPUs."""
    held, nodes = shares(instance.used_memory) or instance.run_share, snapshot.nodes
    home: list[int] = []
    for n in sorted(held.keys() & nodes.keys(), key=lambda n: (-held[n], n)):
        if sum(held[m] for m in home) < _HOME_SHARE:
            home.append(n)
    if not instance.kind.movable:
        return tuple(sorted(home))
    if sum(nodes[n].cpus for n in home) < instance.vcpus:
        growth = fit.growth(nodes, snapshot.latency, tuple(home))
        home = list(next((grown for cpus, grown in growth if cpus >= instance.vcpus), nodes))
    return tuple(n for n in sorted(home) if nodes[n].cpus)
