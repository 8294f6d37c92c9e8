"""A guest as every policy sees it: how it sits now, and what may be done to it."""

import dataclasses
from collections.abc import Mapping

from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.plan import Action, Decision, History, Outcome, is_io_intensive, project
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Instance, Kind, Snapshot
from vnuioa_agent.policies import worth

_UNTOUCHABLE = {
    Kind.NOVA_NUMA: "Nova pinned it",
    Kind.FOREIGN: "it is not Nova's, or its flavor or the operator's lists opt it out",
}


@dataclasses.dataclass(frozen=True, eq=False)
class Guest:
    """`fixed` says why the guest may not move, and `pages_fixed` why its memory may not."""

    snapshot: Snapshot
    instance: Instance
    io_intensive: bool
    nic_weight: float
    stay: Outcome
    fixed: str | None
    pages_fixed: str | None
    recent_moves: float = 0
    cooling: bool = False
    io_weight: float = 1

    @property
    def identity(self) -> tuple[str, str]:
        """What orders guests that are otherwise equal, whatever their order in the snapshot."""
        return self.instance.name, self.instance.uuid

    @property
    def releasable(self) -> bool:
        """Whether the guest is confined and ours to release, even if it is held."""
        instance = self.instance
        ours = instance.kind.movable and self.snapshot.nodes_trustworthy
        return ours and any(self.snapshot.nodes[n].cpus for n in instance.confined_to)

    def may_run_on(self, cpu_nodes: Nodes) -> bool:
        """Return whether the nodes hold its vCPUs and, for a passthrough guest, some of its RAM."""
        instance = self.instance
        if instance.kind is Kind.PASSTHROUGH and not any(map(instance.resident_mib.get, cpu_nodes)):
            return False
        return sum(self.snapshot.nodes[n].cpus for n in cpu_nodes) >= instance.vcpus

    def moved(self, cpu_nodes: Nodes, memory_nodes: Nodes = ()) -> Outcome:
        """Return the outcome of a move."""
        return project(
            self.snapshot, self.instance, self.nic_weight, Action.MOVE, cpu_nodes, memory_nodes
        )

    def released(self) -> Outcome:
        """Return the outcome of a release."""
        return project(self.snapshot, self.instance, self.nic_weight, Action.RELEASE)

    def gain(self, outcome: Outcome) -> float:
        """Return the score that an outcome adds."""
        return outcome.locality.score - self.stay.locality.score

    def decide(
        self, outcome: Outcome, reason: str, paper: Mapping[str, float | None] | None = None
    ) -> Decision:
        """Return the decision for this guest."""
        return Decision(
            self.instance, self.io_intensive, self.stay.locality, outcome, reason, paper
        )


def guests_of(snapshot: Snapshot, history: History, settings: Settings) -> list[Guest]:
    """Classify and score each of the snapshot's instances."""
    host_fixed = host_pages_fixed = None
    if not snapshot.nodes_trustworthy:
        host_fixed = "the firmware's nodes overlap, so nothing on this host is moved"
    if not settings.move_pages_beside_realtime and any(i.realtime for i in snapshot.instances):
        host_pages_fixed = "no pages move on a host with realtime guests"

    guests = []
    for instance in snapshot.instances:
        io_intensive = is_io_intensive(instance, history, settings)
        weight = settings.nic_weight(io_intensive)
        pinned = instance.kind is Kind.PASSTHROUGH
        held = history.held.get(instance.uuid)
        guests.append(
            Guest(
                snapshot=snapshot,
                instance=instance,
                io_intensive=io_intensive,
                nic_weight=weight,
                stay=project(snapshot, instance, weight),
                fixed=_UNTOUCHABLE.get(instance.kind, host_fixed or held),
                pages_fixed="its memory cannot move while it runs" if pinned else host_pages_fixed,
                recent_moves=history.recent_moves.get(instance.uuid, 0),
                cooling=instance.uuid in history.cooling,
                io_weight=worth.io_weight(instance, io_intensive and settings.live),
            )
        )
    return guests
