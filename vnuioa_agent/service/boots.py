"""Confining a guest as it starts, so that its RAM is never on the wrong node.

This only watches libvirt, and nothing in a boot waits for it.
"""

import collections
import dataclasses
import logging
import threading
from collections.abc import Iterable

from vnuioa_agent.applier.ground import Ground
from vnuioa_agent.applier.pins import Pins, cause_of
from vnuioa_agent.clock import Clock
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.host.process import GONE
from vnuioa_agent.model.affinity import shares
from vnuioa_agent.model.errors import Error, Refused, one_line
from vnuioa_agent.model.flavor import Workload
from vnuioa_agent.model.move import MoveResult, Status, Trigger
from vnuioa_agent.model.plan import Action, Decision
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Instance
from vnuioa_agent.policies import arrival
from vnuioa_agent.sampler.devices import pci_io_devices
from vnuioa_agent.service.arrivals import Arrivals
from vnuioa_agent.service.gate import Gate
from vnuioa_agent.service.outlook import Outlook
from vnuioa_agent.state.entry import Entry
from vnuioa_agent.state.switches import Switches

LOG = logging.getLogger(__name__)

# Nova starts a domain as soon as it has defined it, unless the guest is to stay stopped.
_START_WAIT_S = 60
_WAIT_SLICE_S = 0.25
# A guest may be rebooted before any sample has seen it, so its place is remembered for this long.
_REMEMBERED_S = 120
# The race is lost if this much is already elsewhere. QEMU's own start-up takes some of it.
_LOST_SHARE, _LOST_MIB = 0.05, 64


