"""The fields that all of the trial's commands print."""

from typing import Any

from vnuioa_agent.model.spans import utc_text
from vnuioa_agent.trial.fleet_trial import FleetTrial

DESIGNS = SWITCHBACK, BETWEEN_HOSTS = "switchback", "between_hosts"


def summary(trial: FleetTrial, now: float) -> dict[str, Any]:
    """Return them."""
    schedule = trial.schedule
    return {
        "id": trial.id,
        "design": SWITCHBACK if schedule else BETWEEN_HOSTS,
        "state": trial.state(now),
        "baseline_from": utc_text(trial.baseline_from),
        "start": utc_text(trial.start),
        "end": utc_text(trial.until),
        "days_run": round(max(0, min(now, trial.until) - trial.start) / 86400, 2),
        "period_s": schedule and schedule.period_s,
        "settling_s": schedule and schedule.settling_s,
        "options": trial.options,
        "arms": trial.arms,
        "detectable": trial.detectable,
    }
