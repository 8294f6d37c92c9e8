"""`vnuioa plan`."""

import argparse
import dataclasses
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from vnuioa_agent.api import display
from vnuioa_agent.cli.base import DocumentCommand
from vnuioa_agent.cli.output import labels
from vnuioa_agent.cli.output.tables import table
from vnuioa_agent.conf import load
from vnuioa_agent.conf.deciding import decide_options
from vnuioa_agent.decide.step import decide_once
from vnuioa_agent.model import snapshot_format
from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.model.idlist import name_nodes
from vnuioa_agent.model.plan import History
from vnuioa_agent.model.snapshot import Snapshot
from vnuioa_agent.policies import POLICIES


class ShowPlan(DocumentCommand):
    """Show what a policy would do with a saved snapshot. This changes nothing."""

    examples = (
        "vnuioa plan --snapshot host.json",
        "vnuioa plan --snapshot host.json --live",
        "vnuioa plan --snapshot - --policy paper",
    )

    def get_parser(self, prog_name: str) -> Any:
        """Add this command's arguments."""
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--snapshot",
            required=True,
            metavar="FILE",
            help="output of 'vnuioa snapshot -f json', or - for standard input",
        )
        parser.add_argument("--policy", choices=POLICIES, help="the policy (default: affinity)")
        parser.add_argument(
            "--live",
            action="store_true",
            help="show what the agent would do: copies must repay themselves, guests get leases, "
            "and on a full host they trade places",
        )
        parser.add_argument(
            "--config-file",
            action="append",
            metavar="FILE",
            help="take the policy and its settings from the agent's configuration",
        )
        return parser

    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Plan, taking the snapshot as a lasting state."""
        conf = load.agent_conf(args.config_file or [])
        policy, settings = POLICIES[args.policy or conf.policy], load.settings(conf, live=False)
        snapshot = _read_snapshot(args.snapshot)
        if not args.live:
            return policy(snapshot, History(), settings).as_json()
        decided = decide_once(snapshot, dataclasses.replace(decide_options(conf), policy=policy))
        document = display.measured_plan(decided).as_json()
        for guest in document["instances"]:
            lease, _ = decided.allotment.granted.get(guest["uuid"], (None, None))
            guest["lease"] = list(lease.nodes) if lease else []
        return document

    def render(self, document: Mapping[str, Any]) -> Iterable[str]:
        """Show each guest's figures and action, then the load that results."""
        yield table(
            ["Guest", "Type", "A_m", "A_n", "A_b", "Score", "After", "Action", "Why"],
            (
                [
                    guest["name"] or guest["uuid"],
                    *(guest[key] for key in ("workload", "a_m", "a_n", "a_b", "score")),
                    guest["score_after"],
                    labels.action(guest),
                    _why(guest),
                ]
                for guest in document["instances"]
            ),
        )
        loads = (f"node {n} {load:.0%}" for n, load in document["load_after"].items())
        yield f"Load afterwards: {', '.join(loads)}"


def _why(guest: Mapping[str, Any]) -> str:
    lease = f"; leased to {name_nodes(guest['lease'])}" if guest.get("lease") else ""
    return f"{guest['reason']}{lease}"


def _read_snapshot(name: str) -> Snapshot:
    with sys.stdin.buffer if name == "-" else Path(name).open("rb") as file:
        data = file.read(snapshot_format.MAX_BYTES + 1)
    try:
        return snapshot_format.loads(data)
    except BadInput as error:
        raise BadInput(f"{'standard input' if name == '-' else name}: {error}") from None
