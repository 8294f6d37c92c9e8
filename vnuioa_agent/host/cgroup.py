"""A guest's cgroup (v2): the parent of QEMU's `emulator` cgroup, which holds all its threads."""

import dataclasses
import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import Self

from vnuioa_agent.host.files import read, read_ids, read_optional
from vnuioa_agent.host.process import Process
from vnuioa_agent.model.idlist import format_ids

MOUNT = "sys/fs/cgroup"


def has_cpuset_controller(root: Path) -> bool:
    """Return whether the host runs cgroup v2 with the controller that confines threads."""
    return "cpuset" in (read_optional(root / MOUNT / "cgroup.controllers") or "").split()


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

    def cpu_s(self) -> float:
        """Return the CPU time of the guest's threads, vhost's included."""
        fields = dict(line.split() for line in read(self.directory / "cpu.stat").splitlines())
        return int(fields["usage_usec"]) / 1e6

    def resident_mib(self) -> dict[int, float] | None:
        """Return anonymous and shared memory by node, or None without the memory controller."""
        text = read_optional(self.directory / "memory.numa_stat")
        if text is None:
            return None
        resident: dict[int, float] = {}
        for line in re.findall(r"^(?:anon|shmem) (.*)$", text, re.MULTILINE):
            for node, size in re.findall(r"N(\d+)=(\d+)", line):
                resident[int(node)] = resident.get(int(node), 0) + int(size) / 2**20
        return resident

    def cpus(self) -> frozenset[int] | None:
        """Return the CPUs last written here, or None without the cpuset controller."""
        return read_ids(self.directory / "cpuset.cpus")

    def set_cpus(self, cpus: Collection[int]) -> None:
        """Move every thread of the guest at once."""
        (self.directory / "cpuset.cpus").write_text(format_ids(cpus) + "\n")
