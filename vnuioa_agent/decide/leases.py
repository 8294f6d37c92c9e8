"""The one allotment of leases: each busy guest bids for its home, and the best that fit win."""

import dataclasses
from collections.abc import Mapping

from vnuioa_agent.decide import boots, caches, outcomes
from vnuioa_agent.decide.account import IDLE_CPUS, Account
from vnuioa_agent.decide.budget import (
    Budget,
    gain_of,
    lease_for_copy,
    threads_of,
    why_too_wide,
    why_unfit,
)
from vnuioa_agent.decide.draft import Draft
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.plan import Action, Decision, Plan
from vnuioa_agent.model.record import Lease, Record, State


@dataclasses.dataclass
class Allotment:
    """The guests that have or get a lease, and why each of the others does not.

    `refused_cache` says why a guest that should share one cache does not.
    """

    granted: dict[str, tuple[Lease, str]] = dataclasses.field(default_factory=dict)
    refused: dict[str, str] = dataclasses.field(default_factory=dict)
    refused_cache: dict[str, str] = dataclasses.field(default_factory=dict)


def allot(draft: Draft, plan: Plan) -> Allotment:
    """Share out the budget, and take and drop leases to match."""
    account, allotment = draft.settle(), Allotment()
    bidders: dict[str, Decision] = {}
    for decision in plan.decisions:
        record = account.record(decision.instance)
        booted = record.state is State.BOOTING and boots.has_booted(account, record)
        # A copy that has just been called off must end first.
        moving = (
            record.uuid in draft.changes
            and draft.changes[record.uuid].before.state is State.COPYING
        )
        at_rest = booted or record.state in (State.FREE, State.LEASED)
        if decision.instance.kind.movable and at_rest and not moving:
            bidders[record.uuid] = decision
    budget = _share_nodes(account, bidders, allotment)
    homes = {uuid: lease for uuid, (lease, _) in allotment.granted.items()}
    for uuid, chosen in caches.share(account, budget, homes).items():
        if isinstance(chosen, str):
            allotment.refused_cache[uuid] = chosen
        else:
            lease, reason = allotment.granted[uuid]
            allotment.granted[uuid] = dataclasses.replace(lease, caches=chosen), reason

    for uuid, decision in bidders.items():
        record = account.record(decision.instance)
        if uuid in allotment.granted:
            lease, reason = allotment.granted[uuid]
            if (State.LEASED, lease, reason) == (record.state, record.lease, record.reason):
                continue
            if lease.covers_the_same(record.lease) or uuid not in draft.held:
                after = record.but(state=State.LEASED, lease=lease, reason=reason)
                draft.change(
                    after, lease.trigger, decision if lease.trigger is Trigger.PLAN else None
                )
                continue
        if record.lease:
            draft.change(record.released(allotment.refused.get(uuid) or draft.held[uuid]))
    for uuid in allotment.refused.keys() - bidders.keys():
        if (record := account.records[uuid]).state in (State.BOOTING, State.COPYING):
            after = outcomes.after_giving_way(record, account.now)
            draft.change(after.released(allotment.refused[uuid]))
    return allotment


def _share_nodes(account: Account, bidders: Mapping[str, Decision], allotment: Allotment) -> Budget:
    """Boots and copies bid too."""
    bids = []
    for uuid, record in account.present.items():
        lease = lease_for_copy(account, record) if record.state is State.QUEUED else record.lease
        if lease and uuid not in bidders:
            bids.append((record, lease))
    for uuid, decision in bidders.items():
        record = account.record(decision.instance)
        if isinstance(bid := _bid(account, record, decision), str):
            allotment.refused[uuid] = bid
        else:
            allotment.granted[uuid] = bid
            bids.append((record, bid[0]))
    for uuid, why in (budget := Budget(account)).share_out(bids).items():
        allotment.refused[uuid] = why
        allotment.granted.pop(uuid, None)
    return budget


def _bid(account: Account, record: Record, decision: Decision) -> tuple[Lease, str] | str:
    """Return the lease that a guest asks for and what it would do for it, or why there is none."""
    instance = account.instances[record.uuid]
    held, threads = record.lease if record.state is State.LEASED else None, threads_of(instance)

    def kept_unless(why: str) -> tuple[Lease, str] | str:
        return (
            (dataclasses.replace(held, threads=threads, caches=()), record.reason) if held else why
        )

    if not account.tracker.readings:  # Nothing is known yet that speaks for a lease, or against.
        return kept_unless("it has not been measured yet")
    if account.tracker.lasting_demand(record.uuid) < IDLE_CPUS:
        return "it is idle"
    if not held and (why := why_unfit(account, record)):
        return why
    if not account.options.plans_homes:
        # A policy that places threads itself asks for a lease with a move that copies nothing.
        outcome = decision.outcome
        if outcome.action is Action.MOVE and account.is_settled and not outcome.memory_nodes:
            return Lease(
                outcome.cpu_nodes, threads, Trigger.PLAN, account.now, gain=1
            ), decision.reason
        return kept_unless("the policy has not asked for one")
    home = account.homes[record.uuid]
    gain, for_its_nic = gain_of(account, instance, home)
    if gain <= 0 and not caches.wants_one(account, instance):
        return "its home is the whole host"
    if why := why_too_wide(account, instance, home):
        return why
    since = held.since if held and held.nodes == home else account.now
    reason = "stays beside its NIC" if for_its_nic else "stays beside its memory"
    return Lease(home, threads, Trigger.LEASE, since, gain=round(gain, 2)), reason
