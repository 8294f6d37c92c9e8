"""The replay benchmark: its input, its workloads, and whether it can tell harm from none."""

import contextlib
import dataclasses
import gzip
import io
import json
import math
import random
import statistics
from unittest import mock

from benchmarks import replay
from benchmarks.replayer import bursts, locality, run
from benchmarks.replayer.generated import generated_trace
from benchmarks.replayer.harm import Harm
from benchmarks.replayer.reading import read_traces
from benchmarks.replayer.trace import Lifetime, Usage
from benchmarks.replayer.workload import LOADS, Guest, Workload, draw_workload
from tests import support
from vnuioa_agent.model.errors import BadInput
from vnuioa_demo.guest import nova_xml
from vnuioa_demo.host import FOUR_SOCKET_RING, Hardware, SimulatedHost
from vnuioa_demo.kernel.cores import Cores
from vnuioa_demo.kernel.fair import CpuDemand

GUESTS = "guest,start_s,end_s,vcpus,memory_mib\n1,0,600,2,256\n2,0,600,4,128\n"
ARRIVALS = "3,300,900,1,64\n4,300,600,1,64\n5,300,600,2,64\n"
USAGE = (
    "time_s,guest,cpu_cores,memory_mib,net_rx_kbps,net_tx_kbps,disk_read_kbps,disk_write_kbps\n"
    "0,1,0.5,100,30,12,0,0\n0,2,0.25,,,,,\n300,1,1.5,80,,7,0,0\n"
)


class TraceTestCase(support.TestCase):
    def folder(self, guests=GUESTS, usage=USAGE, name="trace"):
        if usage is not None:
            self.file(usage, f"{name}/usage.csv")
        return self.file(guests, f"{name}/guests.csv").parent


class ReadingTest(TraceTestCase):
    def test_it_reads_means_traffic_and_the_most_memory_in_use(self):
        folder = self.folder(usage=None)
        self.file(gzip.compress(USAGE.encode()), "trace/usage.csv.gz")
        (trace,) = read_traces(folder)
        rows = [{g: (u.cpus, u.net_kbps) for g, u in trace.usage(s).items()} for s in trace.steps()]
        self.assertEqual([{1: (0.5, 42), 2: (0.25, 0)}, {1: (1.5, 7)}], rows)
        self.assertEqual(({1: 100}, Lifetime(0, 600, 4, 128)), (trace.used_mib, trace.guests[2]))

    def test_columns_are_found_by_name_in_a_file_from_a_spreadsheet(self):
        usage = "\ufeffGuest, cpu_peak_cores,cpu_cores,time_s\r\n \r\n,,,\r\n2,3,1,600.0\r\n"
        (trace,) = read_traces(self.folder(usage=usage))
        self.assertEqual({2: Usage(1, 3, 0)}, trace.usage(2))

    def test_a_folder_of_traces_may_have_one_with_only_arrivals(self):
        self.folder(name="all/use")
        self.folder(GUESTS + ARRIVALS, None, "all/arrivals")
        traces = read_traces(self.directory / "all")
        self.assertEqual([[2, 1], []], [list(map(len, trace.batches())) for trace in traces])

    def test_a_bad_file_is_refused_with_its_line_and_the_cause(self):
        for guests, usage, message in (
            ("", USAGE, "guests.csv: its first line must name the columns guest,"),
            (GUESTS.replace(",", ";"), USAGE, "with commas between columns"),
            (GUESTS.partition("\n")[0], USAGE, "guests.csv has no rows"),
            (GUESTS.encode("utf-16"), USAGE, "not UTF-8"),
            (GUESTS + "1,0,9,1,64", USAGE, "line 4: guest 1 is listed twice"),
            (GUESTS + "3,9,9,1,64", USAGE, "line 4: end_s must be after start_s"),
            (GUESTS + "3,0,9,0,64", USAGE, "must be at least 1"),
            (GUESTS + "3,0,9,1.5,64", USAGE, "vcpus must be a whole number, not '1.5'"),
            (GUESTS + "3,0,9,,64", USAGE, "vcpus must be a whole number, not ''"),
            (GUESTS, None, "no guest starts after 0 s"),
            (GUESTS, USAGE + "300,2,1", "usage.csv, line 5: it has 3 fields, not 8"),
            (GUESTS, USAGE + "300,9,1,,,,,", "guest 9 is not in guests.csv"),
            (GUESTS, USAGE + "0,2,1,,,,,", "sorted by time_s"),
            (GUESTS, USAGE + "360,1,1,,,,,", "two rows in one step"),
            (GUESTS, USAGE + "300,2,-1,,,,,", "cpu_cores must be a number"),
            (GUESTS, USAGE + "300,2,nan,,,,,", "cpu_cores must be a number"),
            (GUESTS, USAGE + "300,2,1,5 MiB,,,,", "memory_mib must be a number"),
            (GUESTS, "time_s,guest,cpu_cores\n0,1,", "no row has cpu_cores"),
            (GUESTS, "time_s,guest,cpu_cores,guest\n0,1,1,2", "names guest twice"),
        ):
            with self.subTest(message), self.assertRaises(BadInput) as raised:
                read_traces(self.folder(guests, usage, name=str(hash((guests, usage)))))
            self.assertIn(message, str(raised.exception))

    def test_a_cut_or_false_gzip_file_or_a_wrong_folder_is_refused(self):
        for data in (gzip.compress(GUESTS.encode())[:-12], GUESTS.encode()):
            folder = self.file(data, "cut/guests.csv.gz").parent
            self.assertRaisesRegex(BadInput, "not a whole gzip file", read_traces, folder)
        self.assertRaisesRegex(BadInput, "cannot read .*absent", read_traces, folder / "absent")
        empty = self.file("", "empty/notes").parent
        self.assertRaisesRegex(BadInput, "has no guests.csv", read_traces, empty)


