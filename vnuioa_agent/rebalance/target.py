"""The score that a guest would get on another host, after the arrivals planned so far."""

import collections
import itertools
from collections.abc import Iterator, Sequence

from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.scheduling import nova_claim
from vnuioa_agent.model.scheduling.candidate import Candidate
from vnuioa_agent.model.scheduling.forecast import Newcomer, forecaster
from vnuioa_agent.rebalance.offer_format import VGPU, HostOffer, Needs


class Target:
    """Migrations may run in any order, so none counts on the room that another leaves behind.

    The agent chooses a floating guest's node, so every arrival is taken to use the same one.
    """

    def __init__(self, candidate: Candidate, offer: HostOffer) -> None:
        self._candidate, self._offer, self._cells = candidate, offer, offer.cells
        self._devices = {kind: collections.Counter(free) for kind, free in offer.devices.items()}

    def score(self, needs: Needs, cpu_demand: float) -> float | None:
        """Return None unless the guest would get the best that this host's hardware has."""
        claimed = self._cells_for(needs)
        if needs.cells and not (claimed and self._has_cpu_room(claimed, cpu_demand / needs.vcpus)):
            return None
        scores = []
        for device_nodes in self._device_nodes(needs, claimed):
            guest = Newcomer(
                needs.vcpus,
                cpu_demand,
                needs.memory_mib,
                needs.io_intensive,
                frozenset(needs.physnets),
                device_nodes,
            )
            made, host = (
                forecaster(self._candidate.shape, guest),
                self._candidate,
            )
            if claimed:
                forecast = made.pinned(nova_claim.vcpus_by_node(claimed), host.free_share(claimed))
            else:
                forecast = made.floating(host, 0)
            if forecast.shortfall or forecast.weight is None:
                return None
            scores.append(forecast.weight)
        return min(scores, default=None)

    def take(self, needs: Needs, cpu_demand: float) -> None:
        """Count a guest that is to arrive."""
        claimed, host = self._cells_for(needs), self._candidate
        self._cells = [_with(node, claimed, needs.emulator_cpus) for node in self._cells]
        for kind in set(needs.devices) - {VGPU}:
            # Nova chooses among the nodes, so each of them may have that many fewer.
            taken = collections.Counter(
                dict.fromkeys(self._devices[kind], needs.devices.count(kind))
            )
            self._devices[kind] -= taken
        nodes = host.shape.nodes
        cpus = dict.fromkeys(nodes, 0.0 if claimed else cpu_demand)
        mib = dict.fromkeys(nodes, 0 if claimed else needs.memory_mib)
        for node, cell, huge_pages in claimed:
            cpus[node] = cpu_demand * cell.shared / needs.vcpus
            mib[node] = 0 if huge_pages else cell.memory_mib
        used = [*(cpus[n] for n in nodes), *(mib[n] for n in nodes)]
        capacity = sum(node.capacity for node in nodes.values()) or 1
        self._candidate = host._replace(
            spare=tuple(max(0, a - b) for a, b in zip(host.spare, used, strict=True)),
            free_mib=tuple(max(0, a - mib[n]) for a, n in zip(host.free_mib, nodes, strict=True)),
            load=host.load + (sum(cpus.values()) if claimed else cpu_demand) / capacity,
        )

    def _cells_for(self, needs: Needs) -> list[nova_claim.Claimed]:
        """Return nothing unless every release of Nova would claim the same cells.

        Nova may also insist on a cell beside a device or a NIC. If one of these is, they hold.
        """
        if not needs.cells:
            return []
        packs, wants_devices = bool(self._candidate.packs), bool(set(needs.devices) - {VGPU})
        pools = (free for kind, free in self._devices.items() if kind != VGPU)
        free = sum(pools, collections.Counter[int]())
        has_huge_pages = any(pages.total_kb for node in self._cells for pages in node.mempages[1:])
        first, *others = (
            nova_claim.claim(
                nova_claim.in_novas_order(self._cells, needs.cells, packs, devices, wants_devices),
                needs.cells,
                needs.emulator_cpus,
                nova_claim.Rules(packs, self._offer.ratios, counts_small_pages),
                lambda chosen: True,
            )
            for devices in ([free, {}] if free and not wants_devices else [free])
            for counts_small_pages in ([True, False] if has_huge_pages else [True])
        )
        return first if all(other == first for other in others) else []

    def _has_cpu_room(self, claimed: Sequence[nova_claim.Claimed], per_vcpu: float) -> bool:
        spare = dict(zip(self._candidate.shape.nodes, self._candidate.spare, strict=False))
        return all(cell.shared * per_vcpu <= spare.get(node, 0) for node, cell, _ in claimed)

    def _device_nodes(self, needs: Needs, claimed: Sequence[nova_claim.Claimed]) -> Iterator[Nodes]:
        """Yield each set of nodes that Nova might take the guest's devices from."""
        choices = []
        for kind, count in collections.Counter(needs.devices).items():
            free = self._devices.get(kind, collections.Counter())
            local = [n for n, _, _ in claimed if free[n] >= count and kind != VGPU]
            choices.append(local or (list(free) if kind == VGPU or free.total() >= count else []))
        return itertools.product(*choices)


def _with(
    node: nova_claim.HostCell, claimed: Sequence[nova_claim.Claimed], emulator_cpus: int
) -> nova_claim.HostCell:
    """Return a node as Nova will track it once it has made this claim."""
    for number, (on, cell, _) in enumerate(claimed):
        if on == node.id:
            free = [cpu for core in node.siblings for cpu in core if cpu not in node.pinned_cpus]
            size = cell.pagesize or min(pages.size_kb for pages in node.mempages)
            return node._replace(
                pinned_cpus=node.pinned_cpus.union(
                    free[: cell.dedicated + (0 if number else emulator_cpus)]
                ),
                cpu_usage=node.cpu_usage + cell.shared,
                memory_usage=node.memory_usage + cell.memory_mib,
                mempages=[
                    pages._replace(free_kb=pages.free_kb - (cell.memory_mib << 10))
                    if pages.size_kb == size
                    else pages
                    for pages in node.mempages
                ],
            )
    return node
