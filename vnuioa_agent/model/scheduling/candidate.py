"""A host that the scheduler may choose: hardware that many share, and the room on this one."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from vnuioa_agent.model.guest_keys import Managed
from vnuioa_agent.model.report import Report, ReportedNic
from vnuioa_agent.model.scheduling.nova_claim import Claimed
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import NodeState, mean_load
from vnuioa_agent.model.topology import Latency

# Probes of equal hosts differ by a few percent. Telling them apart would favour one for nothing.
_ALIKE_WITHIN = 0.1
# Past this many matrices for one layout of nodes and NICs, the nearest stands in.
_MAX_VARIANTS = 16


@dataclasses.dataclass(frozen=True, eq=False)
class Shape:
    """Idle hardware and its options. A forecast's costly part is worked out once for each."""

    nodes: Mapping[int, NodeState]
    latency: Latency
    nics: tuple[ReportedNic, ...]
    settings: Settings


class Candidate(NamedTuple):
    """`spare` has the CPUs that a guest may still take on each node, and then the MiB.

    `load` is the whole host's. `free_mib` has all that is free on each node.
    """

    shape: Shape
    timestamp: int
    enforcing: bool
    vcpus: int | None
    spare: tuple[float, ...]
    load: float = 0.0
    free_mib: tuple[float, ...] = (math.inf,)
    packs: bool | None = None
    vgpu_nodes: tuple[int, ...] = ()
    cache_room: int | None = None
    managed: Managed = Managed()

    def free_share(self, claimed: Iterable[Claimed]) -> float:
        """Return the least share of a cell's RAM that is free on its node.

        Nova does not know, as it counts no floating guest by node. It does count huge pages.
        """
        free = dict(zip(self.shape.nodes, self.free_mib, strict=False))
        small = (each for each in claimed if not each.huge_pages and each.node in free)
        return min([1.0, *(free[node] / cell.memory_mib for node, cell, _ in small)])


class CandidateFactory:
    """Makes candidates, and gives hosts that are alike the same shape."""

    def __init__(self) -> None:
        self._shapes: dict[object, list[tuple[list[float], Shape]]] = {}

    def of(self, report: Report) -> Candidate:
        """Return a report's candidate."""
        nodes, settings = report.nodes.values(), report.scoring
        spare = [max(0, settings.fill_limit - node.load) * node.capacity for node in nodes]
        spare += [max(0, node.free_mib - settings.keep_free * node.memory_mib) for node in nodes]
        return Candidate(
            shape=self._shape(report),
            timestamp=report.timestamp,
            enforcing=report.enforcing,
            vcpus=report.vcpus,
            spare=tuple(spare),
            load=mean_load(nodes),
            free_mib=tuple(node.free_mib if node.memory_mib else math.inf for node in nodes),
            packs=report.packs_cells,
            vgpu_nodes=report.vgpu_nodes,
            cache_room=report.cache_room,
            managed=report.managed,
        )

    def _shape(self, report: Report) -> Shape:
        layout = tuple(
            (n, at.cpus, at.capacity, bool(at.memory_mib)) for n, at in report.nodes.items()
        )
        variants = self._shapes.setdefault((layout, report.nics, report.scoring), [])
        ratios = [far / row[n] for n, row in report.latency.items() for far in row.values()]

        def apart(variant: tuple[list[float], Shape]) -> float:
            return max(abs(a / b - 1) for a, b in zip(ratios, variant[0], strict=True))

        if len(variants) == _MAX_VARIANTS:
            return min(variants, key=apart)[1]
        for variant in variants:
            if apart(variant) <= _ALIKE_WITHIN:
                return variant[1]
        idle = {n: dataclasses.replace(node, load=0) for n, node in report.nodes.items()}
        variants.append(
            (ratios, Shape(idle, report.latency, report.nics, Settings(**report.scoring._asdict())))
        )
        return variants[-1][1]
