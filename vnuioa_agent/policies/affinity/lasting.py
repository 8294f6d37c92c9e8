"""Planning for a lasting state, as `vnuioa plan` does: until planning again changes nothing.

No bounded search is sure to find the best plan, and a plan's result has other limits and other
gains than the snapshot had. So the only sure test of a plan is to plan its result. What that
finds is folded into the plan, which must still keep the rules as seen from the snapshot.
"""

import dataclasses
from collections.abc import Mapping, Sequence

from vnuioa_agent.model.affinity import shares
from vnuioa_agent.model.plan import Action, Outcome, gathered
from vnuioa_agent.model.room import EPSILON
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Instance, Snapshot
from vnuioa_agent.policies.affinity import rules
from vnuioa_agent.policies.affinity.draft import PlanDraft
from vnuioa_agent.policies.affinity.planning import plan_once, repeats_for
from vnuioa_agent.policies.affinity.problem import Problem
from vnuioa_agent.policies.affinity.search import Limits
from vnuioa_agent.policies.guest import Guest

_LIMITS = Limits(work=100_000, patience=20_000, sweeps=400)


def settle(
    snapshot: Snapshot, guests: Sequence[Guest], settings: Settings
) -> tuple[PlanDraft, Problem]:
    """Return the plan, and the choices that the guests had."""
    draft, problem = plan_once(snapshot, guests, settings, _LIMITS)
    seen = [_summary(draft)]
    for _ in range(repeats_for(len(guests))):
        if not draft.changes():
            break
        after, earlier = _result(draft)
        second, _ = plan_once(after, list(earlier), settings, _LIMITS)
        if not second.changes():
            break
        folded = _fold(draft, {earlier[guest]: step for guest, step in second.changes().items()})
        if not _keeps_the_rules(folded) or _summary(folded) in seen:
            break
        draft = folded
        seen.append(_summary(draft))
    return draft, problem


def _fold(draft: PlanDraft, steps: Mapping[Guest, Outcome]) -> PlanDraft:
    """Return a draft that goes straight to where the steps take the guests after this one."""
    folded = PlanDraft(draft.snapshot, list(draft.chosen), draft.settings)
    for guest, outcome in draft.chosen.items():
        if (step := steps.get(guest)) is None:
            folded.choose(guest, outcome)
        elif step.action is Action.RELEASE:
            folded.choose(guest, guest.released() if guest.releasable else guest.stay)
        else:
            moved = guest.moved(step.cpu_nodes, step.memory_nodes or outcome.memory_nodes)
            folded.choose(guest, moved if moved.added_load or moved.added_mib else guest.stay)
    folded.prune()
    return folded


def _keeps_the_rules(draft: PlanDraft) -> bool:
    """Check rules 2 and 4, which two plans can each keep and still break together."""
    nodes, room = draft.snapshot.nodes, draft.room
    load = dict(room.load)
    for guest, outcome in draft.changes().items():
        if rules.is_parted(guest, outcome.locality.a_m) and not draft.relieved_by(outcome):
            return False
        if outcome.action is Action.RELEASE:
            for n, added in outcome.added_load.items():
                load[n] -= max(0.0, added)
    return all(
        load[n] <= max(room.max_load[n], node.load) + EPSILON
        and room.free_mib[n] >= room.min_free_mib[n] - EPSILON
        for n, node in nodes.items()
    )


def _summary(draft: PlanDraft) -> list[object]:
    return [(o.action, o.cpu_nodes, o.memory_nodes) for o in draft.chosen.values()]


def _result(draft: PlanDraft) -> tuple[Snapshot, dict[Guest, Guest]]:
    """Return the host once the draft is carried out, and for each of its guests the one it was."""
    room = draft.room
    nodes = {
        n: dataclasses.replace(node, load=room.load[n], free_mib=room.free_mib[n])
        for n, node in draft.snapshot.nodes.items()
    }
    instances = tuple(_placed(guest, outcome) for guest, outcome in draft.chosen.items())
    after = dataclasses.replace(draft.snapshot, nodes=nodes, instances=instances)
    earlier = {}
    for guest, instance in zip(draft.chosen, instances, strict=True):
        stay = Outcome(Action.STAY, (), (), draft.chosen[guest].locality, {}, {}, 0)
        earlier[dataclasses.replace(guest, snapshot=after, instance=instance, stay=stay)] = guest
    return after, earlier


def _placed(guest: Guest, outcome: Outcome) -> Instance:
    instance = guest.instance
    if outcome is guest.stay:
        return instance
    resident, accesses = instance.resident_mib, instance.access_share
    if outcome.memory_nodes:
        resident = gathered(resident, outcome.memory_nodes)
        accesses = accesses and gathered(accesses, outcome.memory_nodes)
    return dataclasses.replace(
        instance,
        run_share=shares({n: guest.snapshot.nodes[n].cpus for n in outcome.cpu_nodes}),
        resident_mib=resident,
        access_share=accesses,
        confined_to=outcome.cpu_nodes if outcome.action is Action.MOVE else (),
    )
