"""Finding the block device in sysfs that a file in /dev stands for."""

import contextlib
import functools
import os
import stat
from pathlib import Path, PurePosixPath

from vnuioa_agent.host.files import read


class BlockDevices:
    """The host's block devices at one moment."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def find(self, path: str) -> Path | None:
        """Return the directory for a path whose links are resolved.

        A device node can have any name, so its number decides. The name serves where the node is
        not visible, as in a container.
        """
        return self._by_number(path) or self._by_name(PurePosixPath(path))

    def _by_number(self, path: str) -> Path | None:
        try:
            file = (self._root / path.lstrip("/")).stat()
        except OSError:
            return None
        directory = self._root / f"sys/dev/block/{os.major(file.st_rdev)}:{os.minor(file.st_rdev)}"
        return directory if stat.S_ISBLK(file.st_mode) and directory.exists() else None

    def _by_name(self, path: PurePosixPath) -> Path | None:
        match path.parts:
            case ("/", "dev", "mapper", name):
                return self._mapped.get(name)
            case ("/", "dev", group, name):
                # LVM doubles the hyphens in both names, and sysfs writes "!" for a slash.
                volume = "-".join(part.replace("-", "--") for part in (group, name))
                return self._mapped.get(volume) or self._named(f"{group}!{name}")
        return self._named(path.name)

    def _named(self, name: str) -> Path | None:
        directory = self._root / "sys/class/block" / name
        return directory if name and directory.exists() else None

    @functools.cached_property
    def _mapped(self) -> dict[str, Path]:
        mapped = {}
        for file in self._root.glob("sys/class/block/dm-*/dm/name"):
            with contextlib.suppress(OSError):  # It is being removed.
                mapped[read(file)] = file.parent.parent
        return mapped
