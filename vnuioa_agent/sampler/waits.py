"""The figures that are read each second: how long a leased guest waits, and who has the CPUs."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from vnuioa_agent.host.cgroup import Cgroup
from vnuioa_agent.host.files import read, read_optional
from vnuioa_agent.host.process import GONE, Process
from vnuioa_agent.host.usage import mean_load, read_cpu_ticks
from vnuioa_agent.sampler.vcpus import VcpuMeter

_RUN_DELAY = re.compile(r"\ncpu(\d+) \d+ \d+ \d+ \d+ \d+ \d+ \d+ (\d+)")
_FIND_THREADS_S = 30
# QEMU keeps dozens of threads that do next to nothing. One that has run for this long is watched.
_WORKING_NS = 10**8


class Waits(NamedTuple):
    """The seconds that a guest's vCPUs ran and waited in all, and that single threads waited."""

    ran_s: float
    waited_s: float
    worst_vcpu_s: float
    worst_other_s: float


class WaitMeter:
    """One run of one guest. Each method raises one of `GONE` once that has ended."""

    def __init__(self, root: Path, name: str, uuid: str, capped: bool, now: float) -> None:
        self._root, self._capped, self._began = root, capped, now
        self._process = Process.of(root, name, uuid)
        self._group = Cgroup.of(root, self._process)
        self._vcpu_threads: list[Path] = []
        self._other_threads: list[str] = []
        self._vcpus = VcpuMeter((), None, capped)
        self._others: VcpuMeter | None = None
        self._thread_ids: set[int] = set()
        self.measured_at = self._threads_due = now
        self._find_threads(now)

    def measure(self, now: float) -> Waits:
        """Return its times since the last call."""
        elapsed_s, self.measured_at = now - self.measured_at, now
        vcpus, other_wait = self._vcpus.measure(now), 0.0
        try:
            other_wait = self._others.measure(now).wait or 0 if self._others else 0
        except GONE:
            self._forget_others(now)
        # The kernel counts a wait only once the thread runs again, which may be never.
        shut_out = vcpus.cpus == 0 and any(map(_is_runnable, self._vcpu_threads))
        if now >= self._threads_due:
            # A new guest's threads come and go. Later, only one that works would be watched.
            age_s = now - self._began
            self._threads_due = now + min(_FIND_THREADS_S, age_s)
            if age_s < _FIND_THREADS_S or self._unwatched_s() >= self._find_at_s:
                self._find_threads(now)
        waits = (1.0, 1.0) if shut_out else (vcpus.waiting, vcpus.wait or 0)
        return Waits(*(share * elapsed_s for share in (vcpus.cpus or 0, *waits, other_wait)))

    def _unwatched_s(self) -> float:
        """Return the CPU time of its other threads. Reading this is far cheaper than a search."""
        watched_s = self._vcpus.ran_s + (self._others.ran_s if self._others else 0)
        return self._group.cpu_s() - watched_s if self._group else 0

    def _find_threads(self, now: float) -> None:
        thread_ids = self._group.thread_ids() if self._group else set()
        if thread_ids != self._thread_ids or not self._vcpu_threads:
            self._thread_ids, self._vcpu_threads = thread_ids, self._process.vcpu_threads()
            self._vcpus = VcpuMeter(self._vcpu_threads, self._group, self._capped)
            self._vcpus.measure(now)
        other_ids = thread_ids - {int(thread.name) for thread in self._vcpu_threads}
        # Before Linux 6.4 a vhost worker is no thread of QEMU's, but a process.
        others = (f"{self._root}/proc/{tid}/task/{tid}" for tid in sorted(other_ids))
        try:
            if (working := list(filter(_works, others))) != self._other_threads:
                self._others = VcpuMeter(list(map(Path, working)), self._group, self._capped)
                self._others.measure(now)
                self._other_threads = working
            self._find_at_s = self._unwatched_s() + _WORKING_NS / 1e9
        except GONE:
            self._forget_others(now)

    def _forget_others(self, now: float) -> None:
        """One has just ended, so look again as soon as may be."""
        self._others, self._other_threads = None, []
        self._threads_due, self._find_at_s = now, -math.inf


class CpuCounters:
    """Each CPU's busy time, and the time that threads have waited for it."""

    def __init__(self, root: Path, now: float) -> None:
        self.time = now
        self._ticks = read_cpu_ticks(root)
        text = read_optional(root / "proc/schedstat")
        self._waited_ns = {int(cpu): int(ns) for cpu, ns in _RUN_DELAY.findall(text or "")}

    def since(self, earlier: "CpuCounters", cpus: frozenset[int]) -> tuple[float, float | None]:
        """Return the mean counts of threads that ran on some CPUs and, if known, that waited."""
        running = mean_load(earlier._ticks, self._ticks, cpus) * len(cpus)
        if not (counted := cpus.intersection(self._waited_ns, earlier._waited_ns)):
            return running, None
        waited_ns = sum(self._waited_ns[cpu] - earlier._waited_ns[cpu] for cpu in counted)
        return running, waited_ns / 1e9 / (self.time - earlier.time)


def _works(thread: str) -> bool:
    schedstat = read_optional(f"{thread}/schedstat")
    return bool(schedstat and int(schedstat.split()[0]) >= _WORKING_NS)


def _is_runnable(thread: Path) -> bool:
    return read(thread / "stat").rpartition(") ")[2].startswith("R")
