"""Whether a lease is starving its guest, judged from one second's figures."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.hyperthreads import work_of
from vnuioa_agent.model.record import Lease

# A light thread waits little even on CPUs that have no time left, so there this much counts.
LEAST_WAIT = 0.01
_FULL = 0.95
# Other CPUs would help if this much of one idles, or if they have this share of the contention.
_IDLE_CPUS, _LESS_CONTENDED = 0.5, 0.9


class Contention(NamedTuple):
    """A node's or a cache's CPUs, and the mean counts of the threads that ran and waited there.

    `waiting` is None on a kernel that does not count it.
    """

    cpus: int
    running: float
    waiting: float | None
    siblings: int = 0


def is_starved(
    wait: float, lease: Nodes, nodes: Mapping[int, Contention], starved_wait: float
) -> bool:
    """Return whether a guest whose worst thread waited so much would do better with no lease."""
    if wait < min(LEAST_WAIT, starved_wait):
        return False
    own = [nodes[n] for n in lease if n in nodes]
    others = [node for n, node in nodes.items() if n not in lease]
    own_cpus = sum(node.cpus for node in own)
    if not own_cpus:  # Its CPUs could not be measured.
        return wait >= starved_wait
    full = sum(node.running for node in own) >= _FULL * own_cpus
    if wait < starved_wait and not full:
        return False
    if sum(node.cpus - node.running for node in others) >= _IDLE_CPUS:
        return True
    if any(node.waiting is None for node in nodes.values()):
        return wait >= starved_wait
    own_threads = sum(node.running + (node.waiting or 0) for node in own) / own_cpus
    return any(
        (node.running + (node.waiting or 0)) / node.cpus < _LESS_CONTENDED * own_threads
        for node in others
    )


def sibling_loss(lease: Nodes, nodes: Mapping[int, Contention], sibling_worth: float) -> float:
    """Return how much slower threads run under a lease, for sharing cores, than on the whole host.

    Such a thread does not wait, so nothing else shows this.
    """

    def speed(parts: Collection[Contention]) -> float:
        running, cores = sum(p.running for p in parts), sum(p.cpus - p.siblings for p in parts)
        return work_of(running, cores, sibling_worth) / running if running else 1.0

    own = speed([nodes[n] for n in lease if n in nodes])
    return max(0.0, 1 - own / speed(nodes.values())) if own < 1 else 0.0


def bearable_loss(lease: Lease, starved_wait: float) -> float:
    """Return the loss to siblings at which a lease no longer pays. Not every lease has a score."""
    return min(starved_wait, lease.gain or 1)
