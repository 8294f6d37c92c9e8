"""The agent's tasks, and its cycle: sample, decide, apply and report."""

import dataclasses
import logging
import time
from collections.abc import Callable

from vnuioa_agent import VERSION
from vnuioa_agent.api import display
from vnuioa_agent.api.view import View
from vnuioa_agent.clock import Clock
from vnuioa_agent.daemon.overloads import Overloads
from vnuioa_agent.daemon.prober import Prober
from vnuioa_agent.daemon.recorder import Cycle, Recorder
from vnuioa_agent.daemon.task import Task
from vnuioa_agent.decide import caches
from vnuioa_agent.decide.step import Decided
from vnuioa_agent.enforce import watch
from vnuioa_agent.enforce.controller import Controller
from vnuioa_agent.enforce.interrupts import Steerer
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.hypervisor import Counters, Hypervisor
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.model import missing_specs
from vnuioa_agent.model.errors import Unavailable, one_line
from vnuioa_agent.model.fixable import Fixable
from vnuioa_agent.model.plan import Plan
from vnuioa_agent.model.report import GuestSummary, Report, ReportedNic, Scoring, physnet_key
from vnuioa_agent.outage import Outage
from vnuioa_agent.reporting.notifications import Notifications
from vnuioa_agent.reporting.publisher import Publisher
from vnuioa_agent.reporting.reporter import Reporter
from vnuioa_agent.sampler.host import Sample, Sampler
from vnuioa_agent.trial.membership import Turn

LOG = logging.getLogger(__name__)

# Where one thread does everything, copies get this share of each interval.
_COPY_SHARE = 0.5
_TICK_S = 1
_FLUSH_S = 2.0
# libvirt asks each QEMU for its block counters, so they are polled less often than we sample.
_COUNTERS_INTERVAL_S = 30


