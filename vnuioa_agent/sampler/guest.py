"""Measuring one guest."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

from vnuioa_agent.host.caches import CacheBalancer
from vnuioa_agent.host.cpus import allowed_cpus
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.hypervisor import Counters
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.model.affinity import ByNode, shares
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.flavor import Workload
from vnuioa_agent.model.snapshot import Instance
from vnuioa_agent.model.topology import Topology
from vnuioa_agent.sampler.bound_guests import bound_vcpus
from vnuioa_agent.sampler.bursts import BurstMeter
from vnuioa_agent.sampler.devices import Traffic
from vnuioa_agent.sampler.kernel import KernelMeter
from vnuioa_agent.sampler.own_memory import OwnMemory
from vnuioa_agent.sampler.rates import Rates

# Where nothing counts a device's requests, it is taken to be this busy when devices are weighed.
_UNCOUNTED_PER_S = 1000
# What an idle port counts for. An idle disk counts for nothing, so a quiet guest keeps its NIC.
_IDLE_PORT_PER_S = 1


@dataclasses.dataclass
class Surroundings:
    """What all of a sample's guests have in common."""

    topology: Topology
    floating_cpus: frozenset[int]
    traffic: Traffic
    numa_balancing: bool
    slow_nodes: frozenset[int]
    cache_balancer: CacheBalancer

    def __post_init__(self) -> None:
        nodes = self.topology.nodes
        self.node_of_cpu = {cpu: n for n, node in nodes.items() for cpu in node.cpus}
        self.floating_on = {n: node.cpus & self.floating_cpus for n, node in nodes.items()}
        self.cpu_nodes = self.topology.nodes_of(self.topology.cpus)
        caches = self.topology.node_caches
        self.cache_of_cpu = {cpu: first for first, cache in caches.items() for cpu in cache.cpus}
        in_caches = ((first, cache.cpus & self.floating_cpus) for first, cache in caches.items())
        self.floating_in = {first: cpus for first, cpus in in_caches if cpus}
        self._reaches: dict[tuple[frozenset[int] | None, frozenset[int]], _Reach] = {}

    def confined_to(self, domain: Domain, written: frozenset[int]) -> Nodes:
        """Return the nodes that a written cpuset holds a guest to, or none if it leaves it all."""
        return self.reach(domain, written).confined_to

    def reach(self, domain: Domain, written: frozenset[int]) -> "_Reach":
        key = domain.cpuset, written
        if key not in self._reaches:
            topology, allowed = self.topology, allowed_cpus(domain, self.floating_cpus)
            usable = allowed & (written or allowed)
            nodes, caches = topology.nodes_of(usable), self._caches_of(usable)
            free = (nodes, caches) == (topology.nodes_of(allowed), self._caches_of(allowed))
            self._reaches[key] = _Reach(
                () if free else nodes,
                tuple(topology.node_caches) if free or not nodes else caches,
                tuple(first for first, cpus in self.floating_in.items() if not cpus <= allowed),
            )
        return self._reaches[key]

    def _caches_of(self, cpus: frozenset[int]) -> tuple[int, ...]:
        return tuple(first for first, own in self.floating_in.items() if own & cpus)


class _Reach(NamedTuple):
    """`caches` are those that a guest can be running in now."""

    confined_to: Nodes
    caches: tuple[int, ...]
    barred_caches: tuple[int, ...]


