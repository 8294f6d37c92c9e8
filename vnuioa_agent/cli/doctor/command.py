"""`vnuioa doctor`."""

import argparse
import contextlib
import logging
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from vnuioa_agent.cli.all_hosts import AllHostsCommand, ask_all_hosts, tally
from vnuioa_agent.cli.doctor.checks import Checks, Finding, Result, as_json, of_configuration
from vnuioa_agent.cli.output.tables import paragraph
from vnuioa_agent.conf import load
from vnuioa_agent.conf.machine import build_machine
from vnuioa_agent.conf.mistakes import find_mistakes
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.model.errors import Error, one_line

LOG = logging.getLogger(__name__)

_MARGIN = 23
_UNEXPECTED = 255


class Doctor(AllHostsCommand):
    """Find what stops vNUIOA working on this host, and say how to fix it. The exit status is 0 if
    all is well, 1 after a warning, 2 after a failure, and 255 after a fault of its own."""

    examples = ("vnuioa doctor", "vnuioa doctor -f json", "vnuioa doctor --all-hosts")
    rows = "checks"

    def run(self, parsed_args: argparse.Namespace) -> int:
        """Keep a fault of ours from looking like a warning."""
        try:
            return super().run(parsed_args)
        except Error as error:  # A host that cannot be asked is no warning either.
            LOG.error("%s", error)
            return Result.FAILURE
        except Exception as error:
            LOG.error("vnuioa doctor: %s", one_line(repr(error)))
            return _UNEXPECTED

    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Run every check here, or have other hosts' agents run theirs."""
        if args.host is not None:
            return dict(self.ask(args, "doctor"))
        if not args.all_hosts:
            return as_json(_findings(args.config_file))
        asked = ask_all_hosts(args, "doctor", {}, None)
        return {**asked, "checks": _by_finding(asked["hosts"])}

    def exit_status(self, document: Mapping[str, Any]) -> int:
        """Return the worst result's code. A host that gave no answer is a failure."""
        if super().exit_status(document):
            return Result.FAILURE
        return int(max((Result[c["result"].upper()] for c in document["checks"]), default=0))

    def render(self, document: Mapping[str, Any]) -> Iterable[str]:
        """Give each check a line, and its fix another."""
        lines = []
        for check in document["checks"]:
            label = f"{check['result'].capitalize():9}{check['name']}"
            lines.append(paragraph(check["details"], label, _MARGIN))
            lines += [paragraph(check["fix"], f"{'':9}  fix:", _MARGIN)] if check["fix"] else []
            if hosts := check.get("hosts"):
                lines.append(paragraph(", ".join(hosts), f"{'':9}  on:", _MARGIN))
        yield "\n".join(lines) or "No host that answered has a warning or a failure."
        if "hosts" in document:
            yield tally(document, "Heard from")


def _by_finding(hosts: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return each warning or failure once, with its hosts, and the worst and commonest first."""
    found: dict[tuple[object, ...], dict[str, Any]] = {}
    for host, answer in hosts.items():
        for check in (check for check in answer["checks"] if check["result"] != "success"):
            found.setdefault(tuple(check.values()), {**check, "hosts": []})["hosts"].append(host)
    return sorted(found.values(), key=lambda c: (-Result[c["result"].upper()], -len(c["hosts"])))


def _findings(files: list[str] | None) -> Iterator[tuple[str, Finding]]:
    try:
        conf = load.agent_conf(files)
        load.settings(conf, live=True)
    except Error as error:
        yield "vnuioa.conf", Finding(Result.FAILURE, one_line(error), "Correct that first.")
        return
    yield of_configuration(conf, find_mistakes(conf))
    machine = Machine(Path(conf.hardware.root))
    with contextlib.suppress(Error, OSError):  # The check of nova.conf tells of this.
        machine = build_machine(conf)
    yield from Checks(conf, machine).run()
