"""The document of `vnuioa explain --at` and `--since`: what happened to a guest, and was it us."""

import math
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from vnuioa_agent.api.moves import move_json
from vnuioa_agent.api.verdict import verdict
from vnuioa_agent.model.errors import NotFound
from vnuioa_agent.model.idlist import parse_ids
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.naming import uuid_named
from vnuioa_agent.model.spans import GuestSpan, KnownGuest, NodeSpan, utc_text
from vnuioa_agent.state.entry import Entry
from vnuioa_agent.state.timeline.reader import Timeline, Window

_MOST_POINTS = 60
# The chart of a single row shows this many more on each side.
_ROWS_AROUND = 20
_MOST_NEIGHBOURS, _BUSY_CPUS = 5, 0.25
_MOST_EVENTS = 50


def explain_past(
    timeline: Timeline, entries: Sequence[Entry], name: str, start: float, end: float
) -> dict[str, Any]:
    """Return what is on record of one guest between two times, which may be the same."""
    window, guests = timeline.window(start, end), timeline.guests()
    guest = _named(name, guests, window)
    margin = _ROWS_AROUND * window.step if start == end else 0
    charted = window._replace(start=window.start - margin, end=window.end + margin)
    spans, nodes = timeline.spans_of(guest.uuid, charted), timeline.node_spans(charted)
    own = {at: span for at, span in spans.items() if window.start <= at < window.end}
    if not any(span.ms for span in own.values()):
        first, last = map(utc_text, guests[guest])
        raise NotFound(f"it was not measured then; its record runs from {first} to {last}")

    total, totals = _sum(own.values()), timeline.totals(window)
    home = {n for span in own.values() for n in parse_ids(span.home)}
    others = [(uuid, span) for uuid, span in totals if uuid != guest.uuid]
    neighbours = _neighbours(others, {g.uuid: g for g in guests}, home, total.ms)
    during = [e for e in entries if e.epoch_s < window.end and _ended(e) >= window.start]
    events = [entry for entry in during if entry.uuid == guest.uuid]
    # Leases are many and quiet, so the other events keep their place first.
    shown = sorted(events, key=lambda e: e.trigger is not Trigger.LEASE)[-_MOST_EVENTS:]
    enforced = any(s.enforcing_ms for (at, _), s in nodes.items() if at in own)
    return {
        "instance": vars(guest),
        "start": utc_text(window.start),
        "end": utc_text(window.end),
        "step_s": window.step,
        "figures": _figures(own, nodes),
        "series": list(_series(spans, nodes, window.step)),
        "neighbours": neighbours[:_MOST_NEIGHBOURS],
        "events": [move_json(entry) for entry in sorted(shown, key=lambda e: e.epoch_s)],
        "event_count": len(events),
        "verdict": verdict(
            guest.uuid,
            total,
            home,
            neighbours,
            copied_for_others_mib=sum(span.copied_mib for _, span in others),
            earlier=[entry for entry in entries if entry.epoch_s < window.end],
            enforced=enforced,
        ),
    }


def _ended(entry: Entry) -> float:
    return entry.epoch_s + entry.duration_s


def _named(name: str, guests: Mapping[KnownGuest, tuple[int, int]], window: Window) -> KnownGuest:
    """A name is often used again, so it means the guest that had it then."""
    then = [g for g, (first, last) in guests.items() if first < window.end and last >= window.start]
    try:
        uuid = uuid_named(name, then)
    except NotFound:
        uuid = uuid_named(name, guests, among="guest on record")
    return next(guest for guest in guests if guest.uuid == uuid)


def _sum(spans: Iterable[GuestSpan]) -> GuestSpan:
    total = GuestSpan()
    for span in spans:
        total.add(span)
    return total


def _figures(
    spans: Mapping[int, GuestSpan], nodes: Mapping[tuple[int, int], NodeSpan]
) -> dict[str, Any]:
    """Return the figures of some rows, with the mean load of the guest's home in each."""
    total = _sum(spans.values())
    homes = (nodes.get((at, n)) for at, span in spans.items() for n in parse_ids(span.home))
    loads = [node.load / node.ms for node in homes if node and node.ms]
    return {
        **total.figures(),
        "home": sorted(parse_ids(total.home)),
        "lease": sorted(parse_ids(total.lease)),
        "home_load": round(statistics.fmean(loads), 4) if loads else None,
    }


def _series(
    spans: Mapping[int, GuestSpan], nodes: Mapping[tuple[int, int], NodeSpan], step: int
) -> Iterator[dict[str, Any]]:
    """Yield evenly spaced points from its first row to its last. A gap has no means."""
    first, end = min(spans), max(spans) + step
    width = step * math.ceil((end - first) / step / _MOST_POINTS)
    for start in range(first, end, width):
        rows = {at: spans[at] for at in range(start, start + width, step) if at in spans}
        yield {"time": utc_text(start), "seconds": width, **_figures(rows, nodes)}


def _neighbours(
    totals: Iterable[tuple[str, GuestSpan]],
    known: Mapping[str, KnownGuest],
    home: set[int],
    measured_ms: float,
) -> list[dict[str, Any]]:
    """Return the busy guests whose home overlapped this one's, busiest first."""
    near: dict[str, GuestSpan] = {}
    for uuid, span in totals:
        if home & parse_ids(span.home):
            near.setdefault(uuid, GuestSpan()).add(span)
    rows = [
        {
            **vars(known[uuid]),
            "home": sorted(parse_ids(span.home)),
            "cpu_demand": round(span.cpu_ms / max(span.ms, measured_ms), 2),
            "leased": span.leased_ms > 0,
        }
        for uuid, span in near.items()
    ]
    busy = (row for row in rows if row["cpu_demand"] >= _BUSY_CPUS)
    return sorted(busy, key=lambda row: -row["cpu_demand"])
