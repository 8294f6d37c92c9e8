"""How `vnuioa explain` shows a time in the past."""

import datetime
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from vnuioa_agent.cli.output import labels
from vnuioa_agent.cli.output.tables import paragraph
from vnuioa_agent.model.idlist import name_nodes

_MARGIN = 11
_BARS = "▁▂▃▄▅▆▇█"
# Each line's label, its figure, the least value that fills a bar, and how a value is written.
_LINES = (
    ("CPUs", "cpu_demand", 1, "{:.1f}"),
    ("Waiting", "cpu_wait", 0.1, "{:.0%}"),
    ("I/O", "io_per_s", 100, "{:.0f}"),
    ("A_m", "a_m", 1, "{:.2f}"),
    ("A_n", "a_n", 1, "{:.2f}"),
    ("A_b", "a_b", 1, "{:.2f}"),
    ("Running", "home_load", 1, "{:.0%}"),
)
_ANSWERS = {
    "yes": "Yes, the agent slowed it.",
    "possibly": "The agent may have slowed it.",
    "no": "Nothing shows that the agent slowed it.",
}


def render_past(document: Mapping[str, Any]) -> Iterator[str]:
    """Go from the facts to whether the agent was a cause."""
    guest, verdict = document["instance"], document["verdict"]
    start, end = _local(document["start"]), _local(document["end"])
    until = f"{end:%H:%M}" if start.date() == end.date() else f"{end:%Y-%m-%d %H:%M}"
    name = f"{guest['display_name']} ({guest['name']})" if guest["display_name"] else guest["name"]
    yield paragraph(f"{name}, from {start:%Y-%m-%d %H:%M} to {until} {end:%Z}")
    yield "\n".join(paragraph(text, label, _MARGIN) for label, text in _facts(document))
    yield "\n".join(_chart(document))
    if document["events"]:
        yield "\n".join(_events(document))
    reasons = (paragraph(reason, "-", 2) for reason in verdict["reasons"])
    limit = "The agent cannot see contention for caches or memory bandwidth."
    yield "\n".join([_ANSWERS[verdict["slowed_by_us"]], *reasons, limit])


def _local(utc: str) -> datetime.datetime:
    return datetime.datetime.strptime(utc, "%Y-%m-%dT%H:%M:%S%z").astimezone()


def _facts(document: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    figures, vcpus = document["figures"], document["instance"]["vcpus"]
    waits = f"waited for a CPU {figures['cpu_wait']:.0%} of the time"
    yield "vCPUs", f"{figures['cpu_demand']:.1f} of {vcpus} busy; {waits}"
    cost = figures["cpu_us_per_request"]
    each = f", at {cost:.1f} µs of CPU each" if cost and figures["io_per_s"] >= 1 else ""
    yield "I/O", f"{figures['io_per_s']:.0f} requests a second{each}"
    if figures["cpi"]:
        yield "Cycles", f"{figures['cpi']:.2f} for each instruction"
    terms = (key for key in ("a_m", "a_n", "a_b") if figures[key] is not None)
    yield (
        "Locality",
        ", ".join(
            f"{key.capitalize()} {figures[key]:.2f} ({labels.CLOSENESS[key]})" for key in terms
        ),
    )
    if figures["home_load"] is not None:
        yield (
            "Home",
            f"{name_nodes(figures['home'])}, with {figures['home_load']:.0%} running there",
        )
    share = f"for {figures['leased_s']:.0f} s of {figures['measured_s']:.0f} s"
    yield "Lease", f"{name_nodes(figures['lease'])}, {share}" if figures["lease"] else "none"
    names = labels.guest_names(document["neighbours"], 40)
    busy = (f"{names[g['uuid']]} ({g['cpu_demand']:.1f} CPUs)" for g in document["neighbours"])
    yield "Neighbours", ", ".join(busy) or "none was busy"


def _chart(document: Mapping[str, Any]) -> Iterator[str]:
    points, tops = document["series"], []
    for label, key, least, form in _LINES:
        values = [point[key] for point in points]
        if known := [value for value in values if value is not None]:
            top, mean = max(least, *known), document["figures"][key]
            tops += [f"{label} {form.format(top)}"] * (key not in labels.CLOSENESS)
            value = "-" if mean is None else form.format(mean)
            yield f"{label:{_MARGIN}}{_bars(values, top)} {value}"
    yield f"{'Agent':{_MARGIN}}{''.join(map(_mark, points))}".rstrip()
    asked = [document["start"] <= point["time"] < document["end"] for point in points]
    if not all(asked):
        yield " " * _MARGIN + "".join(" ^"[each] for each in asked).rstrip()
    yield paragraph(
        f"Each column is {points[0]['seconds'] // 60} min, from "
        f"{_local(points[0]['time']):%Y-%m-%d %H:%M}. On the right is the mean for the time "
        f"that you asked about. Full bars are: {', '.join(tops)}, and 1 for closeness. The "
        "agent's line shows a lease as =, a copy as C and a starvation as S."
    )


def _bars(values: Sequence[float | None], top: float) -> str:
    return "".join(" " if v is None else _BARS[round(v / top * (len(_BARS) - 1))] for v in values)


def _mark(point: Mapping[str, Any]) -> str:
    marks = (("starved", "S"), ("copied_mib", "C"), ("leased_s", "="))
    return next((mark for key, mark in marks if point[key]), " ")


def _events(document: Mapping[str, Any]) -> Iterator[str]:
    events = document["events"]
    several_days = len({_local(document[key]).date() for key in ("start", "end")}) > 1
    for event in events:
        when = _local(event["time"]).strftime("%m-%d %H:%M:%S" if several_days else "%H:%M:%S")
        what = f"{labels.action(event)} ({event['trigger']}), {event['status']}"
        why = "; ".join(filter(None, (event["reason"], event["detail"])))
        yield paragraph(f"{what}: {why}", when, max(_MARGIN, len(when) + 2))
    if more := document["event_count"] - len(events):
        yield f"'vnuioa history' shows {more} more."
