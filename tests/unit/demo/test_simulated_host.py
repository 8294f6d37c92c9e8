"""The simulated kernel, judged by the files that it shows."""

import errno
import itertools
import math
import random
import statistics

from tests import support
from tests.lab import drift, neighbours
from tests.unit.simulated import PINNED
from vnuioa_agent.host.usage import read_cpu_ticks, read_memory
from vnuioa_demo.guest import RAM_START, nova_xml
from vnuioa_demo.host import FOUR_SOCKET_RING, Hardware, SimulatedHost
from vnuioa_demo.kernel.cores import Cores
from vnuioa_demo.kernel.fair import CpuDemand, fair_shares


class FairSharesTest(support.TestCase):
    def test_a_narrow_claim_is_held_down_and_the_others_take_what_it_cannot(self):
        narrow, wide = frozenset({0}), frozenset(range(4))
        claims = [
            CpuDemand(1, narrow),
            CpuDemand(1, narrow),
            CpuDemand(4, wide),
            CpuDemand(0.25, wide),
        ]
        self.assertEqual([0.5, 0.5, 2.75, 0.25], fair_shares(claims))

    def test_shares_fit_and_whoever_is_short_has_the_most_in_a_full_set_of_cpus(self):
        subsets = [frozenset(s) for n in range(1, 6) for s in itertools.combinations(range(5), n)]
        for seed in range(300):
            draw = random.Random(seed)
            claims = [CpuDemand(draw.uniform(0, 2), draw.choice(subsets)) for _ in range(seed % 9)]
            shares, explained = fair_shares(claims), set()
            for cpus in subsets:
                inside = {i: shares[i] for i, claim in enumerate(claims) if claim.cpus <= cpus}
                self.assertLess(sum(inside.values()), len(cpus) + 1e-6, seed)
                if sum(inside.values()) > len(cpus) - 1e-6:
                    explained |= {i for i in inside if inside[i] > max(inside.values()) - 1e-6}
            self.assertTrue(all(s <= c.demand for s, c in zip(shares, claims, strict=True)), seed)
            short = {i for i, claim in enumerate(claims) if shares[i] < claim.demand - 1e-6}
            self.assertLessEqual(short, explained, seed)


class SiblingsTest(support.TestCase):
    def test_threads_take_idle_cores_first_and_slow_each_other_on_shared_ones(self):
        host = SimulatedHost(self.directory, "host", Hardware(cpus_per_node=4, threads_per_core=2))
        host.stop_bursts()
        guest, found = host.boot(nova_xml("guest", 8, 128, {}), 0, 0, 0), []
        for guest.cpu_demand, cpus in ((4, "0-7"), (8, "0-7"), (4, "0-3"), (2, "0-3")):
            host.tree.write(f"sys/fs/cgroup/{guest.cgroup}/cpuset.cpus", cpus)
            host.run(1)
            found.append(round(guest.work, 6))
        self.assertEqual(([4, 5, 2.5, 2], 0), (found, guest.wait_s))

    def test_the_kernel_does_the_work_that_the_replay_counts(self):
        cores = Cores(2, 0.25)
        for seed in range(20):
            draw, hardware = random.Random(seed), Hardware(threads_per_core=2, cpus_per_cache=4)
            host, claims = SimulatedHost(self.directory / str(seed), "host", hardware, seed), []
            host.stop_bursts()
            for number in range(10):
                guest = host.boot(nova_xml(str(number), 4, 128, {}), draw.uniform(0, 4), 0, 0)
                size = draw.choice((4, 8, 16, 32))
                first = draw.randrange(0, 32, size)
                cpuset = f"{first}-{first + size - 1}"
                host.tree.write(f"sys/fs/cgroup/{guest.cgroup}/cpuset.cpus", cpuset)
                claims.append(CpuDemand(guest.cpu_demand, host.tree.cpuset(guest)))
            host.run(1)
            counted = cores.work(claims, fair_shares(claims))
            for guest, work in zip(host.guests.values(), counted, strict=True):
                self.assertAlmostEqual(work, guest.work, places=5, msg=seed)


