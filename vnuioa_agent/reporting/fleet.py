"""Every host's report, as an operator reads it from placement."""

from collections.abc import Mapping
from typing import Any

from vnuioa_agent.model import report_format
from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.model.report import compute_uuid_of, provider_uuid
from vnuioa_agent.model.spans import utc_text
from vnuioa_agent.reporting.placement import Placement

# In the order in which they need an operator. Many hosts lack an agent on purpose.
STATES = ("unreadable", "stale", "fresh", "gone", "missing")
_FIGURES = (
    *("age_s", "enforcing", "peak_load", "a_m", "a_n", "a_b", "worst_score", "vcpus", "nodes"),
    *("paused", "paused_until", "in_trial", "fixable", "version"),
)


def reporting_hosts(placement: Placement) -> list[str]:
    """Return the names of the compute nodes that have a report, fresh or not."""
    names = {provider["uuid"]: provider["name"] for provider in placement.providers()}
    return sorted(name for uuid, name in names.items() if provider_uuid(uuid) in names)


def fleet(placement: Placement, now_s: float, max_age_s: float) -> list[dict[str, Any]]:
    """Return a row for each compute node, and for each report whose node is gone, worst first."""
    names = {provider["uuid"]: provider["name"] for provider in placement.providers()}
    marked = placement.request("GET", "/resource_providers", params={"required": "COMPUTE_NODE"})
    # Nova names an Ironic node by its UUID. Such a node has no guests, and needs no agent.
    computes = {p["uuid"] for p in marked["resource_providers"] if p["name"] != p["uuid"]}
    computes.update(filter(None, (compute_uuid_of(name, uuid) for uuid, name in names.items())))
    reports, rows = placement.reports(), []
    for uuid in computes:
        row = _row(reports.get(provider_uuid(uuid)), now_s, max_age_s)
        gone = {} if uuid in names else {"state": "gone"}
        blank = {"host": names.get(uuid, uuid), "uuid": uuid, "state": None, "problem": None}
        rows.append({**blank, **dict.fromkeys(_FIGURES), **row, **gone})
    return sorted(rows, key=_urgency)


def _row(totals: Mapping[str, int] | None, now_s: float, max_age_s: float) -> dict[str, Any]:
    if totals is None:
        return {"state": "missing"}
    try:
        report = report_format.decode(totals)
    except BadInput as error:
        return {"state": "unreadable", "problem": str(error)}
    age_s = round(now_s - report.timestamp)
    return {
        "state": "stale" if abs(age_s) > max_age_s else "fresh",
        "age_s": age_s,
        "version": report.version,
        "enforcing": report.enforcing,
        "paused": report.paused,
        "paused_until": report.paused_until and utc_text(report.paused_until),
        "in_trial": report.in_trial,
        "fixable": report.fixable and vars(report.fixable),
        "peak_load": max(node.load for node in report.nodes.values()),
        **vars(report.guests),
        "vcpus": report.vcpus,
        "nodes": {n: vars(node) for n, node in report.nodes.items()},
    }


def _urgency(row: Mapping[str, Any]) -> tuple[int, float, float, str]:
    score = 1 if row["worst_score"] is None else row["worst_score"]
    return STATES.index(row["state"]), score, -(row["peak_load"] or 0), row["host"]
