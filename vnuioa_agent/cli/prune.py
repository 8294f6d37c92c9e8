"""`vnuioa prune`."""

import argparse
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from vnuioa_agent.cli.base import DocumentCommand
from vnuioa_agent.conf.placement import add_cloud_arguments, operators_placement
from vnuioa_agent.reporting.pruning import prune


class Prune(DocumentCommand):
    """Delete from placement the reports of hosts that are gone."""

    examples = ("vnuioa prune --dry-run", "vnuioa prune --all --os-cloud production")

    def get_parser(self, prog_name: str) -> Any:
        """Add this command's arguments."""
        parser = add_cloud_arguments(super().get_parser(prog_name))
        parser.add_argument(
            "--all",
            action="store_true",
            help="delete every provider and resource class of ours; stop the agents first",
        )
        parser.add_argument("--dry-run", action="store_true", help="only show what would go")
        return parser

    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Delete, and list what went and what could not."""
        found = list(prune(operators_placement(args), args.all, args.dry_run))
        return {
            "dry_run": args.dry_run,
            "deleted": [{"kind": p.kind, "name": p.name} for p in found if not p.kept_because],
            "kept": [dataclasses.asdict(p) for p in found if p.kept_because],
        }

    def render(self, document: Mapping[str, Any]) -> Iterable[str]:
        """Give one line for each."""
        verb = "Would delete" if document["dry_run"] else "Deleted"
        lines = [f"{verb} {p['kind']} {p['name']}" for p in document["deleted"]]
        lines += (f"Kept {p['kind']} {p['name']}: {p['kept_because']}" for p in document["kept"])
        yield "\n".join(lines) or "Nothing to prune."

    def exit_status(self, document: Mapping[str, Any]) -> int:
        """Fail if something that should have gone is still there."""
        return 1 if document["kept"] else 0
