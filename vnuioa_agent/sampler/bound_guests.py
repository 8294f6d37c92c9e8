"""What guests that are pinned or bound to nodes take from those nodes."""

import collections
from collections.abc import Iterable, Iterator, Mapping

from vnuioa_agent.host.domain import Domain
from vnuioa_agent.model.affinity import ByNode, shares


def bound_vcpus(domain: Domain, floating_on: Mapping[int, frozenset[int]]) -> ByNode:
    """Return how many of a guest's vCPUs are held to each node's floating CPUs."""
    held: dict[int, float] = collections.defaultdict(float)
    for cpus, count in domain.vcpu_pins:
        for n, share in shares({n: len(cpus & on) for n, on in floating_on.items()}).items():
            held[n] += count * share
    unpinned = domain.vcpus - sum(count for _, count in domain.vcpu_pins)
    if unpinned > 0:
        nodes = [n for n in sorted(domain.bound_to) if floating_on.get(n)]
        for n in nodes:
            held[n] += unpinned / len(nodes)
    return dict(held)


def promised_mib(guests: Iterable[tuple[Domain, ByNode]], free_mib: ByNode) -> ByNode:
    """Return the RAM that guests have yet to touch on each node, given what each has touched.

    RAM that may lie on several nodes is divided by the room that narrower promises leave there,
    since the kernel kills its guest only when all of them are full.
    """
    promised = dict.fromkeys(free_mib, 0.0)
    untouched = (part for domain, resident in guests for part in _untouched(domain, resident))
    for nodes, mib in sorted(untouched, key=lambda part: len(part[0])):
        room = {n: max(0.0, free_mib[n] - promised[n]) for n in nodes if n in promised}
        for n, share in (shares(room) or shares(dict.fromkeys(room, 1))).items():
            promised[n] += mib * share
    return promised


def _untouched(domain: Domain, resident_mib: ByNode) -> Iterator[tuple[frozenset[int], float]]:
    if domain.huge_pages or not domain.bound_mib:  # Huge pages never counted as free.
        return
    uncounted = dict(resident_mib)
    for nodes, mib in sorted(domain.bound_mib, key=lambda part: len(part[0])):
        for n in nodes & uncounted.keys():
            touched = min(mib, uncounted[n])
            uncounted[n] -= touched
            mib -= touched
        yield nodes, mib
