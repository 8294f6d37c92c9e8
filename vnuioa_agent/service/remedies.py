"""Decisions that no policy makes: they put right what a move has done, under any policy."""

import dataclasses

from vnuioa_agent.model import fit
from vnuioa_agent.model.affinity import shares
from vnuioa_agent.model.plan import Action, Decision, History, is_io_intensive, project
from vnuioa_agent.model.room import Room
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Instance, Kind, Snapshot

# An undo spreads pages evenly, so only on the nodes that held this share of what the fullest did.
_HOME_SHARE = 0.5


@dataclasses.dataclass(frozen=True)
class Remedies:
    """The remedies that are open in one sample."""

    snapshot: Snapshot
    settings: Settings

    def decide(
        self, instance: Instance, reason: str, cpus: fit.Nodes = (), memory: fit.Nodes = ()
    ) -> Decision:
        """Return a move to these nodes or, given none for its vCPUs, a release."""
        io_intensive = is_io_intensive(instance, History(), self.settings)
        weight = self.settings.nic_weight(io_intensive)
        action = Action.MOVE if cpus else Action.RELEASE
        return Decision(
            instance,
            io_intensive,
            project(self.snapshot, instance, weight).locality,
            project(self.snapshot, instance, weight, action, cpus, memory),
            reason,
        )

    def undo(self, instance: Instance, move: Decision, reason: str) -> Decision:
        """Put a guest back as it was before a move or, where there is no room now, release it."""
        before, room = move.instance, Room.of(self.snapshot, self.settings)
        homes: fit.Nodes = ()
        if move.outcome.memory_nodes and self.pages_may_move(instance):
            homes = _homes(before, move.outcome.memory_nodes)
        if all(self.snapshot.nodes[n].cpus for n in before.confined_to):
            back = self.decide(instance, reason, before.confined_to, homes)
            has_cpus = not before.confined_to or room.short_of_cpu(back.outcome) is None
            if has_cpus and room.short_of_memory(back.outcome) is None:
                return back
        return self.decide(instance, reason)

    def more_cpus(self, instance: Instance) -> Decision | None:
        """Give a starved guest the nearest nodes that make up for its wait, if any CPU idles."""
        nodes, wait = self.snapshot.nodes, instance.cpu_wait or 0
        idle = {n: (1 - node.load) * node.cpus for n, node in nodes.items()}
        others = [n for n in nodes if nodes[n].cpus and n not in instance.confined_to]
        if not any(idle[n] >= min(1, nodes[n].cpus / 2) for n in others):
            return None
        reason = f"it waits for a CPU {wait:.0%} of the time, while others idle"
        # The first set is where it is, and the last is a release.
        for wider in list(fit.widenings(nodes, self.snapshot.latency, instance.confined_to))[1:-1]:
            if sum(idle[n] for n in wider if n in others) >= max(1, wait * instance.vcpus):
                return self.decide(instance, reason, wider)
        return self.decide(instance, reason)

    def pages_may_move(self, instance: Instance) -> bool:
        """Return whether this guest's memory may be copied on this host."""
        beside_realtime = any(i.realtime for i in self.snapshot.instances)
        allowed = self.settings.move_pages_beside_realtime or not beside_realtime
        return allowed and instance.kind is Kind.FLOATING


def _homes(before: Instance, went_to: fit.Nodes) -> fit.Nodes:
    """A copy leaves the pages on each home alone, so where they went is one only if most were."""
    held = shares(before.resident_mib)
    were_there = sum(held.get(node, 0) for node in went_to) >= 0.5
    homes = {n: share for n, share in held.items() if were_there or n not in went_to}
    return tuple(n for n in homes if homes[n] >= _HOME_SHARE * max(homes.values()))
