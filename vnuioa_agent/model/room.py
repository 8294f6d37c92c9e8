"""The load and free memory of each node as moves add up, and the limits on both."""

import dataclasses

from vnuioa_agent.model.affinity import ByNode
from vnuioa_agent.model.backports import Self
from vnuioa_agent.model.plan import Outcome
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Snapshot

# Keeps rounding error from deciding a comparison with a limit.
EPSILON = 1e-9


@dataclasses.dataclass
class Room:
    """A running account. A node may always end as it began, unless it began overloaded."""

    load: dict[int, float]
    free_mib: dict[int, float]
    max_load: ByNode
    min_free_mib: ByNode

    @classmethod
    def of(cls, snapshot: Snapshot, settings: Settings) -> Self:
        """Open the account at the snapshot's state."""
        nodes = snapshot.nodes.items()
        return cls(
            load={n: node.load for n, node in nodes},
            free_mib={n: node.free_mib for n, node in nodes},
            max_load={
                n: max(settings.fill_limit, min(node.load, settings.overload)) for n, node in nodes
            },
            min_free_mib={
                n: min(node.free_mib, settings.keep_free * node.memory_mib) for n, node in nodes
            },
        )

    def add(self, outcome: Outcome, sign: int = 1) -> None:
        """Count an outcome, or with a sign of -1 take it back."""
        for n, added in outcome.added_load.items():
            self.load[n] += sign * added
        for n, added in outcome.added_mib.items():
            self.free_mib[n] -= sign * added

    def spare_mib(self, node: int) -> float:
        """Return the memory that moves may still take on a node."""
        return self.free_mib[node] - self.min_free_mib[node]

    def short_of_cpu(self, new: Outcome, old: Outcome | None = None) -> int | None:
        """Return a node whose load `new`, in place of `old`, would raise past its limit."""
        for n, rise in _rises(new.added_load, old.added_load if old else {}):
            if self.load[n] + rise > self.max_load[n] + EPSILON:
                return n
        return None

    def short_of_memory(self, new: Outcome, old: Outcome | None = None) -> int | None:
        """Return a node that `new`, in place of `old`, would leave with too little free."""
        for n, rise in _rises(new.added_mib, old.added_mib if old else {}):
            if rise > self.spare_mib(n) + EPSILON:
                return n
        return None

    def obstacle(self, new: Outcome) -> str | None:
        """Return what keeps a move out, if anything does."""
        if (n := self.short_of_cpu(new)) is not None:
            return f"node {n} would have {self.load[n] + new.added_load[n]:.0%} at home"
        if (n := self.short_of_memory(new)) is not None:
            return f"node {n} has too little free memory"
        return None

    def fits(self, new: Outcome, old: Outcome | None = None) -> bool:
        """Return whether `new`, in place of `old`, breaks no limit."""
        return self.short_of_cpu(new, old) is None and self.short_of_memory(new, old) is None


def _rises(new: ByNode, old: ByNode) -> list[tuple[int, float]]:
    nodes = {**old, **new} if old else new
    return [(n, rise) for n in nodes if (rise := new.get(n, 0) - old.get(n, 0)) > EPSILON]
