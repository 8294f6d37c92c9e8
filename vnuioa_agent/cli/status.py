"""`vnuioa status`."""

import argparse
import contextlib
import shutil
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from vnuioa_agent.cli.base import seconds
from vnuioa_agent.cli.client import ClientCommand
from vnuioa_agent.cli.output import labels
from vnuioa_agent.cli.output.tables import columns, paragraph, table
from vnuioa_agent.model.errors import Error
from vnuioa_agent.model.idlist import format_ids

_CLEAR = "\033[H\033[2J"
# The width of the guests' table without its first column, and the height of all but its rows.
_OTHER_COLUMNS, _OTHER_LINES = 61, 16
_FEWEST_ROWS = 5
_UNMOVABLE = {"nova_numa": "pinned", "foreign": "left alone"}


class Status(ClientCommand):
    """Show this host's nodes, then its guests with the worst first. With no agent running, this
    takes a short sample of its own, and changes nothing."""

    examples = ("vnuioa status", "vnuioa status --watch", "vnuioa status --host compute-7 -f json")
    rows = "instances"

    def get_parser(self, prog_name: str) -> Any:
        """Add this command's arguments."""
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--watch",
            nargs="?",
            type=seconds(0.1, 3600),
            const=2,
            metavar="SECONDS",
            help="refresh until interrupted, every 2 seconds unless given",
        )
        parser.add_argument(
            "--all", action="store_true", help="on a terminal, show more guests than fit on it"
        )
        return parser

    def run(self, parsed_args: argparse.Namespace) -> int:
        """Show it once, or again and again. A watch outlasts a restart of the agent."""
        stdout = self.app.stdout
        self._fits_screen = stdout.isatty() and not parsed_args.all
        self._prefix = _CLEAR if parsed_args.watch and stdout.isatty() else ""
        with contextlib.suppress(KeyboardInterrupt):
            super().run(parsed_args)
            while parsed_args.watch:
                stdout.flush()
                time.sleep(parsed_args.watch)
                try:
                    super().run(parsed_args)
                except Error as error:
                    print(error, file=self.app.stderr)
        return 0

    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Ask."""
        document: Mapping[str, Any] = self.ask(args, "status")
        return document

    def render(self, document: Mapping[str, Any]) -> Iterable[str]:
        """Show the nodes, the guests, and what to do next."""
        nodes, guests = document["nodes"], document["instances"]
        unplaced = ", ".join(document["unplaced_nics"])
        lines = [
            self._prefix + paragraph(labels.heading(document)),
            table(
                ["Node", "CPUs", "Leased", "Running", "At home", "Free MiB", "NICs"],
                _nodes(nodes),
                wrap=10,
            ),
            *map(paragraph, _shortfalls(nodes)),
            *([paragraph(f"No node is known for {unplaced}.")] if unplaced else []),
        ]
        yield "\n".join(lines)
        if not guests:
            yield "No guest is running."
            return
        leased = [guest for guest in guests if guest.get("lease") or guest.get("leased_wait_s")]
        leased.sort(key=lambda guest: -guest["leased_wait_s"])
        leases = _leases(guests, leased, _FEWEST_ROWS if self._fits_screen else len(leased))
        if leased:
            yield leases
        taken = _OTHER_LINES + len(nodes) + (leases.count("\n") + 2 if leased else 0)
        room = shutil.get_terminal_size().lines - taken
        shown = guests[: max(_FEWEST_ROWS, room)] if self._fits_screen else guests
        acts = document["agent"] == "enforcing"
        yield "\n".join([_guests(guests, shown, acts), *_footer(guests, len(shown), acts)])


def _nodes(nodes: Mapping[str, Any]) -> Iterable[list[object]]:
    for n, node in nodes.items():
        at_home = f"{node['home_load']:.0%}" if "home_load" in node else "-"
        loads = f"{node['load']:.0%}", at_home + " overloaded" * node["overloaded"]
        free = f"{node['free_mib']:.0f}"
        leased = f"{node['leased_threads']:g} of {node['lease_budget']:g}"
        yield [n, node["cpus"], leased, *loads, free, ", ".join(node["nics"]) or None]


def _shortfalls(nodes: Mapping[str, Any]) -> Iterable[str]:
    for n, node in nodes.items():
        if mib := node.get("bound_shortfall_mib"):
            yield f"Guests bound to node {n} lack {mib:.0f} MiB: {node['bound_shortfall_cause']}."


def _leases(guests: Sequence[Any], leased: Sequence[Any], most: int) -> str:
    """Show the guests that have a lease or have waited under one, the longest wait first."""
    width = columns() - _OTHER_COLUMNS
    names = labels.guest_names(guests, width)
    rows = (
        [
            names[g["uuid"]],
            g["state"],
            format_ids(g["lease"]) or None,
            f"{g['leased_wait_s']:.1f} s",
        ]
        for g in leased[:most]
    )
    more = f"\n{len(leased) - most} more; --all shows them." if len(leased) > most else ""
    return table(["Guest", "State", "Lease", "Waited while leased"], rows, wrap=width) + more


def _guests(guests: Sequence[Any], shown: Sequence[Any], acts: bool) -> str:
    width = columns() - _OTHER_COLUMNS
    names = labels.guest_names(guests, width)

    def pending(guest: Mapping[str, Any]) -> str | None:
        if guest["action"] == "stay":
            return _UNMOVABLE.get(guest["kind"])
        text = labels.action(guest).partition(", ")[0]
        return text if len(text) <= 11 else f"to {len(guest['cpu_nodes'])} nodes"

    def row(guest: Mapping[str, Any]) -> list[object]:
        home = format_ids(guest.get("home", ()))
        figures = (guest[key] for key in ("a_m", "a_n", "a_b", "score"))
        short_home = None if guest.get("scattered") else home if len(home) <= 4 else "wide"
        return [
            names[guest["uuid"]],
            guest["workload"],
            short_home or None,
            *figures,
            pending(guest),
        ]

    last = "Pending" if acts else "Would do"
    header, rows = ["Guest", "Type", "Home", "A_m", "A_n", "A_b", "Score", last], map(row, shown)
    return table(header, rows, wrap=width)


def _footer(guests: Sequence[Any], shown: int, acts: bool) -> Iterable[str]:
    if shown < len(guests):
        least = guests[shown]["score"]
        yield f"{len(guests) - shown} more score {least:.2f} or better; --all shows them."
    before, after = (sum(g[key] for g in guests) / len(guests) for key in ("score", "score_after"))
    changes = sum(guest["action"] != "stay" for guest in guests)
    count = f"{changes} change" + "s" * (changes != 1)
    outlook = f", and {'will' if acts else 'would'} be {after:.2f} after {count}" if changes else ""
    yield f"The mean score is {before:.2f}{outlook}."
    yield labels.LEGEND
    yield "'vnuioa explain GUEST' says why."
