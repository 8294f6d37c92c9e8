"""The links that serve each physnet, by Neutron's mappings and Nova's PCI device specs."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from vnuioa_agent.host.files import read_optional
from vnuioa_agent.host.paths.pci import read_pci_device

_DEVICES = "sys/bus/pci/devices"


class _Function(NamedTuple):
    """`physical` is the address of its physical function, which may be itself."""

    address: str
    physical: str
    vendor: str
    product: str


@dataclasses.dataclass(frozen=True)
class DeviceSpec:
    """One entry of `[pci] device_spec`. An empty `physnet` is none, and other empty fields any.

    `address` has a pattern for the start of each of the domain, bus, slot and function.
    """

    physnet: str
    link: str
    vendor: str
    product: str
    address: tuple[re.Pattern[str], ...]

    def matches(self, root: Path, function: _Function) -> bool:
        """As in Nova, a physical function's name or exact address covers its virtual ones too."""
        if self.vendor not in ("", function.vendor) or self.product not in ("", function.product):
            return False
        if self.link:
            owners = (root / _DEVICES / a for a in (function.address, function.physical))
            return any((owner / "net" / self.link).exists() for owner in owners)
        if [pattern.pattern for pattern in self.address] == _parts(function.physical):
            return True
        return all(map(re.Pattern.match, self.address, _parts(function.address)))


@dataclasses.dataclass(frozen=True)
class PhysnetLinks:
    """Pairs of a physnet and a link or bridge.

    Each iteration reads sysfs again, since virtual functions can be made after the agent starts.
    """

    root: Path
    mapped: tuple[tuple[str, str], ...]
    specs: tuple[DeviceSpec, ...]

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return iter(dict.fromkeys((*self.mapped, *self._passed_through())))

    def _passed_through(self) -> Iterator[tuple[str, str]]:
        if not any(spec.physnet for spec in self.specs):
            return
        for nic in sorted(path.parent for path in self.root.glob(f"{_DEVICES}/*/net")):
            if (nic / "physfn").exists():
                continue
            try:
                yield from self._of_nic(nic)
            except FileNotFoundError:  # Its functions are being removed.
                continue

    def _of_nic(self, nic: Path) -> list[tuple[str, str]]:
        functions = [function_at(nic)]
        links = sorted(link.name for link in nic.glob("net/*"))
        if virtual := sorted(link.readlink().name for link in nic.glob("virtfn*")):
            ids = _ids(nic.parent / virtual[0])  # They are the same for all.
            functions += (_Function(address, nic.name, *ids) for address in virtual)
            # Take the link by which a guest's function is traced, and not the representors.
            links = list(filter(None, [read_pci_device(self.root, virtual[0], ()).parent]))
        physnets = set(map(self._physnet_of, functions)) - {""}
        return [(physnet, link) for physnet in sorted(physnets) for link in links]

    def _physnet_of(self, function: _Function) -> str:
        return next((s.physnet for s in self.specs if s.matches(self.root, function)), "")


def function_at(device: Path) -> _Function:
    """Describe the PCI device that has this directory."""
    physical = device / "physfn"
    address = physical.readlink().name if physical.is_symlink() else device.name
    return _Function(device.name, address, *_ids(device))


def _ids(device: Path) -> list[str]:
    texts = (read_optional(device / name) or "" for name in ("vendor", "device"))
    return [text.removeprefix("0x") for text in texts]


def _parts(address: str) -> list[str]:
    return address.replace(".", ":").split(":")
