"""Reading the kernel's small text files."""

import errno
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.model.idlist import parse_ids

_T = TypeVar("_T")


def read(path: Path) -> str:
    """Return a file's text. A thread's name can hold any bytes, so bad ones are replaced."""
    try:
        return path.read_bytes().decode(errors="replace").strip("\0\n ")
    except OSError as error:
        if error.errno == errno.ENODEV:  # Its cgroup or device was removed after we opened it.
            raise FileNotFoundError(errno.ENOENT, "Removed while being read", str(path)) from None
        raise


def read_optional(path: Path) -> str | None:
    """Return the text of a file that not every kernel has."""
    try:
        return read(path)
    except FileNotFoundError:
        return None


def read_as(parse: Callable[[str], _T], path: Path) -> _T | None:
    """Parse an optional file, or raise BadInput with its name."""
    text = read_optional(path)
    try:
        return None if text is None else parse(text)
    except (BadInput, ValueError) as error:
        raise BadInput(f"{path} is not as the kernel writes it: {error}") from None


def read_ids(path: Path) -> frozenset[int] | None:
    """Return the ids in an optional file of CPUs or nodes."""
    return read_as(parse_ids, path)
