"""How much work a host's guests get done. It shares no code and no formula with our score.

A guest is busy for `demand` CPUs wherever it sits, and each unit of its work takes longer the
farther it is from its memory and its NIC, in proportion to the latency. Guests on a node share its
CPUs equally, and all share the NIC. A unit of throughput is what one CPU does with all else local.

Hyper-threading, caches and memory bandwidth are not modelled.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence

Matrix = Sequence[Sequence[float]]
Shares = Mapping[int, float]

NIC_NODE = 0
# Copying a GiB takes this much of its guest's CPU time: about 6 microseconds for each small page.
COPY_CPU_S_PER_GIB = 1.5

# The paper's gains on the NIC's node, over a node two hops away. The largest is taken to be that
# of a guest that the NIC does not hold back.
PAPER_GAIN_40, PAPER_GAIN_10, PAPER_GAIN_MOST = 0.351, 0.03, 0.681
PAPER_CPUS_PER_NODE = 8


def _matrix(nodes: int, latency: Callable[[int, int], float]) -> Matrix:
    return [[latency(i, j) for j in range(nodes)] for i in range(nodes)]


# Nanoseconds, rounded from the Intel MLC runs in gjbex/Code-optimization (CC BY 4.0). Two nodes are
# its Cascade Lake, and eight its Sapphire Rapids. The paper gives no latency for its ring of four,
# so that has the local, near and far figures of the four-node Broadwell.
LATENCY: Mapping[int, Matrix] = {
    2: _matrix(2, lambda i, j: (88, 141)[i != j]),
    4: _matrix(4, lambda i, j: (75, 146, 190, 146)[(j - i) % 4]),
    8: _matrix(8, lambda i, j: (96, 105, 112, 120)[i ^ j] if i ^ j < 4 else 188),
}
# What a guest that does nothing but I/O loses for each local latency that its NIC is farther away.
_IO_STALL = PAPER_GAIN_MOST / (LATENCY[4][NIC_NODE][2] / LATENCY[4][0][0] - 1)


@dataclasses.dataclass(frozen=True)
class Nature:
    """`io` is the share of a guest's work that is traffic, and `stall` that spent on memory."""

    io: float
    stall: float


@dataclasses.dataclass(frozen=True)
class Running:
    """A guest for a while. `copying` is the CPUs that the copying of its memory takes from it."""

    nature: Nature
    demand: float
    run: Shares
    memory: Shares
    copying: float = 0.0


@dataclasses.dataclass(frozen=True)
class Nic:
    """`knee` is how sharply traffic flattens as it nears the line rate."""

    gbps: float
    gbps_per_cpu: float
    knee: float

    def carried(self, offered: float) -> float:
        """Return the I/O work that gets through."""
        line = self.gbps / self.gbps_per_cpu
        return float(offered / (1 + (offered / line) ** self.knee) ** (1 / self.knee))


def cost(latency: Matrix, nature: Nature, node: int, memory: Shares) -> float:
    """Return the CPU time that a unit of work takes on a node."""

    def farther(i: int, j: int) -> float:
        return latency[i][j] / latency[i][i] - 1

    to_memory = sum(share * farther(node, m) for m, share in memory.items())
    if not nature.io:
        return 1 + nature.stall * to_memory
    buffers = sum(share * farther(NIC_NODE, m) for m, share in memory.items())
    to_nic = (farther(NIC_NODE, node) + buffers) / 2
    return 1 + nature.stall * to_memory + nature.io * _IO_STALL * to_nic


def throughput(latency: Matrix, cpus_per_node: int, nic: Nic, guests: Sequence[Running]) -> float:
    """Return the work that a host gets done."""
    wanted = [0.0] * len(latency)
    for guest in guests:
        for node, share in guest.run.items():
            wanted[node] += share * guest.demand
    computed = offered = 0.0
    for guest in guests:
        work = max(0, guest.demand - guest.copying) * sum(
            share
            / max(1, wanted[node] / cpus_per_node)
            / cost(latency, guest.nature, node, guest.memory)
            for node, share in guest.run.items()
        )
        computed += (1 - guest.nature.io) * work
        offered += guest.nature.io * work
    return computed + nic.carried(offered)


def papers_gain(nic: Nic) -> float:
    """Run the paper's experiment: a node full of I/O guests, beside the NIC and two hops away."""

    def on(node: int) -> float:
        guests = [Running(Nature(1, 0), 1, {node: 1}, {node: 1})] * PAPER_CPUS_PER_NODE
        return throughput(LATENCY[4], PAPER_CPUS_PER_NODE, nic, guests)

    return on(NIC_NODE) / on(2) - 1


@functools.cache
def calibrated_nic(gbps: float) -> Nic:
    """Return a NIC whose two free figures are solved so as to give the paper's two mean gains."""

    def rate(knee: float) -> float:
        return _falling_root(lambda r: papers_gain(Nic(40, r, knee)) - PAPER_GAIN_40, 0.5, 50)

    knee = _falling_root(lambda k: papers_gain(Nic(10, rate(k), k)) - PAPER_GAIN_10, 1, 20)
    return Nic(gbps, rate(knee), knee)


def _falling_root(function: Callable[[float], float], low: float, high: float) -> float:
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if function(middle) > 0 else (low, middle)
    return low
