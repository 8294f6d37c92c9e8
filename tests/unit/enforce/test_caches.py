"""The agent on a simulated host with hyper-threads and several caches to a node."""

import json

from tests.unit.simulated import TRAFFIC, SimulatedTestCase
from vnuioa_agent.model import snapshot_format
from vnuioa_demo.guest import nova_xml
from vnuioa_demo.host import TWO_SOCKETS, Hardware

ON = "cache_leases = true\n"
ONE, ANY = {"vnuioa:cache": "one"}, {"vnuioa:cache": "any"}
CACHES = [set(range(first, first + 8)) for first in range(0, 48, 8)]
NODE_0 = set(range(24))


class ChipletTestCase(SimulatedTestCase):
    """Two nodes, each with three caches of four cores of two threads."""

    hardware = Hardware(TWO_SOCKETS, 24, 8192, threads_per_core=2, cpus_per_cache=8)

    def held(self, guest):
        cpus = self.tree.cpuset(guest)
        return cpus if len(cpus) < 48 else set()

    def leased(self, *guests, conf=ON):
        self.start(conf=conf)
        self.wait(60)
        return [self.held(guest) for guest in guests]

    def shown(self, guest):
        self.answer()
        return self.document("explain", guest.domain.name)["instance"]


class CapacityTest(ChipletTestCase):
    def load(self, busy_cpus, conf=""):
        hog = self.host.start_hog(NODE_0, busy_cpus)
        self.start("observe", conf)
        load = self.snapshot().nodes[0].load
        self.host.stop_hog(hog)
        return round(load, 2)

    def test_one_busy_thread_on_each_core_leaves_only_the_siblings_worth(self):
        self.assertEqual([0.38, 0.77, 0.88, 1], [self.load(cpus) for cpus in (6, 12, 18, 24)])

    def test_a_worth_of_1_counts_each_thread_as_a_cpu(self):
        self.assertEqual(0.5, self.load(12, "[hardware]\nsibling_worth = 1\n"))

    def test_a_shared_set_of_first_threads_has_no_siblings(self):
        self.tree.write("etc/nova/nova.conf", "[compute]\ncpu_shared_set = 0,2,4,8,9")
        self.start("observe")
        snapshot = self.snapshot()
        self.assertEqual((4, 4.3), (snapshot.nodes[0].cores, snapshot.nodes[0].capacity))
        self.assertEqual({0: 3, 8: 1}, {cpu: c.cores for cpu, c in snapshot.caches.items()})

    def test_a_snapshot_keeps_siblings_and_caches(self):
        self.boot(0, specs=ONE).vcpu_on = [0, 8]
        self.start("observe")
        snapshot = self.snapshot()
        by_cache = snapshot.instances[0].cache_share
        self.assertEqual({0: 0.5, 8: 0.5}, {cpu: round(by_cache[cpu], 3) for cpu in by_cache})
        saved = json.dumps(snapshot_format.as_json(snapshot)).encode()
        self.assertEqual(snapshot, snapshot_format.loads(saved))

    def test_a_lease_on_a_node_ends_when_its_guest_shares_cores_while_others_idle(self):
        guest = self.boot(0, io=TRAFFIC, demand=2)
        self.assertEqual([NODE_0], self.leased(guest, conf=""))
        self.host.start_hog(NODE_0, 18)
        self.assertLessEqual(self.wait_until(lambda: not self.held(guest), 10), 3)
        self.assertEqual(0, guest.wait_s)

    def test_it_lasts_if_no_core_is_shared_or_the_others_are_too(self):
        guest = self.boot(0, io=TRAFFIC, demand=2)
        self.leased(conf="")
        for busy_cpus in ((10, 0), (18, 20)):
            hogs = list(map(self.host.start_hog, self.host.cpus, busy_cpus))
            self.wait(8)
            self.assertEqual(NODE_0, self.held(guest), busy_cpus)
            for hog in hogs:
                self.host.stop_hog(hog)


