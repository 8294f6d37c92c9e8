"""The page mover, against this machine's own kernel and a simulated one."""

import ctypes
import errno
import mmap
import os
import unittest
from pathlib import Path
from unittest import mock

from tests.unit.simulated import SimulatedTestCase
from vnuioa_agent.enforce.page_copy import Copy
from vnuioa_agent.host.pages import Libnuma, batches, move_strays, stray_spans
from vnuioa_agent.host.process import Process
from vnuioa_agent.host.protected import Protected
from vnuioa_agent.privsep.guests import GuestControl

ABSENT_NODE = 1000


class KernelTest(unittest.TestCase):
    def setUp(self):
        self.mover, self.process = Libnuma(), Process(Path("/proc/self"), os.getpid(), 0)
        self.memory = mmap.mmap(-1, 4 * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
        self.memory[0] = 1
        start = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        self.touched, self.untouched = start, start + 3 * mmap.PAGESIZE
        try:
            self.mover.locate(os.getpid(), [start])
        except OSError as error:
            self.skipTest(f"this kernel or its sandbox does not offer move_pages: {error}")

    def test_the_scan_finds_touched_pages_on_other_nodes_and_no_others(self):
        spans = stray_spans(self.process, [ABSENT_NODE])
        with mock.patch.object(self.mover, "move") as move:
            for batch in batches(spans):
                move_strays(self.mover, os.getpid(), batch, [ABSENT_NODE], ABSENT_NODE)
        found = {page for call in move.call_args_list for page in call.args[1]}
        self.assertIn(self.touched, found)
        self.assertNotIn(self.untouched, found)
        self.assertEqual([], stray_spans(self.process, list(self.process.resident_mib())))

    def test_the_kernels_error_is_kept(self):
        with self.assertRaises(OSError) as raised:
            self.mover.move(os.getpid(), [self.touched], ABSENT_NODE)
        self.assertEqual(errno.ENODEV, raised.exception.errno)


class CopyTest(SimulatedTestCase):
    def test_stray_pages_spread_evenly_in_small_batches_and_others_stay(self):
        guest = self.boot(2, mib=160)
        guest.huge_page_on[:16] = [1] * 16
        self.tree.write_residence(guest)
        protected = Protected(self.tree.root)
        control = GuestControl(self.tree.root, protected, lambda: self.host)
        copy = Copy(self.tree.root, protected, control, guest.domain, (0, 1))
        batches_mib = list(iter(lambda: copy.step(lambda node: 4096), None))
        self.assertEqual({0: 64, 1: 32 + 64}, guest.resident_mib())
        self.assertEqual(8, max(batches_mib))

    def test_small_mappings_share_a_batch_and_no_huge_page_is_cut(self):
        spans = [(1, 2), (3, 5), (13, 27)]
        in_bytes = [(low << 20, high << 20) for low, high in spans]
        found = [[(low >> 20, high >> 20) for low, high in batch] for batch in batches(in_bytes)]
        self.assertEqual([[(1, 2), (3, 5), (13, 16)], [(16, 24)], [(24, 27)]], found)