class WorkloadTest(TraceTestCase):
    def test_bursts_keep_each_steps_mean_and_stay_within_the_vcpus(self):
        steps = [Usage(cpus, math.nan, 0) for cpus in (0, 0.01, 1, 3.9, 4)]
        for seed in range(20):
            demands = list(bursts.demands(steps, 4, seed % 2, random.Random(seed)))
            self.assertEqual((1500, True), (len(demands), max(demands) <= 4))
            for step, usage in enumerate(steps):
                self.assertAlmostEqual(usage.cpus, statistics.fmean(demands[300 * step :][:300]))

    def test_guests_on_the_minute_burst_together_to_their_peak_or_all_their_vcpus(self):
        for peak, height in ((math.nan, 4), (2.5, 2.5)):
            demands = list(bursts.demands([Usage(1, peak, 0)], 4, True, random.Random(peak > 0)))
            self.assertEqual(([height] * 5, [0.5] * 5), (demands[::60], demands[59::60]))

    def test_a_host_is_filled_to_four_vcpus_a_cpu_near_its_load_and_gets_batches(self):
        trace = generated_trace(0)
        for load in LOADS.values():
            guests = draw_workload(trace, trace.batches(), 4, 64, load, 12, seed=1).guests
            vcpus = [
                sum(g.vcpus for g in guests if (g.boots_s or 0) <= second < g.ends_s)
                for second in range(0, 3600, 10)
            ]
            self.assertIn(max(vcpus), range(248, 257))
            lasting = sum(guest.mean_cpus for guest in guests if guest.ends_s == math.inf)
            self.assertAlmostEqual(load, lasting / 64, delta=0.1)
            boots = [guest.boots_s for guest in guests if guest.ends_s < math.inf]
            self.assertGreater(len(boots), len(set(boots)))

    def test_a_trace_with_few_guests_still_gives_a_quiet_and_a_busy_host(self):
        (trace,) = read_traces(self.folder(usage="time_s,guest,cpu_cores\n0,1,0.5\n0,2,0.1"))
        for load in (0.35, 0.7):
            guests = draw_workload(trace, [], 4, 64, load, 1, seed=0).guests
            self.assertAlmostEqual(load, sum(g.mean_cpus for g in guests) / 64, delta=0.05)

    def test_a_trace_whose_guests_are_all_too_large_is_refused(self):
        (trace,) = read_traces(self.folder())
        self.assertRaisesRegex(BadInput, "at most 1 vCPUs", draw_workload, trace, [], 2, 2, 1, 1, 0)


class HarmTest(support.TestCase):
    HOST, NODE = frozenset(range(8)), frozenset(range(4))

    def test_only_what_a_cpuset_refuses_is_harm_and_a_good_second_ends_starving(self):
        harm = Harm(self.HOST, Cores())
        for cpus in (self.NODE, self.NODE, self.HOST, self.NODE):
            harm.count({"small": CpuDemand(1, cpus), "large": CpuDemand(4, cpus)}, 1, {})
        self.assertEqual((3 / 20, (3 / 16, "large")), (harm.refused_share, harm.worst_guest()))
        self.assertEqual((2, 0.75), (harm.longest_starved_s, harm.confined_share))

    def test_sharing_a_core_while_others_idle_is_harm_although_nobody_waits(self):
        harm = Harm(self.HOST, Cores(threads=2, sibling_worth=0.25))
        harm.count({"held": CpuDemand(4, self.NODE)}, 1, {})
        self.assertEqual((1 - 2.5 / 4, 1), (harm.refused_share, harm.longest_starved_s))

    def test_a_full_host_is_no_harm_but_a_loss_to_a_neighbour_is(self):
        harm = Harm(self.HOST, Cores())
        harm.count({name: CpuDemand(8, self.HOST) for name in "abcd"}, 1, {})
        self.assertEqual(0, harm.refused_share)
        harm.count(
            {name: CpuDemand(8, self.HOST if name == "a" else self.NODE) for name in "abcd"}, 1, {}
        )
        self.assertAlmostEqual(2 / 16, harm.refused_share)

    def test_brief_waits_are_harm_too(self):
        harm = Harm(self.HOST, Cores())
        harm.count(
            {"held": CpuDemand(2, self.NODE), "free": CpuDemand(2, self.HOST)}, 1, {"held": 0.25}
        )
        self.assertEqual((0.125, (0.25, "held")), (harm.refused_share, harm.worst_guest()))


