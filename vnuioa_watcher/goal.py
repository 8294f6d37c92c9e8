"""The goal `vnuioa_locality`, and the efficacy indicators of a plan for it."""

from collections.abc import Mapping
from typing import Any

from watcher.decision_engine.goal import base
from watcher.decision_engine.goal.efficacy import base as efficacy_base
from watcher.decision_engine.goal.efficacy import indicators
from watcher.decision_engine.solution import efficacy

from vnuioa_agent.rebalance.planner import Plan

NAME = "vnuioa_locality"
# Older releases of Watcher store an indicator as a whole number, so scores are in percent.
_INDICATORS = (
    ("misplaced_instances_count", "Guests that sit badly, and that their host cannot help.", None),
    ("live_migrations_count", "Live migrations in the plan.", None),
    ("cold_migrations_count", "Cold migrations in the plan.", None),
    ("score_before", "The mean score of the guests that sit badly, by CPU use.", "%"),
    ("score_after", "The mean score that they should have after the plan.", "%"),
)


def indicators_of(plan: Plan) -> dict[str, float]:
    """Return the value of each indicator."""
    guests = [*(each.guest for each in plan.migrations), *(guest for guest, _, _ in plan.left)]
    after = {each.guest.uuid: each.score for each in plan.migrations}
    cpus, live = sum(g.cpu_demand for g in guests), sum(each.live for each in plan.migrations)

    def mean_percent(scores: Mapping[str, float]) -> float:
        total = sum(scores.get(g.uuid, g.score) * g.cpu_demand for g in guests)
        return round(100 * total / cpus, 1) if cpus else 100

    return {
        "misplaced_instances_count": len(guests),
        "live_migrations_count": live,
        "cold_migrations_count": len(plan.migrations) - live,
        "score_before": mean_percent({}),
        "score_after": mean_percent(after),
    }


class _Indicator(indicators.IndicatorSpecification):
    @property
    def schema(self) -> dict[str, Any]:
        return {"type": "number", "minimum": 0}


class _Efficacy(efficacy_base.EfficacySpecification):
    def get_indicators_specifications(self) -> list[Any]:
        return [_Indicator(*each) for each in _INDICATORS]

    def get_global_efficacy_indicator(self, indicators_map: Any = None) -> list[Any]:
        gain = indicators_map.score_after - indicators_map.score_before if indicators_map else 0
        text = "The rise in the mean score of the guests that sit badly."
        return [efficacy.Indicator("score_gain", text, "%", round(gain, 1))]


class LocalityGoal(base.Goal):
    """Guests are near their memory and their NICs."""

    @classmethod
    def get_name(cls) -> str:
        """Return the name that an audit gives."""
        return NAME

    @classmethod
    def get_display_name(cls) -> str:
        """Return the name for people."""
        return "NUMA and I/O locality"

    get_translatable_display_name = get_display_name

    @classmethod
    def get_efficacy_specification(cls) -> Any:
        """Return the indicators' descriptions."""
        return _Efficacy()
