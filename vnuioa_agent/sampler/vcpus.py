"""How long a guest's vCPU threads run, and how long they wait for a CPU."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from vnuioa_agent.host.cgroup import Cgroup
from vnuioa_agent.host.files import OpenFile, read_optional
from vnuioa_agent.host.process import parse_schedstat

_VCPU_NAME = re.compile(r"CPU (\d+)/")
# No event tells of a quota that is set on a slice, so we look for one this often.
_QUOTA_INTERVAL_S = 300
# No fair share is smaller than this. A thread that ran for less of its wait was asleep.
_LEAST_SHARE = 0.001
_STALLED = re.compile(rb"some .* total=(\d+)")


class VcpuUse(NamedTuple):
    """The CPUs that the vCPUs used, the share of the time that the worst waited, and all did."""

    cpus: float | None = None
    wait: float | None = None
    waiting: float = 0


class _Reading(NamedTuple):
    time: float
    ran_and_waited_ns: Sequence[tuple[int, int]]
    throttled_s: Mapping[str, float]
    stalled_s: float | None


class VcpuMeter:
    """The wait leaves out throttling by a quota, since more CPUs would not shorten that.

    `capped` says that the domain sets a quota. Where no quota applies, no quota's file is read.

    From Linux 6.12, a whole sleep can be counted as a wait. So no wait counts for more than the
    thread's own run time, and the cgroup's pressure, can bear out.
    """

    def __init__(self, threads: Sequence[Path], group: Cgroup | None, capped: bool) -> None:
        self.capped = capped
        self._group = group
        threads = [thread for thread in threads if (thread / "schedstat").exists()]
        self._schedstats = [OpenFile(thread / "schedstat", 128) for thread in threads]
        self._cgroups = list(map(_cgroup_name, threads))
        # An unnamed thread may be no vCPU.
        self._are_vcpus = all(self._cgroups)
        self._pressure = group and _open_pressure(group)
        self._all_threads = max(
            len(threads), len(group.thread_ids()) if group and self._pressure else 0
        )
        self._quota_above = False
        self._quota_due = 0.0
        self._last: _Reading | None = None

    def measure(self, now: float) -> VcpuUse:
        """Return the use since the last call. A figure that cannot be told is None."""
        earlier, latest = self._last, self._read(now)
        self._last = latest
        if earlier is None or now <= earlier.time or not self._schedstats:
            return VcpuUse()
        elapsed_s = now - earlier.time
        most_s = math.inf
        if earlier.stalled_s is not None and latest.stalled_s is not None:
            # Pressure is a mean over the CPUs that the guest's threads used.
            most_s = (latest.stalled_s - earlier.stalled_s) * self._all_threads
        ran_s, waits_s = None, []
        times = zip(earlier.ran_and_waited_ns, latest.ran_and_waited_ns, strict=True)
        for (ran_before, waited_before), (ran, waited) in times:
            wait_s = (waited - waited_before) / 1e9
            if ran:  # A kernel that keeps no run time shows 0.
                ran_s = (ran_s or 0) + (own_s := (ran - ran_before) / 1e9)
                wait_s = min(wait_s, own_s / _LEAST_SHARE)
            waits_s.append(min(wait_s, most_s))
        if latest.throttled_s:
            waits_s = self._unthrottled_s(waits_s, earlier, latest)
        waits = [1.0 if wait_s > elapsed_s else wait_s / elapsed_s for wait_s in waits_s]
        cpus = ran_s / elapsed_s if self._are_vcpus and ran_s is not None else None
        return VcpuUse(cpus, max(0, *waits), max(0, sum(waits)))

    @property
    def ran_s(self) -> float:
        """How long the threads had run in all, at the last call."""
        return sum(ran for ran, _ in self._last.ran_and_waited_ns) / 1e9 if self._last else 0

    def _read(self, now: float) -> _Reading:
        group = self._group
        if group and now >= self._quota_due:
            self._quota_above, self._quota_due = group.has_quota(), now + _QUOTA_INTERVAL_S
        times = [parse_schedstat(file.read()) for file in self._schedstats]
        throttled_s = group.throttled_s() if group and (self.capped or self._quota_above) else {}
        stalled = self._pressure and _STALLED.match(self._pressure.read())
        return _Reading(now, times, throttled_s, int(stalled[1]) / 1e6 if stalled else None)

    def _unthrottled_s(
        self, waits_s: list[float], earlier: _Reading, latest: _Reading
    ) -> list[float]:
        throttled_s = {
            name: max(0.0, seconds - earlier.throttled_s.get(name, seconds))
            for name, seconds in latest.throttled_s.items()
        }
        shared_s = throttled_s.pop("", 0.0)
        waits_s = [
            max(0.0, wait_s - throttled_s.get(name, 0.0))
            for name, wait_s in zip(self._cgroups, waits_s, strict=True)
        ]
        # The kernel sums a shared quota's throttling over CPUs, so the vCPUs bear it together.
        total_s = sum(waits_s)
        return [wait_s * max(0, 1 - shared_s / (total_s or 1)) for wait_s in waits_s]


def _open_pressure(group: Cgroup) -> OpenFile | None:
    """A kernel that was booted with pressure off has no such file, or refuses to read it."""
    try:
        (file := OpenFile(group.directory / "cpu.pressure", 128)).read()
    except OSError:
        return None
    return file


def _cgroup_name(thread: Path) -> str:
    """Return libvirt's name for a vCPU thread's cgroup, or nothing for another thread."""
    found = _VCPU_NAME.match(read_optional(thread / "comm") or "")
    return f"vcpu{found[1]}" if found else ""
