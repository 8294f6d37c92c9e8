"""All that the agent remembers of one guest. Times are in seconds since the epoch."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from vnuioa_agent.model.backports import Self, StrEnum
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.move import Status, Trigger

_DAY_S = 24 * 3600
# The cooldowns after a guest's first, second and third move within a day, as multiples of the
# first. A move that has to be followed by another did not help for long.
_COOLDOWN_GROWTH = (1, 12, 288)
# A guest that has moved this often in a day has a long cooldown even on an overloaded node.
_MOST_MOVES = 4
# The delay before a starved guest's next lease doubles each time, up to a cap. One doubling is
# forgotten in each `_LEASE_DELAY_DECAY_S`.
_FIRST_LEASE_DELAY_S, _MAX_DOUBLINGS = 30, 5
_LEASE_DELAY_DECAY_S = 1800


class State(StrEnum):
    """docs/design/leases.md describes each one."""

    FREE = "free"
    STARTING = "starting"
    BOOTING = "booting"
    QUEUED = "queued"
    COPYING = "copying"
    LEASED = "leased"
    RELEASING = "releasing"


# A guest can also start anew in any state, as in a hard reboot.
TRANSITIONS: Mapping[State, frozenset[State]] = {
    State.FREE: frozenset({State.QUEUED, State.LEASED}),
    State.STARTING: frozenset({State.BOOTING, State.RELEASING}),
    State.BOOTING: frozenset({State.LEASED, State.RELEASING}),
    State.QUEUED: frozenset({State.COPYING, State.FREE}),
    State.COPYING: frozenset({State.LEASED, State.RELEASING}),
    State.LEASED: frozenset({State.RELEASING}),
    State.RELEASING: frozenset({State.FREE, State.QUEUED}),
}


@dataclasses.dataclass(frozen=True)
class Lease:
    """A confinement to some nodes, which takes `threads` of their budget.

    `gain` is the score that it was given for. `trigger` says what asked for it. Given `caches`, it
    covers only those of its node.
    """

    nodes: Nodes
    threads: int
    trigger: Trigger
    since: float
    until: float | None = None
    gain: float = 0.0
    caches: tuple[int, ...] = ()

    def covers_the_same(self, other: "Lease | None") -> bool:
        """Return whether another lease is for the same CPUs."""
        return other is not None and (self.nodes, self.caches) == (other.nodes, other.caches)


@dataclasses.dataclass(frozen=True)
class Move:
    """A copy that is queued or under way.

    Moves are made in order of `worth`, which is None for an urgent one. `turn` orders those that
    were queued together, and `partners` are the others in its swap.
    One that `gathers` only brings stray pages to where the guest's home is already. An `unpaced`
    one is made with migrate_pages.
    """

    cpu_nodes: Nodes
    memory_nodes: Nodes
    trigger: Trigger
    reason: str
    queued_at: float
    turn: int = 0
    partners: tuple[str, ...] = ()
    gathers: bool = False
    trade: bool = False
    paper: Mapping[str, float | None] | None = None
    worth: float | None = None
    unpaced: bool = False


@dataclasses.dataclass(frozen=True)
class HomeClaim:
    """A home that the samples may not show yet, with the CPUs and RAM expected there."""

    nodes: Nodes
    until: float
    cpus: float = 0.0
    memory_mib: float = 0.0


@dataclasses.dataclass(frozen=True)
class RollbackWindow:
    """How long a guest and its new neighbours waited before its move, and its home then.

    `times_worse` counts the samples in a row in which each has waited longer. `until` is set once
    the copy has ended.
    """

    old_home: Nodes
    wait_before: Mapping[str, float]
    times_worse: Mapping[str, int] = dataclasses.field(default_factory=dict)
    until: float | None = None


@dataclasses.dataclass(frozen=True)
class Record:
    """`reason` says why the guest is in its state.

    The last `times_wanted` plans in a row have sent it to `wanted`. `moved_at` has its changes of
    home in one day, `gathered_at` its other moves, and `failed_at` the last move that was skipped
    or did not bring its pages over. `merged_mib` pairs each node with what KSM kept there in its
    last copy.
    """

    uuid: str
    name: str
    state: State = State.FREE
    reason: str = ""
    lease: Lease | None = None
    move: Move | None = None
    claim: HomeClaim | None = None
    window: RollbackWindow | None = None
    wanted: Nodes = ()
    times_wanted: int = 0
    moved_at: tuple[float, ...] = ()
    gathered_at: tuple[float, ...] = ()
    failed_at: float = 0.0
    lease_failures: float = 0.0
    lease_failed_at: float = 0.0
    merged_mib: tuple[tuple[int, float], ...] = ()

    def but(self, **changes: Any) -> Self:
        """Return a copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def may_become(self, state: State) -> bool:
        """Return whether the table of transitions allows this."""
        return state in (self.state, State.STARTING) or state in TRANSITIONS[self.state]

    def found_confined(self) -> Self:
        """Return the record of a guest that may be confined, to nodes that a sample will tell."""
        if self.state is not State.FREE:
            return self
        lease = Lease((), 0, Trigger.RECOVERY, since=0)
        return self.but(state=State.LEASED, lease=lease, reason="it was found confined")

    def released(self, reason: str) -> Self:
        """Return the record without its lease. A move that it still has waits for its turn."""
        return self.but(state=State.QUEUED if self.move else State.FREE, lease=None, reason=reason)

    def without_move(self, reason: str) -> Self:
        """Return the record with its move given up, and with no lease."""
        window = None if self.move else self.window
        return self.but(state=State.FREE, lease=None, move=None, window=window, reason=reason)

    def after_move(self, status: Status, now: float) -> Self:
        """Count a move toward the cooldown. One that was reverted counts twice."""
        moves = {Status.REVERTED: 2, Status.SKIPPED: 0, Status.INTERRUPTED: 0}.get(status, 1)
        failed = status in (Status.REVERTED, Status.SKIPPED, Status.FAILED)
        field = "gathered_at" if self.move and self.move.gathers else "moved_at"
        counted = (
            {field: (*_of_one_day(getattr(self, field), now), *[now] * moves)} if moves else {}
        )
        return self.but(**counted, failed_at=now if failed else self.failed_at)

    def recent_moves(self, now: float) -> int:
        """Count its moves within a day."""
        return len(_of_one_day((*self.moved_at, *self.gathered_at), now))

    def cooldown_ends(self, cooldown_s: float, relieves: bool = False) -> float:
        """Return when it may be moved again. For a move that relieves, the cooldown grows later."""
        moved_at = (
            self.moved_at[-1:] if relieves and len(self.moved_at) < _MOST_MOVES else self.moved_at
        )
        return max(self.failed_at + cooldown_s, _cooldown_ends(moved_at, cooldown_s))

    def gathering_cooldown_ends(self, cooldown_s: float) -> float:
        """Return when its stray pages may be gathered again. That holds up no change of home."""
        return _cooldown_ends(self.gathered_at, cooldown_s)

    def with_lease_delayed(self, now: float) -> Self:
        """Count a lease that was dropped because the guest waited, or that could not be written."""
        forgotten = (now - self.lease_failed_at) / _LEASE_DELAY_DECAY_S
        remembered = max(0.0, self.lease_failures - forgotten)
        return self.but(lease_failures=1 + min(remembered, _MAX_DOUBLINGS), lease_failed_at=now)

    def lease_delay_ends(self) -> float:
        """Return when it may have a lease again."""
        return float(self.lease_failed_at + _FIRST_LEASE_DELAY_S * 2 ** (self.lease_failures - 1))


def _of_one_day(times: tuple[float, ...], now: float) -> tuple[float, ...]:
    return tuple(then for then in times if then > now - _DAY_S)


def _cooldown_ends(times: tuple[float, ...], cooldown_s: float) -> float:
    if not times:
        return 0
    grown_s = cooldown_s * _COOLDOWN_GROWTH[: len(times)][-1]
    return times[-1] + min(grown_s, max(_DAY_S, cooldown_s))
