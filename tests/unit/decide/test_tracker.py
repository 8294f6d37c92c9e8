"""What the last minute of samples says of guests and nodes."""

import math
import unittest

from tests.hosts import guest, host
from tests.unit.decide.accounts import NOW, OPTIONS, tracker
from tests.unit.decide.plans import two_nodes
from vnuioa_agent.decide.tracker import Reading, Tracker, Usage, home_of
from vnuioa_agent.model.snapshot import Kind


class UsageTest(unittest.TestCase):
    def usage(self, *guests, load):
        return Reading(NOW, two_nodes(*guests, load=load)).usage

    def test_what_movable_guests_did_not_use_stays_with_its_node(self):
        floating = guest(demand=4, run_share={0: 0.75, 1: 0.25})
        pinned = guest("pinned", kind=Kind.NOVA_NUMA)
        usage = self.usage(floating, pinned, load={0: 8 / 16, 1: 1.5 / 16})
        self.assertEqual(Usage({"guest": 4}, {0: 5, 1: 0.5}), usage)

    def test_a_guest_seen_on_the_wrong_node_is_not_counted_twice(self):
        for on_node_1, other in ((5, 3), (2.5, 0.5), (2, 0), (1, 0)):
            usage = self.usage(guest(demand=4), load={0: 2 / 16, 1: on_node_1 / 16})
            self.assertEqual({0: 0, 1: other}, usage.other)

    def test_a_guest_does_less_for_the_time_that_it_runs_on_shared_cores(self):
        # With all 16 threads of 8 cores busy, each does five eighths of a core's work.
        threads = {0: {"siblings": 8, "sibling_worth": 0.25}}
        both = guest("both", demand=4, run_share={0: 0.25, 1: 0.75})
        guests = guest(demand=4), both, guest("away", demand=4, run_share={1: 1})
        usage = Reading(NOW, two_nodes(*guests, load={0: 1}, nodes=threads)).usage
        self.assertEqual({"guest": 2.5, "both": 3.625, "away": 4}, usage.guests)

    def test_an_idle_host_has_none(self):
        self.assertEqual(Usage({}, {0: 0, 1: 0}), self.usage(load={}))

    def test_the_lasting_usage_is_the_mean(self):
        samples = [two_nodes(guest(demand=d), load={1: load}) for d, load in ((1, 0.25), (3, 0.5))]
        self.assertEqual(Usage({"guest": 2}, {0: 0, 1: 6}), tracker(*samples).usage)

    def test_the_first_sample_stands_in_until_there_are_readings(self):
        first = Tracker(Reading(NOW, two_nodes(guest(demand=3), load={1: 0.25})))
        self.assertEqual(Usage({"guest": 3}, {0: 0, 1: 4}), first.usage)

    def test_a_node_counts_as_idle_before_it_came_online(self):
        usage = tracker(two_nodes(), host(load={3: 0.5})).usage
        self.assertEqual({0: 0, 1: 0, 2: 0, 3: 4}, usage.other)


class SamplesTest(unittest.TestCase):
    def test_only_the_newest_are_kept(self):
        readings = [Reading(NOW + 10 * i, host()) for i in range(5)]
        seen = Tracker(readings[0])
        for reading in readings[1:]:
            seen = seen.add(reading, OPTIONS, {})
        self.assertEqual((readings[4], tuple(readings[2:])), (seen.latest, seen.readings))

    def test_demand_is_the_mean_of_the_samples_that_have_the_guest(self):
        seen = tracker(host(), host(guest(demand=1)), host(guest(demand=4, on=1)))
        self.assertEqual([1, 4], [each.cpu_demand for each in seen.history("guest")])
        self.assertEqual({"guest": guest(demand=2.5, on=1)}, seen.smoothed)

    def test_traffic_counts_once_half_the_samples_show_it(self):
        for rates, lasting in (((10, 10, 9000), 10), ((9000, 8000, 10), 8000), ((10, 9000), 9000)):
            seen = tracker(*(host(guest(io_per_s=rate)) for rate in rates))
            self.assertEqual(lasting, seen.smoothed["guest"].io_per_s, rates)

    def test_an_io_guest_stays_one_down_to_the_lower_threshold(self):
        for rates, expected in (((300,), set()), ((500, 300), {"guest"}), ((500, 249), set())):
            seen = tracker(*(host(guest(io_per_s=rate)) for rate in rates for _ in range(3)))
            self.assertEqual(expected, seen.io_intensive, rates)

    def test_guests_seconds_line_up_with_their_means_for_gaps_and_end_in_the_latest_sample(self):
        samples = (
            host(*(guest(name, demand=d) for name in ("old", "new", "unread"))) for d in (1, 3)
        )
        seen = tracker(*samples, bursts={"old": [4, 0, 1], "new": [0.5], "ended": [9]})
        self.assertEqual(
            {"old": [4, 0, 1, 3], "new": [2, 2, 0.5, 3], "unread": [2, 2, 2, 3]},
            {uuid: list(seconds) for uuid, seconds in seen.seconds.items()},
        )

    def test_the_slow_mean_starts_from_a_full_set_of_samples_and_then_follows_slowly(self):
        busy, calm = (two_nodes(guest(demand=d), load={1: d / 16}) for d in (3, 0))
        self.assertEqual(Usage({"guest": 2}, {0: 0, 1: 2}), tracker(calm, busy, busy).slow_usage)
        slow = tracker(busy, busy, busy, calm).slow_usage
        for cpus in slow.guests["guest"], slow.other[1]:
            self.assertAlmostEqual(2 + math.exp(-10 / 300), cpus)


class HomeTest(unittest.TestCase):
    def home(self, nodes=None, **fields):
        instance = guest(**fields)
        return home_of(host(nodes=nodes), instance)

    def test_it_is_the_fewest_nodes_with_three_quarters_of_the_memory(self):
        for resident, home in (
            ({0: 25, 2: 75}, (2,)),
            ({0: 26, 2: 74}, (0, 2)),
            ({0: 10, 1: 30, 3: 60}, (1, 3)),
            ({3: 25, 2: 25, 1: 25, 0: 25}, (0, 1, 2)),
        ):
            self.assertEqual(home, self.home(resident_mib=resident), resident)

    def test_memory_in_use_counts_before_memory_that_only_lies_there(self):
        self.assertEqual((3,), self.home(memory_on=1, access_share={3: 1}))

    def test_a_guest_with_no_pages_is_at_home_where_it_runs(self):
        self.assertEqual((2,), self.home(on=2, resident_mib={}))

    def test_pages_on_an_offline_node_do_not_count(self):
        self.assertEqual((1,), self.home(resident_mib={7: 90, 1: 10}))

    def test_it_grows_by_the_nearest_nodes_until_each_vcpu_has_a_cpu(self):
        for vcpus, home in ((16, (2,)), (17, (1, 2)), (32, (1, 2)), (65, (0, 1, 2, 3))):
            self.assertEqual(home, self.home(on=2, vcpus=vcpus), vcpus)

    def test_a_node_without_cpus_is_no_home(self):
        self.assertEqual((1,), self.home(memory_on=2, nodes={2: {"cpus": 0}}))

    def test_a_pinned_guest_is_at_home_where_its_memory_is_whatever_the_shared_cpus(self):
        self.assertEqual((2,), self.home(on=2, kind=Kind.NOVA_NUMA, nodes={2: {"cpus": 0}}))

    def test_a_reading_has_the_home_of_each_guest(self):
        reading = Reading(NOW, host(guest("a", memory_on=1), guest("b", on=3)))
        self.assertEqual({"a": (1,), "b": (3,)}, reading.homes)