class BurstsTest(support.TestCase):
    def waits(self, held, free=0, hogs=0):
        """Return the share of its CPU time that each guest loses. Each wants 2 of its 4 vCPUs."""
        host = SimulatedHost(
            self.directory / f"{held} {free} {hogs}", "host", Hardware(cpus_per_node=8)
        )
        host.stop_wandering()
        guests = [
            host.boot(nova_xml(f"guest-{n}", 4, 2, {}), 2, node=0) for n in range(held + free)
        ]
        for guest in guests[:held]:
            host.tree.write(f"sys/fs/cgroup/{guest.cgroup}/cpuset.cpus", "0-7")
        host.start_hog(range(8), hogs)
        for _ in range(10):
            host.run(1)
        for guest in guests:
            self.assertAlmostEqual(20, guest.cpu_s + 4 * guest.wait_s)
        return [1 - guest.cpu_s / 20 for guest in guests]

    def test_held_guests_that_fit_on_average_lose_what_the_binomial_law_says(self):
        for guests, hogs in ((2, 0), (3, 0), (4, 0), (2, 2)):
            vcpus, cpus = 4 * guests, 8 - hogs
            beyond = (
                sum(max(0, n - cpus) * math.comb(vcpus, n) for n in range(vcpus + 1)) / 2**vcpus
            )
            expected = beyond / (2 * guests + hogs)
            self.assertAlmostEqual(expected, self.waits(guests, hogs=hogs)[0], delta=expected / 3)

    def test_free_guests_lose_nothing_and_cost_a_held_one_far_less_than_held_ones_do(self):
        held, *free = self.waits(1, 3)
        self.assertEqual([0] * 3, free)
        self.assertTrue(0 < held < self.waits(4)[0] / 4, held)


class HostTestCase(support.TestCase):
    """Four nodes of four CPUs and 1 GiB."""

    def setUp(self):
        super().setUp()
        self._names = map(str, itertools.count())
        self.new_host()

    def new_host(self, seed=0, cpus_per_node=4):
        self.root = self.directory / next(self._names)
        self.host = SimulatedHost(
            self.root, "host", Hardware(FOUR_SOCKET_RING, cpus_per_node, 1024), seed
        )

    def boot(self, node, demand, vcpus=4, xml="", cpuset=None, mib=128, **how):
        domain = nova_xml(next(self._names), vcpus, mib, {}, xml)
        guest = self.host.boot(domain, demand, 0, node, **how)
        if cpuset:
            self.confine(guest, cpuset)
        return guest

    def confine(self, guest, cpuset):
        self.host.tree.write(f"sys/fs/cgroup/{guest.cgroup}/cpuset.cpus", cpuset)

    def seconds(self, count):
        for _ in range(count):
            self.host.run(1, sampled=False)

    def ran_and_waited_s(self, guest):
        ran, waited, _ = (
            (self.root / f"proc/{guest.pid}/task/{guest.pid + 1}/schedstat").read_text().split()
        )
        return round(int(ran) / 1e9, 3), round(int(waited) / 1e9, 3)

    def cpu_stat_s(self, guest, key, child="."):
        words = (self.root / f"sys/fs/cgroup/{guest.cgroup}/{child}/cpu.stat").read_text().split()
        return round(int(words[words.index(key) + 1]) / 1e6, 3)

    def queues_s(self):
        """Return each CPU's run time and run delay."""
        version, _, *lines = (self.root / "proc/schedstat").read_text().splitlines()
        self.assertEqual("version 15", version)
        return [tuple(round(int(ns) / 1e9, 3) for ns in line.split()[7:9]) for line in lines]


