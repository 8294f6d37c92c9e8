"""`vnuioa survey network` and `survey disk`."""

import argparse
import contextlib
import shutil
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from oslo_config import cfg

from vnuioa_agent.cli.base import seconds, whole
from vnuioa_agent.host.domain import Disk
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.host.paths.device import Route
from vnuioa_agent.host.paths.network import Network
from vnuioa_agent.host.paths.ovsdb import Switch
from vnuioa_agent.host.paths.storage import Storage
from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.survey import tools
from vnuioa_agent.survey.commands.base import SurveyCommand
from vnuioa_agent.survey.results import Results
from vnuioa_agent.survey.rounds import Experiment

Prepared = Iterator[Experiment]
_SIZES = {tools.size_name(size).lower(): size for size in tools.BLOCK_SIZES}


def _network(machine: Machine) -> Network:
    return Network(machine.root, machine.topology(), Switch(), machine.netlink, (), ())


def _beside(route: Route) -> str | None:
    nodes = {device.node for device in route.devices}
    return next((tools.place_name(n, n) for n in nodes if n is not None and len(nodes) == 1), None)


class SurveyNetwork(SurveyCommand):
    """Run iperf3 against a server, with its CPUs on each node and its memory on each node."""

    examples = ("vnuioa survey network --server 192.0.2.10 --chart network.png",)
    kind, least_rounds = "network", 3

    def get_parser(self, prog_name: str) -> Any:
        """Add this command's arguments."""
        parser = super().get_parser(prog_name)
        add = parser.add_argument
        add("--server", required=True, help="another host of yours that runs 'iperf3 --server'")
        add("--port", type=whole(1, 65535), default=5201, help="its port (default: 5201)")
        add("--streams", type=whole(1, 128), default=1, help="connections at once (default: 1)")
        add("--seconds", type=whole(1, 3600), default=5, help="for each run (default: 5)")
        return parser

    @contextlib.contextmanager
    def prepare(
        self, args: argparse.Namespace, conf: cfg.ConfigOpts, machine: Machine, results: Results
    ) -> Prepared:
        """Find the NIC that leads to the server."""
        self.refuse_beside_guests(args, machine)
        try:
            address = str(socket.getaddrinfo(args.server, args.port)[0][4][0])
        except (socket.gaierror, UnicodeError) as error:
            raise BadInput(f"--server {args.server}: {error}") from None
        results.unit, results.near = "Gbit/s", _beside(_network(machine).toward(address))
        results.about.update(server=args.server, streams=args.streams, seconds=args.seconds)
        yield tools.network(machine.topology(), address, args.port, args.streams, args.seconds)


class SurveyDisk(SurveyCommand):
    """Run fio on each node, in a scratch file of its own: reads and writes, sequential and random,
    buffered and direct, in blocks from 512 B to 1 MiB."""

    examples = ("vnuioa survey disk --directory /var/lib/nova --block-sizes 4k,1M",)
    kind, least_rounds = "disk", 3

    def get_parser(self, prog_name: str) -> Any:
        """Add this command's arguments."""
        parser = super().get_parser(prog_name)
        add = parser.add_argument
        add("--directory", required=True, type=Path, help="one on the storage to measure")
        add("--size-mib", type=whole(1, 1 << 20), default=1024, help="the file's (default: 1024)")
        add("--block-sizes", default=",".join(_SIZES), metavar="LIST", help="such as 512,4k,1M")
        add("--seconds", type=seconds(0.05, 3600), default=1, help="for each run (default: 1)")
        return parser

    @contextlib.contextmanager
    def prepare(
        self, args: argparse.Namespace, conf: cfg.ConfigOpts, machine: Machine, results: Results
    ) -> Prepared:
        """Make the scratch file. It has no name, so even a kill leaves nothing behind."""
        self.refuse_beside_guests(args, machine)
        names = args.block_sizes.lower().replace(",", " ").split()
        if not names or not set(names) <= _SIZES.keys():
            raise BadInput(f"--block-sizes takes some of {', '.join(_SIZES)}")
        if not args.directory.is_dir():
            raise BadInput(f"{args.directory} is not a directory; mount the storage, and name one")
        if shutil.disk_usage(args.directory).free < 2 * args.size_mib << 20:
            raise BadInput(f"the file would take over half of what is free in {args.directory}")
        topology, path = machine.topology(), str(args.directory.resolve())
        storage = Storage(
            machine.root, topology.nodes, _network(machine), machine.protected.resolve
        )
        results.unit, results.near = "MiB/s", _beside(storage.of_disk(Disk("", f"{path}/file")))
        results.about.update(directory=path, size_mib=args.size_mib, seconds=args.seconds)
        with tempfile.TemporaryFile(dir=path) as scratch:
            sizes = sorted({_SIZES[name] for name in names})
            yield tools.disk(topology, scratch, args.size_mib, sizes, args.seconds)
