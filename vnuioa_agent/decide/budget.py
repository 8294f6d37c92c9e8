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
from vnuioa_agent.model.snapshot import Instance
from vnuioa_agent.policies import worth

# The standard deviations of their count of runnable threads for which leases are left CPUs.
_BRIEF_SPREADS = 1.5
_ROUNDING = 1e-4
# Measured worth wavers by this share. Guests that are alike would otherwise take turns at a lease.
_NOISE = 0.1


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


def rank(account: Account, record: Record, lease: Lease) -> tuple[bool, float]:
    """Return whether a lease is required, and its worth for each core that it takes.

    Leases are granted from the highest rank down, and give way from the lowest up. A boot or a copy
    decides where memory lies long after it, so its lease outranks a quiet guest's.
    """
    uuid, least = record.uuid, _is_short(record, lease) * worth.FAR_MORE * lease.gain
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
    peak = account.tracker.peaks[uuid] if account.knows(uuid) else lease.threads
    value *= 1 + _NOISE * (record.state is State.LEASED)
    return instance.required or lease.is_for_pinning, max(least, value / max(peak, EPSILON))


def _is_short(record: Record, lease: Lease) -> bool:
    return lease.trigger is Trigger.BOOT or record.move is not None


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
                self._take(record, record.lease, cores=False, ram=False)

    @property
    def left(self) -> dict[int, float]:
        """The cores that are left on each node."""
        nodes = self._account.sampled.nodes
        return {n: nodes[n].cores - max(used.seconds) for n, used in self._used.items()}

    def share_out(self, bids: Iterable[tuple[Record, Lease]]) -> dict[str, str]:
        """Take the bids that fit, the best first, and return why each of the others does not.

        The best on its nodes may exceed their cores if it is a boot's or a copy's, so that a wide
        guest can move.
        """
        refused, leased_nodes = {}, set[int]()
        for record, lease in sorted(bids, key=lambda bid: rank(self._account, *bid), reverse=True):
            is_best = _is_short(record, lease) and leased_nodes.isdisjoint(lease.nodes)
            cores = not (is_best or lease.is_for_pinning)
            if why := self._take(record, lease, cores, ram=lease.trigger is not Trigger.BOOT):
                refused[record.uuid] = why
            else:
                leased_nodes.update(lease.nodes)
        return refused

    def fits_in(self, caches: Iterable[int], threads: int) -> bool:
        """Return whether some caches have the cores for so many more threads."""
        left = self.left_in_cache
        return all(
            share * threads <= left[at] + EPSILON for at, share in self._by_size(caches).items()
        )

    def take_in(self, caches: Iterable[int], threads: int) -> None:
        """Count so many threads in some caches."""
        for first, share in self._by_size(caches).items():
            self.left_in_cache[first] -= share * threads

    def _take(self, record: Record, lease: Lease, cores: bool, ram: bool) -> str | None:
        """Count a lease, unless its `cores` or its guest's untouched `ram` must fit, and do not.

        The host's own threads may make way, so they keep out only a lease that is new and is to
        last. The watch finds out about the others.
        """
        account, need = self._account, self._need(record.uuid, lease.threads)
        is_held = record.lease and record.lease.nodes == lease.nodes
        is_new = not (is_held or _is_short(record, lease))
        used = {n: self._used[n].plus(need, by) for n, by in account.spread(lease.nodes).items()}
        if cores and not all(self._fits(n, used[n], is_new * self._host_cpus[n]) for n in used):
            return f"no cores are left for leases on {name_nodes(lease.nodes)}"
        claimed, free_mib = account.claimed_mib.get(record.uuid, {}), self._free_mib
        missing = account.missing_mib(record, lease.nodes)
        if ram and any(missing[n] > max(0, free_mib[n] + claimed.get(n, 0)) for n in missing):
            return f"the rest of its RAM would not fit on {name_nodes(lease.nodes)}"
        self._used.update(used)
        for n in () if claimed else missing:
            free_mib[n] -= missing[n]
        if lease.caches:
            self.take_in(lease.caches, lease.threads)
        return None

    def _need(self, uuid: str, threads: int) -> _Need:
        """Until a guest has been measured, each of its threads takes a core.

        No counter shows bursts of less than a second, but each thread is either runnable or not.
        """
        if not self._account.knows(uuid):
            return _Need([threads] * self._count, 0, threads)
        mean = min(threads, self._account.instances[uuid].cpu_demand)
        seconds = self._account.tracker.seconds[uuid]
        if self._account.tracker.peaks[uuid] > threads:
            seconds = [min(threads, cpus) for cpus in seconds]
        return _Need(seconds, mean * (1 - mean / threads), threads)

    def _fits(self, n: int, used: _Need, host_cpus: float) -> bool:
        """Threads may share cores on a node only as much as they did on the whole host."""
        node, peak = self._account.sampled.nodes[n], max(used.seconds)
        spread = _BRIEF_SPREADS * self._margin * math.sqrt(used.variance)
        if min(used.threads, peak + spread) > node.cpus + _ROUNDING:
            return False
        return peak + host_cpus <= node.cores + _ROUNDING or all(
            cpus + host_cpus <= min(node.cpus, max(node.cores, busy * node.cpus)) + _ROUNDING
            for cpus, busy in zip(used.seconds, self._host_busy, strict=True)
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


def refused_beside(account: Account, record: Record, lease: Lease) -> dict[str, str]:
    """Bid between two allotments. Return the guests on the lease's nodes that lose, with why."""
    held = [
        (other, other.lease)
        for other in account.present.values()
        if other.lease and other.uuid != record.uuid and set(other.lease.nodes) & set(lease.nodes)
    ]
    return Budget(account).share_out([*held, (record, lease)])