class LocalityTest(support.TestCase):
    def test_run_time_counts_on_the_fullest_nodes_and_as_far_as_the_pages_are_there(self):
        host = SimulatedHost(self.directory, "host", Hardware(FOUR_SOCKET_RING, 4))
        for vcpus, pages, running_on, expected in (
            (2, [1] * 4, {1: 1.5, 2: 0.5}, 1.5),
            (2, [1, 1, 1, 2], {1: 2}, 1.5),
            (4, [0, 1, 2, 3], {0: 1, 1: 1, 2: 1, 3: 1}, 0.25),
            (8, [0, 0, 1, 1], {0: 4, 1: 2, 2: 2}, 6),
        ):
            guest = host.boot(nova_xml(f"guest-{expected}-{pages[-1]}", vcpus, 8, {}), 0)
            guest.huge_page_on, guest.running_on = pages, running_on
            self.assertEqual(expected, locality.cpus_beside_memory(guest, 4))

    def test_the_limit_leaves_out_only_what_exceeds_a_node_while_the_host_has_room(self):
        self.assertEqual(1, locality.limit([[4, 4], [4, 4], [4, 0]], [4, 4, 4], 2, 4))
        self.assertEqual(1, locality.limit([[8, 0], [0, 1]], [8, 1], 2, 4))
        self.assertEqual(12 / 14, locality.limit([[3, 2], [3, 1], [2, 3]], [4, 4, 4], 2, 4))


class RunTest(TraceTestCase):
    PLANTED = Guest(2, 128, 128, [Usage(1.4, 2, 2e6)] * 2, planted=True)

    def outcome(self, guests, name, **how):
        workload = Workload(4, 16, 600, guests, seed=0)
        return run.replay(workload, self.directory / name, balancing=True, **how)

    def test_the_agent_brings_a_planted_guest_to_the_nic_and_doing_nothing_fails(self):
        ours = self.outcome([self.PLANTED], "ours", with_agent=True)
        stock = self.outcome([self.PLANTED], "stock", with_agent=False)
        good, idle = (replay.Comparison("", True, each, stock, stock) for each in (ours, stock))
        self.assertGreater(good.figures()["io_near_nic"], 0.9)
        self.assertGreater(good.figures()["gain_vs_stock"], 0.01)
        self.assertEqual(0, replay.summary([good, idle])["io_near_nic"])
        full = dataclasses.replace(idle, ours=dataclasses.replace(stock, has_room=False))
        self.assertIsNone(replay.summary([full])["io_near_nic"])

    def test_an_agent_that_confines_everyone_is_caught_each_second_although_it_oversleeps(self):
        def confine_all(host, agent, seconds):
            for guest in host.guests.values():
                host.tree.write(f"sys/fs/cgroup/{guest.cgroup}/cpuset.cpus", "0-3")
            host.clock.sleep(6.5)
            host.run(0.5)

        # Each wants 0.5 of a CPU, and 4 for the first 60 / 7 seconds of each minute.
        bursting = Guest(4, 64, 64, [Usage(1, math.nan, 0)] * 2, on_the_minute=True)
        with mock.patch.multiple(run, advance=confine_all, start_agent=mock.Mock()):
            harm = self.outcome([bursting] * 2, "host", with_agent=True).harm
        self.assertEqual(9, harm.longest_starved_s)
        in_brief_waits = harm.refused_share - (8 * 2 + 0.5) / 60
        self.assertTrue(0 < in_brief_waits < 0.002, in_brief_waits)

    def test_the_command_says_what_it_generated_and_ends_with_the_keys(self):
        out, only = io.StringIO(), ["--quick", "--json", "--nodes", "2", "--load", "quiet"]
        small = mock.patch.multiple(replay, HOST_CPUS=4, QUICK_STEPS=1)
        with small, contextlib.redirect_stdout(out), contextlib.redirect_stderr(io.StringIO()):
            replay.main([*only, "--jobs", "1", "--traces", str(self.folder())])
        self.assertIn("No trace gives arrivals, so a like workload is GENERATED", out.getvalue())
        keys = json.loads(out.getvalue().splitlines()[-1])
        self.assertEqual(
            [*replay.HARMS, *replay.GAINS, "local_gap_closed", "copied_vs_stock"], list(keys)
        )

    def test_the_command_refuses_a_bad_trace_in_one_line(self):
        with self.assertRaisesRegex(SystemExit, r"^tools/bench replay: \S+, line 4: [^\n]*$"):
            replay.main(["--traces", str(self.folder(GUESTS + "x,0,1,1,64"))])
