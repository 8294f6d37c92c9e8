"""Our one pass over a host's cells, against Nova's own search."""

import random
import unittest
from unittest import mock

from nova import objects
from nova.pci import stats
from nova.virt import hardware

from benchmarks import fleet
from vnuioa_demo.scheduler import CONF
from vnuioa_nova import claim
from vnuioa_nova.claim import Claim

POLICIES = (
    {"hw:numa_nodes": "1"},
    {"hw:numa_nodes": "2"},
    {"hw:cpu_policy": "dedicated"},
    {"hw:cpu_policy": "dedicated", "hw:numa_nodes": "2"},
    {"hw:cpu_policy": "dedicated", "hw:emulator_threads_policy": "isolate"},
    {"hw:cpu_policy": "dedicated", "hw:cpu_thread_policy": "require"},
    {"hw:cpu_policy": "dedicated", "hw:cpu_thread_policy": "isolate"},
    {"hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": "0-1"},
    {"hw:mem_page_size": "large"},
    {"hw:mem_page_size": "any", "hw:cpu_policy": "dedicated"},
)


def random_case(seed):
    draw = random.Random(seed)
    host = fleet.host_state(seed, nodes=draw.choice((2, 4)))
    cells, pools = host.numa_topology.cells, []
    for cell in cells:
        cell.socket = cell.id // 2
        huge = objects.NUMAPagesTopology(size_kb=2048, total=draw.choice((0, 9999)), used=0)
        huge.reserved = 0
        cell.mempages = [*cell.mempages, huge]
        cell.network_metadata.physnets = {fleet.PHYSNET} if draw.random() < 0.15 else set()
        if draw.random() < 0.4:
            tags = {"physical_network": fleet.PHYSNET, "dev_type": "type-VF"}
            pool = {"vendor_id": "8086", "product_id": "154c", "count": draw.randint(1, 8)}
            pools.append(objects.PciDevicePool(numa_node=cell.id, tags=tags, **pool))
    host.pci_stats = stats.PciDeviceStats(host.numa_topology, stats=pools)
    vcpus, mib = draw.choice((4, 8, 12)), draw.choice((4096, 16384, 65536))
    spec = fleet.request(vcpus, mib, draw.choice(POLICIES), sriov=draw.random() < 0.4)
    for request in spec.pci_requests.requests:
        request.numa_policy = draw.choice((None, "required", "preferred", "socket"))
    host.limits["numa_topology"] = objects.NUMATopologyLimits(
        cpu_allocation_ratio=4, ram_allocation_ratio=1, network_metadata=spec.network_metadata
    )
    return host, spec


class ClaimTest(unittest.TestCase):
    def test_it_picks_the_cells_that_nova_does(self):
        name, fitted, differ = "packing_host_numa_cells_allocation_strategy", 0, []
        self.addCleanup(CONF.clear_override, name, "compute")
        self.enterContext(mock.patch.object(hardware, "LOG"))
        for seed in range(600):
            CONF.set_override(name, bool(seed % 2), "compute")
            host, spec = random_case(seed)
            novas = hardware.numa_fit_instance_to_host(
                host.numa_topology,
                spec.numa_topology.obj_clone(),
                {},
                host.limits["numa_topology"],
                spec.pci_requests.requests,
                host.pci_stats,
            )
            if novas:  # NUMATopologyFilter has removed the other hosts before we see them.
                fitted += 1
                if [cell.id for cell in novas.cells] != list(Claim(spec).cells(host)):
                    differ.append(spec.flavor.extra_specs.get("hw:mem_page_size"))
        self.assertGreater(fitted, 250)
        # Nova keeps the page size that it chose for a cell that then failed, and we do not.
        self.assertIn(differ, ([], ["any"], ["any", "any"]))

    def test_an_8_node_guest_on_16_nodes_tries_each_pair_of_cells_at_most_once(self):
        host = fleet.host_state(1, nodes=16)
        spec = fleet.request(8, 8192, {"hw:cpu_policy": "dedicated", "hw:numa_nodes": "8"})
        for usable, expected in ((16, 8), (7, 0)):
            for cell in host.numa_topology.cells[usable:]:
                cell.pinned_cpus = set(cell.pcpuset)
            with (
                mock.patch.object(hardware, "numa_fit_instance_to_host") as search,
                mock.patch.object(claim, "_fits", wraps=claim._fits) as fits,
            ):
                self.assertEqual(expected, len(Claim(spec).cells(host)))
            search.assert_not_called()
            self.assertLessEqual(fits.call_count, 8 * 16)
