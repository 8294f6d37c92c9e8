"""What was decided, in the figures that were measured, for `status` and the notifications.

The policy plans homes as if each guest ran at its own. An operator wants to see how it does run.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

from vnuioa_agent.decide.budget import Budget
from vnuioa_agent.decide.step import Decided
from vnuioa_agent.model.affinity import ByNode, shares
from vnuioa_agent.model.plan import Action, Decision, Plan, project
from vnuioa_agent.model.record import Record, State
from vnuioa_agent.model.snapshot import Instance


def measured_plan(decided: Decided) -> Plan:
    """Return the plan with measured figures, and with each lease that would raise a score."""
    if not decided.account.options.plans_homes:
        return decided.plan
    decisions = tuple(_measured(decided, decision) for decision in decided.plan.decisions)
    return dataclasses.replace(decided.plan, decisions=decisions)


def guest_states(
    decided: Decided, records: Mapping[str, Record], waited_s: Mapping[str, float]
) -> dict[str, dict[str, Any]]:
    """Return each guest's home and lease, by records that may be newer than the decision."""
    states, account = {}, decided.account.with_records(records)
    widest = max(node.cpus for node in account.sampled.nodes.values())
    for uuid, instance in decided.account.instances.items():
        record = account.record(instance)
        home = (account.tracker.latest.homes if record.move else account.homes)[uuid]
        home = record.lease.nodes if record.lease and record.state is State.LEASED else home
        lease = list(record.lease.nodes) if record.lease else []
        states[uuid] = {
            "home": list(home),
            "scattered": len(home) > 1 and instance.kind.movable and instance.vcpus <= widest,
            "state": record.state.value,
            "lease": lease,
            "lease_reason": _lease_reason(decided, record),
            "cache_lease": list(record.lease.caches) if record.lease else [],
            "cache_refusal": decided.allotment.refused_cache.get(uuid),
            "leased_wait_s": round(waited_s.get(uuid, 0), 3),
            "remote_share": _remote_share(instance),
        }
    return states


def home_loads(decided: Decided) -> ByNode:
    """Return the demand at home on each node. A guest's counts at its new one once it has moved."""
    return decided.before.with_records({}).load


def node_states(decided: Decided, records: Mapping[str, Record]) -> dict[int, dict[str, Any]]:
    """Return each node's demand at home, its budget for leases, and what its bound guests lack."""
    account = decided.account
    at_home = home_loads(decided)
    whole, left = Budget(account).left, Budget(account, records.values()).left
    return {
        n: {
            "home_load": round(at_home[n], 4),
            "lease_budget": round(max(0, whole[n]), 2),
            "leased_threads": round(whole[n] - left[n], 2),
            "bound_shortfall_mib": account.sampled.shortfall_mib.get(n, 0),
            "bound_shortfall_cause": decided.shortfalls.get(n),
        }
        for n in account.sampled.nodes
    }


def _lease_reason(decided: Decided, record: Record) -> str | None:
    """Return what a guest's lease is for, or why it has none. A release since then comes first."""
    uuid, allotment = record.uuid, decided.allotment
    if record.lease or record.move:
        return record.reason
    if uuid in allotment.granted:
        return decided.held.get(uuid) or record.reason or "it could not be taken"
    return allotment.refused.get(uuid) or record.reason or None


def _remote_share(instance: Instance) -> float | None:
    """Return the share of a guest's run time and memory that is away from its busiest devices.

    Unlike the score, this does not depend on how much slower a remote node is.
    """
    if not instance.device_share:
        return None
    run, memory = instance.run_share, shares(instance.used_memory) or instance.run_share
    busiest = max(instance.device_share.values())
    nodes = [n for n, share in instance.device_share.items() if share >= busiest / 2]
    near = sum(run.get(n, 0) + memory.get(n, 0) for n in nodes) / 2
    return round(max(0, 1 - near), 4)


def _measured(decided: Decided, planned: Decision) -> Decision:
    account, uuid, outcome = decided.account, planned.instance.uuid, planned.outcome
    snapshot, instance, settings = (
        account.sampled,
        account.instances[uuid],
        account.options.settings,
    )
    weight, reason = settings.nic_weight(planned.io_intensive), planned.reason
    stay = project(snapshot, instance, weight)
    if outcome.action is Action.STAY:
        outcome, strays = stay, planned.before.a_m - stay.locality.a_m >= settings.min_gain
        if strays and uuid in decided.allotment.granted:
            lease, reason = decided.allotment.granted[uuid]
            outcome = project(snapshot, instance, weight, Action.MOVE, lease.nodes)
        elif strays and uuid in decided.allotment.refused:
            reason = "its threads stray from its memory, which only a lease would mend"
    return dataclasses.replace(
        planned, instance=instance, before=stay.locality, outcome=outcome, reason=reason
    )
