"""Running the latency probe when the hardware is new to us, and only if no guest would mind."""

import logging
import math
import threading
from collections.abc import Sequence

from vnuioa_agent.clock import Clock
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.latency import checked, probe, store
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.model.errors import Error, one_line
from vnuioa_agent.sampler.host import Sample

LOG = logging.getLogger(__name__)

# Guests on a node that is busier than this would slow the probe's loads, and it would slow theirs.
_QUIET_LOAD = 0.25
_FIRST_RETRY_S, _LONGEST_RETRY_S = 600, 86_400


class Prober:
    """Probes a quiet host until one result can be believed, more rarely after each failure.

    The result reaches the sampler through the saved file, so any thread may run a probe.
    """

    def __init__(self, machine: Machine, clock: Clock) -> None:
        self._machine = machine
        self._clock = clock
        self._running = threading.Lock()
        self._hardware: object = None
        self._due = -math.inf
        self._retry_s = _FIRST_RETRY_S
        self._told: set[str] = set()

    def probe_if_due(self, sample: Sample, domains: Sequence[Domain]) -> bool:
        """Return whether a probe ran, which can take minutes and adds to the load meanwhile.

        While one runs, another call returns false at once.
        """
        if not self._running.acquire(blocking=False):
            return False
        try:
            if not self._is_due(sample):
                return False
            if obstacle := _obstacle(sample, domains):
                if obstacle not in self._told:
                    self._told.add(obstacle)
                    LOG.info("Using the firmware's distances: %s", obstacle)
                return False
            self._probe(sample)
            return True
        finally:
            self._running.release()

    def _is_due(self, sample: Sample) -> bool:
        topology = sample.topology
        measured = topology.latency_source in ("file", "probe")
        if measured or len(topology.nodes) < 2 or not topology.nodes_trustworthy:
            return False
        if self._hardware != (hardware := store.hardware_of(topology)):
            self._hardware, self._due, self._retry_s = hardware, -math.inf, _FIRST_RETRY_S
        return self._clock.now() >= self._due

    def _probe(self, sample: Sample) -> None:
        machine, stopping = self._machine, self._clock.stopping.is_set
        LOG.info("Measuring the latency between %d nodes", len(sample.topology.nodes))
        try:
            checked.probe_and_save(machine, sample.topology, sample.floating_cpus, stopping)
        except (Error, OSError) as error:
            if not stopping():
                LOG.warning(
                    "Using the firmware's distances: %s. Trying again when the host is quiet, "
                    "in %d minutes or more",
                    one_line(error),
                    self._retry_s // 60,
                )
        else:
            LOG.info("Measured the latency between nodes, and saved it in %s", machine.probe_file)
        finally:
            # After a success too, since the next call may bring a sample from before it.
            self._due = self._clock.now() + self._retry_s
            self._retry_s = min(2 * self._retry_s, _LONGEST_RETRY_S)


def _obstacle(sample: Sample, domains: Sequence[Domain]) -> str | None:
    if probe.would_disturb(domains):
        return (
            "a probe would evict the caches of pinned or realtime guests. "
            "Run 'vnuioa probe' when that is acceptable"
        )
    if any(node.load > _QUIET_LOAD for node in sample.snapshot.nodes.values()):
        return f"the probe waits until no node's load is over {_QUIET_LOAD:.0%}"
    return None
