"""`vnuioa move`."""

import argparse
import functools
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from vnuioa_agent.api import unix_socket
from vnuioa_agent.cli.base import DocumentCommand
from vnuioa_agent.cli.output.tables import paragraph
from vnuioa_agent.model.errors import BadInput, Error
from vnuioa_agent.model.idlist import name_nodes, parse_ids

_POLL_S = 0.5
# A sample follows within this time, unless the agent is in trouble.
_MEASURED_WITHIN_S = 60
_ARRIVED = ("done", "partial")


class MoveGuest(DocumentCommand):
    """Have this host's agent move one guest now, as its plan advises or to a node of your choice.
    This works in observe mode too, with the checks of any other move."""

    examples = ("vnuioa move web-1 --dry-run", "vnuioa move web-1", "vnuioa move web-1 --to 2")

    def get_parser(self, prog_name: str) -> Any:
        """Add this command's arguments."""
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "instance", metavar="INSTANCE", help="its UUID, Nova name or domain name"
        )
        parser.add_argument(
            "--to", type=_nodes, default=[], metavar="NODE", help="a node, or several such as 0,1"
        )
        parser.add_argument(
            "--dry-run", action="store_true", help="only check it, and say what it would do"
        )
        parser.add_argument(
            "--config-file", action="append", metavar="FILE", help="the agent's configuration"
        )
        return parser

    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Ask for the move, and follow it to its end."""
        root = Path("/")
        if args.config_file:
            from vnuioa_agent.conf import load

            root = Path(load.agent_conf(args.config_file).hardware.root)
        ask = functools.partial(unix_socket.ask, unix_socket.socket_path(root))
        try:
            move = ask("move", {"instance": args.instance, "to": args.to, "dry_run": args.dry_run})
        except unix_socket.NoAgent as error:
            raise Error(f"{error}; start one, which may be in observe mode") from None
        ending = {"status": None, "detail": "", "copied_mib": 0, "measured_score": None}
        try:
            if not args.dry_run:
                ending |= self._follow(move, lambda: ask("move_progress", {"uuid": move["uuid"]}))
        except KeyboardInterrupt:
            raise Error(f"the move goes on; 'vnuioa release {move['uuid']}' stops it") from None
        return {**move, **ending, "dry_run": args.dry_run}

    def _follow(self, move: Mapping[str, Any], ask: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        tenths = -1
        while not (now := ask())["status"]:
            if (done := int(10 * now["copied_mib"] / max(1, move["to_copy_mib"]))) > tenths:
                tenths = done
                print(
                    f"Copied {now['copied_mib']} of {move['to_copy_mib']} MiB", file=self.app.stderr
                )
            time.sleep(_POLL_S)
        deadline = time.monotonic() + _MEASURED_WITHIN_S * (now["status"] in _ARRIVED)
        while "measured_score" not in now and time.monotonic() < deadline:
            time.sleep(_POLL_S)
            now = ask()
        return now

    def exit_status(self, document: Mapping[str, Any]) -> int:
        """Fail unless its memory has arrived, or that is left to the kernel."""
        return 0 if document["dry_run"] or document["status"] in _ARRIVED else 1

    def render(self, document: Mapping[str, Any]) -> Iterable[str]:
        """Give the score before and after."""
        what = (
            f"{document['display_name'] or document['name']} to {name_nodes(document['cpu_nodes'])}"
        )
        before, planned = document["score"], document["score_after"]
        if document["dry_run"]:
            yield paragraph(
                f"This would move {what}, and copy {document['to_copy_mib']} MiB. Its score would "
                f"go from {before:.2f} to {planned:.2f}."
            )
            return
        detail = f" ({document['detail']})" if document["detail"] else ""
        after = document["measured_score"]
        score = "" if after is None else f", and is {after:.2f} now"
        yield paragraph(
            f"The move of {what} is {document['status']}{detail}, with "
            f"{document['copied_mib']:.0f} MiB copied. Its score was {before:.2f}{score}."
        )


def _nodes(text: str) -> list[int]:
    try:
        if nodes := sorted(parse_ids(text)):
            return nodes
    except BadInput:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a node, such as 0, or a list such as 0,1")
