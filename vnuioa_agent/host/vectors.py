"""Where the interrupt vectors of a PCI device are served."""

import collections
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from vnuioa_agent.host.files import read_ids, read_optional
from vnuioa_agent.model.topology import Topology

# In an Intel IOMMU's capability register.
_POSTING_BIT = 59


class Vectors(NamedTuple):
    """`cpus` has those that each vector can land on, by its number."""

    address: str
    cpus: Mapping[int, frozenset[int]]

    def away_from(self, near: frozenset[int]) -> dict[int, frozenset[int]]:
        """Return each vector that can land on other CPUs, with those."""
        return {number: cpus - near for number, cpus in self.cpus.items() if cpus - near}

    def by_node(self, topology: Topology) -> dict[int, int]:
        """Count the vectors that can land on each node."""
        nodes = (n for cpus in self.cpus.values() for n in topology.nodes_of(cpus))
        return dict(sorted(collections.Counter(nodes).items()))


def nic_vectors(root: Path, name: str) -> Vectors:
    """Read a NIC's. A virtio NIC's are listed on the PCI device above it."""
    device = (root / "sys/class/net" / name / "device").resolve()
    return _read(root, device if (device / "msi_irqs").exists() else device.parent)


def function_vectors(root: Path, address: str) -> Vectors:
    """Read those of a device that is passed through. It has none until its guest enables them.

    Nor has it any that count if the IOMMU posts them straight to a vCPU, whatever their affinity.
    """
    device = root / "sys/bus/pci/devices" / address
    return Vectors(address, {}) if _is_posted(root, device) else _read(root, device)


def _is_posted(root: Path, device: Path) -> bool:
    def is_on(module: str, parameter: str) -> bool:
        return read_optional(root / f"sys/module/{module}/parameters/{parameter}") in ("Y", "1")

    capabilities = int(read_optional(device / "iommu/intel-iommu/cap") or "0", 16)
    on_intel = bool(capabilities >> _POSTING_BIT & 1) and is_on("kvm_intel", "enable_apicv")
    return on_intel or ((device / "iommu/amd-iommu").exists() and is_on("kvm_amd", "avic"))


def _read(root: Path, device: Path) -> Vectors:
    found = {}
    for number in sorted(int(path.name) for path in device.glob("msi_irqs/*")):
        directory = root / f"proc/irq/{number}"
        cpus = read_ids(directory / "effective_affinity_list")
        if cpus is None:
            cpus = read_ids(directory / "smp_affinity_list")
        if cpus:
            found[number] = cpus
    return Vectors(device.name, found)
