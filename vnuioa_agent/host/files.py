"""Reading the kernel's small text files."""

import errno
import io
import os
import resource
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.model.idlist import parse_ids

_T = TypeVar("_T")
# Descriptors that are left for the journal, the sockets and the files that are read once.
_SPARE_DESCRIPTORS = 256


def read(path: Path | str) -> str:
    """Return a file's text. A thread's name can hold any bytes, so bad ones are replaced."""
    try:
        with io.FileIO(path) as file:
            return file.readall().decode(errors="replace").strip("\0\n ")
    except OSError as error:
        raise _as_removed(error, path) from None


class OpenFile:
    """A file that is read at every sample. Keeping it open saves most of the cost of a read.

    Near the process's limit on open files, it is opened for each read instead.
    """

    __slots__ = ("_descriptor", "_size", "path")

    def __init__(self, path: Path, size: int = 4096) -> None:
        self._descriptor = -1
        descriptor = os.open(path, os.O_RDONLY)  # The kernel gives the lowest that is free.
        if descriptor < resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_DESCRIPTORS:
            self._descriptor = descriptor
        else:
            os.close(descriptor)
        self._size = size
        self.path = path

    def __del__(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)

    def read(self) -> bytes:
        """Return the first `size` bytes as they are now."""
        try:
            if self._descriptor >= 0:
                return os.pread(self._descriptor, self._size, 0)
            with self.path.open("rb", buffering=0) as file:
                return file.read(self._size)
        except OSError as error:
            raise _as_removed(error, self.path) from None


def _as_removed(error: OSError, path: Path | str) -> OSError:
    """The kernel answers ENODEV for a file whose cgroup or device went after it was opened."""
    removed = error.errno == errno.ENODEV
    return FileNotFoundError(errno.ENOENT, "Removed while open", str(path)) if removed else error


def read_optional(path: Path | str) -> str | None:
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
