"""This host's part in its latest trial, on disk, so that it outlasts a restart."""

import dataclasses
import json
import logging
import os
from pathlib import Path
from typing import NamedTuple

from vnuioa_agent.model.errors import BadInput, one_line
from vnuioa_agent.trial.fleet_trial import ARMS, FleetTrial

LOG = logging.getLogger(__name__)

FILE_NAME = "trial.json"
_FORMAT = 1


class Part(NamedTuple):
    """A trial, this host's arm of it, and the mode that the host's own files had last.

    It is `overruled` if the operator has changed that mode to observe while the arm enforced.
    """

    trial: FleetTrial
    arm: str
    own_mode: str | None = None
    overruled: bool = False


def load_part(path: Path) -> Part | None:
    """Return the part on file. With a damaged file, the host keeps its own options."""
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != _FORMAT or document["arm"] not in ARMS:
            raise BadInput(f"its format is not {_FORMAT}, or it names no arm")
        trial, overruled = FleetTrial.from_json(document["trial"]), bool(document.get("overruled"))
        return Part(trial, document["arm"], document.get("own_mode"), overruled)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, LookupError, TypeError, BadInput) as error:
        LOG.warning("Taking part in no trial, as %s cannot be read: %s", path, one_line(error))
        return None


def save_part(path: Path, part: Part) -> None:
    """Replace the file in one step, or raise OSError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    with partial.open("w") as file:
        trial = dataclasses.asdict(part.trial)
        json.dump({"format": _FORMAT, **part._asdict(), "trial": trial}, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