@dataclasses.dataclass
class Boots:
    """Places each starting guest on the thread that tells of it. The cycle sets `outlook`."""

    machine: Machine
    pins: Pins
    gate: Gate
    switches: Switches
    arrivals: Arrivals
    clock: Clock
    settings: Settings
    demand_per_vcpu: float
    outlook: Outlook | None = None

    def __post_init__(self) -> None:
        self._changed = threading.Condition()
        self._starting: set[str] = set()
        self._ended: set[str] = set()
        self._defined: set[str] = set()
        self._placed: dict[str, tuple[float, Instance]] = {}
        self._results: collections.deque[MoveResult] = collections.deque()

    def starting(self, name: str, started: bool) -> None:
        """Place a domain that has been defined, or has started without that, as on a migration."""
        with self._changed:
            if started and name in self._defined:
                self._defined.remove(name)
                return
            if name in self._starting or self.clock.stopping.is_set():
                return
            self._starting.add(name)
            if not started:
                self._defined.add(name)
        dealt_with = False
        try:
            dealt_with = self._place(name)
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
                self._ended.add(name)
                self._changed.notify_all()

    def take_unsampled(self, running: Iterable[Domain]) -> set[str]:
        """Return the domains that may have been confined after this cycle's sample began."""
        with self._changed:
            names, self._ended = self._starting | self._ended, set()
            self.arrivals.keep_only(names | {domain.name for domain in running})
        return names

    def take_results(self) -> list[MoveResult]:
        """Return the placements that have ended since the last call."""
        return [self._results.popleft() for _ in range(len(self._results))]

    def wait_until_idle(self, timeout_s: float) -> None:
        """Once the agent is stopping, wait until no guest can still be confined."""
        with self._changed:
            self._changed.wait_for(lambda: not self._starting, timeout_s)

    def _place(self, name: str) -> bool:
        """Return false if it is worth trying again once the guest has started."""
        if not ((outlook := self.outlook) and self.gate.allows_moves()):
            return False
        domain = self.machine.scope.apply(self.machine.protected.domain(name))
        if self.switches.is_kept_out(domain.uuid) or not domain.kind.movable:
            return False
        # Under the lock, so that guests that start together count each other.
        with self._changed:
            decision = self._choose(domain, outlook)
            self.arrivals.expect(decision)
        if decision.outcome.action is not Action.MOVE:
            LOG.info("%s starts unconfined: %s", one_line(name), decision.reason)
            return True
        result = None
        try:
            result = self._confine(domain, decision, outlook.ground)
        finally:
            if not result or result.status is not Status.DONE:
                self.arrivals.forget(domain.uuid)
        if result:
            self._results.append(result)
        return result is not None

    def _choose(self, domain: Domain, outlook: Outlook) -> Decision:
        others = {*self.machine.protected.running_names(), *self._starting} - {domain.name}
        self.arrivals.keep_only(others)
        ground, snapshot = outlook.ground, self.arrivals.counted_in(outlook.with_only(others))
        cpus = {n: len(ground.usable_cpus(domain, (n,))) for n in snapshot.nodes}
        if not any(cpus.values()):
            raise Refused("none of its CPUs is a shared one")
        nodes = {n: dataclasses.replace(node, cpus=cpus[n]) for n, node in snapshot.nodes.items()}
        own = [device.node for _, device in pci_io_devices(self.machine, ground.topology, domain)]
        # Its virtual ports are not wired yet, so they are taken to use the NICs that others do.
        devices = [node for node in own if node is not None] if own else outlook.nic_nodes
        assume_io = domain.workload is Workload.AUTO and bool(own)
        instance = Instance(
            uuid=domain.uuid,
            name=domain.name,
            display_name=domain.display_name,
            kind=domain.kind,
            workload=Workload.IO if assume_io else domain.workload,
            vcpus=domain.vcpus,
            cpu_demand=domain.vcpus * self.demand_per_vcpu,
            memory_mib=domain.memory_mib,
            io_per_s=0,
            run_share=shares(cpus),
            resident_mib={},
            device_share=shares(collections.Counter(devices)),
        )
        snapshot = dataclasses.replace(snapshot, nodes=nodes)
        now = self.clock.now()
        self._placed = {k: v for k, v in self._placed.items() if v[0] > now}
        _, placed = self._placed.get(domain.uuid, (0, None))
        last = outlook.trend.last_seen(domain.uuid) or placed
        just_left = last.confined_to if last and last.vcpus == domain.vcpus else ()
        decision = arrival.place(snapshot, instance, outlook.nic_nodes, self.settings, just_left)
        placed = dataclasses.replace(instance, confined_to=decision.outcome.cpu_nodes)
        self._placed[domain.uuid] = now + _REMEMBERED_S, placed
        return decision

    def _confine(self, domain: Domain, decision: Decision, ground: Ground) -> MoveResult | None:
        """Return None if the guest did not start."""
        name, outcome, started = domain.name, decision.outcome, self.clock.now()
        cpus = ground.cpus_for(domain, outcome.cpu_nodes)
        number = self.pins.journal.begin(Entry.of(decision, Trigger.BOOT))
        status, detail = Status.DONE, ""
        try:
            while not self.pins.control.confine_at_start(name, cpus, _WAIT_SLICE_S):
                given_up = self.clock.stopping.is_set() or not self.gate.allows_moves()
                if given_up or self.clock.now() > started + _START_WAIT_S:
                    self.pins.journal.end(number, Status.SKIPPED, "it did not start")
                    return None
            resident = self.machine.protected.resident_mib(name)
            stray_mib = sum(mib for n, mib in resident.items() if n not in outcome.added_mib)
            if stray_mib > max(_LOST_MIB, _LOST_SHARE * domain.memory_mib):
                self.pins.release(domain.uuid, name)
                status = Status.REVERTED
                detail = f"the race with QEMU was lost, and {stray_mib:.0f} MiB are on other nodes"
        except (Error, OSError) as error:
            status = Status.SKIPPED if isinstance(error, Refused) else Status.FAILED
            detail = cause_of(error)
        duration_s = self.clock.now() - started
        self.pins.journal.end(number, status, detail, 0, duration_s)
        return MoveResult(decision, status, duration_s, 0, detail, Trigger.BOOT)
