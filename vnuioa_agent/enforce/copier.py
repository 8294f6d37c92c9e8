"""Making the queued moves, one at a time: take a lease, copy, check and release."""

import dataclasses
import threading
from collections.abc import Callable

from vnuioa_agent.clock import Clock
from vnuioa_agent.decide import moves, outcomes
from vnuioa_agent.decide.account import Account
from vnuioa_agent.decide.draft import decision_for
from vnuioa_agent.enforce.gate import Gate
from vnuioa_agent.enforce.host_state import HostState
from vnuioa_agent.enforce.leases import Leases, Request, cause_of
from vnuioa_agent.enforce.page_copy import Copy, UnpacedCopy
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.hypervisor import Hypervisor
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.host.usage import read_memory
from vnuioa_agent.model.amounts import at_most
from vnuioa_agent.model.errors import Busy, Refused, Unavailable
from vnuioa_agent.model.move import MoveResult, Status, Trigger
from vnuioa_agent.model.plan import Decision
from vnuioa_agent.model.record import Move, Record, State
from vnuioa_agent.model.room import EPSILON
from vnuioa_agent.model.snapshot import Kind
from vnuioa_agent.state.entry import Entry

# How often a running copy asks libvirt whether the guest has a job.
_RECHECK_S = 1.0


@dataclasses.dataclass
class _Running:
    record: Record
    move: Move
    decision: Decision
    started: float
    copy: Copy
    number: int | None
    recheck_at: float = 0.0
    claimed_mib: dict[int, float] = dataclasses.field(default_factory=dict)


