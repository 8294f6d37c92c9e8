"""The host's topology and wiring, read again only when they may have changed."""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping, Sequence

from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.files import read_optional
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.host.partition import read_limits
from vnuioa_agent.host.paths.ovsdb import Switch
from vnuioa_agent.host.usage import read_packets
from vnuioa_agent.model.errors import Unavailable
from vnuioa_agent.model.topology import Topology
from vnuioa_agent.outage import Outage
from vnuioa_agent.sampler.devices import Traffic, Wiring
from vnuioa_agent.sampler.rates import Rates

LOG = logging.getLogger(__name__)

# Rewiring that adds or removes no link or guest, such as a new route, is seen within this long.
_RETRACE_S = 300
# Neutron wires a port some time after its link appears, so a change is traced a second time.
_SETTLE_S = 25


class Fabric:
    """Each sample reads the counters and which NICs are active. Tracing is done far less often."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._switch = Switch()
        self._switch_outage = Outage(LOG, "Reading Open vSwitch", "using what it last said")
        self._networks: Mapping[int, frozenset[int]] = {}
        self.ovn_outage = Outage(
            LOG, "Finding each port's OVN network", "a new port may use any of the NICs"
        )
        self._rates = Rates()
        self._traced: tuple[Topology, Wiring] | None = None
        self._traced_for: object = None
        self._retrace_at = 0.0

    def read(self, domains: Sequence[Domain], now: float) -> tuple[Topology, Traffic]:
        """Return the hardware, and the traffic on it since the last call."""
        root = self._machine.root
        packets = read_packets(root)
        online = read_optional(root / "sys/devices/system/cpu/online")
        state = online, read_limits(root), self._probed_at(), frozenset(packets), tuple(domains)
        changed = state != self._traced_for
        if self._traced is None or changed or now >= self._retrace_at:
            self._read_switch()
            polled = self._machine.protected.polled_cpus(self._switch.other_config)
            topology = dataclasses.replace(self._machine.topology(), polled_cpus=polled)
            switch = self._with_networks(self._switch)
            self._traced = topology, Wiring(self._machine, topology, switch, domains)
            self._traced_for = state
            unsettled = changed or _awaits_ovn(switch)
            self._retrace_at = now + (_SETTLE_S if unsettled else _RETRACE_S)
        elif any(i.in_bond or i.type.startswith("dpdk") for i in self._switch.interfaces.values()):
            self._read_switch()  # Only it knows of these ports' failovers and packets.

        topology, wiring = self._traced
        on_dpdk = {n: i.packets for n, i in self._switch.interfaces.items() if "dpdk" in i.type}
        self._rates.update({**packets, **on_dpdk, **self._function_packets(wiring)}, now)
        return topology, Traffic(wiring, self._switch, self._rates.per_s)

    def _probed_at(self) -> int | None:
        with contextlib.suppress(OSError):
            return self._machine.probe_file.stat().st_mtime_ns
        return None

    def _read_switch(self) -> None:
        try:
            self._switch = self._machine.protected.switch()
        except Unavailable as error:
            self._switch_outage.failed(error)
        else:
            self._switch_outage.worked()

    def _with_networks(self, switch: Switch) -> Switch:
        if not switch.has_ovn:
            return switch
        try:
            self._networks = self._machine.protected.ovn_networks(switch.integration_bridge)
        except Unavailable as error:
            self.ovn_outage.failed(error)
        else:
            self.ovn_outage.worked()
        return dataclasses.replace(switch, networks=self._networks)

    def _function_packets(self, wiring: Wiring) -> dict[str, int]:
        """Return each SR-IOV port's packets. A driver that does not count them shows only 0."""
        by_parent = {}
        for parent in {pci.parent for pci in wiring.functions.values() if pci.parent}:
            with contextlib.suppress(Unavailable):
                by_parent[parent] = self._machine.netlink.function_packets(parent)
        return {
            address: count
            for address, pci in wiring.functions.items()
            if pci.parent in by_parent and pci.function is not None
            if (count := by_parent[pci.parent].get(pci.function))
        }


def _awaits_ovn(switch: Switch) -> bool:
    """Return whether a guest's port has no flows yet, as after Open vSwitch restarts."""
    ports = (i for i in switch.interfaces.values() if i.is_guest_port and (i.ofport or 0) > 0)
    return switch.has_ovn and not all(map(switch.networks_of, ports))