class CpuTest(HostTestCase):
    def test_guests_in_one_cpuset_share_it_and_wait_while_other_nodes_idle(self):
        self.host.stop_bursts()
        small, large = self.boot(0, 1, cpuset="0-3"), self.boot(0, 4, cpuset="0-3")
        self.host.run(10)
        self.assertEqual([(2.5, 0), (7.5, 2.5)], list(map(self.ran_and_waited_s, (small, large))))
        self.assertEqual(30, self.cpu_stat_s(large, "usage_usec"))
        self.assertEqual([(10, 2.5)] * 4 + [(0, 0)] * 12, self.queues_s())
        idle = [idle > 0 for _, idle in read_cpu_ticks(self.root).values()]
        self.assertEqual([False] * 4 + [True] * 12, idle)

    def test_a_free_guest_spills_from_a_full_node_and_nobody_waits(self):
        held, free = self.boot(0, 3, cpuset="0-3"), self.boot(0, 4)
        self.host.run(10)
        self.assertEqual([(7.5, 0), (10, 0)], list(map(self.ran_and_waited_s, (held, free))))
        self.assertEqual(1, sum(cpu < 4 for cpu in free.vcpu_on))
        self.assertAlmostEqual(70, sum(ran for ran, _ in self.queues_s()))

    def test_a_hog_starves_a_confined_guest_until_either_leaves(self):
        guest, hog = self.boot(0, 2, vcpus=2, cpuset="0-3"), self.host.start_hog(range(4))
        self.host.run(10)
        self.assertEqual((4, 6), self.ran_and_waited_s(guest))
        self.confine(guest, "0-15")
        self.host.run(10)
        self.confine(guest, "0-3")
        self.host.stop_hog(hog)
        self.host.run(10)
        self.assertEqual((24, 6), self.ran_and_waited_s(guest))

    def test_a_hog_needs_cpus_that_exist(self):
        for cpus in ((), (15, 16)):
            self.assertRaises(ValueError, self.host.start_hog, cpus)

    def test_novas_pins_and_bindings_hold_a_guest(self):
        pins = "".join(f'<vcpupin vcpu="{vcpu}" cpuset="9"/>' for vcpu in range(2))
        pinned = self.boot(None, 2, vcpus=2, xml=f"<cputune>{pins}</cputune>")
        bound = [self.boot(None, 4, xml=PINNED.format(1)) for _ in range(2)]
        self.host.run(10)
        self.assertEqual([(5, 5)] * 3, list(map(self.ran_and_waited_s, (pinned, *bound))))
        self.assertEqual(([9, 9], {1: 128}), (pinned.vcpu_on, bound[1].resident_mib()))

    def test_throttling_is_counted_as_waiting_and_by_the_cgroup_that_has_the_quota(self):
        by_vcpu = self.boot(0, 4, xml="<cputune><quota>25000</quota></cputune>")
        whole = self.boot(1, 4, xml="<cputune><global_quota>100000</global_quota></cputune>")
        self.host.run(10)
        self.assertEqual([(2.5, 7.5)] * 2, list(map(self.ran_and_waited_s, (by_vcpu, whole))))
        throttled = [
            self.cpu_stat_s(guest, "throttled_usec", child)
            for guest in (by_vcpu, whole)
            for child in (".", "vcpu3")
        ]
        self.assertEqual([0, 7.5, 30, 0], throttled)

    def test_a_guest_that_is_starved_below_its_quota_is_not_throttled(self):
        guest = self.boot(0, 4, xml="<cputune><quota>50000</quota></cputune>", cpuset="0-3")
        self.host.start_hog(range(4))
        self.host.run(10)
        self.assertEqual((2, 8), self.ran_and_waited_s(guest))
        self.assertEqual(0, self.cpu_stat_s(guest, "throttled_usec", "vcpu0"))

    def test_each_thread_is_listed_in_its_cgroup(self):
        guest = self.boot(0, 1, vcpus=2)
        files = (self.root / "sys/fs/cgroup" / guest.cgroup).glob("*/cgroup.threads")
        names = {
            path.parent.name: (self.root / f"proc/{guest.pid}/task/{tid}/comm").read_text().strip()
            for path in files
            for tid in path.read_text().split()
        }
        self.assertEqual(
            {"emulator": "qemu-system-x86", "vcpu0": "CPU 0/KVM", "vcpu1": "CPU 1/KVM"}, names
        )

    def test_an_unsampled_run_shows_only_confined_guests_and_the_next_full_one_catches_up(self):
        held, free = self.boot(0, 4, cpuset="0-3"), self.boot(1, 4, cpuset="0-15")
        self.seconds(9)
        self.assertEqual([(9, 0), (0, 0)], list(map(self.ran_and_waited_s, (held, free))))
        self.assertEqual((9, 0), self.queues_s()[4])
        self.host.run(1)
        self.assertEqual((10, 0), self.ran_and_waited_s(free))

    def test_guests_also_run_while_someone_else_sleeps(self):
        guest = self.boot(0, 4)
        self.host.clock.sleep(0.75)
        self.host.run(0.25)
        self.assertEqual((1, 0), self.ran_and_waited_s(guest))


