"""`vnuioa snapshot`."""

import argparse
import time
from collections.abc import Iterable, Mapping
from typing import Any

from vnuioa_agent.clock import Clock
from vnuioa_agent.cmd.base import DocumentCommand, table
from vnuioa_agent.cmd.machine import add_config_argument, allow_many_open_files, build_machine
from vnuioa_agent.conf import load
from vnuioa_agent.host.hypervisor import Libvirt
from vnuioa_agent.model import snapshot_format
from vnuioa_agent.model.affinity import shares
from vnuioa_agent.model.errors import BadInput, one_line
from vnuioa_agent.sampler.host import Sampler

_MIN_SECONDS, _MAX_SECONDS = 0.1, 3600


class ShowSnapshot(DocumentCommand):
    """Measure this host and its guests. With -f json, the result is input for 'vnuioa plan'."""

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
        allow_many_open_files()
        libvirt = Libvirt(conf.libvirt.connection_uri)
        sampler, domains = Sampler(build_machine(conf), Clock()), libvirt.domains()
        sampler.sample(domains, libvirt.counters())
        time.sleep(args.seconds)
        return snapshot_format.as_json(sampler.sample(domains, libvirt.counters()).snapshot)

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
                    *(_where(guest[key]) for key in ("run_share", "resident_mib", "device_share")),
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


def _where(amounts: Mapping[Any, float]) -> str | None:
    """Return `0` for one node, or `0:75% 2:25%` for several."""
    spread = {n: share for n, share in shares(amounts).items() if share >= 0.005}
    if len(spread) == 1:
        return str(*spread)
    return " ".join(f"{n}:{share:.0%}" for n, share in spread.items()) or None
