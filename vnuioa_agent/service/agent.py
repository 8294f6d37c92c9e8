"""One cycle of the agent: sample, plan, report, and in enforce mode act."""

import dataclasses
import logging
import time

from vnuioa_agent.clock import Clock
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.hypervisor import Counters, Hypervisor
from vnuioa_agent.model.errors import Unavailable, one_line
from vnuioa_agent.model.plan import History, Plan
from vnuioa_agent.model.report import GuestSummary, Report, ReportedNic, physnet_key
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Snapshot
from vnuioa_agent.outage import Outage
from vnuioa_agent.policies import Policy
from vnuioa_agent.reporting.notifications import Notifications
from vnuioa_agent.reporting.reporter import Reporter
from vnuioa_agent.sampler.host import Sample, Sampler
from vnuioa_agent.service.enforcer import Enforcer
from vnuioa_agent.service.overloads import Overloads
from vnuioa_agent.service.prober import Prober
from vnuioa_agent.service.view import View

LOG = logging.getLogger(__name__)

# Copies get this share of each interval, so that the next sample is never late.
_COPY_SHARE = 0.5
_FLUSH_S = 2.0
# libvirt asks each QEMU for its block counters, so they are polled less often than we sample.
_COUNTERS_INTERVAL_S = 30
# On a calm host, a search that would find nothing again is the largest cost of a cycle.
_CALM_REPLAN_S = 35


@dataclasses.dataclass
class Agent:
    """With no reporter it writes nothing to placement."""

    hypervisor: Hypervisor
    sampler: Sampler
    prober: Prober | None
    policy: Policy
    settings: Settings
    reporter: Reporter | None
    notifications: Notifications
    enforcer: Enforcer
    clock: Clock
    interval_s: float
    locality_interval_s: float

    def __post_init__(self) -> None:
        self.sample: Sample | None = None
        self.plan: Plan | None = None
        self._planned_from: Snapshot | None = None
        self._domains: list[Domain] = []
        self._listed = False
        self._libvirt = Outage(LOG, "Listing guests", "measuring the known ones and moving none")
        self._locality_due = self._counters_due = self._replan_due = 0.0
        self._untraced: set[str] = set()
        self._overloads = Overloads(self.notifications.overloaded)
        self._view: View | None = None

    def cycle(self) -> None:
        """Do one round. The first only reads the counters that the second compares with."""
        first, enforcer = self.sample is None, self.enforcer
        sample = self._take_sample()
        libvirt_answers = not self._libvirt.ongoing
        if libvirt_answers and self.prober and self.prober.probe_if_due(sample, self._domains):
            self.sampler.fabric.forget()
            self._take_sample()  # So that the next sample's load leaves the probe out.
            return
        copy_deadline = self.clock.now() + _COPY_SHARE * self.interval_s
        if not first:
            enforcer.trend.add(sample.snapshot)
            self._overloads.update(enforcer.trend)
        enforcer.protect(sample, guests_known=self._listed)
        if first:
            enforcer.end_cycle(sample, copy_deadline)
            return

        self._tell_of_untraced(sample)
        tell_locality = bool(self.locality_interval_s) and self.clock.now() >= self._locality_due
        planned_from, plan = self._plan_for(sample, fresh=tell_locality)
        host = self.notifications.host
        self._view = View(host, sample, planned_from, plan, self.settings, time.time())
        # The guests come first: a slow placement must not age the sample that we act on.
        if libvirt_answers:
            enforcer.enforce(sample, planned_from, plan)
        enforcer.end_cycle(sample, copy_deadline)
        if self.reporter and sample.snapshot.nodes_trustworthy:
            enforcing = libvirt_answers and enforcer.enforcing()
            self.reporter.publish(self._report(sample, plan, enforcing))
        if tell_locality:
            self._locality_due = self.clock.now() + self.locality_interval_s
            self.notifications.measured(plan)

    def view(self) -> View:
        """Return the last cycle's figures, and the agent's state now. Any thread may call this."""
        if self._view is None:
            raise Unavailable(f"the agent has no sample yet; try again in {self.interval_s:g} s")
        failing = {
            "libvirt": self._libvirt.ongoing,
            "placement": self.reporter and self.reporter.failing,
            "bus": self.notifications.bus.ongoing,
            "journal": self.enforcer.journal.failing,
        }
        return dataclasses.replace(
            self._view,
            agent=self.enforcer.gate.state(),
            overloaded=self._overloads.nodes,
            failing=tuple(name for name in failing if failing[name]),
        )

    def replan(self) -> None:
        """Have the next cycle plan anew, as after a change of options."""
        self._replan_due = 0.0
        self._locality_due = min(self._locality_due, self.clock.now() + self.locality_interval_s)

    def stop(self) -> None:
        """Release the guests, and tell the scheduler that nothing enforces here now."""
        self.enforcer.stop()
        sample, plan = self.sample, self.plan
        if self.enforcer.gate.enforce and self.reporter and sample and plan:
            self.reporter.publish(self._report(sample, plan, enforcing=False), last=True)
        self.notifications.flush(_FLUSH_S)

    def _take_sample(self) -> Sample:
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
        moving = self.enforcer.moving()
        self.sample = self.sampler.sample(self._domains, counters, moving)
        return self.sample

    def _plan_for(self, sample: Sample, fresh: bool) -> tuple[Snapshot, Plan]:
        """Plan anew, unless the last plan changed nothing, is recent, and nothing is urgent."""
        earlier = self.plan
        if (
            earlier
            and self._planned_from
            and not (fresh or earlier.changes)
            and self.clock.now() < self._replan_due
            and _placing(self._planned_from) == _placing(sample.snapshot)
            and not self.enforcer.trend.overloaded()
        ):
            return self._planned_from, earlier
        decisions = earlier.decisions if earlier else ()
        history = History(
            held=self.enforcer.held(sample),
            io_intensive=frozenset(d.instance.uuid for d in decisions if d.io_intensive),
            trading=self.enforcer.watch.trading(),
        )
        self._planned_from = self.enforcer.lasting(sample.snapshot)
        self.plan = self.policy(self._planned_from, history, self.settings)
        self._replan_due = self.clock.now() + _CALM_REPLAN_S
        return self._planned_from, self.plan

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

    def _report(self, sample: Sample, plan: Plan, enforcing: bool) -> Report:
        return Report(
            timestamp=int(time.time()),
            enforcing=enforcing,
            nodes=self.enforcer.room_for_boots(sample.snapshot),
            latency=sample.snapshot.latency,
            nics=tuple(
                ReportedNic(nic.node, physnet_key(nic.physnet) if nic.physnet else None)
                for nic in sample.nics
            ),
            vcpus=None if self._libvirt.ongoing else sample.nova_vcpus,
            guests=GuestSummary.of(decision.before for decision in plan.decisions),
        )


def _placing(snapshot: Snapshot) -> list[tuple[object, ...]]:
    return [(i.uuid, i.kind, i.confined_to) for i in snapshot.instances]
