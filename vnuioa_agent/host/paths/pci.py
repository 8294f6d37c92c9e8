"""PCI devices that a guest or DPDK has taken from the kernel."""

import dataclasses
from collections.abc import Collection
from pathlib import Path

from vnuioa_agent.host.files import read_optional
from vnuioa_agent.host.paths.links import Links
from vnuioa_agent.host.paths.switchdev import is_representor
from vnuioa_agent.host.topology import device_node

_NETWORK_CLASS = "0x02"
# Storage and network controllers, and the serial buses Fibre Channel and InfiniBand.
_IO_CLASSES = ("0x01", _NETWORK_CLASS, "0x0c04", "0x0c06")


@dataclasses.dataclass(frozen=True)
class PciDevice:
    """For an SR-IOV function, `parent` is the link of its NIC and `function` its number there."""

    address: str
    node: int | None
    does_io: bool
    parent: str | None = None
    function: int | None = None
    is_nic: bool = False


def read_pci_device(root: Path, address: str, nodes: Collection[int]) -> PciDevice:
    """Describe the device at an address such as 0000:81:00.1."""
    directory = root / "sys/bus/pci/devices" / address
    pci_class = read_optional(directory / "class") or ""
    does_io, is_nic = pci_class.startswith(_IO_CLASSES), pci_class.startswith(_NETWORK_CLASS)
    node = device_node(directory, nodes)
    physical = directory / "physfn"
    if not physical.exists():
        return PciDevice(address, node, does_io, is_nic=is_nic)
    numbers = {link.readlink().name: link.name for link in physical.glob("virtfn*")}
    return PciDevice(
        address=address,
        node=device_node(physical, nodes) if node is None else node,
        does_io=does_io,
        is_nic=is_nic,
        parent=_uplink(root, physical),
        function=int(numbers[address].removeprefix("virtfn")) if address in numbers else None,
    )


def _uplink(root: Path, physical: Path) -> str | None:
    """Some cards have two ports on one address, so prefer one that is in use."""
    names = sorted(link.name for link in physical.glob("net/*") if not is_representor(link))
    return next(filter(Links(root).carries_traffic, names), min(names, default=None))
