"""A host's kernel: where it runs the threads that it may move, and where it puts pages."""

import dataclasses
from collections.abc import Iterable

from benchmarks.simulator import throughput
from benchmarks.simulator.throughput import Nature, Nic, Running
from benchmarks.simulator.workload import HOST_CPUS, HOST_MIB, STEP_S, Guest

# Linux evens out its nodes once one is this much busier than another, or has threads waiting.
_IMBALANCE = 0.25
# The share of a guest's stray pages that NUMA balancing brings over in one step.
_BALANCED_PER_STEP = 0.9


@dataclasses.dataclass(eq=False)
class Resident:
    """`on` has each vCPU's node, and `allowed` the nodes that it is confined to, if any."""

    guest: Guest
    demand: float
    nature: Nature
    on: list[int] = dataclasses.field(default_factory=list)
    memory: dict[int, float] = dataclasses.field(default_factory=dict)
    allowed: tuple[int, ...] = ()
    copied_mib: float = 0.0

    @property
    def run(self) -> dict[int, float]:
        """The share of its CPU time on each node."""
        return {node: self.on.count(node) / len(self.on) for node in set(self.on)}


class Host:
    """Balancing is given no cost but its copies, which is generous to it."""

    def __init__(self, name: str, nodes: int, nic: Nic, balancing: bool) -> None:
        self.name, self.nic, self.balancing = name, nic, balancing
        self.latency, self.nodes = throughput.LATENCY[nodes], range(nodes)
        self.cpus, self.mib = HOST_CPUS // nodes, HOST_MIB // nodes
        self.residents: list[Resident] = []

    def loads(self) -> list[float]:
        """Return what each node is asked for, which may be more than it has."""
        loads = [0.0] * len(self.nodes)
        for resident in self.residents:
            for node in resident.on:
                loads[node] += resident.demand / len(resident.on) / self.cpus
        return loads

    def free_mib(self, node: int) -> float:
        """Return a node's free memory."""
        return self.mib - sum(r.guest.memory_mib * r.memory.get(node, 0) for r in self.residents)

    def start(self, resident: Resident) -> None:
        """Start a guest on the idlest node that it may use, and give it its pages there."""
        node = min(resident.allowed or self.nodes, key=self.loads().__getitem__)
        resident.on = [node] * resident.guest.vcpus
        self.residents.append(resident)
        self.set_memory(resident, {node: 1})
        resident.copied_mib = 0

    def confine(self, resident: Resident, nodes: Iterable[int]) -> None:
        """Hold a guest to some nodes or, given none, release it."""
        resident.allowed = allowed = tuple(nodes)
        if allowed:
            on = enumerate(resident.on)
            resident.on = [n if n in allowed else allowed[v % len(allowed)] for v, n in on]

    def set_memory(self, resident: Resident, wanted: dict[int, float]) -> None:
        """Move a guest's pages. What a node has no room for goes to the emptiest ones."""
        before, resident.memory = resident.memory, {}
        size = resident.guest.memory_mib
        room = {node: self.free_mib(node) / size for node in self.nodes}
        memory = {node: min(share, room[node]) for node, share in wanted.items()}
        for node in sorted(room, key=room.__getitem__, reverse=True):
            if (left := 1 - sum(memory.values())) > 1e-9:
                memory[node] = min(room[node], memory.get(node, 0) + left)
        resident.memory = {node: share for node, share in memory.items() if share > 0}
        resident.copied_mib += size * sum(max(0, s - before.get(n, 0)) for n, s in memory.items())

    def schedule(self) -> None:
        """Even out the load. With balancing, threads also go to their pages, and pages to them."""
        loads = self.loads()
        if self.balancing:
            self._gather_threads(loads)
        stuck: set[int] = set()
        while busy := [node for node in self.nodes if node not in stuck]:
            node = max(busy, key=loads.__getitem__)
            if not self._shed(node, loads):
                stuck.add(node)

    def follow_threads(self) -> None:
        """Do a step's NUMA balancing of pages."""
        for resident in self.residents if self.balancing else ():
            run, memory = resident.run, resident.memory
            if run != memory:
                kept = {n: (1 - _BALANCED_PER_STEP) * share for n, share in memory.items()}
                wanted = {
                    n: kept.get(n, 0) + _BALANCED_PER_STEP * run.get(n, 0) for n in self.nodes
                }
                close = all(abs(wanted[n] - run.get(n, 0)) < 0.002 for n in self.nodes)
                self.set_memory(resident, run if close else wanted)

    def work(self, paying_for_copies: bool = False) -> float:
        """Return the host's throughput as it stands."""
        cpus_per_mib = paying_for_copies * throughput.COPY_CPU_S_PER_GIB / 1024 / STEP_S
        running = [
            Running(r.nature, r.demand, r.run, r.memory, r.copied_mib * cpus_per_mib)
            for r in self.residents
        ]
        return throughput.throughput(self.latency, self.cpus, self.nic, running)

    def _gather_threads(self, loads: list[float]) -> None:
        for resident in self.residents:
            home, each = max(resident.memory, key=resident.memory.__getitem__), self._each(resident)
            for vcpu, node in enumerate(resident.on):
                fits = loads[home] + each <= min(1, loads[node] - each + _IMBALANCE)
                if node != home and fits and home in (resident.allowed or self.nodes):
                    resident.on[vcpu] = home
                    loads[home], loads[node] = loads[home] + each, loads[node] - each

    def _shed(self, node: int, loads: list[float]) -> bool:
        """Move one thread off a node: with balancing, the one that has the fewest pages there."""
        here = [resident for resident in self.residents if node in resident.on]
        if self.balancing:
            here.sort(key=lambda resident: resident.memory.get(node, 0))
        for resident in here:
            each, to = (
                self._each(resident),
                min(resident.allowed or self.nodes, key=loads.__getitem__),
            )
            gap = loads[node] - loads[to]
            if gap > each + 1e-9 and (gap > _IMBALANCE or loads[node] > 1):
                resident.on[resident.on.index(node)] = to
                loads[to], loads[node] = loads[to] + each, loads[node] - each
                return True
        return False

    def _each(self, resident: Resident) -> float:
        return resident.demand / len(resident.on) / self.cpus
