"""A guest's use of CPUs in each second."""

import unittest

from vnuioa_agent.sampler.bursts import BurstMeter


def seconds_of(*readings, work_share=1):
    """Each reading is a time and the CPU time then, which is an error if the guest has ended."""

    def read():
        if isinstance(cpu_s, Exception):
            raise cpu_s
        return cpu_s

    meter = BurstMeter(read)
    meter.work_share = work_share
    for now, cpu_s in readings:  # noqa: B007
        seconds = meter.measure(now)
    return list(seconds)


class BurstTest(unittest.TestCase):
    def test_the_first_reading_gives_none_and_each_later_one_its_seconds(self):
        self.assertEqual([], seconds_of((5, 100)))
        self.assertEqual([4, 0, 0.5, 0.5], seconds_of((5, 100), (6, 104), (7, 104), (9, 105)))

    def test_a_reading_that_comes_early_counts_in_the_next(self):
        self.assertEqual([3], seconds_of((0, 0), (0.25, 2), (1, 3)))

    def test_halt_polling_is_left_out(self):
        self.assertEqual([1], seconds_of((0, 0), (1, 4), work_share=0.25))

    def test_only_two_minutes_are_kept(self):
        self.assertEqual(
            [1] * 119 + [2], seconds_of((0, 0), (1, 9), (10**9, 10**9 + 8), (10**9 + 1, 10**9 + 10))
        )

    def test_a_guest_that_has_ended_has_none(self):
        self.assertEqual([], seconds_of((0, 0), (1, 1), (2, FileNotFoundError())))
