"""The last sample and the guests' records, from which any thread can make an account."""

import dataclasses
import functools
from collections.abc import Collection, Mapping, MutableSequence

from vnuioa_agent.decide.account import IDLE_CPUS, Account
from vnuioa_agent.decide.harm import ALLOWANCE_S, HOST, HOST_SHARE, allowance_s
from vnuioa_agent.decide.options import Options
from vnuioa_agent.decide.tracker import Tracker
from vnuioa_agent.enforce.limits import HostLimits
from vnuioa_agent.sampler.host import Sample
from vnuioa_agent.state.journal import Journal

# With no sample for this long, beyond two intervals, the agent cannot see the host.
_BLIND_AFTER_S = 30


@dataclasses.dataclass(frozen=True)
class Seen:
    """The host as the last cycle saw it. `trusted` is false once a later cycle has failed."""

    sample: Sample
    tracker: Tracker
    trusted: bool = True

    @functools.cached_property
    def bound_nodes(self) -> set[int]:
        """The nodes to whose shared CPUs Nova has bound a guest."""
        return {n for instance in self.sample.snapshot.instances for n in instance.bound_vcpus}

    @property
    def limits(self) -> HostLimits:
        """What a lease's CPUs are worked out from."""
        return HostLimits(self.sample.topology, self.sample.floating_cpus, self.sample.promised_mib)


class HostState:
    """What the agent knows of its host. Only the cycle sets `seen` and `options`.

    `bursts` has the CPUs that each guest wanted in each of the last seconds. The watch sets it.
    """

    def __init__(self, journal: Journal, options: Options) -> None:
        self.records, self.now, self.options = journal.records, journal.now, options
        self.seen: Seen | None = None
        self.repaid_at: dict[str, float] = {}
        self.bursts: Mapping[str, MutableSequence[float]] = {}
        self._began = self.now()

    def account(self, running: Collection[str] | None = None) -> Account:
        """Return the account, with the records as they are now."""
        seen = self.seen
        assert seen is not None
        known = seen.tracker, self.records.all, self.options, self.now(), seen.sample.promised_mib
        return Account(*known, running, self.repaid_at)

    def charge(self, uuid: str, lost_cpu_s: float, cpus: float, saturated: bool) -> None:
        """Take a loss from a guest's allowance and the host's. `cpus` is for an unknown guest.

        On a `saturated` host, what one guest loses another gains.
        """
        if tracker := self.seen and self.seen.tracker:
            cpus = tracker.lasting_demand(uuid) if uuid in tracker.smoothed else cpus
            if not saturated:
                self.owe(HOST, lost_cpu_s / HOST_SHARE / max(tracker.demand, IDLE_CPUS))
        self.owe(uuid, lost_cpu_s / max(cpus, IDLE_CPUS))

    def owe(self, who: str, lost_s: float) -> None:
        """An allowance cannot be saved up, and no debt outlasts the time that it is for."""
        now, earned = self.now(), allowance_s(self.options) / ALLOWANCE_S
        repaid_at = max(now, self.repaid_at.get(who, 0)) + lost_s / earned
        self.repaid_at[who] = min(repaid_at, now + 2 * ALLOWANCE_S)

    def is_blind(self) -> bool:
        """Return whether the cycle has failed, or has not ended for too long."""
        seen = self.seen
        age_s = self.now() - (seen.tracker.latest.time if seen else self._began)
        return bool(seen and not seen.trusted) or (
            age_s > 2 * self.options.interval_s + _BLIND_AFTER_S
        )
