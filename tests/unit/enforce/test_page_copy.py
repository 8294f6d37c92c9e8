"""Copying a guest's memory, one batch at a time."""

import itertools
from unittest import mock

from tests.unit.simulated import SimulatedTestCase
from vnuioa_agent.enforce.page_copy import Copy, UnpacedCopy
from vnuioa_agent.host.protected import Protected
from vnuioa_agent.model.errors import Refused
from vnuioa_agent.privsep.guests import GuestControl


def plenty(node):
    return 1000


class CopyTest(SimulatedTestCase):
    """The guest has four batches of 8 MiB, on node 2."""

    def setUp(self):
        super().setUp()
        self.guest = self.boot(2, mib=32)

    def copy(self, *nodes, kind=Copy):
        root = self.tree.root
        control = GuestControl(root, Protected(root), lambda: self.host)
        return kind(root, Protected(root), control, self.guest.domain, nodes)

    def assert_refused(self, words, call, *args):
        with self.assertRaises(Refused) as caught:
            call(*args)
        self.assertEqual(words, str(caught.exception))

    def test_each_step_moves_one_batch_until_none_is_left(self):
        copy = self.copy(0)
        self.assertEqual(32, copy.total_mib)
        steps = [(copy.step(plenty), copy.stray_mib()) for _ in range(5)]
        self.assertEqual([(8, 24), (8, 16), (8, 8), (8, 0), (None, 0)], steps)
        self.assertEqual({0: 32}, self.guest.resident_mib())

    def test_a_guest_that_is_there_already_has_nothing_to_copy(self):
        copy = self.copy(1, 2)
        self.assertEqual((0, None), (copy.total_mib, copy.step(plenty)))

    def test_pages_that_are_on_any_of_the_nodes_stay(self):
        self.guest.huge_page_on[:3] = [1, 1, 1]
        self.tree.write_residence(self.guest)
        copy = self.copy(0, 1)
        self.assertEqual((26, 2), (copy.total_mib, copy.step(plenty)))
        self.assertEqual({0: 2, 1: 6, 2: 24}, self.guest.resident_mib())

    def test_pages_that_stray_meanwhile_are_moved_with_their_batch(self):
        self.guest.huge_page_on[1:] = [0] * 15
        self.tree.write_residence(self.guest)
        copy = self.copy(0)
        self.guest.huge_page_on[1] = 2
        self.assertEqual((2, 4, 0), (copy.total_mib, copy.step(plenty), copy.stray_mib()))

    def test_several_nodes_get_equal_shares(self):
        copy = self.copy(0, 1)
        for _ in range(4):
            copy.step(plenty)
        self.assertEqual({0: 16, 1: 16}, self.guest.resident_mib())

    def test_a_node_without_room_for_a_batch_is_passed_over(self):
        self.copy(0, 1).step({0: 7.9, 1: 8}.get)
        self.assertEqual({1: 8, 2: 24}, self.guest.resident_mib())

    def test_it_gives_up_when_no_node_has_room(self):
        self.assert_refused(
            "nodes 0, 1 ran short of free memory", self.copy(0, 1).step, lambda n: 7
        )
        self.assert_untouched(self.guest, 2)

    def test_it_gives_up_once_two_huge_pages_have_split_during_its_batches(self):
        move, splits = self.host.move, itertools.count(101)

        def move_and_split(*args):
            move(*args)
            self.tree.write("proc/vmstat", f"thp_migration_split {next(splits)}")

        self.tree.write("proc/vmstat", "thp_migration_split 100")
        copy = self.copy(0)
        with mock.patch.object(self.host, "move", move_and_split):
            self.assertEqual([8, 8], [copy.step(plenty), copy.step(plenty)])
            words = "huge pages began to split on their way to node 0"
            self.assert_refused(words, copy.step, plenty)

    def test_splits_between_its_batches_are_someone_elses(self):
        copy = self.copy(0)
        for splits in (10, 20, 30):
            self.tree.write("proc/vmstat", f"thp_migration_split {splits}")
            self.assertEqual(8, copy.step(plenty))

    def test_the_loss_of_one_huge_page_is_no_reason_to_give_up(self):
        copy, stat = self.copy(0), f"sys/fs/cgroup/{self.guest.cgroup}/memory.stat"
        splits = mock.patch(
            "vnuioa_agent.enforce.page_copy.read_huge_page_splits",
            side_effect=itertools.count(0, 9),
        )
        with splits:
            for mib in (32, 30):
                self.tree.write(stat, f"anon_thp {mib << 20}")
                self.assertEqual(8, copy.step(plenty))
            self.tree.write(stat, f"anon_thp {28 << 20}")
            self.assertRaises(Refused, copy.step, plenty)

    def test_an_unpaced_copy_tries_each_node_once_and_only_if_its_pages_fit(self):
        self.guest.huge_page_on[:3] = [1, 1, 1]
        self.tree.write_residence(self.guest)
        copy = self.copy(0, kind=UnpacedCopy)
        self.assert_refused("node 0 ran short of free memory", copy.step, lambda node: 25)
        with mock.patch.object(self.host, "migrate"):  # The kernel moves none of them.
            self.assertEqual([26, 6, None], [copy.step(plenty) for _ in range(3)])

    def test_it_does_not_go_on_with_a_guest_that_was_hard_rebooted(self):
        copy = self.copy(0)
        self.host.destroy(self.guest)
        rebooted = self.boot(2, mib=32)
        self.assert_refused("it is gone", copy.step, plenty)
        self.assert_refused("it is gone", copy.stray_mib)
        self.assert_untouched(rebooted, 2)
