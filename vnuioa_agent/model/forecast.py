"""The locality that a new guest would get on a host, worked out from the host's report."""

import collections
import dataclasses
from collections.abc import Mapping

from vnuioa_agent.model import fit
from vnuioa_agent.model.affinity import ByNode, Locality, locality, shares
from vnuioa_agent.model.report import Report, physnet_key
from vnuioa_agent.model.room import EPSILON
from vnuioa_agent.model.settings import Settings


@dataclasses.dataclass(frozen=True)
class Newcomer:
    """A guest that is yet to boot."""

    vcpus: int
    cpu_demand: float
    memory_mib: float
    io_intensive: bool
    physnets: frozenset[str] = frozenset()


@dataclasses.dataclass(frozen=True)
class Forecast:
    """What the guest would get, and whether an empty host of this shape could give it no more."""

    locality: Locality
    best_possible: bool


def forecast_floating(
    report: Report, guest: Newcomer, unreported_demand: float, settings: Settings
) -> Forecast | None:
    """Score the nodes that the agent would give a floating guest. None means we cannot tell.

    Guests that the report does not cover yet are taken to want the same nodes as this one.
    """
    nodes = report.nodes
    devices = _devices(report, guest)
    all_cpus = {n: node.cpus for n, node in nodes.items() if node.cpus}
    if devices is None or not all_cpus or (len(nodes) > 1 and not report.enforcing):
        return None
    weight = settings.nic_weight(guest.io_intensive)

    def score(run: ByNode, memory: ByNode) -> Locality:
        return locality(report.latency, run, memory, devices, weight)

    if len(nodes) == 1:
        return Forecast(score(all_cpus, all_cpus), best_possible=True)

    needed = fit.cpus_needed(guest.vcpus, guest.cpu_demand, settings.fill_limit)
    ranked = sorted(
        (
            (score(run, dict.fromkeys(memory_nodes, 1)), run, memory_nodes)
            for cpu_nodes in fit.cpu_sets(nodes, report.latency, needed)
            for run in [shares({n: nodes[n].cpus for n in cpu_nodes})]
            for memory_nodes in fit.memory_sets(nodes, report.latency, cpu_nodes)
        ),
        key=lambda choice: -choice[0].score,
    )
    spare = {n: max(0, settings.fill_limit - nodes[n].load) * cpus for n, cpus in all_cpus.items()}
    for n in dict.fromkeys(n for _, run, _ in ranked for n in run):
        taken = min(spare[n], unreported_demand)
        spare[n] -= taken
        unreported_demand -= taken

    for result, run, memory_nodes in ranked:
        each_mib = guest.memory_mib / len(memory_nodes)
        if all(share * guest.cpu_demand <= spare[n] + EPSILON for n, share in run.items()) and all(
            nodes[n].free_mib - each_mib >= settings.keep_free * nodes[n].memory_mib
            for n in memory_nodes
        ):
            return Forecast(result, result.score >= ranked[0][0].score - EPSILON)
    return Forecast(score(all_cpus, all_cpus), best_possible=False)


def forecast_pinned(
    report: Report, guest: Newcomer, vcpus_by_node: Mapping[int, int], settings: Settings
) -> Forecast | None:
    """Score a guest whose cells Nova will pin to these nodes. None means we cannot tell."""
    devices = _devices(report, guest)
    if devices is None or not vcpus_by_node.keys() <= report.nodes.keys():
        return None
    weight = settings.nic_weight(guest.io_intensive)
    # Each cell's memory is bound to its own node, so each cell is scored as a guest of its own.
    on = {n: locality(report.latency, {n: 1}, {n: 1}, devices, weight) for n in report.nodes}
    cells = shares(vcpus_by_node)

    def mean(figure: str) -> float:
        return float(sum(share * getattr(on[n], figure) for n, share in cells.items()))

    result = Locality(
        a_m=mean("a_m"),
        a_n=mean("a_n") if devices else None,
        a_b=mean("a_b") if devices else None,
        score=mean("score"),
    )
    best = max(on[n].score for n, node in report.nodes.items() if node.memory_mib or n in cells)
    # A guest of several cells cannot have them all beside one NIC, so one is enough.
    return Forecast(result, max(on[n].score for n in cells) >= best - EPSILON)


def _devices(report: Report, guest: Newcomer) -> ByNode | None:
    """Return the nodes of the NICs that the guest would use, or None if it needs to know."""
    wanted = {physnet_key(name) for name in guest.physnets}
    nics = [nic for nic in report.nics if nic.physnet_key in wanted] or report.nics
    if not nics and guest.io_intensive and len(report.nodes) > 1:
        return None
    return collections.Counter(nic.node for nic in nics)
