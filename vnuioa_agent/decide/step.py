"""The one deciding step, which the daemon, `vnuioa plan`, the demo and the benchmarks all call."""

import dataclasses
import math
from collections.abc import Mapping

from vnuioa_agent.decide import leases, moves, rollback, shortfall
from vnuioa_agent.decide.account import Account
from vnuioa_agent.decide.draft import Change, Draft
from vnuioa_agent.decide.options import Options
from vnuioa_agent.decide.tracker import Reading, Tracker
from vnuioa_agent.model.affinity import ByNode
from vnuioa_agent.model.plan import History, Plan
from vnuioa_agent.model.record import State
from vnuioa_agent.model.snapshot import Snapshot

# On a calm host, a search that would find nothing again is the largest cost of a cycle.
_CALM_REPLAN_S = 35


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


def decide(
    account: Account,
    held: Mapping[str, str] | None = None,
    previous: Decided | None = None,
    *,
    halted: str | None = None,
    visible_mib: Mapping[str, ByNode] | None = None,
    left_s: float = math.inf,
) -> Decided:
    """Decide what follows from a sample, first to protect guests and then to place them.

    `held` has the guests that may not be moved or leased, with why. If the agent is `halted`, for
    that reason, none may be, but the plan is as it would be otherwise. It has no copy that would
    outlast the time that is left in a trial's period, since that would leave its guest split.
    """
    held, before = held or {}, account
    draft = Draft(account, dict.fromkeys(account.instances, halted) if halted else held)
    moves.cancel_moves(draft)
    rollback.judge_windows(draft)
    shortfalls = shortfall.clear_shortfalls(draft, visible_mib or {})

    account = draft.settle()
    if previous and _still_holds(previous, account):
        plan, planned_at = previous.plan, previous.planned_at
    else:
        recent = {uuid: r.recent_moves(account.now) for uuid, r in account.records.items()}
        history = History(
            {**_unmovable(account, left_s), **held}, account.tracker.io_intensive, recent
        )
        plan = account.options.policy(account.for_policy(), history, account.options.settings)
        planned_at = account.now
    if account.is_settled and not halted:
        moves.queue_moves(draft, plan)
    allotment = leases.allot(draft, plan)
    changes = tuple(draft.changes.values())
    return Decided(
        changes, draft.settle(), before, account, plan, planned_at, allotment, shortfalls
    )


def decide_once(snapshot: Snapshot, options: Options) -> Decided:
    """Decide as an agent would that had long seen nothing but this, and done nothing yet."""
    at_once = dataclasses.replace(options, interval_s=math.inf, samples=1)
    # Any time will do that is long after that of a blank record.
    reading = Reading(2**31, snapshot)
    return decide(Account(Tracker(reading).add(reading, at_once, {}), {}, at_once, reading.time))


def _unmovable(account: Account, left_s: float) -> dict[str, str]:
    """Return the guests that a plan may not move now, with why."""
    found = {}
    for uuid, instance in account.instances.items():
        record = account.record(instance)
        cooldown_s = record.cooldown_ends(account.options.cooldown_s) - account.now
        if record.move:
            found[uuid] = "its memory is being copied"
        elif record.state not in (State.FREE, State.LEASED):
            found[uuid] = f"it is {record.state}"
        elif cooldown_s > 0:
            found[uuid] = (
                f"it is in its cooldown after a move, for {math.ceil(cooldown_s / 60)} min more"
            )
        elif account.is_settled and not account.knows(uuid):
            found[uuid] = "it has not been measured for long enough"
        elif moves.copy_s(account.options, instance, ()) + 2 * account.options.interval_s > left_s:
            found[uuid] = "its copy would not end within this period of the trial"
    return found


def _still_holds(previous: Decided, account: Account) -> bool:
    """A recent plan with nothing to do holds, until something happens that it would act on."""
    then = previous.planned_from
    return (
        not (previous.plan.changes or account.overloaded)
        and account.now < previous.planned_at + _CALM_REPLAN_S
        and then.is_settled
        and (then.options, then.homes) == (account.options, account.homes)
        and then.tracker.io_intensive == account.tracker.io_intensive
        and all(
            d.instance.kind is account.instances[d.instance.uuid].kind
            for d in previous.plan.decisions
        )
    )
