"""No fault of the disk under the agent's state may fail a cycle."""

import errno
import os
import random
import shutil
import sqlite3
from unittest import mock

from tests.unit.simulated import ALL_CPUS, TRAFFIC, SimulatedTestCase


class FaultTest(SimulatedTestCase):
    def setUp(self):
        super().setUp()
        self.state = self.tree.root / "var/lib/vnuioa"
        self.guest = self.moved_guest()
        self.boot(3, "other", io=TRAFFIC)
        self.cycles(8)

    def test_a_flipped_bit_in_any_file_fails_no_cycle(self):
        self.command("pause", "--for", "1s", "--reason", "patching")
        self.agent.controller.journal.close()
        files = {path: path.read_bytes() for path in sorted(self.state.iterdir())}
        draw = random.Random(os.environ.get("VNUIOA_SEED", 1))
        for _ in range(int(os.environ.get("VNUIOA_FLIPS", 60))):
            path = draw.choice([*files, *[self.state / "journal.db"] * 4])
            data = bytearray(files[path])
            at, bit = draw.choice([at for at, byte in enumerate(data) if byte]), draw.randrange(8)
            data[at] ^= 1 << bit
            shutil.rmtree(self.state)
            self.state.mkdir()
            for each, content in {**files, path: data}.items():
                each.write_bytes(content)
            with self.subTest(path.name, near=bytes(data[max(0, at - 20) : at + 5]), bit=bit):
                self.start()
                self.cycles(7)
                self.assertNotIn("cycle", self.agent.view().failing)
            self.agent.controller.journal.close()

    def test_a_read_only_disk_fails_no_cycle_and_a_starved_guest_is_released(self):
        self.command("release", "other")
        self.host.run(3600)
        self.agent.controller.journal.close()
        connect = sqlite3.connect

        def read_only(path, **how):
            return connect(f"file:{path}?mode=ro&immutable=1", **how, uri=True)

        self.enterContext(mock.patch("sqlite3.connect", read_only))
        for call in ("unlink", "rename", "replace", "touch"):
            refusal = OSError(errno.EROFS, "Read-only file system")
            self.enterContext(mock.patch(f"pathlib.Path.{call}", side_effect=refusal))
        self.guest.other_wait = 0.5
        self.cycles(8)
        self.assertEqual(ALL_CPUS, self.tree.cpuset(self.guest))
        self.assertEqual(("journal", "timeline"), self.agent.view().failing)
