"""Acting on each sample: reconcile, decide, and apply the changes."""

import collections
import contextlib
import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Mapping

from vnuioa_agent.clock import Clock
from vnuioa_agent.decide import outcomes, step
from vnuioa_agent.decide.draft import Change, decision_for
from vnuioa_agent.decide.harm import HOST
from vnuioa_agent.decide.tracker import Reading, Tracker
from vnuioa_agent.enforce import reconcile
from vnuioa_agent.enforce.boots import BootPlacer
from vnuioa_agent.enforce.copier import Copier
from vnuioa_agent.enforce.gate import BY_OPERATOR, Gate
from vnuioa_agent.enforce.host_state import HostState, Seen
from vnuioa_agent.enforce.leases import Leases, Request, cause_of
from vnuioa_agent.enforce.watch import LeaseWatch
from vnuioa_agent.host.hypervisor import Hypervisor
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.model.errors import Error, Unavailable, one_line
from vnuioa_agent.model.move import MoveResult, Status, Trigger
from vnuioa_agent.model.record import Record, State
from vnuioa_agent.model.snapshot import Kind
from vnuioa_agent.sampler.host import Sample
from vnuioa_agent.state.entry import Entry

LOG = logging.getLogger(__name__)

_STOP_WAIT_S = 5


class Controller:
    """The control loop. In observe mode, all that it does is release the guests that are ours.

    Each of `listeners` is told of each boot and move, and of each release of a starved guest.
    """

    def __init__(
        self,
        host: HostState,
        leases: Leases,
        gate: Gate,
        machine: Machine,
        hypervisor: Hypervisor,
        clock: Clock,
    ) -> None:
        self.host, self.leases, self.gate, self.journal = host, leases, gate, leases.journal
        self.release_on_stop, self._clock = True, clock
        self._results: collections.deque[MoveResult] = collections.deque()
        tell = self._results.append
        self.lease_watch = LeaseWatch(host, leases, machine)
        self.copier = Copier(host, leases, gate, machine, hypervisor, clock, tell)
        self.boot_placer = BootPlacer(host, leases, gate, machine, tell)
        self.listeners: list[Callable[[MoveResult], None]] = []
        self.decided: step.Decided | None = None
        self._began: tuple[float, Mapping[str, Record]] = self.host.now(), {}
        self._period: tuple[float, float] | None = None
        self._moved: set[str] = set()
        self._adopt_all = self.journal.lost
        self.journal.create()
        reconcile.recover(leases)
        hypervisor.on_start(self.boot_placer.starting)

    def enforcing(self) -> bool:
        """Return whether guests can be placed and moved."""
        return not self.gate.why_halted() and self.journal.writable()

    def keep_within(self, period: tuple[float, float] | None) -> None:
        """In a trial's period, forget what guests owe from earlier, and let no copy outlast it."""
        earlier, self._period = self._period, period
        if period and period != earlier:
            began = self.host.now() - (self._clock.epoch_s() - period[0])
            afresh = functools.partial(outcomes.afresh, since=began, options=self.host.options)
            for record in self.host.records.all.values():
                self.host.records.update(record.uuid, record.name, afresh)
            self.host.repaid_at.clear()

    def begin_sample(self) -> set[str]:
        """Note that a sample begins, and return the guests whose pages may have moved."""
        records = self.host.records.all
        self._began = self.host.now(), records
        moving = (State.BOOTING, State.COPYING)
        moved, self._moved = self._moved, set()
        return moved | {uuid for uuid, record in records.items() if record.state in moving}

    def observe(self, sample: Sample, guests_known: bool) -> None:
        """Take a sample into the account. Unless libvirt has listed the guests, let all go."""
        (began, records) = self._began
        reading, options = Reading(began, sample.snapshot), self.host.options
        earlier = self.host.seen and self.host.seen.tracker
        tracker = earlier.add(reading, options, self.host.bursts) if earlier else Tracker(reading)
        self.host.seen = seen = Seen(sample, tracker, trusted=guests_known)
        self.gate.update()
        if guests_known:
            reconcile.reconcile(self.leases, self.gate, seen, records, self._adopt_all)
            self._adopt_all = False
        for kept in self.lease_watch.waited_s, self.host.repaid_at, self.copier.busy_until:
            for uuid in set(kept) - sample.domains.keys() - {HOST, *self.host.records.all}:
                del kept[uuid]

    def act(self, halted: str | None = None, replan: bool = False) -> step.Decided:
        """Decide, and make the changes. `halted` is a reason to take no lease and queue no move."""
        previous = self.decided
        assert self.host.seen is not None
        if previous and replan:
            previous = dataclasses.replace(previous, planned_at=0)
        halted = self.gate.why_halted() or halted
        if not (halted or self.journal.writable()):
            halted = "the journal cannot be written"
        visible_mib = {} if halted else self._visible_mib(self.host.seen)
        account, held = self.host.account(), self.kept_out()
        left_s = self._period[1] - self._clock.epoch_s() if self._period else math.inf
        asked = (uuid for uuid, record in account.records.items() if record.moves_by_hand)
        by_hand = [uuid for uuid in asked if not self.gate.why_halted(uuid, by_hand=True)]
        decided = step.decide(
            account,
            held,
            previous,
            halted=halted,
            visible_mib=visible_mib,
            left_s=left_s,
            by_hand=by_hand,
        )
        # Those that give up a lease go first, as others may need the budget.
        for change in sorted(decided.changes, key=lambda change: bool(change.after.lease)):
            self.apply(change)
        self.decided = decided
        self.publish_results()
        return decided

    def apply(self, change: Change) -> None:
        """Make a change. If the record has changed meanwhile, the next cycle decides again."""
        before, after = change.before, change.after
        if not after.lease and after.state is not State.COPYING:
            at_home = before.state is State.LEASED
            self.leases.replace(before, after, change.trigger if at_home else None)
        elif after.lease and not after.lease.covers_the_same(before.lease):
            self._take(change)
        else:
            self.host.records.replace(before, after)

    def kept_out(self) -> dict[str, str]:
        """Return the guests that the operator or the host keeps from us, with why."""
        unconfinable = self.host.seen.sample.unconfinable if self.host.seen else ()
        busy = [uuid for uuid, end in list(self.copier.busy_until.items()) if end > self.host.now()]
        return {
            **dict.fromkeys(busy, "libvirt is busy with it"),
            **dict.fromkeys(self.gate.switches.kept_out(), BY_OPERATOR),
            **dict.fromkeys(unconfinable, "it has no cgroup v2 cpuset"),
        }

    def lose_sight(self) -> None:
        """Let every lease go after a cycle that has failed. The next good sample ends this."""
        if seen := self.host.seen:
            self.host.seen = dataclasses.replace(seen, trusted=False)
        self._release_all("the agent cannot see the host", lambda record: True)

    def copy_until(self, deadline: float) -> None:
        """Make the queued moves, until the clock reaches the deadline."""
        self.copier.run_until(deadline)
        self.publish_results()

    def publish_results(self) -> None:
        """Journal, log and pass on what has happened on any thread since the last call."""
        for entry in self.leases.write_history(self._described):
            if entry.trigger is Trigger.STARVED and (result := self._as_result(entry)):
                self._pass_on(result)
            else:
                name = one_line(entry.name)
                LOG.info("%s (%s): released, as %s", name, entry.uuid, entry.reason)
        with contextlib.suppress(IndexError):
            while True:
                self._pass_on(self._results.popleft())

    def stop(self) -> None:
        """Let every guest go: with no agent, nothing would let a starved one out."""
        self._clock.stopping.set()
        for _ in range(2):  # A thread may have been about to confine a guest the first time.
            self._release_all(
                "the agent is stopping",
                lambda record: self.release_on_stop or record.state is not State.LEASED,
            )
            self.boot_placer.wait_until_idle(_STOP_WAIT_S)
            self.copier.wind_up(_STOP_WAIT_S)
        self.publish_results()
        self.journal.close()

    def _visible_mib(self, seen: Seen) -> dict[str, dict[int, float]]:
        """Find what NUMA balancing hides of the guests that a rescue could move."""
        snapshot, visible = seen.sample.snapshot, {}
        for guest in snapshot.instances if snapshot.numa_balancing else ():
            if guest.kind is Kind.FLOATING and guest.resident_mib.keys() & snapshot.shortfall_mib:
                with contextlib.suppress(Error, OSError):
                    visible[guest.uuid] = self.leases.control.visible_mib(guest.name)
        return visible

    def _release_all(self, reason: str, chosen: Callable[[Record], bool]) -> None:
        for record in self.host.records.all.values():
            if record.lease and chosen(record):
                is_news = record.state is not State.RELEASING
                self.leases.release(record, reason, Trigger.UPKEEP if is_news else None)

    def _take(self, change: Change) -> None:
        record, lease, seen = change.after, change.after.lease, self.host.seen
        assert lease is not None and seen is not None
        instance = seen.tracker.smoothed[record.uuid]
        decision = change.decision or decision_for(
            self.host.account(), instance, record.reason, lease.nodes
        )
        cpus = functools.partial(
            seen.limits.cpus_for, seen.sample.domains[record.uuid], lease.nodes, lease.caches
        )
        request = Request(change.before, record, Entry.of(decision, change.trigger), cpus)
        if not (attempt := self.leases.take(lambda account: request)):
            return
        status, detail = (
            (Status.SKIPPED, cause_of(attempt.error)) if attempt.error else (Status.DONE, "")
        )
        if attempt.error and not isinstance(attempt.error, Unavailable):
            self.host.owe(record.uuid, math.inf)  # So that it is not tried in every cycle.
        self.journal.end(attempt.number, status, detail)
        result = MoveResult(decision, status, detail=detail, trigger=change.trigger)
        if change.trigger is Trigger.LEASE:
            LOG.info("%s (%s): %s", one_line(record.name), record.uuid, result)
        else:
            self._results.append(result)

    def _described(self, entry: Entry) -> Entry:
        seen = self.host.seen
        instance = seen and seen.tracker.latest.instances.get(entry.uuid)
        return dataclasses.replace(entry, display_name=instance.display_name) if instance else entry

    def _as_result(self, entry: Entry) -> MoveResult | None:
        account = self.host.account() if self.host.seen else None
        if not (account and entry.status and (instance := account.instances.get(entry.uuid))):
            return None
        decision = decision_for(account, instance, entry.reason)
        return MoveResult(decision, entry.status, detail=entry.detail, trigger=entry.trigger)

    def _pass_on(self, result: MoveResult) -> None:
        instance, seen = result.decision.instance, self.host.seen
        self._moved.add(instance.uuid)
        expected = result.status in (Status.DONE, Status.INTERRUPTED)
        # Under the kernel's balancing, most copies leave it the pages that it is watching.
        expected |= result.status is Status.PARTIAL and bool(
            seen and seen.sample.snapshot.numa_balancing
        )
        level = logging.INFO if expected else logging.WARNING
        LOG.log(level, "%s (%s): %s", one_line(instance.name), instance.uuid, result)
        for listener in self.listeners:
            listener(result)
