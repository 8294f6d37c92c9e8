"""The options that deciding reads."""

import dataclasses

from vnuioa_agent.model.settings import Settings
from vnuioa_agent.policies import POLICIES, Policy


@dataclasses.dataclass(frozen=True)
class Options:
    """`vnuioa_agent.conf.options` describes each one. `samples` are those that are smoothed."""

    settings: Settings
    policy: Policy
    interval_s: float
    samples: int
    cooldown_s: float
    copy_mib_per_s: float
    calls_per_s: float
    rollback_window_s: float
    harmful_wait: float
    starved_wait: float
    demand_per_vcpu: float
    cache_leases: bool = False

    @property
    def smoothing_s(self) -> float:
        """The time that the smoothed samples cover."""
        return self.samples * self.interval_s

    @property
    def plans_homes(self) -> bool:
        """Whether the policy places memory alone. Any other sees, and places, the threads too."""
        return self.policy is POLICIES["affinity"]
