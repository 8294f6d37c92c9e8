"""Moving a guest's pages between nodes, a small batch at a time."""

import array
import ctypes
import mmap
import os
from collections.abc import Iterator, Sequence
from typing import Protocol

from vnuioa_agent.host.process import Process
from vnuioa_agent.model.errors import Error

# The kernel does a whole call before it returns, so a batch bounds how long a stop must wait.
BATCH_MIB = 8
PAGE_MIB = mmap.PAGESIZE / 2**20
# Never MPOL_MF_MOVE_ALL: that also moves the pages that other guests share.
_MPOL_MF_MOVE = 1 << 1


class PageMover(Protocol):
    """The two uses of move_pages(2). Both raise OSError."""

    def locate(self, pid: int, addresses: Sequence[int]) -> Sequence[int]:
        """Return each page's node, or a negative number for a page that is not in memory."""

    def move(self, pid: int, addresses: Sequence[int], node: int) -> None:
        """Ask for the pages to move. Some may stay, so read where they are afterwards."""


class Libnuma:
    """libnuma through ctypes, as py-libnuma neither wraps this call nor keeps errno."""

    def __init__(self) -> None:
        try:
            self._call = ctypes.CDLL("libnuma.so.1", use_errno=True).numa_move_pages
        except OSError as error:
            raise Error(f"{error}; install libnuma1 or numactl-libs to move memory") from None
        pointer = ctypes.c_void_p
        self._call.argtypes = ctypes.c_int, ctypes.c_ulong, pointer, pointer, pointer, ctypes.c_int
        self._call.restype = ctypes.c_int

    def locate(self, pid: int, addresses: Sequence[int]) -> Sequence[int]:
        """Return each page's node, or a negative number for a page that is not in memory."""
        return self._move_pages(pid, addresses, None, 0)

    def move(self, pid: int, addresses: Sequence[int], node: int) -> None:
        """Ask for the pages to move. Some may stay, so read where they are afterwards."""
        nodes = array.array("i", [node]) * len(addresses)
        self._move_pages(pid, addresses, nodes.buffer_info()[0], _MPOL_MF_MOVE)

    def _move_pages(
        self, pid: int, addresses: Sequence[int], nodes: int | None, flags: int
    ) -> Sequence[int]:
        pages = array.array("L", addresses)
        status = array.array("i", [0]) * len(pages)
        pages_at, status_at = pages.buffer_info()[0], status.buffer_info()[0]
        if self._call(pid, len(pages), pages_at, nodes, status_at, flags) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return status


def stray_batches(process: Process, mover: PageMover, nodes: Sequence[int]) -> Iterator[list[int]]:
    """Yield the addresses of the guest's own pages that lie on none of the nodes, in batches.

    A batch may be empty, so that the caller regains control often while scanning a large guest.
    """
    size = BATCH_MIB << 20
    ends = process.mapping_ends()
    strays: list[int] = []
    for start, mib_by_node in process.mapped_mib().items():
        if start not in ends or mib_by_node.keys() <= set(nodes):
            continue
        # Aligned, so that a transparent huge page never straddles two batches.
        for low in range(start - start % size, ends[start], size):
            pages = range(max(low, start), min(low + size, ends[start]), mmap.PAGESIZE)
            located = zip(pages, mover.locate(process.pid, pages), strict=True)
            found = [page for page, node in located if node >= 0 and node not in nodes]
            # Every move disturbs all CPUs, so the many small mappings share calls.
            if (len(strays) + len(found)) * mmap.PAGESIZE > size:
                yield strays
                strays = found
            else:
                strays += found
                yield []
    yield strays
