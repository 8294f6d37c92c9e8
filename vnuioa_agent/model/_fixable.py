"""How much of a host sits badly in a way that enforcing would mend."""

import dataclasses

from vnuioa_agent.model.plan import Plan


@dataclasses.dataclass(frozen=True)
class Fixable:
    """The guests whose score the plan would raise, their CPU use, and that of all guests."""

    guests: int
    cpus: float
    all_cpus: float

    @classmethod
    def of(cls, plan: Plan, min_gain: float) -> "Fixable":
        """Add up a plan."""
        demands = [
            decision.instance.cpu_demand
            for decision in plan.changes
            if decision.outcome.locality.score - decision.before.score >= min_gain
        ]
        return cls(len(demands), sum(demands), sum(d.instance.cpu_demand for d in plan.decisions))
