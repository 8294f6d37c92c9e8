"""This host's part in its latest trial, on disk, so that it outlasts a restart."""

import dataclasses
import json
import logging
import os
from pathlib import Path
from typing import NamedTuple

from vnuioa_agent.model.errors import BadInput, one_line
from vnuioa_agent.trial.fleet_trial import ARMS, BOTH, FleetTrial

LOG = logging.getLogger(__name__)

FILE_NAME = "trial.json"
# Format 1 is the same, but has no switchbacks.
_FORMAT = 2


class Part(NamedTuple):
    """A trial, this host's arm of it, and the mode that the host's own files had last.

    It is `overruled` if the operator has changed that mode to observe while an arm enforced.
    `coins` has a digit for each pair of a switchback, which is 1 if the treatment comes first.
    """

    trial: FleetTrial
    arm: str
    own_mode: str | None = None
    overruled: bool = False
    coins: str = ""

    @property
    def own_arms(self) -> tuple[str, ...]:
        """The arms whose options it ever has."""
        return ARMS if self.arm == BOTH else (self.arm,)

    def arm_at(self, now: float) -> str | None:
        """Return the arm at a time in the trial. A switchback has none before its first period."""
        if not (schedule := self.trial.schedule):
            return self.arm
        period = schedule.period_at(now)
        return arm_in(self.coins, period) if 0 <= period < 2 * len(self.coins) else None

    def check(self) -> None:
        """Raise BadInput unless its arm and its coins suit its trial."""
        schedule = self.trial.schedule
        if self.arm not in ((BOTH,) if schedule else ARMS):
            raise BadInput(f"{one_line(self.arm)!r} is no arm of such a trial")
        pairs = schedule.pairs_by(self.trial.end) if schedule else 0
        if len(self.coins) != pairs or self.coins.strip("01"):
            raise BadInput("it does not have one coin for each pair of periods")


def arm_in(coins: str, period: int) -> str:
    """Return the arm of a switchback's period."""
    return ARMS[(int(coins[period // 2]) + period) % 2]


def load_part(path: Path) -> Part | None:
    """Return the part on file. With a damaged file, the host keeps its own options."""
    try:
        document = json.loads(path.read_bytes())
        if document["format"] not in range(1, _FORMAT + 1):
            raise BadInput(f"its format is not 1 to {_FORMAT}")
        trial, overruled = FleetTrial.from_json(document["trial"]), bool(document.get("overruled"))
        coins = str(document.get("coins", ""))
        (part := Part(trial, document["arm"], document.get("own_mode"), overruled, coins)).check()
    except FileNotFoundError:
        return None
    except (OSError, ValueError, LookupError, TypeError, BadInput) as error:
        LOG.warning("Taking part in no trial, as %s cannot be read: %s", path, one_line(error))
        return None
    return part


def save_part(path: Path, part: Part) -> None:
    """Replace the file, or raise OSError."""
    save_json(path, {"format": _FORMAT, **part._asdict(), "trial": dataclasses.asdict(part.trial)})


def save_json(path: Path, document: object) -> None:
    """Replace a file in one step, or raise OSError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    with partial.open("w") as file:
        json.dump(document, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
