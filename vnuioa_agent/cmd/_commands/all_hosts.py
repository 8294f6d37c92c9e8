"""Commands that can ask every host at once."""

import argparse
from collections.abc import Mapping
from typing import Any

from vnuioa_agent.cmd._commands.client import ClientCommand, over_the_bus
from vnuioa_agent.cmd._output.tables import paragraph
from vnuioa_agent.model.errors import Error, NotFound, Silent


class AllHostsCommand(ClientCommand):
    """A command with `--all-hosts`."""

    def get_parser(self, prog_name: str) -> Any:
        """Add the arguments that ask every host."""
        parser = super().get_parser(prog_name)
        self.whom.add_argument(
            "--all-hosts", action="store_true", help="ask every host that reports to placement"
        )
        parser.add_argument(
            "--os-cloud",
            metavar="NAME",
            help="with --all-hosts, a cloud in clouds.yaml whose placement lists them",
        )
        return parser

    def exit_status(self, document: Mapping[str, Any]) -> int:
        """Fail unless every host that was asked has done it."""
        return 1 if document.get("unanswered") or document.get("failed") else 0


def ask_all_hosts(
    args: argparse.Namespace, method: str, arguments: Mapping[str, Any], if_absent: object
) -> dict[str, Any]:
    """Return the hosts' documents. `if_absent` stands for that of a host without the guest."""
    from vnuioa_agent.cmd._wiring.placement import operators_placement
    from vnuioa_agent.reporting.fleet import reporting_hosts

    if not (hosts := reporting_hosts(operators_placement(args))):
        raise Error("no agent has reported to placement; name a host with --host")
    answers = over_the_bus(args, hosts, method, arguments)
    absent = [host for host, answer in answers.items() if isinstance(answer, NotFound)]
    if len(absent) == len(hosts):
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
    lines += [paragraph(f"No answer from {', '.join(silent)}.")] if silent else []
    return "\n".join([*lines, *(paragraph(f"{host}: {why}") for host, why in failed.items())])