class GuestMeter:
    """Follows one run of one guest from sample to sample."""

    def __init__(self, machine: Machine, domain: Domain) -> None:
        self.domain = domain
        self.kernel = KernelMeter(machine, domain)
        self.bursts = BurstMeter(self.kernel.cpu_s)
        self.written_cpus: frozenset[int] = frozenset()
        self.own_memory = OwnMemory(functools.partial(machine.protected.merged_mib, domain.name))
        self.polling_cpus = 0.0
        self._disks, self._times = Rates(), Rates()
        self._perf: tuple[int, int] | None = None
        self._cpi: float | None = None

    def follows(self, domain: Domain) -> bool:
        """Take a guest's latest definition. Return false if its files must be found again."""
        same_run = (domain.run_id, domain.vcpus) == (self.domain.run_id, self.domain.vcpus)
        self.domain = domain
        self.kernel.vcpus.capped = domain.cpu_capped
        # A guest that was seen while it started may have had no vCPU threads or cgroup yet.
        return same_run and (self.kernel.complete or self.kernel.is_current())

    def count(self, counters: Counters, now: float) -> None:
        """Take libvirt's counters, whose rates hold until the next poll."""
        if counters.block_requests:  # Absent while the domain has a job.
            self._disks.update(counters.block_requests, now)
        if counters.polling_ns:
            self._times.update(dict(zip(("polling", "all"), counters.polling_ns, strict=True)), now)
        earlier, self._perf, self._cpi = self._perf, counters.perf, None
        if earlier and counters.perf:
            cycles, instructions = counters.perf[0] - earlier[0], counters.perf[1] - earlier[1]
            self._cpi = round(cycles / instructions, 3) if cycles > 0 and instructions > 0 else None

    def measure(self, around: Surroundings, now: float, moving: bool) -> Instance:
        """Return the guest since the last call. On the first call it counts as idle and quiet."""
        domain, kernel = self.domain, self.kernel
        cpu_time, times = kernel.cpu_demand(now), self._times.per_s
        # Polling stops as soon as anything else wants the CPU, so it is no demand.
        polling = min(1, times.get("polling", 0) / (times.get("all") or math.inf))
        self.polling_cpus, self.bursts.work_share = cpu_time * polling, 1 - polling
        vcpus = kernel.vcpus.measure(now)
        self.written_cpus = kernel.written_cpus()
        reach = around.reach(domain, self.written_cpus)
        run_share, cache_share = self._where_it_ran(around, reach)
        resident_mib, demoted_mib, merged_mib = self.own_memory.split(
            kernel.resident_mib(now, moving), around.slow_nodes
        )
        access_share = kernel.access_share(now) if around.numa_balancing else {}
        if demoted_mib or merged_mib:
            access_share = shares({n: access_share.get(n, 0) for n in resident_mib})
        io_per_s, device_share, untraced, uncounted = self._io(around.traffic)
        # A port whose packets nothing counts was hardly asked for in order to leave it idle.
        assume_io = domain.workload is Workload.AUTO and uncounted
        return Instance(
            uuid=domain.uuid,
            name=domain.name,
            display_name=domain.display_name,
            kind=domain.kind,
            workload=Workload.IO if assume_io else domain.workload,
            realtime=domain.realtime,
            paused=domain.paused,
            vcpus=domain.vcpus,
            memory_mib=domain.memory_mib,
            cpu_demand=cpu_time - self.polling_cpus,
            io_per_s=io_per_s,
            run_share=run_share,
            cache_share=cache_share,
            required=domain.required,
            cache_use=domain.cache_use,
            cache_balanced=around.cache_balancer.takes(sum(resident_mib.values()), cpu_time),
            barred_caches=reach.barred_caches,
            resident_mib=resident_mib,
            demoted_mib=demoted_mib,
            merged_mib=merged_mib,
            access_share=access_share,
            cpi=self._cpi,
            cpu_wait=vcpus.wait,
            io_threads=0 if vcpus.cpus is None else max(0, round(cpu_time - vcpus.cpus)),
            bound_vcpus=bound_vcpus(domain, around.floating_on) if domain.pinned else {},
            device_share=device_share,
            confined_to=reach.confined_to,
            untraced=untraced,
            sources={
                **kernel.sources,
                "access_share": "numa_faults" if access_share else "residence",
                "io_per_s": "assumed" if assume_io else "counters",
                "cpi": "perf" if self._cpi else "none",
            },
        )

    def _where_it_ran(self, around: Surroundings, reach: _Reach) -> tuple[ByNode, ByNode]:
        """Return its shares by node and by cache. One look at its threads gives both."""
        if not reach.caches:
            nodes = reach.confined_to or around.cpu_nodes
            return self.kernel.run_share(around.node_of_cpu, nodes), {}
        by_cache = self.kernel.run_share(around.cache_of_cpu, reach.caches)
        by_node: dict[int, float] = {}
        for first, share in by_cache.items():
            n = around.node_of_cpu[first]
            by_node[n] = by_node.get(n, 0.0) + share
        return shares(by_node), by_cache

    def _io(self, traffic: Traffic) -> tuple[float, ByNode, Mapping[str, str], bool]:
        """Return the request rate, its share by node, what is untraced, and if any is uncounted."""
        total, uncounted, untraced = 0.0, False, {}
        weights: dict[int, float] = {}
        for name, route, is_disk in traffic.wiring.channels.get(self.domain.uuid, ()):
            rate = (self._disks.per_s if is_disk else traffic.packets_per_s).get(name)
            total += rate or 0
            if rate is None and name in traffic.wiring.functions:
                rate, uncounted = _UNCOUNTED_PER_S, True
            weight = (rate or 0) + (0 if is_disk else _IDLE_PORT_PER_S)
            by_node = traffic.share_of(route)
            for node, share in by_node.items():
                weights[node] = weights.get(node, 0) + weight * share
            if not by_node:
                untraced[name] = traffic.problem_of(route)
        return total, shares(weights), untraced, uncounted
