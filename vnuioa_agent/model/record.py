"""All that the agent remembers of one guest. Times are in seconds since the epoch."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from vnuioa_agent.model.backports import Self, StrEnum
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.move import Status, Trigger

# A move counts half as much after this time. Only so many of a guest's are kept.
_HALF_LIFE_S, _MOVES_KEPT = 12 * 3600, 16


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
    State.QUEUED: frozenset({State.COPYING, State.FREE, State.LEASED}),
    State.COPYING: frozenset({State.LEASED, State.RELEASING}),
    State.LEASED: frozenset({State.RELEASING}),
    State.RELEASING: frozenset({State.FREE, State.QUEUED}),
}


@dataclasses.dataclass(frozen=True)
class Lease:
    """A confinement of so many `threads` to some nodes.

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

    @property
    def is_for_pinning(self) -> bool:
        """Whether QEMU pins its guest's RAM under it, which a release would scatter for good."""
        return self.trigger is Trigger.BOOT and self.until is None

    def covers_the_same(self, other: "Lease | None") -> bool:
        """Return whether another lease is for the same CPUs."""
        return other is not None and (self.nodes, self.caches) == (other.nodes, other.caches)


@dataclasses.dataclass(frozen=True)
class Move:
    """A copy that is queued or under way.

    Moves are made in order of `urgency`, which is None for a rescue or a rollback. `turn` orders
    those that were queued together. An `unpaced` one is made with migrate_pages.
    """

    cpu_nodes: Nodes
    memory_nodes: Nodes
    trigger: Trigger
    reason: str
    queued_at: float
    turn: int = 0
    trade: bool = False
    paper: Mapping[str, float | None] | None = None
    urgency: float | None = None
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

    `until` is set once the copy has ended.
    """

    old_home: Nodes
    wait_before: Mapping[str, float]
    until: float | None = None


@dataclasses.dataclass(frozen=True)
class Record:
    """`reason` says why the guest is in its state.

    `moved_at` has its last moves, the failed ones too, and `failed_at` the last of those.
    `gave_way_at` is when its lease was last widened for a wait. `merged_mib` pairs each node with
    what KSM kept there in its last copy.
    """

    uuid: str
    name: str
    state: State = State.FREE
    reason: str = ""
    lease: Lease | None = None
    move: Move | None = None
    claim: HomeClaim | None = None
    window: RollbackWindow | None = None
    moved_at: tuple[float, ...] = ()
    failed_at: float = 0.0
    gave_way_at: float = 0.0
    merged_mib: tuple[tuple[int, float], ...] = ()

    def but(self, **changes: Any) -> Self:
        """Return a copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    @property
    def moves_by_hand(self) -> bool:
        """Whether it has a move that the operator asked for."""
        return self.move is not None and self.move.trigger is Trigger.MANUAL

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
        """Count a move or a failure. An interruption is not the guest's doing, so it is free."""
        if status is Status.INTERRUPTED:
            return self
        failed_at = self.failed_at if status in (Status.DONE, Status.PARTIAL) else now
        return self.but(moved_at=(*self.moved_at, now)[-_MOVES_KEPT:], failed_at=failed_at)

    def recent_moves(self, now: float) -> float:
        """Return its decaying count of moves and failures."""
        return sum(math.pow(0.5, max(0, now - then) / _HALF_LIFE_S) for then in self.moved_at)

    def cooldown_ends(self, cooldown_s: float) -> float:
        """Return when it may be moved again."""
        return max((self.failed_at, *self.moved_at)) + cooldown_s
