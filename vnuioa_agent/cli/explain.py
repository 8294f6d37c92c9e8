"""`vnuioa explain`."""

import argparse
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from vnuioa_agent.cli.all_hosts import AllHostsCommand, ask_all_hosts, tally
from vnuioa_agent.cli.output import labels
from vnuioa_agent.cli.output.past import render_past
from vnuioa_agent.cli.output.tables import paragraph, table
from vnuioa_agent.cli.times import past_time
from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.model.idlist import format_ids, name_caches, name_nodes

_MARGIN = 11
_KINDS = {
    "floating": "floating",
    "passthrough": "floating, but its memory cannot move",
    "nova_numa": "pinned by Nova",
    "foreign": "not ours to move",
}


class Explain(AllHostsCommand):
    """Say where one guest runs, how it reaches its NIC, and why it moves or stays. With --at
    or --since, say what happened to it then, and whether the agent could have slowed it."""

    examples = (
        "vnuioa explain web-1",
        "vnuioa explain web-1 --at 'yesterday 14:05'",
        "vnuioa explain web-1 --since 2h",
        "vnuioa explain instance-0000002a --host compute-7",
        "vnuioa explain 5c212f64-66ab-4c0e-9f3a-0d1e2f3a4b5c --all-hosts",
    )

    def get_parser(self, prog_name: str) -> Any:
        """Add this command's arguments."""
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "instance", metavar="INSTANCE", help="its UUID, Nova name or domain name"
        )
        when = parser.add_mutually_exclusive_group()
        for group, flag, text in (
            (when, "--at", "tell of this minute, such as 14:05 or '2030-01-31 08:00'"),
            (when, "--since", "tell of the time since then, such as yesterday or 2h"),
            (parser, "--until", "with --since, stop then"),
        ):
            group.add_argument(flag, type=past_time, metavar="TIME", help=text)
        return parser

    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Ask."""
        if args.until is not None and args.since is None:
            raise BadInput("--until needs --since")
        times = {"since": args.since, "until": args.until}
        if args.at is not None:
            times = dict.fromkeys(times, args.at)
        given = {name: value for name, value in times.items() if value is not None}
        if not args.all_hosts:
            return dict(self.ask(args, "explain", instance=args.instance, **given))
        return ask_all_hosts(args, "explain", {"instance": args.instance, **given}, None)

    def render(self, document: Mapping[str, Any]) -> Iterable[str]:
        """Go from the facts to the decision."""
        if "hosts" in document:
            found = {host: answer for host, answer in document["hosts"].items() if answer}
            for host, answer in found.items():
                yield from [f"On {host}:"] * ("verdict" in answer)
                yield from self.render(answer)
            yield from ["No host that answered has that guest."] * (not found)
            yield tally(document, "Heard from")
            return
        if "verdict" in document:
            yield from render_past(document)
            return
        yield paragraph(labels.heading(document))
        yield _lines(_facts(document))
        yield table(
            ["With all of it on", "Score", "In the way"],
            (
                [name_nodes(place["nodes"]), place["score"], place["obstacle"]]
                for place in document["alternatives"]
            ),
        )
        yield _lines(_decision(document))


def _lines(pairs: Iterable[tuple[str, str]]) -> str:
    return "\n".join(paragraph(text, label, _MARGIN) for label, text in pairs)


def _facts(document: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    guest = document["instance"]
    if guest["display_name"]:
        yield "Name", guest["display_name"]
    yield "Domain", f"{guest['name']}, {guest['uuid']}"
    workload = "I/O-intensive" if guest["workload"] == "io" else "quiet"
    yield "Kind", f"{_KINDS[guest['kind']]}; {workload}, at {guest['io_per_s']} requests a second"
    busy = f"{guest['cpu_demand']:.1f} of {guest['vcpus']} busy, on {_on(guest['run_share'])}"
    held = f"; confined to {format_ids(guest['confined_to'])}" if guest["confined_to"] else ""
    wait = guest["cpu_wait"] or 0
    waits = f"; waited for a CPU {wait:.0%} of the last sample" if wait >= 0.005 else ""
    yield "vCPUs", busy + held + waits
    if by_cache := guest.get("cache_share"):
        ranked = sorted(by_cache.items(), key=lambda item: -item[1])
        yield "Caches", ", ".join(f"{share:.0%} in cache {first}" for first, share in ranked)
    yield "Memory", f"{guest['memory_mib']} MiB, on {_on(guest['memory_share'])}"
    if mib := guest.get("demoted_mib"):
        yield "", f"The kernel has demoted {mib} MiB of it to slow memory, where it is left."
    if mib := guest.get("merged_mib"):
        yield "", f"KSM has merged {mib} MiB of it on other nodes, which cannot move."
    home = name_nodes(guest["home"])
    yield (
        "Home",
        f"no one node, as its memory is spread over {home}" if guest.get("scattered") else home,
    )
    yield "Lease", _lease(guest)
    if refusal := guest["cache_refusal"]:
        yield "", f"It has no lease on a cache, as {refusal}."
    for path in document["paths"]:
        label = {"port": "Port", "disk": "Disk", "pci": "PCI"}[path["type"]]
        for device in path["devices"]:
            node = "an unknown node" if device["node"] is None else f"node {device['node']}"
            way = " -> ".join([path["name"], *device["via"], device["name"]])
            yield label, f"{way}, on {node}" + ("" if device["active"] else ", down or on standby")
            if counts := device.get("interrupts"):
                each = (f"{count} on node {n}" for n, count in counts.items())
                yield "", f"Its interrupts: {', '.join(each)}"
        if path["problem"]:
            yield label, f"{path['name']}: {path['problem']}"
    yield "Score", f"{guest['score']:.2f}"
    for key, meaning in labels.CLOSENESS.items():
        value = "unknown" if guest[key] is None else f"{guest[key]:.2f}"
        yield f"  {key.capitalize()}", f"{value}, {meaning}"


def _lease(guest: Mapping[str, Any]) -> str:
    lease = name_nodes(guest["lease"]) if guest["lease"] else "none"
    lease += f", {name_caches(guest['cache_lease'])}" if guest.get("cache_lease") else ""
    joint = ":" if guest["lease"] else ", as"
    reason = f"{joint} {guest['lease_reason']}" if guest["lease_reason"] else ""
    has_had_one = guest["lease"] or guest["leased_wait_s"]
    waited = f"; it has waited {guest['leased_wait_s']:.1f} s while leased" if has_had_one else ""
    return lease + reason + waited


def _decision(document: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    guest, move = document["instance"], document["last_move"]
    if guest["action"] == "stay":
        yield "Stays", guest["reason"]
    else:
        label = "Pending" if document["agent"] == "enforcing" else "Would do"
        yield (
            label,
            f"{labels.action(guest)}, to score {guest['score_after']:.2f}: {guest['reason']}",
        )
    if move:
        detail = f" ({move['detail']})" if move["detail"] else ""
        outcome = f"{labels.action(move)}, {move['status']}{detail}"
        yield "Last move", f"{move['time']}, {outcome}: {move['reason']}"
    for advice in document["advice"]:
        yield "Advice", advice


def _on(shares: Mapping[str, float]) -> str:
    spread = labels.where(shares)
    return f"node{'s' * (' ' in spread)} {spread}" if spread else "no node yet"
