"""A guest's cgroup (v2): the parent of QEMU's `emulator` cgroup, which holds all its threads."""

import dataclasses
import errno
import functools
import itertools
import os
import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from vnuioa_agent.host.files import OpenFile, read, read_ids, read_optional
from vnuioa_agent.host.process import Process
from vnuioa_agent.model.backports import Self
from vnuioa_agent.model.errors import Refused
from vnuioa_agent.model.idlist import format_ids

MOUNT = "sys/fs/cgroup"
# With a fixed first character, the search is several times faster.
_OWN_MEMORY = re.compile(rb"\n(?:anon|shmem) (.*)")
_BYTES_ON_NODE = re.compile(rb"N(\d+)=([1-9]\d*)")
_HUGE_PAGES = re.compile(r"^(?:anon|shmem)_thp (\d+)", re.MULTILINE)
_THROTTLED = re.compile(r"^throttled_usec (\d+)", re.MULTILINE)


def has_cpuset_controller(root: Path) -> bool:
    """Return whether the host runs cgroup v2 with the controller that confines threads."""
    return "cpuset" in (read_optional(root / MOUNT / "cgroup.controllers") or "").split()


def parse_cpu_s(cpu_stat: bytes) -> float:
    """Return the CPU time of a cgroup's threads, vhost's included. It is the first line's."""
    if not cpu_stat.startswith(b"usage_usec "):
        raise ProcessLookupError("the cgroup has ended")
    return int(cpu_stat[11 : cpu_stat.index(b"\n")]) / 1e6


def parse_resident_mib(numa_stat: bytes) -> dict[int, float]:
    """Return a cgroup's anonymous and shared memory on each node, leaving out its page cache."""
    resident: dict[int, float] = {}
    for line in _OWN_MEMORY.findall(b"\n" + numa_stat):
        for node, size in _BYTES_ON_NODE.findall(line):
            resident[int(node)] = resident.get(int(node), 0) + int(size) / 2**20
    return resident


@dataclasses.dataclass(frozen=True)
class Cgroup:
    """libvirt sets the children's CPUs and leaves this level's empty, so we can own that file."""

    directory: Path

    @classmethod
    def of(cls, root: Path, process: Process) -> Self | None:
        """Find a guest's cgroup, or return None where libvirt made none, as under cgroup v1."""
        match = re.search(r"^0::/(.*)/emulator$", read(process.directory / "cgroup"), re.MULTILINE)
        # A path that starts with ".." lies outside our cgroup namespace.
        if not match or ".." in PurePosixPath(match[1]).parts:
            return None
        directory = root / MOUNT / match[1]
        return cls(directory) if (directory / "cpu.stat").exists() else None

    def cpus(self) -> frozenset[int] | None:
        """Return the CPUs last written here, or None without the cpuset controller."""
        return read_ids(self.directory / "cpuset.cpus")

    def cpu_s(self) -> float:
        """Return the CPU time of all its threads so far."""
        return parse_cpu_s(OpenFile(self.directory / "cpu.stat", 64).read())

    def is_of_run(self, run_id: int) -> bool:
        """Return whether libvirt named it for this run of a domain. systemd escapes the hyphens."""
        return f"qemu-{run_id}-" in str(self.directory).replace("\\x2d", "-")

    def children_allow(self, cpus: frozenset[int]) -> bool:
        """Return whether each set that libvirt gave the threads holds all of these CPUs."""
        children = self.directory.glob("*/cpuset.cpus")
        return all(cpus <= (read_ids(path) or cpus) for path in children)

    def parent_allows(self) -> frozenset[int] | None:
        """Return the CPUs that the levels above leave it. The kernel ignores any other in a set."""
        effective = (read_ids(level / "cpuset.cpus.effective") for level in self._levels[1:])
        return next(filter(None, effective), None)

    def has_quota(self) -> bool:
        """Return whether a CPU quota is set here or above."""
        limits = (read_optional(level / "cpu.max") or "max" for level in self._levels)
        return not all(limit.startswith("max") for limit in limits)

    def throttled_s(self) -> dict[str, float]:
        """Return how long quotas have throttled each child, such as `vcpu0`, so far.

        The key "" has the quotas of this level and those above. The kernel sums each figure over
        CPUs, so that one can grow by more than a second each second.
        """
        throttled = {Path(child).name: _throttled_s(child) for child in self._children()}
        throttled[""] = sum(map(_throttled_s, self._levels))
        return throttled

    def huge_page_mib(self) -> float | None:
        """Return how much of the guest's memory is in transparent huge pages, if that is told."""
        found = _HUGE_PAGES.findall(read_optional(self.directory / "memory.stat") or "")
        return sum(map(int, found)) / 2**20 if found else None

    def thread_ids(self) -> set[int]:
        """Return all of the guest's threads, vhost's workers included."""
        levels = (self.directory, *self._children())
        listed = (read_optional(f"{level}/cgroup.threads") or "" for level in levels)
        # A thread outside our PID namespace is listed as 0.
        return {int(thread) for text in listed for thread in text.split()} - {0}

    def set_cpus(self, cpus: Collection[int]) -> None:
        """Move every thread of the guest at once."""
        try:
            (self.directory / "cpuset.cpus").write_text(format_ids(cpus) + "\n")
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            # Before Linux 5.17, this set must hold those that libvirt gave the children.
            raise Refused("the kernel is too old to narrow a cpuset that Nova gave") from None

    @functools.cached_property
    def _levels(self) -> tuple[Path, ...]:
        """This cgroup and those above it, nearest first, without the root."""
        upward = (self.directory, *self.directory.parents)
        return tuple(itertools.takewhile(lambda level: not level.match(MOUNT), upward))

    def _children(self) -> list[str]:
        """The watch asks for these often, and making a Path takes longer than reading a file."""
        with os.scandir(self.directory) as entries:
            return [entry.path for entry in entries if entry.is_dir()]


def _throttled_s(directory: Path | str) -> float:
    found = _THROTTLED.search(read_optional(f"{directory}/cpu.stat") or "")
    return int(found[1]) / 1e6 if found else 0.0
