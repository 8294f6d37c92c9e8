"""Counting the run time that is beside its memory, and the most of it that could be.

Run time counts on the node that has most of a guest's pages, or on as many as a wide guest needs,
and only by the share of its pages that are there. The limit is all the run time but each second's
demand beyond a node's CPUs, with the homes evenly loaded.
"""

import math
from collections.abc import Sequence

from vnuioa_demo.guest import SimulatedGuest


def cpus_beside_memory(guest: SimulatedGuest, cpus_per_node: int) -> float:
    """Return the CPUs that a guest has just used on the node that has most of its pages.

    One that is wider than a node has as many such nodes as it needs. Pages that lie on other nodes
    lower the figure by their share, so that scattering them gains nothing.
    """
    resident = guest.resident_mib()
    by_pages = sorted(resident, key=resident.__getitem__, reverse=True)
    home = by_pages[: math.ceil(len(guest.vcpu_on) / cpus_per_node)]
    there = sum(resident[n] for n in home) / (sum(resident.values()) or 1)
    return there * sum(guest.running_on.get(n, 0) for n in home)


def limit(
    demands: Sequence[Sequence[float]], vcpus: Sequence[int], nodes: int, cpus_per_node: int
) -> float:
    """Return the share of the run time that would be at home, if homes were evenly loaded.

    That is all but each second's demand beyond a node's CPUs. `demands` has each guest's seconds.
    """
    homes: list[list[list[float]]] = [[] for _ in range(nodes)]
    loads = [0.0] * nodes
    for guest in sorted(range(len(demands)), key=lambda guest: -sum(demands[guest])):
        width = math.ceil(vcpus[guest] / cpus_per_node)
        for n in sorted(range(nodes), key=loads.__getitem__)[:width]:
            homes[n].append([demand / width for demand in demands[guest]])
            loads[n] += sum(demands[guest]) / width
    at_home = sum(
        min(cpus_per_node, sum(second)) for home in homes for second in zip(*home, strict=True)
    )
    ran = sum(min(nodes * cpus_per_node, sum(second)) for second in zip(*demands, strict=True))
    return at_home / ran if ran else 1.0
