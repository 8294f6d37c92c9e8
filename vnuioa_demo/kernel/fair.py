"""Max-min fair shares of CPUs, for claims that may each use only some of them."""

import collections
import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

Cpus: TypeAlias = frozenset[int]

# Less CPU time than this is a rounding error.
EPSILON = 1e-9


class CpuDemand(NamedTuple):
    """`demand` is in CPUs."""

    demand: float
    cpus: Cpus


class Pools:
    """CPUs in groups that none of some cpusets divides, so that each group is shared as a whole."""

    def __init__(self, cpusets: frozenset[Cpus]) -> None:
        ordered = list(cpusets)
        groups = collections.defaultdict(list)
        for cpu in sorted(frozenset().union(*ordered)):
            groups[tuple(cpu in cpuset for cpuset in ordered)].append(cpu)
        self.cpus = list(groups.values())
        self.of_cpu = {cpu: pool for pool, cpus in enumerate(self.cpus) for cpu in cpus}
        self.within = {cpuset: sorted({self.of_cpu[cpu] for cpu in cpuset}) for cpuset in ordered}


pools_of = functools.lru_cache(maxsize=256)(Pools)


class Flow:
    """The CPU time that each numbered user takes from each pool: a maximum flow, built up."""

    def __init__(
        self, pools: Pools, allowed: Sequence[Sequence[int]], most_busy: Sequence[float] = ()
    ) -> None:
        """`most_busy` is the share of each pool's time that may be taken, if not all."""
        self.spare = [float(len(cpus)) for cpus in pools.cpus]
        for pool, share in enumerate(most_busy):
            self.spare[pool] *= share
        self.taken: list[dict[int, float]] = [{} for _ in pools.cpus]
        self._allowed = allowed

    def take(self, user: int, pool: int, amount: float) -> None:
        """Give a user time in a pool. A negative amount gives it back."""
        self.spare[pool] -= amount
        self.taken[pool][user] = self.taken[pool].get(user, 0.0) + amount

    def fill(self, user: int, amount: float, order: Sequence[int]) -> set[int]:
        """Find a user time in its pools, in this order, and shift other users if that helps.

        Return nothing if all was found, and else the full pools that stand in its way.
        """
        while amount > EPSILON:
            # For each pool that is reached: who would enter it, and the pool that this one leaves.
            steps: dict[int, tuple[int, int | None]] = dict.fromkeys(order, (user, None))
            pool = self._search(steps)
            if pool is None:
                return set(steps)
            pushed, path = min(amount, self.spare[pool]), []
            while pool is not None:
                mover, source = steps[pool]
                path.append((mover, source, pool))
                if source is not None:
                    pushed = min(pushed, self.taken[source][mover])
                pool = source
            for mover, source, target in path:
                self.take(mover, target, pushed)
                if source is not None:
                    self.take(mover, source, -pushed)
            amount -= pushed
        return set()

    def _search(self, steps: dict[int, tuple[int, int | None]]) -> int | None:
        queue = list(steps)
        for pool in queue:
            if self.spare[pool] > EPSILON:
                return pool
            for user, amount in self.taken[pool].items():
                for other in self._allowed[user] if amount > EPSILON else ():
                    if other not in steps:
                        steps[other] = user, pool
                        queue.append(other)
        return None


def fair_shares(claims: Sequence[CpuDemand]) -> list[float]:
    """Return the CPUs that each claim gets. None could get more but from one that has no more."""
    members = collections.defaultdict(list)
    for index, claim in enumerate(claims):
        members[claim.cpus].append(index)
    pools, shares = pools_of(frozenset(members)), [0.0] * len(claims)
    # Try one level for all. Where that does not fit, the pools in the way are a problem of their
    # own, with a lower level, and the other claims share the other pools.
    problems = [(list(members), set(range(len(pools.cpus))))]
    while problems:
        cpusets, usable = problems.pop()
        demands = (claims[index].demand for cpus in cpusets for index in members[cpus])
        level = _level(demands, sum(len(pools.cpus[pool]) for pool in usable))
        allowed = [[pool for pool in pools.within[cpus] if pool in usable] for cpus in cpusets]
        flow, full = Flow(pools, allowed), set()
        for user, cpus in enumerate(cpusets):
            for index in members[cpus]:
                shares[index] = min(claims[index].demand, level)
            full |= flow.fill(user, sum(shares[index] for index in members[cpus]), allowed[user])
        if full and full != usable:
            inside = [c for c, own in zip(cpusets, allowed, strict=True) if full.issuperset(own)]
            problems += (inside, full), ([c for c in cpusets if c not in inside], usable - full)
    return shares


def _level(demands: Iterable[float], cpus: float) -> float:
    """Return the most that any demand gets when all share these CPUs."""
    rising = sorted(demands)
    for met, demand in enumerate(rising):
        if demand * (len(rising) - met) > cpus:
            return cpus / (len(rising) - met)
        cpus -= demand
    return math.inf
