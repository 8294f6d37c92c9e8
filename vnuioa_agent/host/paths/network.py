"""Following a link through bridges, VLANs, bonds, patch ports and tunnels to physical NICs.

NICs that are down or on standby do not count. Under OVN, a provider network leads to its bridge's
NICs, and a tenant network to the NIC of `ovn-encap-ip`. A port that has no flows is taken to use
every NIC. Under ML2/OVS, a tunnel network leads to the NIC of `[ovs] local_ip`, even before l2pop
has made a tunnel. A trunk leads to the NICs of its parent's network and of each subport's. A route
with several next hops leads to all their NICs, and tunnels from an address on loopback go by the
routes to their far ends.
"""

import collections
import ipaddress
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

from vnuioa_agent.host.paths.devargs import dpdk_port_node
from vnuioa_agent.host.paths.device import Device, Route
from vnuioa_agent.host.paths.links import Links
from vnuioa_agent.host.paths.netlink import Netlink
from vnuioa_agent.host.paths.ovsdb import Interface, Switch
from vnuioa_agent.model.errors import Unavailable
from vnuioa_agent.model.topology import Topology

_OVS_DATAPATH = "ovs-system"
_TUNNELS = ("vxlan", "geneve", "gre", "stt")
_MOST_PEERS = 8

# A place that traffic passes: ("link", name), ("switch", bridge) or ("provider", bridge). From
# "switch" it may take any way out. At "provider" its network is settled, so it enters no tunnel and
# never turns back toward the guests, where the other networks branch off.
Hop: TypeAlias = tuple[str, str]


