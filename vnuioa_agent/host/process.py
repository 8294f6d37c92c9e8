"""A guest's QEMU process, from procfs. Reads raise one of GONE once the process has ended."""

import collections
import contextlib
import dataclasses
import os
import re
from pathlib import Path

from vnuioa_agent.host.files import read
from vnuioa_agent.model.backports import Self

GONE = (FileNotFoundError, ProcessLookupError)

_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_VCPU_THREAD = re.compile(r"CPU \d+/\w+|ALL CPUs/TCG")
_NUMA_FAULTS = re.compile(rb"numa_faults node=(\d+) task_private=(\d+) task_shared=(\d+)")
_PAGES_ON_NODE = re.compile(r" N(\d+)=(\d+)")
_PAGE_KIB = re.compile(r" kernelpagesize_kB=(\d+)")
# Anonymous, huge and shared-memory pages. The rest is page cache, which other guests share.
_OWN_MEMORY = re.compile(r" (anon=|huge |file=/memfd:|file=/dev/shm/|file=/dev/zero)")


def parse_stat(stat: bytes) -> tuple[float, int, int]:
    """Return a task's CPU seconds, its start time, and the CPU that it last ran on."""
    fields = stat[stat.rfind(b")") + 2 :].split(b" ", 37)  # proc_pid_stat(5) numbers these from 3.
    if len(fields) < 38:
        raise ProcessLookupError("the task has ended")
    return (int(fields[11]) + int(fields[12])) / _TICKS_PER_S, int(fields[19]), int(fields[36])


def parse_schedstat(schedstat: bytes) -> tuple[int, int]:
    """Return the nanoseconds that a task has run, and has been ready to but waited for a CPU."""
    if not schedstat:
        raise ProcessLookupError("the task has ended")
    ran_ns, waited_ns, _ = schedstat.split(b" ", 2)
    return int(ran_ns), int(waited_ns)


def parse_numa_faults(sched: bytes) -> dict[int, float]:
    """Return a task's decaying count of NUMA hinting faults on each node."""
    return {int(n): int(own) + int(shared) for n, own, shared in _NUMA_FAULTS.findall(sched)}


@dataclasses.dataclass(frozen=True)
class Process:
    """One run of QEMU. The start time tells it from a later process that has the same id."""

    directory: Path
    pid: int
    started: int

    @classmethod
    def of(cls, root: Path, name: str, uuid: str) -> Self:
        """Find a domain's process."""
        pid = read(root / f"run/libvirt/qemu/{name}.pid")
        if not pid.isdecimal() or uuid not in read(root / f"proc/{pid}/cmdline").split("\0"):
            raise ProcessLookupError(f"process {pid} is not {name}")
        return cls.numbered(root, int(pid))

    @classmethod
    def numbered(cls, root: Path, pid: int) -> Self:
        """Return the process that has this id now."""
        directory = root / f"proc/{pid}"
        return cls(directory, pid, _started(directory))

    def alive(self) -> bool:
        """Return whether the id still names this process."""
        with contextlib.suppress(*GONE):
            return _started(self.directory) == self.started
        return False

    def vcpu_threads(self) -> list[Path]:
        """Return its vCPU threads' directories, or its main thread's if QEMU does not name them."""
        threads = []
        for directory in sorted((self.directory / "task").iterdir()):
            with contextlib.suppress(*GONE):
                if _VCPU_THREAD.fullmatch(read(directory / "comm")):
                    threads.append(directory)
        return threads or [self.directory]

    def mapped_mib(self) -> dict[int, dict[int, float]]:
        """Return the MiB on each node for each mapping of its own memory, by start address.

        The kernel walks the page tables for this, so it is slow for a guest on small pages.
        """
        mappings = {}
        for line in read(self.directory / "numa_maps").splitlines():
            if _OWN_MEMORY.search(line) and (page_kib := _PAGE_KIB.search(line)):
                mappings[int(line.split()[0], 16)] = {
                    int(node): int(pages) * int(page_kib[1]) / 1024
                    for node, pages in _PAGES_ON_NODE.findall(line)
                }
        return mappings

    def resident_mib(self) -> dict[int, float]:
        """Return the MiB of its own memory on each node."""
        total: dict[int, float] = collections.defaultdict(float)
        for by_node in self.mapped_mib().values():
            for node, mib in by_node.items():
                total[node] += mib
        return dict(total)

    def mapping_ends(self) -> dict[int, int]:
        """Return the end address of each mapping, by start address."""
        spans = re.findall(r"^(\w+)-(\w+) ", read(self.directory / "maps"), re.MULTILINE)
        return {int(start, 16): int(end, 16) for start, end in spans}


def _started(directory: Path) -> int:
    return parse_stat(read(directory / "stat").encode())[1]
