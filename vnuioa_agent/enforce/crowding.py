"""How many threads ran and waited on each node, and in each cache, in the last second."""

import logging
from collections.abc import Mapping

from vnuioa_agent.decide.harm import Contention, Crowd, crowd_of
from vnuioa_agent.enforce.host_state import HostState
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.model.record import Lease
from vnuioa_agent.sampler.waits import CpuCounters

LOG = logging.getLogger(__name__)


class Crowding:
    """The kernel's files for this are long, so they are read only while some guest is leased."""

    def __init__(self, host: HostState, machine: Machine) -> None:
        self._host, self._machine = host, machine
        self._earlier: CpuCounters | None = None
        self._latest: CpuCounters | None = None
        self._parts: dict[bool, Mapping[int, Contention]] = {}

    def read(self, leased: bool) -> None:
        """Begin a new second."""
        self._earlier, self._latest, self._parts = self._latest, None, {}
        try:
            self._latest = CpuCounters(self._machine.root, self._host.now()) if leased else None
        except (OSError, ValueError, IndexError):
            LOG.debug("Reading the CPUs' counters raised", exc_info=True)

    def around(self, lease: Lease) -> Crowd:
        """Return the state of a lease's caches, or else of its nodes."""
        by_cache = bool(lease.caches)
        if by_cache not in self._parts:
            self._parts[by_cache] = self._measure(by_cache)
        own = lease.caches or lease.nodes
        return crowd_of(own, self._parts[by_cache], self._machine.sibling_worth)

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
