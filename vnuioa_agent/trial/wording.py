"""The words and tables that the terminal and the HTML page share."""

from collections.abc import Iterator, Mapping
from typing import Any

from vnuioa_agent.cli.output.labels import CLOSENESS
from vnuioa_agent.trial.fleet_trial import ARMS, BOTH
from vnuioa_agent.trial.summary import BETWEEN_HOSTS, SWITCHBACK

GROUPS = {"io": "I/O", "all": "all"}
OUTCOME_HEADER = ("Outcome", "Guests", "Change", "Interval", "Finding")
COST_HEADER = ("", *(arm.capitalize() for arm in ARMS))
LOCALITY_HEADER = ("I/O guests' closeness", *COST_HEADER[1:])
WITH_SETTLING = "With the settling time left in, and so with the cost of the copies:"
_DESIGNS = {SWITCHBACK: "A switchback", BETWEEN_HOSTS: "A comparison of hosts"}
_COSTS = (
    ("Days on all hosts", "host_days", "{:,g}"),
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
    when = ", half of the time" if document["period_s"] else ""
    for arm in ARMS:
        count = sum(each in (arm, BOTH) for each in document["arms"].values())
        options = ", ".join(f"{name} = {value}" for name, value in document["options"][arm].items())
        yield arm.capitalize(), f"{count} host{'s' * (count != 1)} with {options}{when}"


def method(document: Mapping[str, Any]) -> str:
    """Say how the arms were chosen."""
    if not document["period_s"]:
        return (
            "Hosts that were alike were paired, and a coin toss put one of each pair in each arm."
        )
    return (
        f"Each host switches between the arms in periods of {document['period_s'] / 60:g} minutes, "
        "and a coin toss orders each pair of periods."
    )


def detectable(least: float | None, design: str | None = None) -> str:
    """Say how small an effect the trial, or one of some design, can find."""
    what = _DESIGNS[design] if design else "This trial"
    if least is None:
        return f"{what} has too few I/O guests on record to say how small a change it can find."
    return (
        f"{what} has an 80% chance of finding a fall of {least:.1%} in I/O guests' CPU time for "
        "each request by its end."
    )


def amount(result: Mapping[str, Any], key: str) -> str:
    """Return a change, or one end of its interval."""
    if result["relative"]:
        return f"{result[key]:+.1%}"
    return f"{100 * result[key]:+.2f} pt" if result["name"] == "cpu_wait" else f"{result[key]:+.3g}"


def outcome_rows(document: Mapping[str, Any], with_settling: bool = False) -> Iterator[list[str]]:
    """Yield a row for each outcome that any guest has. Only a switchback has a settling time."""
    for result in document["outcomes"] if document["period_s"] or not with_settling else ():
        shown = {**result, **result["with_settling"]} if with_settling else result
        figures = ["-", "too few pairs" if document["period_s"] else "too few hosts", "-"]
        if shown["change"] is not None:
            interval = f"{amount(shown, 'low')} to {amount(shown, 'high')}"
            figures = [amount(shown, "change"), interval, shown["finding"]]
        if result["guests"]:
            yield [result["label"], f"{result['guests']} {GROUPS[result['group']]}", *figures]


def locality_rows(document: Mapping[str, Any]) -> Iterator[list[str]]:
    """Yield how far the arms really differed."""
    for key, words in CLOSENESS.items():
        means = (document["locality"][arm][key] for arm in ARMS)
        yield [f"{words} ({key.capitalize()})", *("-" if m is None else f"{m:.2f}" for m in means)]


def cost_rows(document: Mapping[str, Any]) -> Iterator[list[str]]:
    """Yield what each arm cost."""
    for label, key, form in _COSTS:
        yield [label, *(form.format(document["costs"][arm][key]) for arm in ARMS)]


def notes(document: Mapping[str, Any]) -> Iterator[str]:
    """Yield what a reader must know to trust the figures."""
    early = "" if document["state"] == "finished" else ", since the trial has not run to its end"
    confidence = f"Intervals are at {100 * document['confidence']:g}% confidence{early}."
    share = f"{document['compared_cpu_share']:.0%} of the CPU time"
    if document["period_s"]:
        yield (
            "A change is that of the same guests between the two periods of a pair. The first "
            f"{document['settling_s'] / 60:g} minutes of each are left out as settling time. "
            f"{confidence}"
        )
        yield (
            "Nothing is copied back, so memory that stays moved is the same in both arms, and this "
            "trial does not measure what it gains. The closeness shows how far the arms differed."
        )
        yield f"The guests that could be compared used {share}."
    else:
        yield (
            "A change is the treatment's against the control's, each compared with the same guests "
            f"before the trial. {confidence}"
        )
        yield f"The guests that ran before the trial too used {share} in it. Others are left out."
    if missing := document["missing"]:
        yield f"These hosts gave no figures, and are left out: {', '.join(missing)}."
    if zone := document.get("local_zone"):
        yield f"Any time with no zone in your own outcome was read as {zone}."
    if unknown := document.get("unknown_guests"):
        yield f"{len(unknown)} names in your own outcome match no guest, such as {unknown[0]!r}."


def guest_table(document: Mapping[str, Any]) -> Iterator[list[str]]:
    """Yield a header, and then the busiest I/O guests."""
    periods = ARMS if document["period_s"] else ("before", "during")
    where = ("host",) if document["period_s"] else ("host", "arm")
    yield [
        "Guest",
        *map(str.capitalize, where),
        "CPUs",
        f"µs for each request, {' → '.join(periods)}",
    ]
    for guest in document["busiest_guests"]:
        costs = (guest[period]["cpu_us_per_request"] for period in periods)
        yield [
            guest["display_name"] or guest["name"],
            *map(guest.get, where),
            f"{guest[periods[1]]['cpu_demand']:.1f}",
            " → ".join("-" if cost is None else f"{cost:,.1f}" for cost in costs),
        ]
