"""One host as the operator has described it: where it is mounted, and what sysfs cannot tell."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path

from vnuioa_agent.host import mlc
from vnuioa_agent.host.cpus import NovaCpus
from vnuioa_agent.host.topology import read_topology, with_latency
from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.model.idlist import format_ids
from vnuioa_agent.model.topology import Latency, Nic, Topology


@dataclasses.dataclass(frozen=True)
class Machine:
    """`guest_nics` names the NICs that carry guests' traffic."""

    root: Path = Path("/")
    latency_file: Path | None = None
    guest_nics: tuple[str, ...] = ()
    nic_nodes: Mapping[str, int] = dataclasses.field(default_factory=dict)
    nic_physnets: Mapping[str, str] = dataclasses.field(default_factory=dict)
    nova_cpus: NovaCpus = dataclasses.field(default_factory=NovaCpus)

    def topology(self) -> Topology:
        """Read the hardware as it is now, and apply the operator's corrections."""
        topology = read_topology(self.root)
        for name, node in self.nic_nodes.items():
            if node not in topology.nodes:
                raise BadInput(
                    f"[hardware] nic_nodes puts {name} on node {node}, "
                    f"but this host has nodes {format_ids(topology.nodes)}"
                )
        topology = dataclasses.replace(topology, nics={**topology.nics, **self.nic_nodes})
        if self.latency_file is None:
            return topology
        try:
            return with_latency(topology, self._latency, "file")
        except BadInput as error:
            raise BadInput(f"{self.latency_file}: {error}") from None

    def nics(self, topology: Topology) -> tuple[Nic, ...]:
        """Return those of the guests' NICs whose node is known."""
        return tuple(
            Nic(node, self.nic_physnets.get(name))
            for name in self.guest_nics
            if (node := topology.nics.get(name)) is not None
        )

    def nic_problems(self, topology: Topology) -> list[str]:
        """Return what keeps us from knowing where the guests' NICs are, each with its fix."""
        if not self.guest_nics:
            return ["no NIC is named in [hardware] nics, so only memory locality is measured"]
        physical = ", ".join(topology.nics) or "none"
        return [
            f"the firmware gives no node for {name}; set it in [hardware] nic_nodes"
            if name in topology.nics
            else f"{name} in [hardware] nics is not a physical NIC; this host has {physical}"
            for name in self.guest_nics
            if topology.nics.get(name) is None
        ]

    @functools.cached_property
    def _latency(self) -> Latency:
        assert self.latency_file is not None
        return mlc.read_latency(self.latency_file)
