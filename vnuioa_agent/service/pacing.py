"""Which of a plan's changes to make now. A plan is for a lasting state; a sample may not be one."""

import dataclasses

from vnuioa_agent.clock import Clock
from vnuioa_agent.model.move import Status, Trigger
from vnuioa_agent.model.plan import Action, Decision, Plan
from vnuioa_agent.model.room import Room
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.policies.affinity.draft import needed_for
from vnuioa_agent.policies.affinity.rules import gains_enough

_DAY_S = 24 * 3600
# The cooldowns after a guest's first, second and third change within a day, as multiples of the
# first. A move that has to be followed by another did not help for long.
_GROWTH = (1, 12, 288)


@dataclasses.dataclass
class Pacer:
    """Acts only on what several plans in a row want, and on each guest ever more rarely."""

    clock: Clock
    settle_samples: int
    cooldown_s: float
    _streaks: dict[str, int] = dataclasses.field(default_factory=dict)
    _resting_until: dict[str, float] = dataclasses.field(default_factory=dict)
    _changes: list[tuple[float, str]] = dataclasses.field(default_factory=list)

    def resting(self) -> dict[str, float]:
        """Return the guests that are in their cooldown, with the seconds that are left."""
        now = self.clock.now()
        self._resting_until = {uuid: end for uuid, end in self._resting_until.items() if end > now}
        return {uuid: end - now for uuid, end in self._resting_until.items()}

    def note(self, uuid: str, trigger: Trigger, status: Status, age_s: float = 0) -> None:
        """Start the cooldown that follows a change, which may be from before a restart."""
        self._streaks.pop(uuid, None)
        if trigger in (Trigger.BOOT, Trigger.UPKEEP) or status is Status.INTERRUPTED:
            return
        then = self.clock.now() - age_s
        self._changes = [change for change in self._changes if change[0] > then - _DAY_S]
        # A move that had to be reverted was two changes, and one that was skipped was none.
        self._changes += [(then, uuid)] * {Status.REVERTED: 2, Status.SKIPPED: 0}.get(status, 1)
        count = 1 if status is Status.SKIPPED else sum(u == uuid for _, u in self._changes)
        grown_s = self.cooldown_s * _GROWTH[min(count, len(_GROWTH)) - 1]
        end = then + min(grown_s, max(_DAY_S, self.cooldown_s))
        self._resting_until[uuid] = max(end, self._resting_until.get(uuid, end))

    def settled(self, plan: Plan) -> list[Decision]:
        """Note a new plan, and return the changes that have been wanted for long enough."""
        self._streaks = {
            d.instance.uuid: self._streaks.get(d.instance.uuid, 0) + 1 for d in plan.changes
        }
        return [d for d in plan.changes if self._streaks[d.instance.uuid] >= self.settle_samples]


def whole_trades(waiting: list[Decision], settings: Settings) -> list[Decision]:
    """Return the trades, less those that make room for a guest that is not yet due to move."""
    trades = {d.instance.uuid: d for d in waiting if d.trade}
    gaining = {
        uuid
        for uuid, d in trades.items()
        if gains_enough(d.outcome.locality.score - d.before.score, settings)
    }
    needed = needed_for(gaining, {uuid: d.outcome for uuid, d in trades.items()})
    return [d for uuid, d in trades.items() if uuid in needed]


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
