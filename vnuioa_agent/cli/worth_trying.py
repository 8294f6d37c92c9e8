"""The part of `vnuioa fleet` that says where guests sit badly, and enforcing would mend that."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from vnuioa_agent.cli.output import labels
from vnuioa_agent.cli.output.tables import paragraph, table
from vnuioa_agent.model.errors import Error

_MOST_ROWS = 10


def worth_trying(hosts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Add up the fresh reports, and list the hosts with the most CPU to gain first."""
    known = [host for host in hosts if host["state"] == "fresh" and host["fixable"]]
    rows = [{"host": host["host"], **host["fixable"]} for host in known]
    totals = {
        key: round(sum(row[key] for row in rows), 3) for key in ("guests", "cpus", "all_cpus")
    }
    listed = sorted((row for row in rows if row["guests"]), key=lambda row: -row["cpus"])
    return {**totals, "hosts": listed}


def fixable_guests(statuses: Mapping[str, Any]) -> dict[str, Any]:
    """Return the guests that their hosts' plans would raise, those that gain most first."""
    silent = [host for host, status in statuses.items() if isinstance(status, Error)]
    guests = [
        {"host": host, **guest}
        for host, status in statuses.items()
        if host not in silent
        for guest in status["instances"]
        if guest["fixable"]
    ]
    guests.sort(key=lambda g: (g["score"] - g["score_after"]) * g["cpu_demand"])
    return {"instances": guests, "unanswered": silent}


def render_worth_trying(found: Mapping[str, Any]) -> Iterator[str]:
    """Say nothing if no agent has told of its guests' CPU use."""
    if not found["all_cpus"]:
        return
    if not (hosts := found["hosts"]):
        yield "No guest sits badly in a way that its agent could mend."
        return
    summary = paragraph(
        f"Guests that sit badly, and that enforcing would mend: {found['guests']}, on {len(hosts)} "
        f"of the hosts. They use {found['cpus']:.1f} CPUs, which is "
        f"{found['cpus'] / found['all_cpus']:.0%} of what all the guests use."
    )
    rows = (
        [h["host"], h["guests"], h["cpus"], f"{h['cpus'] / (h['all_cpus'] or 1):.0%}"]
        for h in hosts
    )
    yield f"{summary}\n{_first_rows(['Host', 'Guests', 'Their CPUs', 'Of its CPU use'], [*rows])}"
    if guests := found.get("instances"):
        names, keys = labels.guest_names(guests, 22), ("host", "cpu_demand", "score", "score_after")
        rows = ([names[guest["uuid"]], *(guest[key] for key in keys)] for guest in guests)
        yield _first_rows(["Guest", "Host", "CPUs", "Score", "Would be"], [*rows])
    if silent := found.get("unanswered"):
        yield paragraph(f"No answer from {', '.join(silent)}.")


def _first_rows(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    more = f"\n{len(rows) - _MOST_ROWS} more; -f json shows them." if rows[_MOST_ROWS:] else ""
    return table(header, rows[:_MOST_ROWS], wrap=22) + more
