"""What the CPUs' counters say of a lease."""

import unittest

from vnuioa_agent.decide.harm import Contention, Crowd, crowd_of


def crowd(here, there, siblings=0):
    return crowd_of(
        (0,), {0: Contention(8, *here, siblings), 1: Contention(8, *there, siblings)}, 0.25
    )


class CrowdTest(unittest.TestCase):
    def test_on_a_saturated_host_only_what_leases_want_beyond_their_cpus_is_curable(self):
        for there, wanted, curable in ((7.5, 6, 1), (7.6, 6, 0), (8, 9, 0.25), (8, 13, 1)):
            self.assertEqual(curable, crowd((8, 4), (there, 0)).curable(wanted, 4))

    def test_threads_are_slowed_as_far_as_they_share_more_cores_than_on_the_whole_host(self):
        for here, there, slowed in ((4, 0, 0), (8, 0, 0.375), (8, 8, 0), (4, 8, 0)):
            self.assertAlmostEqual(slowed, crowd((here, 0), (there, 0), siblings=4).slowed)

    def test_guests_are_read_if_their_cpus_are_nearly_full_wait_share_cores_or_give_no_figure(self):
        for found, expected in (
            (crowd((7.1, 0.035), (0, 0)), False),
            (crowd((7.2, 0), (0, 0)), True),
            (crowd((4, 0.021), (0, 0)), True),
            (crowd((5, 0), (0, 0), siblings=4), True),
            (crowd((1, None), (0, None)), True),
            (crowd_of((0,), {}, 1), True),
        ):
            self.assertEqual(expected, found.may_cost(0.005), found)

    def test_a_wide_lease_pools_its_nodes(self):
        parts = {0: Contention(4, 4, 1), 1: Contention(4, 2, 0.5), 2: Contention(4, 0, 0)}
        self.assertEqual(Crowd(False, 6, 1.5, 0, False), crowd_of((0, 1), parts, 1))
