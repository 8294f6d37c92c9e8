"""What the kernel tells of one guest, through files that are kept open from sample to sample."""

import contextlib
import functools
from collections.abc import Mapping, Sequence

from vnuioa_agent.host import cgroup, process
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.files import OpenFile, read
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.model.affinity import ByNode, shares
from vnuioa_agent.model.idlist import parse_ids
from vnuioa_agent.sampler.vcpus import VcpuMeter

# The kernel tells only the CPU that a thread last ran on. Keeping this much of the earlier
# samples turns those glimpses into a share.
_RUN_MEMORY = 0.5
# What a thread that did not run counts for, so that an idle guest is still somewhere.
_IDLE_CPU_S = 1e-6
# numa_maps walks the page tables, so where nothing else tells residence it is read this rarely.
_MAPS_INTERVAL_S = 120
_FAULTS_INTERVAL_S = 60
# Fewer hinting faults than this are too few to say where a guest's accesses go.
_MIN_FAULTS = 100


class KernelMeter:
    """One QEMU process. Every method raises one of `process.GONE` once that has ended."""

    def __init__(self, machine: Machine, domain: Domain) -> None:
        self._root = root = machine.root
        self._read_maps = functools.partial(machine.protected.resident_mib, domain.name)
        self._process = process.Process.of(root, domain.name, domain.uuid)
        self._group = group = cgroup.Cgroup.of(root, self._process)
        self._threads = self._process.vcpu_threads()
        self._thread_stats = [OpenFile(thread / "stat") for thread in self._threads]
        self.vcpus = VcpuMeter(self._threads, group, domain.cpu_capped)
        self._cpu_stat = (
            OpenFile(group.directory / "cpu.stat", 64)
            if group
            else OpenFile(self._process.directory / "stat")
        )
        self._cpuset = self._open("cpuset.cpus")
        # The cgroup does not count huge pages, but numa_maps is cheap for them.
        self._numa_stat = None if domain.huge_pages else self._open("memory.numa_stat")
        self.complete = group is not None and len(self._threads) >= domain.vcpus
        self.confinable = self._cpuset is not None
        self.sources = {"cpu_demand": "cgroup" if group else "procfs"}
        self._cpu_s: tuple[float, float] | None = None
        self._thread_s: list[float | None] = [None] * len(self._threads)
        self._run_s: dict[int, float] = {}
        self._resident: ByNode = {}
        self._maps_due = self._faults_due = 0.0
        self._faults: ByNode = {}
        self._access_share: ByNode = {}

    def is_current(self) -> bool:
        """Return whether the process still has the cgroup and the threads that we opened."""
        found = cgroup.Cgroup.of(self._root, self._process), self._process.vcpu_threads()
        return found == (self._group, self._threads)

    def cpu_s(self) -> float:
        """Return its CPU time so far. Any thread may call this."""
        data = self._cpu_stat.read()
        return cgroup.parse_cpu_s(data) if self._group else process.parse_stat(data)[0]

    def cpu_demand(self, now: float) -> float:
        """Return the CPUs used since the last call, or 0 on the first."""
        cpu_s = self.cpu_s()
        (then, earlier_s), self._cpu_s = self._cpu_s or (now, cpu_s), (now, cpu_s)
        return max(0.0, cpu_s - earlier_s) / (now - then) if now > then else 0.0

    def cpu_wait(self, now: float) -> float | None:
        """Return the share of the time since the last call that its worst vCPU waited for a CPU."""
        return self.vcpus.measure(now).wait

    def written_cpus(self) -> frozenset[int]:
        """Return what was last written to the guest's cpuset, which is empty if nothing was."""
        return _parse_cpus(self._cpuset.read()) if self._cpuset else frozenset()

    def run_share(self, node_of_cpu: Mapping[int, int], possible: Sequence[int]) -> ByNode:
        """Return where the vCPUs ran, among the nodes, or caches, that they can run on now."""
        if len(possible) == 1:
            self._thread_s = [None] * len(self._threads)
            self._run_s = {}
            return {possible[0]: 1.0}
        run_s = {n: seconds * _RUN_MEMORY for n, seconds in self._run_s.items() if n in possible}
        for index, stat in enumerate(self._thread_stats):
            cpu_s, _, cpu = process.parse_stat(stat.read())
            earlier_s, self._thread_s[index] = self._thread_s[index], cpu_s
            # A sleeping thread still shows its old CPU, though it can no longer run there.
            if (node := node_of_cpu.get(cpu)) in possible and node is not None:
                ran_s = cpu_s - earlier_s if earlier_s is not None and cpu_s > earlier_s else 0
                run_s[node] = run_s.get(node, 0) + ran_s + _IDLE_CPU_S
        least_s = sum(run_s.values()) / 1000
        self._run_s = {n: seconds for n, seconds in run_s.items() if seconds > least_s}
        return shares(self._run_s or dict.fromkeys(possible, 1))

    def resident_mib(self, now: float, moving: bool) -> ByNode:
        """Return the guest's own memory on each node. `moving` says that a move may change it."""
        counted = cgroup.parse_resident_mib(self._numa_stat.read()) if self._numa_stat else {}
        # A cgroup counts nothing for a guest that started before it had the memory controller.
        self.sources["resident_mib"] = "cgroup" if counted else "numa_maps"
        if counted:
            self._resident = counted
        elif moving or now >= self._maps_due:
            self._maps_due = now + _MAPS_INTERVAL_S
            self._resident = self._read_maps()
        return self._resident

    def access_share(self, now: float) -> ByNode:
        """Return the paper's NC from NUMA hinting faults, or nothing unless they are fresh.

        The kernel's figures are decaying averages, which freeze while a vCPU idles.
        """
        if now >= self._faults_due:
            self._faults_due = now + _FAULTS_INTERVAL_S
            faults: dict[int, float] = {}
            for thread in self._threads:
                with contextlib.suppress(FileNotFoundError):  # Needs CONFIG_SCHED_DEBUG.
                    for n, count in process.parse_numa_faults(
                        read(thread / "sched").encode()
                    ).items():
                        faults[n] = faults.get(n, 0) + count
            fresh = self._faults and faults != self._faults and sum(faults.values()) >= _MIN_FAULTS
            self._faults, self._access_share = faults, shares(faults) if fresh else {}
        # They lag a move, but no access can go to a node on which the guest has no pages.
        return shares({n: share for n, share in self._access_share.items() if n in self._resident})

    def _open(self, name: str) -> OpenFile | None:
        exists = self._group and (self._group.directory / name).exists()
        return OpenFile(self._group.directory / name) if self._group and exists else None


@functools.lru_cache(maxsize=256)
def _parse_cpus(data: bytes) -> frozenset[int]:
    return parse_ids(data.decode())
