"""Which guests have earned a lease, and which of those the budget has room for."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from vnuioa_agent.decide import boots, caches, moves
from vnuioa_agent.decide.account import IDLE_CPUS, Account
from vnuioa_agent.decide.budget import Budget, threads_of
from vnuioa_agent.decide.draft import Draft
from vnuioa_agent.model.affinity import blend, closeness
from vnuioa_agent.model.flavor import CacheUse
from vnuioa_agent.model.idlist import name_nodes
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.plan import Action, Decision, Plan
from vnuioa_agent.model.record import Lease, Record, State
from vnuioa_agent.model.room import EPSILON
from vnuioa_agent.model.snapshot import Instance
from vnuioa_agent.policies.affinity.rules import gains_enough, io_priority

# A guest strays if this share of its run time is away from home, in several samples in a row.
_STRAY_SHARE = 0.2
# A lease hides whether its guest would still stray. Under NUMA balancing it may well not.
_STRAY_LEASE_S = 1800
# A guest needs this many times as much to win a lease as to keep one, so that leases do not flap.
_HOLDERS_ADVANTAGE = 2
# For the same reason, it must be this far above idle to get one, and below to lose it.
_IDLE_MARGIN_CPUS = 0.01
# Who goes first when the budget is short.
_STRAYS, _DOES_IO, _AVOIDS_RESERVED = range(3)


class _Bid(NamedTuple):
    priority: int
    lease: Lease
    reason: str


@dataclasses.dataclass
class Allotment:
    """The guests that have or get a lease, and why each of the others does not.

    `refused_cache` says why a guest that should share one cache does not.
    """

    granted: dict[str, tuple[Lease, str]] = dataclasses.field(default_factory=dict)
    refused: dict[str, str] = dataclasses.field(default_factory=dict)
    refused_cache: dict[str, str] = dataclasses.field(default_factory=dict)


def allot(draft: Draft, plan: Plan) -> Allotment:
    """Share out what boots and copies leave of the budget, and take and drop leases to match."""
    account, eligible = draft.settle(), {}
    for decision in plan.decisions:
        instance = account.instances[decision.instance.uuid]
        record = account.record(instance)
        booted = record.state is State.BOOTING and boots.has_booted(account, record)
        if instance.kind.movable and (booted or record.state in (State.FREE, State.LEASED)):
            eligible[instance.uuid] = record, decision
    allotter = _Allotter(account, {uuid: record for uuid, (record, _) in eligible.items()})
    allotter.share_nodes(decision for _, decision in eligible.values())
    allotter.share_caches()
    allotment = allotter.allotment
    for uuid, (lease, reason) in allotment.granted.items():
        record, decision = eligible[uuid]
        if lease.covers_the_same(record.lease) or uuid not in draft.held:
            after = record.but(state=State.LEASED, lease=lease, reason=reason)
            draft.change(after, lease.trigger, decision if lease.trigger is Trigger.PLAN else None)
        elif record.lease:
            draft.change(record.released(draft.held[uuid]))
    for uuid, reason in allotment.refused.items():
        if eligible[uuid][0].lease:
            draft.change(eligible[uuid][0].released(reason))
    return allotment


class _Allotter:
    """Leases on nodes come first. Those on caches narrow them, or take the budget that is left."""

    def __init__(self, account: Account, records: Mapping[str, Record]) -> None:
        self.allotment, self._account, self._records = Allotment(), account, records
        others = (record for uuid, record in account.records.items() if uuid not in records)
        self._budget = Budget(account, others)
        self._free_mib = account.unclaimed_mib(ignoring={u for u, r in records.items() if r.lease})

    def share_nodes(self, decisions: Iterable[Decision]) -> None:
        account, bids = self._account, []
        for decision in decisions:
            instance = account.instances[decision.instance.uuid]
            bid = _bid(account, instance, self._records[instance.uuid], decision)
            if isinstance(bid, str):
                self.allotment.refused[instance.uuid] = bid
            else:
                bids.append((bid, instance))

        def rank(bid: _Bid, instance: Instance) -> tuple[int, float]:
            advantage: float = _HOLDERS_ADVANTAGE if self._records[instance.uuid].lease else 1
            advantage *= io_priority(instance) if bid.priority == _DOES_IO else 1
            worth = advantage * bid.lease.gain * instance.cpu_demand / bid.lease.threads
            return bid.priority, worth

        bids.sort(key=lambda each: rank(*each), reverse=True)
        for (_, lease, reason), instance in bids:
            if refusal := self._grant(instance.uuid, lease, reason):
                self.allotment.refused[instance.uuid] = refusal

    def share_caches(self) -> None:
        account, wanting = self._account, []
        # Until there are rates, each lease stays as it is.
        for uuid, record in self._records.items() if account.tracker.readings else ():
            if caches.wants_one(account, instance := account.instances[uuid]):
                if reason := caches.why_none(account, instance) or _why_none(
                    account, instance, record
                ):
                    self.allotment.refused_cache[uuid] = reason
                else:
                    wanting.append(instance)

        def rank(instance: Instance) -> tuple[bool, float]:
            held = self._records[instance.uuid].lease
            advantage = _HOLDERS_ADVANTAGE if held and held.caches else 1
            worth = advantage * instance.cpu_demand / threads_of(instance)
            return instance.cache_use is CacheUse.ONE, worth

        chooser = caches.Chooser(account, self._budget, (self._records[i.uuid] for i in wanting))
        for instance in sorted(wanting, key=rank, reverse=True):
            chosen = chooser.choose(instance)
            if refusal := chosen if isinstance(chosen, str) else self._narrow(instance, chosen):
                self.allotment.refused_cache[instance.uuid] = refusal
            else:
                chooser.give(instance.uuid, self.allotment.granted[instance.uuid][0])

    def _narrow(self, instance: Instance, chosen: caches.Caches) -> str | None:
        """Put a guest's lease on these caches, or give it one. Return why not, if not."""
        account, uuid, granted = self._account, instance.uuid, self.allotment.granted
        if uuid not in granted:
            home, held = account.homes[uuid], self._records[uuid].lease
            since = held.since if held and held.nodes == home else account.now
            lease = Lease(home, threads_of(instance), Trigger.LEASE, since)
            if refusal := self._grant(uuid, lease, "keeps its threads near each other"):
                return refusal
            del self.allotment.refused[uuid]
        lease, reason = granted[uuid]
        granted[uuid] = dataclasses.replace(lease, caches=chosen), reason
        self._budget.take(dataclasses.replace(lease, nodes=(), caches=chosen))
        return None

    def _grant(self, uuid: str, lease: Lease, reason: str) -> str | None:
        """Grant a lease, or return why there is no room for it."""
        account, record, free_mib = self._account, self._records[uuid], self._free_mib
        if not self._budget.fits(lease.nodes, lease.threads):
            return f"no cores are left for leases on {name_nodes(lease.nodes)}"
        missing_mib = account.missing_mib(record, lease.nodes)
        if not record.lease:  # Its claim, if it has one, is counted already.
            claimed = account.claimed_mib.get(uuid, {})
            missing_mib = {n: max(0, mib - claimed.get(n, 0)) for n, mib in missing_mib.items()}
        if any(mib > max(0, free_mib[n]) for n, mib in missing_mib.items()):
            return f"the rest of its RAM would not fit on {name_nodes(lease.nodes)}"
        self._budget.take(lease)
        free_mib.update({n: free_mib[n] - mib for n, mib in missing_mib.items()})
        self.allotment.granted[uuid] = lease, reason
        return None


