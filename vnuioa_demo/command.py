"""`vnuioa demo`."""

import argparse
import importlib.util
import logging
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from vnuioa_agent.cli.base import DocumentCommand
from vnuioa_agent.cli.output.tables import paragraph, table
from vnuioa_agent.model.errors import Error
from vnuioa_agent.model.idlist import name_nodes
from vnuioa_agent.trial.commands.base import need_statistics


class Demo(DocumentCommand):
    """Run the whole loop on simulated hosts, with real placement and Nova's real weighers."""

    examples = ("vnuioa demo",)

    def get_parser(self, prog_name: str) -> Any:
        """Add this command's arguments."""
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--report", type=Path, metavar="FILE", help="also write a sample of a trial's report"
        )
        return parser

    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Run the demo."""
        if not all(map(importlib.util.find_spec, ("nova", "placement"))):
            raise Error("this needs Nova and placement; install vnuioa with its 'demo' extra")
        # A laptop's proxy settings must not carry our loopback requests away.
        os.environ["no_proxy"] = "127.0.0.1"
        # The agents that only keep the score would each warn that they report nowhere.
        logging.getLogger("vnuioa_agent.daemon.wiring").setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            from vnuioa_demo import story

            document = story.tell()
        if args.report:
            need_statistics()
            from vnuioa_demo.sample_report import write_sample_report

            write_sample_report(args.report)
        return {**document, "report": args.report and str(args.report)}

    def render(self, document: Mapping[str, Any]) -> Iterable[str]:
        """Tell what happened."""
        yield (
            "The hosts are SIMULATED. Placement, the agent's cycle and Nova's filters and\n"
            "weighers are the real code. A score is locality from 0 to 1, not a speed."
        )
        yield "1. Three hosts report to placement.\n" + table(
            ["Host", "NIC on node", "Load of each node"],
            ([h["name"], h["nic_node"], _percents(h["load"])] for h in document["hosts"]),
        )
        yield "2. Four guests boot, without and with vNUIOA.\n" + table(
            ["Guest", "Type", "Stock Nova", "Score", "With vNUIOA", "Score "],
            (
                [
                    boot["stock"]["name"],
                    boot["stock"]["workload"],
                    *_where(boot["stock"]),
                    *_where(boot["vnuioa"]),
                ]
                for boot in document["boots"]
            ),
        )
        overload = document["overload"]
        yield "\n".join(
            [
                f"3. The guests on node {overload['node']} of {overload['host']} get busy.",
                f"   Load before: {_percents(overload['load_before'])}",
                *(f"   {move['name']}: {move['summary']}" for move in overload["moves"]),
                f"   Load after:  {_percents(overload['load_after'])}",
            ]
        )
        burst, seconds = document["burst"], document["burst"]["seconds"]
        yield "\n".join(
            [
                f"4. {burst['name']} holds a lease on node {burst['node']} of {burst['host']}. It "
                f"bursts to {burst['wants_cpus']} CPUs",
                "   just as a backup on the host takes most of that node.",
                table(
                    ["Second", *map(str, range(1, len(seconds) + 1))],
                    [
                        ["Leased", *("yes" if second["leased"] else "no" for second in seconds)],
                        ["CPUs it gets", *(f"{second['cpus']:.1f}" for second in seconds)],
                    ],
                ),
                *(paragraph(f"{burst['name']}: {text}", indent=3) for text in burst["releases"]),
            ]
        )
        if document.get("report"):
            yield f"5. A trial's report, for a SIMULATED fleet, is in {document['report']}"


def _where(guest: Mapping[str, Any]) -> tuple[str, float]:
    return f"{guest['host']}, {name_nodes(guest['nodes'])}", guest["score"]


def _percents(loads: Sequence[float]) -> str:
    return " ".join(f"{load:4.0%}" for load in loads)
