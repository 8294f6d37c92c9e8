"""Reading trace folders, in the format of docs/contributors/replay.md."""

import csv
import functools
import gzip
import math
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.replayer.trace import STEP_S, Lifetime, Trace, Usage
from vnuioa_agent.model.errors import BadInput

_GUESTS = ("guest", "start_s", "end_s", "vcpus", "memory_mib")
_USAGE = ("time_s", "guest", "cpu_cores")
_OPTIONAL_USAGE = ("cpu_peak_cores", "memory_mib", "net_rx_kbps", "net_tx_kbps")
_FIGURES = (_USAGE[2], *_OPTIONAL_USAGE)
# A float holds every whole number up to this.
_LARGEST = 2**53


def read_traces(folder: Path) -> list[Trace]:
    """Read a trace folder, or each one in a folder of them. Raise BadInput, naming the fault."""
    try:
        folders = [folder] if _file(folder, "guests") else sorted(folder.iterdir())
        traces = [_read(each, path) for each in folders if (path := _file(each, "guests"))]
    except OSError as error:
        raise BadInput(f"cannot read {error.filename}: {error.strerror}") from None
    if not traces:
        raise BadInput(f"{folder} has no guests.csv or guests.csv.gz, nor a folder that has one")
    return traces


def _file(folder: Path, stem: str) -> Path | None:
    return next(filter(Path.exists, (folder / f"{stem}.csv.gz", folder / f"{stem}.csv")), None)


def _read(folder: Path, guests_file: Path) -> Trace:
    trace = Trace(folder.resolve().name, {})
    step, seen = 0, set[int]()

    def add_guest(fields: Sequence[str]) -> None:
        guest, *numbers = map(_whole, _GUESTS, fields)
        lifetime = Lifetime(*numbers)
        if guest in trace.guests:
            raise ValueError(f"guest {guest} is listed twice")
        if lifetime.end_s <= lifetime.start_s:
            raise ValueError("end_s must be after start_s")
        if not lifetime.vcpus or not lifetime.memory_mib:
            raise ValueError("vcpus and memory_mib must be at least 1")
        trace.guests[guest] = lifetime

    def add_usage(fields: Sequence[str]) -> None:
        nonlocal step, seen
        time_s, guest = map(_whole, _USAGE, fields[:2])
        cpus, peak, mib, received, sent = map(_number, _FIGURES, fields[2:])
        if guest not in trace.guests:
            raise ValueError(f"guest {guest} is not in {guests_file.name}")
        if time_s // STEP_S < step:
            raise ValueError("rows must be sorted by time_s")
        if time_s // STEP_S > step:
            step, seen = time_s // STEP_S, set()
        if guest in seen:
            raise ValueError(f"guest {guest} has two rows in one step of {STEP_S} s")
        seen.add(guest)
        if not math.isnan(cpus):
            net_kbps = (0 if math.isnan(received) else received) + (0 if math.isnan(sent) else sent)
            trace.add(time_s, guest, Usage(cpus, peak, net_kbps), mib)

    _each_row(guests_file, _GUESTS, (), add_guest)
    if usage_file := _file(folder, "usage"):
        _each_row(usage_file, _USAGE, _OPTIONAL_USAGE, add_usage)
        if not trace.steps():
            raise BadInput(f"{usage_file}: no row has cpu_cores")
    elif not trace.batches():
        raise BadInput(f"{folder} has no usage.csv or usage.csv.gz, and no guest starts after 0 s")
    return trace


def _each_row(
    path: Path, needed: Sequence[str], optional: Sequence[str], take: Callable[[list[str]], None]
) -> None:
    """Call `take` with each row's fields for these columns. It raises ValueError for a bad one."""
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        reader, rows = csv.reader(file), 0
        filled = (row for row in reader if "".join(row).strip())
        try:
            header = [name.strip().lower() for name in next(filled, [])]
            if missing := [name for name in needed if name not in header]:
                raise BadInput(
                    f"{path}: its first line must name the columns {','.join(missing)}, "
                    "with commas between columns"
                )
            if twice := [name for name in (*needed, *optional) if header.count(name) > 1]:
                raise BadInput(f"{path}: its first line names {twice[0]} twice")
            places = [header.index(name) if name in header else -1 for name in (*needed, *optional)]
            for row in filled:
                if len(row) != len(header):
                    raise ValueError(f"it has {len(row)} fields, not {len(header)}")
                row.append("")  # For the columns that are absent.
                take([row[place] for place in places])
                rows += 1
        except UnicodeDecodeError:
            raise BadInput(f"{path} is not UTF-8 text") from None
        except (ValueError, csv.Error) as error:
            raise BadInput(f"{path}, line {reader.line_num}: {error}") from None
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise BadInput(f"{path} is not a whole gzip file: {error}") from None
    if not rows:
        raise BadInput(f"{path} has no rows")


# Most fields repeat, and a trace has tens of millions.
@functools.lru_cache(maxsize=1 << 17)
def _number(column: str, text: str) -> float:
    """Return NaN for an empty field."""
    try:
        if 0 <= (number := float(text)) < _LARGEST:
            return number
    except ValueError:
        if not text.strip():
            return math.nan
    raise ValueError(f"{column} must be a number from 0 to 2**53, not {text[:40]!r}")


@functools.lru_cache(maxsize=1 << 14)
def _whole(column: str, text: str) -> int:
    if not (number := _number(column, text)).is_integer():
        raise ValueError(f"{column} must be a whole number, not {text[:40]!r}")
    return int(number)
