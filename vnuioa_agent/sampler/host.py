"""Measuring the whole host."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping

from vnuioa_agent.clock import Clock
from vnuioa_agent.host.cpus import floating_cpus
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.host.process import GONE
from vnuioa_agent.host.usage import CpuTicks, mean_load, read_cpu_ticks, read_memory
from vnuioa_agent.model.affinity import ByNode
from vnuioa_agent.model.errors import one_line
from vnuioa_agent.model.snapshot import Instance, NodeState, Snapshot
from vnuioa_agent.model.topology import Nic, Topology
from vnuioa_agent.sampler.guest import GuestMeter, Surroundings

LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Sample:
    """A snapshot, and what else the report and the applier need from the same moment.

    `promised_mib` is the RAM that guests bound to each node have yet to touch.
    `unconfinable` names the guests that have no cpuset for us to write.
    """

    snapshot: Snapshot
    topology: Topology
    floating_cpus: frozenset[int]
    nics: tuple[Nic, ...]
    nova_vcpus: int
    promised_mib: ByNode
    unconfinable: frozenset[str]


class Sampler:
    """Rates run from one call to the next, so the first call's load and rates are all 0."""

    def __init__(self, machine: Machine, clock: Clock) -> None:
        self._machine = machine
        self._clock = clock
        self._ticks: Mapping[int, CpuTicks] = {}
        self._meters: dict[str, GuestMeter] = {}
        self._missing: Mapping[str, int] = {}

    def sample(self, domains: Iterable[Domain]) -> Sample:
        """Measure the host and those of the domains that are running."""
        domains = list(domains)
        machine, topology = self._machine, self._machine.topology()
        around = Surroundings(
            root=machine.root,
            topology=topology,
            node_of_cpu={cpu: n for n, node in topology.nodes.items() for cpu in node.cpus},
            floating_cpus=floating_cpus(topology, machine.nova_cpus, domains),
            nics=machine.nics(topology),
        )
        earlier_ticks, self._ticks = self._ticks, read_cpu_ticks(machine.root)
        instances = self._measure_guests(around, domains)
        promised_mib = self._promised_mib(topology, instances)
        nodes = {}
        for n, node in topology.nodes.items():
            cpus = node.cpus & around.floating_cpus
            nodes[n] = NodeState(
                cpus=len(cpus),
                load=round(mean_load(earlier_ticks, self._ticks, cpus), 4),
                memory_mib=node.memory_mib,
                free_mib=max(0, round(read_memory(machine.root, n).free_mib - promised_mib[n])),
            )
        return Sample(
            snapshot=Snapshot(nodes, topology.latency, instances, topology.nodes_trustworthy),
            topology=topology,
            floating_cpus=around.floating_cpus,
            nics=around.nics,
            nova_vcpus=machine.nova_cpus.reserved
            + sum(domain.vcpus for domain in domains if domain.managed_by_nova),
            promised_mib=promised_mib,
            unconfinable=frozenset(
                uuid
                for uuid, meter in self._meters.items()
                if meter.cgroup is None or meter.cgroup.cpus() is None
            ),
        )

    def _measure_guests(self, around: Surroundings, domains: list[Domain]) -> tuple[Instance, ...]:
        earlier, self._meters = self._meters, {}
        instances, missing = [], {}
        for domain in domains:
            if not domain.running:
                continue
            try:
                meter = GuestMeter.of(around.root, domain, earlier.get(domain.uuid))
                instances.append(meter.measure(around, self._clock.now()))
                self._meters[domain.uuid] = meter
            except GONE as error:
                # Once is a guest that is starting or ending. Twice is one that we cannot see.
                missing[domain.uuid] = self._missing.get(domain.uuid, 0) + 1
                if missing[domain.uuid] == 2:
                    LOG.warning("Cannot measure %s: %s", one_line(domain.name), one_line(error))
        self._missing = missing
        return tuple(instances)

    def _promised_mib(self, topology: Topology, instances: Iterable[Instance]) -> ByNode:
        """Filling this memory would get a bound guest killed when it came to touch it."""
        promised = dict.fromkeys(topology.nodes, 0.0)
        for instance in instances:
            domain = self._meters[instance.uuid].domain
            if not domain.huge_pages:  # Huge pages were never counted as free.
                for n in domain.bound_to & promised.keys():
                    share_mib = instance.memory_mib / len(domain.bound_to)
                    promised[n] += max(0, share_mib - instance.resident_mib.get(n, 0))
        return promised
