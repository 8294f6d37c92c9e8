"""Where releases of Nova claim differently.

Such changes get backported, so a version number does not tell. Instead, each worker lets Nova's own
claim choose once on a made-up host. Compute hosts are taken to run the scheduler's release.
"""

import functools
import types
from typing import Any

from nova import exception, objects
from nova.compute import claims
from nova.pci import stats

_NO_UUID = "00000000-0000-0000-0000-000000000000"


@functools.cache
def counts_small_pages() -> bool:
    """Return whether dedicated CPUs need free small pages, and not just free memory."""
    return _node_claimed([_node(0, free_pages=0)], pools=[]) is None


@functools.cache
def avoids_pci_pools() -> bool:
    """Return whether a guest that asks for no PCI device is kept off the nodes that have some."""
    pool = objects.PciDevicePool(vendor_id="0", product_id="0", numa_node=0, count=1, tags={})
    return _node_claimed([_node(0), _node(1)], [pool]) == 1


def _node(number: int, free_pages: int = 256) -> Any:
    pages = objects.NUMAPagesTopology(size_kb=4, total=256, used=256 - free_pages, reserved=0)
    return objects.NUMACell(
        id=number,
        cpuset=set(),
        pcpuset={number},
        pinned_cpus=set(),
        siblings=[{number}],
        cpu_usage=0,
        memory=2,
        memory_usage=1,
        mempages=[pages],
    )


def _node_claimed(nodes: list[Any], pools: list[Any]) -> int | None:
    """Claim one dedicated CPU and 1 MiB. This touches no database, and no real host's state."""
    host = objects.NUMATopology(cells=nodes)
    cell = objects.InstanceNUMACell(
        id=0, cpuset=set(), pcpuset={0}, memory=1, cpu_policy="dedicated"
    )
    instance = objects.Instance(
        uuid=_NO_UUID,
        flavor=objects.Flavor(vcpus=1, memory_mb=1, root_gb=0, ephemeral_gb=0),
        numa_topology=objects.InstanceNUMATopology(cells=[cell]),
    )
    pci_tracker = types.SimpleNamespace(stats=stats.PciDeviceStats(host, stats=pools))
    try:
        claim = claims.Claim(
            None,
            instance,
            "made-up-by-vnuioa",
            types.SimpleNamespace(pci_tracker=pci_tracker),
            objects.ComputeNode(numa_topology=host._to_json()),
            objects.InstancePCIRequests(requests=[]),
        )
    except exception.ComputeResourcesUnavailable:
        return None
    return int(claim.claimed_numa_topology.cells[0].id)
