"""Whether the agent can carry a plan out. It can swap load, but a copy needs its memory first."""

import dataclasses

from vnuioa_agent.model.plan import Action, Outcome
from vnuioa_agent.model.room import EPSILON, Room
from vnuioa_agent.policies.affinity.draft import PlanDraft

# A plan that needs more waves of moves than this is taken to be stuck.
MAX_WAVES = 16


def can_be_made_in_turn(draft: PlanDraft) -> bool:
    """Return whether the moves have an order in which each copy finds its memory free."""
    room = Room.of(draft.snapshot, draft.settings)
    waiting = [o for o in draft.changes().values() if o.action is Action.MOVE]
    for _ in range(MAX_WAVES):
        ready = _with_memory(room, waiting)
        if len(ready) == len(waiting):
            return True
        wave = set(_with_cpus(room, ready))
        for outcome in waiting:
            if outcome in wave:
                room.add(outcome)
        waiting = [outcome for outcome in waiting if outcome not in wave]
    return False


def _with_memory(room: Room, waiting: list[Outcome]) -> list[Outcome]:
    """Return moves whose copies all fit in the memory that is free now."""
    trial = dataclasses.replace(room, free_mib=dict(room.free_mib))
    ready = []
    for outcome in waiting:
        if trial.short_of_memory(outcome) is None:
            ready.append(outcome)
            for n in outcome.memory_nodes:
                trial.free_mib[n] -= outcome.added_mib[n]
    return ready


def _with_cpus(room: Room, ready: list[Outcome]) -> list[Outcome]:
    """Leave out arrivals, the last first, until the rest overfill no node when made together."""
    wave = dict.fromkeys(ready)
    trial = dataclasses.replace(room, load=dict(room.load), free_mib=dict(room.free_mib))
    for outcome in wave:
        trial.add(outcome)
    limit = {n: max(room.max_load[n], room.load[n]) + EPSILON for n in room.load}
    while full := [n for n in limit if trial.load[n] > limit[n]]:
        for outcome in [o for o in reversed(wave) if o.added_load.get(full[0], 0) > 0]:
            if trial.load[full[0]] > limit[full[0]]:
                del wave[outcome]
                trial.add(outcome, -1)
    return list(wave)
