"""The PCI devices behind vDPA ports and mediated devices, such as vGPUs."""

import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from vnuioa_agent.host.files import read_optional
from vnuioa_agent.host.paths.pci import read_pci_device

_PCI_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_DISPLAY_CLASS = "0x03"


def vdpa_parents(root: Path, names: Collection[str]) -> Iterator[str]:
    """Yield the address behind each of these character devices."""
    found = root.glob("sys/bus/vdpa/devices/*/vhost-vdpa-*") if names else ()
    return _addresses(path for path in found if path.name in names)


def mdev_parents(root: Path, uuids: Iterable[str]) -> Iterator[str]:
    """Yield the address behind each of these mediated devices."""
    return _addresses(root / "sys/bus/mdev/devices" / uuid for uuid in uuids)


def vgpu_nodes(root: Path, nodes: Collection[int]) -> tuple[int, ...]:
    """Return the nodes of the GPUs that offer mediated devices."""
    parents = root.glob("sys/class/mdev_bus/*")
    gpus = (p for p in parents if (read_optional(p / "class") or "").startswith(_DISPLAY_CLASS))
    found = {read_pci_device(root, address, nodes).node for address in _addresses(gpus)}
    return tuple(sorted(n for n in found if n is not None))


def _addresses(links: Iterable[Path]) -> Iterator[str]:
    """Yield the nearest PCI device at or above each. A software device has none."""
    for link in links:
        yield from list(filter(_PCI_ADDRESS.fullmatch, link.resolve().parts))[-1:]
