"""Measuring the whole host."""

import collections
import dataclasses
import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from vnuioa_agent.clock import Clock
from vnuioa_agent.host.caches import CacheBalancer
from vnuioa_agent.host.cpus import floating_cpus
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.files import read_optional
from vnuioa_agent.host.hypervisor import Counters
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.host.process import GONE
from vnuioa_agent.host.protected import NovaFacts
from vnuioa_agent.host.unmovable import slow_nodes
from vnuioa_agent.host.usage import CpuTicks, mean_load, read_cpu_ticks, read_memory
from vnuioa_agent.model.affinity import ByNode
from vnuioa_agent.model.errors import Error, one_line
from vnuioa_agent.model.hyperthreads import work_of
from vnuioa_agent.model.snapshot import CacheState, Instance, NodeState, Snapshot
from vnuioa_agent.model.topology import Nic, Topology
from vnuioa_agent.outage import Outage
from vnuioa_agent.sampler import bound_guests
from vnuioa_agent.sampler.bursts import BurstMeter
from vnuioa_agent.sampler.devices import Traffic
from vnuioa_agent.sampler.fabric import Fabric
from vnuioa_agent.sampler.guest import GuestMeter, Surroundings

LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Sample:
    """A snapshot, and what else the report and the applier need from the same moment.

    `promised_mib` is the RAM that guests bound to each node have yet to touch.
    `unconfinable` names the guests that have no cpuset for us to write, and `written_cpus` gives
    what each guest's holds. `domains` are the running ones, measured or not.
    The kernel demotes to `slow_nodes`. Loads leave out the `polling_cpus`, by node and by cache.
    The guests in `awaiting_choice` are left alone only because their extra specs are unknown.
    """

    snapshot: Snapshot
    topology: Topology
    floating_cpus: frozenset[int]
    nics: tuple[Nic, ...]
    nova_vcpus: int
    promised_mib: ByNode
    unconfinable: frozenset[str]
    domains: Mapping[str, Domain]
    written_cpus: Mapping[str, frozenset[int]]
    traffic: Traffic
    slow_nodes: frozenset[int] = frozenset()
    awaiting_choice: frozenset[str] = frozenset()
    nova: NovaFacts = dataclasses.field(default_factory=NovaFacts)
    stopped: Sequence[Domain] = ()
    polling_cpus: tuple[ByNode, ByNode] = ({}, {})
    burst_meters: Mapping[str, BurstMeter] = dataclasses.field(default_factory=dict)


class _Fault(NamedTuple):
    gone: bool
    logged: bool


