"""A generated cloud: what Nova's scheduler knows of each host, and each agent's report."""

import random
import time
import uuid
from collections.abc import Mapping
from typing import Any

from nova import objects
from nova.pci import stats
from nova.scheduler import host_manager
from nova.virt import hardware
from oslo_utils import timeutils

from vnuioa_agent.model.report import GuestSummary, Report, ReportedNic, physnet_key
from vnuioa_agent.model.snapshot import NodeState
from vnuioa_demo.scheduler import request_spec

CORES, MIB_PER_NODE, PHYSNET = 16, 131072, "physnet1"
_PAGES_PER_MIB = 256


def compute_uuid(number: int) -> str:
    """Return the UUID of a host's compute node."""
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, f"host-{number}"))


def report(number: int, nodes: int = 2) -> Report:
    """Return a host's report. As from a probe, no two hosts have quite the same latencies."""
    draw, ids = random.Random(number), range(nodes)
    return Report(
        timestamp=int(time.time()),
        enforcing=True,
        nodes={
            n: NodeState(CORES, draw.uniform(0.1, 0.85), MIB_PER_NODE, draw.uniform(4e3, 1e5))
            for n in ids
        },
        latency={
            i: {j: (88 if i == j else 140) * draw.uniform(0.98, 1.02) for j in ids} for i in ids
        },
        nics=(ReportedNic(number % nodes, physnet_key(PHYSNET)),),
        vcpus=40,
        guests=GuestSummary(0.95, 0.8, 0.8, 0.6),
    )


def host_state(number: int, nodes: int = 2, sriov: bool = False) -> Any:
    """Return a part-full host, in one aggregate. Each node has shared and dedicated CPUs."""
    draw = random.Random(number)
    state = host_manager.HostState(f"host-{number}", f"host-{number}", compute_uuid(-1))
    state.uuid = compute_uuid(number)
    state.service = {"disabled": False, "forced_down": False, "last_seen_up": timeutils.utcnow()}
    state.aggregates = [objects.Aggregate(metadata={"availability_zone": "zone"})]
    state.vcpus_total = 2 * CORES * nodes
    # One host in five has a guest that its report does not cover yet.
    state.vcpus_used = 40 + 4 * (number % 5 == 0)
    state.total_usable_ram_mb = MIB_PER_NODE * nodes
    state.free_ram_mb = draw.randrange(state.total_usable_ram_mb // 2, state.total_usable_ram_mb)
    state.free_disk_mb = draw.randrange(10**5, 10**6)
    state.cpu_allocation_ratio, state.ram_allocation_ratio = 4.0, 1.0
    state.hypervisor_version, state.supported_instances = 10_000_000, [["x86_64", "kvm", "hvm"]]
    state.numa_topology = objects.NUMATopology(cells=[_cell(n, draw) for n in range(nodes)])
    state.allocation_candidates = [{"mappings": {}}]
    pools = [
        objects.PciDevicePool(
            vendor_id="8086",
            product_id="154c",
            numa_node=number % nodes,
            count=8,
            tags={"physical_network": PHYSNET, "dev_type": "type-VF"},
        )
    ]
    state.pci_stats = stats.PciDeviceStats(state.numa_topology, stats=pools if sriov else None)
    return state


def _cell(n: int, draw: random.Random) -> Any:
    first, used_mib = 2 * CORES * n, draw.randrange(MIB_PER_NODE)
    dedicated = range(first + CORES, first + 2 * CORES)
    pages = objects.NUMAPagesTopology(
        size_kb=4, total=MIB_PER_NODE * _PAGES_PER_MIB, used=used_mib * _PAGES_PER_MIB, reserved=0
    )
    return objects.NUMACell(
        id=n,
        socket=n,
        cpuset=set(range(first, first + CORES)),
        pcpuset=set(dedicated),
        pinned_cpus=set(dedicated[: draw.randrange(CORES)]),
        siblings=[{cpu, cpu + 1} for cpu in range(first, first + 2 * CORES, 2)],
        memory=MIB_PER_NODE,
        memory_usage=used_mib,
        cpu_usage=draw.randrange(4 * CORES),
        mempages=[pages],
        network_metadata=objects.NetworkMetadata(physnets=set(), tunneled=False),
    )


def request(vcpus: int, mib: int, extra_specs: Mapping[str, str], sriov: bool = False) -> Any:
    """Return the RequestSpec for a boot with one port, as Nova's API makes it."""
    spec = request_spec(vcpus, mib, extra_specs)
    spec.numa_topology = hardware.numa_get_constraints(spec.flavor, spec.image)
    spec.network_metadata = objects.NetworkMetadata(physnets={PHYSNET}, tunneled=False)
    port = objects.InstancePCIRequest(
        count=1,
        spec=[{"physical_network": PHYSNET}],
        alias_name=None,
        request_id=compute_uuid(-2),
        numa_policy=None,
    )
    spec.pci_requests = objects.InstancePCIRequests(requests=[port] if sriov else [])
    return spec
