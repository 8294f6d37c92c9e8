"""The CPUs that a lease may have, on the host as it was last sampled."""

import dataclasses
from collections.abc import Collection, Iterable

from vnuioa_agent.host.cpus import allowed_cpus
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.model.affinity import ByNode
from vnuioa_agent.model.errors import Refused
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.idlist import name_nodes
from vnuioa_agent.model.topology import Topology


@dataclasses.dataclass(frozen=True)
class HostLimits:
    """`promised_mib` is free memory that guests on each node are yet to touch."""

    topology: Topology
    floating_cpus: frozenset[int]
    promised_mib: ByNode

    def usable_cpus(
        self, domain: Domain, nodes: Iterable[int], caches: Collection[int] = ()
    ) -> frozenset[int]:
        """Return the CPUs on these nodes that a guest may use, and in these caches if any."""
        topology, usable = self.topology, allowed_cpus(domain, self.floating_cpus)
        if caches:
            known = topology.node_caches
            usable &= frozenset().union(*(known[cpu].cpus for cpu in caches if cpu in known))
        on_nodes = (topology.nodes[n].cpus for n in nodes if n in topology.nodes)
        return frozenset().union(*on_nodes) & usable

    def cpus_for(self, domain: Domain, nodes: Nodes, caches: Collection[int] = ()) -> list[int]:
        """Return the CPUs to confine a guest to, or raise Refused if they would not hold it."""
        cpus = self.usable_cpus(domain, nodes, caches)
        if len(cpus) < domain.vcpus or self.topology.nodes_of(cpus) != nodes:
            raise Refused(f"its own cpuset has too few CPUs on {name_nodes(nodes)}")
        return sorted(cpus)