@dataclasses.dataclass
class Agent:
    """The parts of an agent, and the tasks that run them.

    With no reporter it writes nothing to placement, and with no recorder no timeline. `scoring` is
    the host's own, which a trial does not change.
    """

    hypervisor: Hypervisor
    sampler: Sampler
    prober: Prober | None
    machine: Machine
    scoring: Scoring
    reporter: Reporter | None
    notifications: Notifications
    controller: Controller
    clock: Clock
    interval_s: float
    locality_interval_s: float
    recorder: Recorder | None = None
    steerer: Steerer | None = None

    def __post_init__(self) -> None:
        self.sample: Sample | None = None
        self.plan: Plan | None = None
        self.trial_turn: Turn | None = None
        self.keep_figures: Callable[[], None] | None = None
        self.cycled_at = self.clock.now()
        self._domains: list[Domain] = []
        self._listed = self._replan = self._cycle_failed = False
        self._libvirt = Outage(LOG, "Listing guests", "measuring the known ones and moving none")
        self._locality_due = self._counters_due = 0.0
        self._check_lists, self._told_of_specs = True, False
        self._untraced: set[str] = set()
        self._shortfalls: dict[int, str] = {}
        self._overloads = Overloads(self.notifications.overloaded)
        self._publisher = self.reporter and Publisher(self.reporter, self.clock)
        self._shown: tuple[View, Decided] | None = None
        if recorder := self.recorder:
            self.controller.listeners.append(lambda r: recorder.told(self.clock.epoch_s(), r))

    def tasks(self) -> list[Task]:
        """Return what the daemon runs side by side. The cycle comes first."""
        tasks = [
            Task("cycle", self.interval_s, self._sample_and_act),
            Task("watch on leases", watch.INTERVAL_S, self.controller.lease_watch.check),
            Task("copy", _TICK_S, self._copy, fills_its_interval=True),
        ]
        if self._publisher:
            tasks.append(Task("report", min(_TICK_S, self.interval_s), self._publisher.publish))
        if self.recorder:
            tasks.append(Task("timeline", self.interval_s, self.recorder.write))
        if self.keep_figures:
            tasks.append(Task("trial", self.interval_s, self.keep_figures))
        if self.steerer:
            tasks.append(Task("interrupts", self.interval_s, self.steerer.run))
        if self.prober:
            tasks.append(Task("probe", self.interval_s, self._probe))
        return tasks

    def cycle(self) -> None:
        """Do each task once, on this thread. The first cycle only reads the counters."""
        deadline = self.clock.now() + _COPY_SHARE * self.interval_s
        for task in self.tasks():
            if not task.fills_its_interval:
                task.run()
        self.controller.copy_until(deadline)

    def view(self) -> View:
        """Return the last cycle's figures, and the agent's state now. Any thread may call this."""
        controller = self.controller
        troubles = {
            "libvirt": self._libvirt.ongoing,
            "placement": self._publisher and self._publisher.failing,
            "bus": self.notifications.bus.ongoing,
            "journal": controller.journal.failing,
            "timeline": self.recorder and self.recorder.outage.ongoing,
            "cycle": self._cycle_failed or (self._listed and controller.host.is_blind()),
            "release": controller.leases.stuck,
        }
        failing = tuple(name for name in troubles if troubles[name])
        if self._shown is None:
            cause = f", and these are failing: {', '.join(failing)}" if failing else ""
            raise Unavailable(
                f"the agent has no sample yet{cause}; try again in {self.interval_s:g} s"
            )
        view, decided = self._shown
        records, waited_s = controller.host.records.all, controller.lease_watch.waited_s
        pause = controller.gate.pause_in_force()
        return dataclasses.replace(
            view,
            host_pause=pause.as_json() if pause else None,
            agent=controller.gate.state(),
            why_observing=controller.gate.why_observing,
            trial=self.trial_turn and self.trial_turn.as_json(),
            planned={d.instance.uuid: d.instance for d in decided.plan.decisions},
            overloaded=self._overloads.nodes,
            failing=failing,
            guests=display.guest_states(decided, records, waited_s),
            nodes=display.node_states(decided, records),
        )

    def replan(self) -> None:
        """Have the next cycle plan anew and check the lists of guests, as after a reload."""
        self._replan = self._check_lists = True
        self._locality_due = min(self._locality_due, self.clock.now() + self.locality_interval_s)

    def stop(self) -> None:
        """Release guests and interrupts, and tell the scheduler that nothing enforces here."""
        self.controller.stop()
        if self.controller.gate.enforce and self._publisher and (last := self._publisher.pending):
            last = dataclasses.replace(last, enforcing=False, timestamp=int(time.time()))
            self._publisher.publish_last(last)
        if self.steerer:
            self.steerer.run()
        self.notifications.flush(_FLUSH_S)
        if self.recorder:
            self.recorder.write_last()

    def _sample_and_act(self) -> None:
        self.cycled_at = self.clock.now()
        try:
            self._act_on(self._take_sample())
        except Exception:
            self._cycle_failed = True
            self.controller.lose_sight()
            raise
        self._cycle_failed = False

    def _take_sample(self) -> Sample:
        moving = self.controller.begin_sample()
        counters: dict[str, Counters] = {}
        try:
            self._domains, self._listed = self.hypervisor.domains(), True
            if self.clock.now() >= self._counters_due:
                counters = self.hypervisor.counters()
                # The first poll gives no rate yet, so the second follows at the next sample.
                self._counters_due = self.clock.now() + (_COUNTERS_INTERVAL_S if self.sample else 0)
        except Unavailable as error:
            self._libvirt.failed(error)
        else:
            self._libvirt.worked()
            self._tell_of_scope()
        records = self.controller.host.records.all
        merged_mib = {uuid: dict(r.merged_mib) for uuid, r in records.items() if r.merged_mib}
        self.sample = self.sampler.sample(self._domains, counters, moving, merged_mib)
        return self.sample

    def _act_on(self, sample: Sample) -> None:
        controller = self.controller
        controller.observe(sample, guests_known=self._listed)
        tell_locality = bool(self.locality_interval_s) and self.clock.now() >= self._locality_due
        previous, replan, self._replan = controller.decided, self._replan or tell_locality, False
        decided = controller.act(
            "libvirt does not answer" if self._libvirt.ongoing else None, replan
        )
        if previous is None:
            return
        if decided.before.is_settled:
            load = display.home_loads(decided)
            self._overloads.note(load, controller.host.options.settings.overload)
        self._tell_of_untraced(sample)
        self._tell_of_shortfalls(decided)
        if self.plan is None or decided.changes or decided.plan is not previous.plan:
            self.plan = display.measured_plan(decided)
        host, snapshot = self.notifications.host, decided.planned_from.measured
        self._shown = (
            View(
                host,
                sample,
                snapshot,
                self.plan,
                self.controller.host.options.settings,
                time.time(),
            ),
            decided,
        )
        if self.recorder:
            self.recorder.saw(
                Cycle(
                    epoch_s=self.clock.epoch_s(),
                    reading=decided.account.tracker.latest,
                    domains=sample.domains,
                    plan=self.plan,
                    records=controller.host.records.all,
                    waited_s=dict(controller.lease_watch.waited_s),
                    enforcing=not controller.gate.why_halted(),
                )
            )
        if self._publisher and sample.snapshot.nodes_trustworthy:
            self._publisher.pending = self.report()
        if tell_locality:
            self._locality_due = self.clock.now() + self.locality_interval_s
            self.notifications.measured(self.plan)

    def _copy(self) -> None:
        self.controller.copy_until(self.clock.now() + _TICK_S)

    def _probe(self) -> None:
        """Not by the first sample, in which any host looks quiet."""
        if self.prober and self._shown and not self._libvirt.ongoing:
            self.prober.probe_if_due(self._shown[0].sample, self._domains)

    def _tell_of_scope(self) -> None:
        scope = self.machine.scope
        if self._check_lists:
            self._check_lists = self._told_of_specs = False
            for line in scope.unmatched(self._domains):
                LOG.warning("%s", line)
        if not self._told_of_specs and any(map(scope.awaits_choice, self._domains)):
            self._told_of_specs = True
            LOG.warning(
                "Some guests are left alone: %s. %s", missing_specs.CAUSE, missing_specs.FIX
            )

    def _tell_of_untraced(self, sample: Sample) -> None:
        """Log each cause once while it lasts, however many guests it affects."""
        causes = {
            cause: f"{name} of {instance.name}"
            for instance in sample.snapshot.instances
            for name, cause in instance.untraced.items()
        }
        for cause in causes.keys() - self._untraced:
            LOG.info("The node of %s is unknown: %s", one_line(causes[cause]), one_line(cause))
        self._untraced = set(causes)

    def _tell_of_shortfalls(self, decided: Decided) -> None:
        for node, cause in decided.shortfalls.items() - self._shortfalls.items():
            short_mib = decided.account.sampled.shortfall_mib[node]
            LOG.warning("Guests bound to node %d lack %.0f MiB there: %s", node, short_mib, cause)
        for node in self._shortfalls.keys() - decided.shortfalls.keys():
            LOG.info("Guests bound to node %d have their memory again", node)
        self._shortfalls = dict(decided.shortfalls)

    def report(self) -> Report:
        """Return what the scheduler is to be told after the last cycle."""
        assert self._shown is not None
        view, decided = self._shown
        sample, plan = view.sample, view.plan
        nodes, pause = decided.account.nodes, self.controller.gate.pause()
        # The weigher prefers enforcing hosts, and would send one arm most of the new I/O guests.
        hidden = self.trial_turn is not None and self.trial_turn.trial.compares_modes
        enforcing = not (hidden or self._libvirt.ongoing) and self.controller.enforcing()
        return Report(
            timestamp=int(time.time()),
            enforcing=enforcing,
            cache_room=caches.room(decided.account, sample.topology, enforcing),
            nodes={n: dataclasses.replace(at, load=min(1, at.load)) for n, at in nodes.items()},
            latency=sample.snapshot.latency,
            nics=tuple(
                ReportedNic(nic.node, physnet_key(nic.physnet) if nic.physnet else None)
                for nic in sample.nics
            ),
            vcpus=None if self._libvirt.ongoing else sample.nova_vcpus,
            guests=GuestSummary.of(decision.before for decision in plan.decisions),
            fixable=Fixable.of(plan, self.controller.host.options.settings.min_gain),
            packs_cells=sample.nova.packs_cells,
            vgpu_nodes=sample.traffic.wiring.vgpu_nodes,
            in_trial=self.trial_turn is not None,
            scoring=self.scoring,
            version=VERSION,
            managed=self.machine.scope.reported(),
            paused=pause is not None,
            paused_until=pause.until if pause else None,
        )
