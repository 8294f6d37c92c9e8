"""The one measure of worth, by which plans, the queue of copies and leases are all ranked.

It is in CPUs: the CPU-seconds that a choice wins in each second of `payback`.

    worth = score gained x CPU demand x I/O weight + relief - cost of the move / expected life
"""

from vnuioa_agent.model.room import EPSILON
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Instance

# The CPU-seconds that any move is taken to cost its guest, and each MiB of its copy.
_MOVE_CPU_S, _CPU_S_PER_MIB = 12, 1 / 1024
# Each of a guest's recent moves divides the expected life of its next by this, over its I/O weight.
# One with heavy traffic is the last to be moved away again.
_SHORTER_LIFE = 12
# The score is the same for any I/O guest, but one whose work is all traffic gains several times as
# much beside its NIC as one that is just over the threshold. A CPU serves about so many requests.
_ALL_IO_WEIGHT, _ALL_IO_PER_CPU_S = 4, 100_000
# One thing is worth far more than another at this many times as much.
FAR_MORE = 2


def io_weight(instance: Instance, io_intensive: bool) -> float:
    """Return what a gain in score is worth for each CPU of a guest's demand."""
    io_share = min(1, instance.io_per_s / _ALL_IO_PER_CPU_S / (instance.cpu_demand or 1))
    if instance.sources.get("io_per_s") == "assumed":
        io_share = 1
    return 1 + io_intensive * (_ALL_IO_WEIGHT - 1) * io_share


def benefit(instance: Instance, gain: float, io_intensive: bool) -> float:
    """Return what a gain in score is worth to a guest."""
    return gain * instance.cpu_demand * io_weight(instance, io_intensive)


def cost(
    copied_mib: float, settings: Settings, recent_moves: float = 0, weight: float = 1
) -> float:
    """Return the worth that a move uses up. In a lasting state any gain repays it in the end."""
    if settings.payback_s is None:
        return 0.0
    life_s: float = settings.payback_s / (_SHORTER_LIFE / weight) ** recent_moves
    return (_MOVE_CPU_S + copied_mib * _CPU_S_PER_MIB) / max(life_s, EPSILON)
