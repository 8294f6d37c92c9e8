"""A simulated compute host, which stands in for the kernel and libvirt under a real agent.

Its kernel shares CPUs fairly within cpusets, spills threads from a full node, and counts the time
that they wait. `kernel` gives its rules, and what it leaves out.
"""

import bisect
import dataclasses
import errno
import itertools
import random
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from vnuioa_agent.clock import Clock
from vnuioa_agent.host.domain import Domain, parse_domain
from vnuioa_agent.host.hypervisor import Counters
from vnuioa_agent.model.errors import Refused
from vnuioa_demo.guest import HUGE_PAGE_MIB, RAM_START, SimulatedGuest
from vnuioa_demo.kernel.cores import Cores
from vnuioa_demo.kernel.limits import limits_of
from vnuioa_demo.kernel.memory import Memory
from vnuioa_demo.kernel.scheduler import Hog, Scheduler
from vnuioa_demo.tree import Tree

TWO_SOCKETS = ((10, 21), (21, 10))
FOUR_SOCKET_RING = ((10, 21, 31, 21), (21, 10, 21, 31), (31, 21, 10, 21), (21, 31, 21, 10))


@dataclasses.dataclass(frozen=True)
class Hardware:
    """Equal nodes, and the node of each NIC.

    A core's threads, and a cache's, are CPUs in a row. With no `cpus_per_cache`, the host tells of
    no caches. `sibling_worth` is the truth, and is not the agent's default on purpose.
    """

    distance: Sequence[Sequence[int]] = TWO_SOCKETS
    cpus_per_node: int = 16
    mib_per_node: int = 65536
    nics: Mapping[str, int] = dataclasses.field(default_factory=lambda: {"eth0": 0})
    threads_per_core: int = 1
    cpus_per_cache: int = 0
    sibling_worth: float = 0.25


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
    """A directory tree that changes as a host's would. It is also a Hypervisor and a PageMover.

    `seed` decides all that its kernel leaves to chance.
    """

    def __init__(self, root: Path, name: str, hardware: Hardware, seed: int = 0) -> None:
        self.name = name
        self.compute_uuid = str(uuid.uuid5(uuid.NAMESPACE_DNS, name))
        self.hardware = hardware
        self.tree = Tree(root)
        self.clock = SimulatedClock()
        self.guests: dict[int, SimulatedGuest] = {}
        size = hardware.cpus_per_node
        self.cpus = [range(n * size, (n + 1) * size) for n in range(len(hardware.distance))]
        self._draw = draw = random.Random(seed)
        self._caches = _runs(len(self.cpus) * size, hardware.cpus_per_cache)
        cores = Cores(hardware.threads_per_core, hardware.sibling_worth)
        self._scheduler = Scheduler(self.cpus, self._caches, cores, draw)
        self._memory = Memory(self.guests.values(), hardware.distance, hardware.mib_per_node, draw)
        self._unwritten_pages: set[int] = set()
        self._counted_until = 0.0
        self._start_listener: Callable[[str, bool], None] = lambda name, started: None
        self._pids = itertools.count(1000, 1000)
        self.tree.write_hardware(self.cpus, hardware.distance, hardware.nics)
        if cores.threads > 1:
            self.tree.write_cores(_runs(len(self.cpus) * size, cores.threads))
        self.tree.write_caches(self._caches)
        self.tree.write("var/lib/nova/compute_id", self.compute_uuid)
        self._write_memory()
        self.run(0)

    def boot(
        self,
        xml: str,
        cpu_demand: float,
        packets_per_s: float = 0,
        node: int | None = None,
        *,
        touched_mib: int | None = None,
        touch_mib_per_s: float = 0,
    ) -> SimulatedGuest:
        """Start a guest, as Nova does. Given a node, it starts there before any agent can act.

        It touches all its RAM at once, or `touched_mib` at once and the rest at the given rate.
        """
        pid = next(self._pids)
        domain = dataclasses.replace(parse_domain(xml), run_id=pid)
        limits = limits_of(xml, domain, self.cpus)
        usable = [[c for c in cpus if c in (limits.cpus or cpus)] for cpus in self.cpus]
        nodes = [n for n, cpus in enumerate(usable) if cpus]
        home = min(nodes, key=self.load) if node is None else node
        cpus = self._in_turn(usable[home] or self.cpus[home])
        vcpu_on = list(itertools.islice(itertools.cycle(cpus), domain.vcpus))
        guest = SimulatedGuest(domain, pid, cpu_demand, packets_per_s, vcpu_on, huge_page_on=[])
        guest.limits, guest.touch_mib_per_s = limits, touch_mib_per_s
        self.tree.write_definition(domain.name, xml)
        self.tree.write_status(guest, xml)
        self.tree.add_guest(guest)
        self.guests[guest.pid] = guest
        mib = domain.memory_mib if touched_mib is None else min(touched_mib, domain.memory_mib)
        if node is None:
            self._start_listener(domain.name, False)
            self._follow_cpuset(guest)
            self._memory.touch(guest, mib // HUGE_PAGE_MIB, self.nodes_of(guest))
        else:
            guest.huge_page_on = [node] * (mib // HUGE_PAGE_MIB)
        self.tree.write_residence(guest)
        self._write_memory()
        self._write_packets()
        if node is None:
            self._start_listener(domain.name, True)
        return guest

    def turn_on_balancing(self) -> None:
        """Have threads prefer their pages' node, and pages follow threads that stay away."""
        self._scheduler.balancing = True
        self.tree.write("proc/sys/kernel/numa_balancing", 1)

    def stop_wandering(self) -> None:
        """Have no thread leave a node that has room for it, for a scene that must hold still."""
        self._scheduler.wander_per_s = 0

    def stop_bursts(self) -> None:
        """Have each guest want its CPUs evenly within a second, for a scene with exact figures."""
        self._scheduler.bursts = False

    def start_hog(self, cpus: Iterable[int], processes: int | None = None) -> Hog:
        """Pin busy host processes to some CPUs: by default, one for each of them."""
        pinned = frozenset(cpus)
        if not pinned or not pinned <= self._scheduler.every_cpu:
            raise ValueError(f"a hog needs some of the host's CPUs, not {sorted(pinned)}")
        self._scheduler.hogs.append(Hog(pinned, len(pinned) if processes is None else processes))
        return self._scheduler.hogs[-1]

    def stop_hog(self, hog: Hog) -> None:
        """End those processes."""
        self._scheduler.hogs.remove(hog)

    def destroy(self, guest: SimulatedGuest) -> None:
        """End a guest."""
        self.tree.remove_guest(self.guests.pop(guest.pid))
        self._write_memory()

    def run(self, seconds: float, *, sampled: bool = True) -> None:
        """Let time pass. The guests also run for any time that the clock moved since the last call.

        Unless `sampled`, only each CPU's and guest's time is written, with the waits and residence
        of the guests that may not use every CPU. The next full write makes up for the rest.
        """
        self.clock.sleep(seconds)
        elapsed_s = self.clock.now() - self._counted_until
        self._counted_until = self.clock.now()
        scheduler, guests = self._scheduler, self.guests.values()
        for guest in guests:
            self._follow_cpuset(guest)
            guest.packets += guest.packets_per_s * elapsed_s
            guest.requests += guest.requests_per_s * elapsed_s
        scheduler.run(guests, elapsed_s)
        self._run_memory(elapsed_s)

        shown = [g for g in guests if sampled or scheduler.allowed(g) != scheduler.every_cpu]
        for guest in shown:
            (self.tree.write_counters if sampled else self.tree.write_waits)(guest)
        for guest in () if sampled else guests:
            self.tree.write_cpu_use(guest)
        if changed := [guest for guest in shown if guest.pid in self._unwritten_pages]:
            for guest in changed:
                self._unwritten_pages.remove(guest.pid)
                self.tree.write_residence(guest)
            self._write_memory()
        if sampled:
            self._write_packets()
        self.tree.write_cpu_time(scheduler.busy_s, self._counted_until, scheduler.waited_s)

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
        """Return each page's node, or -ENOENT for one that the guest has not touched."""
        guest, nodes = self.guests[pid], []
        for index, count in _by_huge_page(guest, addresses):
            touched = index < len(guest.huge_page_on)
            nodes += [guest.huge_page_on[index] if touched else -errno.ENOENT] * count
        return nodes

    def move(self, pid: int, addresses: Sequence[int], node: int) -> None:
        """Move the huge pages that hold these addresses."""
        guest = self.guests[pid]
        indexes = (index for index, _ in _by_huge_page(guest, addresses))
        for n, mib in guest.move_huge_pages(indexes, node).items():
            self._free_mib[n] -= mib
            self.tree.write_memory(n, self.hardware.mib_per_node, self._free_mib[n])
        self.tree.write_residence(guest)

    def migrate(self, pid: int, source: int, target: int) -> None:
        """Move all the pages that a guest has on a node."""
        guest = self.guests[pid]
        guest.copied_mib += HUGE_PAGE_MIB * guest.huge_page_on.count(source)
        guest.huge_page_on[:] = [target if n == source else n for n in guest.huge_page_on]
        self.tree.write_residence(guest)
        self._write_memory()

    def _demand(self, node: int) -> float:
        cpus = self.cpus[node]
        guests = self.guests.values()
        wanted = sum(g.cpu_demand / len(g.vcpu_on) for g in guests for c in g.vcpu_on if c in cpus)
        return wanted / len(cpus)

    def _follow_cpuset(self, guest: SimulatedGuest) -> None:
        """Spread a guest's threads evenly over a cpuset that shuts any out, idlest node first."""
        # The file is empty for a moment while another process writes it.
        guest.cpuset = self.tree.cpuset(guest) or guest.cpuset
        allowed = self._scheduler.allowed(guest)
        if not allowed.issuperset(guest.vcpu_on):
            size, vcpus, guest.vcpu_on = self.hardware.cpus_per_node, len(guest.vcpu_on), []
            load = [self._demand(n) for n in range(len(self.cpus))]
            turn = self._in_turn(range(size))
            order = sorted(allowed, key=lambda cpu: (turn[cpu % size], load[cpu // size], cpu))
            guest.vcpu_on = list(itertools.islice(itertools.cycle(order), vcpus))

    def _in_turn(self, cpus: Sequence[int]) -> Sequence[int]:
        """Order a node's CPUs for new threads. That matters only if they differ in their caches."""
        return self._draw.sample(cpus, len(cpus)) if self._caches else cpus

    def _run_memory(self, seconds: float) -> None:
        for pid, guest in self.guests.items():
            if guest.touch_mib_per_s and self._memory.grow(guest, self.nodes_of(guest), seconds):
                self._unwritten_pages.add(pid)
        if self._scheduler.balancing:
            free_mib = self._memory.free_mib()
            for pid, guest in self.guests.items():
                if self._memory.follow(guest, free_mib, seconds):
                    self._unwritten_pages.add(pid)

    def _write_packets(self) -> None:
        guests = self.guests.values()
        self.tree.write_packets({name: g.packets for g in guests for name in g.domain.interfaces})

    def _write_memory(self) -> None:
        self._free_mib = self._memory.free_mib()
        for node, free_mib in enumerate(self._free_mib):
            self.tree.write_memory(node, self.hardware.mib_per_node, free_mib)


def _runs(cpus: int, length: int) -> list[range]:
    return [range(first, first + length) for first in range(0, cpus, length)] if length else []


def _by_huge_page(guest: SimulatedGuest, addresses: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Yield a huge page's index, and how many addresses in a row are in it."""
    rising, start = list(addresses) == sorted(addresses), 0
    while start < len(addresses):
        index = guest.huge_page_at(addresses[start])
        next_page = RAM_START + (index + 1) * (HUGE_PAGE_MIB << 20)
        end = bisect.bisect_left(addresses, next_page, start) if rising else start + 1
        yield index, end - start
        start = end
