"""An outcome that the operator brings, by guest and time, from a CSV file or from Prometheus."""

import collections
import contextlib
import dataclasses
import math
import statistics
import unicodedata
import uuid as uuids
from collections.abc import Iterable, Iterator

import requests

from vnuioa_agent.model.errors import BadInput, Unavailable, one_line
from vnuioa_agent.model.spans import KnownGuest
from vnuioa_agent.trial.figures import Figures
from vnuioa_agent.trial.fleet_trial import FleetTrial
from vnuioa_agent.trial.outcome_file import Point
from vnuioa_agent.trial.outcomes import PARTS, Outcome

_POINTS, _POINTS_IN_A_PERIOD, _MOST_POINTS = 500, 8, 10_000
_TIMEOUT_S = 120


def query_prometheus(
    url: str, query: str, label: str, trial: FleetTrial, now: float
) -> Iterator[Point]:
    """Yield a query's values over a trial. `label` holds each series' guest."""
    start, end = trial.baseline_from, min(now, trial.until)
    step = math.ceil((end - start) / _POINTS)
    if trial.period_s:
        # A point tells of the time before it, so none may lie on the edge of a period.
        step = math.ceil(max(trial.period_s / _POINTS_IN_A_PERIOD, (end - start) / _MOST_POINTS))
        start += step / 2
    form = {"query": query, "start": start, "end": max(start, end), "step": max(1, step)}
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
    trial: FleetTrial, figures: Figures, points: Iterable[Point], label: str, higher_is_better: bool
) -> tuple[Figures, Outcome, list[str]]:
    """Return the figures with the outcome's changes, the outcome, and the names of no guest."""
    known, schedule, unknown = _by_name(figures.names.values()), trial.schedule, set()
    values = collections.defaultdict[tuple[str, int, bool], list[float]](list)
    for guest, epoch_s, value in points:
        if not (uuid := known.get(guest) or known.get(_as_uuid(guest))):
            unknown.add(guest)
        elif trial.baseline_from <= epoch_s < trial.until:
            period = schedule.period_at(epoch_s) if schedule else int(epoch_s >= trial.start)
            values[uuid, period, False].append(value)
            if not schedule or epoch_s >= schedule.begins(period) + schedule.settling_s:
                values[uuid, period, True].append(value)
    means = {key: statistics.fmean(each) for key, each in values.items()}
    outcome = Outcome("own", label, all(mean > 0 for mean in means.values()), higher_is_better)

    def change(uuid: str, pair: float, settled: bool) -> list[float | None]:
        return outcome.change(*(means.get((uuid, int(2 * pair) + n, settled)) for n in (0, 1)))

    guests = zip(figures.changes["uuid"], figures.changes["pair"], strict=True)
    rows = [[*change(*each, True), change(*each, False)[1]] for each in guests]
    if not any((uuid, period ^ 1, True) in means for uuid, period, settled in means if settled):
        some = f"; no guest is called {one_line(min(unknown), 60)!r}" if unknown else ""
        where = "after the settling time of both periods of a pair"
        where = where if schedule else "both in the baseline and in the trial"
        raise BadInput(f"no guest has a value {where}{some}")
    columns = {f"own {part}": [row[n] for row in rows] for n, part in enumerate(PARTS)}
    changes = figures.changes.assign(**columns).astype(dict.fromkeys(columns, "float64"))
    return dataclasses.replace(figures, changes=changes), outcome, sorted(unknown)


def _as_uuid(name: str) -> str:
    with contextlib.suppress(ValueError):
        return str(uuids.UUID(name))
    return ""


def _by_name(guests: Iterable[KnownGuest]) -> dict[str, str]:
    """A name that several guests have names none. A tenant's choice of name counts last."""
    guests, found = list(guests), {}
    for field in ("display_name", "name"):
        names = {g.uuid: unicodedata.normalize("NFC", getattr(g, field)) for g in guests}
        counts = collections.Counter(names.values())
        found.update({name: uuid for uuid, name in names.items() if counts[name] == 1})
    found.pop("", None)
    return found | {guest.uuid: guest.uuid for guest in guests}
