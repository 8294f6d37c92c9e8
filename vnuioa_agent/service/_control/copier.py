"""Making the queued moves, one at a time: take a lease, copy, check and release."""

import dataclasses
import threading

from vnuioa_agent._decide import outcomes
from vnuioa_agent._decide.account import Account
from vnuioa_agent._decide.draft import decision_for
from vnuioa_agent.applier._leases import cause_of
from vnuioa_agent.applier.copy import Copy, UnpacedCopy
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.usage import read_memory
from vnuioa_agent.model._amounts import at_most
from vnuioa_agent.model._record import Move, Record, State
from vnuioa_agent.model.errors import Busy, Refused, Unavailable
from vnuioa_agent.model.move import MoveResult, Status, Trigger
from vnuioa_agent.model.plan import Decision
from vnuioa_agent.model.room import EPSILON
from vnuioa_agent.model.snapshot import Kind
from vnuioa_agent.service._control.context import BY_OPERATOR, Context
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
    number: int
    recheck_at: float = 0.0
    claimed_mib: dict[int, float] = dataclasses.field(default_factory=dict)


class Copier:
    """Any thread ends a copy, within one batch, by changing its guest's record.

    Whatever goes wrong in a move ends only that move.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._running: _Running | None = None
        self._next_batch_at = 0.0
        self._lock = threading.Lock()

    def run_until(self, deadline: float) -> None:
        """Copy at the allowed rate, until the clock reaches the deadline or nothing is queued."""
        clock = self._context.clock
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

    def wind_up(self, timeout_s: float) -> None:
        """Once the agent is stopping, note how far the running copy has come."""
        if self._lock.acquire(timeout=timeout_s):
            try:
                if self._running:
                    self._finish("the agent is stopping", interrupted=True)
            finally:
                self._lock.release()

    def _queue(self) -> list[tuple[Record, Move]]:
        records = self._context.records.all.values()
        queued = [(r, r.move) for r in records if r.move and r.state is State.QUEUED]
        guests = self._context.seen.tracker.latest.instances if self._context.seen else {}

        def place(each: tuple[Record, Move]) -> tuple[object, ...]:
            guest = guests.get(each[0].uuid) if each[1].unpaced else None
            return *outcomes.place_in_queue(each[1]), sum(
                guest.resident_mib.values()
            ) if guest else 0

        return sorted(queued, key=place)

    def _start_next(self) -> bool:
        context = self._context
        for record, move in self._queue():
            if context.why_halted() or not context.journal.writable():
                break
            account = context.account()
            if not (instance := account.instances.get(record.uuid)):
                continue
            if not outcomes.copying(account, record):
                # A guest that makes room must go before the one that needs it.
                if move.trigger is Trigger.PLAN:
                    break
                continue
            decision = dataclasses.replace(
                decision_for(account, instance, move.reason, move.cpu_nodes, move.memory_nodes),
                trade=move.trade,
                paper=move.paper,
            )
            if self._start(record, move, decision):
                return True
        return False

    def _start(self, record: Record, move: Move, decision: Decision) -> bool:
        context, number = self._context, None
        started, machine = context.clock.now(), context.machine
        assert context.seen is not None
        try:
            if context.records.get(record.uuid, record.name).move is not move:
                return False
            domain = self._floating_domain(record.uuid)
            for uuid in move.partners:  # A swap is not begun unless it can be ended.
                if context.records.get(uuid, "").move:
                    self._floating_domain(uuid)
            cpus = context.seen.limits.cpus_for(domain, move.cpu_nodes)
            claimed_mib = self._claimed_by_others(context.account(), record.uuid)
            for n, mib in decision.outcome.added_mib.items():
                if mib > max(0, self._spare_mib(n, claimed_mib)) + EPSILON:
                    raise Refused(f"node {n} no longer has the free memory")
            control, slow = context.leases.control, context.seen.sample.slow_nodes
            kind, rescue = UnpacedCopy if move.unpaced else Copy, move.trigger is Trigger.SHORTFALL
            copy = kind(
                machine.root, machine.protected, control, domain, move.memory_nodes, slow, rescue
            )
            if not (copying := self._reserve(record, move)):
                return False
            entry = dataclasses.replace(
                Entry.of(decision, move.trigger), to_copy_mib=copy.total_mib
            )
            number = context.journal.begin(entry)
            if copying.lease:
                context.make_room()
                context.leases.confine(copying, cpus)
        except Exception as error:
            status = Status.INTERRUPTED if isinstance(error, Unavailable) else Status.SKIPPED
            result = MoveResult(decision, status, 0, 0, cause_of(error), move.trigger)
            self._end(record, move, number, result)
            return False
        self._running = _Running(copying, move, decision, started, copy, number)
        return True

    def _reserve(self, record: Record, move: Move) -> Record | None:
        """Put the copy and its lease on record, unless either has become impossible."""
        context = self._context
        with context.budget_lock:
            account = context.account()
            record = account.records.get(record.uuid, record)
            queued = record.move is move and record.state is State.QUEUED
            if queued and record.uuid in account.instances:
                copying = outcomes.copying(account, record)
                return copying if copying and context.records.replace(record, copying) else None
        return None

    def _why_it_ends(self, running: _Running) -> str | None:
        context, uuid = self._context, running.record.uuid
        record = context.records.get(uuid, running.record.name)
        if record.move is not running.move or record.state is not State.COPYING:
            return record.reason or "it is gone"
        if running.move.trigger is not Trigger.SHORTFALL and any(
            move.trigger is Trigger.SHORTFALL for _, move in self._queue()
        ):
            return "another move is more urgent"
        return BY_OPERATOR if context.switches.is_kept_out(uuid) else context.why_halted()

    def _step(self, running: _Running) -> None:
        context, now = self._context, self._context.clock.now()
        try:
            if now >= running.recheck_at:
                running.recheck_at = now + _RECHECK_S
                self._floating_domain(running.record.uuid)
                running.claimed_mib = self._claimed_by_others(
                    context.account(), running.record.uuid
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
        calls, caps = 2 if mib else 1, context.caps
        pause_s = max(mib / caps.copy_mib_per_s, calls / caps.calls_per_s)
        self._next_batch_at = context.clock.now() + pause_s

    def _floating_domain(self, uuid: str) -> Domain:
        domain = self._context.machine.scope.apply(self._context.hypervisor.idle_domain(uuid))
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
        memory = read_memory(self._context.machine.root, node)
        kept_mib = claimed_mib.get(node, 0) + self._context.caps.keep_free * memory.total_mib
        return memory.free_mib - kept_mib

    def _finish(self, cause: str, interrupted: bool = False) -> None:
        """Judge a copy by where the kernel says the pages are, not by what the calls returned."""
        context, running, self._running = self._context, self._running, None
        assert running is not None and context.seen is not None
        copy, status, copied_mib = running.copy, Status.FAILED, 0.0
        try:
            strays = copy.strays()
            stray_mib = sum(strays.values())
            merged_mib = 0 if cause else self._note_merged(running.record, strays)
            copied_mib = max(0.0, copy.total_mib - stray_mib)
            balancing = context.seen.sample.snapshot.numa_balancing
            guest_mib = sum(running.decision.instance.resident_mib.values())
            status, cause = outcomes.judge(
                guest_mib, copy.total_mib, stray_mib, cause, interrupted, balancing, merged_mib
            )
        except Exception as error:
            cause = cause_of(error)
        duration_s, trigger = context.clock.now() - running.started, running.move.trigger
        result = MoveResult(running.decision, status, duration_s, copied_mib, cause, trigger)
        self._end(running.record, running.move, running.number, result)

    def _note_merged(self, guest: Record, strays: dict[int, float]) -> float:
        """Put on record what KSM kept from a whole copy, so that no plan counts on it again."""
        most_mib = self._context.machine.protected.merged_mib(guest.name)
        merged = tuple(at_most(strays, most_mib).items())
        self._context.records.update(guest.uuid, guest.name, lambda r: r.but(merged_mib=merged))
        return sum(mib for _, mib in merged)

    def _end(self, guest: Record, move: Move, number: int | None, result: MoveResult) -> None:
        context, status = self._context, result.status
        while (record := context.records.get(guest.uuid, guest.name)).move is move:
            if status is Status.INTERRUPTED and context.leases.stopping:
                after = record.released(result.detail)  # The next agent goes on with it.
            elif status is Status.INTERRUPTED and number and record.state is not State.COPYING:
                break  # Whoever dropped its lease has left the move to go on.
            else:
                after = outcomes.after_move(context.account(), record, result)
            replace = context.records.replace if after.lease else context.leases.replace
            if replace(record, after):
                break
        if status not in (Status.DONE, Status.PARTIAL) and not context.leases.stopping:
            for uuid in context.records.all.keys() & move.partners:
                context.records.update(
                    uuid, "", lambda r: outcomes.after_failed_swap(r, guest.uuid)
                )
        context.journal.end(number, status, result.detail, result.copied_mib, result.duration_s)
        context.results.append(result)
