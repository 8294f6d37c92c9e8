"""Which of a plan's moves to queue now. A plan is for a lasting state; a sample may not be one."""

import dataclasses
import itertools
import math
import operator
from collections.abc import Collection, Iterable, Mapping

from vnuioa_agent.decide import budget, rollback
from vnuioa_agent.decide.account import Account
from vnuioa_agent.decide.draft import Draft, why_pages_stay
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.plan import Action, Decision, Plan
from vnuioa_agent.model.record import Move, Record, State
from vnuioa_agent.model.room import Room
from vnuioa_agent.policies.affinity import rules
from vnuioa_agent.policies.affinity.draft import needed_for

# A move that has not begun after this long was planned for a host that no longer is.
_MAX_QUEUED_S = 600
# A move that is worth this many times another is made first. Of two to the same node, that holds
# even if it is not yet due.
_GOES_FIRST_AT = 2
# One large guest may have to change places with several small ones. That takes several cycles.
_LARGEST_SWAP = 8


def cancel_moves(draft: Draft) -> None:
    """Give up the queued and running moves that may no longer be made."""
    account = draft.settle()
    for uuid, record in account.records.items():
        instance = account.instances.get(uuid)
        if not (instance and record.move) or record.state is State.RELEASING:
            continue
        reason = draft.held.get(uuid) or why_pages_stay(account, instance)
        if not {*record.move.cpu_nodes, *record.move.memory_nodes} <= account.sampled.nodes.keys():
            reason = "its new home has gone offline"
        if record.state is State.QUEUED and account.now > record.move.queued_at + _MAX_QUEUED_S:
            reason = "its move has waited for too long"
        if reason:
            draft.change(record.without_move(reason), Trigger.UPKEEP)


def count_plan(draft: Draft, plan: Plan) -> None:
    """Count the plans in a row that have sent each guest to the same nodes."""
    account = draft.settle()
    for decision in plan.decisions:
        record = account.record(decision.instance)
        if (counted := counted_in(record, decision)) is not record:
            draft.change(counted)


def counted_in(record: Record, decision: Decision) -> Record:
    """Return a guest's record after one more plan."""
    if not (nodes := decision.outcome.cpu_nodes):
        return record.but(wanted=(), times_wanted=0) if record.wanted else record
    return record.but(wanted=nodes, times_wanted=1 + record.times_wanted * (record.wanted == nodes))


def is_due(account: Account, decision: Decision) -> bool:
    """Return whether a change has been wanted, and its guest measured, for long enough."""
    instance, options = decision.instance, account.options
    settled = account.record(instance).times_wanted >= options.settle_samples
    return settled and account.tracker.knows(instance.uuid, options.samples)


def in_cooldown(left_s: float) -> str:
    """Return the reason for a guest that may not be moved yet."""
    return f"it is in its cooldown after a move, for {math.ceil(left_s / 60)} min more"


def queue_moves(draft: Draft, plan: Plan) -> dict[str, str]:
    """Queue the moves that are worth making, most urgent first. Return why some others wait."""
    account = draft.settle()
    due = [
        _after_its_rise(account, decision)
        for decision in plan.changes
        if decision.outcome.memory_nodes and is_due(account, decision)
        if decision.instance.uuid not in draft.held
        if account.record(decision.instance).state in (State.FREE, State.LEASED)
    ]
    waiting = {d.instance.uuid: why for d in due if (why := _obstacle(account, d))}
    due = [decision for decision in due if decision.instance.uuid not in waiting]
    worthwhile = {d.instance.uuid for d in due if _is_worthwhile(account, d)}
    due = with_those_needed(due, worthwhile)
    groups = _choose(account, plan, due, waiting)

    # They share the best one's worth, so that they are made in the order in which each finds room.
    worths = [_urgency(account, decision) for group in groups for decision in group]
    worth = None if math.inf in worths else max(worths, default=0)
    turns = itertools.count()
    for group in groups:
        for decision in group:
            partners = (d.instance.uuid for d in group if d is not decision)
            _queue(draft, decision, worth, next(turns), partners)
    return waiting


