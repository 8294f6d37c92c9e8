"""Which of a plan's moves to queue now, and in what order."""

import dataclasses

from vnuioa_agent.decide import rollback
from vnuioa_agent.decide.account import Account
from vnuioa_agent.decide.draft import Draft, why_pages_stay
from vnuioa_agent.decide.options import Options
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.move import BATCH_MIB, Trigger
from vnuioa_agent.model.plan import Decision, Plan
from vnuioa_agent.model.record import Move, Record, State
from vnuioa_agent.model.room import Room
from vnuioa_agent.model.snapshot import Instance
from vnuioa_agent.policies import ordering, worth

# With this added to the time of each copy, no trifle is urgent for being quick.
_SETTLING_S = 60


def overtakes(urgency: float | None, other: Move) -> bool:
    """Return whether a move of some urgency goes ahead of one that was queued before it."""
    if other.urgency is None or urgency is None:
        return other.urgency is not None
    return urgency > worth.FAR_MORE * other.urgency


def cancel_moves(draft: Draft) -> None:
    """Give up the queued and running moves that may no longer be made.

    A planned move that has not begun is planned anew, so that no guest waits long without a lease.
    """
    account = draft.settle()
    for uuid, record in account.records.items():
        instance = account.instances.get(uuid)
        if not (instance and record.move) or record.state is State.RELEASING:
            continue
        reason = draft.held.get(uuid) or why_pages_stay(account, instance)
        if not {*record.move.cpu_nodes, *record.move.memory_nodes} <= account.sampled.nodes.keys():
            reason = "its new home has gone offline"
        if not reason and (record.state, record.move.trigger) == (State.QUEUED, Trigger.PLAN):
            reason = "other moves came first"
        if reason:
            draft.change(record.without_move(reason), Trigger.UPKEEP)


def room_in(account: Account, plan: Plan) -> Room:
    """Return the room for moves, within a plan's limit on load."""
    settings = account.options.settings
    limit = plan.trade_limit or settings.fill_limit
    return Room.of(account.measured, dataclasses.replace(settings, fill_limit=limit))


def queue_moves(draft: Draft, plan: Plan) -> None:
    """Queue the moves that can begin before the next cycle. The others are better decided then."""
    account = draft.settle()
    options, room = account.options, room_in(account, plan)
    planned = {
        decision.outcome: decision
        for decision in plan.changes
        if decision.outcome.memory_nodes and decision.instance.uuid not in draft.held
        if account.record(decision.instance).state in (State.FREE, State.LEASED)
    }
    backlog = [
        (record.move, copy_s(options, account.instances[uuid], record.move.memory_nodes))
        for uuid, record in account.records.items()
        if record.move and uuid in account.instances
    ]
    left_s, turn = options.interval_s, 0
    for first in sorted(planned.values(), key=lambda decision: -_urgency(account, decision)):
        if (urgency := _urgency(account, first)) <= 0 and options.plans_homes:
            break
        ahead_s = sum(seconds for move, seconds in backlog if not overtakes(urgency, move))
        if first.outcome not in planned:
            continue
        group = [planned[each] for each in ordering.with_room_made(first.outcome, [*planned], room)]
        waits_s = sum(copy_s(options, d.instance, d.outcome.memory_nodes) for d in group[:-1])
        # The threads of those that are to leave can spill meanwhile, so a long wait is needless.
        if waits_s > _SETTLING_S and room.short_of_memory(first.outcome) is None:
            group.insert(0, group.pop())
        for decision in group:
            if ahead_s >= left_s:
                break
            _queue(draft, decision, urgency, turn := turn + 1)
            del planned[decision.outcome]
            room.add(decision.outcome)
            left_s -= copy_s(options, decision.instance, decision.outcome.memory_nodes)


def _urgency(account: Account, decision: Decision) -> float:
    """Return a move's worth for the time that it holds up the others.

    What a guest loses by relieving a node was weighed by the plan, which found no better way.
    """
    instance, outcome, options = decision.instance, decision.outcome, account.options
    gain = outcome.locality.score - decision.before.score
    shed = (-outcome.added_load.get(n, 0) * account.nodes[n].capacity for n in account.overloaded)
    value = max(0, worth.benefit(instance, gain, decision.io_intensive)) + max([0, *shed])
    return value / (copy_s(options, instance, outcome.memory_nodes) + _SETTLING_S)


def copy_s(options: Options, instance: Instance, nodes: Nodes) -> float:
    """Return how long a copy takes. It also looks through the RAM that has no page to move."""
    mib = sum(mib for n, mib in instance.resident_mib.items() if n not in nodes)
    return (
        mib / options.copy_mib_per_s + (instance.memory_mib - mib) / BATCH_MIB / options.calls_per_s
    )


def _queue(draft: Draft, decision: Decision, urgency: float, turn: int) -> None:
    account, instance, outcome = draft.account, decision.instance, decision.outcome
    nodes, reason = (outcome.cpu_nodes, outcome.memory_nodes), decision.reason
    move = Move(
        *nodes,
        Trigger.PLAN,
        reason,
        account.now,
        turn,
        decision.trade,
        decision.paper,
        urgency,
    )
    draft.change(queued(account, instance, move))


def queued(account: Account, instance: Instance, move: Move) -> Record:
    """Return the record of a guest that is to be moved. A new home opens a rollback window."""
    gathers = set(move.cpu_nodes) <= set(account.homes[instance.uuid])
    window = None if gathers else rollback.open_window(account, instance, move.cpu_nodes)
    return account.record(instance).but(move=move, window=window).released("it is to be moved")