class MemoryTest(HostTestCase):
    def test_ram_is_touched_gradually_on_the_node_where_the_guest_then_runs(self):
        guest = self.boot(0, 1, touched_mib=16, touch_mib_per_s=8)
        last_page = RAM_START + (127 << 20)
        self.host.run(2)
        self.assertEqual([0, -errno.ENOENT], self.host.locate(guest.pid, [RAM_START, last_page]))
        self.confine(guest, "4-7")
        self.host.run(60)
        self.assertEqual({0: 32, 1: 96}, guest.resident_mib())
        self.assertEqual(1024 - 96, read_memory(self.root, 1).free_mib)

    def test_small_pages_are_found_and_moved_in_any_order(self):
        guest = self.boot(0, 0)
        addresses = [RAM_START + (mib << 20) for mib in range(6)]
        self.host.move(guest.pid, addresses[3:4], 1)
        self.assertEqual([0, 0, 1, 1, 0, 0], self.host.locate(guest.pid, addresses))
        self.assertEqual([1, 0, 1], self.host.locate(guest.pid, [addresses[i] for i in (3, 0, 2)]))

    def test_a_full_node_sends_a_free_guests_pages_to_the_nearest_but_not_a_bound_guests(self):
        self.boot(2, 0, mib=1000)
        free = self.boot(2, 1, touched_mib=0, touch_mib_per_s=128)
        self.host.run(1)
        bound = self.boot(2, 1, xml=PINNED.format(2), touched_mib=0, touch_mib_per_s=128)
        self.host.run(1)
        self.assertEqual([{1: 104, 2: 24}, {2: 128}], [free.resident_mib(), bound.resident_mib()])

    def test_pages_follow_threads_that_stay_away_only_with_balancing(self):
        guest = self.boot(0, 1, cpuset="4-7")
        self.seconds(120)
        self.assertEqual({0: 128}, guest.resident_mib())
        self.host.turn_on_balancing()
        self.seconds(1)
        self.assertEqual({0: 128}, guest.resident_mib())
        self.seconds(600)
        self.assertEqual(({1: 128}, 128), (guest.resident_mib(), guest.copied_mib))
        self.assertEqual(1024, read_memory(self.root, 0).free_mib)

    def test_pages_do_not_follow_an_idle_guest_or_a_locked_one_or_into_a_full_node(self):
        self.host.turn_on_balancing()
        self.boot(2, 0, mib=1000)
        guests = (
            self.boot(0, 0, cpuset="4-7"),
            self.boot(0, 1, cpuset="4-7", xml="<memoryBacking><locked/></memoryBacking>"),
            self.boot(0, 1, cpuset="8-11"),
        )
        self.seconds(120)
        self.assertEqual([128, 128, 104], [guest.resident_mib()[0] for guest in guests])


class DriftTest(HostTestCase):
    def test_with_balancing_threads_go_back_to_their_pages(self):
        guest = self.boot(0, 0.1, cpuset="4-7")
        self.seconds(1)
        self.confine(guest, "0-15")
        self.seconds(120)
        self.assertEqual([1], self.host.nodes_of(guest))
        self.host.turn_on_balancing()
        self.seconds(120)
        self.assertEqual([0], self.host.nodes_of(guest))

    def wander(self, seed, still=False):
        self.new_host(seed)
        if still:
            self.host.stop_wandering()
        guest = self.boot(0, 1)
        self.boot(0, 2, xml=PINNED.format(0))
        self.seconds(300)
        return guest.vcpu_on

    def test_free_threads_wander_from_a_busier_node_as_the_seed_decides(self):
        self.assertEqual(self.wander(1), self.wander(1))
        self.assertNotEqual(self.wander(1), self.wander(2))
        self.assertEqual([0, 1, 2, 3], self.wander(1, still=True))

    def beside_bursts(self, seed, balancing):
        """Play the scene of tests/lab/test_drift.py, and return its readings."""
        self.new_host(seed, neighbours.CPUS_PER_NODE)
        if balancing:
            self.host.turn_on_balancing()
        guest, readings = self.boot(drift.FIRST_NODE, 1, vcpus=1, mib=96), []
        for second in range(2 * neighbours.HALF_S):
            cpus, processes, busy = neighbours.burst(second, drift.FIRST_NODE)
            hog = self.host.start_hog(cpus, processes)
            hog.cpu_demand = busy
            self.seconds(1)
            self.host.stop_hog(hog)
            (node,) = self.host.nodes_of(guest)
            pages = {str(n): mib for n, mib in guest.resident_mib().items()}
            readings.append({"at_s": second, "node": node, "ran_ns": guest.cpu_s, "pages": pages})
        return readings

    def test_it_is_no_kinder_to_a_free_guest_than_the_lab_and_not_far_harsher(self):
        # Emulated, by tests/lab/test_drift.py: the run time with its memory, and the pages at home.
        in_the_lab = {
            True: {"with room": (0.86, 0.926), "full": (0.626, 0.68)},
            False: {"with room": (0.424, None), "full": (0.488, None)},
        }
        for balancing, spans in in_the_lab.items():
            runs = [self.beside_bursts(seed, balancing) for seed in range(10)]
            for span, seen in spans.items():
                each = [drift.drift(readings, *drift.SPANS[span]) for readings in runs]
                mean = drift.Drift(*map(statistics.fmean, zip(*each, strict=True)))
                figures = mean.run_with_memory, mean.pages_on_first_node
                for simulated, emulated in zip(figures, seen, strict=True):
                    if emulated is not None:
                        self.assertLessEqual(simulated, emulated, (balancing, span))
                        self.assertGreater(simulated, emulated / 2, (balancing, span))