class Copier:
    """Any thread ends a copy, within one batch, by changing its guest's record.

    Whatever goes wrong in a move ends only that move. Plans pass over a guest that libvirt was
    busy with, until its `busy_until`. It is `working_on` a guest until it has told its result.
    """

    def __init__(
        self,
        host: HostState,
        leases: Leases,
        gate: Gate,
        machine: Machine,
        hypervisor: Hypervisor,
        clock: Clock,
        on_result: Callable[[MoveResult], None],
    ) -> None:
        self._host, self._leases, self._gate, self._machine = host, leases, gate, machine
        self._hypervisor, self._clock, self._on_result = hypervisor, clock, on_result
        self.busy_until: dict[str, float] = {}
        self.working_on: str | None = None
        self._running: _Running | None = None
        self._next_batch_at = 0.0
        self._lock = threading.Lock()

    def run_until(self, deadline: float) -> None:
        """Copy at the allowed rate, until the clock reaches the deadline or nothing is queued."""
        clock = self._clock
        with self._lock:
            while self._running or self._start_next():
                assert self._running is not None
                if cause := self._why_it_ends(self._running):
                    self._finish(cause, interrupted=True)
                elif max(clock.now(), self._next_batch_at) >= deadline:
                    return
                elif (wait_s := self._next_batch_at - clock.now()) > EPSILON:
                    clock.sleep(wait_s)
                else:
                    self._step(self._running)

    def copied_mib(self, uuid: str) -> float:
        """Return how much of a guest the running copy has moved."""
        running = self._running
        return running.copy.sent_mib if running and running.record.uuid == uuid else 0

    def wind_up(self, timeout_s: float) -> None:
        """Once the agent is stopping, note how far the running copy has come."""
        if self._lock.acquire(timeout=timeout_s):
            try:
                if self._running:
                    self._finish("the agent is stopping", interrupted=True)
            finally:
                self._lock.release()

    def _queue(self) -> list[tuple[Record, Move]]:
        """Return the moves that could begin now, in their order."""
        guests = self._host.seen.tracker.latest.instances if self._host.seen else {}
        queued = [
            (record, record.move)
            for uuid, record in self._host.records.all.items()
            if record.move and record.state is State.QUEUED and uuid in guests
            if not self._gate.why_halted(by_hand=record.moves_by_hand)
        ]

        def place(each: tuple[Record, Move]) -> tuple[object, ...]:
            size_mib = sum(guests[each[0].uuid].resident_mib.values())
            return *outcomes.place_in_queue(each[1]), each[1].unpaced * size_mib

        return sorted(queued, key=place)

    def _partners(self, move: Move) -> list[Record]:
        """Return the queued guests that the same plan moves along with one."""
        group, records = (move.queued_at, move.urgency or -1), self._host.records.all.values()
        queued = (r for r in records if r.state is State.QUEUED)
        return [r for r in queued if r.move and (r.move.queued_at, r.move.urgency) == group]

    def _start_next(self) -> bool:
        for record, move in self._queue():
            if not self._leases.journal.writable():
                break
            account = self._host.account()
            if not (instance := account.instances.get(record.uuid)):
                continue
            # As the plan saw it, so that the score before is the one that its reason speaks of.
            if account.options.plans_homes and (home := account.tracker.latest.homes[record.uuid]):
                instance = instance.but(run_share=account.spread(home))
            decision = dataclasses.replace(
                decision_for(account, instance, move.reason, move.cpu_nodes, move.memory_nodes),
                trade=move.trade,
                paper=move.paper,
            )
            self.working_on = record.uuid
            if self._start(record, move, decision):
                return True
            self.working_on = None
        return False

    def _start(self, record: Record, move: Move, decision: Decision) -> bool:
        number, error = None, None
        started, machine = self._clock.now(), self._machine
        assert self._host.seen is not None
        try:
            if self._host.records.get(record.uuid, record.name).move is not move:
                return False
            domain = self._floating_domain(record.uuid)
            for other in self._partners(move):  # A swap is not begun unless it can be ended.
                self._floating_domain(other.uuid)
            cpus = self._host.seen.limits.cpus_for(domain, move.cpu_nodes)
            claimed_mib = self._claimed_by_others(self._host.account(), record.uuid)
            for n, mib in decision.outcome.added_mib.items():
                if mib > max(0, self._spare_mib(n, claimed_mib)) + EPSILON:
                    raise Refused(f"node {n} no longer has the free memory")
            control, slow = self._leases.control, self._host.seen.sample.slow_nodes
            kind, rescue = UnpacedCopy if move.unpaced else Copy, move.trigger is Trigger.SHORTFALL
            copy = kind(
                machine.root, machine.protected, control, domain, move.memory_nodes, slow, rescue
            )
            entry = dataclasses.replace(
                Entry.of(decision, move.trigger), to_copy_mib=copy.total_mib
            )

            def choose(account: Account) -> Request | None:
                before = account.records.get(record.uuid, record)
                queued = before.move is move and before.state is State.QUEUED
                if not (queued and record.uuid in account.instances):
                    return None
                return Request(before, outcomes.start_copy(account, before), entry, lambda: cpus)

            if not (attempt := self._leases.take(choose)):
                return False
            record, number, error = attempt
        except Exception as refusal:
            error = refusal
        if error:
            status = Status.INTERRUPTED if isinstance(error, Busy | Unavailable) else Status.SKIPPED
            self._end(
                record,
                move,
                number,
                MoveResult(decision, status, 0, 0, cause_of(error), move.trigger),
            )
            return False
        self._running = _Running(record, move, decision, started, copy, number)
        return True

    def _why_it_ends(self, running: _Running) -> str | None:
        uuid = running.record.uuid
        record = self._host.records.get(uuid, running.record.name)
        if record.move is not running.move or record.state is not State.COPYING:
            return record.reason or "it is gone"
        for _, move in self._queue()[:1]:
            rescues = move.trigger is Trigger.SHORTFALL is not running.move.trigger
            if rescues or moves.overtakes(move.urgency, running.move):
                self._leases.release(record, reason := "another move is more urgent")
                return reason
        return self._gate.why_halted(uuid, record.moves_by_hand)

    def _step(self, running: _Running) -> None:
        now = self._clock.now()
        try:
            if now >= running.recheck_at:
                running.recheck_at = now + _RECHECK_S
                self._floating_domain(running.record.uuid)
                running.claimed_mib = self._claimed_by_others(
                    self._host.account(), running.record.uuid
                )
                if self._why_it_ends(running):  # libvirt may have taken seconds to answer.
                    return
            mib = running.copy.step(lambda node: self._spare_mib(node, running.claimed_mib))
        except Exception as error:
            self._finish(cause_of(error), interrupted=isinstance(error, Busy | Unavailable))
            return
        if mib is None:
            self._finish("")
            return
        # One call finds a batch's pages, and a second moves them if there are any.
        calls, caps = 2 if mib else 1, self._host.options
        pause_s = max(mib / caps.copy_mib_per_s, calls / caps.calls_per_s)
        self._next_batch_at = self._clock.now() + pause_s

    def _floating_domain(self, uuid: str) -> Domain:
        try:
            domain = self._machine.scope.apply(self._hypervisor.idle_domain(uuid))
        except Busy:
            self.busy_until[uuid] = self._host.now() + self._host.options.smoothing_s / 2
            raise
        if domain.kind is not Kind.FLOATING:
            raise Refused(f"it is now a {domain.kind} guest")
        return domain

    def _claimed_by_others(self, account: Account, uuid: str) -> dict[int, float]:
        """Return the free memory that is not this copy's to take. Queued moves come after it."""
        later = {uuid, *(record.uuid for record, _ in self._queue())}
        claimed = dict(account.promised_mib)
        for other in account.claimed_mib.keys() - later:
            for n, mib in account.claimed_mib[other].items():
                claimed[n] = claimed.get(n, 0) + mib
        return claimed

    def _spare_mib(self, node: int, claimed_mib: dict[int, float]) -> float:
        memory = read_memory(self._machine.root, node)
        kept_mib = (
            claimed_mib.get(node, 0) + self._host.options.settings.keep_free * memory.total_mib
        )
        return memory.free_mib - kept_mib

    def _finish(self, cause: str, interrupted: bool = False) -> None:
        """Judge a copy by where the kernel says the pages are, not by what the calls returned."""
        running, self._running = self._running, None
        assert running is not None and self._host.seen is not None
        copy, status, copied_mib = running.copy, Status.FAILED, 0.0
        try:
            strays = copy.strays()
            stray_mib = sum(strays.values())
            merged_mib = 0 if cause else self._note_merged(running.record, strays)
            copied_mib = max(0.0, copy.total_mib - stray_mib)
            balancing = self._host.seen.sample.snapshot.numa_balancing
            guest_mib = sum(running.decision.instance.resident_mib.values())
            status, cause = outcomes.judge(
                guest_mib, copy.total_mib, stray_mib, cause, interrupted, balancing, merged_mib
            )
        except Exception as error:
            cause = cause_of(error)
        duration_s, trigger = self._clock.now() - running.started, running.move.trigger
        result = MoveResult(running.decision, status, duration_s, copied_mib, cause, trigger)
        self._end(running.record, running.move, running.number, result)

    def _note_merged(self, guest: Record, strays: dict[int, float]) -> float:
        """Put on record what KSM kept from a whole copy, so that no plan counts on it again."""
        most_mib = self._machine.protected.merged_mib(guest.name)
        merged = tuple(at_most(strays, most_mib).items())
        self._host.records.update(guest.uuid, guest.name, lambda r: r.but(merged_mib=merged))
        return sum(mib for _, mib in merged)

    def _end(self, guest: Record, move: Move, number: int | None, result: MoveResult) -> None:
        status = result.status
        while (record := self._host.records.get(guest.uuid, guest.name)).move is move:
            if status is Status.INTERRUPTED and self._clock.stopping.is_set():
                after = record.released(result.detail)  # The next agent goes on with it.
            elif status is Status.INTERRUPTED and number and record.state is not State.COPYING:
                break  # Whoever dropped its lease has left the move to go on.
            else:
                after = outcomes.after_move(self._host.account(), record, result)
            replace = self._host.records.replace if after.lease else self._leases.replace
            if replace(record, after):
                break
        for other in () if status in (Status.DONE, Status.PARTIAL) else self._partners(move):
            if other.move is not move:
                self._leases.replace(other, other.without_move("no room was made for it"))
        self._leases.journal.end(
            number, status, result.detail, result.copied_mib, result.duration_s
        )
        self._on_result(result)
        self.working_on = None
