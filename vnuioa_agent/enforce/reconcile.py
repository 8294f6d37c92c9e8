"""Keeping the records true to the host: to the cgroups, Nova's CPU sets and the options."""

import dataclasses
from collections.abc import Mapping

from vnuioa_agent.decide.budget import threads_of
from vnuioa_agent.enforce.gate import BY_OPERATOR, Gate, Stance
from vnuioa_agent.enforce.host_state import Seen
from vnuioa_agent.enforce.leases import Leases
from vnuioa_agent.model.move import Status, Trigger
from vnuioa_agent.model.record import Record, State
from vnuioa_agent.model.snapshot import Instance, Kind


def recover(leases: Leases) -> None:
    """End what the last agent left half done. A copy goes back to the queue."""
    for record in leases.journal.records.all.values():
        if record.lease and record.state is State.LEASED:
            continue
        move = record.move
        if move and move.trigger is Trigger.PLAN:
            move = dataclasses.replace(move, trigger=Trigger.RECOVERY)
        leases.replace(record, record.but(move=move).released("the last agent ended"))
    for number in leases.journal.unfinished:
        leases.journal.end(number, Status.INTERRUPTED, "the agent ended")


def reconcile(
    leases: Leases, gate: Gate, seen: Seen, sampled: Mapping[str, Record], adopt_all: bool
) -> None:
    """Check the records as they were when the sample began. One that has changed since is left.

    An agent that may enforce answers for every confined guest that it could have moved. With
    `adopt_all`, as when the journal was lost, it answers for all of Nova's.
    """
    instances, domains = seen.tracker.latest.instances, seen.sample.domains
    kept_out = gate.switches.kept_out()
    for uuid in {*sampled, *(uuid for uuid, i in instances.items() if i.confined_to)}:
        instance = instances.get(uuid)
        record = sampled.get(uuid) or Record(uuid, instances[uuid].name)
        if record.state in (State.STARTING, State.RELEASING):
            continue
        if uuid not in domains:
            _forget(leases, record)
            continue
        if instance and instance.confined_to and not record.lease:
            ours = gate.enforce and instance.kind.movable
            if ours or (adopt_all and domains[uuid].managed_by_nova):
                record = _adopted(leases, record)
        if record.lease and instance and not record.lease.nodes:
            threads = threads_of(instance)
            lease = dataclasses.replace(record.lease, nodes=instance.confined_to, threads=threads)
            if not leases.journal.records.replace(record, record := record.but(lease=lease)):
                continue
        if record.lease or record.move:
            reason = BY_OPERATOR if uuid in kept_out else _fault(gate, seen, record, instance)
            if reason:
                leases.replace(record, record.without_move(reason), Trigger.UPKEEP)


def _forget(leases: Leases, record: Record) -> None:
    """It has ended, as far as we know. If it has not, it must not stay confined unseen."""
    if record.lease or record.move:
        leases.replace(record, record.without_move("it is gone"))
    elif not (record.claim and record.claim.until > leases.journal.now()):  # It may be rebooting.
        leases.journal.records.replace(record, None)


def _adopted(leases: Leases, record: Record) -> Record:
    free = record.without_move(record.reason)
    if leases.replace(record, free) and leases.journal.records.replace(free, free.found_confined()):
        return free.found_confined()
    return record


def _fault(gate: Gate, seen: Seen, record: Record, instance: Instance | None) -> str | None:
    """Return why a guest cannot keep its lease or its move, if so."""
    if gate.stance is Stance.OBSERVE and not record.moves_by_hand:
        return "the agent only observes"
    if instance is None:
        return None if record.state is State.BOOTING else "it cannot be measured"
    if not instance.kind.movable:
        return "it is opted out" if instance.kind is Kind.FOREIGN else "it has been pinned"
    if record.lease:
        domain = seen.sample.domains[record.uuid]
        usable = seen.limits.usable_cpus(domain, record.lease.nodes, record.lease.caches)
        if usable != seen.sample.written_cpus[record.uuid] or len(usable) < domain.vcpus:
            return "the CPUs that it may use have changed"
    return None
