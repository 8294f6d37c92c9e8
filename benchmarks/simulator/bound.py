"""The most work that a host could do with the guests that it has, from a linear program.

The solver knows each step's demand in advance, splits guests over nodes as it likes, never runs
out of memory, and copies for free. Its one rule is to keep no guest waiting while a CPU idles.
"""

import functools
from collections.abc import Sequence

from scipy import optimize

from benchmarks.simulator import throughput
from benchmarks.simulator.throughput import Matrix, Nature, Nic

_TANGENTS = 48


def best_work(
    latency: Matrix, cpus_per_node: int, nic: Nic, guests: Sequence[tuple[float, Nature]]
) -> float:
    """Return the optimum, given each guest's demand. One with no I/O is as fast anywhere."""
    nodes = range(len(latency))
    served = 1 / max(1, sum(demand for demand, _ in guests) / cpus_per_node / len(nodes))
    quiet = served * sum(demand for demand, nature in guests if not nature.io)
    if not (busy := [guest for guest in guests if guest[1].io]):
        return quiet
    # One variable for the CPUs of each guest on each node, and the last for the traffic carried.
    pairs = [(guest, node) for guest in range(len(busy)) for node in nodes]
    speeds = [
        1 / min(throughput.cost(latency, busy[g][1], n, {m: 1}) for m in (n, throughput.NIC_NODE))
        for g, n in pairs
    ]
    offered = [busy[g][1].io * speed for (g, _), speed in zip(pairs, speeds, strict=True)]
    limits: list[tuple[Sequence[float], float]] = [
        *(([*(g == at for g, _ in pairs), 0], served * each[0]) for at, each in enumerate(busy)),
        *(([*(n == node for _, n in pairs), 0], cpus_per_node) for node in nodes),
        *(([*(-slope * o for o in offered), 1], at_0) for slope, at_0 in _tangents(nic)),
    ]
    gains = [*(speed - o for speed, o in zip(speeds, offered, strict=True)), 1]
    rows, most = zip(*limits, strict=True)
    return quiet - float(optimize.linprog([-gain for gain in gains], rows, most).fun)


@functools.cache
def _tangents(nic: Nic) -> list[tuple[float, float]]:
    """The NIC's curve is concave, so it lies under each of these lines."""
    line, lines = nic.gbps / nic.gbps_per_cpu, [(1.0, 0.0)]
    for step in range(_TANGENTS):
        at = line * 0.1 * 200 ** (step / (_TANGENTS - 1))
        slope = (nic.carried(at) / at) ** (nic.knee + 1)
        lines.append((slope, nic.carried(at) - slope * at))
    return lines
