"""Which of its home's caches a guest's threads should share."""

import collections
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from vnuioa_agent.decide.account import Account
from vnuioa_agent.decide.budget import Budget, threads_of, why_unfit
from vnuioa_agent.model.flavor import CacheUse
from vnuioa_agent.model.idlist import name_nodes
from vnuioa_agent.model.record import Lease, Record
from vnuioa_agent.model.room import EPSILON
from vnuioa_agent.model.snapshot import CacheState, Instance
from vnuioa_agent.model.topology import Topology

Caches: TypeAlias = tuple[int, ...]


def wants_one(account: Account, instance: Instance) -> bool:
    """Return whether a guest's flavor, or else the operator, asks for one of several caches."""
    by_option = account.options.cache_leases and instance.cache_use is CacheUse.AUTO
    return bool(account.sampled.caches) and (by_option or instance.cache_use is CacheUse.ONE)


def share(account: Account, budget: Budget, homes: Mapping[str, Lease]) -> dict[str, Caches | str]:
    """Return, for each guest with one of these leases that wants caches, which, or why none.

    Flavors that ask go first, then guests that have some, and then the busiest for their size.
    """
    wanting = [account.instances[u] for u in homes if wants_one(account, account.instances[u])]
    found: dict[str, Caches | str] = {
        i.uuid: why for i in wanting if (why := _why_none(account, i))
    }
    records = {i.uuid: account.record(i) for i in wanting if i.uuid not in found}

    def rank(instance: Instance) -> tuple[bool, bool, float]:
        held, asks = records[instance.uuid].lease, instance.cache_use is CacheUse.ONE
        return asks, bool(held and held.caches), instance.cpu_demand / threads_of(instance)

    chooser = _Chooser(account, budget, records.values())
    for instance in sorted(map(account.instances.__getitem__, records), key=rank, reverse=True):
        found[instance.uuid] = chooser.choose(instance)
    return found


def _why_none(account: Account, instance: Instance) -> str | None:
    """Return why such a guest can have no cache, however many cores are left."""
    if instance.cache_balanced:
        return "the kernel's cache-aware scheduling has that job"
    if not account.options.plans_homes:
        return "the policy places threads itself"
    if reason := why_unfit(account, account.record(instance)):
        return reason
    # The kernel would draw its pages to the one node.
    if len(account.homes[instance.uuid]) != 1:
        return "its home has several nodes"
    return None


def fewest(caches: Mapping[int, CacheState], node: int, threads: int) -> list[Caches]:
    """Return the shortest runs of a node's caches that have so many cores. All of them is none."""
    on_node = sorted(first for first, cache in caches.items() if cache.node == node)
    for length in range(1, len(on_node)):
        runs = (tuple(on_node[at : at + length]) for at in range(len(on_node) - length + 1))
        if found := [run for run in runs if sum(caches[first].cores for first in run) >= threads]:
            return found
    return []


class _Chooser:
    """Gives out caches one guest at a time. Each that has some keeps them while they fit."""

    def __init__(self, account: Account, budget: Budget, wanting: Iterable[Record]) -> None:
        self._account, self._budget, self._caches = account, budget, account.sampled.caches
        self._held = {r.uuid: r.lease for r in wanting if r.lease and r.lease.caches}
        self._known_runs: dict[tuple[int, int], tuple[list[Caches], list[Caches]]] = {}
        self._leased_cpus = collections.defaultdict[int, float](float)
        self._held_threads = collections.defaultdict[int, float](float)
        for uuid, lease in self._held.items():
            self._count(uuid, lease.caches, lease.threads)
        # Movable guests' threads make way for a lease. Those of the host and of bound guests stay.
        self._fixed_cpus = {first: cache.busy for first, cache in self._caches.items()}
        for instance in account.sampled.instances:
            for first, share in instance.cache_share.items() if instance.kind.movable else ():
                if first in self._fixed_cpus:
                    self._fixed_cpus[first] -= share * instance.cpu_demand

    def choose(self, instance: Instance) -> Caches | str:
        """Return the caches for a guest, or why there are none."""
        account, uuid, threads = self._account, instance.uuid, threads_of(instance)
        if held := self._held.pop(uuid, None):
            self._count(uuid, held.caches, held.threads, sign=-1)
        (node,) = home = account.homes[uuid]
        shortest, fitting = self._runs(node, threads)
        may_use = frozenset(instance.barred_caches).isdisjoint
        if not any(map(may_use, shortest)):
            return f"it needs all the caches that it may use on {name_nodes(home)}"
        if not (runs := list(filter(may_use, fitting))):
            return f"no cache on {name_nodes(home)} has the cores left"
        chosen = min(
            runs, key=lambda run: (not held or run != held.caches, self._rank(run, instance))
        )
        self._count(uuid, chosen, threads=0)
        self._budget.take_in(chosen, threads)
        return chosen

    def _runs(self, node: int, threads: int) -> tuple[list[Caches], list[Caches]]:
        """Return the shortest runs, and those with the cores left. One that is full stays so."""
        if (node, threads) not in self._known_runs:
            shortest = fewest(self._caches, node, threads)
            self._known_runs[node, threads] = shortest, list(shortest)
        shortest, fitting = self._known_runs[node, threads]
        fitting[:] = (run for run in fitting if self._budget.fits_in(run, threads))
        return shortest, fitting

    def _rank(self, run: Caches, instance: Instance) -> tuple[bool, bool, float, float]:
        """Put first the caches that take nobody's place, then those with room, then the idlest."""
        cores = sum(self._caches[first].cores for first in run)
        left = sum(self._budget.left_in_cache[first] - self._held_threads[first] for first in run)
        leased = sum(self._leased_cpus[first] for first in run)
        fixed = sum(max(0, self._fixed_cpus[first]) for first in run)
        full = leased + fixed + instance.cpu_demand > cores
        return left < threads_of(instance), full, round(leased / cores, 6), fixed / cores

    def _count(self, uuid: str, run: Caches, threads: int, sign: int = 1) -> None:
        for first in run:
            self._leased_cpus[first] += sign * self._account.instances[uuid].cpu_demand / len(run)
            self._held_threads[first] += sign * threads / len(run)


def room(account: Account, topology: Topology, enforcing: bool) -> int | None:
    """Return the most vCPUs that a new guest could have within one cache, if that is known."""
    snapshot = account.sampled
    if not snapshot.caches:
        one_for_each_node = 0 < len(topology.caches) <= len(topology.nodes_of(topology.cpus))
        return max(node.cores for node in snapshot.nodes.values()) if one_for_each_node else None
    if snapshot.cache_balancing and not snapshot.numa_balancing:
        return max(cache.cores for cache in snapshot.caches.values())
    if not (enforcing and account.options.plans_homes):
        return 0
    budget = Budget(
        account, (r for r in account.records.values() if not _would_give_way(account, r))
    )
    left = (min(budget.left_in_cache[at], budget.left[c.node]) for at, c in snapshot.caches.items())
    return max(0, int(max(left) + EPSILON))


def _would_give_way(account: Account, record: Record) -> bool:
    """A lease that is only for the option's sake ranks below one that a flavor asks for."""
    instance, lease = account.instances.get(record.uuid), record.lease
    asked = instance is not None and instance.cache_use is CacheUse.ONE
    return bool(lease and lease.caches and not asked)
