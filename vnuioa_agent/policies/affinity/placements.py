"""Where each guest could go, and how it would score there, before any node's room is considered."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from vnuioa_agent.model import fit
from vnuioa_agent.model.affinity import ByNode, blend, closeness, shares
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Snapshot
from vnuioa_agent.policies.guest import Guest

# The nodes for the vCPUs, the nodes that pages are copied to, the score, A_m, and the MiB copied.
Placement: TypeAlias = tuple[Nodes, Nodes, float, float, float]
_Shares: TypeAlias = tuple[tuple[int, float], ...]

# On a host with more nodes, wide sets grow from each node rather than from each pair.
MAX_NODES_TO_PAIR = 16


class Placements:
    """Lists placements on one host, and keeps what its guests have in common."""

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        self._nodes, self._latency = snapshot.nodes, snapshot.latency
        self._limits = settings.fill_limit, fit.cpu_worth(snapshot.nodes)
        self._usable = sorted(n for n, node in snapshot.nodes.items() if node.cpus)
        self._cpu_sets = functools.cache(self._find_cpu_sets)
        self._near_memory = functools.cache(self._closeness_to)
        self._near_devices = functools.cache(self._closeness_from)

    def cpu_sets(self, guest: Guest) -> Sequence[Nodes]:
        """Rule 5: return the smallest sets of nodes that a guest may run on."""
        instance = guest.instance
        needed = fit.cpus_needed(instance.vcpus, instance.cpu_demand, *self._limits)
        sets = self._cpu_sets(math.ceil(needed))
        return list(filter(guest.may_run_on, sets)) if guest.pages_fixed else sets

    def most_promising(self, guest: Guest, sets: Sequence[Nodes]) -> list[Nodes]:
        """Order sets of nodes by nearness to the guest's NIC, if it counts, and to its memory."""
        to_memory = self._near_memory(_key(guest.instance.used_memory))
        to_nic = self._near_devices(_key(guest.instance.device_share))
        pull = {n: 4 * guest.nic_weight * to_nic[n] + to_memory[n] for n in self._usable}
        return sorted(sets, key=lambda nodes: -sum(map(pull.__getitem__, nodes)))

    def nearest_its_memory(self, guest: Guest, sets: Sequence[Nodes]) -> Nodes:
        """Return the set of nodes that a guest can go to with the least copying."""
        to_memory = self._near_memory(_key(guest.instance.used_memory))
        return max(sets, key=lambda nodes: max(map(to_memory.__getitem__, nodes)))

    def of(self, guest: Guest, sets: Sequence[Nodes]) -> Iterator[Placement]:
        """Yield a guest's placements on some sets of nodes: its vCPUs alone, and with its pages.

        Nearly every place is one node that has memory. Those are scored from tables, as working
        out a whole outcome for each would take most of a plan's time.
        """
        instance, now = guest.instance, guest.stay.locality
        total_mib = sum(instance.resident_mib.values())
        to_memory = self._near_memory(_key(instance.used_memory))
        to_nic = self._near_devices(_key(instance.device_share))
        weight, a_b = (0.0, 0.0) if now.a_b is None else (guest.nic_weight, now.a_b)
        for nodes in sets:
            n = nodes[0]
            if len(nodes) > 1 or not total_mib or not self._nodes[n].memory_mib:
                yield from self._projected(guest, nodes)
                continue
            yield nodes, (), blend(to_memory[n], to_nic[n], a_b, weight), to_memory[n], 0.0
            copied_mib = total_mib - instance.resident_mib.get(n, 0)
            if copied_mib > 0 and not guest.pages_fixed:
                yield nodes, nodes, blend(1.0, to_nic[n], to_nic[n], weight), 1.0, copied_mib

    def _projected(self, guest: Guest, nodes: Nodes) -> Iterator[Placement]:
        copies = [] if guest.pages_fixed else fit.memory_sets(self._nodes, self._latency, nodes)
        if guest.snapshot.numa_balancing and any(self._nodes[n].memory_mib for n in nodes):
            # The kernel would spread pages that were gathered on one of the nodes out again.
            copies = copies[:1]
        for memory_nodes in [(), *copies]:
            outcome = guest.moved(nodes, memory_nodes)
            if outcome.memory_nodes == memory_nodes:
                after = outcome.locality
                yield nodes, memory_nodes, after.score, after.a_m, outcome.copied_mib

    def _find_cpu_sets(self, needed: int) -> list[Nodes]:
        singles: list[Nodes] = [(n,) for n in self._usable if self._nodes[n].cpus >= needed]
        if singles:
            return singles
        found = {self._trimmed(grown, needed) for grown in fit.smallest_sets(self._growths, needed)}
        return sorted(nodes for nodes in found if len(nodes) == min(map(len, found)))

    def _trimmed(self, grown: Nodes, needed: int) -> Nodes:
        """Drop the small nodes that a larger one, added later, has made needless."""
        kept = sorted(grown, key=lambda n: -self._nodes[n].cpus)
        while sum(self._nodes[n].cpus for n in kept[:-1]) >= needed:
            kept.pop()
        return tuple(sorted(kept))

    @functools.cached_property
    def _growths(self) -> list[fit.Growth]:
        size = 2 if len(self._usable) <= MAX_NODES_TO_PAIR else 1
        seeds = itertools.combinations(self._usable, size)
        return [list(fit.growth(self._nodes, self._latency, seed)) for seed in seeds]

    def _closeness_to(self, targets: _Shares) -> Mapping[int, float]:
        return {n: closeness(self._latency, {n: 1.0}, dict(targets)) for n in self._usable}

    def _closeness_from(self, sources: _Shares) -> Mapping[int, float]:
        return {n: closeness(self._latency, dict(sources), {n: 1.0}) for n in self._usable}


def _key(amounts: ByNode) -> _Shares:
    return tuple(shares(amounts).items())
