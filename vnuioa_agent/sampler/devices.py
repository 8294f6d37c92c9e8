"""Which devices each guest's I/O goes through, and how the traffic is divided among them."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.host.paths import mediated
from vnuioa_agent.host.paths.device import Device, Route
from vnuioa_agent.host.paths.network import Network
from vnuioa_agent.host.paths.ovsdb import Switch
from vnuioa_agent.host.paths.pci import PciDevice, read_pci_device
from vnuioa_agent.host.paths.storage import Storage
from vnuioa_agent.model.affinity import ByNode, shares
from vnuioa_agent.model.errors import Error
from vnuioa_agent.model.report import TUNNELS
from vnuioa_agent.model.topology import Nic, Topology

_T = TypeVar("_T")


class Channel(NamedTuple):
    """One way in and out of a guest: a port, a disk or a PCI device, by the name of its counter."""

    name: str
    route: Route
    is_disk: bool = False


def _trace(follow: Callable[[_T], Route], start: _T) -> Route:
    """One port or disk that we cannot trace must not cost the whole sample."""
    try:
        return follow(start)
    except Exception as error:
        return _untraced(error)


def _untraced(error: Exception) -> Route:
    return Route(problem=str(error) if isinstance(error, OSError | Error) else repr(error))


def pci_io_devices(
    machine: Machine, topology: Topology, domain: Domain
) -> Iterator[tuple[PciDevice, Device]]:
    """Yield the PCI devices that a guest is given, whole or in part."""
    root = machine.root
    ports = [*domain.pci_interfaces, *mediated.vdpa_parents(root, domain.vdpa_ports)]
    others = [*domain.pci_devices, *mediated.mdev_parents(root, domain.mdevs)]
    for address in dict.fromkeys([*ports, *others]):
        pci = read_pci_device(root, address, topology.nodes)
        pci = dataclasses.replace(pci, is_nic=pci.is_nic or address in ports)
        name = pci.parent or address
        yield pci, Device(name, machine.nic_nodes.get(name, pci.node))


class Wiring:
    """The routes, which change rarely. It traces each guest once."""

    def __init__(
        self, machine: Machine, topology: Topology, switch: Switch, domains: Sequence[Domain]
    ) -> None:
        self._machine = machine
        self._topology = topology
        guest_links = {name for domain in domains for name in domain.interfaces}
        self._network = Network(
            machine.root,
            topology,
            switch,
            machine.netlink,
            machine.physnet_links,
            guest_links,
            machine.tunnel_ip,
        )
        self._storage = Storage(
            machine.root, topology.nodes, self._network, machine.protected.resolve
        )
        self._named = Route(tuple(map(self._named_device, machine.guest_nics)))
        self.links = self._network.links
        self.functions: dict[str, PciDevice] = {}
        self.channels = {d.uuid: self._channels(d) for d in domains if d.running}
        self.physnets = self._physnets()
        self.vgpu_nodes = mediated.vgpu_nodes(machine.root, topology.nodes)

    def guest_nics(self) -> list[Device]:
        """Return each NIC that a guest uses or a new one could."""
        return list(dict.fromkeys(device for device, _ in self.physnets))

    def _named_device(self, name: str) -> Device:
        return Device(name, self._topology.nics.get(name))

    def _channels(self, domain: Domain) -> list[Channel]:
        channels = [
            Channel(
                name, self._named if self._named.devices else _trace(self._network.of_port, name)
            )
            for name in domain.interfaces
        ]
        try:
            for pci, device in pci_io_devices(self._machine, self._topology, domain):
                channels.append(Channel(pci.address, Route((device,))))
                self.functions[pci.address] = pci
        except Exception as error:
            channels.append(Channel("a PCI device", _untraced(error)))
        channels += (
            Channel(d.target, _trace(self._storage.of_disk, d), True) for d in domain.disks
        )
        return channels

    def _physnets(self) -> list[tuple[Device, str | None]]:
        """Return each NIC that a guest uses or a new one could, once for each of its physnets."""
        configured = self._machine.nic_physnets
        pairs: list[tuple[Device, str | None]] = [
            (device, physnet)
            for physnet, route in self._network.physnets().items()
            for device in route.devices
            if device.name not in configured
        ]
        pairs += ((self._named_device(name), physnet) for name, physnet in configured.items())
        pairs += ((device, TUNNELS) for device in self._network.of_tunnels().devices)
        named = {device.name for device, _ in pairs}
        routes = {self._named if self._named.devices else self._network.of_integration_bridge()}
        not_nics = {address for address, pci in self.functions.items() if not pci.is_nic}
        channels = (channel for each in self.channels.values() for channel in each)
        routes.update(c.route for c in channels if not (c.is_disk or c.name in not_nics))
        others = {device for route in routes for device in route.devices}
        if not (pairs or others):  # Nothing says yet which bridge the first guest will be on.
            others = set(self._network.of_linux_bridges().devices)
        return pairs + [
            (d, None) for d in sorted(others, key=lambda d: d.name) if d.name not in named
        ]


@dataclasses.dataclass
class Traffic:
    """One sample's view of the wiring: which NICs are active, and how busy each one is."""

    wiring: Wiring
    switch: Switch
    packets_per_s: Mapping[str, float]

    def __post_init__(self) -> None:
        self._active: dict[str, bool] = {}
        self._shares: dict[int, ByNode] = {}

    def share_of(self, route: Route) -> ByNode:
        """Return how a route's traffic divides among nodes. NICs that are idle count alike."""
        # The wiring keeps each route alive, and most guests share theirs.
        if id(route) not in self._shares:
            known = [device for device in route.devices if device.node is not None]
            weights: dict[int, float] = collections.defaultdict(float)
            for device in filter(self.is_active, known):
                assert device.node is not None
                weights[device.node] += self.packets_per_s.get(device.name, 0) + 1
            self._shares[id(route)] = shares(weights)
        return self._shares[id(route)]

    def problem_of(self, route: Route) -> str:
        """Return why a route has no share on any node."""
        if unknown := [device.name for device in route.devices if device.node is None]:
            are_nics = set(unknown) <= {device.name for device, _ in self.wiring.physnets}
            return (
                f"no node is known for {', '.join(unknown)}"
                + "; set [hardware] nic_nodes" * are_nics
            )
        return route.problem or "every NIC behind it is down"

    def nics(self) -> tuple[Nic, ...]:
        """Return the active NICs that guests can use, for the report."""
        found = (
            Nic(device.node, physnet)
            for device, physnet in self.wiring.physnets
            if device.node is not None and self.is_active(device)
        )
        return tuple(dict.fromkeys(found))

    def is_active(self, device: Device) -> bool:
        """Return false for a NIC that is down or on standby."""
        name = device.name
        if name not in self._active:
            on_switch = self.switch.interfaces.get(name)
            active = on_switch.active if on_switch else True
            self._active[name] = active and self.wiring.links.carries_traffic(name)
        return self._active[name]
