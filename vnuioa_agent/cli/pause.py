"""`vnuioa pause`, `resume` and `release`. For root they need neither the daemon nor libvirtd."""

import abc
import argparse
from collections.abc import Iterable, Mapping
from typing import Any

from vnuioa_agent.cli.all_hosts import AllHostsCommand, tally, tell_all_hosts
from vnuioa_agent.cli.output.tables import paragraph
from vnuioa_agent.cli.times import duration_s, seconds_until
from vnuioa_agent.model.errors import BadInput, one_line
from vnuioa_agent.state.switches import RELEASE_LASTS_S

_ARGUMENTS = ("instance", "reason", "seconds", "everyones")


class _SwitchCommand(AllHostsCommand):
    needs_no_agent = True
    method: str

    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Act on one host, or on all."""
        arguments = {
            name: vars(args)[name] for name in _ARGUMENTS if vars(args).get(name) is not None
        }
        if args.all_hosts:
            return tell_all_hosts(args, self.method, arguments, {"instances": []})
        document: Mapping[str, Any] = self.ask(args, self.method, **arguments)
        return document

    def render(self, document: Mapping[str, Any]) -> Iterable[str]:
        """Say what was done, and where it was not."""
        if "hosts" not in document:
            yield from self.tell([document])
            return
        if done := document["hosts"]:
            yield from self.tell(list(done.values()))
        yield tally(document, "Done on")

    @abc.abstractmethod
    def tell(self, documents: list[Mapping[str, Any]]) -> Iterable[str]:
        """Say what the hosts' answers mean."""


class Pause(_SwitchCommand):
    """Stop placing and moving guests on this host, across restarts too. The pause lasts until
    'vnuioa resume', unless it is given an end. Other pauses stay in force beside it."""

    examples = (
        "vnuioa pause --reason 'ticket 4711' --for 2h",
        "vnuioa pause --all-hosts --config-file /etc/nova/nova.conf",
    )
    method = "pause"

    def get_parser(self, prog_name: str) -> Any:
        """Add this command's arguments."""
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--reason", default=argparse.SUPPRESS, help="why, for 'vnuioa status' to show"
        )
        end = parser.add_mutually_exclusive_group()
        for flag, kind, metavar, text in (
            ("--for", duration_s, "DURATION", "end it after this long, such as 45m, 2h or 1d"),
            ("--until", seconds_until, "TIME", "end it at this local time, such as 18:00"),
        ):
            end.add_argument(
                flag,
                dest="seconds",
                type=kind,
                default=argparse.SUPPRESS,
                metavar=metavar,
                help=text,
            )
        return parser

    def tell(self, documents: list[Mapping[str, Any]]) -> Iterable[str]:
        """Say what a pause means, and which one is in force."""
        yield "Paused. No guest gets a new lease or is moved. Starved guests are still released."
        # Hosts get the same duration at slightly different times.
        ends = sorted({document.get("until", "") for document in documents} - {""})
        lines = []
        if ends:
            span = ends[0] if ends[0] == ends[-1] else f"between {ends[0]} and {ends[-1]}"
            lines.append(f"Paused until {span}.")
        if endless := sum("until" not in document for document in documents):
            where = f" on {endless} of them" if ends else ""
            lines.append(f"Paused until 'vnuioa resume'{where}.")
        if reasons := sorted({one_line(d["reason"]) for d in documents if "reason" in d}):
            lines.append(paragraph(f"Reason: {'; '.join(reasons)}"))
        yield "\n".join(lines)


class Resume(_SwitchCommand):
    """End your own pause or, if you have made none, the only one. Once no pause is left, the agent
    may also move released guests again. Given a guest, end its release, its cooldown and its debt
    of waiting instead."""

    examples = (
        "vnuioa resume",
        "vnuioa resume web-1",
        "vnuioa resume --reason 'ticket 4711' --host compute-7",
    )
    method = "resume"

    def get_parser(self, prog_name: str) -> Any:
        """Add this command's arguments."""
        parser = super().get_parser(prog_name)
        which = parser.add_mutually_exclusive_group()
        which.add_argument(
            "instance", nargs="?", metavar="INSTANCE", help="a UUID, Nova name or domain name"
        )
        which.add_argument(
            "--reason", default=argparse.SUPPRESS, help="end the pause that was given this reason"
        )
        which.add_argument(
            "--all",
            dest="everyones",
            action="store_true",
            default=argparse.SUPPRESS,
            help="end every pause, whoever made it",
        )
        return parser

    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Only the agent itself holds a guest's delays."""
        self.needs_no_agent = args.instance is None
        return super().document(args)

    def tell(self, documents: list[Mapping[str, Any]]) -> Iterable[str]:
        """Say what follows, and whose pauses are left."""
        held = [document["pauses"] for document in documents if document.get("paused")]
        if not self.needs_no_agent:
            yield "That guest's release, cooldown and debt of waiting have ended."
        elif len(held) < len(documents):
            yield "Resumed. An agent in enforce mode may move guests again."
        if held:
            where = f" on {len(held)} hosts" if len(documents) > 1 else ""
            others = {
                one_line(f"{pause['by'] or 'someone'} ({pause.get('reason', 'no reason')})")
                for pauses in held
                for pause in pauses
            }
            yield paragraph(
                f"Still paused{where}, by {', '.join(sorted(others))}. "
                "To end that too, give its --reason, or --all."
            )


class Release(_SwitchCommand):
    """Give guests back the CPUs that Nova gave them. This works with the agent stopped or dead."""

    examples = ("vnuioa release web-1", "vnuioa release --all", "vnuioa release --all --all-hosts")
    method = "release"

    def get_parser(self, prog_name: str) -> Any:
        """Add this command's arguments."""
        parser = super().get_parser(prog_name)
        which = parser.add_mutually_exclusive_group(required=True)
        which.add_argument(
            "instance", nargs="?", metavar="INSTANCE", help="a UUID, Nova name or domain name"
        )
        which.add_argument("--all", action="store_true", help="every guest of Nova's on the host")
        which.add_argument(
            "--orphans",
            action="store_true",
            help="those that this host's dead agent left confined; the next may confine them again",
        )
        return parser

    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Release guests here or elsewhere."""
        self._keeps_out = not args.orphans
        if not args.orphans:
            return super().document(args)
        if args.all_hosts or args.host is not None:
            raise BadInput("--orphans works only on this host")
        from vnuioa_agent.cli.standalone import orphans_api

        return orphans_api(args.config_file).release_orphans()

    def tell(self, documents: list[Mapping[str, Any]]) -> Iterable[str]:
        """Name the guests that were confined."""
        guests = [guest for document in documents for guest in document["instances"]]
        lines = (
            f"Released {one_line(g['name'])} ({g['uuid']})" for g in guests if g["was_confined"]
        )
        yield "\n".join(lines) or "Nothing was confined."
        if count := sum(len(document.get("interrupts", ())) for document in documents):
            yield f"Interrupts that have their own CPUs again: {count}."
        if guests and self._keeps_out:
            yield paragraph(
                f"The agent will confine {'it' if len(guests) == 1 else 'them'} no sooner than in "
                f"{RELEASE_LASTS_S // 60} minutes, or after 'vnuioa resume'."
            )
