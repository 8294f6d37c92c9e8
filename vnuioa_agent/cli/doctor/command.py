"""`vnuioa doctor`."""

import argparse
import contextlib
import logging
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from vnuioa_agent.cli.base import DocumentCommand
from vnuioa_agent.cli.doctor.checks import Checks, Finding, Result
from vnuioa_agent.cli.output.tables import paragraph
from vnuioa_agent.conf import load
from vnuioa_agent.conf.machine import add_config_argument, build_machine
from vnuioa_agent.conf.mistakes import find_mistakes
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.model.errors import Error, one_line

LOG = logging.getLogger(__name__)

_MARGIN = 23
_UNEXPECTED = 255


class Doctor(DocumentCommand):
    """Find what stops vNUIOA working on this host, and say how to fix it. The exit status is 0 if
    all is well, 1 after a warning, 2 after a failure, and 255 after a fault of its own."""

    examples = ("vnuioa doctor", "vnuioa doctor -f json")
    rows = "checks"

    def get_parser(self, prog_name: str) -> Any:
        """Add this command's arguments."""
        return add_config_argument(super().get_parser(prog_name))

    def run(self, parsed_args: argparse.Namespace) -> int:
        """Keep a fault of ours from looking like a warning."""
        try:
            return super().run(parsed_args)
        except Exception as error:
            LOG.error("vnuioa doctor: %s", one_line(repr(error)))
            return _UNEXPECTED

    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Run every check."""
        return {
            "checks": [
                {"name": name, **finding._asdict(), "result": finding.result.name.lower()}
                for name, finding in _findings(args.config_file)
            ]
        }

    def exit_status(self, document: Mapping[str, Any]) -> int:
        """Return the worst result's code."""
        return int(max(Result[check["result"].upper()] for check in document["checks"]))

    def render(self, document: Mapping[str, Any]) -> Iterable[str]:
        """Give each check a line, and its fix another."""
        lines = []
        for check in document["checks"]:
            label = f"{check['result'].capitalize():9}{check['name']}"
            lines.append(paragraph(check["details"], label, _MARGIN))
            lines += [paragraph(check["fix"], f"{'':9}  fix:", _MARGIN)] if check["fix"] else []
        yield "\n".join(lines)


def _findings(files: list[str] | None) -> Iterator[tuple[str, Finding]]:
    try:
        conf = load.agent_conf(files)
        load.settings(conf, live=True)
    except Error as error:
        yield "vnuioa.conf", Finding(Result.FAILURE, one_line(error), "Correct that first.")
        return
    read = ", ".join(dict.fromkeys(conf.config_file)) or "there is none, so the defaults hold"
    finding = Finding(Result.SUCCESS, f"{read}; mode = {conf.mode}")
    if mistakes := find_mistakes(conf):
        details = ". ".join([finding.details, *mistakes])
        finding = Finding(Result.WARNING, details, "Correct that, and reload the agent.")
    yield "vnuioa.conf", finding
    machine = Machine(Path(conf.hardware.root))
    with contextlib.suppress(Error, OSError):  # The check of nova.conf tells of this.
        machine = build_machine(conf)
    yield from Checks(conf, machine).run()
