"""Keeping each confinement true to the host: to Nova's CPU sets, the options and the journal."""

import dataclasses
import logging
from collections.abc import Collection

from vnuioa_agent.applier.applier import Applier
from vnuioa_agent.applier.pins import Pins
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.model.errors import Error, one_line
from vnuioa_agent.model.move import Status, Trigger
from vnuioa_agent.model.plan import Action, Decision
from vnuioa_agent.model.snapshot import Instance, Kind
from vnuioa_agent.sampler.host import Sample
from vnuioa_agent.service.gate import Gate, Stance
from vnuioa_agent.service.remedies import Remedies
from vnuioa_agent.state.entry import Entry
from vnuioa_agent.state.switches import Switches

LOG = logging.getLogger(__name__)

_BY_OPERATOR = "the operator released it"


@dataclasses.dataclass
class Upkeep:
    """The cgroups say which guests are confined, and the journal which of those are ours."""

    applier: Applier
    pins: Pins
    gate: Gate
    switches: Switches

    def __post_init__(self) -> None:
        journal = self.pins.journal
        self._unfinished = {n: e for n, e in journal.found.items() if e.status is None}
        self._rebuild = journal.lost
        self._stuck: set[str] = set()

    def run(self, sample: Sample, remedies: Remedies, unsampled: Collection[str]) -> set[str]:
        """Check each confined guest, but for the domains named. Return the UUIDs of any changed.

        The sample's list of domains must be libvirt's own, if an old one.
        """
        instances = {i.uuid: i for i in sample.snapshot.instances if i.name not in unsampled}
        self._adopt(sample, instances.values())
        changed = self._recover(instances, remedies) if self._unfinished else set()
        kept_out = self.switches.kept_out()
        for uuid, name in self.pins.journal.confined().items():
            if name in unsampled or uuid in changed:
                continue
            if uuid not in sample.domains:
                # It has ended, as far as we know. If it has not, it must not stay confined unseen.
                self.let_out(uuid, name, None)
            elif instance := instances.get(uuid):
                domain, written = sample.domains[uuid], sample.written_cpus[uuid]
                reason = _BY_OPERATOR if uuid in kept_out else self._why_not_confined(instance)
                if reason:
                    self.let_out(uuid, name, reason)
                    changed.add(uuid)
                elif self._refit(domain, instance, written, remedies):
                    changed.add(uuid)
        return changed

    def release(self, decision: Decision) -> None:
        """Carry out a release that is asked for in each cycle. A failure is reported only once."""
        instance = decision.instance
        if instance.uuid in self._stuck or not self.applier.start(decision, Trigger.UPKEEP):
            self.let_out(instance.uuid, instance.name, decision.reason)

    def let_out(self, uuid: str, name: str, reason: str | None) -> None:
        """Release a guest. Given a reason, this is logged and journalled."""
        self.applier.cancel(uuid, reason or "it is gone")
        try:
            if reason is None:
                self.pins.release(uuid, name)
            elif self.pins.let_out(Entry(uuid, name, Trigger.UPKEEP, Action.RELEASE, reason)):
                LOG.info("%s (%s): released, as %s", one_line(name), uuid, reason)
            self._stuck.discard(uuid)
        except (Error, OSError) as error:
            if uuid not in self._stuck:
                LOG.warning("%s (%s) cannot be released: %s", one_line(name), uuid, one_line(error))
            self._stuck.add(uuid)

    def _adopt(self, sample: Sample, instances: Collection[Instance]) -> None:
        """An agent that may enforce answers for every confined guest that it could have moved."""
        if not (self.gate.enforce or self._rebuild):
            return
        known = self.pins.journal.confined()
        if found := {
            i.uuid: i.name
            for i in instances
            if i.confined_to and i.uuid not in known
            if i.kind.movable or (self._rebuild and sample.domains[i.uuid].managed_by_nova)
        }:
            self.pins.journal.note_confined(found)
        self._rebuild = False

    def _recover(self, instances: dict[str, Instance], remedies: Remedies) -> set[str]:
        """Take up the moves that the last agent did not live to finish."""
        resumed = set()
        unfinished, self._unfinished = self._unfinished, {}
        for number, entry in unfinished.items():
            if instance := instances.get(entry.uuid):
                cpus = entry.cpu_nodes if entry.action is Action.MOVE else ()
                memory = entry.memory_nodes if remedies.pages_may_move(instance) else ()
                # A move whose re-pin never happened has changed nothing. A release is always safe.
                begun = not cpus or instance.confined_to == cpus
                ours = self.gate.stance is not Stance.OBSERVE and instance.kind.movable
                if begun and ours and set(memory) <= remedies.snapshot.nodes.keys():
                    decision = remedies.decide(instance, entry.reason, cpus, memory)
                    if not self.applier.start(decision, Trigger.RECOVERY, entry):
                        self.let_out(entry.uuid, entry.name, "its move could not be finished")
                    resumed.add(entry.uuid)
            # Only now, so that the move is on record if this agent is killed too.
            self.pins.journal.end(number, Status.INTERRUPTED, "the agent ended")
        return resumed

    def _why_not_confined(self, instance: Instance) -> str | None:
        if self.gate.stance is Stance.OBSERVE:
            return "the agent only observes"
        if not instance.kind.movable:
            return "it is opted out" if instance.kind is Kind.FOREIGN else "it has been pinned"
        return None if instance.confined_to else "it is not held to any node"

    def _refit(
        self, domain: Domain, instance: Instance, written: frozenset[int], remedies: Remedies
    ) -> bool:
        """Follow a change to the shared CPUs, to those online, or to the guest's vCPUs."""
        usable = self.applier.ground.usable_cpus(domain, instance.confined_to)
        if usable == written and len(usable) >= domain.vcpus:
            return False
        reason = "the CPUs that it may use have changed"
        decision = remedies.decide(instance, reason, instance.confined_to)
        if not self.applier.start(decision, Trigger.UPKEEP):
            self.let_out(instance.uuid, instance.name, reason)
        return True
