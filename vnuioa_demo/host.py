"""A simulated compute host, which stands in for the kernel and libvirt under a real agent.

Its kernel starts a guest on one node and leaves it there until its cpuset changes. A real kernel
also balances load all the time, and with NUMA balancing on it pulls memory toward the vCPUs.
"""

import dataclasses
import itertools
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from vnuioa_agent.clock import Clock
from vnuioa_agent.host.domain import Domain, parse_domain
from vnuioa_agent.host.hypervisor import Counters
from vnuioa_agent.model.errors import Refused
from vnuioa_demo.guest import HUGE_PAGE_MIB, SimulatedGuest
from vnuioa_demo.tree import Tree

TWO_SOCKETS = ((10, 21), (21, 10))
FOUR_SOCKET_RING = ((10, 21, 31, 21), (21, 10, 21, 31), (31, 21, 10, 21), (21, 31, 21, 10))


@dataclasses.dataclass(frozen=True)
class Hardware:
    """Equal nodes, and the node of each NIC."""

    distance: Sequence[Sequence[int]] = TWO_SOCKETS
    cpus_per_node: int = 16
    mib_per_node: int = 65536
    nics: Mapping[str, int] = dataclasses.field(default_factory=lambda: {"eth0": 0})


class SimulatedClock(Clock):
    """Time that passes only when someone sleeps."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds = 0.0
        self._began = time.time()

    def epoch_s(self) -> float:
        """Return the simulated time of day."""
        return self._began + self.seconds

    def now(self) -> float:
        """Return the simulated time."""
        return self.seconds

    def sleep(self, seconds: float) -> None:
        """Let time pass, at once."""
        self.seconds += seconds


class SimulatedHost:
    """A directory tree that changes as a host's would. It is also a Hypervisor and a PageMover."""

    def __init__(self, root: Path, name: str, hardware: Hardware) -> None:
        self.name = name
        self.compute_uuid = str(uuid.uuid5(uuid.NAMESPACE_DNS, name))
        self.hardware = hardware
        self.tree = Tree(root)
        self.clock = SimulatedClock()
        self.guests: dict[int, SimulatedGuest] = {}
        size = hardware.cpus_per_node
        self.cpus = [range(n * size, (n + 1) * size) for n in range(len(hardware.distance))]
        self._busy_s = [0.0] * size * len(self.cpus)
        self._counted_until = 0.0
        self._balancing = False
        self._start_listener: Callable[[str, bool], None] = lambda name, started: None
        self._pids = itertools.count(1000, 1000)
        self.tree.write_hardware(self.cpus, hardware.distance, hardware.nics)
        self.tree.write("var/lib/nova/compute_id", self.compute_uuid)
        self._write_memory()
        self.run(0)

    def boot(
        self, xml: str, cpu_demand: float, packets_per_s: float = 0, node: int | None = None
    ) -> SimulatedGuest:
        """Start a guest, as Nova does. Given a node, it starts there before any agent can act."""
        pid = next(self._pids)
        domain = dataclasses.replace(parse_domain(xml), run_id=pid)
        home = min(range(len(self.cpus)), key=self.load) if node is None else node
        vcpu_on = list(itertools.islice(itertools.cycle(self.cpus[home]), domain.vcpus))
        guest = SimulatedGuest(domain, pid, cpu_demand, packets_per_s, vcpu_on, huge_page_on=[])
        self.tree.write_definition(domain.name, xml)
        self.tree.write_status(guest, xml)
        self.tree.add_guest(guest)
        self.guests[guest.pid] = guest
        if node is None:
            self._start_listener(domain.name, False)
            self._follow_cpuset(guest)
        homes = itertools.cycle(self.nodes_of(guest))
        guest.huge_page_on = list(itertools.islice(homes, domain.memory_mib // HUGE_PAGE_MIB))
        self.tree.write_residence(guest)
        self._write_memory()
        self._write_packets()
        if node is None:
            self._start_listener(domain.name, True)
        return guest

    def turn_on_balancing(self) -> None:
        """Have threads stay where they are when a cpuset widens. No pages follow them here."""
        self._balancing = True
        self.tree.write("proc/sys/kernel/numa_balancing", 1)

    def destroy(self, guest: SimulatedGuest) -> None:
        """End a guest."""
        self.tree.remove_guest(self.guests.pop(guest.pid))
        self._write_memory()

    def run(self, seconds: float) -> None:
        """Let time pass, with each guest's threads inside its cpuset."""
        self.clock.sleep(seconds)
        elapsed_s = self.clock.now() - self._counted_until
        self._counted_until = self.clock.now()
        for guest in self.guests.values():
            self._follow_cpuset(guest)
        demand = [self._demand(n) for n in range(len(self.cpus))]
        for guest in self.guests.values():
            busiest = max(demand[n] for n in self.nodes_of(guest))
            # Those that want more CPUs than there are take turns.
            queued = guest.cpu_demand / len(guest.vcpu_on) * (1 - 1 / max(1, busiest))
            guest.wait_s += (queued + guest.other_wait) * elapsed_s
            guest.cpu_s += guest.cpu_demand * elapsed_s
            guest.packets += guest.packets_per_s * elapsed_s
            guest.requests += guest.requests_per_s * elapsed_s
            self.tree.write_counters(guest)
        for n, cpus in enumerate(self.cpus):
            busy_s = min(1.0, demand[n]) * elapsed_s
            for cpu in cpus:
                self._busy_s[cpu] += busy_s
        self._write_packets()
        self.tree.write_cpu_time(self._busy_s, self._counted_until)

    def load(self, node: int) -> float:
        """Return the share of a node's CPU time that its guests take."""
        return min(1.0, self._demand(node))

    def nodes_of(self, guest: SimulatedGuest) -> list[int]:
        """Return the nodes that a guest's vCPUs are on."""
        return sorted({cpu // self.hardware.cpus_per_node for cpu in guest.vcpu_on})

    def domains(self) -> list[Domain]:
        """Return every guest's domain."""
        return [guest.domain for guest in self.guests.values()]

    def counters(self) -> dict[str, Counters]:
        """Return each guest's block requests."""
        return {
            guest.domain.uuid: Counters({d.target: int(guest.requests) for d in guest.domain.disks})
            for guest in self.guests.values()
        }

    def idle_domain(self, uuid: str) -> Domain:
        """Return one guest's domain."""
        for domain in self.domains():
            if domain.uuid == uuid:
                return domain
        raise Refused("it is gone")

    def on_start(self, listener: Callable[[str, bool], None]) -> None:
        """Tell one agent of starting guests. It always wins its race here."""
        self._start_listener = listener

    def locate(self, pid: int, addresses: Sequence[int]) -> Sequence[int]:
        """Return each page's node."""
        guest = self.guests[pid]
        return [guest.huge_page_on[guest.huge_page_at(address)] for address in addresses]

    def move(self, pid: int, addresses: Sequence[int], node: int) -> None:
        """Move the huge pages that hold these addresses."""
        guest = self.guests[pid]
        for index in set(map(guest.huge_page_at, addresses)):
            guest.huge_page_on[index] = node
        self.tree.write_residence(guest)
        self._write_memory()

    def _demand(self, node: int) -> float:
        cpus = self.cpus[node]
        guests = self.guests.values()
        wanted = sum(g.cpu_demand / len(g.vcpu_on) for g in guests for c in g.vcpu_on if c in cpus)
        return wanted / len(cpus)

    def _follow_cpuset(self, guest: SimulatedGuest) -> None:
        """Spread a guest's threads evenly over a new cpuset's nodes, the least loaded first."""
        allowed = self.tree.cpuset(guest)
        if self._balancing and allowed and allowed >= set(guest.vcpu_on):
            guest.cpuset = allowed
        elif allowed and allowed != guest.cpuset:
            size, vcpus = self.hardware.cpus_per_node, len(guest.vcpu_on)
            guest.cpuset, guest.vcpu_on = allowed, []
            load = [self._demand(n) for n in range(len(self.cpus))]
            order = sorted(allowed, key=lambda cpu: (cpu % size, load[cpu // size], cpu))
            guest.vcpu_on = list(itertools.islice(itertools.cycle(order), vcpus))

    def _write_packets(self) -> None:
        guests = self.guests.values()
        self.tree.write_packets({name: g.packets for g in guests for name in g.domain.interfaces})

    def _write_memory(self) -> None:
        total_mib = self.hardware.mib_per_node
        for n in range(len(self.cpus)):
            pages = sum(guest.huge_page_on.count(n) for guest in self.guests.values())
            self.tree.write_memory(n, total_mib, total_mib - pages * HUGE_PAGE_MIB)
