"""The RPC methods by which a controller runs a trial on a host."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vnuioa_agent.api.methods import Api
from vnuioa_agent.model.errors import BadInput, Unavailable
from vnuioa_agent.trial.fleet_trial import LONGEST_S, Schedule
from vnuioa_agent.trial.host_figures import from_timeline, pair_figures, period_figures
from vnuioa_agent.trial.membership import Trials

_MOST_PERIODS = 8


class TrialApi(NamedTuple):
    """Each method returns a JSON document, or raises Error or OSError."""

    host: Api
    trials: Trials

    def trial_status(self) -> dict[str, Any]:
        """Return this host's part in its latest trial, and what keeps it from enforcing."""
        obstacle = "its own mode was changed to observe" if self.trials.is_overruled() else None
        state = None
        with contextlib.suppress(Unavailable):  # It has only just started.
            state = self.host.view().agent
        turn = self.trials.turn()
        if turn and state not in (None, "enforcing") and turn.options.get("mode") != "observe":
            obstacle = f"it should enforce, but is {state}"
        return {**self.trials.status(), "agent": state, "obstacle": obstacle}

    def trial_start(self, trial: Mapping[str, Any], arm: str) -> dict[str, Any]:
        """Join a trial, if the operator has allowed that on this host."""
        self.trials.start(trial, arm)
        return self.trial_status()

    def trial_stop(self, trial_id: str) -> dict[str, Any]:
        """Leave a trial."""
        self.trials.stop(trial_id)
        return self.trial_status()

    def trial_cancel(self, trial_id: str) -> dict[str, Any]:
        """Forget a trial whose start was called off."""
        self.trials.cancel(trial_id)
        return self.trial_status()

    def trial_figures(self) -> dict[str, Any]:
        """Return what this host adds to its latest trial's report."""
        return self.trials.figures()

    def sums(self, edges: Sequence[float]) -> dict[str, Any]:
        """Return each guest's sums between each of these times and the next."""
        if not 2 <= len(edges) <= _MOST_PERIODS + 1:
            raise BadInput(f"give the edges of 1 to {_MOST_PERIODS} periods")
        return from_timeline(self.host.machine.timeline_file, lambda s: period_figures(s, edges))

    def pairs(self, start: float, period_s: float, count: int) -> dict[str, Any]:
        """Return the figures of a dummy switchback in the past."""
        schedule, path = Schedule(start, period_s), self.host.machine.timeline_file
        if (seconds := 2 * count * period_s) > LONGEST_S:
            raise BadInput(f"give at most {LONGEST_S // 86400} days")
        schedule.check(seconds)
        return from_timeline(path, lambda sums: pair_figures(sums, schedule, "0" * count))
