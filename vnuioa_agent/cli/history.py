"""`vnuioa history`."""

import argparse
from collections.abc import Iterable, Mapping
from typing import Any

from vnuioa_agent.api.moves import totals_of
from vnuioa_agent.cli.all_hosts import AllHostsCommand, ask_all_hosts, tally
from vnuioa_agent.cli.output import labels
from vnuioa_agent.cli.output.tables import columns, paragraph
from vnuioa_agent.cli.times import past_time

_MARGIN = 2


class History(AllHostsCommand):
    """List the moves and leases that the agent has made on this host, oldest first."""

    examples = (
        "vnuioa history",
        "vnuioa history web-1 -f csv",
        "vnuioa history --since yesterday --all-hosts",
    )
    needs_no_agent = True
    rows = "moves"

    def get_parser(self, prog_name: str) -> Any:
        """Add this command's arguments."""
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "instance", nargs="?", metavar="INSTANCE", help="a UUID, Nova name or domain name"
        )
        parser.add_argument(
            "--since",
            type=past_time,
            default=argparse.SUPPRESS,
            metavar="TIME",
            help="start then, such as 14:05, yesterday or 2h",
        )
        return parser

    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Read the journal of one host, or of all."""
        arguments = {name: vars(args)[name] for name in ("instance", "since") if name in args}
        if not args.all_hosts:
            return dict(self.ask(args, "history", **arguments))
        document = ask_all_hosts(args, "history", arguments, {"moves": []})
        by_host = {host: answer["moves"] for host, answer in document["hosts"].items()}
        moves = [{"host": host, **move} for host in by_host for move in by_host[host]]
        return {
            **document,
            "hosts": {host: {"totals": totals_of(each)} for host, each in by_host.items()},
            "moves": sorted(moves, key=lambda move: move["time"]),
            "totals": totals_of(moves),
        }

    def render(self, document: Mapping[str, Any]) -> Iterable[str]:
        """Give each move a line, and its figures and reason beneath."""
        names, lines = labels.guest_names(document["moves"], columns() - 55), []
        for move in document["moves"]:
            what = f"{labels.action(move)} ({move['trigger']}), {move['status']}"
            where = f" on {move['host']}" if "host" in move else ""
            lines.append(paragraph(f"{move['time']} {names[move['uuid']]}{where}: {what}"))
            figures = [f"{move['copied_mib']:.0f} MiB copied", f"{move['duration_s']:.1f} s"]
            if move["score_before"] is not None:
                planned = "" if move["status"] == "done" else " planned"
                figures.insert(
                    0, f"score {move['score_before']:.2f} -> {move['score_after']:.2f}{planned}"
                )
            why = "; ".join(filter(None, (move["reason"], move["detail"])))
            lines.append(paragraph(f"{', '.join(figures)}: {why}", indent=_MARGIN))
        yield "\n".join(lines) or "No move is on record. An agent makes them with 'mode = enforce'."
        if lines:
            yield _totals(document["totals"])
        if "hosts" in document:
            yield tally(document, "Heard from")


def _totals(totals: Mapping[str, Any]) -> str:
    def listed(counts: Mapping[str, int]) -> str:
        return ", ".join(f"{count} {name}" for name, count in counts.items())

    rows = {
        "Guests": str(totals["guests"]),
        "Actions": f"{totals['actions']}: {listed(totals['by_trigger'])}",
        "Outcomes": listed(totals["by_status"]),
        "Copies": f"{totals['copies']}, of {totals['copied_mib']} MiB in all",
    }
    return "\n".join(paragraph(text, label, 10) for label, text in rows.items())
