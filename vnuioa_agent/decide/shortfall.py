"""Making room for the guests that Nova has bound to a node, which die if its memory runs out."""

from collections.abc import Mapping

from vnuioa_agent.decide.account import Account
from vnuioa_agent.decide.draft import Draft, decision_for, why_pages_stay
from vnuioa_agent.model import fit
from vnuioa_agent.model.affinity import ByNode
from vnuioa_agent.model.move import BATCH_MIB, Trigger
from vnuioa_agent.model.plan import Decision
from vnuioa_agent.model.record import Move, Record, State
from vnuioa_agent.model.snapshot import Instance, Kind

# A guest is hidden from a paced copy if that could find less than this share of it.
_LEAST_VISIBLE = 0.1


def clear_shortfalls(draft: Draft, visible_mib: Mapping[str, ByNode]) -> dict[int, str]:
    """Queue moves off each node that is short. Return, for each, what is done or prevents it.

    `visible_mib` has what a paced copy could find of each guest, where that may not be all.
    """
    return {node: _clear(draft, node, visible_mib) for node in draft.account.sampled.shortfall_mib}


def _clear(draft: Draft, node: int, visible_mib: Mapping[str, ByNode]) -> str:
    account = draft.settle()
    short_mib = account.sampled.shortfall_mib[node]
    reason = f"guests bound to node {node} need {short_mib:.0f} MiB more than is free there"

    def freed_mib(instance: Instance, unpaced: bool) -> float:
        here_mib, visible = instance.resident_mib[node], visible_mib.get(instance.uuid)
        return here_mib if unpaced or visible is None else min(here_mib, visible.get(node, 0))

    obstacles, paced, hidden = set(), [], []
    for instance in account.instances.values():
        record, here_mib = account.record(instance), instance.resident_mib.get(node, 0)
        # Any process has a few pages on every node. Moving a guest for them would free nothing.
        if here_mib < BATCH_MIB or instance.kind is Kind.NOVA_NUMA:
            continue
        if record.move and record.move.trigger is Trigger.SHORTFALL:
            short_mib -= freed_mib(instance, record.move.unpaced)
        elif obstacle := _obstacle(draft, instance, record):
            obstacles.add(obstacle)
        elif freed_mib(instance, False) >= max(BATCH_MIB, _LEAST_VISIBLE * here_mib):
            paced.append(instance)
        else:
            hidden.append(instance)
    paced.sort(key=lambda i: (_cost(i, freed_mib(i, False)), i.uuid))
    # Nothing can pace or stop the copy of a hidden guest, so the smallest go first.
    hidden.sort(key=lambda i: (sum(i.resident_mib.values()), i.uuid))
    # A little more than is short, as the kernel does not hand out a node's last pages.
    margin_mib = account.options.settings.keep_free * account.sampled.nodes[node].memory_mib
    candidates = [(i, False) for i in paced] + [(i, True) for i in hidden]
    for instance, unpaced in candidates if short_mib > 0 else ():
        if short_mib + (0 if unpaced else margin_mib) <= 0:
            break
        if decision := _best_move(draft.settle(), instance, reason):
            nodes = decision.outcome.cpu_nodes, decision.outcome.memory_nodes
            move = Move(*nodes, Trigger.SHORTFALL, reason, account.now, unpaced=unpaced)
            after = account.record(instance).but(move=move, window=None).released(reason)
            draft.change(after, Trigger.SHORTFALL)
            short_mib -= freed_mib(instance, unpaced)
        else:
            obstacles.add("no other node has the free memory")
    if short_mib <= 0:
        return "floating guests are being moved away"
    return "; ".join(sorted(obstacles)) or "no more floating guests have memory there"


def _obstacle(draft: Draft, instance: Instance, record: Record) -> str | None:
    account = draft.account
    if instance.kind is not Kind.FLOATING:
        return "some guests are opted out, or their memory cannot move"
    if record.state in (State.STARTING, State.RELEASING):
        return "some guests are starting, or being released"
    if account.now < record.failed_at + account.options.cooldown_s:
        return "the last move of some guests failed"
    return draft.held.get(instance.uuid) or why_pages_stay(account, instance)


def _cost(instance: Instance, freed_mib: float) -> tuple[float, float]:
    """The guests that work least for the memory that they free go first, and then the largest."""
    return round(instance.cpu_demand, 1) / freed_mib, -freed_mib


def _best_move(account: Account, instance: Instance, reason: str) -> Decision | None:
    """Return the move to the best nodes that have the memory, if possible within the fill limit."""
    nodes, settings = account.nodes, account.options.settings
    shut = {*account.reserved, *account.sampled.shortfall_mib}
    others = {n: node for n, node in nodes.items() if n not in shut}
    free_mib, found = account.unclaimed_mib({instance.uuid}), []
    sets = fit.cpu_sets(others, account.sampled.latency, instance.vcpus)
    for cpu_nodes in [*sets, tuple(n for n in others if others[n].cpus)]:
        if memory_nodes := tuple(n for n in cpu_nodes if nodes[n].memory_mib):
            decision = decision_for(
                account, account.at_home(instance), reason, cpu_nodes, memory_nodes
            )
            outcome = decision.outcome
            if all(
                free_mib[n] - outcome.added_mib[n] >= settings.keep_free * nodes[n].memory_mib
                for n in memory_nodes
            ):
                load = max(nodes[n].load + outcome.added_load.get(n, 0) for n in cpu_nodes)
                rank = load > settings.fill_limit, len(cpu_nodes), -outcome.locality.score, load
                found.append((rank, decision))
    return min(found, key=lambda ranked: ranked[0])[1] if found else None
