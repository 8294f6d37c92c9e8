"""What a policy is told about the recent past, and what it decides."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from vnuioa_agent.model.affinity import ByNode, Locality, locality, shares
from vnuioa_agent.model.backports import StrEnum
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.flavor import Workload
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Instance, Snapshot


class Action(StrEnum):
    """A move confines a guest to some nodes. A release lets it use them all again."""

    STAY = "stay"
    MOVE = "move"
    RELEASE = "release"


@dataclasses.dataclass(frozen=True)
class History:
    """`held` gives the guests that may not move now, with why. They may still be released.

    `recent_moves` has each guest's decaying count of moves and failures. Those that are `cooling`
    are held only by a move or its cooldown.
    """

    held: Mapping[str, str] = dataclasses.field(default_factory=dict)
    io_intensive: frozenset[str] = frozenset()
    recent_moves: Mapping[str, float] = dataclasses.field(default_factory=dict)
    cooling: Collection[str] = ()


def is_io_intensive(instance: Instance, history: History, settings: Settings) -> bool:
    """Classify a guest. One that was I/O-intensive stays so down to the lower threshold."""
    if instance.workload is not Workload.AUTO:
        return instance.workload is Workload.IO
    if instance.uuid in history.io_intensive:
        return instance.io_per_s >= settings.quiet_threshold_per_s
    return instance.io_per_s >= settings.io_threshold_per_s


@dataclasses.dataclass(frozen=True, eq=False)
class Outcome:
    """Where an action leaves a guest, and what it adds to each node's load and used memory."""

    action: Action
    cpu_nodes: Nodes
    memory_nodes: Nodes
    locality: Locality
    added_load: ByNode
    added_mib: ByNode
    copied_mib: float


def gathered(amounts: ByNode, memory_nodes: Nodes) -> dict[int, float]:
    """Return where memory lies once all that is elsewhere has been spread evenly on some nodes."""
    arriving = sum(a for n, a in amounts.items() if n not in memory_nodes) / len(memory_nodes)
    return {n: amounts.get(n, 0) + arriving for n in memory_nodes}


def project(
    snapshot: Snapshot,
    instance: Instance,
    nic_weight: float,
    action: Action = Action.STAY,
    cpu_nodes: Nodes = (),
    memory_nodes: Nodes = (),
) -> Outcome:
    """Work out an action's outcome.

    Demand spreads over the nodes by CPU count, and the pages that lie elsewhere spread evenly.
    """
    nodes, run, resident = snapshot.nodes, instance.run_share, instance.resident_mib
    used, added_load = instance.used_memory, {}
    if action is Action.RELEASE:
        cpu_nodes = tuple(n for n, node in nodes.items() if node.cpus)
    if action is not Action.STAY:
        run = shares({n: nodes[n].cpus for n in cpu_nodes})
        for n in {*run, *instance.run_share}:
            change = (run.get(n, 0) - instance.run_share.get(n, 0)) * instance.cpu_demand
            if change and nodes[n].cpus:
                added_load[n] = change / nodes[n].capacity

    added_mib = {
        n: -mib for n, mib in resident.items() if mib and memory_nodes and n not in memory_nodes
    }
    copied_mib = -sum(added_mib.values())
    if copied_mib:
        added_mib.update(dict.fromkeys(memory_nodes, copied_mib / len(memory_nodes)))
        used = gathered(used, memory_nodes)
    return Outcome(
        action=action,
        cpu_nodes=cpu_nodes,
        memory_nodes=memory_nodes if copied_mib else (),
        locality=locality(snapshot.latency, run, used, instance.device_share, nic_weight),
        added_load=added_load,
        added_mib=added_mib,
        copied_mib=copied_mib,
    )


@dataclasses.dataclass(frozen=True)
class Decision:
    """What is to happen to one guest, and why. `paper` holds the paper's own three figures.

    A `trade` is a move on a full host, which may fill a node past the usual limit.
    """

    instance: Instance
    io_intensive: bool
    before: Locality
    outcome: Outcome
    reason: str
    paper: Mapping[str, float | None] | None = None
    trade: bool = False

    def measured_json(self) -> dict[str, Any]:
        """Return the guest's figures before the plan."""
        return {
            "uuid": self.instance.uuid,
            "name": self.instance.name,
            "display_name": self.instance.display_name,
            "kind": self.instance.kind.value,
            "workload": (Workload.IO if self.io_intensive else Workload.CPU).value,
            **self.before.as_json(),
        }

    def as_json(self) -> dict[str, Any]:
        """Return one entry of the document that `vnuioa plan` prints."""
        return {
            **self.measured_json(),
            "action": self.outcome.action.value,
            "cpu_nodes": list(self.outcome.cpu_nodes),
            "memory_nodes": list(self.outcome.memory_nodes),
            "score_after": round(self.outcome.locality.score, 4),
            "reason": self.reason,
            **({"paper": self.paper} if self.paper else {}),
            **({"trade": True} if self.trade else {}),
        }


@dataclasses.dataclass(frozen=True)
class Plan:
    """One decision for each guest, in the snapshot's order. Trades fill a node to `trade_limit`."""

    decisions: tuple[Decision, ...]
    load_after: ByNode
    trade_limit: float | None = None

    @classmethod
    def of(
        cls, snapshot: Snapshot, decisions: Iterable[Decision], trade_limit: float | None = None
    ) -> "Plan":
        """Gather decisions, and add up the load that they leave on each node."""
        decisions = tuple(decisions)
        load = {n: node.load for n, node in snapshot.nodes.items()}
        for decision in decisions:
            for n, added in decision.outcome.added_load.items():
                load[n] += added
        return cls(decisions, {n: max(0.0, value) for n, value in load.items()}, trade_limit)

    @property
    def changes(self) -> list[Decision]:
        """The decisions that move or release a guest."""
        return [d for d in self.decisions if d.outcome.action is not Action.STAY]

    def as_json(self) -> dict[str, Any]:
        """Return the document that `vnuioa plan` prints."""
        return {
            "instances": [decision.as_json() for decision in self.decisions],
            "load_after": {n: round(load, 4) for n, load in self.load_after.items()},
        }
