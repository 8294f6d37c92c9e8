"""Undoing a move that hurt."""

from tests.unit.simulated import PINNED, TRAFFIC, SimulatedTestCase

MOVED, UNDONE = ("plan", "move", "done"), ("undo", "move", "done")


class UndoTest(SimulatedTestCase):
    def test_a_move_after_which_the_guest_waits_is_undone_and_not_tried_again_for_an_hour(self):
        guest = self.moved_guest()
        guest.other_wait = 0.07
        self.cycles(3)
        self.assert_stayed(guest, 2)
        (undo,) = (result for result in self.results if result.trigger == "undo")
        self.assertIn("it waits for a CPU 7% of the time", undo.decision.reason)
        for _ in range(360):
            guest.other_wait = 0.07 * (0 in guest.resident_mib())
            self.cycles(1)
        self.assertEqual([MOVED, UNDONE], self.moves())

    def test_pages_go_back_even_if_a_few_lay_on_the_new_node_before(self):
        self.check_undo_with_a_few_pages_on(0)

    def test_an_undo_does_not_send_half_the_pages_to_a_node_that_had_a_few(self):
        self.check_undo_with_a_few_pages_on(1)

    def check_undo_with_a_few_pages_on(self, node):
        guest = self.boot(2, io=TRAFFIC)
        guest.huge_page_on[:12] = [node] * 12
        self.tree.write_residence(guest)
        self.start()
        self.cycles(4)
        guest.other_wait = 0.07
        self.cycles(3)
        self.assertEqual([MOVED, UNDONE], self.moves())
        self.assertEqual({2: 128}, guest.resident_mib())

    def test_a_move_after_which_a_neighbour_waits_is_undone(self):
        neighbour = self.boot(0, "neighbour", xml=PINNED.format(0))
        guest = self.moved_guest()
        neighbour.other_wait = 0.07
        self.cycles(3)
        self.assertIn("neighbour waits for a CPU", self.results[-1].decision.reason)
        self.assertEqual({2: 128}, guest.resident_mib())

    def test_a_brief_an_old_or_a_distant_wait_undoes_nothing(self):
        waiting = self.boot(0, "waiting", demand=0.5, xml=PINNED.format(0))
        distant = self.boot(1, "distant", xml=PINNED.format(1))
        waiting.other_wait = 0.3
        guest = self.moved_guest()
        distant.other_wait = 0.3
        for guest.other_wait in (0.07, 0, 0) * 3:
            self.cycles(1)
        self.assertEqual([MOVED], self.moves())

    def test_a_wait_after_the_trial_undoes_nothing(self):
        guest = self.moved_guest()
        self.cycles(12)
        guest.other_wait = 0.07
        self.cycles(6)
        self.assertEqual([MOVED], self.moves())

    def test_it_stays_if_its_old_home_has_filled(self):
        for filling in ({"demand": 4}, {"demand": 0, "mib": 3900}):
            self.setUp()
            guest = self.moved_guest()
            self.boot(2, "newcomer", vcpus=4, xml=PINNED.format(2), **filling)
            guest.other_wait = 0.07
            self.cycles(6)
            self.assertEqual([MOVED], self.moves(), filling)
