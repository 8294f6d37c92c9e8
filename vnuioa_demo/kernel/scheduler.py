"""The simulated kernel's CPU scheduler: where threads run, for how long, and how long they wait."""

import dataclasses
import itertools
import math
import operator
import random
from collections.abc import Collection, Sequence

from vnuioa_demo.guest import SimulatedGuest
from vnuioa_demo.kernel.bursts import brief_losses, variance_of
from vnuioa_demo.kernel.cores import Cores
from vnuioa_demo.kernel.fair import EPSILON, CpuDemand, Cpus, Flow, Pools, fair_shares, pools_of

# These rates, and those of memory.py, are set by what tests/lab/test_drift.py sees.
# How often a thread leaves for a less busy node, if others keep all of its own node busy.
WANDER_PER_S = 0.5
# With NUMA balancing, how often a thread goes back to its pages while their node has room.
RETURN_PER_S = 0.2


@dataclasses.dataclass(eq=False)
class Hog:
    """Host processes that are pinned to some CPUs. Each wants `cpu_demand` of one CPU."""

    cpus: Cpus
    processes: int
    cpu_demand: float = 1.0


class Scheduler:
    """Each guest and each host process has the same weight, as cgroups have by default."""

    def __init__(
        self, node_cpus: Sequence[range], caches: Sequence[range], cores: Cores, draw: random.Random
    ) -> None:
        self._caches, self._cores = [frozenset(cpus) for cpus in caches], cores
        self._nodes = [frozenset(cpus) for cpus in node_cpus]
        self._node_of = {cpu: n for n, cpus in enumerate(node_cpus) for cpu in cpus}
        self._draw = draw
        self._used = [0.0] * len(node_cpus)
        self.every_cpu = frozenset(self._node_of)
        self.balancing = False
        self.wander_per_s = WANDER_PER_S
        self.bursts = True
        self.hogs: list[Hog] = []
        self.busy_s = [0.0] * len(self.every_cpu)
        self.waited_s = [0.0] * len(self.every_cpu)

    def allowed(self, guest: SimulatedGuest) -> Cpus:
        """Return a guest's CPUs. As in Linux, a cpuset that shares none with its own wins."""
        own, written = guest.limits.cpus or self.every_cpu, guest.cpuset & self.every_cpu
        return own & written or written or own

    def run(self, guests: Collection[SimulatedGuest], seconds: float) -> None:
        """Run the guests and the hogs for a time in which no demand changes."""
        claims = [CpuDemand(min(g.cpu_demand, _quota(g)), self.allowed(g)) for g in guests]
        for guest, claim in zip(guests, claims, strict=True):
            self._drift(guest, claim.cpus, seconds)
        for hog in self.hogs:
            claims += [CpuDemand(hog.cpu_demand, hog.cpus)] * hog.processes
        shares = fair_shares(claims)
        if self.bursts:
            self._take_brief_waits(guests, claims, shares)
        claims = [claim._replace(cpus=self._cores.whole(claim.cpus)) for claim in claims]
        pools = pools_of(frozenset([*self._nodes, *self._caches, *(c.cpus for c in claims)]))
        flow = self._place(list(guests), claims, shares, pools)

        waits = [claim.demand - share for claim, share in zip(claims, shares, strict=True)]
        for user, guest in enumerate(guests):
            waits[user] = _charge(guest, shares[user], seconds)
        running: list[dict[int, float]] = [{} for _ in claims]
        work = [0.0] * len(claims)
        self._used = [0.0] * len(self._nodes)
        for cpus, taken in zip(pools.cpus, flow.taken, strict=True):
            node, used, waiting = self._node_of[cpus[0]], 0.0, 0.0
            speed = self._cores.speed(sum(taken.values()) / len(cpus))
            for user, amount in taken.items():
                if amount > EPSILON:
                    work[user] += amount * speed
                    running[user][node] = running[user].get(node, 0.0) + amount
                    used += amount
                    waiting += waits[user] * amount / shares[user]
            self._used[node] += used
            for cpu in cpus:
                self.busy_s[cpu] += used / len(cpus) * seconds
                self.waited_s[cpu] += waiting / len(cpus) * seconds
        for guest, cpus_on, done in zip(guests, running, work, strict=False):
            guest.running_on, guest.work = cpus_on, done

    def _take_brief_waits(
        self, guests: Collection[SimulatedGuest], claims: list[CpuDemand], shares: list[float]
    ) -> None:
        """Lower the guests' shares. Free threads are taken to be where they last ran."""
        means, variances = [0.0] * len(self._nodes), [0.0] * len(self._nodes)
        for guest, claim in zip(guests, claims, strict=False):
            if claim.cpus == self.every_cpu and (ran := sum(guest.running_on.values())):
                for n, cpus in guest.running_on.items():
                    means[n] += cpus
                    variances[n] += variance_of(claim.demand, len(guest.vcpu_on)) * cpus / ran

        def free_load(cpus: Cpus) -> tuple[float, float]:
            parts = [len(cpus & node) / len(node) for node in self._nodes]
            mean, variance = (sum(map(operator.mul, parts, each)) for each in (means, variances))
            return mean, variance

        threads = [len(guest.vcpu_on) for guest in guests] + [1] * (len(claims) - len(guests))
        losses = brief_losses(claims, threads, self.every_cpu, free_load)
        for user, guest in enumerate(guests):
            guest.brief_loss = losses[user]
            shares[user] *= 1 - losses[user]

    def _drift(self, guest: SimulatedGuest, allowed: Cpus, seconds: float) -> None:
        """Move threads that have room where they are: to a less busy node, or to their pages."""
        if not guest.running_on:
            return
        others = [used - guest.running_on.get(n, 0.0) for n, used in enumerate(self._used)]
        home = guest.home_node() if self.balancing else None
        each = guest.cpu_demand / len(guest.vcpu_on)
        for vcpu, cpu in enumerate(guest.vcpu_on):
            node = self._node_of[cpu]
            load = others[node] / len(self._nodes[node])
            targets = []
            if home not in (None, node) and self._happens(RETURN_PER_S, seconds):
                assert home is not None
                targets = [home] if self._used[home] + each <= len(self._nodes[home]) else []
            elif self._happens(self.wander_per_s * load, seconds):
                targets = [n for n, used in enumerate(others) if used < others[node] - EPSILON]
            if targets and (cpus := [c for n in targets for c in sorted(self._nodes[n] & allowed)]):
                guest.vcpu_on[vcpu] = self._draw.choice(cpus)

    def _happens(self, per_s: float, seconds: float) -> bool:
        return self._draw.random() < -math.expm1(-per_s * seconds)

    def _place(
        self,
        guests: list[SimulatedGuest],
        claims: list[CpuDemand],
        shares: list[float],
        pools: Pools,
    ) -> Flow:
        """Fit the shares to CPUs, narrowest cpuset first. Chance decides who leaves a full node."""
        running = (CpuDemand(share, c.cpus) for c, share in zip(claims, shares, strict=True))
        most_busy = self._cores.most_busy(pools, running)
        flow = Flow(pools, [pools.within[claim.cpus] for claim in claims], most_busy)
        users = [user for user, share in enumerate(shares) if share > EPSILON]
        self._draw.shuffle(users)
        users.sort(key=lambda user: (len(claims[user].cpus), user < len(guests)))
        for _, equals in itertools.groupby(users, key=lambda user: len(claims[user].cpus)):
            spilled = []
            for user in equals:
                if user >= len(guests):
                    _spread(flow, pools, user, shares[user], claims[user].cpus)
                    continue
                each = shares[user] / len(guests[user].vcpu_on)
                for vcpu, cpu in enumerate(guests[user].vcpu_on):
                    if flow.spare[pools.of_cpu[cpu]] >= each - EPSILON:
                        flow.take(user, pools.of_cpu[cpu], each)
                    else:
                        spilled.append((user, vcpu, each))
            for user, vcpu, each in spilled:
                on = guests[user].vcpu_on
                order = self._spill_order(flow, pools, on[vcpu], each, claims[user].cpus)
                if flow.spare[order[0]] > EPSILON and order[0] != pools.of_cpu[on[vcpu]]:
                    on[vcpu] = self._draw.choice(pools.cpus[order[0]])
                flow.fill(user, each, order)
        return flow

    def _spill_order(
        self, flow: Flow, pools: Pools, cpu: int, amount: float, allowed: Cpus
    ) -> list[int]:
        """Return a thread's pools: any with room on its own node, and then the idlest."""

        def rank(pool: int) -> tuple[bool, float]:
            near = self._node_of[pools.cpus[pool][0]] == self._node_of[cpu]
            return near and flow.spare[pool] >= amount, flow.spare[pool]

        return sorted(pools.within[allowed], key=rank, reverse=True)


def _spread(flow: Flow, pools: Pools, user: int, amount: float, allowed: Cpus) -> None:
    """Run a host process on the idlest of its pools."""
    order = sorted(pools.within[allowed], key=lambda p: -flow.spare[p] / len(pools.cpus[p]))
    flow.fill(user, amount, order)


def _quota(guest: SimulatedGuest) -> float:
    return min(guest.limits.vcpu_quota * len(guest.vcpu_on), guest.limits.global_quota)


def _charge(guest: SimulatedGuest, share: float, seconds: float) -> float:
    """Add to a guest's counters, and return how many of its threads were waiting, on average.

    A throttled thread stays runnable, so Linux counts that time as run-queue delay too.
    """
    vcpus, unmet = len(guest.vcpu_on), guest.cpu_demand - share
    guest.cpu_s += share * seconds
    guest.wait_s += (unmet / vcpus + guest.other_wait) * seconds
    if share >= _quota(guest) - EPSILON:
        guest.throttled_s += unmet / vcpus * seconds
    return unmet + guest.other_wait * vcpus
