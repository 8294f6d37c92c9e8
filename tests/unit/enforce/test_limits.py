"""The CPUs that a guest is confined to."""

import unittest

from tests.hosts import matrix
from vnuioa_agent.enforce.limits import HostLimits
from vnuioa_agent.host.domain import parse_domain
from vnuioa_agent.model.errors import Refused
from vnuioa_agent.model.topology import Cache, Node, Topology
from vnuioa_demo.guest import nova_xml
from vnuioa_demo.host import TWO_SOCKETS

NODES = {0: Node(frozenset({0, 1, 2, 3}), 4096, {}), 1: Node(frozenset({4, 5, 6, 7}), 4096, {})}
CACHES = tuple(Cache(cpu // 4, frozenset({cpu, cpu + 1}), 32) for cpu in (0, 2, 4, 6))
TOPOLOGY = Topology(NODES, {}, matrix(TWO_SOCKETS), "firmware", caches=CACHES)
# Floating guests may use every CPU but the first.
LIMITS = HostLimits(TOPOLOGY, frozenset(range(1, 8)), {})


def domain(vcpus=2, cpuset=None):
    xml = nova_xml("guest", vcpus, 128, {})
    return parse_domain(xml.replace("<vcpu>", f'<vcpu cpuset="{cpuset}">') if cpuset else xml)


class LimitsTest(unittest.TestCase):
    def assert_refused(self, guest, nodes, where, caches=()):
        with self.assertRaises(Refused) as caught:
            LIMITS.cpus_for(guest, nodes, caches)
        self.assertEqual(f"its own cpuset has too few CPUs on {where}", str(caught.exception))

    def test_a_guest_gets_the_shared_cpus_of_its_nodes(self):
        self.assertEqual([1, 2, 3], LIMITS.cpus_for(domain(), (0,)))
        self.assertEqual([1, 2, 3, 4, 5, 6, 7], LIMITS.cpus_for(domain(), (0, 1)))

    def test_it_stays_within_its_own_cpuset(self):
        self.assertEqual([1, 2, 5], LIMITS.cpus_for(domain(cpuset="0-2,5"), (0, 1)))

    def test_it_needs_a_cpu_for_each_vcpu(self):
        self.assertEqual([1, 2, 3], LIMITS.cpus_for(domain(vcpus=3), (0,)))
        self.assert_refused(domain(vcpus=4), (0,), "node 0")

    def test_it_needs_a_cpu_on_each_node(self):
        self.assert_refused(domain(cpuset="4-7"), (0, 1), "nodes 0, 1")

    def test_a_node_that_has_gone_offline_has_no_cpus(self):
        self.assertEqual({1, 2, 3}, LIMITS.usable_cpus(domain(), (0, 7)))

    def test_a_lease_on_caches_gets_only_their_shared_cpus(self):
        self.assertEqual([2, 3], LIMITS.cpus_for(domain(), (0,), (2,)))
        self.assertEqual([1, 2, 3], LIMITS.cpus_for(domain(), (0,), (0, 2)))

    def test_a_cache_that_is_too_small_elsewhere_or_gone_is_refused(self):
        for cache in (0, 4, 9):
            self.assert_refused(domain(), (0,), "node 0", (cache,))
