"""The probe of the latency between cores."""

import os
import unittest
from unittest import mock

from tests import support
from vnuioa_agent.cli.doctor.caches import describe_caches
from vnuioa_agent.host.latency import core_probe, store
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.model.errors import Error
from vnuioa_demo.host import Hardware, SimulatedHost


class CoreProbeTest(support.TestCase):
    def setUp(self):
        super().setUp()
        SimulatedHost(self.directory, "host", Hardware(threads_per_core=2, cpus_per_cache=8))
        self.machine = Machine(self.directory)
        self.topology = self.machine.topology()

    def test_it_takes_two_whole_cores_at_each_distance_from_the_cpus_that_it_may_use(self):
        expected = {"same_cache": (30, 28), "other_cache": (30, 22), "other_node": (30, 14)}
        self.assertEqual(expected, core_probe.pairs(self.topology, self.topology.cpus))
        self.assertEqual(
            {"other_cache": (9, 0)}, core_probe.pairs(self.topology, frozenset({0, 1, 9}))
        )

    @unittest.skipIf(len(os.sched_getaffinity(0)) < 2, "it needs two CPUs")
    def test_a_real_probe_of_this_machine_gives_a_time(self):
        self.assertGreater(core_probe.between(*sorted(os.sched_getaffinity(0))[:2]), 0)

    def test_two_passes_must_agree(self):
        with mock.patch.object(core_probe, "between", side_effect=(20, 24, 20, 30)):
            self.assertEqual({"same_cache": 22}, core_probe.probe(self.topology, frozenset({0, 2})))
            with self.assertRaisesRegex(Error, "within a cache was noisy, from 20 to 30 ns"):
                core_probe.probe(self.topology, frozenset({0, 2}))

    def test_doctor_shows_the_saved_result(self):
        latency = {0: {0: 90, 1: 140}, 1: {0: 140, 1: 90}}
        cores = {"same_cache": 23, "other_cache": 107}
        store.save(self.machine.probe_file, self.topology, latency, cores)
        self.assertEqual(
            "32 threads on 16 cores; 4 caches, which guests with vnuioa:cache=one may lease; "
            "a cache line takes 23 ns within a cache, 107 ns between the caches of a node",
            describe_caches(self.machine, cache_leases=False),
        )
