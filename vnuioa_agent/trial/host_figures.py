"""What one host adds to a trial's report. It keeps that once the trial has ended."""

import contextlib
import functools
import json
import logging
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from vnuioa_agent.clock import Clock
from vnuioa_agent.model.errors import Error, NotFound
from vnuioa_agent.model.spans import MINUTE_S
from vnuioa_agent.outage import Outage
from vnuioa_agent.state.timeline.reader import open_timeline
from vnuioa_agent.trial import outcomes
from vnuioa_agent.trial.fleet_trial import ARMS, Schedule
from vnuioa_agent.trial.part_file import Part, arm_in, save_json
from vnuioa_agent.trial.periods import Sums, joined, read_period

LOG = logging.getLogger(__name__)

FILE_NAME = "trial-figures.json"
_FORMAT = 1
# By this time after its end, the timeline has a trial's last minute.
_WRITTEN_S = 2 * MINUTE_S


def pair_figures(sums: Sums, schedule: Schedule, coins: str) -> dict[str, Any]:
    """Return each guest's change within each pair of periods, and each arm's sums."""
    rows: list[list[Any]] = []
    before = sums(schedule.begins(-1), schedule.start)
    whole_in, settled_in = ({arm: joined([]) for arm in ARMS} for _ in range(2))
    for pair in range(len(coins)):
        numbers = 2 * pair, 2 * pair + 1
        whole, settled = (
            [sums(schedule.begins(n) + left_out_s, schedule.begins(n + 1)) for n in numbers]
            for left_out_s in (0, schedule.settling_s)
        )
        rows += ([pair, *row] for row in outcomes.changes(before, settled, whole))
        for totals, periods in (whole_in, whole), (settled_in, settled):
            for number, period in zip(numbers, periods, strict=True):
                totals[arm_in(coins, number)] = joined([totals[arm_in(coins, number)], period])
        before = whole[-1]
    return {
        "periods": [whole_in[arm].as_json() for arm in ARMS],
        "settled": [settled_in[arm].as_json() for arm in ARMS],
        "coins": coins,
        "columns": ["pair", *outcomes.COLUMNS],
        "changes": rows,
    }


def period_figures(sums: Sums, edges: Sequence[float]) -> dict[str, Any]:
    """Return the sums between each of these times and the next."""
    return {"periods": [period.as_json() for period in map(sums, edges, edges[1:])]}


def figures_of(part: Part, until: float, sums: Sums) -> dict[str, Any]:
    """Return a host's figures for its trial up to some time. Only whole pairs of periods count."""
    if schedule := part.trial.schedule:
        return pair_figures(sums, schedule, part.coins[: schedule.pairs_by(until)])
    return period_figures(sums, (part.trial.baseline_from, part.trial.start, until))


def from_timeline(path: Path, compute: Callable[[Sums], dict[str, Any]]) -> dict[str, Any]:
    """Return some figures with the names of their guests, or raise an Error."""
    with open_timeline(path) as timeline:
        figures = compute(functools.partial(read_period, timeline))
        seen = {uuid for period in figures["periods"] for uuid in period["guests"]}
        return {**figures, "guests": [vars(g) for g in timeline.guests() if g.uuid in seen]}


class HostFigures:
    """The timeline forgets, and so the figures of a trial that has ended come from a file."""

    def __init__(self, timeline: Path, path: Path, clock: Clock) -> None:
        self._timeline, self._path, self._clock = timeline, path, clock
        self._kept: tuple[str, float] | None = None
        self._lock = threading.Lock()
        self._outage = Outage(LOG, "Keeping the trial's figures", "trying again")

    def of(self, part: Part) -> dict[str, Any]:
        """Return the figures so far, or raise an Error."""
        self.keep(part)
        return self._stored(part) or self._measured(part)

    def keep(self, part: Part | None) -> None:
        """Store the figures of a trial that has ended, unless they are stored."""
        with self._lock:
            if not part or self._clock.epoch_s() < part.trial.until + _WRITTEN_S:
                if part and self._kept == _key(part):  # It only seemed over, by a wrong clock.
                    self._kept = None
                    self._path.unlink(missing_ok=True)
            elif self._kept != _key(part):
                self._store(part)

    def _store(self, part: Part) -> None:
        try:
            with contextlib.suppress(NotFound):  # With no timeline there is nothing to keep.
                if not self._stored(part):
                    figures = self._measured(part)
                    document = {"format": _FORMAT, "trial": _key(part), "figures": figures}
                    save_json(self._path, document)
        except (Error, OSError) as error:
            self._outage.failed(error)
        else:
            self._outage.worked()
            self._kept = _key(part)

    def _stored(self, part: Part) -> dict[str, Any] | None:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            document = json.loads(self._path.read_bytes())
            if (document["format"], *document["trial"]) == (_FORMAT, *_key(part)):
                return dict(document["figures"])
        return None

    def _measured(self, part: Part) -> dict[str, Any]:
        until = min(self._clock.epoch_s(), part.trial.until)
        return from_timeline(self._timeline, functools.partial(figures_of, part, until))


def _key(part: Part) -> tuple[str, float]:
    return part.trial.id, part.trial.until
