"""`vnuioa status`."""

import argparse
import contextlib
import shutil
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from vnuioa_agent.cmd import words
from vnuioa_agent.cmd.asking import AskingCommand
from vnuioa_agent.cmd.base import columns, paragraph, seconds, table
from vnuioa_agent.model.errors import Error

_CLEAR = "\033[H\033[2J"
# The width of the guests' table without its first column, and the height of all but its rows.
_OTHER_COLUMNS, _OTHER_LINES = 60, 15
_FEWEST_ROWS = 5
_UNMOVABLE = {"nova_numa": "pinned", "foreign": "left alone"}


class Status(AskingCommand):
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
            self._prefix + paragraph(words.heading(document)),
            table(["Node", "Shared CPUs", "Load", "Free MiB", "NICs"], _nodes(nodes), wrap=20),
            *([paragraph(f"No node is known for {unplaced}.")] if unplaced else []),
        ]
        yield "\n".join(lines)
        if not guests:
            yield "No guest is running."
            return
        room = shutil.get_terminal_size().lines - _OTHER_LINES - len(nodes)
        shown = guests[: max(_FEWEST_ROWS, room)] if self._fits_screen else guests
        acts = document["agent"] == "enforcing"
        yield "\n".join([_guests(guests, shown, acts), *_footer(guests, len(shown), acts)])


def _nodes(nodes: Mapping[str, Any]) -> Iterable[list[object]]:
    for n, node in nodes.items():
        load = f"{node['load']:.0%}" + " overloaded" * node["overloaded"]
        free = f"{node['free_mib']:.0f} of {node['memory_mib']:.0f}"
        yield [n, node["cpus"], load, free, ", ".join(node["nics"]) or None]


def _guests(guests: Sequence[Any], shown: Sequence[Any], acts: bool) -> str:
    width = columns() - _OTHER_COLUMNS
    names = words.labels(guests, width)

    def pending(guest: Mapping[str, Any]) -> str | None:
        if guest["action"] == "stay":
            return _UNMOVABLE.get(guest["kind"])
        text = words.action(guest).partition(", ")[0]
        return text if len(text) <= 14 else f"to {len(guest['cpu_nodes'])} nodes"

    rows = (
        [names[g["uuid"]], *(g[k] for k in ("workload", "a_m", "a_n", "a_b", "score")), pending(g)]
        for g in shown
    )
    header = ["Guest", "Type", "A_m", "A_n", "A_b", "Score", "Pending" if acts else "Would do"]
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
    yield "'vnuioa explain GUEST' says why."
