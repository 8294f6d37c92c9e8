"""Acting only on what lasts, and ever more rarely."""

from benchmarks import day
from tests.unit.simulated import PINNED, TRAFFIC, SimulatedTestCase


class SmoothingTest(SimulatedTestCase):
    def test_bursts_of_io_move_nothing_and_lasting_io_moves_within_30_s(self):
        guest = self.boot(2)
        self.start(smoothing_s=60)
        for guest.packets_per_s in (TRAFFIC, TRAFFIC, 0, 0, 0, 0, 0) * 4:
            self.cycles(1)
        self.assert_stayed(guest, 2)
        guest.packets_per_s = TRAFFIC
        self.cycles(3)
        self.assertEqual({0: 128}, guest.resident_mib())

    def test_spikes_of_load_move_nothing(self):
        guest, spiky = self.boot(2), self.boot(2, "spiky", vcpus=4, xml=PINNED.format(2))
        self.start(smoothing_s=60)
        for spiky.cpu_demand in (3, 3, 1.6, 1.6, 1.6, 1.6, 1.6) * 4:
            self.cycles(1)
        self.assert_stayed(guest, 2)

    def test_one_overload_moves_one_guest_though_earlier_samples_still_show_it(self):
        for number in range(4):
            self.boot(2, f"guest-{number}", demand=0.95)
        self.start(smoothing_s=120)
        self.cycles(24)
        self.assertEqual(1, len(self.results))

    def test_a_quiet_guest_relieves_its_node_elsewhere_than_beside_the_nic(self):
        guests = [self.boot(2, f"guest-{number}", demand=0.95, io=10) for number in range(4)]
        for node in 1, 3:
            self.boot(node, f"other-{node}")
        self.start()
        self.cycles(8)
        self.assertIn({guest.home_node() for guest in guests}, ({1, 2}, {2, 3}))

    def test_a_guest_that_is_moved_and_then_ends_leaves_no_trace_in_the_load(self):
        guest, ballast = self.boot(2, io=TRAFFIC), self.boot(2, "ballast", xml=PINNED.format(2))
        self.start(smoothing_s=60)
        self.cycles(6)
        self.assertEqual({0: 128}, guest.resident_mib())
        self.host.destroy(guest)
        self.cycles(1)
        loads = [round(node.load, 2) for node in self.agent.view().snapshot.nodes.values()]
        self.assertEqual([0, 0, ballast.cpu_demand / 4, 0], loads)

    def test_having_moved_often_does_not_hold_up_the_relief_of_an_overload(self):
        guest = self.moved_guest()
        now, records = self.agent.controller.host.now(), self.agent.controller.journal.records
        records.update(guest.domain.uuid, "guest", lambda record: record.but(moved_at=(now,) * 3))
        self.cycles(13)
        self.boot(0, "ballast", demand=2.8, vcpus=4, xml=PINNED.format(0))
        self.cycles(16)
        self.assertEqual({0: 128}, guest.resident_mib())
        self.cycles(4)
        self.assertNotIn(0, guest.resident_mib())

    def test_a_relieved_node_is_not_filled_again_in_a_lull(self):
        guest = self.boot(0, io=TRAFFIC)
        ballast = self.boot(0, "ballast", demand=2.5, vcpus=4, xml=PINNED.format(0))
        self.start(conf="[moves]\ncooldown = 0\n")
        self.cycles(5)
        ballast.cpu_demand = 1
        self.cycles(12)
        self.assertEqual(1, len(self.results))
        self.host.run(3600)
        self.cycles(4)
        self.assertEqual({0: 128}, guest.resident_mib())


class DayTest(SimulatedTestCase):
    def test_load_that_wavers_around_80_percent_moves_no_guest_often(self):
        figures = day.simulate(self.directory / "day", seed=1, seconds=4 * 3600)
        self.assertGreater(figures.overloads, 3)
        self.assertIn(figures.most_changes, range(1, 9))


class GatheringTest(SimulatedTestCase):
    def setUp(self):
        super().setUp()
        self.guest = self.boot(2)
        self.scatter()
        self.start()
        self.cycles(4)
        self.assertEqual({2: 128}, self.guest.resident_mib())

    def scatter(self):
        self.guest.huge_page_on[:14] = [3] * 14
        self.tree.write_residence(self.guest)

    def test_bringing_stray_pages_home_does_not_keep_a_guest_from_its_nic(self):
        self.guest.packets_per_s = TRAFFIC
        self.cycles(3)
        self.assertEqual({0: 128}, self.guest.resident_mib())

    def test_it_backs_off_when_the_pages_keep_returning(self):
        for _ in range(360):
            self.scatter()
            self.cycles(1)
        self.assertEqual(1, len(self.results))
        self.assertIn("moved too often", self.agent.plan.decisions[0].reason)
