"""One agent on a host: two would undo each other's moves."""

import fcntl
import functools
import os
from pathlib import Path

from vnuioa_agent.model.errors import Error


def lock_path(root: Path) -> Path:
    """Return the lock's file, which stays after its agent has ended."""
    return root / "run/vnuioa/agent.lock"


@functools.cache
def lock_host(root: Path) -> None:
    """Hold the lock until this process and its helper have ended, however they end."""
    path = lock_path(root)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    except PermissionError:
        raise Error(f"cannot write {path}; start it as root, which it then gives up") from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        holder = path.read_text().strip()
        raise Error(f"another agent is running on this host, as process {holder}") from None
    path.write_text(f"{os.getpid()}\n")
