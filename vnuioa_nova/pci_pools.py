"""Which PCI devices nova-compute's claim gives a request."""

import collections
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from nova.pci import utils as pci_utils
from oslo_utils import strutils

from vnuioa_nova.spec import field

_MATCHED_BY_PLACEMENT = ("resource_class", "traits", "rp_uuids")
# A pool of one of these types serves only a request that names it.
_ONLY_IF_NAMED = ("type-PF", "vdpa")


class PciRequest:
    """One SR-IOV port or flavor alias, read once for all hosts."""

    def __init__(self, request: Any) -> None:
        self.count: int = request.count
        self.policy: str = field(request, "numa_policy") or "legacy"
        # Placement chooses the devices of an alias alone.
        self.group_prefix = field(request, "alias_name") and field(request, "request_id")
        self._specs = [
            {key: value for key, value in spec.items() if key not in _MATCHED_BY_PLACEMENT}
            for spec in request.spec
        ]
        self._refused_types = set(_ONLY_IF_NAMED) - {spec.get("dev_type") for spec in self._specs}
        self._remote = any(map(_is_remote, self._specs))

    def matches(self, pool: Mapping[str, Any]) -> bool:
        """Return whether a pool has the properties that the request names."""
        return bool(pci_utils.pci_device_prop_match(pool, self._specs))

    def may_use(self, pool: Mapping[str, Any]) -> bool:
        """Return false for a pool of a special kind that the request does not name."""
        return pool.get("dev_type") not in self._refused_types and (
            self._remote or not _is_remote(pool)
        )


class _Offer(NamedTuple):
    """Pools are named by index. `most` has the devices that may come from each usable one."""

    request: PciRequest
    matching: list[int]
    most: dict[int, int]


class Devices:
    """The pools that one host offers to a guest's requests."""

    def __init__(self, requests: Sequence[PciRequest], host: Any) -> None:
        self._host = host
        self._pools = host.pci_stats.pools if host.pci_stats else []
        self._offers = list(map(self._offer, requests))

    def nodes(self, cells: Collection[int]) -> list[int | None] | None:
        """Return the node of each device that a guest on these cells gets, or None if any lacks."""
        left, nodes = [pool["count"] for pool in self._pools], []
        for request, matching, most in self._offers:
            pools = [i for i in self._near(request, matching, left, cells) if i in most]
            if sum(left[i] for i in pools) < request.count:
                return None
            wanted = request.count
            for i in pools:
                taken = min(wanted, left[i], most[i])
                left[i], wanted = left[i] - taken, wanted - taken
                nodes += [self._pools[i].get("numa_node")] * taken
        return nodes

    def _offer(self, request: PciRequest) -> _Offer:
        pools, providers = self._pools, self._providers(request)
        matching = [i for i, pool in enumerate(pools) if request.matches(pool)]
        most = {
            i: providers[pools[i].get("rp_uuid")] if providers else request.count
            for i in matching
            if request.may_use(pools[i])
        }
        return _Offer(request, matching, {i: count for i, count in most.items() if count})

    def _providers(self, request: PciRequest) -> collections.Counter[str | None] | None:
        """Count the request's devices on each provider, in the candidate that Nova will claim."""
        if not (request.group_prefix and self._host.allocation_candidates):
            return None
        groups = self._host.allocation_candidates[0].get("mappings", {}).items()
        return collections.Counter(
            uuids[0] for group, uuids in groups if group.startswith(request.group_prefix)
        )

    def _near(
        self, request: PciRequest, pools: list[int], left: Sequence[int], cells: Collection[int]
    ) -> list[int]:
        """Apply the affinity policy, which looks further only while it has too few devices."""

        def on(nodes: Collection[int | None]) -> list[int]:
            return [i for i in pools if self._pools[i].get("numa_node") in nodes]

        def suffice(found: list[int]) -> bool:
            return sum(left[i] for i in found) >= request.count

        if not cells:
            return pools
        if suffice(local := on(cells)) or request.policy == "required":
            return local
        if request.policy == "socket":
            sockets = {node.id: field(node, "socket") for node in self._host.numa_topology.cells}
            ours = set() if None in sockets.values() else {sockets[n] for n in cells}
            return on([n for n in sockets if sockets[n] in ours])
        if suffice(near := on([*cells, None])) or request.policy == "legacy":
            return near
        return near + [i for i in pools if i not in near]


def _is_remote(tags: Mapping[str, Any]) -> bool:
    return "remote_managed" in tags and bool(strutils.bool_from_string(tags["remote_managed"]))
