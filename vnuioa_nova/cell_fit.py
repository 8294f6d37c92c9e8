"""What nova-compute's claim will give a request on a host: its cells and its PCI devices."""

from collections.abc import Collection
from typing import Any

from vnuioa_agent.model.scheduling import nova_claim
from vnuioa_nova import nova_release
from vnuioa_nova.conf import CONF
from vnuioa_nova.pci_pools import Devices, PciRequest
from vnuioa_nova.spec import field, pci_requests_of


class CellFit:
    """One request, read once for all hosts."""

    def __init__(self, spec: Any) -> None:
        topology = field(spec, "numa_topology")
        self.cells = list(map(_guest_cell, topology.cells if topology else ()))
        self._emulator_cpus = int(bool(topology and topology.emulator_threads_isolated))
        self._pci_requests = list(map(PciRequest, pci_requests_of(spec)))
        self._packs = CONF.compute.packing_host_numa_cells_allocation_strategy
        networks = field(spec, "network_metadata")
        self._physnets = field(networks, "physnets") or ()
        self._tunneled = field(networks, "tunneled")
        self.has_devices = bool(self._pci_requests)

    def device_nodes(self, host: Any, cells: Collection[int]) -> tuple[int, ...]:
        """Return the node of each PCI device that the guest gets, as far as the host knows them."""
        return _known(Devices(self._pci_requests, host).nodes(cells))

    def on(self, host: Any, packs: bool | None) -> tuple[list[nova_claim.Claimed], tuple[int, ...]]:
        """Return the cells and the devices' nodes. `packs` is the host's strategy, if known."""
        if not host.numa_topology:
            return [], ()
        nodes, limits = host.numa_topology.cells, host.limits.get("numa_topology")
        rules = nova_claim.Rules(
            self._packs if packs is None else packs,
            limits and (limits.cpu_allocation_ratio, limits.ram_allocation_ratio),
            nova_release.counts_small_pages(),
        )
        free_devices: dict[int, int] = {}
        pools_count = host.pci_stats and (self.has_devices or nova_release.avoids_pci_pools())
        for pool in host.pci_stats.pools if pools_count else ():
            free_devices[pool["numa_node"]] = free_devices.get(pool["numa_node"], 0) + pool["count"]
        devices = Devices(self._pci_requests, host) if self.has_devices else None
        networks, found = self._network_nodes(nodes), None

        def reaches_all(chosen: Collection[int]) -> bool:
            nonlocal found
            if any(near.isdisjoint(chosen) for near in networks):
                return False
            found = devices.nodes(chosen) if devices else []
            return found is not None

        nodes = nova_claim.in_novas_order(
            nodes, self.cells, rules.packs, free_devices, self.has_devices
        )
        claimed = nova_claim.claim(nodes, self.cells, self._emulator_cpus, rules, reaches_all)
        return claimed, _known(found)

    def _network_nodes(self, nodes: Any) -> list[set[int]]:
        """Return the nodes of each network that the host ties to some. Nova wants a cell on one."""
        if not (self._physnets or self._tunneled):
            return []
        known = {n.id: its for n in nodes if (its := field(n, "network_metadata")) is not None}
        wanted = [{n for n in known if name in known[n].physnets} for name in self._physnets]
        wanted.append({n for n in known if self._tunneled and known[n].tunneled})
        return list(filter(None, wanted))


def _known(nodes: list[int | None] | None) -> tuple[int, ...]:
    return tuple(n for n in nodes or () if n is not None)


def _guest_cell(cell: Any) -> nova_claim.GuestCell:
    return nova_claim.GuestCell(
        shared=len(cell.cpuset),
        dedicated=len(field(cell, "pcpuset") or ()),
        memory_mib=cell.memory,
        policy=field(cell, "cpu_policy") or "shared",
        pagesize=field(cell, "pagesize"),
        thread_policy=field(cell, "cpu_thread_policy"),
    )
