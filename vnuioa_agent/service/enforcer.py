"""Enforce mode: turning plans into moves, at a safe pace."""

import dataclasses
import logging
from collections.abc import Callable, Iterable

from vnuioa_agent.applier.applier import Applier
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.model.errors import one_line
from vnuioa_agent.model.move import MoveResult, Status
from vnuioa_agent.model.plan import Decision, Plan
from vnuioa_agent.model.room import Room
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Snapshot
from vnuioa_agent.model.topology import Topology
from vnuioa_agent.sampler.host import Sample
from vnuioa_agent.service.pacing import Pacer, next_changes

LOG = logging.getLogger(__name__)


@dataclasses.dataclass
class Enforcer:
    """Paces an applier, and passes on how each move ended."""

    applier: Applier
    pacer: Pacer
    settings: Settings
    on_result: Callable[[MoveResult], None]

    def held(self, sample: Sample) -> dict[str, str]:
        """Return the guests that may not move now, with why."""
        return {
            **dict.fromkeys(self.pacer.resting(), "it is resting after a move"),
            **dict.fromkeys(self.applier.copying(), "its memory is being copied"),
            **dict.fromkeys(sample.unconfinable, "it has no cgroup v2 cpuset"),
        }

    def less_copies(self, snapshot: Snapshot) -> Snapshot:
        """Return the snapshot without the free memory that unfinished copies are about to take."""
        copies = self.applier.copying().values()
        nodes = {
            n: dataclasses.replace(
                node, free_mib=max(0, node.free_mib - sum(copy.get(n, 0) for copy in copies))
            )
            for n, node in snapshot.nodes.items()
        }
        return dataclasses.replace(snapshot, nodes=nodes)

    def enforce(self, sample: Sample, plan: Plan, copy_deadline: float) -> None:
        """Start the changes that are due, most urgent first, and copy until the deadline."""
        room = Room.of(sample.snapshot, self.settings)

        def urgency(decision: Decision) -> tuple[bool, float]:
            outcome = decision.outcome
            relieves = any(
                added < 0 and room.load[n] > self.settings.overload
                for n, added in outcome.added_load.items()
            )
            gain = outcome.locality.score - decision.before.score
            return relieves, gain * decision.instance.cpu_demand

        waiting = sorted(self.pacer.settled(plan), key=urgency, reverse=True)
        moves_left = self.pacer.max_moves
        while changes := next_changes(waiting, room, moves_left):
            for decision in changes:
                waiting.remove(decision)
                self.pacer.rest(decision.instance.uuid)
                if not self.applier.start(decision, sample.topology, sample.floating_cpus):
                    break  # The rest of a swap has lost its room.
                room.add(decision.outcome)
                moves_left -= 1
        self.applier.copy_until(copy_deadline, sample.promised_mib)
        self._pass_on_results()

    def stop(self, domains: Iterable[Domain], topology: Topology) -> None:
        """Let every guest out: with no agent, nothing would relieve a confined guest's node."""
        self.applier.cancel_copies("the agent is stopping")
        self._pass_on_results()
        for domain in self.applier.release(domains, topology):
            LOG.info("%s: released, as the agent is stopping", _name(domain.name, domain.uuid))

    def _pass_on_results(self) -> None:
        for result in self.applier.take_results():
            instance = result.decision.instance
            self.pacer.rest(instance.uuid)
            level = logging.INFO if result.status is Status.DONE else logging.WARNING
            LOG.log(level, "%s: %s", _name(instance.name, instance.uuid), result)
            self.on_result(result)


def _name(name: str, uuid: str) -> str:
    return f"{one_line(name)} ({uuid})"
