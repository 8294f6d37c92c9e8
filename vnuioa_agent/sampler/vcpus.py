"""How long a guest's vCPU threads run, and how long they wait for a CPU."""

import operator
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from vnuioa_agent.host.cgroup import Cgroup
from vnuioa_agent.host.files import OpenFile, read_optional
from vnuioa_agent.host.process import parse_wait_ns

_VCPU_NAME = re.compile(r"CPU (\d+)/")
# No event tells of a quota that is set on a slice, so we look for one this often.
_QUOTA_INTERVAL_S = 300


class VcpuUse(NamedTuple):
    """The CPUs that the vCPUs used, and the share of the time that the worst one waited."""

    cpus: float | None = None
    wait: float | None = None


class _Reading(NamedTuple):
    time: float
    ran_ns: int
    waited_ns: Sequence[int]
    throttled_s: Mapping[str, float]


class VcpuMeter:
    """The wait leaves out throttling by a quota, since more CPUs would not shorten that.

    `capped` says that the domain sets a quota. Where no quota applies, no cgroup file is read.
    """

    def __init__(self, threads: Sequence[Path], group: Cgroup | None, capped: bool) -> None:
        self.capped = capped
        self._group = group
        threads = [thread for thread in threads if (thread / "schedstat").exists()]
        self._schedstats = [OpenFile(thread / "schedstat", 128) for thread in threads]
        self._cgroups = list(map(_cgroup_name, threads))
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
        # A kernel that keeps no run time shows 0, and an unnamed thread may be no vCPU.
        counted = latest.ran_ns and all(self._cgroups)
        return VcpuUse(
            cpus=(latest.ran_ns - earlier.ran_ns) / 1e9 / elapsed_s if counted else None,
            wait=min(1.0, self._worst_wait_s(earlier, latest) / elapsed_s),
        )

    def _read(self, now: float) -> _Reading:
        group = self._group
        if group and now >= self._quota_due:
            self._quota_above, self._quota_due = group.has_quota(), now + _QUOTA_INTERVAL_S
        ran_ns, waited_ns = 0, []
        for file in self._schedstats:
            waited_ns.append(parse_wait_ns(line := file.read()))
            ran_ns += int(line.partition(b" ")[0])
        throttled_s = group.throttled_s() if group and (self.capped or self._quota_above) else {}
        return _Reading(now, ran_ns, waited_ns, throttled_s)

    def _worst_wait_s(self, earlier: _Reading, latest: _Reading) -> float:
        if not latest.throttled_s:
            return max(0, *map(operator.sub, latest.waited_ns, earlier.waited_ns)) / 1e9
        throttled_s = {
            name: max(0.0, seconds - earlier.throttled_s.get(name, seconds))
            for name, seconds in latest.throttled_s.items()
        }
        shared_s = throttled_s.pop("", 0.0)
        waits_s = [
            max(0.0, (after - before) / 1e9 - throttled_s.get(name, 0.0))
            for name, before, after in zip(
                self._cgroups, earlier.waited_ns, latest.waited_ns, strict=True
            )
        ]
        # The kernel sums a shared quota's throttling over CPUs, so the vCPUs bear it together.
        total_s = sum(waits_s)
        return max(waits_s) * (1 - shared_s / total_s) if total_s > shared_s else 0.0


def _cgroup_name(thread: Path) -> str:
    """Return libvirt's name for a vCPU thread's cgroup, or nothing for another thread."""
    found = _VCPU_NAME.match(read_optional(thread / "comm") or "")
    return f"vcpu{found[1]}" if found else ""
