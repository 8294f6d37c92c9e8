"""How tables and sentences name guests, nodes and actions."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from vnuioa_agent.model.affinity import shares
from vnuioa_agent.model.errors import one_line
from vnuioa_agent.model.idlist import format_ids

CLOSENESS = {"a_m": "vCPUs to memory", "a_n": "NIC to vCPUs", "a_b": "NIC to memory"}
LEGEND = "Closeness: A_m is vCPUs to memory, A_n NIC to vCPUs, and A_b NIC to memory."


def guest_names(guests: Sequence[Mapping[str, Any]], width: int) -> dict[str, str]:
    """Return, by UUID, a name that fits and that commands take: Nova's, or else libvirt's."""
    domains = {guest["uuid"]: guest["name"] for guest in guests}
    shown = {g["uuid"]: one_line(g["display_name"]) for g in guests if g["display_name"]}
    taken = collections.Counter(name.casefold() for name in (*shown.values(), *domains.values()))
    # No character is wider on a terminal than it is long in UTF-8.
    fit = {u: n for u, n in shown.items() if taken[n.casefold()] == 1 and len(n.encode()) <= width}
    return {uuid: fit.get(uuid) or name for uuid, name in domains.items()}


def action(guest: Mapping[str, Any]) -> str:
    """Return what a decision does, in a few words."""
    if guest["action"] != "move":
        return str(guest["action"])
    cpus, memory = format_ids(guest["cpu_nodes"]), format_ids(guest["memory_nodes"])
    if cpus == memory:
        return f"move to {cpus}"
    return f"vCPUs to {cpus}" + (f", memory to {memory}" if memory else "")


def where(amounts: Mapping[Any, float]) -> str | None:
    """Return `0` for one node, or `0:75% 2:25%` for several."""
    spread = {n: share for n, share in shares(amounts).items() if share >= 0.005}
    if len(spread) == 1:
        return str(*spread)
    return " ".join(f"{n}:{share:.0%}" for n, share in spread.items()) or None


def heading(document: Mapping[str, Any]) -> str:
    """Say whose figures these are."""
    fields = document.get("host_pause", document.get("pause"))
    paused = None if fields is None else pause(fields)
    also = (
        "" if paused is None or document["agent"] == "paused" else f" The host is paused{paused}."
    )
    if trial := document.get("trial"):
        also += f" It is in the {trial['arm']} arm of trial {trial['id']} until {trial['until']}."
    if document["agent"] is None:
        own = "no agent is running, so this is a short sample of its own"
        return f"{document['host']}: {own}.{also}"
    failing = f" Failing: {', '.join(document['failing'])}." if document["failing"] else ""
    age = f"Measured {document['age_s']:.0f} s ago."
    state = document["agent"] + (paused or "") * (document["agent"] == "paused")
    if why := document.get("why_observing"):
        state += f", because {why}"
    version = f" {document['version']}" if "version" in document else ""
    return f"{document['host']}: the agent{version} is {state}.{also} {age}{failing}"


def pause(fields: Mapping[str, Any]) -> str:
    """Return what follows the word "paused": the end and the reason, where it has them."""
    until = f" until {fields['until']}" if "until" in fields else ""
    return until + (f" ({one_line(fields['reason'])})" if "reason" in fields else "")
