"""A pause's reason and end, in the file whose presence is the pause."""

import contextlib
import dataclasses
import json
import os
import tempfile
from pathlib import Path

from vnuioa_agent.model._spans import utc_text

_FORMAT = 1
_MAX_BYTES = 1 << 14


@dataclasses.dataclass(frozen=True)
class Pause:
    """`until` is in seconds since the epoch. With none, only `resume` ends the pause."""

    reason: str = ""
    until: int | None = None

    def outlasts(self, until: float | None) -> bool:
        """Return whether it goes on after that time."""
        return until is not None and (self.until is None or self.until > until)

    def as_json(self) -> dict[str, str]:
        """Return those of its reason and its end that it has."""
        fields = {"reason": self.reason} if self.reason else {}
        if self.until is not None:
            fields["until"] = utc_text(self.until)
        return fields


def read_pause(path: Path) -> Pause | None:
    """Return the pause on file, ended or not. A file that we cannot read is one with no end."""
    try:
        # Root reads here in the daemon's directory, so it must not follow a link.
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            document = json.loads(file.read(_MAX_BYTES))
        pause = Pause(str(document["reason"]), document["until"])
        pause.as_json()
        return pause if document["format"] == _FORMAT else Pause()
    except FileNotFoundError:
        return None
    except (OSError, ValueError, LookupError, TypeError, OverflowError):
        return Pause() if path.exists() else None


def write_pause(path: Path, pause: Pause) -> None:
    """Put a pause on file. A full disk keeps only the reason and the end from being written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".pause-")
    try:
        os.fchmod(descriptor, 0o644)
        with contextlib.suppress(OSError):
            document = {"format": _FORMAT, **dataclasses.asdict(pause)}
            os.write(descriptor, json.dumps(document).encode())
        Path(name).replace(path)
    finally:
        os.close(descriptor)
        Path(name).unlink(missing_ok=True)
