"""How many threads ran and waited on each node, and in each cache, in the last second."""

import logging
from collections.abc import Mapping
from pathlib import Path

from vnuioa_agent.decide.starvation import Contention
from vnuioa_agent.enforce.host_state import HostState
from vnuioa_agent.model.record import Lease
from vnuioa_agent.sampler.waits import CpuCounters

LOG = logging.getLogger(__name__)


class Crowding:
    """The kernel's files for this are long, so each is read only while it can matter."""

    def __init__(self, host: HostState, root: Path) -> None:
        self._host, self._root = host, root
        self._earlier: CpuCounters | None = None
        self._latest: CpuCounters | None = None
        self._parts: dict[bool, Mapping[int, Contention]] = {}

    def read(self, leased: bool, some_wait: bool) -> None:
        """Begin a new second, in which some guest is leased, or even waits."""
        seen = self._host.seen
        self._earlier, self._latest, self._parts = self._latest, None, {}
        siblings = seen and any(node.siblings for node in seen.sample.snapshot.nodes.values())
        try:
            if some_wait or (leased and siblings):
                self._latest = CpuCounters(self._root, self._host.now(), some_wait)
        except (OSError, ValueError, IndexError):
            LOG.debug("Reading the CPUs' counters raised", exc_info=True)

    def around(self, lease: Lease) -> tuple[tuple[int, ...], Mapping[int, Contention]]:
        """Return a lease's caches or else its nodes, and all of that kind if they were measured."""
        by_cache = bool(lease.caches)
        if by_cache not in self._parts:
            self._parts[by_cache] = self._measure(by_cache)
        return lease.caches or lease.nodes, self._parts[by_cache]

    def _measure(self, by_cache: bool) -> Mapping[int, Contention]:
        seen, earlier, latest = self._host.seen, self._earlier, self._latest
        if not (seen and earlier and latest and latest.time > earlier.time):
            return {}
        topology, floating = seen.sample.topology, seen.sample.floating_cpus
        snapshot = seen.sample.snapshot
        states = snapshot.caches if by_cache else snapshot.nodes
        polling, measured = seen.sample.polling_cpus[by_cache], {}
        for key, part in (topology.node_caches if by_cache else topology.nodes).items():
            if key in states and (cpus := part.cpus & floating):
                running, waiting = latest.since(earlier, cpus)
                # A vCPU does not poll while a thread waits for its CPU.
                running -= min(running, max(0, polling.get(key, 0) - (waiting or 0)))
                measured[key] = Contention(
                    len(cpus), running, waiting, len(cpus) - states[key].cores
                )
        return measured
