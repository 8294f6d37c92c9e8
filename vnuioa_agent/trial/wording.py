"""The words and tables that the terminal and the HTML page share."""

from collections.abc import Iterator, Mapping
from typing import Any

from vnuioa_agent.trial.fleet_trial import ARMS

GROUPS = {"io": "I/O", "all": "all"}
OUTCOME_HEADER = ("Outcome", "Guests", "Change", "Interval", "Finding")
COST_HEADER = ("", *(arm.capitalize() for arm in ARMS))
GUEST_HEADER = ("Guest", "Host", "Arm", "CPUs", "µs for each request")
_COSTS = (
    ("Hosts", "hosts", "{}"),
    ("Time spent enforcing", "enforcing_share", "{:.0%}"),
    ("Guests' time under a lease", "leased_share", "{:.1%}"),
    ("Memory copied", "copied_gib", "{:,.1f} GiB"),
    ("Waiting under leases", "leased_wait_s", "{:,} s"),
    ("Leases dropped for starving", "starved", "{:,}"),
)


def heading(document: Mapping[str, Any]) -> str:
    """Say which trial this is, and how far it has come."""
    state, days, end = document["state"], document["days_run"], document["end"]
    if state == "running":
        return f"Trial {document['id']} has run for {days:g} days, and ends at {end}."
    ended = "finished" if state == "finished" else "was stopped"
    return f"Trial {document['id']} {ended} at {end}, after {days:g} days."


def arms(document: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each arm's name, and its size and options."""
    for arm in ARMS:
        count = sum(each == arm for each in document["arms"].values())
        options = ", ".join(f"{name} = {value}" for name, value in document["options"][arm].items())
        yield arm.capitalize(), f"{count} host{'s' * (count != 1)} with {options}"


def detectable(document: Mapping[str, Any]) -> str:
    """Say how small an effect the trial can find."""
    if document["detectable"] is None:
        return "There are too few hosts with I/O guests, or too little history, to find any effect."
    return (
        f"By its end it has an 80% chance of finding a fall of {document['detectable']:.1%} in I/O "
        "guests' CPU time for each request."
    )


def amount(result: Mapping[str, Any], key: str) -> str:
    """Return a change, or one end of its interval."""
    if result["relative"]:
        return f"{result[key]:+.1%}"
    return f"{100 * result[key]:+.2f} pt" if result["name"] == "cpu_wait" else f"{result[key]:+.3g}"


def outcome_rows(document: Mapping[str, Any]) -> Iterator[list[str]]:
    """Yield a row for each outcome that any guest has."""
    for result in document["outcomes"]:
        figures = ["-", "too few hosts", "-"]
        if result["change"] is not None:
            interval = f"{amount(result, 'low')} to {amount(result, 'high')}"
            figures = [amount(result, "change"), interval, result["finding"]]
        if result["guests"]:
            yield [result["label"], f"{result['guests']} {GROUPS[result['group']]}", *figures]


def cost_rows(document: Mapping[str, Any]) -> Iterator[list[str]]:
    """Yield what each arm cost."""
    for label, key, form in _COSTS:
        yield [label, *(form.format(document["costs"][arm][key]) for arm in ARMS)]


def notes(document: Mapping[str, Any]) -> Iterator[str]:
    """Yield what a reader must know to trust the figures."""
    early = "" if document["state"] == "finished" else ", since the trial has not run to its end"
    yield (
        "A change is the treatment's against the control's, each compared with the same guests "
        f"before the trial. Intervals are at {100 * document['confidence']:g}% confidence{early}."
    )
    yield (
        f"The guests that ran before the trial too used {document['compared_cpu_share']:.0%} of "
        "the CPU time in it. Newer guests are left out."
    )
    if missing := document["missing"]:
        yield f"These hosts gave no figures, and are left out: {', '.join(missing)}."
    if unknown := document.get("unknown_guests"):
        yield f"{len(unknown)} names in your own outcome match no guest, such as {unknown[0]!r}."


def guest_rows(document: Mapping[str, Any]) -> Iterator[list[str]]:
    """Yield the busiest I/O guests."""
    for guest in document["busiest_guests"]:
        costs = (guest[period]["cpu_us_per_request"] for period in ("before", "during"))
        yield [
            guest["display_name"] or guest["name"],
            guest["host"],
            guest["arm"],
            f"{guest['during']['cpu_demand']:.1f}",
            " → ".join("-" if cost is None else f"{cost:,.1f}" for cost in costs),
        ]
