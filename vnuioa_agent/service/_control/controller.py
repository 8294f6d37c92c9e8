"""Acting on each sample: reconcile, decide, and apply the changes."""

import contextlib
import dataclasses
import importlib
import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from vnuioa_agent._decide import step
from vnuioa_agent._decide.budget import Budget
from vnuioa_agent._decide.draft import Change, decision_for
from vnuioa_agent._decide.tracker import Reading, Tracker
from vnuioa_agent.applier._leases import cause_of
from vnuioa_agent.model._record import Record, State
from vnuioa_agent.model.errors import Error, Unavailable, one_line
from vnuioa_agent.model.move import MoveResult, Status, Trigger
from vnuioa_agent.model.plan import Plan
from vnuioa_agent.model.snapshot import Kind
from vnuioa_agent.sampler.host import Sample
from vnuioa_agent.service._control import reconcile
from vnuioa_agent.service._control.boots import BootPlacer
from vnuioa_agent.service._control.context import BY_OPERATOR, Context, Seen
from vnuioa_agent.service._control.copier import Copier
from vnuioa_agent.service._control.watch import LeaseWatch
from vnuioa_agent.state.entry import Entry

LOG = logging.getLogger(__name__)

_STOP_WAIT_S = 5


class Controller:
    """It runs in observe mode too, where all that it does is release the guests that are ours.

    `on_result` is told of each boot and move, and of each release of a starved guest. So is each
    of `listeners`.
    """

    def __init__(
        self, context: Context, release_on_stop: bool, on_result: Callable[[MoveResult], None]
    ) -> None:
        self.context, self.release_on_stop, self.on_result = context, release_on_stop, on_result
        self.journal, self.gate, self.switches = context.journal, context.gate, context.switches
        self.lease_watch, self.copier = LeaseWatch(context), Copier(context)
        self.boot_placer = BootPlacer(context)
        self.listeners: list[Callable[[MoveResult], None]] = []
        self.decided: step.Decided | None = None
        self._began: tuple[float, Mapping[str, Record]] = context.now(), {}
        self._moved: set[str] = set()
        self._adopt_all = self.journal.lost

    def start(self) -> None:
        """Go on from the journal, and ask to be told of starting guests."""
        self.journal.create()
        reconcile.recover(self.context)
        self.context.hypervisor.on_start(self.boot_placer.starting)

    def enforcing(self) -> bool:
        """Return whether guests can be placed and moved."""
        return not self.context.why_halted() and self.journal.writable()

    def begin_sample(self) -> set[str]:
        """Note that a sample begins, and return the guests whose pages may have moved."""
        records = self.context.records.all
        self._began = self.context.now(), records
        moving = (State.BOOTING, State.COPYING)
        moved, self._moved = self._moved, set()
        return moved | {uuid for uuid, record in records.items() if record.state in moving}

    def observe(self, sample: Sample, guests_known: bool) -> None:
        """Take a sample into the account. Unless libvirt has listed the guests, let all go."""
        context, (began, records) = self.context, self._began
        reading, options = Reading(began, sample.snapshot), context.options
        earlier = context.seen and context.seen.tracker
        tracker = earlier.add(reading, options.samples) if earlier else Tracker(reading)
        context.seen = seen = Seen(sample, tracker, trusted=guests_known)
        self.gate.update()
        if guests_known:
            reconcile.reconcile(context, seen, records, self._adopt_all)
            self._adopt_all = False
        for uuid in list(self.lease_watch.waited_s):
            if uuid not in sample.domains and uuid not in context.records.all:
                del self.lease_watch.waited_s[uuid]

    def act(
        self, halted: str | None = None, replan: bool = False, plan: Plan | None = None
    ) -> step.Decided:
        """Decide, and make the changes. `halted` is a reason to take no lease and queue no move."""
        context, previous = self.context, self.decided
        assert context.seen is not None
        if previous and replan:
            previous = dataclasses.replace(previous, planned_at=0)
        halted = context.why_halted() or halted
        if not (halted or self.journal.writable()):
            halted = "the journal cannot be written"
        visible_mib = {} if halted else self._visible_mib(context.seen)
        decided = step.decide(
            context.account(),
            self.kept_out(),
            previous,
            halted=halted,
            plan=plan,
            visible_mib=visible_mib,
        )
        context.seen = dataclasses.replace(context.seen, tracker=decided.tracker)
        # Those that give up a lease go first, as others may need the budget.
        for change in sorted(decided.changes, key=lambda change: bool(change.after.lease)):
            self.apply(change)
        self.decided = decided
        self.tell()
        return decided

    def apply(self, change: Change) -> None:
        """Make a change. If the record has changed meanwhile, the next cycle decides again."""
        context, before, after = self.context, change.before, change.after
        if not after.lease and after.state is not State.COPYING:
            earned = before.state is State.LEASED
            context.leases.replace(before, after, change.trigger if earned else None)
        elif after.lease and not after.lease.covers_the_same(before.lease):
            self._take(change)
        else:
            context.records.replace(before, after)

    def kept_out(self) -> dict[str, str]:
        """Return the guests that the operator or the host keeps from us, with why."""
        unconfinable = self.context.seen.sample.unconfinable if self.context.seen else ()
        return {
            **dict.fromkeys(self.switches.kept_out(), BY_OPERATOR),
            **dict.fromkeys(unconfinable, "it has no cgroup v2 cpuset"),
        }

    def lose_sight(self) -> None:
        """Let every lease go after a cycle that has failed. The next good sample ends this."""
        if seen := self.context.seen:
            self.context.seen = dataclasses.replace(seen, trusted=False)
        self._release_all("the agent cannot see the host", lambda record: True)

    def copy_until(self, deadline: float) -> None:
        """Make the queued moves, until the clock reaches the deadline."""
        self.copier.run_until(deadline)
        self.tell()

    def tell(self) -> None:
        """Journal, log and pass on what has happened on any thread since the last call."""
        for entry in self.context.leases.write_history(self._described):
            if entry.trigger is Trigger.STARVED and (result := self._as_result(entry)):
                self._pass_on(result)
            else:
                level = logging.DEBUG if entry.trigger is Trigger.LEASE else logging.INFO
                LOG.log(
                    level,
                    "%s (%s): released, as %s",
                    one_line(entry.name),
                    entry.uuid,
                    entry.reason,
                )
        with contextlib.suppress(IndexError):
            while True:
                self._pass_on(self.context.results.popleft())

    def stop(self) -> None:
        """Let every guest go: with no agent, nothing would let a starved one out."""
        self.context.leases.closed = True
        for _ in range(2):  # A thread may have been about to confine a guest the first time.
            self._release_all(
                "the agent is stopping",
                lambda record: self.release_on_stop or record.state is not State.LEASED,
            )
            self.boot_placer.wait_until_idle(_STOP_WAIT_S)
            self.copier.wind_up(_STOP_WAIT_S)
        self.tell()
        self.journal.close()

    def _visible_mib(self, seen: Seen) -> dict[str, dict[int, float]]:
        """Find what NUMA balancing hides of the guests that a rescue could move."""
        snapshot, visible = seen.sample.snapshot, {}
        for guest in snapshot.instances if snapshot.numa_balancing else ():
            if guest.kind is Kind.FLOATING and guest.resident_mib.keys() & snapshot.shortfall_mib:
                with contextlib.suppress(Error, OSError):
                    visible[guest.uuid] = self.context.leases.control.visible_mib(guest.name)
        return visible

    def _release_all(self, reason: str, chosen: Callable[[Record], bool]) -> None:
        for record in self.context.records.all.values():
            if record.lease and chosen(record):
                is_news = record.state is not State.RELEASING
                self.context.leases.release(record, reason, Trigger.UPKEEP if is_news else None)

    def _take(self, change: Change) -> None:
        context, record, lease = self.context, change.after, change.after.lease
        assert lease is not None and context.seen is not None
        with context.budget_lock:
            account = context.account()
            # A boot or a copy may have taken the budget since the decision.
            holders = (other for uuid, other in account.records.items() if uuid != record.uuid)
            fits = Budget(account, holders).fits(lease.nodes, lease.threads, lease.caches)
            if not (fits and context.records.replace(change.before, record)):
                return
        instance, number = account.instances[record.uuid], None
        decision = change.decision or decision_for(account, instance, record.reason, lease.nodes)
        status, detail = Status.DONE, ""
        try:
            cpus = context.seen.limits.cpus_for(
                context.seen.sample.domains[record.uuid], lease.nodes, lease.caches
            )
            number = self.journal.begin(Entry.of(decision, change.trigger))
            context.leases.confine(record, cpus)
        except Exception as error:  # A fault stays with its guest.
            status, detail = Status.SKIPPED, cause_of(error)
            now, our_fault = context.now(), isinstance(error, Unavailable)
            context.leases.release(
                record, detail, change=lambda r: r if our_fault else r.with_lease_delayed(now)
            )
        self.journal.end(number, status, detail)
        result = MoveResult(decision, status, detail=detail, trigger=change.trigger)
        if change.trigger is Trigger.LEASE:
            LOG.debug("%s (%s): %s", one_line(record.name), record.uuid, result)
        else:
            context.results.append(result)

    def _described(self, entry: Entry) -> Entry:
        seen = self.context.seen
        instance = seen and seen.tracker.latest.instances.get(entry.uuid)
        return dataclasses.replace(entry, display_name=instance.display_name) if instance else entry

    def _as_result(self, entry: Entry) -> MoveResult | None:
        account = self.context.account() if self.context.seen else None
        if not (account and entry.status and (instance := account.instances.get(entry.uuid))):
            return None
        decision = decision_for(account, instance, entry.reason)
        return MoveResult(decision, entry.status, detail=entry.detail, trigger=entry.trigger)

    def _pass_on(self, result: MoveResult) -> None:
        instance, seen = result.decision.instance, self.context.seen
        self._moved.add(instance.uuid)
        expected = result.status in (Status.DONE, Status.INTERRUPTED)
        # Under the kernel's balancing, most copies leave it the pages that it is watching.
        expected |= result.status is Status.PARTIAL and bool(seen and seen.limits.numa_balancing)
        level = logging.INFO if expected else logging.WARNING
        LOG.log(level, "%s (%s): %s", one_line(instance.name), instance.uuid, result)
        for listener in (self.on_result, *self.listeners):
            listener(result)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """Give the attributes that `Agent.enforcer` had in earlier releases."""
            return importlib.import_module("vnuioa_agent._compat.enforcer").attribute(self, name)
