"""The operator's `pause` and `release`, as files.

They need neither the daemon nor the journal, and so work when either is in trouble.
"""

import contextlib
import math
from pathlib import Path

from vnuioa_agent.clock import Clock
from vnuioa_agent.state._pause import Pause, read_pause, write_pause

# Long enough to look into a problem. The lists in `[guests]` keep a guest out for good.
RELEASE_LASTS_S = 3600
# `release --all` keeps the agent from steering too, under this name in place of a UUID.
_INTERRUPTS = "interrupts"


class Switches:
    """The commands set them, and the daemon reads them at each cycle and between batches."""

    def __init__(self, directory: Path, clock: Clock) -> None:
        self._directory = directory
        self._clock = clock

    def pause(self, reason: str = "", seconds: float | None = None) -> None:
        """Stop moves for so long, or until `resume`. A longer pause that is in force stays."""
        until = None if seconds is None else math.ceil(self._clock.epoch_s() + seconds)
        earlier = self.pause_in_force()
        if earlier is None or not earlier.outlasts(until):
            reason = reason or (earlier.reason if earlier else "")
            write_pause(self._directory / "paused", Pause(reason, until))

    def paused(self) -> bool:
        """Return whether moves are stopped."""
        return self.pause_in_force() is not None

    def pause_in_force(self) -> Pause | None:
        """Return the pause, unless there is none or it has ended."""
        pause = read_pause(self._directory / "paused")
        return pause if pause and pause.outlasts(self._clock.epoch_s()) else None

    def keep_out(self, uuid: str) -> None:
        """Keep the agent from confining a released guest again for a while."""
        path = self._directory / f"released-{uuid}"
        self._directory.mkdir(parents=True, exist_ok=True)
        # Root writes here in the daemon's directory, so it must not follow a link.
        path.unlink(missing_ok=True)
        path.touch(exist_ok=False)

    def is_kept_out(self, uuid: str) -> bool:
        """Return whether the operator has released a guest lately."""
        path = self._directory / f"released-{uuid}"
        with contextlib.suppress(FileNotFoundError):
            return abs(self._clock.epoch_s() - path.lstat().st_mtime) < RELEASE_LASTS_S
        return False

    def kept_out(self) -> list[str]:
        """Return the guests that the operator has released lately."""
        uuids = (p.name.removeprefix("released-") for p in self._directory.glob("released-*"))
        return sorted(uuid for uuid in uuids if uuid != _INTERRUPTS and self.is_kept_out(uuid))

    def resume(self) -> None:
        """End a pause, and hand back the released guests."""
        for path in (self._directory / "paused", *self._directory.glob("released-*")):
            path.unlink(missing_ok=True)
