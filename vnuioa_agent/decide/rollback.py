"""The window of a move: if its guest or a new neighbour now waits longer, it is rolled back."""

import statistics

from vnuioa_agent.decide.account import Account
from vnuioa_agent.decide.draft import Draft, decision_for, why_pages_stay
from vnuioa_agent.model import fit
from vnuioa_agent.model.errors import one_line
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.record import Move, RollbackWindow, State
from vnuioa_agent.model.room import Room
from vnuioa_agent.model.snapshot import Instance


def open_window(account: Account, instance: Instance, nodes: Nodes) -> RollbackWindow:
    """Note how long a guest that is to move, and the guests on these nodes, have been waiting."""
    watched = (
        u for u, home in account.homes.items() if u == instance.uuid or set(home) & set(nodes)
    )
    waits = {uuid: wait for uuid in watched if (wait := _usual_wait(account, uuid)) is not None}
    return RollbackWindow(account.homes[instance.uuid], waits)


def judge_windows(draft: Draft) -> None:
    """Close the windows that have run out, and queue a rollback for each move that has hurt."""
    account = draft.settle()
    for uuid, record in account.records.items():
        instance, window = account.instances.get(uuid), record.window
        if not (instance and window) or record.state in (State.QUEUED, State.RELEASING):
            continue
        if window.until is not None and account.now > window.until:
            draft.change(record.but(window=None))
        elif harm := _harm(account, uuid, window):
            after = record.but(window=None)
            if uuid not in draft.held and (
                back := _move_back(account, instance, window.old_home, harm)
            ):
                after = after.but(move=back).released(harm)
            draft.change(after, Trigger.UNDO)


def _usual_wait(account: Account, uuid: str) -> float | None:
    waits = [i.cpu_wait for i in account.tracker.history(uuid) if i.cpu_wait is not None]
    return statistics.median_high(waits) if waits else None


def _harm(account: Account, uuid: str, window: RollbackWindow) -> str | None:
    for watched, before in window.wait_before.items():
        wait = _usual_wait(account, watched) or 0
        if watched in account.instances and wait >= before + account.options.harmful_wait:
            who = "it" if watched == uuid else one_line(account.instances[watched].name)
            how = f"{wait:.0%} of the time, up from {before:.0%}"
            return f"since its move, {who} waits for a CPU {how}"
    return None


def _move_back(account: Account, instance: Instance, home: Nodes, reason: str) -> Move | None:
    """Return the move to a guest's old home, unless that has no room for it now."""
    snapshot = account.sampled
    if not home or why_pages_stay(account, instance) or not set(home) <= snapshot.nodes.keys():
        return None
    memory_nodes = fit.memory_sets(snapshot.nodes, snapshot.latency, home)[0]
    back = decision_for(account, account.at_home(instance), reason, home, memory_nodes)
    if not Room.of(account.measured, account.options.settings).fits(back.outcome):
        return None
    return Move(home, memory_nodes, Trigger.UNDO, reason, account.now)
