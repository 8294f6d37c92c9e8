"""The last minute of samples and a fading memory of earlier ones."""

import dataclasses
import functools
import math
import statistics
from array import array
from collections.abc import Collection, Mapping, Sequence

from vnuioa_agent.decide.options import Options
from vnuioa_agent.model import fit
from vnuioa_agent.model.affinity import ByNode, shares
from vnuioa_agent.model.backports import Self
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.plan import History, is_io_intensive
from vnuioa_agent.model.snapshot import Instance, Snapshot

# A guest's home is the fewest nodes that hold this share of the memory that it uses.
_HOME_SHARE = 0.75
# Loads fade over this many times the smoothing.
_MEMORY = 10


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

    The first sample has no rates, so it is only `latest`, and not one of the `readings`. Nor has
    a guest's first, so only those that were `seen_before` the readings have rates in all of them.
    `slow_usage` is the mean over a longer time, and `bursts` has the CPUs that each guest wanted in
    each of the last seconds. `free_waits` has the share of its time that each waits with no lease.
    """

    latest: Reading
    readings: tuple[Reading, ...] = ()
    slow_usage: Usage = Usage({}, {})
    bursts: Mapping[str, Sequence[float]] = dataclasses.field(default_factory=dict)
    io_intensive: frozenset[str] = frozenset()
    free_waits: Mapping[str, float] = dataclasses.field(default_factory=dict)
    seen_before: Collection[str] = ()

    def add(
        self, reading: Reading, options: Options, bursts: Mapping[str, Sequence[float]]
    ) -> Self:
        """Return the tracker with one more sample."""
        added = type(self)(reading, (*self.readings, reading)[-options.samples :])
        dropped = self.readings[: len(self.readings) + 1 - len(added.readings)]
        before = dropped[-1:] if self.readings else (self.latest,)
        kept = math.exp((self.latest.time - reading.time) / (_MEMORY * options.smoothing_s))
        # A mean of fewer samples than that is not worth remembering.
        lasting, known = kept * (len(self.readings) == options.samples), added.readings[0].instances
        slow, quick = self.slow_usage, added.usage
        history, settings = History(io_intensive=self.io_intensive), options.settings
        # Its cached figures are costly, so the new tracker is completed rather than copied.
        vars(added).update(
            slow_usage=Usage(
                {
                    u: _blend(slow.guests.get(u, c), c, lasting * (u in known))
                    for u, c in quick.guests.items()
                },
                {n: _blend(slow.other.get(n, c), c, lasting) for n, c in quick.other.items()},
            ),
            bursts=bursts,
            seen_before=frozenset(before[0].instances) if before else self.seen_before,
            free_waits={
                uuid: kept * self.free_waits.get(uuid, 0)
                if i.confined_to
                else min(seen.cpu_wait or 0 for seen in added.history(uuid))
                for uuid, i in reading.instances.items()
            },
            io_intensive=frozenset(
                uuid for uuid, i in added.smoothed.items() if is_io_intensive(i, history, settings)
            ),
        )
        return added

    def lasting_demand(self, uuid: str) -> float:
        """Return the demand that a guest has had both lately and for longer."""
        return min(self.smoothed[uuid].cpu_demand, self.slow_usage.guests.get(uuid, math.inf))

    @functools.cached_property
    def seconds(self) -> Mapping[str, Sequence[float]]:
        """Each guest's demand in the same last seconds, and then in the latest sample.

        Its mean stands in for the seconds that were not measured.
        """
        count, seconds = max(map(len, self.bursts.values()), default=0), {}
        for uuid, instance in self.latest.instances.items():
            seen = self.bursts.get(uuid, ())
            seconds[uuid] = array("f", [self.smoothed[uuid].cpu_demand]) * (count - len(seen))
            seconds[uuid].extend(seen)
            seconds[uuid].append(instance.cpu_demand)
        return seconds

    @functools.cached_property
    def peaks(self) -> Mapping[str, float]:
        """Each guest's highest demand in those seconds."""
        return {uuid: max(seconds) for uuid, seconds in self.seconds.items()}

    def history(self, uuid: str) -> list[Instance]:
        """Return a guest as each sample that has it saw it, oldest first."""
        return [r.instances[uuid] for r in self.readings if uuid in r.instances]

    @functools.cached_property
    def smoothed(self) -> Mapping[str, Instance]:
        """The latest sample's guests, with their lasting demand and I/O rate."""
        return {uuid: self._smoothed(i) for uuid, i in self.latest.instances.items()}

    @functools.cached_property
    def demand(self) -> float:
        """The lasting demand of all guests."""
        return sum(instance.cpu_demand for instance in self.smoothed.values())

    @functools.cached_property
    def usage(self) -> Usage:
        """The mean usage over the readings."""
        readings = self.readings or (self.latest,)
        others = [reading.usage.other for reading in readings]
        return Usage(
            {
                uuid: statistics.fmean([r.work[uuid] for r in readings if uuid in r.work])
                for uuid in self.latest.instances
            },
            {n: statistics.fmean(other.get(n, 0) for other in others) for n in others[-1]},
        )

    def _smoothed(self, instance: Instance) -> Instance:
        """I/O rates span many powers of ten, so a mean would make one burst last."""
        seen = self.history(instance.uuid) or [instance]
        return instance.but(
            cpu_demand=sum(guest.cpu_demand for guest in seen) / len(seen),
            io_per_s=statistics.median_high(guest.io_per_s for guest in seen),
        )


def _blend(old: float, new: float, kept: float) -> float:
    return kept * old + (1 - kept) * new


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
