"""Running the latency probe when the hardware is new to us, and only if no guest would mind."""

import logging
from collections.abc import Sequence

from vnuioa_agent.clock import Clock
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.latency import probe, store
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.model.errors import Error, one_line
from vnuioa_agent.sampler.host import Sample

LOG = logging.getLogger(__name__)


class Prober:
    """Tries once for each hardware, so that a probe that fails is not run at every cycle."""

    def __init__(self, machine: Machine, clock: Clock) -> None:
        self._machine = machine
        self._clock = clock
        self._tried: object = None

    def probe_if_due(self, sample: Sample, domains: Sequence[Domain]) -> bool:
        """Return whether a probe ran, which spoils the load that the next sample would measure."""
        topology = sample.topology
        measured = topology.latency_source in ("file", "probe")
        if measured or len(topology.nodes) < 2 or not topology.nodes_trustworthy:
            return False
        if self._tried == (hardware := store.hardware_of(topology)):
            return False
        self._tried = hardware
        if probe.would_disturb(domains):
            LOG.info(
                "Using the firmware's distances: a probe would evict the caches of pinned or "
                "realtime guests. Run 'vnuioa probe' when that is acceptable"
            )
            return False
        machine = self._machine
        try:
            latency = probe.probe(
                machine.root, topology, sample.floating_cpus, self._clock.stopping.is_set
            )
            store.save(machine.probe_file, topology, latency)
        except (Error, OSError) as error:
            LOG.warning("Using the firmware's distances: %s", one_line(error))
        else:
            LOG.info("Measured the latency between nodes, and saved it in %s", machine.probe_file)
        return True
