"""The file of an operator's own outcome, as a program writes it or a spreadsheet saves it."""

import contextlib
import csv
import functools
import io
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
from dateutil import parser

from vnuioa_agent.model.errors import BadInput, one_line

MAX_BYTES = 256 << 20
_COLUMNS = ("guest", "time", "value")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_TITLE_LINES = 20
# The seconds since the epoch from 2001 to 5138, which no date and no milliseconds look like.
_EPOCH_S = re.compile(r"\d{10,11}([.,]\d*)?")
_SPELT_DATE = re.compile(
    r"""(?P<date>(?P<year>\d{4})[./-]\d\d?[./-]\d\d? | \d\d?[./-]\d\d?[./-](\d\d){1,2}
    | (?P<named>\d\d?[ -][a-z]+[ -](\d\d){1,2} | [a-z]+\ \d\d?,?\ \d{4}))
    ,?\s+ \d\d?:\d\d(:\d\d)? (\s*[AP]M)?""",
    re.VERBOSE | re.IGNORECASE,
)
# For each decimal mark, the numbers that can be read with it.
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}([{other}'\s]\d{{3}})+)([{mark}]\d*)?(e[+-]?\d+)?", re.IGNORECASE
    )
    for mark, other in (".,", ",.")
}


class Point(NamedTuple):
    """`guest` is any of its names."""

    guest: str
    epoch_s: float
    value: float


class _Row(NamedTuple):
    line: int
    guest: str
    time: str
    value: str


def read_csv(path: Path, start: float, end: float) -> Iterator[Point]:
    """Yield the rows that have a value, or raise BadInput with the line at fault.

    The whole file spells dates and numbers one way. Where it could be either way, the trial's
    `start` and `end` tell the day from the month.
    """
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise BadInput(f"{path} is over the limit of {MAX_BYTES >> 20} MiB")
    text = str(charset_normalizer.from_bytes(data, threshold=1, cp_isolation=_ENCODINGS).best())
    try:
        delimiter, rows = _rows(text)
        times, values = _times(rows, start, end), _values(rows, delimiter)
    except ValueError as error:
        raise BadInput(f"{path}, {one_line(error)}") from None
    for row in rows:
        yield Point(unicodedata.normalize("NFC", row.guest), times[row.time], values[row.value])


def _rows(text: str) -> tuple[str, list[_Row]]:
    """The header's words are known, so neither its line nor what stands between them is a guess."""
    lines = io.StringIO(text, newline="")
    for skipped, line in enumerate(itertools.islice(lines, _TITLE_LINES), 1):
        for delimiter in ",;\t|":
            header = [name.strip().strip('"').lower() for name in line.split(delimiter)]
            if all(header.count(name) == 1 for name in _COLUMNS):
                return delimiter, list(_below(header, lines, delimiter, skipped))
    raise ValueError(f"line 1: it must start with the columns {','.join(_COLUMNS)}, once each")


def _below(header: list[str], lines: io.StringIO, delimiter: str, skipped: int) -> Iterator[_Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    places = list(map(header.index, _COLUMNS))
    try:
        for cells in (cells for cells in reader if "".join(cells).strip()):
            if len(cells) != len(header):
                raise csv.Error(f"it has {len(cells)} fields, not {len(header)}")
            if (row := _Row(skipped + reader.line_num, *(cells[n].strip() for n in places))).value:
                yield row
    except csv.Error as error:
        raise ValueError(f"line {skipped + reader.line_num}: {error}") from None


def _readings(
    rows: Collection[_Row], column: str, ways: Collection[Callable[[str], float]], wanted: str
) -> list[dict[str, float]]:
    """Return each way in which a whole column can be read, and raise ValueError if none."""
    lines = {getattr(row, column): row.line for row in reversed(list(rows))}
    found, failed = [], []
    for way in ways:
        reading = {}
        try:
            for text in sorted(lines, key=lines.__getitem__):
                reading[text] = way(text)
        except (ValueError, OverflowError):
            failed.append((lines[text], text))
        else:
            found += [reading] * (reading not in found)
    if not found:
        line, text = max(failed)
        raise ValueError(f"line {line}: the {column} {text[:40]!r} must be {wanted}")
    return found


def _times(rows: Collection[_Row], start: float, end: float) -> dict[str, float]:
    ways = [functools.partial(_epoch_s, day_first=day_first) for day_first in (True, False)]
    wanted = "one such as 2030-01-31T08:00:00Z or seconds since 1970, and spelt like the others"
    readings = _readings(rows, "time", ways, wanted)
    within = [{t: s for t, s in each.items() if start <= s < end} for each in readings]
    if len(readings) > 1 and within[0] != within[1] and all(within):
        # Read the wrong way, successive days lie months apart.
        spans = [max(each.values()) - min(each.values()) for each in readings]
        if (len(within[0]) > len(within[1])) != (spans[0] < spans[1]) or spans[0] == spans[1]:
            raise ValueError("its dates could start with the day or the month; write 2030-01-31")
    return max(zip(readings, within, strict=True), key=lambda each: len(each[1]))[0]


def _epoch_s(text: str, day_first: bool) -> float:
    if _EPOCH_S.fullmatch(text):
        return float(text.replace(",", "."))
    if not (spelt := _SPELT_DATE.fullmatch(text)):
        return float(parser.isoparse(text).timestamp())
    if spelt["named"]:
        return float(parser.parse(text, dayfirst=True).timestamp())
    first, second, third = map(int, re.split(r"\D", spelt["date"]))
    year, month, day = third % 100 + 2000, first, second
    if spelt["year"]:
        year, month, day = first, second, third
    elif day_first:
        month, day = second, first
    return float(parser.parse(f"{year}-{month:02}-{day:02}{text[spelt.end('date') :]}").timestamp())


def _values(rows: Collection[_Row], delimiter: str) -> dict[str, float]:
    ways = [functools.partial(_number, mark=mark) for mark in _NUMBERS]
    readings = _readings(rows, "value", ways, "a number such as 1234.5, and spelt like the others")
    if len(readings) == 1:
        return readings[0]
    # Each has three digits after its mark, or no mark. Only a locale with semicolons would put a
    # point between thousands. Where all have the mark, it is a decimal one.
    with_point, with_comma = readings
    marked = {text for text in with_point if with_point[text] != with_comma[text]}
    has_commas = any("," in text for text in marked)
    if len(marked) < len(with_point) and (has_commas or delimiter == ";"):
        row = next(row for row in rows if row.value in marked)
        cause = "could be thousands or a fraction; save it with no separator of thousands"
        raise ValueError(f"line {row.line}: the value {row.value!r} {cause}")
    return with_comma if has_commas else with_point


def _number(text: str, mark: str) -> float:
    with contextlib.suppress(ValueError):
        digits = re.sub(rf"[^\deE{mark}+-]", "", text).replace(mark, ".")
        if _NUMBERS[mark].fullmatch(text) and math.isfinite(number := float(digits)):
            return number
    raise ValueError(text)
