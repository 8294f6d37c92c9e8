"""What a lease is worth, and whether there is room for it: cores, RAM and its guest's allowance."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vnuioa_agent.decide.account import Account
from vnuioa_agent.decide.harm import ALLOWANCE_S, HOST, allowance_s
from vnuioa_agent.model.affinity import ByNode, shares
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.idlist import name_nodes
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.record import Lease, Record, State
from vnuioa_agent.model.room import EPSILON
from vnuioa_agent.model.snapshot import Instance, NodeState
from vnuioa_agent.policies import worth

# The standard deviations of their count of runnable threads for which leases are left CPUs.
_BRIEF_SPREADS = 1.5
_ROUNDING = 1e-4
# Measured worth wavers by this share. Guests that are alike would otherwise take turns at a lease.
_NOISE = 0.1
# A boot or a copy decides where memory lies long after it. Its lease outranks a quiet guest's.
_SHORT_WEIGHT = 2


class _Need(NamedTuple):
    """The CPUs wanted in each of the last seconds, and the variance of runnable threads in one.

    Adding the seconds shows which guests burst together, as those with jobs on the minute do.
    """

    seconds: Sequence[float]
    variance: float = 0
    threads: float = 0

    def plus(self, other: "_Need", share: float) -> "_Need":
        more = other.seconds if share == 1 else (share * cpus for cpus in other.seconds)
        return _Need(
            list(map(operator.add, self.seconds, more)),
            self.variance + share * other.variance,
            self.threads + share * other.threads,
        )


def threads_of(instance: Instance) -> int:
    """Return the most CPUs that a guest could keep busy."""
    return instance.vcpus + instance.io_threads


def gain_of(account: Account, instance: Instance, nodes: Nodes) -> tuple[float, bool]:
    """Return the closeness that a lease at home gains, and whether that is to the NIC as well.

    A lease hides where its guest would run, so the gain is over running anywhere.
    """
    near, anywhere = account.nearness, tuple(account.sampled.nodes)
    devices = instance.device_share if instance.uuid in account.tracker.io_intensive else {}
    to_nic = sum(share * (near((n,), nodes) - near((n,), anywhere)) for n, share in devices.items())
    return near(nodes, nodes) - near(anywhere, nodes), to_nic > EPSILON


def rank(account: Account, uuid: str, lease: Lease) -> tuple[bool, float]:
    """Return whether a lease is required, and its worth for each core that it takes.

    Leases are granted from the highest rank down, and give way from the lowest up.
    """
    record = account.records.get(uuid)
    is_short = lease.trigger is Trigger.BOOT or bool(record and record.move)
    least = is_short * _SHORT_WEIGHT * lease.gain
    if not (instance := account.instances.get(uuid)):
        return lease.is_for_pinning, least
    for_its_nic = (
        uuid in account.tracker.io_intensive and gain_of(account, instance, lease.nodes)[1]
    )
    # While a node is reserved, any other lease keeps new pages off it.
    relief = instance.cpu_demand * bool(
        account.reserved and account.reserved.isdisjoint(lease.nodes)
    )
    value = worth.benefit(instance, lease.gain, for_its_nic) + relief
    peak = max(account.tracker.seconds[uuid]) if account.knows(uuid) else lease.threads
    value *= 1 + _NOISE * bool(record and record.state is State.LEASED)
    return instance.required or lease.is_for_pinning, max(least, value / max(peak, EPSILON))


def why_unfit(account: Account, record: Record) -> str | None:
    """Return why what leases have cost a guest rules one out for now, if it does."""
    if record.gave_way_at and account.now < record.gave_way_at + account.options.interval_s / 2:
        return f"its last has only just given way, since {record.reason}"
    if account.repaid_at.get(record.uuid, 0) > account.now + ALLOWANCE_S:
        return "its waits under leases have used up its allowance"
    return None


def why_too_wide(account: Account, instance: Instance, nodes: Nodes) -> str | None:
    """Return why no watch could protect a guest on these nodes, as it acts only after a second."""
    states = [account.sampled.nodes[n] for n in nodes]
    shared = instance.vcpus - sum(node.cores for node in states)
    allowed_s = account.tracker.lasting_demand(instance.uuid) * allowance_s(account.options)
    if states and shared * (1 - states[0].sibling_worth) > allowed_s:
        return "one second with all its vCPUs on so few cores would cost more than its allowance"
    return None


class Budget:
    """The cores and the RAM that are left on each node, and the cores in each cache.

    The margin for brief bursts grows, up to threefold, with what leases have lately cost the host.
    A lease on several nodes takes of each by its size. One on caches takes a core of theirs for
    each thread, and of their node like any other.
    """

    def __init__(self, account: Account, holders: Iterable[Record] = ()) -> None:
        self._account, snapshot = account, account.sampled
        self._count = max(map(len, account.tracker.seconds.values()), default=1)
        self._used = dict.fromkeys(snapshot.nodes, _Need([0] * self._count))
        self._margin = 1 + max(0, account.repaid_at.get(HOST, 0) - account.now) / ALLOWANCE_S
        self.left_in_cache = {first: float(cache.cores) for first, cache in snapshot.caches.items()}
        self._free_mib = account.unclaimed_mib()
        self._host_cpus = dict(account.tracker.latest.usage.other)
        for uuid, instance in account.instances.items():
            for n, vcpus in instance.bound_vcpus.items():
                need, share = self._need(uuid, instance.vcpus), vcpus / instance.vcpus
                self._used[n] = self._used[n].plus(need, share)
                self._host_cpus[n] = max(0, self._host_cpus[n] - share * max(need.seconds))
        for record in holders:
            if record.lease:
                self.take(record, record.lease)

    @property
    def left(self) -> dict[int, float]:
        """The cores that are left on each node."""
        nodes = self._account.sampled.nodes
        return {n: nodes[n].cores - max(used.seconds) for n, used in self._used.items()}

    def why_no_cores(self, record: Record, lease: Lease) -> str | None:
        """Return why a lease does not fit, if it does not.

        The host's own threads may make way, so they keep only a new lease out. The watch finds out
        about one that is held.
        """
        is_new = not (record.lease and record.lease.nodes == lease.nodes)
        for n, share in self._account.spread(lease.nodes).items():
            used = self._used[n].plus(self._need(record.uuid, lease.threads), share)
            node = self._account.sampled.nodes[n]
            host_cpus, peak = is_new * self._host_cpus[n], max(used.seconds)
            spread = _BRIEF_SPREADS * self._margin * math.sqrt(used.variance)
            if min(used.threads, peak + spread) > node.cpus + _ROUNDING or (
                peak + host_cpus > node.cores + _ROUNDING
                and self._crowds(node, used.seconds, host_cpus)
            ):
                return f"no cores are left for leases on {name_nodes(lease.nodes)}"
        return None

    def why_no_ram(self, record: Record, lease: Lease) -> str | None:
        """Return why the RAM that a guest has yet to touch does not fit, if it does not."""
        claimed = self._account.claimed_mib.get(record.uuid, {})
        for n, mib in self._account.missing_mib(record, lease.nodes).items():
            if mib > max(0, self._free_mib[n] + claimed.get(n, 0)):
                return f"the rest of its RAM would not fit on {name_nodes(lease.nodes)}"
        return None

    def fits_in(self, caches: Iterable[int], threads: int) -> bool:
        """Return whether some caches have the cores for so many more threads."""
        left = self.left_in_cache
        return all(
            share * threads <= left[at] + EPSILON for at, share in self._by_size(caches).items()
        )

    def take(self, record: Record, lease: Lease) -> None:
        """Count a lease."""
        for n, share in self._account.spread(lease.nodes).items():
            self._used[n] = self._used[n].plus(self._need(record.uuid, lease.threads), share)
        if record.uuid not in self._account.claimed_mib:
            for n, mib in self._account.missing_mib(record, lease.nodes).items():
                self._free_mib[n] -= mib
        self.take_in(lease.caches, lease.threads)

    def take_in(self, caches: Iterable[int], threads: int) -> None:
        """Count so many threads in some caches."""
        for first, share in self._by_size(caches).items():
            self.left_in_cache[first] -= share * threads

    def _need(self, uuid: str, threads: int) -> _Need:
        """Until a guest has been measured, each of its threads takes a core.

        No counter shows bursts of less than a second, but each thread is either runnable or not.
        """
        if not self._account.knows(uuid):
            return _Need([threads] * self._count, 0, threads)
        mean = min(threads, self._account.instances[uuid].cpu_demand)
        if max(seconds := self._account.tracker.seconds[uuid]) > threads:
            seconds = [min(threads, cpus) for cpus in seconds]
        return _Need(seconds, mean * (1 - mean / threads), threads)

    def _crowds(self, node: NodeState, seconds: Sequence[float], host_cpus: float) -> bool:
        """Return whether threads would ever share cores here more than on the whole host."""
        limits = (min(node.cpus, max(node.cores, busy * node.cpus)) for busy in self._host_busy)
        return any(
            cpus + host_cpus > most + _ROUNDING for cpus, most in zip(seconds, limits, strict=True)
        )

    @functools.cached_property
    def _host_busy(self) -> list[float]:
        """The share of the host's CPUs that movable guests wanted in each of the last seconds."""
        account = self._account
        cpus = sum(node.cpus for node in account.sampled.nodes.values())
        movable = (
            account.tracker.seconds[u] for u, i in account.instances.items() if i.kind.movable
        )
        return [sum(second) / cpus for second in zip([0] * self._count, *movable, strict=True)]

    def _by_size(self, caches: Iterable[int]) -> ByNode:
        known = self._account.sampled.caches
        return shares({first: known[first].cores for first in caches if first in known})


def lease_for_copy(account: Account, record: Record) -> Lease | None:
    """Return the lease that a queued move bids for, unless its guest may have none."""
    move, instance = record.move, account.instances[record.uuid]
    assert move is not None
    gain, _ = gain_of(account, instance, move.cpu_nodes)
    barred = why_unfit(account, record) or why_too_wide(account, instance, move.cpu_nodes)
    lease = Lease(move.cpu_nodes, threads_of(instance), move.trigger, account.now, gain=gain)
    return None if barred else lease


def allows_short_lease(account: Account, record: Record, lease: Lease) -> bool:
    """Return whether a boot or a copy fits beside the leases that would not make way for it.

    One that is alone on its nodes may exceed the budget, so that a wide guest can still move.
    """
    own = rank(account, record.uuid, lease)
    ahead = [
        other
        for other in account.records.values()
        if other.lease and other.uuid != record.uuid and set(other.lease.nodes) & set(lease.nodes)
        if other.state is not State.LEASED or rank(account, other.uuid, other.lease) > own
    ]
    return not (ahead and Budget(account, ahead).why_no_cores(record.but(lease=lease), lease))