class Network:
    """The host's wiring at one moment. It remembers what it has traced."""

    def __init__(
        self,
        root: Path,
        topology: Topology,
        switch: Switch,
        netlink: Netlink,
        physnet_links: Iterable[tuple[str, str]],
        guest_links: Collection[str],
        tunnel_ip: str = "",
    ) -> None:
        """`physnet_links` pairs each physnet with a bridge or link that it is mapped to.

        `tunnel_ip` is where Neutron's Open vSwitch agent ends its tunnels.
        """
        self._tunnel_ip = tunnel_ip
        self._root = root
        self._topology = topology
        self._switch = switch
        self._netlink = netlink
        self._guest_links = guest_links
        self.links = Links(root)
        self._routes: dict[Hop, Route] = {}
        self._tunnels: dict[str, Route] = {}
        self._on_bridge: dict[str, list[Interface]] = collections.defaultdict(list)
        for interface in switch.interfaces.values():
            self._on_bridge[interface.bridge].append(interface)
        ovn = switch.external_ids.get("ovn-bridge-mappings", "").split(",")
        self._physnet_links: dict[str, list[str]] = collections.defaultdict(list)
        for physnet, link in (*physnet_links, *(m.split(":", 1) for m in ovn if ":" in m)):
            self._physnet_links[physnet.strip()].append(link.strip())
        self._integration_bridge = switch.integration_bridge
        self._mapped = {link for links in self._physnet_links.values() for link in links}
        self._guest_bridges = {
            self._integration_bridge,
            *(i.bridge for i in switch.interfaces.values() if i.is_guest_port),
        }
        self._provider_bridges: dict[int, set[str]] = collections.defaultdict(set)
        for interface in self._on_bridge.get(self._integration_bridge, ()):
            if interface.type == "patch" and (peer := self._patched_to(interface)):
                for network in switch.networks_of(interface):
                    self._provider_bridges[network].add(peer.bridge)

    def of_port(self, name: str) -> Route:
        """Return the NICs behind a guest's tap, macvtap or vhost-user port."""
        if not (self.links.exists(name) or name in self._switch.interfaces):
            return Route(problem=f"the host has no link {name or 'for it'}")
        if interface := self._switch.interfaces.get(name):
            return self._of_switch_port(interface)
        master = self.links.master(name)
        if master == _OVS_DATAPATH:
            return Route(problem="it is on Open vSwitch, whose database did not answer")
        if not (start := next(iter(self.links.lower(name)), master)):
            return Route(problem="it is on no bridge")
        route = self._trace(("link", start))
        if not route.devices:
            # With Neutron's hybrid plug, its port on Open vSwitch is a veth pair further on.
            for port in map(self._switch_peer, self.links.lower(start)):
                if port and port.bridge in self._guest_bridges:
                    return self._of_switch_port(port)
        return route

    def toward(self, address: str) -> Route:
        """Return the NICs by which the host reaches an IP address."""
        try:
            links = self._netlink.links_toward(address)
        except Unavailable as error:
            return Route(problem=str(error))
        return Route.join((self._trace(("link", link)) for link in links), f"no route to {address}")

    def of_link(self, name: str) -> Route:
        """Return the NICs behind one of the host's own links."""
        return self._trace(("link", name))

    def physnets(self) -> dict[str, Route]:
        """Return the NICs of each physnet that the host's configuration maps."""
        return {name: self._of_physnet(name) for name in self._physnet_links}

    def of_tunnels(self) -> Route:
        """Return the NICs that carry tunnel networks."""
        tunnels = (i for i in self._switch.interfaces.values() if i.type in _TUNNELS)
        routes = list(map(self._of_tunnel, tunnels))
        # With l2pop, a tunnel port exists only while another host needs it.
        if not routes and self._tunnel_ip:
            return self._of_endpoint(self._tunnel_ip)
        return Route.join(routes, "")

    def of_integration_bridge(self) -> Route:
        """Return the NICs that a guest could use if Nova plugged it in now."""
        return self._trace(("switch", self._integration_bridge))

    def of_linux_bridges(self) -> Route:
        """Return the NICs behind every Linux bridge."""
        return Route.join((self._trace(("link", name)) for name in self.links.bridges()), "")

    def _of_switch_port(self, interface: Interface) -> Route:
        if networks := self._switch.networks_of(interface):
            return Route.join(map(self._of_ovn_network, sorted(networks)), "")
        return Route.join(map(self._of_ml2_port, self._trunk_ports(interface) or [interface]), "")

    def _of_ovn_network(self, network: int) -> Route:
        if bridges := sorted(self._provider_bridges.get(network, ())):
            return Route.join((self._trace(("provider", bridge)) for bridge in bridges), "")
        # With no other host to tunnel to, a tenant's traffic can leave only through a router.
        tunnels = self.of_tunnels()
        return tunnels if tunnels.devices or tunnels.problem else self.of_integration_bridge()

    def _trunk_ports(self, interface: Interface) -> list[Interface]:
        """Under ML2/OVS a trunk is a bridge, with a patch for its parent and each subport."""
        if interface.bridge == self._integration_bridge:
            return []
        patches = (i for i in self._on_bridge[interface.bridge] if i.type == "patch")
        return [peer for peer in map(self._patched_to, patches) if peer and peer.is_guest_port]

    def _of_ml2_port(self, interface: Interface) -> Route:
        config = interface.port_config
        for link in self._physnet_links.get(config.get("physical_network", ""), ()):
            if link in self._on_bridge:
                return self._trace(("provider", link))
        if config.get("network_type") in _TUNNELS:
            return Route.join([self.of_tunnels()], "there is no tunnel yet, and no [ovs] local_ip")
        # Nothing says which network it is on, so any way out may be the port's.
        return self._trace(("switch", interface.bridge))

    def _of_physnet(self, physnet: str) -> Route:
        links = self._physnet_links[physnet]
        starts = (("provider" if link in self._on_bridge else "link", link) for link in links)
        return Route.join(map(self._trace, starts), "")

    def _of_tunnel(self, tunnel: Interface) -> Route:
        # A flow-based tunnel has the word `flow` in place of each address.
        local = tunnel.options.get("local_ip", "flow")
        ends = self._switch.external_ids.get("ovn-encap-ip", "") if local == "flow" else local
        return Route.join((self._of_endpoint(end.strip()) for end in ends.split(",")), "")

    def _of_endpoint(self, local: str) -> Route:
        """Go by the local address. If that is on loopback, as in a routed fabric, by the routes."""
        if local not in self._tunnels:
            # Stands in meanwhile, should the way to the endpoint lead back to a tunnel.
            self._tunnels[local] = Route()
            try:
                link = self._netlink.link_with(local) if local else None
            except Unavailable:
                link = None
            route = self._trace(("link", link)) if link else Route(problem=f"no link has {local}")
            if not route.devices and (peers := self._peers(local if link else "")):
                route = Route.join(map(self.toward, peers), "")
            self._tunnels[local] = route
        return self._tunnels[local]

    def _peers(self, local: str) -> list[str]:
        """Return some far ends of tunnels. Where none is named, the address next to ours serves."""
        tunnels = (i for i in self._switch.interfaces.values() if i.type in _TUNNELS)
        named = sorted({tunnel.options.get("remote_ip", "flow") for tunnel in tunnels} - {"flow"})
        if named or not local:
            return named[:: 1 + len(named) // _MOST_PEERS]
        return [str(ipaddress.ip_address(local) + 1)]

    def _trace(self, start: Hop) -> Route:
        if start not in self._routes:
            ways, waiting, devices = {start: [start[1]]}, [start], []
            while waiting:
                hop = waiting.pop()
                for step in self._next(*hop):
                    if isinstance(step, Device):
                        via = dict.fromkeys(n for n in (*ways[hop], *step.via) if n != step.name)
                        devices.append(Device(step.name, step.node, tuple(via)))
                    elif step not in ways:
                        ways[step] = [*ways[hop], step[1]]
                        waiting.append(step)
            found = Route(tuple(sorted(set(devices), key=lambda device: device.name)))
            self._routes[start] = Route.join([found], f"{start[1]} leads to no physical NIC")
        return self._routes[start]

    def _next(self, kind: str, name: str) -> Iterator[Hop | Device]:
        if kind != "link":
            yield from self._out_of_bridge(kind, name)
        elif name in self._guest_links or name == _OVS_DATAPATH:  # That has every bridge's ports.
            return
        elif self.links.is_physical(name):
            yield Device(name, self._topology.nics.get(name))
        elif lower := self.links.lower(name):
            yield from (("link", link) for link in lower)
        elif peer := self.links.peer(name):
            if port := self._switch.interfaces.get(peer):
                yield from [] if port.is_guest_port else [("provider", port.bridge)]
            elif master := self.links.master(peer):
                yield "link", master
        elif (interface := self._switch.interfaces.get(name)) and interface.type == "internal":
            yield "provider", interface.bridge

    def _out_of_bridge(self, kind: str, bridge: str) -> Iterator[Hop | Device]:
        for interface in self._on_bridge.get(bridge, ()):
            if interface.is_guest_port:
                continue
            if peer := self._patched_to(interface):
                if kind == "switch" or self._leads_outward(bridge, peer.bridge):
                    yield kind, peer.bridge
            elif interface.type in ("", "system"):
                yield "link", interface.name
            elif interface.type == "dpdk":
                node = dpdk_port_node(self._root, self._topology, interface)
                yield Device(interface.name, self._topology.nics.get(interface.name, node))
            elif interface.type in _TUNNELS and kind == "switch":
                yield from self._of_tunnel(interface).devices

    def _leads_outward(self, bridge: str, to: str) -> bool:
        """Return whether a patch keeps clear of the guests' side, and of any physnet's bridge."""
        return self._guest_bridges.isdisjoint((bridge, to)) and to not in self._mapped

    def _patched_to(self, interface: Interface) -> Interface | None:
        """Return the far end of a patch, or of a veth pair that has both ends on the switch."""
        if interface.type == "patch":
            return self._switch.interfaces.get(interface.options.get("peer", ""))
        return self._switch_peer(interface.name) if interface.type in ("", "system") else None

    def _switch_peer(self, link: str) -> Interface | None:
        return self._switch.interfaces.get(self.links.peer(link) or "")
