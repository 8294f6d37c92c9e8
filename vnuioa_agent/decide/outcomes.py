"""A move on its way through the queue: when it may begin, how it went, and what follows."""

import dataclasses
import math

from vnuioa_agent.decide import budget, leases
from vnuioa_agent.decide.account import Account
from vnuioa_agent.model.move import MoveResult, Status, Trigger
from vnuioa_agent.model.record import HomeClaim, Lease, Move, Record, State

# A copy is done when at most this share of the guest stayed behind, as shared pages do.
_DONE_WITHIN = 0.05
# With more than this share of the copy left behind, the guest's home is still the old one.
_REVERTED_ABOVE = 0.5
# How long the kernel's balancer may take to bring the pages in use, and to count them as there.
_BALANCING_LAG_S = 120
# Few boots or copies take longer.
_SHORT_LEASE_S = 600


def place_in_queue(move: Move) -> tuple[bool, bool, float, float, int]:
    """Return what orders the queue. Bound guests' memory comes before any other urgent move."""
    worth = math.inf if move.worth is None else move.worth
    return move.trigger is not Trigger.SHORTFALL, move.unpaced, -worth, move.queued_at, move.turn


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
    if stray_mib <= _DONE_WITHIN * guest_mib:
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


def start_copy(account: Account, record: Record) -> Record | None:
    """Return a queued guest's record as its copy begins, unless it has to wait for a lease.

    A copy that bound guests need does not wait: it is made with no lease.
    """
    move, lease = record.move, None
    assert move is not None
    cycles = move.turn // account.options.moves_per_cycle
    if cycles and account.now < move.queued_at + cycles * account.options.interval_s:
        return None
    threads = budget.threads_of(account.instances[record.uuid])
    delayed = account.now < record.lease_delay_ends()
    if not delayed and budget.allows_short_lease(account, move.cpu_nodes, threads):
        lease = Lease(move.cpu_nodes, threads, move.trigger, account.now)
    elif move.trigger is not Trigger.SHORTFALL:
        return None
    return record.but(state=State.COPYING, lease=lease, reason=move.reason)


def after_move(account: Account, record: Record, result: MoveResult) -> Record:
    """Return a guest's record once its move has ended. It keeps only a lease that it has earned."""
    move, window, now = record.move, record.window, account.now
    assert move is not None
    record = record.after_move(result.status, now).but(move=None, window=None)
    kept = None
    if result.status in (Status.DONE, Status.PARTIAL):
        claim = HomeClaim(move.cpu_nodes, now + _BALANCING_LAG_S * account.sampled.numa_balancing)
        window = window and dataclasses.replace(
            window, until=now + account.options.rollback_window_s
        )
        record = record.but(claim=claim, window=window)
        if record.state is State.COPYING:
            kept = leases.kept_after_copy(account, record, result.decision.io_intensive)
    return kept or record.released(result.detail or "its move has ended")


def after_starving(record: Record, reason: str, now: float) -> Record:
    """Return the record of a guest that is released because it waits, and may not be leased soon.

    Its pages will follow its threads meanwhile. If it had earned its lease, its home stays where it
    was, so that its next lease draws them back.
    """
    after = record.with_lease_delayed(now)
    if record.state is State.LEASED and record.lease:
        until = after.lease_delay_ends() + _BALANCING_LAG_S
        after = after.but(claim=HomeClaim(record.lease.nodes, until))
    # Bound guests still need their memory, so such a copy goes on with no lease.
    goes_on = record.move and record.move.trigger is Trigger.SHORTFALL
    return after if goes_on else after.without_move(reason)


def after_displacement(record: Record, now: float) -> Record:
    """Return the record of a guest whose earned lease gives way to a short one. Its home stays."""
    assert record.lease is not None
    claim = HomeClaim(record.lease.nodes, now + _SHORT_LEASE_S)
    return record.but(claim=claim).released("a guest that is starting or moving needs the cores")


def after_failed_swap(partner: Record, failed: str) -> Record:
    """Call off the rest of a swap. A guest that has moved already may be moved again at once."""
    if partner.move:
        called_off = failed in partner.move.partners and partner.state is State.QUEUED
        return partner.without_move("its swap was called off") if called_off else partner
    return partner.but(moved_at=partner.moved_at[:-1]) if partner.window else partner
