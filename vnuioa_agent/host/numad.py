"""Noticing numad, which would undo our moves as we would undo its."""

import os
from pathlib import Path

from vnuioa_agent.host.files import read


class Numad:
    """Reads each process's name once, since a host has thousands."""

    def __init__(self, root: Path) -> None:
        self._proc = root / "proc"
        self._seen: set[str] | None = None
        self._others: set[str] = set()

    def running(self) -> bool:
        """Return whether it runs now, and did at the last call if there was one.

        libvirt runs it for a moment to ask for advice, which does not count.
        """
        pids = set(filter(str.isdecimal, os.listdir(self._proc)))  # noqa: PTH208
        lasting = pids if self._seen is None else pids & self._seen
        found = set(filter(self._is_numad, lasting - self._others))
        self._seen, self._others = pids, lasting - found
        return bool(found)

    def _is_numad(self, pid: str) -> bool:
        try:
            # Any user can give a process that name, but the real one is root's.
            directory = self._proc / pid
            owner = directory.stat().st_uid == self._proc.stat().st_uid
            return owner and read(directory / "comm") == "numad"
        except OSError:
            return False
