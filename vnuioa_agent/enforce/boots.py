"""Leasing a guest as it starts, so that its RAM is never on the wrong node.

This only watches libvirt, and nothing in a boot waits for it.
"""

import collections
import logging
import threading
from collections.abc import Callable

from vnuioa_agent.decide import boots
from vnuioa_agent.decide.account import STRAY_SHARE, Account
from vnuioa_agent.enforce.gate import Gate
from vnuioa_agent.enforce.host_state import HostState, Seen
from vnuioa_agent.enforce.leases import Attempt, Leases, NotStarted, Request, cause_of
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.host.process import GONE
from vnuioa_agent.model.affinity import shares
from vnuioa_agent.model.errors import Error, Refused, Unavailable, one_line
from vnuioa_agent.model.flavor import Workload
from vnuioa_agent.model.move import MoveResult, Status, Trigger
from vnuioa_agent.model.plan import Action, Decision
from vnuioa_agent.model.snapshot import Instance, Kind
from vnuioa_agent.sampler.devices import pci_io_devices
from vnuioa_agent.state.entry import Entry

LOG = logging.getLogger(__name__)

# Nova starts a domain as soon as it has defined it, unless the guest is to stay stopped.
_START_WAIT_S = 60
# QEMU's own start-up touches up to this much, so that alone does not lose the race.
_START_UP_MIB = 64


class BootPlacer:
    """Places each starting guest on the thread that tells of it."""

    def __init__(
        self,
        host: HostState,
        leases: Leases,
        gate: Gate,
        machine: Machine,
        on_result: Callable[[MoveResult], None],
    ) -> None:
        self._host, self._leases, self._gate = host, leases, gate
        self._machine, self._on_result = machine, on_result
        self._changed = threading.Condition()
        self._starting: set[str] = set()
        self._defined: set[str] = set()

    def starting(self, name: str, started: bool) -> None:
        """Place a domain that has been defined, or has started without that, as on a migration."""
        with self._changed:
            if started and name in self._defined:
                self._defined.remove(name)
                return
            if name in self._starting:
                return
            self._starting.add(name)
            if not started:
                self._defined.add(name)
        dealt_with = False
        try:
            dealt_with = self._place(name, started)
        except GONE:
            LOG.debug("%s has no definition that we can read yet", one_line(name))
        except (Error, OSError) as error:
            LOG.warning("%s was not placed as it started: %s", one_line(name), one_line(error))
            dealt_with = True
        finally:
            with self._changed:
                if not dealt_with:
                    self._defined.discard(name)
                self._starting.remove(name)
                self._changed.notify_all()

    def wait_until_idle(self, timeout_s: float) -> None:
        """Once the agent is stopping, wait until no guest can still be confined."""
        with self._changed:
            self._changed.wait_for(lambda: not self._starting, timeout_s)

    def _place(self, name: str, started: bool) -> bool:
        """Return false if it is worth trying again once the guest has started."""
        machine = self._machine
        if self._gate.why_halted() or not (seen := self._host.seen):
            return False
        domain = machine.scope.apply(machine.protected.domain(name))
        if self._gate.why_halted(domain.uuid) or not domain.kind.movable:
            return False
        if started and domain.kind is Kind.FLOATING:
            # libvirt tells of a resume only once the memory is back. A plan can still move that.
            resident_mib = sum(machine.protected.resident_mib(name).values())
            if _loses_the_race(resident_mib, domain.memory_mib):
                LOG.info("%s starts unconfined: its memory is there already", one_line(name))
                return True
        cpus = {n: len(seen.limits.usable_cpus(domain, (n,))) for n in seen.sample.snapshot.nodes}
        if not any(cpus.values()):
            raise Refused("none of its CPUs is a shared one")
        nic_nodes = [nic.node for nic in seen.sample.nics]
        instance = self._expected(domain, seen, cpus, nic_nodes)
        others = set(machine.protected.running_names()) - {name}
        began, decisions = self._host.now(), []

        def choose(account: Account) -> Request | None:
            decisions.append(decision := boots.place(account, instance, cpus, nic_nodes))
            if decision.outcome.action is not Action.MOVE:
                return None
            before, after = account.record(instance), boots.starting(account, decision)
            entry = Entry.of(decision, Trigger.BOOT)
            chosen = seen.limits.cpus_for(domain, decision.outcome.cpu_nodes)
            return Request(before, after, entry, lambda: chosen)

        def keep_waiting() -> bool:
            return not self._gate.why_halted() and self._host.now() <= began + _START_WAIT_S

        while not (attempt := self._leases.take(choose, others, keep_waiting)):
            if decisions[-1].outcome.action is not Action.MOVE:
                LOG.info("%s starts unconfined: %s", one_line(name), decisions[-1].reason)
                return True
        status, detail = self._judge(attempt, decisions[-1])
        if status is not Status.DONE:
            self._leases.release(attempt.record, detail, change=lambda r: r.but(claim=None))
        duration_s = self._host.now() - began
        self._leases.journal.end(attempt.number, status, detail, 0, duration_s)
        if isinstance(attempt.error, NotStarted):
            return False
        self._on_result(MoveResult(decisions[-1], status, duration_s, 0, detail, Trigger.BOOT))
        return True

    def _expected(
        self, domain: Domain, seen: Seen, cpus: dict[int, int], nic_nodes: list[int]
    ) -> Instance:
        """Return the guest as it is expected to be, since nothing has been measured of it."""
        own = [d.node for _, d in pci_io_devices(self._machine, seen.sample.topology, domain)]
        # Its virtual ports are not wired yet, so they are taken to use the NICs that others do.
        devices = [node for node in own if node is not None] if own else nic_nodes
        assume_io = domain.workload is Workload.AUTO and bool(own)
        return Instance(
            uuid=domain.uuid,
            name=domain.name,
            display_name=domain.display_name,
            kind=domain.kind,
            workload=Workload.IO if assume_io else domain.workload,
            vcpus=domain.vcpus,
            cpu_demand=domain.vcpus * self._host.options.demand_per_vcpu,
            memory_mib=domain.memory_mib,
            io_per_s=0,
            run_share=shares(cpus),
            resident_mib={},
            device_share=shares(collections.Counter(devices)),
        )

    def _judge(self, attempt: Attempt, decision: Decision) -> tuple[Status, str]:
        """Find out whether the lease came before QEMU touched the guest's RAM."""
        try:
            if attempt.error:
                raise attempt.error
            resident = self._machine.protected.resident_mib(attempt.record.name)
        except Exception as error:
            skipped = isinstance(error, Refused | Unavailable)
            return Status.SKIPPED if skipped else Status.FAILED, cause_of(error)
        stray_mib = sum(mib for n, mib in resident.items() if n not in decision.outcome.added_mib)
        if not _loses_the_race(stray_mib, decision.instance.memory_mib):
            return Status.DONE, ""
        return (
            Status.REVERTED,
            f"the race with QEMU was lost, and {stray_mib:.0f} MiB are on other nodes",
        )


def _loses_the_race(mib: float, memory_mib: float) -> bool:
    return mib > max(_START_UP_MIB, STRAY_SHARE * memory_mib)
