"""The node of a DPDK port on Open vSwitch, from the device that its `dpdk-devargs` name."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from vnuioa_agent.host.files import read
from vnuioa_agent.host.paths.ovsdb import Interface
from vnuioa_agent.host.paths.pci import read_pci_device
from vnuioa_agent.model.topology import Topology

_PCI_ADDRESS = re.compile(r"\b(?:([0-9a-f]{4,}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])\b")
_MAC = re.compile(r"\bclass=eth,mac=([0-9a-f:]{17})")
_LINK = re.compile(r"\biface=([^,]+)")


def dpdk_port_node(root: Path, topology: Topology, port: Interface) -> int | None:
    """Go by sysfs, and by the switch's own word only for a device that sysfs does not show.

    DPDK may say node 0 where the firmware names none, and a virtual device's node is not its NIC's.
    """
    nodes = set(_named_nodes(root, topology, port.options.get("dpdk-devargs", "")))
    if not nodes:
        only = len(topology.nodes) == 1
        nodes = {n for n in topology.nodes if only or str(n) == port.status.get("numa_id")}
    return nodes.pop() if len(nodes) == 1 else None


def _named_nodes(root: Path, topology: Topology, devargs: str) -> Iterator[int | None]:
    """Yield the node of each device that is named by PCI address, by MAC address or as a link."""
    for domain, rest in _PCI_ADDRESS.findall(devargs.lower()):
        address = f"{domain or '0000'}:{rest}"
        if (root / "sys/bus/pci/devices" / address).exists():
            yield read_pci_device(root, address, topology.nodes).node
    if mac := _MAC.search(devargs.lower()):
        for name, node in topology.nics.items():
            with contextlib.suppress(OSError):
                if read(root / "sys/class/net" / name / "address") == mac[1]:
                    yield node
    yield from (topology.nics.get(name) for name in _LINK.findall(devargs))
