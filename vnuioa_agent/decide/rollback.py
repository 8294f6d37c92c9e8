"""The window of a move: if its guest or a new neighbour now waits longer, it is rolled back."""

import dataclasses
import statistics

from vnuioa_agent.decide.account import Account
from vnuioa_agent.decide.draft import Draft, why_pages_stay
from vnuioa_agent.model import fit
from vnuioa_agent.model.errors import one_line
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.record import Move, Record, RollbackWindow, State
from vnuioa_agent.model.snapshot import Instance

# On a node this busy guests wait too, so going back there would help nobody.
_SATURATED = 0.95


def open_window(account: Account, instance: Instance, nodes: Nodes) -> RollbackWindow:
    """Note how long a guest that is to move, and the guests on these nodes, have been waiting."""
    wait_before = {}
    for uuid in account.instances:
        if uuid == instance.uuid or set(account.homes[uuid]) & set(nodes):
            waits = [i.cpu_wait for i in account.tracker.history(uuid) if i.cpu_wait is not None]
            if waits:
                wait_before[uuid] = statistics.median(waits)
    return RollbackWindow(account.homes[instance.uuid], wait_before)


def judge_windows(draft: Draft) -> None:
    """Count the last sample in each window, and queue a rollback for each move that has hurt."""
    account = draft.settle()
    for uuid, record in account.records.items():
        instance, window = account.instances.get(uuid), record.window
        if not (instance and window) or record.state in (State.QUEUED, State.RELEASING):
            continue
        if window.until is not None and account.now > window.until:
            draft.change(record.but(window=None))
            continue
        window, harm = judge(account, uuid, window)
        if not harm:
            draft.change(record.but(window=window))
        elif uuid not in draft.held and (back := move_back(account, record, window.old_home, harm)):
            draft.change(record.but(move=back, window=None).released(harm), Trigger.UNDO)
        else:
            draft.change(record.but(window=None))


def judge(account: Account, uuid: str, window: RollbackWindow) -> tuple[RollbackWindow, str | None]:
    """Return the window with the last sample counted, and how the move has hurt if it has."""
    options, times_worse, harm = account.options, {}, None
    for watched, before in window.wait_before.items():
        instance = account.instances.get(watched)
        if instance and (instance.cpu_wait or 0) >= before + options.harmful_wait:
            times_worse[watched] = window.times_worse.get(watched, 0) + 1
            if times_worse[watched] >= options.settle_samples:
                who = "it" if watched == uuid else one_line(instance.name)
                how = f"{instance.cpu_wait:.0%} of the time, up from {before:.0%}"
                harm = f"since its move, {who} waits for a CPU {how}"
    return dataclasses.replace(window, times_worse=times_worse), harm


def move_back(account: Account, record: Record, home: Nodes, reason: str) -> Move | None:
    """Return the move to a guest's old home, unless that has no room for it now."""
    snapshot, instance = account.sampled, account.instances[record.uuid]
    if not home or why_pages_stay(account, instance) or not set(home) <= snapshot.nodes.keys():
        return None
    memory_nodes = fit.memory_sets(snapshot.nodes, snapshot.latency, home)[0]
    keep_free, free_mib = account.options.settings.keep_free, account.unclaimed_mib({record.uuid})
    if any(snapshot.nodes[n].load >= _SATURATED for n in home) or any(
        free_mib[n] - mib < keep_free * snapshot.nodes[n].memory_mib
        for n, mib in account.missing_mib(record, memory_nodes).items()
    ):
        return None
    return Move(home, memory_nodes, Trigger.UNDO, reason, account.now)
