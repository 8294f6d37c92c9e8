"""Commands that can ask every host at once."""

import argparse
import functools
from collections.abc import Mapping
from typing import Any

from vnuioa_agent.cli.client import ClientCommand, caller, on_the_bus, over_the_bus
from vnuioa_agent.cli.output.tables import paragraph
from vnuioa_agent.model.errors import Error, NotFound, Silent


class AllHostsCommand(ClientCommand):
    """A command with `--all-hosts`."""

    def get_parser(self, prog_name: str) -> Any:
        """Add the arguments that ask every host."""
        parser = super().get_parser(prog_name)
        self.whom.add_argument(
            "--all-hosts", action="store_true", help="ask every host, over the message bus"
        )
        parser.add_argument(
            "--os-cloud",
            metavar="NAME",
            help="with --all-hosts, a cloud in clouds.yaml whose placement lists the hosts",
        )
        return parser

    def exit_status(self, document: Mapping[str, Any]) -> int:
        """Fail unless every host that was asked has done it."""
        return 1 if document.get("unanswered") or document.get("failed") else 0


def ask_all_hosts(
    args: argparse.Namespace, method: str, arguments: Mapping[str, Any], if_absent: object
) -> dict[str, Any]:
    """Ask each host in placement. `if_absent` stands for the answer of one without the guest."""
    if not (hosts := _reporting_hosts(args)):
        raise Error("no agent has reported to placement; name a host with --host")
    return _sorted_out(over_the_bus(args, hosts, method, arguments), if_absent)


def tell_all_hosts(
    args: argparse.Namespace, method: str, arguments: Mapping[str, Any], if_absent: object
) -> dict[str, Any]:
    """Reach every agent on the bus. Placement only tells which of them did not answer."""
    with on_the_bus(args) as transport:
        from vnuioa_agent.api.broadcast import broadcast

        by, hosts = f"{caller()} for all hosts", functools.partial(_reporting_hosts, args)
        answers, uncounted = broadcast(transport, method, arguments, args.timeout, by, hosts)
    if not answers:
        raise Error(f"no agent answered; check that transport_url is the agents' ({uncounted})")
    return {**_sorted_out(answers, if_absent), "uncounted": uncounted}


def _reporting_hosts(args: argparse.Namespace) -> list[str]:
    from vnuioa_agent.conf.placement import operators_placement
    from vnuioa_agent.reporting.fleet import reporting_hosts

    return reporting_hosts(operators_placement(args))


def _sorted_out(answers: dict[str, Any], if_absent: object) -> dict[str, Any]:
    absent = [host for host, answer in answers.items() if isinstance(answer, NotFound)]
    if len(absent) == len(answers):
        raise answers[absent[0]]
    answers.update(dict.fromkeys(absent, if_absent))
    silent = [host for host, answer in answers.items() if isinstance(answer, Silent)]
    errors = {host: str(a) for host, a in answers.items() if isinstance(a, Error)}
    return {
        "hosts": {host: answer for host, answer in answers.items() if host not in errors},
        "unanswered": silent,
        "failed": {host: why for host, why in errors.items() if host not in silent},
    }


def tally(document: Mapping[str, Any], verb: str) -> str:
    """Say how many hosts answered, and name the others."""
    done, silent, failed = (document[key] for key in ("hosts", "unanswered", "failed"))
    lines = [f"{verb} {len(done)} of {len(done) + len(silent) + len(failed)} hosts."]
    if why := document.get("uncounted"):
        lines = [paragraph(f"{verb} {len(done)} hosts. Any that did not answer are unknown: {why}")]
    lines += [paragraph(f"No answer from {', '.join(silent)}.")] if silent else []
    return "\n".join([*lines, *(paragraph(f"{host}: {why}") for host, why in failed.items())])
