"""The operator's `pause` and `release`, as files.

They need neither the daemon nor the journal, and so work when either is in trouble.
"""

import contextlib
import fcntl
import math
import os
from collections.abc import Iterator
from pathlib import Path

from vnuioa_agent.clock import Clock
from vnuioa_agent.model.errors import Refused
from vnuioa_agent.state.pause import Pause, combined, read_pauses, write_pauses

# Long enough to look into a problem. The lists in `[guests]` keep a guest out for good.
RELEASE_LASTS_S = 3600
# `release --all` keeps the agent from steering too, under this name in place of a UUID.
INTERRUPTS = "interrupts"


class Switches:
    """The commands set them, and the daemon reads them at each cycle and between batches."""

    def __init__(self, directory: Path, clock: Clock) -> None:
        self._directory = directory
        self._file = directory / "paused"
        self._clock = clock

    def pause(self, reason: str = "", seconds: float | None = None, by: str = "") -> None:
        """Stop moves for so long, or until `resume`. Other pauses stay beside this one."""
        now = self._clock.epoch_s()
        pause = Pause(reason, None if seconds is None else math.ceil(now + seconds), by)
        with self._locked():
            earlier = read_pauses(self._file) if self.paused() else []
            kept = [p for p in earlier if p.end > now or p.by != by]
            repeats = [
                p for p in kept if (p.by, p.reason, not p.until) == (by, reason, not seconds)
            ]
            longest = max([*repeats, pause], key=lambda p: p.end)
            write_pauses(self._file, [*(p for p in kept if p not in repeats), longest])

    def resume(self, reason: str | None = None, everyones: bool = False, by: str = "") -> None:
        """End all pauses, those with a reason, or else the only one that can be meant.

        That is the caller's own or, if it has made none, the only one in force. One that has ended
        stays on file beside the others, so that a late or repeated `resume` ends none of those.
        """
        with self._locked():
            now, pauses = self._clock.epoch_s(), read_pauses(self._file)
            if everyones:
                left = []
            elif reason is not None:
                left = [pause for pause in pauses if pause.reason != reason]
            else:
                meant = [pause for pause in pauses if pause.by == by] or self.pauses()
                if len(meant) > 1 and any(pause.end > now for pause in meant):
                    raise Refused(
                        f"still paused, as it could mean {' or '.join(map(str, meant))}; "
                        "choose one with --reason, or end them all with --all"
                    )
                left = [*(pause for pause in pauses if pause not in meant), Pause("", 1, by)]
            if any(pause.end > now for pause in left):
                write_pauses(self._file, left)
                return
            # Whoever released a guest may not be the one whose pause this was.
            released = self._directory.glob("released-*") if reason is None else ()
            for path in (self._file, *released):
                path.unlink(missing_ok=True)

    def paused(self) -> bool:
        """Return whether moves are stopped."""
        return bool(self.pauses())

    def pauses(self) -> list[Pause]:
        """Return the pauses that are in force."""
        return [pause for pause in read_pauses(self._file) if pause.end > self._clock.epoch_s()]

    def pause_in_force(self) -> Pause | None:
        """Return what those amount to, if there is any."""
        return combined(pauses) if (pauses := self.pauses()) else None

    def keep_out(self, uuid: str) -> None:
        """Keep the agent from confining a released guest again for a while."""
        path = self._directory / f"released-{uuid}"
        self._directory.mkdir(parents=True, exist_ok=True)
        # Root writes here in the daemon's directory, so it must not follow a link.
        path.unlink(missing_ok=True)
        path.touch(exist_ok=False)

    def let_in(self, uuid: str) -> None:
        """End that for one guest."""
        (self._directory / f"released-{uuid}").unlink(missing_ok=True)

    def is_kept_out(self, uuid: str) -> bool:
        """Return whether the operator has released a guest lately."""
        path = self._directory / f"released-{uuid}"
        with contextlib.suppress(FileNotFoundError):
            return abs(self._clock.epoch_s() - path.lstat().st_mtime) < RELEASE_LASTS_S
        return False

    def kept_out(self) -> list[str]:
        """Return the guests that the operator has released lately."""
        uuids = (p.name.removeprefix("released-") for p in self._directory.glob("released-*"))
        return sorted(uuid for uuid in uuids if uuid != INTERRUPTS and self.is_kept_out(uuid))

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """The daemon and a command may both be changing the pauses."""
        self._directory.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self._directory, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)
