"""The RPC methods by which a controller runs a trial on a host."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vnuioa_agent.api.methods import Api
from vnuioa_agent.model.errors import BadInput, Unavailable
from vnuioa_agent.model.spans import GUEST_SUMS, GuestSpan
from vnuioa_agent.state.timeline.reader import Timeline, open_timeline
from vnuioa_agent.trial.membership import Trials

_MOST_PERIODS = 8


class TrialApi(NamedTuple):
    """Each method returns a JSON document, or raises Error or OSError."""

    host: Api
    trials: Trials

    def trial_status(self) -> dict[str, Any]:
        """Return this host's part in its latest trial, and what keeps it from enforcing."""
        obstacle = "its own mode was changed to observe" if self.trials.is_overruled() else None
        part = self.trials.running()
        if part and part.trial.options[part.arm].get("mode") == "enforce":
            with contextlib.suppress(Unavailable):  # It has only just started.
                state = self.host.view().agent
                obstacle = None if state == "enforcing" else f"it should enforce, but is {state}"
        return {**self.trials.status(), "obstacle": obstacle}

    def trial_start(self, trial: Mapping[str, Any], arm: str) -> dict[str, Any]:
        """Join a trial, if the operator has allowed that on this host."""
        self.trials.start(trial, arm)
        return self.trial_status()

    def trial_stop(self, trial_id: str) -> dict[str, Any]:
        """Leave a trial."""
        self.trials.stop(trial_id)
        return self.trial_status()

    def sums(self, edges: Sequence[float]) -> dict[str, Any]:
        """Return each guest's sums between each of these times and the next."""
        with open_timeline(self.host.machine.timeline_file) as timeline:
            return sums_by_period(timeline, edges)


def sums_by_period(timeline: Timeline, edges: Sequence[float]) -> dict[str, Any]:
    """Return each guest's sums, and the agent's, between each of these times and the next."""
    if not 2 <= len(edges) <= _MOST_PERIODS + 1:
        raise BadInput(f"give the edges of 1 to {_MOST_PERIODS} periods")
    periods: list[dict[str, Any]] = []
    for start, end in itertools.pairwise(edges):
        window, guests = timeline.window_inside(start, end), dict[str, GuestSpan]()
        for uuid, span in timeline.totals(window):
            guests.setdefault(uuid, GuestSpan()).add(span)
        nodes = timeline.node_spans(window)
        count = len({n for _, n in nodes}) or 1
        periods.append(
            {
                "ms": sum(span.ms for span in nodes.values()) / count,
                "enforcing_ms": sum(span.enforcing_ms for span in nodes.values()) / count,
                "nodes": count,
                "guests": {u: {n: getattr(s, n) for n in GUEST_SUMS} for u, s in guests.items()},
            }
        )
    seen = {uuid for period in periods for uuid in period["guests"]}
    return {"periods": periods, "guests": [vars(g) for g in timeline.guests() if g.uuid in seen]}