def _choose(
    account: Account, plan: Plan, due: list[Decision], waiting: Collection[str]
) -> list[list[Decision]]:
    """Return the moves that this cycle has the room and the time for, each with its partners."""
    options, settings = account.options, account.options.settings
    room = Room.of(account.measured, settings)
    for n, load in account.recent_load.items():
        # The last samples may show a rise that the lasting load does not yet.
        room.load[n] = max(room.load[n], load - (settings.overload - settings.fill_limit))
    worth = {d.instance.uuid: _worth(d) for d in plan.changes}
    relieves = {d.instance.uuid for d in due if _relief(account, d)}
    due = sorted(due, key=lambda d: (d.instance.uuid not in relieves, -worth[d.instance.uuid]))
    backlog = _backlog(account)
    ahead_mib = {d.instance.uuid: _ahead_mib(backlog, _urgency(account, d)) for d in due}
    # A move that cannot begin before the next cycle is better decided then.
    left_mib = options.copy_mib_per_s * options.interval_s
    unqueued = {d.instance.uuid: d for d in plan.changes if d.instance.uuid not in waiting}
    groups: list[list[Decision]] = []
    for trade in (False, True):
        if trade and plan.trade_limit:
            room.max_load = dict.fromkeys(room.load, plan.trade_limit)
        while True:
            candidates = [d for d in due if d.trade == trade and d.instance.uuid in unqueued]
            later = _yielding(unqueued, worth) - relieves
            later.update(uuid for uuid, mib in ahead_mib.items() if mib >= left_mib)
            queued = sum(map(len, groups))
            moves_left = options.moves_per_cycle - queued if queued else _LARGEST_SWAP
            if not (group := next_changes(candidates, room, moves_left, later=later)):
                break
            groups.append(group)
            for decision in group:
                del unqueued[decision.instance.uuid]
                room.add(decision.outcome)
                left_mib -= decision.outcome.copied_mib
    return groups


def with_those_needed(decisions: list[Decision], ends: set[str]) -> list[Decision]:
    """Return the decisions for some guests, and those that make room for them."""
    needed = needed_for(ends, {d.instance.uuid: d.outcome for d in decisions})
    return [decision for decision in decisions if decision.instance.uuid in needed]


def next_changes(
    waiting: list[Decision], room: Room, moves_left: int, *, later: Collection[str] = ()
) -> list[Decision]:
    """Return the first change that can be made, after those that must make room for it.

    They may in turn need the room that it leaves, which is a swap. Only load can be swapped: a free
    guest's threads can spill, while a copy needs its memory first. A guest that is to move `later`
    does so now only to make room.
    """
    candidates = [d for d in waiting if room.short_of_memory(d.outcome) is None]
    for first in (d for d in candidates if d.instance.uuid not in later):
        group = [first]
        while len(group) <= moves_left:
            rise = {n: sum(d.outcome.added_load.get(n, 0) for d in group) for n in room.load}
            full = room.short_of_cpu(dataclasses.replace(first.outcome, added_load=rise))
            if full is None or first.outcome.action is Action.RELEASE:
                return group
            shed = [(d.outcome.added_load.get(full, 0), d) for d in candidates if d not in group]
            added, leaving = min(shed, key=operator.itemgetter(0), default=(0, first))
            if added >= 0:
                break
            group.insert(0, leaving)
    return []


def _is_worthwhile(account: Account, decision: Decision) -> bool:
    """The one test of worth: the gain, over the time that it should last, against the copy.

    A state is expected to last as long as it has lasted, and less for each recent move.
    """
    options, record = account.options, account.record(decision.instance)
    if not options.plans_homes:
        return True
    settings, outcome = options.settings, decision.outcome
    gains = rules.gains_enough(outcome.locality.score - decision.before.score, settings)
    benefit = gains * _gain(decision) + _relief(account, decision)
    lasts_s = record.times_wanted * options.interval_s / (1 + record.recent_moves(account.now))
    expected = dataclasses.replace(settings, payback_s=min(lasts_s, settings.payback_s or 0))
    return rules.repays(benefit, outcome.copied_mib, expected)


def _yielding(decisions: Mapping[str, Decision], worth: Mapping[str, float]) -> set[str]:
    """A guest that took a node's room first would then stay there, in the way of a better one."""
    best: dict[int, float] = {}
    for uuid, decision in decisions.items():
        for n in decision.outcome.memory_nodes:
            if worth[uuid] > best.setdefault(n, 0):
                best[n] = worth[uuid]
    return {
        uuid
        for uuid, decision in decisions.items()
        for n in decision.outcome.memory_nodes
        if 0 < _GOES_FIRST_AT * worth[uuid] < best[n]
    }


