"""Where a simulated host keeps its files."""

import os
import tempfile

_IN_MEMORY = "/dev/shm"


def scratch_directory() -> "tempfile.TemporaryDirectory[str]":
    """Return a directory that is in memory if it can be, as the kernel's own files are."""
    fast = _IN_MEMORY if os.access(_IN_MEMORY, os.W_OK) else None
    return tempfile.TemporaryDirectory(prefix="vnuioa-bench-", dir=fast)
