"""A randomised comparison of two settings. Each of its hosts keeps a copy."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from vnuioa_agent.model.errors import BadInput, one_line
from vnuioa_agent.model.spans import MINUTE_S, QUARTER_S
from vnuioa_agent.state.timeline.schema import KEPT_S

ARMS = CONTROL, TREATMENT = "control", "treatment"
# The arm of each host in a switchback.
BOTH = "both"
# The timeline lasts for 35 days, which leaves a week for a host that is down at the end.
LONGEST_S = 28 * 86400
_SETTLING_SHARE = 0.25
# Each arm needs so many hosts, and in a switchback each order so many pairs of periods.
LEAST_UNITS = 3


class Schedule(NamedTuple):
    """The periods of a switchback, numbered from 0. Their edges are those of a timeline's rows."""

    start: float
    period_s: float

    @property
    def step_s(self) -> int:
        """The longest rows of which a period has several."""
        in_quarters = self.period_s > QUARTER_S and not self.period_s % QUARTER_S
        return QUARTER_S if in_quarters else MINUTE_S

    @property
    def settling_s(self) -> float:
        """The time at the start of each period in which threads and pages find their places."""
        return math.ceil(_SETTLING_SHARE * self.period_s / self.step_s) * self.step_s

    def begins(self, period: int) -> float:
        """Return when a period begins."""
        return self.start + period * self.period_s

    def period_at(self, now: float) -> int:
        """Return the period that a time is in, which is negative before the first."""
        return int((now - self.start) // self.period_s)

    def pairs_by(self, now: float) -> int:
        """Return how many pairs of periods have ended by some time."""
        return max(0, self.period_at(now) // 2)

    def check(self, seconds: float) -> None:
        """Raise BadInput unless a timeline can tell these periods apart for so long."""
        if self.period_s < 2 * MINUTE_S or self.period_s % MINUTE_S or self.start % self.step_s:
            raise BadInput("a period must be whole minutes, and at least two")
        if self.step_s == MINUTE_S and seconds > KEPT_S[MINUTE_S] / 2:
            raise BadInput(
                "a trial of over a day needs periods of whole quarters of an hour, and at least two"
            )
        if seconds < 2 * self.period_s:
            raise BadInput("a trial must last for at least two periods")


@dataclasses.dataclass(frozen=True)
class FleetTrial:
    """Times are in seconds since the epoch. With a `period_s` it is a switchback, and otherwise it
    compares hosts, with a baseline from `baseline_from` to `start`.

    `options` has each arm's settings as typed, `arms` each host's arm, and `detectable` the least
    change that the trial was expected to find.
    """

    id: str
    baseline_from: float
    start: float
    end: float
    options: Mapping[str, Mapping[str, str]]
    arms: Mapping[str, str]
    detectable: float | None = None
    stopped: float | None = None
    period_s: float | None = None

    @property
    def until(self) -> float:
        """When it ends, or was stopped."""
        return min(self.end, self.stopped or self.end)

    @property
    def schedule(self) -> Schedule | None:
        """Its periods, if it is a switchback."""
        return None if self.period_s is None else Schedule(self.start, self.period_s)

    @property
    def compares_modes(self) -> bool:
        """Whether only one arm enforces."""
        return self.options[CONTROL].get("mode") != self.options[TREATMENT].get("mode")

    def state(self, now: float) -> str:
        """Return `running`, `finished` or `stopped`."""
        if self.stopped is not None:
            return "stopped"
        return "running" if now < self.end else "finished"

    @classmethod
    def from_json(cls, document: Any) -> "FleetTrial":
        """Read what `dataclasses.asdict` gave, or raise BadInput. Unknown fields are ignored."""
        try:
            optional = {name: document.get(name) for name in ("detectable", "stopped", "period_s")}
            trial = cls(
                id=str(document["id"]),
                baseline_from=float(document["baseline_from"]),
                start=float(document["start"]),
                end=float(document["end"]),
                options={arm: dict(document["options"][arm]) for arm in ARMS},
                arms=dict(document["arms"]),
                **{
                    name: None if value is None else float(value)
                    for name, value in optional.items()
                },
            )
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise BadInput(f"that is not a trial: {one_line(repr(error))}") from None
        if (
            not 0
            <= trial.baseline_from
            <= trial.start
            < trial.end
            <= trial.baseline_from + LONGEST_S
        ):
            raise BadInput(
                f"a trial and its baseline last at most {LONGEST_S // 86400} days in all"
            )
        if trial.schedule:
            trial.schedule.check(trial.end - trial.start)
        return trial
