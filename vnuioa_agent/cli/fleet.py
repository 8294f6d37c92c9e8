"""`vnuioa fleet`."""

import argparse
import collections
import time
from collections.abc import Iterable, Mapping
from typing import Any

from vnuioa_agent.cli.base import DocumentCommand, seconds
from vnuioa_agent.cli.client import add_timeout, over_the_bus
from vnuioa_agent.cli.output.labels import LEGEND
from vnuioa_agent.cli.output.tables import columns, paragraph, table
from vnuioa_agent.cli.worth_trying import (
    fixable_guests,
    render_worth_trying,
    worth_trying,
)
from vnuioa_agent.conf.placement import add_cloud_arguments, operators_placement
from vnuioa_agent.reporting.fleet import fleet

_OTHER_COLUMNS = 62
_NOTES = {
    "unreadable": "a report that this release cannot read; -f json says why",
    "stale": "a stale report; check the agent, and the host's clock",
    "gone": "a report but no compute node; 'vnuioa prune' deletes those",
    "missing": "no report; install the agent, or run 'vnuioa doctor' there",
}


class Fleet(DocumentCommand):
    """Show every host's report from placement, worst first, with stale and missing agents,
    and where enforcing is worth trying."""

    examples = ("vnuioa fleet --os-cloud production", "vnuioa fleet -f csv")
    rows = "hosts"

    def get_parser(self, prog_name: str) -> Any:
        """Add this command's arguments."""
        parser = add_cloud_arguments(super().get_parser(prog_name))
        parser.add_argument(
            "--max-age",
            type=seconds(1, 1e9),
            default=180,
            metavar="SECONDS",
            help="when a report is stale (default: 180, as for the scheduler)",
        )
        parser.add_argument(
            "--guests",
            action="store_true",
            help="also ask the agents, over the message bus, which guests sit badly",
        )
        add_timeout(parser)
        return parser

    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Read placement."""
        hosts = fleet(operators_placement(args), time.time(), args.max_age)
        document: dict[str, Any] = {"hosts": hosts, "worth_trying": worth_trying(hosts)}
        if args.guests:
            names = [host["host"] for host in document["worth_trying"]["hosts"]]
            answers = over_the_bus(args, names, "status", {}) if names else {}
            document["worth_trying"].update(fixable_guests(answers))
        return document

    def render(self, document: Mapping[str, Any]) -> Iterable[str]:
        """Show the hosts, then what to do about those without a fresh report."""
        if not (hosts := document["hosts"]):
            yield "Placement has no compute node."
            return
        header = ["Host", "Agent", "Version", "Load", "A_m", "A_n", "A_b", "Worst"]
        lines = [table(header, map(_row, hosts), wrap=columns() - _OTHER_COLUMNS - 2)]
        counts = collections.Counter(host["state"] for host in hosts)
        lines += (paragraph(f"{counts[s]} with {note}.") for s, note in _NOTES.items() if counts[s])
        if any(host["paused"] for host in hosts):
            lines.append("'vnuioa status --host HOST' gives the reason for a pause.")
        lines.append(
            "Load is the most at home on a node, and Worst is the lowest score of a guest."
        )
        lines.append(LEGEND)
        yield "\n".join(lines)
        yield from render_worth_trying(document["worth_trying"])


def _row(host: Mapping[str, Any]) -> list[object]:
    state = host["state"]
    if state == "fresh":
        true = (name for name in ("paused", "in_trial", "enforcing") if host[name])
        state = next(true, "observing").replace("_", " ")
    load = None if host["peak_load"] is None else f"{host['peak_load']:.0%}"
    return [
        host["host"],
        state,
        host["version"],
        load,
        *(host[key] for key in ("a_m", "a_n", "a_b", "worst_score")),
    ]
