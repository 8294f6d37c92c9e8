"""A randomised comparison of two settings over many hosts. Each of its hosts keeps a copy."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from vnuioa_agent.model.errors import BadInput, one_line

ARMS = CONTROL, TREATMENT = "control", "treatment"
# The timeline lasts for 35 days, so this leaves a week in which to ask for the report.
LONGEST_S = 28 * 86400


@dataclasses.dataclass(frozen=True)
class FleetTrial:
    """Times are in seconds since the epoch. The baseline runs from `baseline_from` to `start`.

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

    @property
    def until(self) -> float:
        """When it ends, or was stopped."""
        return min(self.end, self.stopped or self.end)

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
            optional = {name: document.get(name) for name in ("detectable", "stopped")}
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
            < trial.start
            < trial.end
            <= trial.baseline_from + LONGEST_S
        ):
            raise BadInput(
                f"a trial and its baseline last at most {LONGEST_S // 86400} days in all"
            )
        return trial
