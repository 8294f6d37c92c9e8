"""Re-pinning guests, and running their copies within a rate and a time budget."""

import contextlib
import dataclasses
from collections.abc import Iterable

from vnuioa_agent.applier.copy import Copy
from vnuioa_agent.clock import Clock
from vnuioa_agent.host.cgroup import Cgroup
from vnuioa_agent.host.cpus import allowed_cpus, released_cpus
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.hypervisor import Hypervisor
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.host.pages import PageMover
from vnuioa_agent.host.process import GONE, Process
from vnuioa_agent.host.usage import read_memory
from vnuioa_agent.model.affinity import ByNode
from vnuioa_agent.model.errors import Error, Refused, one_line
from vnuioa_agent.model.idlist import name_nodes
from vnuioa_agent.model.move import MoveResult, Status
from vnuioa_agent.model.plan import Action, Decision
from vnuioa_agent.model.snapshot import Kind
from vnuioa_agent.model.topology import Topology

# A copy is done when at most this share of it stayed behind, as shared pages do.
_DONE_WITHIN = 0.05
# With more than this left behind, the vCPUs are nearer to their memory where they were.
_REVERT_ABOVE = 0.5


@dataclasses.dataclass
class _Move:
    decision: Decision
    started: float
    cgroup: Cgroup
    earlier_cpus: frozenset[int]
    copy: Copy


class Applier:
    """Checks each guest again just before touching it."""

    def __init__(
        self,
        machine: Machine,
        hypervisor: Hypervisor,
        mover: PageMover,
        clock: Clock,
        copy_mib_per_s: float,
        keep_free: float,
    ) -> None:
        self._root = machine.root
        self._hypervisor = hypervisor
        self._mover = mover
        self._clock = clock
        self._results: list[MoveResult] = []
        self._copy_mib_per_s = copy_mib_per_s
        self._keep_free = keep_free
        self._moves: dict[str, _Move] = {}

    def copying(self) -> dict[str, ByNode]:
        """Return the MiB that each unfinished copy has yet to bring to each node, by guest."""
        return {
            uuid: dict.fromkeys(
                nodes, max(0, move.copy.total_mib - move.copy.sent_mib) / len(nodes)
            )
            for uuid, move in self._moves.items()
            for nodes in [move.decision.outcome.memory_nodes]
        }

    def take_results(self) -> list[MoveResult]:
        """Return the moves that have ended since the last call."""
        results, self._results = self._results, []
        return results

    def start(self, decision: Decision, topology: Topology, floating_cpus: frozenset[int]) -> bool:
        """Re-pin a guest, and queue its copy if it has one. Return whether it was re-pinned."""
        uuid, outcome, started = decision.instance.uuid, decision.outcome, self._clock.now()
        self._cancel(uuid, "a later decision replaced it")
        try:
            domain = self._movable_domain(decision)
            process = Process.of(self._root, domain)
            cgroup = Cgroup.of(self._root, process)
            if cgroup is None:
                raise Refused("it has no cgroup for us to write")
            released = released_cpus(domain, topology)
            earlier_cpus = cgroup.cpus() or released
            cpus = released
            if outcome.action is Action.MOVE:
                cpus = _cpus_on(topology, outcome.cpu_nodes) & allowed_cpus(domain, floating_cpus)
                if len(cpus) < domain.vcpus or topology.nodes_of(cpus) != outcome.cpu_nodes:
                    raise Refused(
                        f"its own cpuset has too few CPUs on {name_nodes(outcome.cpu_nodes)}"
                    )
            copy = (
                Copy(process, self._mover, outcome.memory_nodes) if outcome.memory_nodes else None
            )
            cgroup.set_cpus(cpus)
        except (Error, OSError) as error:
            self._results.append(MoveResult(decision, Status.SKIPPED, detail=_cause(error)))
            return False
        if copy:
            self._moves[uuid] = _Move(decision, started, cgroup, earlier_cpus, copy)
        else:
            self._results.append(MoveResult(decision, Status.DONE, self._clock.now() - started))
        return True

    def copy_until(self, deadline: float, promised_mib: ByNode) -> None:
        """Advance the queued copies, oldest first. What is left goes on in a later call."""

        def spare_mib(node: int) -> float:
            memory = read_memory(self._root, node)
            return memory.free_mib - promised_mib.get(node, 0) - self._keep_free * memory.total_mib

        for uuid, move in list(self._moves.items()):
            try:
                self._movable_domain(move.decision)
                while (mib := move.copy.step(spare_mib)) is not None:
                    self._clock.sleep(mib / self._copy_mib_per_s)
                    if self._clock.now() >= deadline or self._clock.stopping.is_set():
                        return
            except (Error, OSError) as error:
                self._finish(uuid, _cause(error))
            else:
                self._finish(uuid, "")

    def cancel_copies(self, cause: str) -> None:
        """Give up every unfinished copy."""
        for uuid in list(self._moves):
            self._cancel(uuid, cause)

    def release(self, domains: Iterable[Domain], topology: Topology) -> list[Domain]:
        """Let out each of these guests that is confined, and return those. Needs no libvirt."""
        released = []
        for domain in domains:
            if domain.running and domain.kind.movable:
                cpus = released_cpus(domain, topology)
                with contextlib.suppress(
                    OSError
                ):  # It has ended, and the others must still get out.
                    cgroup = Cgroup.of(self._root, Process.of(self._root, domain))
                    if cgroup and not cpus <= (cgroup.cpus() or cpus):
                        cgroup.set_cpus(cpus)
                        released.append(domain)
        return released

    def _movable_domain(self, decision: Decision) -> Domain:
        domain = self._hypervisor.idle_domain(decision.instance.uuid)
        needs_floating = bool(decision.outcome.memory_nodes)
        if not domain.kind.movable or (needs_floating and domain.kind is not Kind.FLOATING):
            raise Refused(f"it is now a {domain.kind} guest")
        return domain

    def _cancel(self, uuid: str, cause: str) -> None:
        if uuid in self._moves:
            self._finish(uuid, cause)

    def _finish(self, uuid: str, cause: str) -> None:
        """Judge a copy by where the kernel says the pages are, not by what the calls returned."""
        move = self._moves.pop(uuid)
        total_mib = move.copy.total_mib
        status, copied_mib = Status.FAILED, 0.0
        try:
            stray_mib = move.copy.stray_mib()
            copied_mib = max(0.0, total_mib - stray_mib)
            if stray_mib <= _DONE_WITHIN * total_mib:
                status, cause = Status.DONE, ""
            else:
                cause = cause or f"{stray_mib:.0f} MiB would not move"
                if stray_mib <= _REVERT_ABOVE * total_mib:
                    status = Status.PARTIAL
                else:
                    move.cgroup.set_cpus(move.earlier_cpus)
                    status = Status.REVERTED
        except OSError as error:
            cause = _cause(error)
        duration_s = self._clock.now() - move.started
        self._results.append(MoveResult(move.decision, status, duration_s, copied_mib, cause))


def _cpus_on(topology: Topology, nodes: Iterable[int]) -> frozenset[int]:
    return frozenset(cpu for n in nodes for cpu in topology.nodes[n].cpus)


def _cause(error: Exception) -> str:
    return "it is gone" if isinstance(error, GONE) else one_line(error)
