"""A host's part in a trial: joining it, leaving it, and giving its guests' figures."""

import contextlib
import dataclasses
import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from vnuioa_agent.clock import Clock
from vnuioa_agent.model._fleet_trial import ARMS, FleetTrial
from vnuioa_agent.model._spans import GUEST_SUMS, GuestSpan
from vnuioa_agent.model.errors import BadInput, Refused, one_line
from vnuioa_agent.state._timeline.reader import Timeline
from vnuioa_agent.state._trial_file import Part, load_part, save_part

_MOST_PERIODS = 8
NOT_ALLOWED = "its vnuioa.conf does not have [trial] allowed = true"


class Trials:
    """`check` raises BadInput for options that this host cannot take."""

    def __init__(
        self,
        path: Path,
        clock: Clock,
        allowed: Callable[[], bool],
        check: Callable[[Mapping[str, str]], None],
    ) -> None:
        self._path, self._clock, self._allowed, self._check = path, clock, allowed, check
        self._part = load_part(path)
        self._lock = threading.Lock()

    def running(self) -> Part | None:
        """Return the part whose options hold now. The operator can forbid that at any time."""
        part = self._current()
        return part if part and self._allowed() and not part.overruled else None

    def is_overruled(self) -> bool:
        """Return whether the operator's `mode = observe` keeps this host out of its trial."""
        return bool((part := self._current()) and part.overruled)

    def _current(self) -> Part | None:
        part = self._part
        return part if part and part.trial.state(self._clock.epoch_s()) == "running" else None

    def status(self) -> dict[str, Any]:
        """Return whether the host may take part, and its latest trial."""
        part = self._part
        return {
            "allowed": self._allowed(),
            "trial": part and dataclasses.asdict(part.trial),
            "arm": part and part.arm,
            "state": part and part.trial.state(self._clock.epoch_s()),
        }

    def start(self, document: Any, arm: str) -> None:
        """Join a trial, or raise an Error. Being told twice does no harm."""
        trial = FleetTrial.from_json(document)
        if arm not in ARMS:
            raise BadInput(f"an arm is one of {', '.join(ARMS)}")
        if not self._allowed():
            raise Refused(NOT_ALLOWED)
        self._check(trial.options[arm])
        with self._lock:
            if self._part and self._part.trial.id == trial.id:
                return
            if other := self.running():
                raise Refused(f"it is still in trial {one_line(other.trial.id)}")
            save_part(self._path, Part(trial, arm))
            self._part = Part(trial, arm)

    def heed(self, own_mode: str) -> None:
        """Note the host's own mode. A change to observe outranks an arm that enforces."""
        with self._lock:
            if (part := self._current()) and part.own_mode != own_mode:
                overruled = part.own_mode == part.trial.options[part.arm].get("mode") == "enforce"
                self._part = part._replace(own_mode=own_mode, overruled=overruled)
                with contextlib.suppress(OSError):
                    save_part(self._path, self._part)

    def stop(self, trial_id: str) -> None:
        """Leave a trial, if it is the one that runs here."""
        with self._lock:
            part, now = self._part, self._clock.epoch_s()
            if part and part.trial.id == trial_id and part.trial.state(now) == "running":
                self._part = part._replace(trial=dataclasses.replace(part.trial, stopped=now))
                try:
                    save_part(self._path, self._part)
                except OSError:  # On a full disk, a restart must not take the trial up again.
                    with contextlib.suppress(OSError):
                        self._path.unlink()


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
