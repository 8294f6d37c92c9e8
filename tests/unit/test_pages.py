"""The page mover, against this machine's own kernel and a simulated one."""

import ctypes
import errno
import mmap
import os
import unittest
from pathlib import Path

from tests.unit.simulated import SimulatedTestCase
from vnuioa_agent.applier.copy import Copy
from vnuioa_agent.host.pages import Libnuma, stray_batches
from vnuioa_agent.host.process import Process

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
        found = {
            page
            for batch in stray_batches(self.process, self.mover, [ABSENT_NODE])
            for page in batch
        }
        self.assertIn(self.touched, found)
        self.assertNotIn(self.untouched, found)
        everywhere = list(self.process.resident_mib())
        self.assertFalse(any(stray_batches(self.process, self.mover, everywhere)))

    def test_the_kernels_error_is_kept(self):
        with self.assertRaises(OSError) as raised:
            self.mover.move(os.getpid(), [self.touched], ABSENT_NODE)
        self.assertEqual(errno.ENODEV, raised.exception.errno)


class CopyTest(SimulatedTestCase):
    def test_stray_pages_spread_evenly_in_small_batches_and_others_stay(self):
        guest = self.boot(2, mib=160)
        guest.huge_page_on[:16] = [1] * 16
        self.tree.write_residence(guest)
        copy = Copy(Process.of(self.tree.root, guest.domain), self.host, (0, 1))
        batches_mib = list(iter(lambda: copy.step(lambda node: 4096), None))
        self.assertEqual({0: 64, 1: 32 + 64}, guest.resident_mib())
        self.assertEqual(8, max(batches_mib))
