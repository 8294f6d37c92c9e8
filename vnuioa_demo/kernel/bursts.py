"""The brief waits that bursts of less than a second cause within a cpuset.

A vCPU is either runnable or not, so a guest that wants half of each does not want that evenly.
Whenever more threads are runnable than their cpuset has CPUs, the rest wait, and that work is lost.
`tools/bench bursts` compares this with real threads.
"""

import math
import statistics
from collections.abc import Callable, Sequence

from vnuioa_demo.kernel.fair import EPSILON, CpuDemand, Cpus

# The share of its time on a full CPU that passes before a free thread is taken to an idle one.
# It measured about 0.004 between CPUs that share a cache, and nodes are balanced less eagerly.
LINGERS = 0.01

_NORMAL = statistics.NormalDist()


def brief_losses(
    claims: Sequence[CpuDemand],
    threads: Sequence[int],
    every_cpu: Cpus,
    free_load: Callable[[Cpus], tuple[float, float]],
) -> list[float]:
    """Return the share of its CPU time that each claim loses so. A free one loses none.

    `free_load` gives the mean and the variance of the count of free threads on some CPUs.
    """
    losses = [0.0] * len(claims)
    held = [user for user, claim in enumerate(claims) if claim.cpus != every_cpu and claim.demand]
    for cpus in {claims[user].cpus for user in held}:
        inside = [user for user in held if claims[user].cpus <= cpus]
        mean = sum(claims[user].demand for user in inside)
        variance = sum(variance_of(claims[user].demand, threads[user]) for user in inside)
        free_mean, free_variance = free_load(cpus)
        alone = _lost(mean, variance, len(cpus), sum(threads[user] for user in inside))
        beside = _lost(mean + free_mean, variance + free_variance, len(cpus), math.inf)
        loss = alone + LINGERS * max(0.0, beside - alone) * (free_mean > EPSILON)
        for user in inside:
            losses[user] = max(losses[user], loss)
    return losses


def variance_of(demand: float, threads: int) -> float:
    """Return that of the count of a guest's runnable threads, which burst independently."""
    return max(0.0, demand * (1 - demand / threads))


def _lost(mean: float, variance: float, cpus: int, most: float) -> float:
    """Return the share of the work that fits on average, but not when it is wanted."""
    if most <= cpus or variance < EPSILON:
        return 0.0
    spread = math.sqrt(variance)

    def beyond(limit: float) -> float:
        z = (limit - mean) / spread
        return spread * (_NORMAL.pdf(z) - z * _NORMAL.cdf(-z)) if math.isfinite(z) else 0.0

    return max(0.0, beyond(cpus) - beyond(most) - max(0.0, mean - cpus)) / min(mean, cpus)
