"""A simulated compute host, which stands in for the kernel and libvirt under a real agent.

Its kernel starts a guest on one node and leaves it there unless its cpuset says otherwise. A real
kernel also balances load, and with NUMA balancing on it pulls memory toward the vCPUs.
"""

import dataclasses
import itertools
import uuid
from collections.abc import Mapping, Sequence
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

    seconds = 0.0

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
        self._pids = itertools.count(1000, 1000)
        self.tree.write_hardware(self.cpus, hardware.distance, hardware.nics)
        self.tree.write("var/lib/nova/compute_id", self.compute_uuid)
        self._write_memory()
        self.run(0)

    def boot(
        self, xml: str, cpu_demand: float, packets_per_s: float = 0, node: int | None = None
    ) -> SimulatedGuest:
        """Start a guest with its threads and RAM on one node, by default the least loaded."""
        if node is None:
            node = min(range(len(self.cpus)), key=self.load)
        pid = next(self._pids)
        domain = dataclasses.replace(parse_domain(xml), run_id=pid)
        guest = SimulatedGuest(
            domain=domain,
            pid=pid,
            cpu_demand=cpu_demand,
            packets_per_s=packets_per_s,
            vcpu_on=list(itertools.islice(itertools.cycle(self.cpus[node]), domain.vcpus)),
            huge_page_on=[node] * (domain.memory_mib // HUGE_PAGE_MIB),
        )
        self.guests[guest.pid] = guest
        self.tree.add_guest(guest)
        self._write_memory()
        self._write_packets()
        return guest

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
            allowed = self.tree.cpuset(guest)
            if allowed and not allowed.issuperset(guest.vcpu_on):
                # One CPU from each node in turn, so that a wide guest spreads evenly.
                order = sorted(allowed, key=lambda cpu: (cpu % self.hardware.cpus_per_node, cpu))
                guest.vcpu_on = list(itertools.islice(itertools.cycle(order), len(guest.vcpu_on)))
            guest.cpu_s += guest.cpu_demand * elapsed_s
            guest.packets += guest.packets_per_s * elapsed_s
            guest.requests += guest.requests_per_s * elapsed_s
            self.tree.write_counters(guest)
        for n, cpus in enumerate(self.cpus):
            busy_s = self.load(n) * elapsed_s
            for cpu in cpus:
                self._busy_s[cpu] += busy_s
        self._write_packets()
        self.tree.write_cpu_time(self._busy_s, self._counted_until)

    def load(self, node: int) -> float:
        """Return the share of a node's CPU time that its guests take."""
        demand = sum(
            guest.cpu_demand / len(guest.vcpu_on)
            for guest in self.guests.values()
            for cpu in guest.vcpu_on
            if cpu in self.cpus[node]
        )
        return min(1.0, demand / self.hardware.cpus_per_node)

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

    def _write_packets(self) -> None:
        guests = self.guests.values()
        self.tree.write_packets({name: g.packets for g in guests for name in g.domain.interfaces})

    def _write_memory(self) -> None:
        total_mib = self.hardware.mib_per_node
        for n in range(len(self.cpus)):
            pages = sum(guest.huge_page_on.count(n) for guest in self.guests.values())
            self.tree.write_memory(n, total_mib, total_mib - pages * HUGE_PAGE_MIB)
