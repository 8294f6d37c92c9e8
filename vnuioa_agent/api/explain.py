"""The document of `vnuioa explain`: why one guest sits as it does, and what would help."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vnuioa_agent.api.view import View
from vnuioa_agent.host.vectors import function_vectors, nic_vectors
from vnuioa_agent.model import fit, missing_specs
from vnuioa_agent.model.affinity import locality
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.plan import Action, Decision, project
from vnuioa_agent.model.room import Room
from vnuioa_agent.model.snapshot import Kind

_FOR_KIND = {
    Kind.NOVA_NUMA: "Nova pinned it, so only Nova can place it anew. Set vnuioa:workload=io on a "
    "flavor like its own and resize to that; with vnuioa:locality=required a resize takes only a "
    "host where it would be beside its NIC. Or migrate it, with 'vnuioa fleet rebalance'.",
    Kind.PASSTHROUGH: "Its memory is placed only as it starts. With the agent enforcing, "
    "'openstack server reboot --hard {uuid}' starts it beside its NIC, if there is room.",
    Kind.FOREIGN: "It is opted out. Take it off the lists in [guests] and reload the agent or, if "
    "its flavor has vnuioa:locality=off, resize it to one without.",
}
_NOT_NOVAS = "Nova did not start it, so pin it with the tool that did, such as 'virsh numatune'."
_FOR_AGENT = {
    None: "No agent is running. One with 'mode = enforce' would make this change.",
    "observing": "The agent only observes. With 'mode = enforce' it would make this change; if "
    "that is set already, 'vnuioa doctor' says what stands in the way.",
    "paused": "The agent is paused. It will make this change after 'vnuioa resume'.",
}
_NO_ROOM = (
    "Make room on the node where it would score best by migrating another guest off this host, or "
    "migrate this one: 'openstack server migrate --live-migration {uuid}'. 'vnuioa fleet "
    "rebalance' finds a host that would serve it better."
)


def explain(view: View, decision: Decision, root: Path = Path("/")) -> dict[str, Any]:
    """Return all that is known of one guest's locality. Interrupts are read now, under `root`."""
    places = alternatives(view, decision)
    return {
        **view.heading(),
        "instance": view.guest(decision),
        "paths": list(_paths(view, decision.instance.uuid, root)),
        "alternatives": places,
        "advice": [
            text.format(uuid=decision.instance.uuid) for text in _advice(view, decision, places)
        ],
    }


def alternatives(view: View, decision: Decision) -> list[dict[str, Any]]:
    """Return a guest's score on each set of nodes, and what keeps it from there."""
    return [_on(view, decision, nodes) for nodes in _places(view, decision)]


def _paths(view: View, uuid: str, root: Path) -> Iterator[dict[str, Any]]:
    traffic = view.sample.traffic
    for name, route, is_disk in traffic.wiring.channels.get(uuid, ()):
        is_pci = name in traffic.wiring.functions
        yield {
            "name": name,
            "type": "disk" if is_disk else "pci" if is_pci else "port",
            "devices": [
                {
                    "name": device.name,
                    "node": device.node,
                    "via": list(device.via),
                    "active": traffic.is_active(device),
                    "interrupts": (
                        function_vectors(root, name) if is_pci else nic_vectors(root, device.name)
                    ).by_node(view.sample.topology),
                }
                for device in route.devices
            ],
            "problem": None if traffic.share_of(route) else traffic.problem_of(route),
        }


def _places(view: View, decision: Decision) -> list[Nodes]:
    """Each node that has CPUs and, for a guest that is too wide for one, the nearest sets."""
    snapshot, instance = view.snapshot, decision.instance
    places: list[Nodes] = [(n,) for n, node in view.sample.topology.nodes.items() if node.cpus]
    if instance.kind.movable:
        limits = view.settings.fill_limit, fit.cpu_worth(view.snapshot.nodes)
        needed = fit.cpus_needed(instance.vcpus, instance.cpu_demand, *limits)
        places += fit.cpu_sets(snapshot.nodes, snapshot.latency, needed)
    return [nodes for nodes in dict.fromkeys(places) if set(nodes) <= snapshot.nodes.keys()]


def _on(view: View, decision: Decision, nodes: Nodes) -> dict[str, Any]:
    """Score the guest with its vCPUs on these nodes, and its memory with them."""
    snapshot, instance, settings = view.snapshot, decision.instance, view.settings
    weight = settings.nic_weight(decision.io_intensive)
    homes = fit.memory_sets(snapshot.nodes, snapshot.latency, nodes)[0]
    run, memory = dict.fromkeys(nodes, 1), dict.fromkeys(homes, 1)
    score = locality(snapshot.latency, run, memory, instance.device_share, weight).score
    obstacle = None
    if instance.kind.movable and sum(snapshot.nodes[n].cpus for n in nodes) < instance.vcpus:
        obstacle = "too few shared CPUs"
    elif instance.kind.movable:
        at_home = view.planned.get(instance.uuid, instance)
        outcome = project(snapshot, at_home, weight, Action.MOVE, nodes, homes)
        obstacle = Room.of(snapshot, settings).obstacle(outcome)
    return {"nodes": list(nodes), "score": round(score, 4), "obstacle": obstacle}


def _advice(view: View, decision: Decision, places: list[dict[str, Any]]) -> Iterator[str]:
    instance, outcome = decision.instance, decision.outcome
    if instance.uuid in view.sample.awaiting_choice:
        yield f"It is left alone: {missing_specs.CAUSE}. {missing_specs.FIX}"
        return
    if outcome.action is not Action.STAY and view.agent in _FOR_AGENT:
        yield _FOR_AGENT[view.agent]
        if view.agent == "observing" and outcome.memory_nodes:
            yield "'vnuioa move {uuid}' makes this one move now."
    if decision.io_intensive and not instance.device_share:
        channels = view.sample.traffic.wiring.channels.get(instance.uuid, ())
        if not channels or not all(is_disk for _, _, is_disk in channels):
            yield "No node is known for its NIC. Set [hardware] nics or nic_nodes."
    enough = outcome.locality.score + view.settings.min_gain
    if not (better := [place for place in places if place["score"] >= enough]):
        return
    domain = view.sample.domains.get(instance.uuid)
    if domain and not domain.managed_by_nova:
        yield _NOT_NOVAS
    elif instance.kind in _FOR_KIND:
        yield _FOR_KIND[instance.kind]
    elif all(place["obstacle"] for place in better):
        yield _NO_ROOM
