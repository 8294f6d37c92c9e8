"""How long a cache line takes from one core to another, in one cache and further apart."""

import statistics
from collections.abc import Mapping

from vnuioa_agent.host.latency import child, handoff
from vnuioa_agent.model.errors import Error
from vnuioa_agent.model.topology import Topology

_WORDS = {
    "same_cache": "within a cache",
    "other_cache": "between the caches of a node",
    "other_node": "between nodes",
}
_MAX_REPEAT_RATIO = 1.25


def probe(topology: Topology, cpus: frozenset[int]) -> dict[str, float]:
    """Measure each distance that two of these CPUs are apart, or raise Error."""
    latency = {}
    for name, pair in pairs(topology, cpus).items():
        least, most = sorted((between(*pair), between(*pair)))
        if most > _MAX_REPEAT_RATIO * least:
            raise Error(f"the result {_WORDS[name]} was noisy, from {least:g} to {most:g} ns")
        latency[name] = round(statistics.fmean((least, most)), 1)
    return latency


def pairs(topology: Topology, cpus: frozenset[int]) -> dict[str, tuple[int, int]]:
    """Choose two cores at each distance. The last are the least likely to handle interrupts."""
    cache_of = {cpu: index for index, cache in enumerate(topology.caches) for cpu in cache.cpus}
    node_of = {cpu: n for n, node in topology.nodes.items() for cpu in node.cpus}
    cores = [core[0] for core in reversed(topology.cores(cpus))]
    found: dict[str, tuple[int, int]] = {}
    for at, one in enumerate(cores):
        for other in cores[at + 1 :]:
            if node_of[one] != node_of[other]:
                found.setdefault("other_node", (one, other))
            elif one in cache_of and other in cache_of:
                same = cache_of[one] == cache_of[other]
                found.setdefault("same_cache" if same else "other_cache", (one, other))
    return {name: found[name] for name in _WORDS if name in found}


def between(writer: int, reader: int) -> float:
    """Return the nanoseconds for one CPU to load a line that the other has changed."""
    return float(child.run(handoff.__name__, writer, writer, reader))


def describe(latency: Mapping[str, float]) -> str:
    """Return a result as a clause."""
    each = (f"{latency[name]:g} ns {words}" for name, words in _WORDS.items() if name in latency)
    return f"a cache line takes {', '.join(each)}"
