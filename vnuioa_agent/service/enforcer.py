"""Acting on a sample: first what protects guests, then the plan's moves at a safe pace."""

import dataclasses
import logging
import math
from collections.abc import Callable, Mapping

from vnuioa_agent.applier.applier import Applier
from vnuioa_agent.applier.ground import Ground
from vnuioa_agent.clock import Clock
from vnuioa_agent.model.errors import one_line
from vnuioa_agent.model.move import MoveResult, Status, Trigger
from vnuioa_agent.model.plan import Action, Decision, Plan
from vnuioa_agent.model.room import Room
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import NodeState, Snapshot
from vnuioa_agent.sampler.host import Sample
from vnuioa_agent.service.boots import Boots
from vnuioa_agent.service.gate import Gate, Stance
from vnuioa_agent.service.outlook import Outlook, less_copies
from vnuioa_agent.service.pacing import Pacer, next_changes, whole_trades
from vnuioa_agent.service.remedies import Remedies
from vnuioa_agent.service.trend import Trend
from vnuioa_agent.service.upkeep import Upkeep
from vnuioa_agent.service.watch import Watch
from vnuioa_agent.state.journal import Journal
from vnuioa_agent.state.switches import Switches

LOG = logging.getLogger(__name__)

_BOOTS_WAIT_S = 5
_TRADE_ENDED = "its trade is over, and the kernel now keeps it with its memory"


