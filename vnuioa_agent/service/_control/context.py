"""What the threads of the control loop share."""

import collections
import dataclasses
import threading
from collections.abc import Collection

from vnuioa_agent._decide import budget, outcomes
from vnuioa_agent._decide.account import Account
from vnuioa_agent._decide.options import Options
from vnuioa_agent._decide.tracker import Tracker
from vnuioa_agent.applier._leases import Leases
from vnuioa_agent.applier._limits import Caps, HostLimits
from vnuioa_agent.clock import Clock
from vnuioa_agent.host.hypervisor import Hypervisor
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.model.move import MoveResult, Trigger
from vnuioa_agent.sampler.host import Sample
from vnuioa_agent.service._control.gate import Gate
from vnuioa_agent.state.switches import Switches

BY_OPERATOR = "the operator released it"
# With no sample for this long, beyond two intervals, the agent cannot see the host.
_BLIND_AFTER_S = 30


@dataclasses.dataclass(frozen=True)
class Seen:
    """The host as the last cycle saw it. `trusted` is false once a later cycle has failed."""

    sample: Sample
    tracker: Tracker
    trusted: bool = True

    @property
    def limits(self) -> HostLimits:
        """What a lease's CPUs are worked out from."""
        sample = self.sample
        balancing = sample.snapshot.numa_balancing
        return HostLimits(sample.topology, sample.floating_cpus, sample.promised_mib, balancing)


@dataclasses.dataclass
class Context:
    """Hold `budget_lock` from reading the account until a new lease is on record.

    Nothing waits for the disk, the helper or libvirtd under it, and a release does not need it.
    """

    machine: Machine
    hypervisor: Hypervisor
    leases: Leases
    gate: Gate
    switches: Switches
    clock: Clock
    options: Options
    caps: Caps
    seen: Seen | None = None

    def __post_init__(self) -> None:
        self.journal, self.records = self.leases.journal, self.leases.journal.records
        self.budget_lock = threading.Lock()
        self.results: collections.deque[MoveResult] = collections.deque()
        self._began = self.now()

    def now(self) -> float:
        """Return the time for records. It is the time of day, but never jumps while we run."""
        return self.journal.now()

    def account(self, running: Collection[str] | None = None) -> Account:
        """Return the account, with the records as they are now."""
        seen = self.seen
        assert seen is not None
        promised_mib = seen.sample.promised_mib
        return Account(
            seen.tracker, self.records.all, self.options, self.now(), promised_mib, running
        )

    def is_blind(self) -> bool:
        """Return whether the cycle has failed, or has not ended for too long."""
        seen = self.seen
        age_s = self.now() - (seen.tracker.latest.time if seen else self._began)
        return bool(seen and not seen.trusted) or (
            age_s > 2 * self.options.interval_s + _BLIND_AFTER_S
        )

    def why_halted(self) -> str | None:
        """Return why no guest may be confined or copied now, if so."""
        if self.leases.stopping:
            return "the agent is stopping"
        if not self.gate.allows_moves():
            return f"the agent is {self.gate.state()}"
        if self.seen is None or self.is_blind():
            return "the agent cannot see the host"
        return None

    def make_room(self) -> None:
        """Drop the earned leases for which a new short one has left no budget."""
        for record in budget.displaced(self.account()):
            after = outcomes.after_displacement(record, self.now())
            self.leases.replace(record, after, Trigger.LEASE)
