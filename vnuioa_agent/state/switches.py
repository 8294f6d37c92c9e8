"""The operator's `pause` and `release`, as empty files.

They need neither the daemon nor the journal, and so work when either is in trouble.
"""

import contextlib
from pathlib import Path

from vnuioa_agent.clock import Clock

# Long enough to look into a problem. The lists in `[guests]` keep a guest out for good.
RELEASE_LASTS_S = 3600


class Switches:
    """The commands set them, and the daemon reads them at each cycle and between batches."""

    def __init__(self, directory: Path, clock: Clock) -> None:
        self._directory = directory
        self._clock = clock

    def pause(self) -> None:
        """Stop moves until `resume`."""
        self._set("paused")

    def paused(self) -> bool:
        """Return whether moves are stopped."""
        return (self._directory / "paused").exists()

    def keep_out(self, uuid: str) -> None:
        """Keep the agent from confining a released guest again for a while."""
        self._set(f"released-{uuid}")

    def is_kept_out(self, uuid: str) -> bool:
        """Return whether the operator has released a guest lately."""
        path = self._directory / f"released-{uuid}"
        with contextlib.suppress(FileNotFoundError):
            if abs(self._clock.epoch_s() - path.lstat().st_mtime) < RELEASE_LASTS_S:
                return True
            path.unlink()
        return False

    def kept_out(self) -> list[str]:
        """Return the guests that the operator has released lately."""
        uuids = (p.name.removeprefix("released-") for p in self._directory.glob("released-*"))
        return sorted(filter(self.is_kept_out, uuids))

    def resume(self) -> None:
        """End a pause, and hand back the released guests."""
        for path in (self._directory / "paused", *self._directory.glob("released-*")):
            path.unlink(missing_ok=True)

    def _set(self, name: str) -> None:
        """Root writes here in the daemon's directory, so it must not follow a link."""
        self._directory.mkdir(parents=True, exist_ok=True)
        (self._directory / name).unlink(missing_ok=True)
        (self._directory / name).touch(exist_ok=False)
