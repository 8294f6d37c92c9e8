"""How much of a host sits badly in a way that enforcing would mend."""

import dataclasses

from vnuioa_agent.model.plan import Decision, Plan


def is_fixable(decision: Decision, min_gain: float) -> bool:
    """Return whether a plan raises a guest's score by enough to matter."""
    gain = decision.outcome.locality.score - decision.before.score
    return gain > 0 and gain >= min_gain


@dataclasses.dataclass(frozen=True)
class Fixable:
    """The guests whose score the plan would raise, their CPU use, and that of all guests."""

    guests: int
    cpus: float
    all_cpus: float

    @classmethod
    def of(cls, plan: Plan, min_gain: float) -> "Fixable":
        """Add up a plan."""
        demands = [d.instance.cpu_demand for d in plan.decisions if is_fixable(d, min_gain)]
        return cls(len(demands), sum(demands), sum(d.instance.cpu_demand for d in plan.decisions))
