"""`vnuioa fleet rebalance`."""

import argparse
import collections
import functools
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from vnuioa_agent.cli.base import DocumentCommand, number, whole
from vnuioa_agent.cli.client import add_bus_arguments, over_the_bus
from vnuioa_agent.conf.placement import operators_adapter
from vnuioa_agent.model.errors import BadInput, one_line
from vnuioa_agent.rebalance.cloud import Cloud
from vnuioa_agent.rebalance.gather import gather
from vnuioa_agent.rebalance.offer_format import Misplaced
from vnuioa_agent.rebalance.planner import Limits, plan

_DEFAULTS = Limits()
# A cold migration can name its host from this microversion.
_OPENSTACK = ("openstack", "--os-compute-api-version", "2.56", "server")


class Rebalance(DocumentCommand):
    """Print the migrations that would most help the guests that their own host cannot help, as
    'openstack' commands. It runs none of them."""

    examples = ("vnuioa fleet rebalance --os-cloud production --config-file /etc/nova/nova.conf",)
    rows = "migrations"

    def get_parser(self, prog_name: str) -> Any:
        """Add this command's arguments."""
        parser = add_bus_arguments(super().get_parser(prog_name))
        for name, kind, metavar, text in (
            ("max_migrations", whole(1, 1000), "N", "the most to propose"),
            ("min_gain", number(0.01, 1), "SCORE", "the least that each must gain"),
            ("minutes", number(0, 2880), "N", "how long a guest must have sat where it is"),
        ):
            parser.add_argument(
                f"--{name.replace('_', '-')}",
                type=kind,
                default=getattr(_DEFAULTS, name),
                metavar=metavar,
                help=f"{text} (default: %(default)s)",
            )
        parser.add_argument(
            "--allow-cold", action="store_true", help="also propose migrations that reboot a guest"
        )
        return parser

    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Read Nova, placement and the agents, and plan."""
        limits = Limits(args.max_migrations, args.min_gain, args.minutes, args.allow_cold)
        cloud, wanted = Cloud(operators_adapter(args)), set(args.hosts or ())
        computes = [c for c in cloud.computes() if args.hosts is None or wanted & {c.host, c.name}]
        if unknown := wanted - {name for c in computes for name in (c.host, c.name)}:
            raise BadInput(
                f"these are not enabled hosts with a report: {', '.join(sorted(unknown))}"
            )
        hosts, left_out = gather(computes, functools.partial(over_the_bus, args), limits)
        migrations, left = plan(hosts, cloud.server, limits)
        return {
            "hosts": len(hosts),
            "migrations": [
                {
                    **_guest(each.guest, each.source),
                    "destination": each.destination,
                    "type": "live" if each.live else "cold",
                    "score_after": each.score,
                }
                for each in migrations
            ],
            "left": [{**_guest(guest, host), "reason": reason} for guest, host, reason in left],
            "hosts_left_out": left_out,
        }

    def render(self, document: Mapping[str, Any]) -> Iterable[str]:
        """Show a shell script. All but the commands is in comments."""
        count = len(document["migrations"])
        yield _comment(f"Migrations proposed among {document['hosts']} hosts: {count or 'none'}.")
        for each in document["migrations"]:
            why = f"{each['name']} on {each['host']}: {each['cause']}."
            gain = f"Its score should rise from {each['score']:.2f} to {each['score_after']:.2f}."
            yield "\n".join([_comment(why), _comment(gain), *_commands(each)])
        left = collections.Counter(guest["reason"] for guest in document["left"])
        notes = [f"Guests left sitting badly, as {why}: {n}." for why, n in left.most_common()]
        left_out = collections.Counter(document["hosts_left_out"].values())
        notes += (f"Hosts left out, as {why}: {n}." for why, n in left_out.most_common())
        if notes:
            yield "\n".join(map(_comment, [*notes, "Add -f json for their names."]))


def _guest(guest: Misplaced, host: str) -> dict[str, Any]:
    fields = {
        name: getattr(guest, name) for name in ("uuid", "name", "score", "cpu_demand", "cause")
    }
    return {**fields, "host": host}


def _commands(migration: Mapping[str, Any]) -> Iterator[str]:
    uuid, is_live = migration["uuid"], migration["type"] == "live"
    how = [*["--live-migration"] * is_live, f"--host={migration['destination']}", "--wait"]
    yield shlex.join([*_OPENSTACK, "migrate", *how, uuid])
    if not is_live:
        yield shlex.join([*_OPENSTACK, "migration", "confirm", uuid])


def _comment(text: str) -> str:
    """Keep only what no shell acts on, as zsh takes a pasted comment for a command."""
    return "# " + one_line(re.sub(r"[^\w.,:/@%+-]", " ", text.replace("'", "")))
