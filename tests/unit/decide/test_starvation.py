"""When a lease is starving its guest."""

import unittest

from vnuioa_agent.decide.starvation import Contention, bearable_loss, is_starved, sibling_loss
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.record import Lease

IDLE = Contention(4, running=0, waiting=0)
FULL = Contention(4, running=4, waiting=0)


def starved(wait, *nodes, lease=(0,), starved_wait=0.1):
    return is_starved(wait, lease, dict(enumerate(nodes)), starved_wait)


class WaitTest(unittest.TestCase):
    def test_a_guest_must_wait_a_tenth_of_the_time(self):
        self.assertTrue(starved(0.1, Contention(4, 2, 0), IDLE))
        self.assertFalse(starved(0.099, Contention(4, 2, 0), IDLE))

    def test_a_hundredth_is_enough_on_a_node_that_is_95_percent_busy(self):
        self.assertTrue(starved(0.01, Contention(20, 19, 0), IDLE))
        self.assertFalse(starved(0.009, Contention(20, 19, 0), IDLE))
        self.assertFalse(starved(0.01, Contention(20, 18.9, 0), IDLE))

    def test_a_lower_limit_of_the_operators_holds_on_a_full_node_too(self):
        self.assertTrue(starved(0.005, FULL, IDLE, starved_wait=0.005))

    def test_a_wide_lease_is_full_only_if_all_its_nodes_are(self):
        self.assertTrue(starved(0.01, FULL, FULL, IDLE, lease=(0, 1)))
        self.assertFalse(starved(0.01, FULL, IDLE, IDLE, lease=(0, 1)))

    def test_the_wait_alone_decides_if_its_node_was_not_measured(self):
        self.assertTrue(starved(0.1, FULL, lease=(7,)))
        self.assertFalse(starved(0.099, IDLE, lease=(7,)))


class ElsewhereTest(unittest.TestCase):
    def test_half_an_idle_cpu_on_the_other_nodes_together_would_help(self):
        quarter_idle = Contention(4, 3.75, 4)
        self.assertTrue(starved(0.5, FULL, quarter_idle, quarter_idle))
        self.assertFalse(starved(0.5, FULL, quarter_idle, Contention(4, 3.8, 4)))

    def test_a_full_node_would_help_if_it_is_over_a_tenth_less_contended(self):
        two_for_each_cpu = Contention(10, 10, 10)
        self.assertTrue(starved(0.5, two_for_each_cpu, Contention(10, 10, 7.9)))
        self.assertFalse(starved(0.5, two_for_each_cpu, Contention(10, 10, 8)))

    def test_one_such_node_is_enough(self):
        self.assertTrue(starved(0.5, Contention(4, 4, 1), Contention(4, 4, 8), FULL))

    def test_nothing_helps_on_a_host_that_is_equally_full_everywhere(self):
        self.assertFalse(starved(0.5, FULL, FULL))

    def test_the_wait_alone_decides_on_a_full_host_whose_kernel_counts_no_queues(self):
        uncounted = Contention(4, 4, None)
        self.assertTrue(starved(0.1, uncounted, uncounted))
        self.assertFalse(starved(0.099, uncounted, uncounted))


class SiblingTest(unittest.TestCase):
    def loss(self, *running, lease=(0,)):
        nodes = {n: Contention(8, busy, None, siblings=4) for n, busy in enumerate(running)}
        return round(sibling_loss(lease, nodes, sibling_worth=0.3), 3)

    def test_threads_lose_only_what_they_would_gain_on_the_whole_host(self):
        self.assertEqual([0.35, 0.233, 0.152], [self.loss(*r) for r in ((8, 0), (6, 0), (8, 4))])
        self.assertEqual([0, 0, 0, 0], [self.loss(*r) for r in ((4, 0), (8, 8), (5, 8), (0, 0))])

    def test_a_wide_lease_pools_its_nodes_and_unmeasured_ones_lose_nothing(self):
        self.assertEqual(0, self.loss(8, 0, 0, lease=(0, 1)))
        self.assertEqual(0, self.loss())

    def test_a_lease_bears_no_more_than_it_gains_and_never_more_than_the_limit(self):
        leases = (Lease((0,), 1, Trigger.LEASE, 0, gain=gain) for gain in (0.06, 0.4, 0))
        self.assertEqual([0.06, 0.1, 0.1], [bearable_loss(lease, 0.1) for lease in leases])
