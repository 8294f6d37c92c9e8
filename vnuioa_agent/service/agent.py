"""One cycle of the agent: sample, plan, report, and in enforce mode act."""

import dataclasses
import logging
import time

from vnuioa_agent.clock import Clock
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.hypervisor import Hypervisor
from vnuioa_agent.model.errors import Unavailable
from vnuioa_agent.model.plan import History, Plan
from vnuioa_agent.model.report import GuestSummary, Report, ReportedNic, physnet_key
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.outage import Outage
from vnuioa_agent.policies import Policy
from vnuioa_agent.reporting.notifications import Notifications
from vnuioa_agent.reporting.placement import Reporter
from vnuioa_agent.sampler.host import Sample, Sampler
from vnuioa_agent.service.enforcer import Enforcer

LOG = logging.getLogger(__name__)

# Copies get this share of each interval, so that the next sample is never late.
_COPY_SHARE = 0.5
_FLUSH_S = 2.0


@dataclasses.dataclass
class Agent:
    """With no enforcer it only observes, and with no reporter it writes nothing to placement."""

    hypervisor: Hypervisor
    sampler: Sampler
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
        self._locality_due = 0.0

    def cycle(self) -> None:
        """Do one round. The first only reads the counters that the second compares with."""
        try:
            self._domains = self.hypervisor.domains()
        except Unavailable as error:
            self._libvirt.failed(error)
        else:
            self._libvirt.worked()
        first = self.sample is None
        self.sample = sample = self.sampler.sample(self._domains)
        if first:
            return

        enforcer = None if self._libvirt.ongoing else self.enforcer
        if enforcer:
            sample = dataclasses.replace(sample, snapshot=enforcer.less_copies(sample.snapshot))
        earlier = self.plan.decisions if self.plan else ()
        history = History(
            held=enforcer.held(sample) if enforcer else {},
            io_intensive=frozenset(d.instance.uuid for d in earlier if d.io_intensive),
        )
        self.plan = plan = self.policy(sample.snapshot, history, self.settings)
        # The guests come first: a slow placement must not age the sample that we act on.
        if enforcer:
            enforcer.enforce(sample, plan, self.clock.now() + _COPY_SHARE * self.interval_s)
        if self.reporter and sample.snapshot.nodes_trustworthy:
            self.reporter.publish(self._report(sample, plan, enforcing=enforcer is not None))
        if self.locality_interval_s and self.clock.now() >= self._locality_due:
            self._locality_due = self.clock.now() + self.locality_interval_s
            self.notifications.measured(plan)

    def stop(self) -> None:
        """Release the guests, and tell the scheduler that nothing enforces here now."""
        if self.enforcer and self.sample:
            self.enforcer.stop(self._domains, self.sample.topology)
            if self.reporter and self.plan and self.sample.snapshot.nodes_trustworthy:
                self.reporter.publish(self._report(self.sample, self.plan, enforcing=False))
        self.notifications.flush(_FLUSH_S)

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
