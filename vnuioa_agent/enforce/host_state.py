"""The last sample and the guests' records, from which any thread can make an account."""

import dataclasses
from collections.abc import Collection

from vnuioa_agent.decide.account import Account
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

    @property
    def limits(self) -> HostLimits:
        """What a lease's CPUs are worked out from."""
        return HostLimits(self.sample.topology, self.sample.floating_cpus, self.sample.promised_mib)


class HostState:
    """What the agent knows of its host. Only the cycle sets `seen` and `options`."""

    def __init__(self, journal: Journal, options: Options) -> None:
        self.records, self.now, self.options = journal.records, journal.now, options
        self.seen: Seen | None = None
        self._began = self.now()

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
