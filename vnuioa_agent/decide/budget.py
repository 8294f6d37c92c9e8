"""The budget of leases: no more confined threads on a node or a cache than it has cores."""

from collections.abc import Iterable, Iterator

from vnuioa_agent.decide.account import Account
from vnuioa_agent.model.affinity import ByNode, shares
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.plan import History, is_io_intensive
from vnuioa_agent.model.record import Lease, Record, State
from vnuioa_agent.model.room import EPSILON
from vnuioa_agent.model.snapshot import Instance
from vnuioa_agent.policies.affinity.rules import io_priority


def threads_of(instance: Instance) -> int:
    """Return what a lease for a guest takes of the budget."""
    return instance.vcpus + instance.io_threads


class Budget:
    """The cores that are left on each node, and in each cache.

    A lease on several takes of each by its size. One on caches takes of their node too.
    """

    def __init__(self, account: Account, holders: Iterable[Record]) -> None:
        snapshot = account.sampled
        self._cores = {n: node.cores for n, node in snapshot.nodes.items()}
        self._cache_cores = {cpu: cache.cores for cpu, cache in snapshot.caches.items()}
        self.left: dict[int, float] = dict(self._cores)
        self.left_in_cache: dict[int, float] = dict(self._cache_cores)
        for instance in account.instances.values():
            for n, vcpus in instance.bound_vcpus.items():
                self.left[n] -= vcpus
        for record in holders:
            if record.lease:
                self.take(record.lease)

    def fits(self, nodes: Nodes, threads: int, caches: Iterable[int] = ()) -> bool:
        """Return whether the nodes, and any caches, have the cores for so many more threads."""
        return all(
            cost <= left[part] + EPSILON
            for left, costs in self._costs(nodes, caches, threads)
            for part, cost in costs.items()
        )

    def take(self, lease: Lease) -> None:
        """Count a lease."""
        for left, costs in self._costs(lease.nodes, lease.caches, lease.threads):
            for part, cost in costs.items():
                left[part] -= cost

    def _costs(
        self, nodes: Nodes, caches: Iterable[int], threads: int
    ) -> Iterator[tuple[dict[int, float], ByNode]]:
        for left, cores, parts in (
            (self.left, self._cores, nodes),
            (self.left_in_cache, self._cache_cores, caches),
        ):
            if sizes := {part: cores.get(part, 0) for part in parts}:
                yield left, {part: share * threads for part, share in shares(sizes).items()}


def allows_short_lease(account: Account, nodes: Nodes, threads: int) -> bool:
    """Return whether a boot or a copy may have a lease. Earned leases give way to it.

    One that is alone on its nodes may exceed the budget, so that a wide guest can still move.
    """
    short = _short_leases(account)
    alone = not any(record.lease and set(record.lease.nodes) & set(nodes) for record in short)
    return alone or Budget(account, short).fits(nodes, threads)


def would_displace_io(account: Account, instance: Instance, nodes: Nodes, over: float = 0) -> bool:
    """Return whether a short lease needs the cores of I/O guests that rank above some figure."""
    ranks = (
        (record, rank(account, account.instances.get(record.uuid))) for record in _earned(account)
    )
    better = [
        record
        for record, (does_io, worth) in ranks
        if does_io and worth > over and record.uuid != instance.uuid
    ]
    short, threads = _short_leases(account), threads_of(instance)
    fits_without_them = Budget(account, short).fits(nodes, threads)
    return fits_without_them and not Budget(account, [*short, *better]).fits(nodes, threads)


def displaced(account: Account) -> list[Record]:
    """Return the earned leases for which the short ones leave no room, those that gain least."""
    budget, found, earned = Budget(account, _short_leases(account)), [], _earned(account)
    earned.sort(key=lambda record: rank(account, account.instances.get(record.uuid)), reverse=True)
    for record in earned:
        assert record.lease is not None
        if budget.fits(record.lease.nodes, record.lease.threads):
            budget.take(record.lease)
        else:
            found.append(record)
    return found


def rank(account: Account, instance: Instance | None) -> tuple[bool, float]:
    """Return whether a guest does I/O, and how much it makes of each core that it is leased."""
    if instance is None:
        return False, 0
    io_intensive = is_io_intensive(instance, History(), account.options.settings)
    return io_intensive, io_priority(instance) * instance.cpu_demand / threads_of(instance)


def _earned(account: Account) -> list[Record]:
    return [record for record in account.records.values() if record.state is State.LEASED]


def _short_leases(account: Account) -> list[Record]:
    short = (State.STARTING, State.BOOTING, State.COPYING)
    return [record for record in account.records.values() if record.state in short]
