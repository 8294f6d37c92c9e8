"""The probe's own process: `python -m ...chase EVICT_MIB CPU NODE...` prints ns to each node.

It is apart from the agent because it binds itself, and py-libnuma ends a process that binds badly.
"""

import ctypes
import itertools
import json
import mmap
import random
import statistics
import struct
import sys
import time
from pathlib import Path
from typing import Any

LINES = 100_000
ROUNDS = 7
CHAIN_MIB = 64
_HUGE_PAGE = 2 << 20
# Lines this far apart are never fetched as a pair by the adjacent-line prefetcher.
_SLOT_BYTES = 512
_LIBC = ctypes.CDLL(None)


def huge_pages(mib: int) -> memoryview:
    """Return touched memory, in huge pages if the kernel allows, so that loads hit the TLB."""
    memory = mmap.mmap(-1, (mib << 20) + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    view = memoryview(memory)
    view[:: mmap.PAGESIZE] = bytes(len(view) // mmap.PAGESIZE)
    return view


def link(memory: memoryview, lines: int) -> int:
    """Join lines into one list in random order, and return the address of the first.

    Each is laid out as a node of the C library's search tree, with both children the next line.
    """
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    draw = random.Random(0)
    # A random line within each slot, so that all of the cache's sets are used.
    offsets = [slot * _SLOT_BYTES + draw.randrange(0, _SLOT_BYTES, 64) for slot in range(lines)]
    draw.shuffle(offsets)
    for here, following in itertools.pairwise(offsets):
        struct.pack_into("PPP", memory, here, 0, base + following, base + following)
    return base + offsets[0]


def follow(first: int, compare: Any = _LIBC.getpagesize) -> None:
    """Walk the list at the speed of C, with no compiler: a tree search that never finds its key.

    A loop in Python reads up to a fifth low, as the CPU runs the interpreter while a load waits.
    `getpagesize` serves as a comparison that touches no memory and never returns 0.
    """
    _LIBC.tfind(None, ctypes.byref(ctypes.c_void_p(first)), compare)


def measure(evictor: memoryview) -> float:
    """Return the nanoseconds for a load from the memory that this process gets now."""
    memory = huge_pages(CHAIN_MIB)
    first = link(memory, LINES)
    rounds = []
    for _ in range(ROUNDS):
        evictor[::64] = bytes(len(evictor) // 64)
        # CPU time, so that sharing the CPU with a guest does not count as latency.
        start = time.thread_time_ns()
        follow(first)
        rounds.append((time.thread_time_ns() - start) / LINES)
    return statistics.median(rounds)


def main(evict_mib: int, cpu: int, *nodes: int) -> None:
    """Measure from one CPU to each node."""
    import numa

    # Should a node fill while we are bound to it, the kernel must end us and not a guest.
    Path("/proc/self/oom_score_adj").write_text("1000")
    numa.schedule.run_on_cpus(0, cpu)
    evictor = huge_pages(evict_mib)
    latency = {}
    for node in nodes:
        numa.memory.set_membind_nodes(node)
        latency[node] = round(measure(evictor), 1)
    print(json.dumps(latency))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
