"""The room that new guests have been given, and that no sample shows them using yet."""

import dataclasses
import threading
from collections.abc import Collection

from vnuioa_agent.clock import Clock
from vnuioa_agent.model.plan import Decision
from vnuioa_agent.model.snapshot import Snapshot

# How long a new guest is taken to need to reach its load and to touch its RAM.
_WARM_UP_S = 120


class Arrivals:
    """Guests start on threads of their own, beside the cycle."""

    def __init__(self, clock: Clock, overload: float) -> None:
        self._clock = clock
        self.overload = overload
        self._lock = threading.Lock()
        self._expected: dict[str, tuple[float, Decision]] = {}

    def expect(self, decision: Decision) -> None:
        """Set room aside for a guest."""
        with self._lock:
            self._expected[decision.instance.uuid] = self._clock.now() + _WARM_UP_S, decision

    def forget(self, uuid: str) -> None:
        """Give back the room of a guest that did not start there, or has moved on."""
        with self._lock:
            self._expected.pop(uuid, None)

    def keep_only(self, names: Collection[str]) -> None:
        """Give back the room of every guest but these domains, and of those that have warmed up."""
        with self._lock:
            self._expected = {
                uuid: (until, decision)
                for uuid, (until, decision) in self._expected.items()
                if decision.instance.name in names and until > self._clock.now()
            }

    def counted_in(self, snapshot: Snapshot) -> Snapshot:
        """Add to each node what its new guests were expected to use and do not use yet."""
        with self._lock:
            decisions = [decision for _, decision in self._expected.values()]
        if not decisions:
            return snapshot
        seen, nodes = {i.uuid: i for i in snapshot.instances}, dict(snapshot.nodes)
        for decision in decisions:
            assumed, outcome = decision.instance, decision.outcome
            instance = seen.get(assumed.uuid)
            unused = 1.0
            if instance and assumed.cpu_demand:
                unused = max(0, 1 - instance.cpu_demand / assumed.cpu_demand)
            for n, node in nodes.items():
                touched_mib = instance.resident_mib.get(n, 0) if instance else 0
                untouched_mib = max(0, outcome.added_mib.get(n, 0) - touched_mib)
                # A guess may keep guests off a node, but is no reason to move any away.
                load = min(node.load + unused * outcome.added_load.get(n, 0), self.overload)
                nodes[n] = dataclasses.replace(
                    node, load=max(node.load, load), free_mib=max(0, node.free_mib - untouched_mib)
                )
        return dataclasses.replace(snapshot, nodes=nodes)
