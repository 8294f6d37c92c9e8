"""Simulated hyper-threads. A thread takes an idle core if it may, and is slower on a shared one."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence

from vnuioa_demo.kernel.fair import CpuDemand, Cpus, Flow, Pools, pools_of


@dataclasses.dataclass(frozen=True)
class Cores:
    """Each core is `threads` CPUs in a row. Each busy one after its first adds `sibling_worth`."""

    threads: int = 1
    sibling_worth: float = 1.0

    def whole(self, cpus: Cpus) -> Cpus:
        """Return all the CPUs of these CPUs' cores."""
        return cpus if self.threads == 1 else _whole(cpus, self.threads)

    def speed(self, busy_share: float) -> float:
        """Return the work that a second of CPU time does, on cores whose CPUs are so busy."""
        per_core = busy_share * self.threads
        return 1.0 if per_core <= 1 else (1 + (per_core - 1) * self.sibling_worth) / per_core

    def most_busy(self, pools: Pools, running: Iterable[CpuDemand]) -> list[float]:
        """Return how busy each pool's CPUs may get before threads leave for idler cores."""
        if self.threads == 1:
            return [1.0] * len(pools.cpus)
        busy = collections.defaultdict[Cpus, float](float)
        for claim in running:
            busy[claim.cpus] += claim.demand
        return [max(1 / self.threads, share) for share in _evenest(pools, busy)]

    def work(self, claims: Sequence[CpuDemand], shares: Sequence[float]) -> list[float]:
        """Return what each claim gets done with its share of CPU time, in cores."""
        if self.threads == 1:
            return list(shares)
        running = [CpuDemand(s, self.whole(c.cpus)) for c, s in zip(claims, shares, strict=True)]
        pools = pools_of(frozenset(claim.cpus for claim in running))
        busy = self.most_busy(pools, running)
        return [
            share * self.speed(min(busy[pool] for pool in pools.within[cpus]))
            for share, cpus in running
        ]


@functools.lru_cache(maxsize=1024)
def _whole(cpus: Cpus, threads: int) -> Cpus:
    return frozenset(cpu - cpu % threads + thread for cpu in cpus for thread in range(threads))


def _evenest(pools: Pools, busy: Mapping[Cpus, float]) -> list[float]:
    """Spread each cpuset's busy CPUs as evenly as all allow, and return how busy each pool is."""
    shares = [0.0] * len(pools.cpus)
    # As in `fair_shares`: try one level, and solve the pools that stand in its way apart.
    problems = [(list(busy), set(range(len(pools.cpus))))] if busy else []
    while problems:
        cpusets, usable = problems.pop()
        level = sum(busy[cpus] for cpus in cpusets) / sum(len(pools.cpus[p]) for p in usable)
        allowed = [[pool for pool in pools.within[cpus] if pool in usable] for cpus in cpusets]
        flow, full = Flow(pools, allowed, [level] * len(shares)), set()
        for user, cpus in enumerate(cpusets):
            full |= flow.fill(user, busy[cpus], allowed[user])
        for pool in usable:
            shares[pool] = level
        if full and full != usable:
            inside = [c for c, own in zip(cpusets, allowed, strict=True) if full.issuperset(own)]
            problems += (inside, full), ([c for c in cpusets if c not in inside], usable - full)
    return shares
