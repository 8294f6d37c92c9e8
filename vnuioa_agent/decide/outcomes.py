"""A move on its way through the queue: when it may begin, how it went, and what follows."""

import dataclasses
import math

from vnuioa_agent.decide import budget
from vnuioa_agent.decide.account import CLAIM_S, STRAY_SHARE, Account
from vnuioa_agent.decide.options import Options
from vnuioa_agent.model.move import MoveResult, Status, Trigger
from vnuioa_agent.model.record import HomeClaim, Move, Record, State

# With more than this share of the copy left behind, the guest's home is still the old one.
_REVERTED_ABOVE = 0.5


def place_in_queue(move: Move) -> tuple[bool, bool, float, float, int]:
    """Return what orders the queue. Bound guests' memory comes before any other urgent move."""
    urgency = math.inf if move.urgency is None else move.urgency
    return move.trigger is not Trigger.SHORTFALL, move.unpaced, -urgency, move.queued_at, move.turn


def judge(
    guest_mib: float,
    copy_mib: float,
    stray_mib: float,
    cause: str,
    interrupted: bool,
    numa_balancing: bool,
    merged_mib: float = 0,
) -> tuple[Status, str]:
    """Return how a copy went, and why. `cause` is what ended it early, if anything did.

    `merged_mib` is the part of `stray_mib` that KSM holds in place.
    """
    if stray_mib <= STRAY_SHARE * guest_mib:
        return Status.DONE, ""
    if merged_mib:
        rest = copy_mib - merged_mib, stray_mib - merged_mib
        status, detail = judge(guest_mib, *rest, cause, interrupted, numa_balancing)
        details = filter(None, (f"{merged_mib:.0f} MiB are merged by KSM and cannot move", detail))
        return Status.PARTIAL if status is Status.DONE else status, "; ".join(details)
    if interrupted:
        return Status.INTERRUPTED, cause
    # The kernel's balancer hides the pages that it is watching from move_pages, and moves each
    # when it is next used.
    if numa_balancing and not cause:
        return Status.PARTIAL, f"{stray_mib:.0f} MiB are left to the kernel"
    status = Status.REVERTED if stray_mib > _REVERTED_ABOVE * copy_mib else Status.PARTIAL
    return status, cause or f"{stray_mib:.0f} MiB would not move"


def start_copy(account: Account, record: Record) -> Record:
    """Return a queued guest's record as its copy begins. If it may have no lease, it has none."""
    assert record.move is not None
    lease = budget.lease_for_copy(account, record)
    if lease and record.uuid in budget.refused_beside(account, record, lease):
        lease = None
    return record.but(state=State.COPYING, lease=lease, reason=record.move.reason)


def after_move(account: Account, record: Record, result: MoveResult) -> Record:
    """Return a guest's record once its move has ended. The next allotment judges its lease."""
    move, window, now = record.move, record.window, account.now
    assert move is not None
    arrived = result.status in (Status.DONE, Status.PARTIAL)
    # Bringing stray pages home counts as a move, but as one whose cooldown is over.
    gathered = arrived and move.trigger is Trigger.PLAN and not window
    record = record.after_move(result.status, now - gathered * account.options.cooldown_s)
    record = record.but(move=None, window=None)
    if arrived:
        claim = HomeClaim(move.cpu_nodes, now + CLAIM_S * account.sampled.numa_balancing)
        until = now + account.options.rollback_window_s
        record = record.but(claim=claim, window=window and dataclasses.replace(window, until=until))
        if record.lease and record.state is State.COPYING and account.options.plans_homes:
            return record.but(state=State.LEASED)
    return record.released(result.detail or "its move has ended")


def afresh(record: Record, since: float, options: Options) -> Record:
    """Return a record without the moves before some time, so that they hold up and undo nothing."""
    window = record.window
    if window and window.until and window.until - options.rollback_window_s < since:
        window = None
    return record.but(
        moved_at=tuple(then for then in record.moved_at if then >= since),
        failed_at=record.failed_at * (record.failed_at >= since),
        window=window,
    )


def without_delays(record: Record) -> Record:
    """Return a record that holds up neither a move nor a lease."""
    return record.but(moved_at=(), failed_at=0, gave_way_at=0)


def after_giving_way(record: Record, now: float) -> Record:
    """Return the record of a guest whose lease is widened. A copy goes on without it.

    Pages will follow its threads meanwhile. If it was at home, its home stays where it
    was, so that its next lease draws them back.
    """
    if record.state is State.LEASED and record.lease:
        record = record.but(claim=HomeClaim(record.lease.nodes, now + CLAIM_S))
    return record.but(gave_way_at=now)
