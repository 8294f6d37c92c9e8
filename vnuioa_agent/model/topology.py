"""A host's nodes and NICs, and the latency between nodes."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, TypeAlias

# Latency from one node to another, in nanoseconds or in the firmware's relative units.
Latency: TypeAlias = Mapping[int, Mapping[int, float]]


@dataclasses.dataclass(frozen=True)
class Node:
    """A NUMA node. `distance` is empty where the firmware gives no usable one."""

    cpus: frozenset[int]
    memory_mib: int
    distance: Mapping[int, int]


@dataclasses.dataclass(frozen=True)
class Nic:
    """A NIC that carries guests' traffic."""

    node: int
    physnet: str | None = None


@dataclasses.dataclass(frozen=True)
class Topology:
    """The hardware. `nics` gives the node of each physical NIC, or None where it is unknown."""

    nodes: Mapping[int, Node]
    nics: Mapping[str, int | None]
    latency: Latency
    latency_source: str
    isolated_cpus: frozenset[int] = frozenset()
    polled_cpus: frozenset[int] = frozenset()

    @functools.cached_property
    def cpus(self) -> frozenset[int]:
        """The online CPUs that belong to a node."""
        return frozenset().union(*(node.cpus for node in self.nodes.values()))

    @property
    def nodes_trustworthy(self) -> bool:
        """False where broken firmware puts one CPU in several nodes."""
        return sum(len(node.cpus) for node in self.nodes.values()) == len(self.cpus)

    def nodes_of(self, cpus: frozenset[int]) -> tuple[int, ...]:
        """Return the nodes that hold any of these CPUs."""
        return tuple(n for n, node in self.nodes.items() if node.cpus & cpus)

    def as_json(self) -> dict[str, Any]:
        """Return the document that `vnuioa topology` prints."""
        return {
            "nodes": {
                n: {
                    "cpus": sorted(node.cpus),
                    "memory_mib": node.memory_mib,
                    "distance": node.distance,
                }
                for n, node in self.nodes.items()
            },
            "nics": self.nics,
            "nodes_trustworthy": self.nodes_trustworthy,
            "latency": self.latency,
            "latency_source": self.latency_source,
        }
