"""The numbers that shape a decision."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Settings:
    """Weights and limits. `vnuioa_agent.conf.options` describes each one."""

    alpha: float = 0.7
    beta: float = 1.0
    io_threshold_per_s: float = 500.0
    quiet_threshold_per_s: float = 250.0
    overload: float = 0.80
    fill_limit: float = 0.75
    keep_free: float = 0.05
    min_gain: float = 0.05
    move_pages_beside_realtime: bool = False
    # None takes the snapshot as a lasting state, in which any gain repays its copy in the end.
    payback_s: float | None = None
    trade: bool = True

    @property
    def live(self) -> bool:
        """Whether the plan is the agent's. It has only copies, as leases place the threads."""
        return self.payback_s is not None

    def nic_weight(self, io_intensive: bool) -> float:
        """Return `w`, the weight of A_n and A_b in the score."""
        return self.alpha if io_intensive else 1 - self.beta
