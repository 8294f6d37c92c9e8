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
from vnuioa_agent.outage import Outage
from vnuioa_agent.policies import Policy
from vnuioa_agent.reporting.notifications import Notifications
from vnuioa_agent.reporting.placement import Reporter
from vnuioa_agent.sampler.host import Sample, Sampler
from vnuioa_agent.service.enforcer import Enforcer
from vnuioa_agent.service.prober import Prober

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
    """With no enforcer it only observes, and with no reporter it writes nothing to placement."""

    hypervisor: Hypervisor
    sampler: Sampler
    prober: Prober | None
    policy: Policy
    settings: Settings
    reporter: Reporter | None
    notifications: Notifications
    enforcer: Enforcer | None
    clock: Clock
    interval_s: float
    locality_interval_s: float

    def __post_init__(self) -> None:
        self.sample: Sample | None = None
        self.plan: Plan | None = None
        self._domains: list[Domain] = []
        self._libvirt = Outage(LOG, "Listing guests", "measuring the known ones and moving none")
        self._locality_due = self._counters_due = self._replan_due = 0.0
        self._untraced: set[str] = set()

    def cycle(self) -> None:
        """Do one round. The first only reads the counters that the second compares with."""
        first = self.sample is None
        sample = self._take_sample()
        prober = None if self._libvirt.ongoing else self.prober
        if prober and prober.probe_if_due(sample, self._domains):
            self.sampler.fabric.forget()
            self._take_sample()  # So that the next sample's load leaves the probe out.
            return
        if first:
            return

        self._tell_of_untraced(sample)
        enforcer = None if self._libvirt.ongoing else self.enforcer
        if enforcer:
            sample = dataclasses.replace(sample, snapshot=enforcer.less_copies(sample.snapshot))
        tell_locality = bool(self.locality_interval_s) and self.clock.now() >= self._locality_due
        plan = self._plan_for(sample, enforcer, fresh=tell_locality)
        # The guests come first: a slow placement must not age the sample that we act on.
        if enforcer:
            enforcer.enforce(sample, plan, self.clock.now() + _COPY_SHARE * self.interval_s)
        if self.reporter and sample.snapshot.nodes_trustworthy:
            self.reporter.publish(self._report(sample, plan, enforcing=enforcer is not None))
        if tell_locality:
            self._locality_due = self.clock.now() + self.locality_interval_s
            self.notifications.measured(plan)

    def stop(self) -> None:
        """Release the guests, and tell the scheduler that nothing enforces here now."""
        if self.enforcer and self.sample:
            self.enforcer.stop(self._domains, self.sample.topology)
            if self.reporter and self.plan and self.sample.snapshot.nodes_trustworthy:
                self.reporter.publish(self._report(self.sample, self.plan, enforcing=False))
        self.notifications.flush(_FLUSH_S)

    def _take_sample(self) -> Sample:
        counters: dict[str, Counters] = {}
        try:
            self._domains = self.hypervisor.domains()
            if self.clock.now() >= self._counters_due:
                counters = self.hypervisor.counters()
                # The first poll gives no rate yet, so the second follows at the next sample.
                self._counters_due = self.clock.now() + (_COUNTERS_INTERVAL_S if self.sample else 0)
        except Unavailable as error:
            self._libvirt.failed(error)
        else:
            self._libvirt.worked()
        moving = self.enforcer.pacer.resting() if self.enforcer else ()
        self.sample = self.sampler.sample(self._domains, counters, moving)
        return self.sample

    def _plan_for(self, sample: Sample, enforcer: Enforcer | None, fresh: bool) -> Plan:
        """Plan anew, unless the last plan changed nothing, is recent, and nothing is urgent."""
        snapshot, earlier = sample.snapshot, self.plan
        if (
            earlier
            and not (fresh or earlier.changes)
            and self.clock.now() < self._replan_due
            and len(earlier.decisions) == len(snapshot.instances)
            and all(node.load <= self.settings.overload for node in snapshot.nodes.values())
        ):
            return earlier
        decisions = earlier.decisions if earlier else ()
        history = History(
            held=enforcer.held(sample) if enforcer else {},
            io_intensive=frozenset(d.instance.uuid for d in decisions if d.io_intensive),
        )
        self.plan = self.policy(snapshot, history, self.settings)
        self._replan_due = self.clock.now() + _CALM_REPLAN_S
        return self.plan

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
            nodes=sample.snapshot.nodes,
            latency=sample.snapshot.latency,
            nics=tuple(
                ReportedNic(nic.node, physnet_key(nic.physnet) if nic.physnet else None)
                for nic in sample.nics
            ),
            vcpus=None if self._libvirt.ongoing else sample.nova_vcpus,
            guests=GuestSummary.of(decision.before for decision in plan.decisions),
        )