class Sampler:
    """Rates run from one call to the next, so the first call's load and rates are all 0."""

    def __init__(self, machine: Machine, clock: Clock) -> None:
        self._machine = machine
        self._clock = clock
        self.fabric = Fabric(machine)
        self._ticks: Mapping[int, CpuTicks] = {}
        self._meters: dict[str, GuestMeter] = {}
        self._faults: Mapping[str, _Fault] = {}
        self._bound_resident: Mapping[str, ByNode] = {}
        self._nova = machine.protected.nova()
        self._nova_outage = Outage(LOG, "Reading Nova's configuration", "using what it last said")

    def sample(
        self,
        domains: Sequence[Domain],
        counters: Mapping[str, Counters] | None = None,
        moving: Collection[str] = (),
        merged_mib: Mapping[str, ByNode] | None = None,
    ) -> Sample:
        """Measure the host and its running guests.

        `moving` names those lately moved, and `merged_mib` has what KSM kept on each node then.
        """
        machine = self._machine
        try:
            self._nova = machine.protected.nova()
        except (Error, OSError) as error:
            self._nova_outage.failed(error)
        else:
            self._nova_outage.worked()
        domains = list(map(machine.scope.apply, domains))
        topology, traffic = self.fabric.read(domains, self._clock.now())
        # Bit 0 is balancing between nodes. Bit 1, memory tiering, leaves these figures alone.
        numa_balancing = read_optional(machine.root / "proc/sys/kernel/numa_balancing") in (
            "1",
            "3",
        )
        tolerance = machine.protected.cache_tolerance() if topology.node_caches else 0
        around = Surroundings(
            topology=topology,
            floating_cpus=floating_cpus(topology, self._nova.cpus, domains),
            traffic=traffic,
            numa_balancing=numa_balancing,
            cache_balancer=CacheBalancer.of(tolerance, numa_balancing, topology),
            slow_nodes=slow_nodes(machine.root, topology),
        )
        earlier_ticks, self._ticks = self._ticks, read_cpu_ticks(machine.root)
        instances = self._measure_guests(around, domains, counters or {}, moving, merged_mib or {})
        memory = {n: read_memory(machine.root, n) for n in topology.nodes}
        # Filling this memory would get a bound guest killed when it came to touch it.
        promised_mib = bound_guests.promised_mib(
            self._bound_guests(domains, instances),
            {n: memory[n].free_mib for n in memory},
        )
        left_mib = {n: round(memory[n].free_mib - promised_mib[n]) for n in memory}

        polling, polling_in_cache = self._polling(instances)

        def busy(cpus: frozenset[int], idling: float) -> float:
            return max(0, mean_load(earlier_ticks, self._ticks, cpus) * len(cpus) - idling)

        nodes = {}
        for n, cpus in around.floating_on.items():
            cores = topology.count_cores(cpus)
            worth = machine.sibling_worth if cores < len(cpus) else 1
            nodes[n] = NodeState(
                cpus=len(cpus),
                load=round(
                    work_of(busy(cpus, polling[n]), cores, worth)
                    / (work_of(len(cpus), cores, worth) or 1),
                    4,
                ),
                memory_mib=topology.nodes[n].memory_mib,
                free_mib=0 if n in topology.withheld_nodes else max(0, left_mib[n]),
                siblings=len(cpus) - cores,
                sibling_worth=worth,
            )
        caches = {
            cpu: CacheState(
                around.node_of_cpu[cpu],
                topology.count_cores(cpus),
                round(busy(cpus, polling_in_cache[cpu]), 2),
            )
            for cpu, cpus in around.floating_in.items()
        }
        return Sample(
            snapshot=Snapshot(
                nodes,
                topology.latency,
                instances,
                topology.nodes_trustworthy,
                topology.latency_source,
                around.numa_balancing,
                # A bound guest takes pages that are really free before the kernel drops cache.
                cache_mib={n: min(memory[n].cache_mib, nodes[n].free_mib) for n in nodes},
                shortfall_mib={n: -mib for n, mib in left_mib.items() if mib < 0},
                caches=caches,
                cache_balancing=bool(caches and tolerance),
            ),
            topology=topology,
            floating_cpus=around.floating_cpus,
            nics=traffic.nics(),
            nova_vcpus=self._nova.cpus.reserved
            + sum(domain.vcpus for domain in domains if domain.managed_by_nova),
            promised_mib=promised_mib,
            unconfinable=frozenset(u for u, m in self._meters.items() if not m.kernel.confinable),
            domains={domain.uuid: domain for domain in domains if domain.running},
            written_cpus={uuid: meter.written_cpus for uuid, meter in self._meters.items()},
            traffic=traffic,
            slow_nodes=around.slow_nodes,
            awaiting_choice=frozenset(d.uuid for d in domains if machine.scope.awaits_choice(d)),
            nova=self._nova,
            polling_cpus=(dict(polling), dict(polling_in_cache)),
            burst_meters={uuid: meter.bursts for uuid, meter in self._meters.items()},
            stopped=[domain for domain in domains if not domain.running],
        )

    def _measure_guests(
        self,
        around: Surroundings,
        domains: Iterable[Domain],
        counters: Mapping[str, Counters],
        moving: Collection[str],
        merged_mib: Mapping[str, ByNode],
    ) -> tuple[Instance, ...]:
        earlier, self._meters = self._meters, {}
        instances, faults = [], {}
        for domain in domains:
            if not domain.running:
                continue
            uuid, now = domain.uuid, self._clock.now()
            try:
                meter = earlier.get(uuid)
                if meter is None or not meter.follows(domain):
                    meter = GuestMeter(self._machine, domain)
                if uuid in counters:
                    meter.count(counters[uuid], now)
                meter.own_memory.expect_merged(merged_mib.get(uuid, {}), now)
                instances.append(meter.measure(around, now, uuid in moving))
                self._meters[uuid] = meter
            except Exception as error:
                faults[uuid] = self._fault(domain, error)
        self._faults = faults
        return tuple(instances)

    def _polling(self, instances: Iterable[Instance]) -> tuple[ByNode, ByNode]:
        """Return the shared CPUs that KVM's halt polling took on each node, and in each cache."""
        by_node, by_cache = (collections.defaultdict[int, float](float) for _ in range(2))
        for guest in instances:
            meter = self._meters[guest.uuid]
            shared = sum(guest.bound_vcpus.values()) / guest.vcpus if meter.domain.pinned else 1
            for total, where in (by_node, guest.run_share), (by_cache, guest.cache_share):
                for part, share in where.items() if meter.polling_cpus else ():
                    total[part] += share * shared * meter.polling_cpus
        return by_node, by_cache

    def _fault(self, domain: Domain, error: Exception) -> _Fault:
        """Name a guest once for as long as it cannot be measured."""
        earlier, gone = self._faults.get(domain.uuid), isinstance(error, GONE)
        cause = one_line(error if isinstance(error, Error | OSError) else repr(error))
        # Gone once is a guest that is starting or ending. Twice is one that we cannot see.
        logged = earlier is not None or not gone
        if logged and not (earlier and earlier.logged):
            LOG.warning("Cannot measure %s: %s", one_line(domain.name), cause)
        return _Fault(gone, logged)

    def _bound_guests(
        self, domains: Sequence[Domain], instances: Iterable[Instance]
    ) -> list[tuple[Domain, ByNode]]:
        """Return each with the RAM that it has touched, as of when it could last be measured.

        Nova keeps the claim of one that is shut off, and will start it on the same nodes.
        """
        resident: dict[str, ByNode] = {
            domain.uuid: {} for domain in domains if domain.managed_by_nova and not domain.running
        }
        for uuid in self._faults.keys() & self._bound_resident.keys():
            resident[uuid] = {} if self._faults[uuid].gone else self._bound_resident[uuid]
        resident.update((instance.uuid, instance.resident_mib) for instance in instances)
        bound = [(d, resident[d.uuid]) for d in domains if d.bound_mib and d.uuid in resident]
        self._bound_resident = {domain.uuid: mib for domain, mib in bound}
        return bound
