"""The order of a plan's moves. Load can be swapped, but a copy needs its memory first."""

import dataclasses
from collections.abc import Iterable, Sequence

from vnuioa_agent.model.plan import Outcome
from vnuioa_agent.model.room import Room


def with_room_made(first: Outcome, planned: Sequence[Outcome], room: Room) -> list[Outcome]:
    """Return a move after those that must make room for it, or nothing if it cannot be made yet.

    They may in turn need the CPUs that it leaves, as a free guest's threads can spill meanwhile.
    """
    group = [first]
    while True:
        rise = {n: sum(o.added_load.get(n, 0) for o in group) for n in room.load}
        added_mib = {n: sum(o.added_mib.get(n, 0) for o in group) for n in room.load}
        together = dataclasses.replace(first, added_load=rise, added_mib=added_mib)
        able = (o for o in planned if o not in group and room.short_of_memory(o) is None)
        if (full := room.short_of_cpu(together)) is not None:
            leaving = {o.added_load.get(full, 0): o for o in able}
        elif (full := room.short_of_memory(together)) is not None:
            leaving = {o.added_mib.get(full, 0): o for o in able}
        else:
            return group
        if min(leaving, default=0) >= 0:
            return []
        group.insert(0, leaving[min(leaving)])


def can_be_made(moves: Iterable[Outcome], room: Room) -> bool:
    """Return whether all of some moves can be made in turn. This uses up the room."""
    waiting = list(moves)
    while group := next(filter(None, (with_room_made(o, waiting, room) for o in waiting)), None):
        for outcome in group:
            room.add(outcome)
            waiting.remove(outcome)
    return not waiting