def kept_after_copy(account: Account, record: Record, io_intensive: bool) -> Record | None:
    """Return the record of a guest that has earned the lease of its copy, if that is in budget."""
    instance = account.instances.get(record.uuid)
    if not (instance and record.lease and account.options.plans_homes):
        return None
    if _why_none(account, instance, record):
        return None
    bid = _for_its_home(account, instance, record, io_intensive)
    if isinstance(bid, str) or bid.priority == _STRAYS or bid.lease.nodes != record.lease.nodes:
        return None
    others = (other for uuid, other in account.records.items() if uuid != record.uuid)
    if not Budget(account, others).fits(bid.lease.nodes, bid.lease.threads):
        return None
    return record.but(state=State.LEASED, lease=bid.lease, reason=bid.reason)


def _bid(account: Account, instance: Instance, record: Record, decision: Decision) -> _Bid | str:
    """Return the lease that a guest has earned, or why it has earned none."""
    held = record.lease if record.state is State.LEASED else None
    if held and not account.tracker.readings:  # Nothing is known yet that speaks against it.
        return _Bid(_STRAYS, dataclasses.replace(held, threads=threads_of(instance)), record.reason)
    if reason := _why_none(account, instance, record):
        return reason
    if account.options.plans_homes:
        return _for_its_home(account, instance, record, decision.io_intensive)
    return _for_the_policy(account, instance, record, decision)


