"""One host as the operator has described it: where it is mounted, and what sysfs cannot tell."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from pathlib import Path

from vnuioa_agent.host.latency import mlc, store
from vnuioa_agent.host.paths.netlink import Netlink
from vnuioa_agent.host.physnets import DeviceSpec
from vnuioa_agent.host.protected import Protected
from vnuioa_agent.host.scope import Scope
from vnuioa_agent.host.topology import check_fit, read_topology, with_latency
from vnuioa_agent.model import hyperthreads
from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.model.idlist import format_ids
from vnuioa_agent.model.topology import Latency, Topology


@dataclasses.dataclass(frozen=True)
class Machine:
    """`guest_nics`, if given, stand in for tracing each virtual port to its NICs.

    `physnet_links` pairs each physnet with a bridge or link that Neutron or Nova gives it, and
    `tunnel_ip` is where Neutron's Open vSwitch agent ends its tunnels.
    """

    root: Path = Path("/")
    latency_file: Path | None = None
    use_probe: bool = True
    guest_nics: tuple[str, ...] = ()
    nic_nodes: Mapping[str, int] = dataclasses.field(default_factory=dict)
    nic_physnets: Mapping[str, str] = dataclasses.field(default_factory=dict)
    physnet_links: Iterable[tuple[str, str]] = ()
    netlink: Netlink = dataclasses.field(default_factory=Netlink)
    scope: Scope = dataclasses.field(default_factory=Scope)
    reader: Protected | None = None
    tunnel_ip: str = ""
    device_specs: tuple[DeviceSpec, ...] = ()
    sibling_worth: float = hyperthreads.DEFAULT_WORTH

    @functools.cached_property
    def protected(self) -> Protected:
        """What reads the files that need root: `reader`, or else this process."""
        return self.reader or Protected(self.root)

    @property
    def state_directory(self) -> Path:
        """Where the agent keeps what outlasts it."""
        return self.root / "var/lib/vnuioa"

    @property
    def journal_file(self) -> Path:
        """Where each action is recorded."""
        return self.state_directory / "journal.db"

    @property
    def timeline_file(self) -> Path:
        """Where each guest's past is kept."""
        return self.state_directory / "timeline.db"

    @property
    def probe_file(self) -> Path:
        """Where the probe's result is kept."""
        return self.state_directory / "latency.json"

    def topology(self) -> Topology:
        """Read the hardware as it is now, with the operator's corrections and the best latency."""
        topology = read_topology(self.root)
        for name, node in self.nic_nodes.items():
            if node not in topology.nodes:
                raise BadInput(
                    f"[hardware] nic_nodes puts {name} on node {node}, "
                    f"but this host has nodes {format_ids(topology.nodes)}"
                )
        topology = dataclasses.replace(topology, nics={**topology.nics, **self.nic_nodes})
        if self.latency_file:
            try:
                check_fit(topology, self._latency)
            except BadInput as error:
                raise BadInput(f"{self.latency_file}: {error}") from None
            return with_latency(topology, self._latency, "file")
        probed = store.load(self.probe_file, topology) if self.use_probe else None
        return with_latency(topology, probed, "probe") if probed else topology

    @functools.cached_property
    def _latency(self) -> Latency:
        assert self.latency_file is not None
        return mlc.read_latency(self.latency_file)
