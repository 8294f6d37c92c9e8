"""Keeping each NIC's interrupts on its node, and those of a guest's devices on the guest's."""

import collections
import logging
import threading
from collections.abc import Iterator

from vnuioa_agent.clock import Clock
from vnuioa_agent.enforce.gate import Gate, Stance
from vnuioa_agent.enforce.host_state import HostState, Seen
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.host.vectors import Vectors, function_vectors, nic_vectors
from vnuioa_agent.model.errors import Error
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.idlist import format_ids
from vnuioa_agent.model.snapshot import Kind
from vnuioa_agent.outage import Outage
from vnuioa_agent.privsep.interrupts import InterruptControl
from vnuioa_agent.state.switches import INTERRUPTS

LOG = logging.getLogger(__name__)

_Vector = tuple[int, str]


class Steerer:
    """A vector that is served on the right node is left to whoever put it there."""

    def __init__(
        self,
        host: HostState,
        gate: Gate,
        machine: Machine,
        clock: Clock,
        control: InterruptControl,
        enabled: bool,
    ) -> None:
        self._host, self._gate, self._machine, self._clock = host, gate, machine, clock
        self.control, self.enabled = control, enabled
        self._steered: set[int] | None = None
        self._left_alone: set[_Vector] = set()
        self._lock = threading.Lock()
        self._outage = Outage(LOG, "Steering interrupts", "trying again")

    def run(self) -> None:
        """Steer what is due or, if the agent may not, undo all. A pause changes nothing."""
        with self._lock:
            try:
                if self._steered is None:
                    self._steered = set(self.control.steered())
                must_not = self._clock.stopping.is_set() or self._gate.stance is Stance.OBSERVE
                if must_not or not self.enabled or self._gate.switches.is_kept_out(INTERRUPTS):
                    self._left_alone.clear()
                    self._apply({})
                elif self._host.seen and not self._gate.why_halted():
                    self._apply(self._wanted(self._host.seen, self._steered))
            except (Error, OSError) as error:
                self._steered = None
                self._outage.failed(error)
            else:
                self._outage.worked()

    def _apply(self, wanted: dict[_Vector, list[int]]) -> None:
        if not (wanted or self._steered):
            return
        refused = self.control.steer([(*vector, cpus) for vector, cpus in wanted.items()])
        before, self._steered = self._steered or set(), set(self.control.steered())
        if new := self._steered - before:
            LOG.info("Steered the interrupts %s", format_ids(new))
        if ended := before - self._steered - refused.keys():
            LOG.info("No longer steering the interrupts %s", format_ids(ended))
        by_cause = collections.defaultdict(list)
        for number, address in wanted:
            if number in refused:
                self._left_alone.add((number, address))
                by_cause[address, refused[number]].append(number)
        for (address, cause), numbers in by_cause.items():
            LOG.warning("Leaving the interrupts %s of %s: %s", format_ids(numbers), address, cause)

    def _wanted(self, seen: Seen, steered: set[int]) -> dict[_Vector, list[int]]:
        sample, wanted, present = seen.sample, {}, set[_Vector]()
        topology, pinned = sample.topology, (d.claim.pinned_cpus for d in sample.domains.values())
        taken = topology.polled_cpus.union(sample.nova.cpus.dedicated, *pinned)
        for vectors, nodes in self._devices(seen):
            near = frozenset(cpu for n in nodes for cpu in topology.nodes[n].cpus)
            present.update((number, vectors.address) for number in vectors.cpus)
            for number in (
                {*vectors.away_from(near), *(steered & vectors.cpus.keys())} if near else ()
            ):
                wanted[number, vectors.address] = sorted(near - taken)
        self._left_alone &= present
        return {vector: cpus for vector, cpus in wanted.items() if vector not in self._left_alone}

    def _devices(self, seen: Seen) -> Iterator[tuple[Vectors, Nodes]]:
        wiring = seen.sample.traffic.wiring
        root, latest = self._machine.root, seen.tracker.latest
        for nic in wiring.guest_nics():
            if nic.node is not None:
                yield nic_vectors(root, nic.name), (nic.node,)
        for uuid, instance in latest.instances.items():
            addresses = [
                c.name for c in wiring.channels.get(uuid, ()) if c.name in wiring.functions
            ]
            if not addresses or instance.kind is Kind.FOREIGN or instance.realtime:
                continue
            is_listed_out = self._machine.scope.is_listed_out(seen.sample.domains[uuid])
            if not (is_listed_out or self._gate.switches.is_kept_out(uuid)):
                yield from ((function_vectors(root, a), latest.homes[uuid]) for a in addresses)
