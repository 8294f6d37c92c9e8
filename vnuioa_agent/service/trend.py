"""The host's lasting state: its last minute of samples, with our own moves counted in."""

import collections
import copy
import dataclasses
import statistics
from collections.abc import Iterable, Mapping
from typing import Self

from vnuioa_agent.clock import Clock
from vnuioa_agent.model.affinity import ByNode
from vnuioa_agent.model.snapshot import Instance, Snapshot


class Trend:
    """Takes each sample, and gives a smoothed snapshot when a plan needs one."""

    def __init__(self, clock: Clock, samples: int, overload: float, peak_memory_s: float) -> None:
        self._clock = clock
        self._samples = samples
        self.overload = overload
        self._peak_memory_s = peak_memory_s
        self._loads: collections.deque[dict[int, float]] = collections.deque(maxlen=samples)
        self._guests: collections.deque[Mapping[str, Instance]]
        self._guests = collections.deque(maxlen=samples)
        # For a node that has been overloaded: until when that is remembered, and its load then.
        self._peaks: dict[int, tuple[float, float]] = {}

    def add(self, snapshot: Snapshot) -> None:
        """Take a sample."""
        guests = {instance.uuid: instance for instance in snapshot.instances}
        if self._guests:
            self.drop(self._guests[-1].keys() - guests.keys(), snapshot)
        self._loads.append({n: node.load for n, node in snapshot.nodes.items()})
        self._guests.append(guests)
        now = self._clock.now()
        self._peaks = {n: peak for n, peak in self._peaks.items() if peak[0] > now}
        for n, load in self.lasting_loads().items():
            if load > self.overload and self.is_full():
                self._peaks[n] = now + self._peak_memory_s, load

    def shift(self, added_load: ByNode) -> None:
        """Count a move in the earlier samples too, or they would ask for it a second time."""
        for n, added in added_load.items():
            for loads in self._loads:
                loads[n] = max(0.0, loads.get(n, 0) + added)
            if n in self._peaks:
                self._peaks[n] = self._peaks[n][0], self._peaks[n][1] + added

    def drop(self, uuids: Iterable[str], snapshot: Snapshot) -> None:
        """Take the load of guests that have ended out of the earlier samples."""
        for uuid in uuids:
            for loads, guests in zip(self._loads, self._guests, strict=True):
                for n, share in guests[uuid].run_share.items() if uuid in guests else ():
                    if n in snapshot.nodes and (cpus := snapshot.nodes[n].cpus):
                        loads[n] = max(0.0, loads[n] - share * guests[uuid].cpu_demand / cpus)

    def copy(self) -> Self:
        """Return a trend that can be changed on another thread."""
        other = copy.copy(self)
        other._loads, other._guests = copy.deepcopy(self._loads), self._guests.copy()
        other._peaks = dict(self._peaks)
        return other

    def is_full(self) -> bool:
        """Return whether the host has been measured for long enough to act on."""
        return len(self._loads) == self._samples

    def knows(self, uuid: str) -> bool:
        """Return whether a guest has been measured for long enough to act on."""
        return self.is_full() and uuid in self._guests[0]

    def last_seen(self, uuid: str) -> Instance | None:
        """Return a guest as the latest sample that has it saw it."""
        return next((guests[uuid] for guests in reversed(self._guests) if uuid in guests), None)

    def overloaded(self) -> bool:
        """Return whether some node is lastingly overloaded."""
        return any(load > self.overload for load in self.lasting_loads().values())

    def loads(self) -> dict[int, float]:
        """Return each node's lasting load.

        A node that was overloaded counts as no less busy than its relief left it, so that it is not
        filled again in a lull. Only another node's overload may use that room.
        """
        loads = self.lasting_loads()
        if not self.overloaded():
            for n, (_, peak) in self._peaks.items():
                loads[n] = max(loads.get(n, 0), min(peak, self.overload))
        return loads

    def smoothed(self, snapshot: Snapshot) -> Snapshot:
        """Return the last sample with lasting load, demand and I/O in place of its own."""
        loads = self.loads()
        nodes = {n: dataclasses.replace(node, load=loads[n]) for n, node in snapshot.nodes.items()}
        instances = tuple(map(self._smoothed_guest, snapshot.instances))
        return dataclasses.replace(snapshot, nodes=nodes, instances=instances)

    def _smoothed_guest(self, instance: Instance) -> Instance:
        """I/O rates span many powers of ten, so a mean would make one burst last."""
        seen = [guests[instance.uuid] for guests in self._guests if instance.uuid in guests]
        return dataclasses.replace(
            instance,
            cpu_demand=sum(guest.cpu_demand for guest in seen) / len(seen),
            io_per_s=statistics.median_low(guest.io_per_s for guest in seen),
        )

    def lasting_loads(self) -> dict[int, float]:
        """Return each node's mean, which is not an overload unless most of its samples are."""
        lasting = {}
        for n in self._loads[-1] if self._loads else ():
            seen = [loads[n] for loads in self._loads if n in loads]
            mean, spike = statistics.fmean(seen), statistics.median_low(seen) <= self.overload
            lasting[n] = min(mean, self.overload) if spike else mean
        return lasting
