"""The most work that a host could do with the guests that it has, from a linear program.

The solver knows each step's demand in advance, splits guests over nodes as it likes, never runs
out of memory, and copies for free. Its one rule is to keep no guest waiting while a CPU idles.
"""

import functools
from collections.abc import Sequence

from scipy import optimize

from benchmarks.simulator import throughput
from benchmarks.simulator.kernel import Host
from benchmarks.simulator.throughput import Nic

_TANGENTS = 48


def best_work(host: Host) -> float:
    """Return the optimum. A guest with no I/O is as fast anywhere, so it is not placed."""
    served = 1 / max(1, sum(host.loads()) / len(host.nodes))
    quiet = served * sum(r.demand for r in host.residents if not r.nature.io)
    if not (busy := [r for r in host.residents if r.nature.io]):
        return quiet
    # One variable for the CPUs of each guest on each node, and the last for the traffic carried.
    pairs = [(resident, node) for resident in busy for node in host.nodes]
    speeds = [
        1
        / min(throughput.cost(host.latency, r.nature, n, {m: 1}) for m in (n, throughput.NIC_NODE))
        for r, n in pairs
    ]
    offered = [r.nature.io * speed for (r, _), speed in zip(pairs, speeds, strict=True)]
    limits: list[tuple[Sequence[float], float]] = [
        *(([*(r is each for r, _ in pairs), 0], served * each.demand) for each in busy),
        *(([*(n == node for _, n in pairs), 0], host.cpus) for node in host.nodes),
        *(([*(-slope * o for o in offered), 1], at_0) for slope, at_0 in _tangents(host.nic)),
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
