"""Re-pinning guests and running their copies, within caps that bind every policy."""

import contextlib
import dataclasses
from collections.abc import Callable

from vnuioa_agent.applier.copy import Copy
from vnuioa_agent.applier.ground import Caps, Ground
from vnuioa_agent.applier.pins import Pins, cause_of
from vnuioa_agent.clock import Clock
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.hypervisor import Hypervisor
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.host.usage import read_memory
from vnuioa_agent.model.affinity import ByNode
from vnuioa_agent.model.errors import Busy, Error, Refused, Unavailable
from vnuioa_agent.model.move import MoveResult, Status, Trigger
from vnuioa_agent.model.plan import Action, Decision
from vnuioa_agent.model.room import EPSILON
from vnuioa_agent.model.snapshot import Kind
from vnuioa_agent.state.entry import Entry

# A copy is done when at most this share of it stayed behind, as shared pages do.
_DONE_WITHIN = 0.05
# With more than this left behind, the vCPUs are nearer to their memory where they were.
_REVERT_ABOVE = 0.5
# How often a running copy asks libvirt whether the guest has a job.
_RECHECK_S = 1.0


@dataclasses.dataclass
class _Move:
    decision: Decision
    entry: Entry
    number: int
    started: float
    domain: Domain
    copy: Copy
    suspended: bool = False


