"""The one deciding step, which the daemon, `vnuioa plan`, the demo and the benchmarks all call."""

import dataclasses
import functools
import math
from collections.abc import Collection, Mapping

from vnuioa_agent.decide import leases, moves, rollback, shortfall
from vnuioa_agent.decide.account import IDLE_CPUS, Account
from vnuioa_agent.decide.draft import Change, Draft
from vnuioa_agent.decide.options import Options
from vnuioa_agent.decide.tracker import Reading, Tracker
from vnuioa_agent.model.affinity import ByNode
from vnuioa_agent.model.plan import History, Plan, is_io_intensive
from vnuioa_agent.model.record import State
from vnuioa_agent.model.room import EPSILON
from vnuioa_agent.model.snapshot import Snapshot

# On a calm host, a search that would find nothing again is the largest cost of a cycle.
_CALM_REPLAN_S = 35


@dataclasses.dataclass(frozen=True)
class Decided:
    """The changes to make. `account` counts them, and `before` does not.

    `waiting` says why some planned moves are not made, and `shortfalls` what is being done, or
    cannot be, for each node whose bound guests lack memory.
    """

    changes: tuple[Change, ...]
    account: Account
    before: Account
    planned_from: Account
    plan: Plan
    planned_at: float
    allotment: leases.Allotment
    waiting: Mapping[str, str]
    shortfalls: Mapping[int, str]

    @property
    def tracker(self) -> Tracker:
        """The tracker for the next sample. It remembers each overload that has cost a guest score,
        since a plan would bring that guest back in the first lull.
        """
        queued = {c.after.uuid for c in self.changes if c.after.move and not c.before.move}
        nodes = [
            n
            for decision in self.plan.changes
            if decision.instance.uuid in queued
            if decision.outcome.locality.score < decision.before.score - EPSILON
            for n in self.before.overloaded
            if decision.outcome.added_load.get(n, 0) < 0
        ]
        until = self.before.now + self.before.options.overload_memory_s
        return self.before.tracker.with_peaks(nodes, until)

    @functools.cached_property
    def io_intensive(self) -> frozenset[str]:
        """The guests that the plan took to be I/O-intensive."""
        return frozenset(d.instance.uuid for d in self.plan.decisions if d.io_intensive)


def decide(
    account: Account,
    held: Mapping[str, str] | None = None,
    previous: Decided | None = None,
    *,
    halted: str | None = None,
    plan: Plan | None = None,
    visible_mib: Mapping[str, ByNode] | None = None,
) -> Decided:
    """Decide what follows from a sample, first to protect guests and then to place them.

    `held` has the guests that may not be moved or leased, with why. If the agent is `halted`, for
    that reason, none may be, but the plan is as it would be otherwise. Given no `plan`, the
    policy makes one.
    """
    held, before = held or {}, account
    draft = Draft(account, dict.fromkeys(account.instances, halted) if halted else held)
    moves.cancel_moves(draft)
    rollback.judge_windows(draft)
    shortfalls = shortfall.clear_shortfalls(draft, visible_mib or {})

    account = draft.settle()
    planned_at = account.now
    if plan is None and previous and _still_holds(previous, account):
        plan, planned_at = previous.plan, previous.planned_at
    elif plan is None:
        io_intensive = previous.io_intensive if previous else frozenset()
        wanted = {uuid: record.wanted for uuid, record in account.records.items()}
        history = History({**unmovable(account, io_intensive), **held}, io_intensive, wanted=wanted)
        options = account.options
        settings = dataclasses.replace(options.settings, homes_only=options.plans_homes)
        plan = options.policy(account.for_policy(), history, settings)

    waiting: Mapping[str, str] = {}
    if account.tracker.readings and not halted:
        moves.count_plan(draft, plan)
        waiting = moves.queue_moves(draft, plan)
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
        waiting,
        shortfalls,
    )


def decide_once(snapshot: Snapshot, options: Options) -> Decided:
    """Decide as an agent would that had long seen nothing but this, and done nothing yet."""
    at_once = dataclasses.replace(
        options,
        interval_s=math.inf,
        samples=1,
        settle_samples=1,
        moves_per_cycle=len(snapshot.instances),
    )
    # Any time will do that is long after that of a blank record.
    reading = Reading(2**31, snapshot)
    return decide(Account(Tracker(reading).add(reading, 1), {}, at_once, reading.time))


def unmovable(account: Account, io_intensive: Collection[str] = ()) -> dict[str, str]:
    """Return the guests whose records keep a plan from moving them now, with why.

    An I/O guest whose cooldown will soon end is planned all the same, and then waits. Otherwise
    guests that gain less would take the room beside its NIC meanwhile.
    """
    found, overloaded, cooldown_s = {}, set(account.overloaded), account.options.cooldown_s
    for uuid, record in account.records.items():
        may_relieve = not overloaded.isdisjoint(account.homes.get(uuid, ()))
        left_s = record.cooldown_ends(cooldown_s, may_relieve) - account.now
        keeps_its_place = uuid in io_intensive and left_s <= cooldown_s and not may_relieve
        if record.move:
            found[uuid] = "its memory is being copied"
        elif record.state not in (State.FREE, State.LEASED):
            found[uuid] = f"it is {record.state}"
        elif left_s > 0 and not keeps_its_place:
            found[uuid] = moves.in_cooldown(left_s)
        elif record.lease_delay_ends() > account.now:
            found[uuid] = f"it is left free for now, since {record.reason}"
    return found


def _still_holds(previous: Decided, account: Account) -> bool:
    """A recent plan with nothing to do holds, until something happens that it would act on."""
    pending = any(d.instance.uuid not in previous.waiting for d in previous.plan.changes)
    if pending or account.overloaded or not previous.account.tracker.readings:
        return False
    if account.now >= previous.planned_at + _CALM_REPLAN_S:
        return False
    if account.options != previous.account.options or account.homes != previous.planned_from.homes:
        return False
    history, settings = History(io_intensive=previous.io_intensive), account.options.settings
    for decision in previous.plan.decisions:
        then, now = decision.instance, account.instances.get(decision.instance.uuid)
        if now is None or now.kind is not then.kind:
            return False
        does_io = now.cpu_demand >= IDLE_CPUS and is_io_intensive(now, history, settings)
        if does_io and not (decision.io_intensive and then.cpu_demand):
            return False
    return len(previous.plan.decisions) == len(account.instances)