def _why_none(account: Account, instance: Instance, record: Record) -> str | None:
    margin = -_IDLE_MARGIN_CPUS if record.state is State.LEASED else _IDLE_MARGIN_CPUS
    if instance.cpu_demand < IDLE_CPUS + margin:
        return "it is idle"
    if (left_s := record.lease_delay_ends() - account.now) > 0:
        return f"it gets none for {left_s:.0f} s after its last, since {record.reason}"
    return None


def _for_its_home(
    account: Account, instance: Instance, record: Record, io_intensive: bool
) -> _Bid | str:
    snapshot, settings = account.sampled, account.options.settings
    home, everywhere = account.homes[instance.uuid], account.spread(tuple(snapshot.nodes))
    if len(home) in (0, len(everywhere)):
        return "its home is the whole host"
    held = record.lease if record.lease and record.lease.nodes == home else None
    gain_held = held.gain if held and record.state is State.LEASED else 0

    def bid(priority: int, gain: float, reason: str, until: float | None = None) -> _Bid:
        since = held.since if held else account.now
        lease = Lease(home, threads_of(instance), Trigger.LEASE, since, until, round(gain, 2))
        return _Bid(priority, lease, reason)

    to_avoid = account.reserved if account.reserved.isdisjoint(home) else frozenset()
    if to_avoid and (held or not to_avoid.isdisjoint(instance.run_share)):
        return bid(_AVOIDS_RESERVED, 1, "keeps its pages off a node that bound guests need")
    if io_intensive and instance.device_share:
        at_home, devices, latency = account.spread(home), instance.device_share, snapshot.latency
        # A lease hides where its guest would run, so the gain is over running anywhere.
        nearer_nic = closeness(latency, devices, at_home) - closeness(latency, devices, everywhere)
        if nearer_nic > EPSILON:
            a_m = closeness(latency, at_home, at_home) - closeness(latency, everywhere, at_home)
            gain = blend(a_m, nearer_nic, 0, settings.nic_weight(io_intensive))
            return bid(_DOES_IO, gain, "stays beside its NIC")
    if held and gain_held:
        until = held.until or account.now + _STRAY_LEASE_S if snapshot.numa_balancing else None
        return bid(_STRAYS, gain_held, "gets closer to its memory", until)
    recent = account.tracker.history(instance.uuid)[-account.options.settle_samples :]
    if any(sum(seen.run_share.get(n, 0) for n in home) > 1 - _STRAY_SHARE for seen in recent):
        return "its threads stay with its memory unaided"
    at_home, latency = account.spread(home), snapshot.latency
    gain = closeness(latency, at_home, at_home) - closeness(latency, instance.run_share, at_home)
    if not recent or not gains_enough(gain, settings):
        return f"a lease would raise its A_m by less than {settings.min_gain:g}"
    if max(account.lasting_load[n] for n in home) > settings.overload:
        return "its home is overloaded"
    until = account.now + _STRAY_LEASE_S if snapshot.numa_balancing else None
    return bid(_STRAYS, gain, "gets closer to its memory", until)


def _for_the_policy(
    account: Account, instance: Instance, record: Record, decision: Decision
) -> _Bid | str:
    """A policy that places threads itself asks for a lease with a move that copies nothing."""
    outcome, threads = decision.outcome, threads_of(instance)
    if outcome.action is not Action.STAY and moves.is_due(account, decision):
        if outcome.action is Action.RELEASE:
            return decision.reason
        if not outcome.memory_nodes:
            lease = Lease(outcome.cpu_nodes, threads, Trigger.PLAN, account.now, gain=1)
            return _Bid(_DOES_IO, lease, decision.reason)
    if record.lease and record.state is State.LEASED:
        lease = dataclasses.replace(record.lease, threads=threads, caches=())
        return _Bid(_DOES_IO, lease, record.reason)
    return "the policy has not asked for one"
