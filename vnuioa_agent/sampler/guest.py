"""Measuring one guest."""

import collections
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from vnuioa_agent.host.cgroup import Cgroup
from vnuioa_agent.host.cpus import allowed_cpus
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.process import Process, Task
from vnuioa_agent.host.topology import device_node
from vnuioa_agent.host.usage import read_packets
from vnuioa_agent.model.affinity import ByNode, shares
from vnuioa_agent.model.snapshot import Instance
from vnuioa_agent.model.topology import Nic, Topology

# The kernel tells only the CPU that a thread last ran on. Keeping this much of the earlier
# samples turns those glimpses into a share.
_RUN_MEMORY = 0.5
# What a thread that did not run counts for, so that an idle guest is still somewhere.
_IDLE_CPU_S = 1e-6


@dataclasses.dataclass(frozen=True)
class Surroundings:
    """What all of a sample's guests have in common."""

    root: Path
    topology: Topology
    node_of_cpu: Mapping[int, int]
    floating_cpus: frozenset[int]
    nics: tuple[Nic, ...]


@dataclasses.dataclass(frozen=True)
class Counters:
    """A guest's counters at one moment."""

    time: float
    cpu_s: float
    threads: Mapping[str, Task]
    packets: Mapping[str, int | None]


@dataclasses.dataclass
class GuestMeter:
    """Follows one QEMU process from sample to sample."""

    domain: Domain
    process: Process
    cgroup: Cgroup | None
    _last: Counters | None = None
    _run_s: dict[int, float] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, root: Path, domain: Domain, earlier: Self | None) -> Self:
        """Return the earlier meter if the guest is still the same process, or else a new one."""
        process = Process.of(root, domain)
        cgroup = Cgroup.of(root, process)
        if earlier and (earlier.process, earlier.cgroup) == (process, cgroup):
            earlier.domain = domain
            return earlier
        return cls(domain, process, cgroup)

    def measure(self, around: Surroundings, now: float) -> Instance:
        """Return the guest since the last call. On the first call it counts as idle and quiet."""
        domain = self.domain
        counters = Counters(
            time=now,
            cpu_s=(self.cgroup or self.process).cpu_s(),
            threads=self.process.vcpu_threads(),
            packets={name: read_packets(around.root, name) for name in domain.interfaces if name},
        )
        last, self._last = self._last or counters, counters
        elapsed_s = (now - last.time) or 1
        confined_to = self._confined_to(around)
        resident = None if domain.huge_pages or not self.cgroup else self.cgroup.resident_mib()
        return Instance(
            uuid=domain.uuid,
            name=domain.name,
            kind=domain.kind,
            workload=domain.workload,
            realtime=domain.realtime,
            vcpus=domain.vcpus,
            memory_mib=domain.memory_mib,
            cpu_demand=round(_rise(last.cpu_s, counters.cpu_s) / elapsed_s, 4),
            io_per_s=round(
                sum(
                    _rise(last.packets.get(name), count) for name, count in counters.packets.items()
                )
                / elapsed_s,
                1,
            ),
            run_share=self._run_share(around, last, counters, confined_to),
            resident_mib={
                n: round(mib, 1)
                for n, mib in (resident or self.process.resident_mib()).items()
                if mib and n in around.topology.nodes
            },
            device_share=self._device_share(around),
            confined_to=confined_to,
        )

    def _confined_to(self, around: Surroundings) -> tuple[int, ...]:
        written = self.cgroup.cpus() if self.cgroup else None
        allowed = allowed_cpus(self.domain, around.floating_cpus)
        nodes = around.topology.nodes_of(allowed & (written or allowed))
        return () if nodes == around.topology.nodes_of(allowed) else nodes

    def _run_share(
        self, around: Surroundings, last: Counters, counters: Counters, confined_to: tuple[int, ...]
    ) -> ByNode:
        run_s = collections.defaultdict(float, {n: s * _RUN_MEMORY for n, s in self._run_s.items()})
        for tid, thread in counters.threads.items():
            if thread.cpu in around.node_of_cpu:
                ran_s = _rise(last.threads.get(tid, thread).cpu_s, thread.cpu_s)
                run_s[around.node_of_cpu[thread.cpu]] += ran_s + _IDLE_CPU_S
        # A sleeping thread still shows its old CPU, though it can no longer run there.
        possible = confined_to or around.topology.nodes_of(around.topology.cpus)
        total_s = sum(run_s[n] for n in possible)
        self._run_s = {n: run_s[n] for n in possible if run_s[n] > total_s / 1000}
        return shares(self._run_s or dict.fromkeys(possible, 1))

    def _device_share(self, around: Surroundings) -> ByNode:
        """Each port counts alike. A virtual port's part is spread over the guests' NICs."""
        weights: dict[int, float] = collections.defaultdict(float)
        for nic in around.nics:
            weights[nic.node] += len(self.domain.interfaces) / len(around.nics)
        for address in self.domain.pci_interfaces:
            device = around.root / "sys/bus/pci/devices" / address
            if (node := device_node(device, around.topology.nodes)) is not None:
                weights[node] += 1
        return shares(weights)


def _rise(before: float | None, after: float | None) -> float:
    """A counter that is new, gone or reset gives no rate."""
    return 0 if before is None or after is None else max(0, after - before)
