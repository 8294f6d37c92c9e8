"""The core-to-core probe's own process: `python -m ..._handoff WRITER READER` prints ns.

One CPU changes a list's lines, which leaves them in its own cache alone. The other then walks the
list, and so fetches each line from the first. The interpreter only takes turns, and is not timed.
"""

import mmap
import os
import statistics
import sys
import time

from vnuioa_agent.host.latency import chase

# Their 256 KiB fit in a core's own cache.
_LINES, _BYTES = 512, 256 << 10
_ROUNDS = 201
# Beyond the three pointers that the walk reads in each line.
_SPARE_BYTE = 32
_READERS_TURN, _WRITERS_TURN, _DONE = range(3)


def _write(memory: memoryview, turn: mmap.mmap, reader_pid: int) -> None:
    """It spins between turns, since a core that sleeps may empty its cache."""
    zeros = bytes(len(memory) // 64)
    while turn[0] != _DONE and os.getppid() == reader_pid:
        if turn[0] == _WRITERS_TURN:
            memory[_SPARE_BYTE::64] = zeros
            turn[0] = _READERS_TURN


def _walk_ns(first: int) -> int:
    start = time.perf_counter_ns()
    chase.follow(first)
    return time.perf_counter_ns() - start


def main(writer: int, reader: int) -> None:
    """Measure from one CPU's cache to the other's."""
    memory, turn, pid = memoryview(mmap.mmap(-1, _BYTES)), mmap.mmap(-1, 1), os.getpid()
    os.sched_setaffinity(0, {writer})
    first = chase.link(memory, _LINES)
    if not os.fork():
        _write(memory, turn, pid)
        os._exit(0)
    os.sched_setaffinity(0, {reader})
    rounds = []
    for _ in range(_ROUNDS):
        turn[0] = _WRITERS_TURN
        while turn[0] != _READERS_TURN:
            pass
        # Less the cost of the call, as an empty list shows it.
        rounds.append((-_walk_ns(0) + _walk_ns(first)) / _LINES)
    turn[0] = _DONE
    os.wait()
    print(round(statistics.median(rounds), 1))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
