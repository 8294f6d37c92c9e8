"""A guest's QEMU process, from procfs. Reads raise one of GONE once the process has ended."""

import collections
import contextlib
import dataclasses
import os
import re
from pathlib import Path
from typing import NamedTuple, Self

from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.files import read

GONE = (FileNotFoundError, ProcessLookupError)

_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_VCPU_THREAD = re.compile(r"CPU \d+/\w+|ALL CPUs/TCG")
_PAGES_ON_NODE = re.compile(r" N(\d+)=(\d+)")
_PAGE_KIB = re.compile(r" kernelpagesize_kB=(\d+)")
# Anonymous, huge and shared-memory pages. The rest is page cache, which other guests share.
_OWN_MEMORY = re.compile(r" (anon=|huge |file=/memfd:|file=/dev/shm/|file=/dev/zero)")


class Task(NamedTuple):
    """A thread or a process: its CPU time so far, and the CPU that it last ran on."""

    name: str
    cpu_s: float
    started: int
    cpu: int


@dataclasses.dataclass(frozen=True)
class Process:
    """One run of QEMU. The start time tells it from a later process that has the same id."""

    directory: Path
    pid: int
    started: int

    @classmethod
    def of(cls, root: Path, domain: Domain) -> Self:
        """Find a domain's process."""
        pid = read(root / f"run/libvirt/qemu/{domain.name}.pid")
        directory = root / "proc" / pid
        if not pid.isdecimal() or domain.uuid not in read(directory / "cmdline").split("\0"):
            raise ProcessLookupError(f"process {pid} is not {domain.name}")
        return cls(directory, int(pid), _task(directory).started)

    def alive(self) -> bool:
        """Return whether the id still names this process."""
        with contextlib.suppress(*GONE):
            return _task(self.directory).started == self.started
        return False

    def cpu_s(self) -> float:
        """Return the CPU time of all its threads."""
        return _task(self.directory).cpu_s

    def vcpu_threads(self) -> dict[str, Task]:
        """Return its vCPU threads by id, or all of its threads where QEMU does not name them."""
        threads = {}
        for directory in (self.directory / "task").iterdir():
            with contextlib.suppress(*GONE):
                threads[directory.name] = _task(directory)
        return {tid: t for tid, t in threads.items() if _VCPU_THREAD.fullmatch(t.name)} or threads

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


def _task(directory: Path) -> Task:
    head, _, tail = read(directory / "stat").rpartition(")")
    fields = tail.split()  # proc_pid_stat(5) numbers these from 3.
    if not fields:
        raise ProcessLookupError(f"{directory} has ended")
    return Task(
        name=head.partition("(")[2],
        cpu_s=(int(fields[11]) + int(fields[12])) / _TICKS_PER_S,
        started=int(fields[19]),
        cpu=int(fields[36]),
    )