def _urgency(account: Account, decision: Decision) -> float:
    return math.inf if _relief(account, decision) else _worth(decision)


def _worth(decision: Decision) -> float:
    return _gain(decision) * rules.io_priority(decision.instance)


def _gain(decision: Decision) -> float:
    return (decision.outcome.locality.score - decision.before.score) * decision.instance.cpu_demand


def _relief(account: Account, decision: Decision) -> float:
    """Return the CPUs of demand that a move takes off overloaded nodes."""
    added = decision.outcome.added_load if not decision.trade else {}
    return sum(max(0, -added.get(n, 0)) * account.nodes[n].capacity for n in account.overloaded)


def _after_its_rise(account: Account, decision: Decision) -> Decision:
    """A guest whose demand has just risen needs more room than its mean shows."""
    instance, outcome = decision.instance, decision.outcome
    latest = min(seen.cpu_demand for seen in account.tracker.history(instance.uuid)[-2:])
    if not 0 < instance.cpu_demand < latest:
        return decision
    added_load = {n: load * latest / instance.cpu_demand for n, load in outcome.added_load.items()}
    return dataclasses.replace(
        decision, outcome=dataclasses.replace(outcome, added_load=added_load)
    )


def _gathers(account: Account, decision: Decision) -> bool:
    home = account.homes[decision.instance.uuid]
    return set(decision.outcome.cpu_nodes) <= set(home) and not _relief(account, decision)


def _obstacle(account: Account, decision: Decision) -> str | None:
    """Return what the plan does not know of, such as the cores and the RAM for the copy's lease."""
    instance, outcome, record = (
        decision.instance,
        decision.outcome,
        account.record(decision.instance),
    )
    left_s = record.cooldown_ends(account.options.cooldown_s) - account.now
    if left_s > 0 and not _relief(account, decision):
        return in_cooldown(left_s)
    left_s = record.gathering_cooldown_ends(account.options.cooldown_s) - account.now
    if left_s > 0 and _gathers(account, decision):
        return f"its pages keep leaving, so that waits for {math.ceil(left_s / 60)} min more"
    far_above = _GOES_FIRST_AT * budget.rank(account, instance)[1]
    if budget.would_displace_io(account, instance, outcome.cpu_nodes, far_above) and not _relief(
        account, decision
    ):
        return "I/O guests that gain far more hold the cores for leases there"
    free_mib = account.unclaimed_mib({instance.uuid})
    for n, mib in account.missing_mib(record, outcome.memory_nodes).items():
        if outcome.added_mib[n] <= free_mib[n] < mib:
            return f"node {n} has no room for the RAM that it has yet to touch"
    return None


def _backlog(account: Account) -> list[tuple[float | None, float]]:
    """Return the worth of each queued or running move, and the MiB that it has yet to copy."""
    return [
        (record.move.worth, mib)
        for uuid, record in account.records.items()
        if record.move and uuid in account.instances
        for n, mib in account.instances[uuid].resident_mib.items()
        if n not in record.move.memory_nodes
    ]


def _ahead_mib(backlog: Iterable[tuple[float | None, float]], worth: float) -> float:
    """Return what is left to copy in the moves that one of some worth cannot overtake."""
    return sum(
        mib for other, mib in backlog if other is None or worth <= _GOES_FIRST_AT * max(0, other)
    )


def _queue(
    draft: Draft, decision: Decision, worth: float | None, turn: int, partners: Iterable[str]
) -> None:
    account, instance, outcome = draft.account, decision.instance, decision.outcome
    move = Move(
        cpu_nodes=outcome.cpu_nodes,
        memory_nodes=outcome.memory_nodes,
        trigger=Trigger.PLAN,
        reason=decision.reason,
        queued_at=account.now,
        worth=worth,
        turn=turn,
        partners=tuple(partners),
        gathers=_gathers(account, decision),
        trade=decision.trade,
        paper=decision.paper,
    )
    window = None if move.gathers else rollback.open_window(account, instance, outcome.cpu_nodes)
    record = account.record(instance).but(move=move, window=window, wanted=(), times_wanted=0)
    draft.change(record.released("it is to be moved"), Trigger.PLAN)
