"""The CPUs that floating guests may use."""

import dataclasses
from collections.abc import Iterable

from vnuioa_agent.host.domain import Domain
from vnuioa_agent.model.topology import Topology


@dataclasses.dataclass(frozen=True)
class NovaCpus:
    """How nova.conf divides the host's CPUs. `shared` is None where it does not say."""

    shared: frozenset[int] | None = None
    dedicated: frozenset[int] = frozenset()
    reserved: int = 0


def floating_cpus(topology: Topology, nova: NovaCpus, domains: Iterable[Domain]) -> frozenset[int]:
    """Return the host's shared CPUs. Without nova.conf, the sets that Nova gave its guests tell."""
    shared = nova.shared
    if shared is None:
        cpusets = {domain.cpuset for domain in domains if domain.kind.movable and domain.running}
        shared = frozenset(cpu for cpuset in cpusets for cpu in cpuset or topology.cpus)
    taken = topology.isolated_cpus | topology.polled_cpus | nova.dedicated
    return ((shared or topology.cpus) & topology.cpus) - taken


def allowed_cpus(domain: Domain, floating: frozenset[int]) -> frozenset[int]:
    """Return the CPUs within which a guest may be confined.

    A set disjoint from the domain's own would override it, and could be another tenant's cores.
    """
    return floating & domain.cpuset if domain.cpuset else floating


def released_cpus(domain: Domain, topology: Topology) -> frozenset[int]:
    """Return what to write to let a guest out, since the kernel refuses an empty set.

    A domain's own set is enforced one level down, so for such a domain every CPU is safe.
    """
    return topology.cpus if domain.cpuset else topology.cpus - topology.isolated_cpus
