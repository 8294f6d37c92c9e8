"""The forecast of a pinned guest's cells and devices, against nova-compute's real claim."""

import dataclasses
import itertools
import logging
import os
import sys
import unittest
from unittest import mock

from benchmarks import fleet
from tests.unit.nova import claims
from vnuioa_agent.model.report import provider_uuid
from vnuioa_agent.model.scheduling import nova_claim
from vnuioa_agent.model.scheduling.candidate import CandidateFactory
from vnuioa_demo.scheduler import CONF
from vnuioa_nova.cell_fit import CellFit
from vnuioa_nova.request import forecasts

PACKING = "packing_host_numa_cells_allocation_strategy"
# The number of requests that Nova must have found room for.
CASES = int(os.environ.get("VNUIOA_CLAIM_CASES", "200"))


class ClaimTest(unittest.TestCase):
    def setUp(self):
        self.addCleanup(CONF.clear_override, PACKING, "compute")
        logging.disable(logging.WARNING)
        self.addCleanup(logging.disable, logging.NOTSET)

    def claimed(self):
        """Yield each case that fits. The scheduler has the opposite strategy to the host's."""
        for seed in itertools.count():
            (host, spec), packs = claims.random_case(seed), bool(seed % 2)
            CONF.set_override(PACKING, packs, "compute")
            novas = claims.novas_claim(host, spec)
            CONF.set_override(PACKING, not packs, "compute")
            if novas:  # NUMATopologyFilter has removed the other hosts before we see them.
                yield seed, host, spec, packs, novas

    def test_it_names_what_the_claim_takes_and_no_required_guest_lands_badly(self):
        wrong, passed, badly = [], 0, []
        for seed, host, spec, packs, (cells, devices) in itertools.islice(self.claimed(), CASES):
            ours, our_devices = CellFit(spec).on(host, packs)
            if ([each.node for each in ours], sorted(our_devices)) != (cells, devices):
                wrong.append(seed)
            report = fleet.report(seed // 2, len(host.numa_topology.cells))
            candidate = CandidateFactory().of(dataclasses.replace(report, packs_cells=packs))
            (forecast,) = forecasts(spec, [host], {provider_uuid(host.uuid): candidate})
            if not forecast.shortfall:
                passed += 1
                if set(cells).isdisjoint(devices or [report.nics[0].node]):
                    badly.append(seed)
        if "VNUIOA_CLAIM_CASES" in os.environ:
            print(f"{CASES - len(wrong)} of {CASES} claims foretold {wrong[:20]}", file=sys.stderr)
        self.assertLessEqual(len(wrong), 0.005 * CASES, wrong)
        self.assertEqual([], badly)
        self.assertTrue(0.3 * CASES < passed < 0.9 * CASES, passed)

    def test_an_8_node_guest_on_16_nodes_tries_each_pair_of_cells_at_most_once(self):
        host = fleet.host_state(1, nodes=16)
        spec = fleet.request(8, 8192, {"hw:cpu_policy": "dedicated", "hw:numa_nodes": "8"})
        for usable, expected in ((16, 8), (7, 0)):
            for cell in host.numa_topology.cells[usable:]:
                cell.pinned_cpus = set(cell.pcpuset)
            with mock.patch.object(nova_claim, "_cpus_fit", wraps=nova_claim._cpus_fit) as fits:
                self.assertEqual(expected, len(CellFit(spec).on(host, None)[0]))
            self.assertLessEqual(fits.call_count, 8 * 16)