class CacheLeaseTest(ChipletTestCase):
    def test_it_is_off_unless_the_option_or_the_flavor_asks(self):
        plain, asking = self.boot(0, "plain"), self.boot(1, "asking", specs=ONE)
        plain_cpus, asking_cpus = self.leased(plain, asking, conf="")
        self.assertEqual(NODE_0, plain_cpus)
        self.assertIn(asking_cpus, CACHES[3:])

    def test_busy_guests_get_different_caches_of_their_home_and_no_page_moves(self):
        guests = [self.boot(0, name) for name in "abc"]
        self.assertCountEqual(CACHES[:3], self.leased(*guests))
        taken = len(self.results)
        self.wait(300)
        self.assertEqual((taken, [0, 0, 0]), (len(self.results), [g.copied_mib for g in guests]))

    def test_an_idle_guest_or_one_that_declines_gets_none(self):
        guests = self.boot(0, "idle", demand=0), self.boot(0, "declines", specs=ANY)
        self.assertEqual([set(), NODE_0], self.leased(*guests))

    def test_a_guest_gets_the_fewest_caches_that_have_a_core_for_each_vcpu(self):
        wide, wider = self.boot(0, "wide", vcpus=6), self.boot(1, "wider", vcpus=10)
        wide_cpus, wider_cpus = self.leased(wide, wider)
        self.assertIn(wide_cpus, (CACHES[0] | CACHES[1], CACHES[1] | CACHES[2]))
        self.assertEqual(set(range(24, 48)), wider_cpus)
        self.assertIn("needs all the caches", self.shown(wider)["cache_refusal"])

    def test_an_io_guest_is_moved_to_its_nic_and_ends_in_a_cache_there(self):
        guest = self.boot(1, io=TRAFFIC)
        self.assertIn(self.leased(guest)[0], CACHES[:3])
        self.assertEqual([0], list(guest.resident_mib()))

    def test_a_burst_in_its_cache_widens_its_lease_to_the_node_within_3_s(self):
        guest = self.boot(0)
        self.host.start_hog(self.leased(guest)[0], 16)
        self.assertLessEqual(self.wait_until(lambda: self.held(guest) == NODE_0, 10), 3)

    def test_its_lease_outlives_a_restart_and_ends_with_the_option(self):
        guest = self.boot(0)
        (cache,), taken = self.leased(guest), len(self.results)
        self.agent.controller.journal.close()
        self.assertEqual(([cache], taken), (self.leased(guest), len(self.results)))
        self.agent.controller.journal.close()
        self.assertEqual([NODE_0], self.leased(guest, conf=""))

    def test_a_cache_that_the_guests_own_cpuset_cuts_is_passed_over(self):
        self.tree.write("etc/nova/nova.conf", "[compute]\ncpu_shared_set = 0-47")
        xml = nova_xml("guest", 2, 128, {}).replace("<vcpu>", '<vcpu cpuset="0-3,8-11,16-47">')
        guest = self.host.boot(xml, 1, 0, 0)
        self.assertEqual([CACHES[2]], self.leased(guest))

    def test_a_kernel_that_balances_caches_keeps_the_job(self):
        guest = self.boot(0, specs=ONE)
        for name in ("enabled", "aggr_tolerance"):
            self.tree.write(f"sys/kernel/debug/sched/llc_balancing/{name}", 1)
        self.assertEqual([NODE_0], self.leased(guest))
        self.assertIn("the kernel's", self.shown(guest)["cache_refusal"])
        self.tree.write("sys/kernel/debug/sched/llc_balancing/enabled", 0)
        self.wait(30)
        self.assertIn(self.held(guest), CACHES)

    def test_but_not_for_a_guest_that_is_too_large_for_it(self):
        self.host.turn_on_balancing()
        small, large = self.boot(0, "small", specs=ONE, mib=16), self.boot(0, "large", specs=ONE)
        for name in ("enabled", "aggr_tolerance"):
            self.tree.write(f"sys/kernel/debug/sched/llc_balancing/{name}", 1)
        self.assertIn(self.leased(large)[0], CACHES)
        self.assertNotIn(self.held(small), CACHES)
        self.tree.write("sys/kernel/debug/sched/llc_balancing/aggr_tolerance", 2)
        self.wait(30)
        self.assertNotIn(self.held(large), CACHES)

    def test_explain_shows_the_cache(self):
        guest = self.boot(0)
        first = min(self.leased(guest)[0])
        self.answer()
        printed = self.command("explain", "guest")[1]
        self.assertIn(f"100% in cache {first}", printed)
        self.assertIn(f"node 0, cache {first}", printed)