class Applier:
    """Checks each guest again just before touching it. Call `begin_cycle` before all else."""

    ground: Ground

    def __init__(
        self, machine: Machine, hypervisor: Hypervisor, pins: Pins, clock: Clock, caps: Caps
    ) -> None:
        self._machine = machine
        self._hypervisor = hypervisor
        self._pins = pins
        self._clock = clock
        self._results: list[MoveResult] = []
        self._moves: dict[str, _Move] = {}
        self.caps = caps
        self.moves_left = 0

    def begin_cycle(self, ground: Ground) -> None:
        """Take a new sample's view of the host, and allow another cycle's moves."""
        self.ground = ground
        self.moves_left = self.caps.moves_per_cycle

    def copying(self) -> dict[str, ByNode]:
        """Return the MiB that each unfinished copy has yet to add to each node, by guest."""
        return {
            uuid: {n: mib * left for n, mib in move.decision.outcome.added_mib.items()}
            for uuid, move in self._moves.items()
            for left in [0 if move.suspended else move.copy.share_left]
        }

    def take_results(self) -> list[MoveResult]:
        """Return the moves that have ended since the last call."""
        results, self._results = self._results, []
        return results

    def start(self, decision: Decision, trigger: Trigger, resumed: Entry | None = None) -> bool:
        """Re-pin a guest, and queue its copy if it has one. Return whether it was re-pinned.

        `resumed` is the entry of an interrupted move that this one takes up.
        """
        outcome, started = decision.outcome, self._clock.now()
        entry, number = Entry.of(decision, trigger), None
        if resumed:
            entry = dataclasses.replace(
                entry, earlier_nodes=resumed.earlier_nodes, to_copy_mib=resumed.to_copy_mib
            )
        try:
            if trigger is Trigger.PLAN and not self.moves_left:
                raise Refused("this cycle has had its moves")
            if outcome.action is Action.RELEASE and not outcome.memory_nodes:
                # A guest in trouble is let out whatever libvirt is doing. It leaves no trace there.
                if trigger is Trigger.PLAN:
                    self._movable_domain(decision)
                self.cancel(entry.uuid, "it is being released")
                self._pins.let_out(entry)
            else:
                domain = self._movable_domain(decision)
                moving = outcome.action is Action.MOVE
                cpus = self.ground.cpus_for(domain, outcome.cpu_nodes) if moving else None
                copy = self._prepare_copy(decision, domain) if outcome.memory_nodes else None
                number = self._pins.journal.begin(entry)
                self.cancel(entry.uuid, "a later decision replaced it")
                if cpus:
                    self._pins.control.confine(domain.name, cpus)
                else:
                    self._pins.release(domain.uuid, domain.name)
                if copy:
                    self._moves[entry.uuid] = _Move(decision, entry, number, started, domain, copy)
        except (Error, OSError) as error:
            self._end(number, MoveResult(decision, Status.SKIPPED, 0, 0, cause_of(error), trigger))
            return False
        self.moves_left = max(0, self.moves_left - 1)
        if entry.uuid not in self._moves:
            duration_s = self._clock.now() - started
            self._end(number, MoveResult(decision, Status.DONE, duration_s, trigger=trigger))
        return True

    def copy_until(self, deadline: float, forbidden: Callable[[str], bool]) -> None:
        """Advance the queued copies, oldest first. What is left goes on in a later call.

        `forbidden` is asked of a guest's UUID before each batch.
        """
        for uuid, move in list(self._moves.items()):
            move.suspended, recheck_at = False, 0.0
            try:
                while not forbidden(uuid):
                    now = self._clock.now()
                    if now >= deadline or self._clock.stopping.is_set():
                        return
                    if now >= recheck_at:
                        recheck_at = now + _RECHECK_S
                        self._movable_domain(move.decision)
                    if (mib := move.copy.step(self._spare_mib)) is None:
                        self._finish(uuid, "")
                        break
                    # One call finds a batch's pages, and a second moves them if there are any.
                    calls = 2 if mib else 1
                    caps = self.caps
                    self._clock.sleep(max(mib / caps.copy_mib_per_s, calls / caps.calls_per_s))
            except (Busy, Unavailable):
                move.suspended = True
            except (Error, OSError) as error:
                self._finish(uuid, cause_of(error))

    def give_up(self, cause: str) -> None:
        """End every copy, and leave each guest's vCPUs on the side that has most of its memory."""
        for uuid in list(self._moves):
            self._finish(uuid, cause)

    def cancel(self, uuid: str, cause: str) -> None:
        """End a guest's copy, if it has one, for a caller that decides where its vCPUs go."""
        if uuid in self._moves:
            self._finish(uuid, cause, cancelled=True)

    def _movable_domain(self, decision: Decision) -> Domain:
        domain = self._machine.scope.apply(self._hypervisor.idle_domain(decision.instance.uuid))
        needs_floating = bool(decision.outcome.memory_nodes)
        if not domain.kind.movable or (needs_floating and domain.kind is not Kind.FLOATING):
            raise Refused(f"it is now a {domain.kind} guest")
        return domain

    def _prepare_copy(self, decision: Decision, domain: Domain) -> Copy:
        queued = [copy for uuid, copy in self.copying().items() if uuid != domain.uuid]
        for n, mib in decision.outcome.added_mib.items():
            if mib > 0 and mib + sum(c.get(n, 0) for c in queued) > self._spare_mib(n) + EPSILON:
                raise Refused(f"node {n} no longer has the free memory")
        machine, nodes = self._machine, decision.outcome.memory_nodes
        return Copy(machine.root, machine.protected, self._pins.control, domain, nodes)

    def _spare_mib(self, node: int) -> float:
        memory = read_memory(self._machine.root, node)
        kept_mib = self.ground.promised_mib.get(node, 0) + self.caps.keep_free * memory.total_mib
        return memory.free_mib - kept_mib

    def _finish(self, uuid: str, cause: str, cancelled: bool = False) -> None:
        """Judge a copy by where the kernel says the pages are, not by what the calls returned."""
        move = self._moves.pop(uuid)
        total_mib = max(move.copy.total_mib, move.entry.to_copy_mib)
        status, copied_mib = Status.FAILED, 0.0
        try:
            stray_mib = move.copy.stray_mib()
            copied_mib = max(0.0, move.copy.total_mib - stray_mib)
            # The kernel's balancer hides the pages that it is watching from move_pages, and moves
            # each when it is next used. Putting the vCPUs back would pull against it.
            kernel_follows = self.ground.numa_balancing and not cause
            if stray_mib <= _DONE_WITHIN * total_mib:
                status, cause = Status.DONE, ""
            elif cancelled:
                status = Status.INTERRUPTED
            elif kernel_follows and move.decision.outcome.action is Action.MOVE:
                status, cause = Status.PARTIAL, f"{stray_mib:.0f} MiB are left to the kernel"
            else:
                cause = cause or f"{stray_mib:.0f} MiB would not move"
                status = Status.PARTIAL
                if stray_mib > _REVERT_ABOVE * total_mib and move.entry.trigger is not Trigger.UNDO:
                    self._revert(move)
                    status = Status.REVERTED
        except (Error, OSError) as error:
            cause = cause_of(error)
        duration_s, trigger = self._clock.now() - move.started, move.entry.trigger
        result = MoveResult(move.decision, status, duration_s, copied_mib, cause, trigger)
        self._end(move.number, result)

    def _revert(self, move: _Move) -> None:
        domain = move.domain
        if nodes := move.entry.earlier_nodes:
            with contextlib.suppress(Refused):
                self._pins.control.confine(domain.name, self.ground.cpus_for(domain, nodes))
                return
        self._pins.release(domain.uuid, domain.name)

    def _end(self, number: int | None, result: MoveResult) -> None:
        self._pins.journal.end(
            number, result.status, result.detail, result.copied_mib, result.duration_s
        )
        self._results.append(result)
