"""Which files nova-compute reads, and in what order."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

# oslo.config takes each of the project's and the program's names from the first place that has it.
_PLACES = ("etc/nova", "etc")
_NAMES = ("nova", "nova-compute")


class Layout(NamedTuple):
    """`files` are in the order of reading, so the last wins. `main` are those in no directory."""

    files: tuple[Path, ...] = ()
    main: tuple[Path, ...] = ()


def find_layout(root: Path, names: Sequence[str] | None) -> Layout:
    """Take each name as nova-compute's --config-file or --config-dir. An empty list reads nothing.

    oslo.config reads the usual files unless a file is named, then the usual directories unless a
    directory is named, and then what is named. Its own search cannot start from another root.
    """
    if names is not None and not any(names):
        return Layout()
    named = [Path(name) for name in names or () if name]
    directories = list(filter(Path.is_dir, named))
    main = [path for path in named if path not in directories]
    usual_files = [] if main else _usual(root, ".conf")
    usual_directories = [] if directories else _usual(root, ".conf.d")
    files = list(usual_files)
    for path in (*usual_directories, *named):
        files += [path] if path in main else sorted(path.glob("[!.]*.conf"))
    return Layout(tuple(files), tuple(main or usual_files))


def _usual(root: Path, suffix: str) -> list[Path]:
    candidates = ([root / f"{place}/{name}{suffix}" for place in _PLACES] for name in _NAMES)
    found = (next(filter(Path.exists, paths), None) for paths in candidates)
    return list(filter(None, found))
