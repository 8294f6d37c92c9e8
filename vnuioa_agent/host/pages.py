"""Moving a guest's pages between nodes, a small batch at a time."""

import array
import collections
import concurrent.futures
import ctypes
import itertools
import mmap
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Protocol, TypeAlias

from vnuioa_agent.host.process import Process
from vnuioa_agent.model.errors import Error
from vnuioa_agent.model.move import BATCH_MIB

PAGE_MIB = mmap.PAGESIZE / 2**20
# Never MPOL_MF_MOVE_ALL: that also moves the pages that other guests share.
_MPOL_MF_MOVE = 1 << 1
_MAX_NODES = 1024
_SAMPLED_PAGES = 2048

# The first address of a range, and the one after its last.
Span: TypeAlias = tuple[int, int]


class PageMover(Protocol):
    """The two uses of move_pages(2), and migrate_pages(2). Each raises OSError."""

    def locate(self, pid: int, addresses: Sequence[int]) -> Sequence[int]:
        """Return each page's node, or a negative number for a page that is not in memory."""

    def move(self, pid: int, addresses: Sequence[int], node: int) -> None:
        """Ask for the pages to move. Some may stay, so read where they are afterwards."""

    def migrate(self, pid: int, source: int, target: int) -> None:
        """Ask for all of a process's own pages on a node to move, and wait until they have."""


class Libnuma:
    """libnuma through ctypes, as py-libnuma neither wraps this call nor keeps errno."""

    def __init__(self) -> None:
        try:
            library = ctypes.CDLL("libnuma.so.1", use_errno=True)
        except OSError as error:
            raise Error(f"{error}; install libnuma1 or numactl-libs to move memory") from None
        self._call, self._migrate, pointer = (
            library.numa_move_pages,
            library.migrate_pages,
            ctypes.c_void_p,
        )
        self._migrate.argtypes = ctypes.c_int, ctypes.c_ulong, pointer, pointer
        self._migrate.restype = ctypes.c_long
        self._call.argtypes = ctypes.c_int, ctypes.c_ulong, pointer, pointer, pointer, ctypes.c_int
        self._call.restype = ctypes.c_int

    def locate(self, pid: int, addresses: Sequence[int]) -> Sequence[int]:
        """Return each page's node, or a negative number for a page that is not in memory."""
        return self._move_pages(pid, addresses, None, 0)

    def move(self, pid: int, addresses: Sequence[int], node: int) -> None:
        """Ask for the pages to move. Some may stay, so read where they are afterwards."""
        nodes = array.array("i", [node]) * len(addresses)
        self._move_pages(pid, addresses, nodes.buffer_info()[0], _MPOL_MF_MOVE)

    def migrate(self, pid: int, source: int, target: int) -> None:
        """Ask for all of a process's own pages on a node to move, and wait until they have."""
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            thread.submit(self._migrate_own_pages, pid, source, target).result()

    def _migrate_own_pages(self, pid: int, source: int, target: int) -> None:
        """With CAP_SYS_NICE, the call would also move the pages that other guests share.

        Each thread has capabilities of its own, and this one ends afterwards.
        """
        from oslo_privsep import capabilities

        kept = set(capabilities.get_caps()[0]) - {capabilities.CAPS_BYNAME["CAP_SYS_NICE"]}
        capabilities.drop_all_caps_except(kept, kept, [])
        old, new = ((1 << n).to_bytes(_MAX_NODES // 8, "little") for n in (source, target))
        if self._migrate(pid, _MAX_NODES, old, new) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def _move_pages(
        self, pid: int, addresses: Sequence[int], nodes: int | None, flags: int
    ) -> Sequence[int]:
        pages = array.array("L", addresses)
        status = array.array("i", [0]) * len(pages)
        pages_at, status_at = pages.buffer_info()[0], status.buffer_info()[0]
        if self._call(pid, len(pages), pages_at, nodes, status_at, flags) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return status


def stray_spans(process: Process, nodes: Collection[int]) -> list[Span]:
    """Return the mappings of the guest's own memory that have pages on other nodes.

    The one with the most comes first: that is its RAM, while QEMU's own are large and sparse.
    """
    ends = process.mapping_ends()
    stray_mib = {
        start: sum(mib for node, mib in mib_by_node.items() if node not in nodes)
        for start, mib_by_node in process.mapped_mib().items()
    }
    most_first = sorted(stray_mib, key=stray_mib.__getitem__, reverse=True)
    return [(start, ends[start]) for start in most_first if start in ends and stray_mib[start]]


def visible_mib(mover: PageMover, process: Process, ram_mib: int) -> dict[int, float]:
    """Estimate how much of a guest's RAM move_pages can find on each node.

    On Linux 6.1 it cannot see the pages that NUMA balancing is watching, such as an idle guest's.
    """
    spans: list[Span] = []
    for span in sorted(process.mapping_ends().items(), key=lambda each: each[0] - each[1]):
        if sum(end - start for start, end in spans) < ram_mib << 20:
            spans.append(span)
    size = sum(end - start for start, end in spans)
    stride = mmap.PAGESIZE * max(1, size // mmap.PAGESIZE // _SAMPLED_PAGES)
    addresses = [address for start, end in spans for address in range(start, end, stride)]
    found = collections.Counter(mover.locate(process.pid, addresses))
    return {node: count * stride / 2**20 for node, count in found.items() if node >= 0}


def batches(spans: Iterable[Span]) -> Iterator[list[Span]]:
    """Cut and gather ranges into batches. Every move disturbs all CPUs, so small ones share one."""
    size = BATCH_MIB << 20
    batch: list[Span] = []
    room = size
    for start, end in spans:
        # Aligned, so that a transparent huge page never straddles two batches.
        for aligned in range(start - start % size, end, size):
            low, high = max(aligned, start), min(aligned + size, end)
            if high - low > room:
                yield batch
                batch, room = [], size
            batch.append((low, high))
            room -= high - low
    if batch:
        yield batch


def move_strays(
    mover: PageMover, pid: int, batch: Iterable[Span], nodes: Collection[int], target: int
) -> float:
    """Send a batch's pages that lie on none of the nodes to the target, and return their MiB."""
    pages = list(itertools.chain.from_iterable(range(*span, mmap.PAGESIZE) for span in batch))
    located = mover.locate(pid, pages)
    elsewhere = {node for node in set(located) if node >= 0 and node not in nodes}
    strays = (
        list(itertools.compress(pages, map(elsewhere.__contains__, located))) if elsewhere else []
    )
    if strays:
        mover.move(pid, strays, target)
    return len(strays) * PAGE_MIB
