"""`vnuioa topology`."""

import argparse
import collections
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from vnuioa_agent.cli.base import DocumentCommand
from vnuioa_agent.cli.output.tables import table
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.model.idlist import format_ids

_SOURCES = {
    "firmware": "the firmware's relative distances",
    "assumed": "assumed distances, as the firmware gives none",
    "probe": "nanoseconds, measured by the probe",
    "file": "nanoseconds, from the latency file",
}


def latency_table(document: Mapping[str, Any]) -> str:
    """Lay out a document's latency matrix, with its source."""
    latency, source = document["latency"], _SOURCES[document["latency_source"]]
    rows = ([i, *(f"{value:g}" for value in row.values())] for i, row in latency.items())
    return f"Latency ({source}):\n" + table(["From \\ to", *latency], rows)


class ShowTopology(DocumentCommand):
    """Show this host's NUMA nodes, cores, caches and NICs, and the latency between nodes."""

    examples = ("vnuioa topology", "vnuioa topology --latency-file mlc.txt -f json")

    def get_parser(self, prog_name: str) -> Any:
        """Add this command's arguments."""
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--root", type=Path, default=Path("/"), metavar="DIR", help="read sys/ under DIR"
        )
        parser.add_argument(
            "--latency-file", type=Path, metavar="FILE", help="take latency from Intel MLC output"
        )
        return parser

    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Read the hardware."""
        return Machine(args.root, args.latency_file).topology().as_json()

    def render(self, document: Mapping[str, Any]) -> Iterable[str]:
        """Show the nodes, then the latency."""
        nodes, nics = document["nodes"], document["nics"]
        yield table(
            ["Node", "CPUs", "Memory MiB", "NICs"],
            (
                [
                    n,
                    format_ids(node["cpus"]) or None,
                    node["memory_mib"],
                    ", ".join(name for name in nics if nics[name] == int(n)) or None,
                ]
                for n, node in nodes.items()
            ),
        )
        yield _cores_and_caches(document)
        if unknown := [name for name in nics if nics[name] is None]:
            yield f"NICs whose node is unknown: {', '.join(unknown)}"
        yield latency_table(document)
        if not document["nodes_trustworthy"]:
            yield "The firmware puts a CPU in several nodes, so the agent will not act here."


def _cores_and_caches(document: Mapping[str, Any]) -> str:
    cores, sizes = document["cores"], (cache["size_mib"] for cache in document["caches"])
    caches = ", ".join(
        f"{count} of {size:g} MiB" if size else f"{count} of unknown size"
        for size, count in collections.Counter(sizes).items()
    )
    threads = sum(map(len, cores))
    return f"{len(cores)} cores with {threads} threads. Last-level caches: {caches or 'unknown'}."
