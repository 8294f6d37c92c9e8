"""`vnuioa snapshot`."""

import argparse
from collections.abc import Iterable, Mapping
from typing import Any

from vnuioa_agent.cli.base import DocumentCommand
from vnuioa_agent.cli.output import labels
from vnuioa_agent.cli.output.tables import table
from vnuioa_agent.cli.standalone import short_sample
from vnuioa_agent.conf import load
from vnuioa_agent.conf.machine import add_config_argument
from vnuioa_agent.model import snapshot_format
from vnuioa_agent.model.errors import BadInput, one_line

_MIN_SECONDS, _MAX_SECONDS = 0.1, 3600


class ShowSnapshot(DocumentCommand):
    """Measure this host and its guests. With -f json, the result is input for 'vnuioa plan'."""

    examples = ("vnuioa snapshot", "vnuioa snapshot --seconds 10 -f json")

    def get_parser(self, prog_name: str) -> Any:
        """Add this command's arguments."""
        parser = add_config_argument(super().get_parser(prog_name))
        parser.add_argument(
            "--seconds", type=float, default=2, help="how long to measure for (default: 2)"
        )
        return parser

    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Read the counters twice."""
        if not _MIN_SECONDS <= args.seconds <= _MAX_SECONDS:
            raise BadInput(f"--seconds must be from {_MIN_SECONDS} to {_MAX_SECONDS}")
        conf = load.agent_conf(args.config_file)
        return snapshot_format.as_json(short_sample(conf, args.seconds).snapshot)

    def render(self, document: Mapping[str, Any]) -> Iterable[str]:
        """Show the nodes, then the guests."""
        yield table(
            ["Node", "Shared CPUs", "Load", "Memory MiB", "Free MiB"],
            (
                [n, node["cpus"], f"{node['load']:.0%}", node["memory_mib"], node["free_mib"]]
                for n, node in document["nodes"].items()
            ),
        )
        if not document["instances"]:
            yield "No guest is running."
            return
        yield table(
            ["Guest", "Kind", "CPUs used", "I/O per s", "Runs on", "Memory on", "Devices on"],
            (
                [
                    guest["name"],
                    guest["kind"],
                    f"{guest['cpu_demand']:.1f} of {guest['vcpus']}",
                    f"{guest['io_per_s']:.0f}",
                    *(
                        labels.where(guest[key])
                        for key in ("run_share", "resident_mib", "device_share")
                    ),
                ]
                for guest in document["instances"]
            ),
        )
        if untraced := [
            one_line(f"{guest['name']}, {name}: {problem}")
            for guest in document["instances"]
            for name, problem in guest["untraced"].items()
        ]:
            yield "\n".join(["Ports and disks whose node is unknown:", *untraced])
