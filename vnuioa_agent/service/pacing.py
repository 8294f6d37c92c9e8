"""Which of a plan's changes to make now. A plan is for a lasting state; a sample may not be one."""

import dataclasses

from vnuioa_agent.clock import Clock
from vnuioa_agent.model.plan import Action, Decision, Plan
from vnuioa_agent.model.room import Room


@dataclasses.dataclass
class Pacer:
    """Acts only on what several plans in a row want, on a few guests, and on each one rarely."""

    clock: Clock
    settle_samples: int
    cooldown_s: float
    max_moves: int
    _streaks: dict[str, int] = dataclasses.field(default_factory=dict)
    _resting_until: dict[str, float] = dataclasses.field(default_factory=dict)

    def resting(self) -> set[str]:
        """Return the guests that are in their cooldown."""
        now = self.clock.now()
        self._resting_until = {uuid: end for uuid, end in self._resting_until.items() if end > now}
        return set(self._resting_until)

    def rest(self, uuid: str) -> None:
        """Start a guest's cooldown."""
        self._resting_until[uuid] = self.clock.now() + self.cooldown_s
        self._streaks.pop(uuid, None)

    def settled(self, plan: Plan) -> list[Decision]:
        """Note a new plan, and return the changes that have been wanted for long enough."""
        self._streaks = {
            d.instance.uuid: self._streaks.get(d.instance.uuid, 0) + 1 for d in plan.changes
        }
        return [d for d in plan.changes if self._streaks[d.instance.uuid] >= self.settle_samples]


def next_changes(waiting: list[Decision], room: Room, moves_left: int) -> list[Decision]:
    """Return the first change that has room now, so that a guest leaves before another arrives.

    In a swap nobody can go first. Then return the changes that have room if made together.
    """
    for decision in waiting if moves_left else []:
        if decision.outcome.action is Action.RELEASE or room.fits(decision.outcome):
            return [decision]
    # Only load can be swapped: re-pinning is instant, while a copy needs its memory at once.
    candidates = [d for d in waiting if room.short_of_memory(d.outcome) is None]
    for first in candidates:
        group = [first]
        while len(group) <= moves_left:
            rise = {n: sum(d.outcome.added_load.get(n, 0) for d in group) for n in room.load}
            full = room.short_of_cpu(dataclasses.replace(first.outcome, added_load=rise))
            if full is None:
                return group
            leaving = [d for d in candidates if d.outcome.added_load.get(full, 0) < 0]
            if not (leaving := [d for d in leaving if d not in group]):
                break
            group.insert(0, leaving[0])
    return []
