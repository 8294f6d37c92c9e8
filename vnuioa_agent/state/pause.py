"""The operators' pauses, in the file whose presence is a pause."""

import contextlib
import dataclasses
import json
import math
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from vnuioa_agent.model.errors import one_line
from vnuioa_agent.model.spans import utc_text

_FORMAT = 1
_MAX_BYTES = 1 << 20


@dataclasses.dataclass(frozen=True)
class Pause:
    """`until` is in seconds since the epoch. With none, only `resume` ends the pause."""

    reason: str = ""
    until: int | None = None
    by: str = ""

    @property
    def end(self) -> float:
        """When it ends by itself."""
        return math.inf if self.until is None else self.until

    def as_json(self) -> dict[str, str]:
        """Return those of its reason and its end that it has."""
        fields = {"reason": self.reason} if self.reason else {}
        if self.until is not None:
            fields["until"] = utc_text(self.until)
        return fields

    def __str__(self) -> str:
        reason = repr(one_line(self.reason)) if self.reason else "no reason"
        by = f" from {one_line(self.by)}" if self.by else ""
        return reason + by + ("" if self.until is None else f" until {utc_text(self.until)}")


def combined(pauses: Sequence[Pause]) -> Pause:
    """Return what some pauses amount to: the last end, and all the reasons."""
    reasons = dict.fromkeys(pause.reason for pause in pauses if pause.reason)
    return Pause("; ".join(reasons), max(pauses, key=lambda pause: pause.end).until)


def read_pauses(path: Path) -> list[Pause]:
    """Return the pauses on file, ended or not. A file that we cannot read is one with no end."""
    try:
        # Root reads here in the daemon's directory, so it must not follow a link.
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            document = json.loads(file.read(_MAX_BYTES))
        listed = document.get("pauses") or [document]
        pauses = [Pause(str(p["reason"]), p["until"], str(p.get("by", ""))) for p in listed]
        for pause in pauses:
            pause.as_json()
        return pauses if document["format"] == _FORMAT else [Pause()]
    except FileNotFoundError:
        return []
    except (OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError):
        return [Pause()] if path.exists() else []


def write_pauses(path: Path, pauses: Sequence[Pause]) -> None:
    """Put pauses on file. On a full disk they become one pause, with no reason and no end."""
    whole = combined(pauses)
    document = {"format": _FORMAT, "reason": whole.reason, "until": whole.until}
    text = json.dumps({**document, "pauses": list(map(dataclasses.asdict, pauses))})
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".pause-")
    try:
        os.fchmod(descriptor, 0o644)
        with contextlib.suppress(OSError):
            os.write(descriptor, text.encode())
        Path(name).replace(path)
    finally:
        os.close(descriptor)
        Path(name).unlink(missing_ok=True)
