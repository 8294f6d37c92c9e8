"""The one deciding step, which the daemon, `vnuioa plan`, the demo and the benchmarks all call."""

import dataclasses
import math
from collections.abc import Collection, Mapping

from vnuioa_agent.decide import leases, moves, rollback, shortfall
from vnuioa_agent.decide.account import Account
from vnuioa_agent.decide.draft import Change, Draft
from vnuioa_agent.decide.options import Options
from vnuioa_agent.decide.tracker import Reading, Tracker
from vnuioa_agent.model.affinity import ByNode
from vnuioa_agent.model.plan import History, Plan
from vnuioa_agent.model.record import State
from vnuioa_agent.model.snapshot import Instance, Snapshot


@dataclasses.dataclass(frozen=True)
class Decided:
    """The changes to make. `account` counts them, and `before` does not.

    `shortfalls` says what is done, or cannot be, for each node whose bound guests lack memory.
    """

    changes: tuple[Change, ...]
    account: Account
    before: Account
    planned_from: Account
    plan: Plan
    planned_at: float
    allotment: leases.Allotment
    shortfalls: Mapping[int, str]
    held: Mapping[str, str]


def decide(
    account: Account,
    held: Mapping[str, str] | None = None,
    previous: Decided | None = None,
    *,
    halted: str | None = None,
    visible_mib: Mapping[str, ByNode] | None = None,
    left_s: float = math.inf,
    by_hand: Collection[str] = (),
) -> Decided:
    """Decide what follows from a sample, first to protect guests and then to place them.

    `held` has the guests that may not be moved or leased, with why. If the agent is `halted`, for
    that reason, only the moves that were asked for `by_hand` go on, but the plan is as it would be
    otherwise. It has no copy that would outlast the time that is left in a trial's period, since
    that would leave its guest split.
    """
    held, before = held or {}, account
    stopped = dict.fromkeys(account.instances.keys() - by_hand, halted) if halted else {}
    draft = Draft(account, {**held, **stopped})
    moves.cancel_moves(draft)
    rollback.judge_windows(draft)
    shortfalls = shortfall.clear_shortfalls(draft, visible_mib or {})

    account = draft.settle()
    if previous and _still_holds(previous, account):
        plan, planned_at = previous.plan, previous.planned_at
    else:
        history = _history(account, held, left_s)
        plan = account.options.policy(account.for_policy(), history, account.options.settings)
        planned_at = account.now
    if account.is_settled and not halted:
        moves.queue_moves(draft, plan)
    allotment = leases.allot(draft, plan)
    changes = tuple(draft.changes.values())
    return Decided(
        changes,
        draft.settle(),
        before,
        account,
        plan,
        planned_at,
        allotment,
        shortfalls,
        draft.held,
    )


def decide_once(snapshot: Snapshot, options: Options) -> Decided:
    """Decide as an agent would that had long seen nothing but this, and done nothing yet."""
    at_once = dataclasses.replace(options, interval_s=math.inf, samples=1)
    # Any time will do that is long after that of a blank record.
    reading = Reading(2**31, snapshot)
    return decide(Account(Tracker(reading).add(reading, at_once, {}), {}, at_once, reading.time))


def why_unmovable(account: Account, instance: Instance, left_s: float = math.inf) -> str | None:
    """Return why a guest may not be moved now, if so."""
    record, options = account.record(instance), account.options
    if record.move:
        return "its memory is being copied"
    if record.state not in (State.FREE, State.LEASED):
        return f"it is {record.state}"
    if (cooldown_s := record.cooldown_ends(options.cooldown_s) - account.now) > 0:
        return f"it is in its cooldown after a move, for {math.ceil(cooldown_s / 60)} min more"
    if account.is_settled and not account.knows(instance.uuid):
        return "it has not been measured for long enough"
    if moves.copy_s(options, instance, ()) + 2 * options.interval_s > left_s:
        return "its copy would not end within this period of the trial"
    return None


def _history(account: Account, held: Mapping[str, str], left_s: float) -> History:
    now, cooldown_s, records = account.now, account.options.cooldown_s, account.records
    why = {u: why_unmovable(account, i, left_s) for u, i in account.instances.items()}
    return History(
        {**{uuid: reason for uuid, reason in why.items() if reason}, **held},
        account.tracker.io_intensive,
        {uuid: record.recent_moves(now) for uuid, record in records.items()},
        {u for u, r in records.items() if r.move or r.cooldown_ends(cooldown_s) > now} - {*held},
    )


def _still_holds(previous: Decided, account: Account) -> bool:
    """A recent plan with nothing to do holds, until something happens that it would act on.

    On a calm host, a search that would find nothing again is the largest cost of a cycle.
    """
    then = previous.planned_from
    return (
        not (previous.plan.changes or account.overloaded)
        and account.now < previous.planned_at + account.options.smoothing_s
        and then.is_settled
        and (then.options, then.homes) == (account.options, account.homes)
        and then.tracker.io_intensive == account.tracker.io_intensive
        and then.tracker.seen_before == account.tracker.seen_before
        and all(
            d.instance.kind is account.instances[d.instance.uuid].kind
            for d in previous.plan.decisions
        )
    )
