"""A host's cells and PCI pools as nova-compute tracks them, worked out from the same sources."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from vnuioa_agent.host.cpus import NovaCpus
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.files import read_as, read_optional
from vnuioa_agent.host.paths.pci import read_pci_device
from vnuioa_agent.host.physnets import DeviceSpec, function_at
from vnuioa_agent.model.scheduling.nova_claim import HostCell, Pages
from vnuioa_agent.model.topology import Topology

_SMALL_PAGE_KIB = 4


class PoolDevice(NamedTuple):
    """A device that Nova may pass through. Any of the same `kind` would serve its guest."""

    kind: str
    node: int | None
    physical: str


def host_cells(
    root: Path, topology: Topology, nova: NovaCpus, domains: Sequence[Domain]
) -> list[HostCell]:
    """Return each node. Nova keeps the claim of a guest that is stopped, so give every domain."""
    shared = topology.cpus if nova.shared is None and not nova.dedicated else nova.shared or ()
    pinned = frozenset[int]().union(*(domain.claim.pinned_cpus for domain in domains))
    cells = []
    for n, node in topology.nodes.items():
        claimed = [cell for domain in domains for on, cell in domain.claim.cells if on == n]
        # With cpu_power_management, Nova keeps those that are free offline.
        links = root.glob(f"sys/devices/system/node/node{n}/cpu[0-9]*")
        dedicated = nova.dedicated & node.cpus.union(int(link.name[3:]) for link in links)
        used_kib: dict[int | None, int] = {}
        for cell in claimed:
            used_kib[cell.pagesize] = used_kib.get(cell.pagesize, 0) + (cell.memory_mib << 10)
        cells.append(
            HostCell(
                id=n,
                cpuset=node.cpus.intersection(shared),
                pcpuset=dedicated,
                pinned_cpus=dedicated & pinned,
                siblings=list(map(frozenset, topology.cores(dedicated))),
                cpu_usage=sum(cell.shared for cell in claimed),
                memory=node.memory_mib,
                memory_usage=sum(cell.memory_mib for cell in claimed),
                mempages=_pages(root, n, node.memory_mib << 10, used_kib),
            )
        )
    return cells


def pool_devices(
    root: Path, specs: Sequence[DeviceSpec], nodes: Iterable[int]
) -> dict[str, PoolDevice]:
    """Return the devices that `[pci] device_spec` names, by address."""
    found, known_nodes = {}, list(nodes)
    for path in root.glob("sys/bus/pci/devices/*") if specs else ():
        function = function_at(path)
        if spec := next((spec for spec in specs if spec.matches(root, function)), None):
            port = f"{spec.physnet}:{'PF' if function.physical == function.address else 'VF'}"
            kind = port if spec.physnet else f"{function.vendor}:{function.product}"
            node = read_pci_device(root, path.name, known_nodes).node
            found[path.name] = PoolDevice(kind, node, function.physical)
    return found


def cpu_flags(root: Path) -> frozenset[str]:
    """Return the features of the host's CPUs."""
    found = re.search(
        r"^(?:flags|Features)\s*:(.*)", read_optional(root / "proc/cpuinfo") or "", re.M
    )
    return frozenset(found[1].split() if found else ())


def _pages(
    root: Path, node: int, total_kib: int, used_kib: Mapping[int | None, int]
) -> list[Pages]:
    """Huge pages that others hold, such as DPDK, are taken to be reserved in nova.conf."""
    pools = []
    for path in root.glob(f"sys/devices/system/node/node{node}/hugepages/hugepages-*kB"):
        size = int(path.name.removeprefix("hugepages-").removesuffix("kB"))
        total, free = (size * (read_as(int, path / f"{n}_hugepages") or 0) for n in ("nr", "free"))
        pools.append(Pages(size, total, min(free, total - used_kib.get(size, 0))))
    small_kib = total_kib - sum(pool.total_kb for pool in pools)
    return [Pages(_SMALL_PAGE_KIB, small_kib, small_kib - used_kib.get(None, 0)), *pools]
