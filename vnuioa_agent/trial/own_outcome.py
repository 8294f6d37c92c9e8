"""An outcome that the operator brings, by guest and time, from a CSV file or from Prometheus."""

import collections
import csv
import dataclasses
import datetime
import math
import re
import statistics
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import requests

from vnuioa_agent.model.errors import BadInput, Unavailable, one_line
from vnuioa_agent.model.spans import KnownGuest
from vnuioa_agent.trial.analysis import Hosts
from vnuioa_agent.trial.fleet_trial import FleetTrial
from vnuioa_agent.trial.outcomes import Outcome

MAX_BYTES = 256 << 20
_COLUMNS = ("guest", "time", "value")
_HEADER_BYTES = 4096
_POINTS = 500
_TIMEOUT_S = 120
# The seconds since the epoch from 2001 to 5138, which no date and no milliseconds look like.
_EPOCH_S = re.compile(r"\d{10,11}(\.\d*)?")


class Point(NamedTuple):
    """`guest` is any of its names."""

    guest: str
    epoch_s: float
    value: float


def read_csv(path: Path) -> Iterator[Point]:
    """Yield the rows that have a value, or raise BadInput with the line at fault."""
    if path.stat().st_size > MAX_BYTES:
        raise BadInput(f"{path} is over the limit of {MAX_BYTES >> 20} MiB")
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, delimiter=_delimiter(path), skipinitialspace=True)
        rows = ([cell.strip() for cell in row] for row in reader if "".join(row).strip())
        try:
            header = [name.lower() for name in next(rows, [])]
            if any(header.count(name) != 1 for name in _COLUMNS):
                raise ValueError(f"it must start with the columns {','.join(_COLUMNS)}, once each")
            for row in rows:
                if len(row) != len(header):
                    raise ValueError(f"it has {len(row)} fields, not {len(header)}")
                guest, time, value = (row[header.index(name)] for name in _COLUMNS)
                if value:
                    yield Point(unicodedata.normalize("NFC", guest), _epoch_s(time), _number(value))
        except UnicodeDecodeError:
            raise BadInput(f"{path} is not UTF-8 text") from None
        except (ValueError, csv.Error) as error:
            raise BadInput(f"{path}, line {reader.line_num}: {one_line(error)}") from None


def _delimiter(path: Path) -> str:
    """The header's words are known, so what stands between them is no guess."""
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES).lstrip().partition(b"\n")[0]
    return max(",;\t", key=lambda mark: header.count(mark.encode()))


def _epoch_s(text: str) -> float:
    from dateutil import parser

    if _EPOCH_S.fullmatch(text):
        return float(text)
    try:
        moment: datetime.datetime = parser.isoparse(text)
        return moment.timestamp()
    except (ValueError, OverflowError):
        forms = "such as 2030-01-31T08:00:00Z, or seconds since 1970"
        raise ValueError(f"the time {text[:40]!r} must be one {forms}") from None


def _number(text: str) -> float:
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise ValueError(f"the value {text[:40]!r} must be a number such as 1234.5, or empty")


def query_prometheus(url: str, query: str, label: str, start: float, end: float) -> Iterator[Point]:
    """Yield a query's values over a time. `label` holds each series' guest."""
    step = max(1, math.ceil((end - start) / _POINTS))
    form = {"query": query, "start": start, "end": end, "step": step}
    try:
        answer = requests.post(f"{url.rstrip('/')}/api/v1/query_range", form, timeout=_TIMEOUT_S)
    except requests.RequestException as error:
        # The error's own text can hold the URL, and the URL a password.
        raise Unavailable(f"cannot reach Prometheus ({type(error).__name__})") from None
    try:
        if (document := answer.json())["status"] != "success":
            raise BadInput(f"Prometheus refuses the query: {one_line(document['error'])}")
        for series in document["data"]["result"]:
            if label not in series["metric"]:
                raise BadInput(
                    f"a series has no label {label!r}; name the guest's in --guest-label"
                )
            points = (Point(series["metric"][label], t, float(v)) for t, v in series["values"])
            yield from (point for point in points if math.isfinite(point.value))
    except (ValueError, LookupError, TypeError):
        raise Unavailable(f"that answer is not Prometheus's (HTTP {answer.status_code})") from None


def with_own_outcome(
    trial: FleetTrial,
    hosts: Hosts,
    names: Mapping[str, KnownGuest],
    points: Iterable[Point],
    label: str,
    higher_is_better: bool,
) -> tuple[Hosts, Outcome, list[str]]:
    """Return the hosts with each guest's means, the outcome, and the names that match no guest."""
    uuids = _by_name(names.values())
    values: list[dict[str, list[float]]] = [collections.defaultdict(list) for _ in range(2)]
    unknown = set()
    for guest, epoch_s, value in points:
        if not (uuid := uuids.get(guest) or uuids.get(guest.lower().replace("-", ""))):
            unknown.add(guest)
        elif trial.baseline_from <= epoch_s < trial.until:
            values[epoch_s >= trial.start][uuid].append(value)
    means = [{uuid: statistics.fmean(each) for uuid, each in part.items()} for part in values]
    if not means[0].keys() & means[1].keys():
        some = f"; no guest is called {one_line(min(unknown), 60)!r}" if unknown else ""
        raise BadInput(f"no guest has a value both in the baseline and in the trial{some}")
    relative = all(mean > 0 for part in means for mean in part.values())
    outcome = Outcome("own", label, lambda p, uuid: p.own.get(uuid), relative, higher_is_better)
    with_means = {
        host: [dataclasses.replace(p, own=own) for p, own in zip(periods, means, strict=True)]
        for host, periods in hosts.items()
    }
    return with_means, outcome, sorted(unknown)


def _by_name(guests: Iterable[KnownGuest]) -> dict[str, str]:
    """A name that several guests have names none. A tenant's choice of name counts last."""
    guests, found = list(guests), {}
    for field in ("display_name", "name"):
        names = {g.uuid: unicodedata.normalize("NFC", getattr(g, field)) for g in guests}
        counts = collections.Counter(names.values())
        found.update({name: uuid for uuid, name in names.items() if counts[name] == 1})
    found.pop("", None)
    return found | {key: g.uuid for g in guests for key in (g.uuid, g.uuid.replace("-", ""))}
