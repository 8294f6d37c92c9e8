"""Measuring the latency between nodes, with one short process for each node that has a CPU."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path

from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.files import read
from vnuioa_agent.host.latency import chase, child
from vnuioa_agent.host.usage import read_memory
from vnuioa_agent.model.errors import Error
from vnuioa_agent.model.topology import Latency, Topology

_MIN_EVICT_MIB, _MAX_EVICT_MIB = 64, 1024


def would_disturb(domains: Iterable[Domain]) -> bool:
    """Return whether a running guest has paid for caches of its own, which a probe evicts."""
    return any(domain.running and (domain.pinned or domain.realtime) for domain in domains)


def probe(
    root: Path,
    topology: Topology,
    cpus: frozenset[int],
    give_up: Callable[[], bool] = lambda: False,
) -> Latency:
    """Measure from each node that has one of these CPUs to each that has memory, or raise Error."""
    evict_mib = _evict_mib(root)
    targets = [n for n, node in topology.nodes.items() if node.memory_mib]
    for n in targets:
        if read_memory(root, n).free_mib < 2 * (evict_mib + chase.CHAIN_MIB):
            raise Error(f"node {n} has too little free memory for a probe")
    # The last CPU of a node is the least likely to be handling its interrupts.
    sources = {n: max(node.cpus & cpus) for n, node in topology.nodes.items() if node.cpus & cpus}
    if not sources:
        raise Error("the host has no shared CPU for a probe to run on")
    latency = {}
    for n, cpu in sources.items():
        if give_up():
            raise Error("the agent is stopping")
        latency[n] = _chase(evict_mib, cpu, targets)
    return latency


def _chase(evict_mib: int, cpu: int, nodes: list[int]) -> dict[int, float]:
    printed = child.run(chase.__name__, cpu, evict_mib, cpu, *nodes)
    return {int(node): ns for node, ns in json.loads(printed).items()}


def _evict_mib(root: Path) -> int:
    """Return enough memory to push all else out of the largest cache."""
    sizes = root.glob("sys/devices/system/cpu/cpu0/cache/index*/size")
    largest_mib = max((int(read(size).rstrip("K")) >> 10 for size in sizes), default=0)
    return min(max(4 * largest_mib, _MIN_EVICT_MIB), _MAX_EVICT_MIB)