@dataclasses.dataclass
class Enforcer:
    """It runs in observe mode too, where all that it does is release the guests that are ours."""

    applier: Applier
    journal: Journal
    gate: Gate
    switches: Switches
    upkeep: Upkeep
    boots: Boots
    trend: Trend
    watch: Watch
    pacer: Pacer
    clock: Clock
    settings: Settings
    release_on_stop: bool
    on_result: Callable[[MoveResult], None]

    def __post_init__(self) -> None:
        self._changed: set[str] = set()
        self._ended: set[str] = set()
        self._traded: set[str] = set()
        for entry in self.journal.found.values():
            age_s = max(0, self.clock.epoch_s() - entry.epoch_s)
            if entry.status:
                self.pacer.note(entry.uuid, entry.trigger, entry.status, age_s)

    def enforcing(self) -> bool:
        """Return whether guests can be placed and moved."""
        return self.gate.allows_moves() and self.journal.writable()

    def moving(self) -> set[str]:
        """Return the guests whose pages we may have moved since the last sample."""
        moving, self._ended = {*self._ended, *self.applier.copying()}, set()
        return moving

    def held(self, sample: Sample) -> dict[str, str]:
        """Return the guests that may not move now, with why."""
        if not self.journal.writable():
            return dict.fromkeys(sample.domains, "the journal cannot be written")
        return {
            **{
                uuid: f"it is resting after a move, for {math.ceil(left_s / 60)} min more"
                for uuid, left_s in self.pacer.resting().items()
            },
            **dict.fromkeys(self.applier.copying(), "its memory is being copied"),
            **dict.fromkeys(self.switches.kept_out(), "the operator released it"),
            **dict.fromkeys(sample.unconfinable, "it has no cgroup v2 cpuset"),
        }

    def lasting(self, snapshot: Snapshot) -> Snapshot:
        """Return the state to plan from, less the room that copies and new guests will take."""
        smoothed = less_copies(self.trend.smoothed(snapshot), self.applier.copying().values())
        return self.boots.arrivals.counted_in(smoothed)

    def room_for_boots(self, snapshot: Snapshot) -> Mapping[int, NodeState]:
        """Return the nodes as a guest that started now would find them."""
        loads = self.trend.loads()
        nodes = {n: dataclasses.replace(node, load=loads[n]) for n, node in snapshot.nodes.items()}
        copies = self.applier.copying().values()
        left = less_copies(dataclasses.replace(snapshot, nodes=nodes), copies)
        return self.boots.arrivals.counted_in(left).nodes

    def protect(self, sample: Sample, guests_known: bool) -> None:
        """Release, undo and widen as needed. None of this waits for a plan or a cooldown."""
        snapshot = sample.snapshot
        self.gate.update()
        unsampled = self.boots.take_unsampled(sample.domains.values())
        self.applier.begin_cycle(self._ground(sample))
        self.watch.add(snapshot)
        remedies = Remedies(snapshot, self.settings)
        self._changed = self.upkeep.run(sample, remedies, unsampled) if guests_known else set()
        if self.gate.stance is Stance.OBSERVE:
            return
        self._traded &= self.journal.confined().keys()
        for move, reason in self.watch.harmful(snapshot, self.applier.copying()):
            instance = next(i for i in snapshot.instances if i.uuid == move.instance.uuid)
            self._remedy(remedies.undo(instance, move, reason), Trigger.UNDO, remedies)
        starved = [i for i in self.watch.starved(snapshot) if i.kind.movable]
        # A few at a time, worst first: the others may stop waiting once those have gone.
        starved.sort(key=lambda i: -(i.cpu_wait or 0) * i.cpu_demand)
        for instance in starved[: self.applier.caps.moves_per_cycle]:
            if decision := remedies.more_cpus(instance):
                if instance.uuid in self._traded:
                    decision = remedies.decide(instance, decision.reason)
                self._remedy(decision, Trigger.STARVED, remedies)
        passed = self._traded - self.watch.trading() - self._changed
        for instance in snapshot.instances:
            if instance.uuid in passed and instance.confined_to:
                # The trend is not told: the guest stays with its memory, and so does its load.
                self.upkeep.release(remedies.decide(instance, _TRADE_ENDED))
                self._changed.add(instance.uuid)

    def enforce(self, sample: Sample, planned_from: Snapshot, plan: Plan) -> None:
        """Start the changes that are due, most urgent first."""
        # After a remedy, the plan is for a host that no longer is.
        if self._changed or not self.gate.allows_moves():
            return
        room = Room.of(planned_from, self.settings)
        overloaded = {n for n, load in room.load.items() if load > self.settings.overload}
        # The last sample may show a rise that the lasting load does not yet.
        margin = self.settings.overload - self.settings.fill_limit
        for n, node in sample.snapshot.nodes.items():
            room.load[n] = max(room.load[n], node.load - margin)

        def urgency(decision: Decision) -> tuple[bool, float]:
            outcome = decision.outcome
            relieves = any(outcome.added_load.get(n, 0) < 0 for n in overloaded)
            gain = outcome.locality.score - decision.before.score
            return relieves, gain * decision.instance.cpu_demand

        waiting = [d for d in self.pacer.settled(plan) if self.trend.knows(d.instance.uuid)]
        waiting.sort(key=urgency, reverse=True)
        self._start_in_turn([d for d in waiting if not d.trade], room, sample.snapshot)
        # A guest whose copy had to queue would be confined on a full host for longer.
        if plan.trade_limit and not self.applier.copying():
            room.max_load = dict.fromkeys(room.load, plan.trade_limit)
            self._start_in_turn(whole_trades(waiting, self.settings), room, sample.snapshot)

    def end_cycle(self, sample: Sample, copy_deadline: float) -> None:
        """Tell the placing of new guests how the host now stands, and copy until the deadline."""
        if not self.gate.enforce:
            self.boots.outlook = None
        else:
            self.boots.outlook = Outlook(
                less_copies(sample.snapshot, self.applier.copying().values()),
                self.trend.copy(),
                self._ground(sample),
                tuple(nic.node for nic in sample.nics),
            )
        self.applier.copy_until(
            copy_deadline,
            lambda uuid: not self.gate.allows_moves() or self.switches.is_kept_out(uuid),
        )
        if not self.gate.allows_moves():
            for uuid in self.switches.kept_out():
                self.applier.cancel(uuid, "the operator released it")
            self.applier.give_up("the agent is paused")
        self._pass_on_results()

    def stop(self) -> None:
        """Let every guest out: with no agent, nothing would relieve a confined guest's node.

        Guests that are kept instead keep their journal entries open, for the next agent to finish.
        """
        self.boots.wait_until_idle(_BOOTS_WAIT_S)
        if self.release_on_stop:
            for uuid, name in self.journal.confined().items():
                self.upkeep.let_out(uuid, name, "the agent is stopping")
        self._pass_on_results()
        self.journal.close()

    def _start_in_turn(self, waiting: list[Decision], room: Room, snapshot: Snapshot) -> None:
        while changes := next_changes(waiting, room, self.applier.moves_left):
            for decision in changes:
                waiting.remove(decision)
                if not self._start(decision, Trigger.PLAN):
                    break  # The rest of a swap has lost its room.
                room.add(decision.outcome)
                if decision.outcome.action is Action.MOVE:
                    self.watch.begin_trial(decision, snapshot)

    def _remedy(self, decision: Decision, trigger: Trigger, remedies: Remedies) -> None:
        """Where nothing else may be done, as when paused or with no journal, release the guest."""
        instance = decision.instance
        if instance.uuid in self._changed:
            return
        release = remedies.decide(instance, decision.reason)
        is_more = decision.outcome.action is Action.MOVE or decision.outcome.memory_nodes
        if not (is_more and self.enforcing() and self._start(decision, trigger)):
            self._start(release, trigger)
        self.watch.forget(instance.uuid)
        self._changed.add(instance.uuid)

    def _start(self, decision: Decision, trigger: Trigger) -> bool:
        if started := self.applier.start(decision, trigger):
            self.trend.shift(decision.outcome.added_load)
            self.boots.arrivals.forget(decision.instance.uuid)
            if decision.trade:
                self._traded.add(decision.instance.uuid)
            else:
                self._traded.discard(decision.instance.uuid)
        return started

    def _ground(self, sample: Sample) -> Ground:
        snapshot = sample.snapshot
        counted = self.boots.arrivals.counted_in(snapshot).nodes
        promised_mib = {
            n: sample.promised_mib[n] + node.free_mib - counted[n].free_mib
            for n, node in snapshot.nodes.items()
        }
        return Ground(sample.topology, sample.floating_cpus, promised_mib, snapshot.numa_balancing)

    def _pass_on_results(self) -> None:
        for result in (*self.boots.take_results(), *self.applier.take_results()):
            instance = result.decision.instance
            self._ended.add(instance.uuid)
            self.pacer.note(instance.uuid, result.trigger, result.status)
            expected = result.status in (Status.DONE, Status.INTERRUPTED)
            # Under the kernel's balancing, most copies leave it the pages that it is watching.
            expected |= result.status is Status.PARTIAL and self.applier.ground.numa_balancing
            level = logging.INFO if expected else logging.WARNING
            LOG.log(level, "%s (%s): %s", one_line(instance.name), instance.uuid, result)
            self.on_result(result)
