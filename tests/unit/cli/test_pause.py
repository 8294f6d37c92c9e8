"""`vnuioa pause`, `resume` and `release`, beside a running agent and with none."""

import errno
import json
import os
import subprocess
from unittest import mock

from tests import support
from tests.unit.simulated import ALL_CPUS, NIC_CPUS, PINNED, SLOW_COPY, TRAFFIC, SimulatedTestCase


class PauseTest(SimulatedTestCase):
    def test_it_lasts_across_restarts_until_resume_and_keeps_guests_where_they_are(self):
        confined = self.moved_guest(conf="[moves]\nrelease_on_stop = false\n")
        self.assertEqual(0, self.command("pause")[0])
        remote, newcomer = self.boot(2, "remote", io=TRAFFIC), self.boot(None, "newcomer")
        self.cycles(8)
        self.agent.stop()
        self.start()
        self.cycles(8)
        self.assert_untouched(remote, 2)
        self.assertEqual(
            (NIC_CPUS, set()), (self.tree.cpuset(confined), self.tree.cpuset(newcomer))
        )
        self.assertFalse(self.agent.controller.enforcing())
        self.assertEqual(0, self.command("resume")[0])
        self.cycles(3)
        self.assertEqual({0: 128}, remote.resident_mib())

    def test_it_ends_by_itself_and_status_gives_its_reason_and_its_end(self):
        guest = self.boot(2, io=TRAFFIC)
        self.start()
        until = self.document("pause", "--for", "10 min", "--reason", "ticket\x1b 7")["until"]
        self.answer()
        self.cycles(50)
        self.assert_untouched(guest, 2)
        self.assertEqual(
            {"reason": "ticket\x1b 7", "until": until}, self.document("status")["pause"]
        )
        self.assertIn(f"is paused until {until} (ticket 7).", self.command("status")[1])
        self.cycles(15)
        self.assertEqual({0: 128}, guest.resident_mib())
        self.assertIsNone(self.document("status")["pause"])

    def test_a_later_pause_lengthens_it_but_never_shortens_it(self):
        self.start()
        first = self.document("pause", "--for", "2h", "--reason", "incident")
        second = self.document("pause", "--for", "1h", "--reason", "patching")
        self.assertEqual(
            (first["until"], "incident; patching"), (second["until"], second["reason"])
        )
        self.assertLess(first["until"], self.document("pause", "--for", "1d")["until"])
        self.assertNotIn("until", self.document("pause"))
        self.assertNotIn("until", self.document("pause", "--until", "18:00"))

    def by(self, user, *args):
        with mock.patch.dict(os.environ, SUDO_USER=user):
            return self.command(*args)

    def test_the_end_of_maintenance_does_not_end_an_emergency_stop(self):
        stop, maintenance = ("ann", "pause"), ("bo", "pause", "--for", "1h", "--reason", "patching")
        self.start()
        for order in (stop, maintenance), (maintenance, stop):
            for command in order:
                self.by(*command)
            for _ in range(2):
                self.assertIn("Still paused, by ann@", self.by("bo", "resume")[1])
            self.assertEqual("paused", self.agent.controller.gate.state())
            self.assertIn("Resumed", self.by("ann", "resume")[1])
            self.assertEqual("enforcing", self.agent.controller.gate.state())

    def test_a_resume_that_could_mean_two_pauses_ends_neither(self):
        self.start()
        self.by("root", "pause")
        self.by("root", "pause", "--reason", "patching")
        for user in "root", "other":
            self.assert_refused(self.by(user, "resume"), "still paused", "'patching'", "--all")
        self.assertTrue(self.document("resume", "--reason", "patching")["paused"])
        self.by("root", "pause", "--for", "1h")
        self.assertEqual({"paused": False}, self.document("resume", "--all"))

    def test_anyone_may_end_the_only_pause(self):
        self.start()
        self.tree.write("var/lib/vnuioa/paused", '{"format": 1, "reason": "old", "until": null}')
        self.assertIn("Resumed", self.by("bo", "resume")[1])

    def test_a_file_that_is_empty_damaged_or_newer_is_a_pause_with_no_end(self):
        self.start()
        for text in (
            *("", "{", "[]", '{"format": 2, "reason": "", "until": 1}'),
            *(f'{{"format": 1, "reason": "", "until": {end}}}' for end in ('"x"', "NaN", "1e99")),
        ):
            with self.subTest(text):
                self.tree.write("var/lib/vnuioa/paused", text)
                self.assertEqual("paused", self.agent.controller.gate.state())

    def test_a_full_disk_costs_only_the_reason_and_the_end(self):
        self.start()
        with mock.patch("os.write", side_effect=OSError(errno.ENOSPC, "full")):
            self.assertIn("until 'vnuioa resume'", self.command("pause", "--for", "1h")[1])
        self.assertEqual("paused", self.agent.controller.gate.state())

    def test_an_end_or_a_reason_that_cannot_be_kept_is_refused(self):
        self.start()
        for arguments, words in (
            *((("--for", text), "not a duration") for text in ("2", "", "1h30", "5ms", "1 month")),
            (("--for", "0s"), "must be ahead"),
            (("--for", "60w"), "366 days"),
            (("--until", "2020-01-01 08:00"), "has passed"),
            (("--until", "tea"), "not a time"),
            (("--for", "1h", "--until", "18:00"), "not allowed"),
            (("--reason", "x" * 501), "500"),
        ):
            with self.subTest(arguments):
                self.assert_refused(self.command("pause", *arguments), words)
        self.assertEqual("enforcing", self.agent.controller.gate.state())

    def test_it_ends_a_copy_after_the_batch_in_hand(self):
        guest, move = self.boot(2, io=TRAFFIC), self.host.move
        self.start()
        with mock.patch.object(self.host, "move", lambda *a: (move(*a), self.command("pause"))):
            self.cycles(4)
        self.assertEqual(
            ({0: 8, 2: 120}, ALL_CPUS), (guest.resident_mib(), self.tree.cpuset(guest))
        )


class ReleaseTest(SimulatedTestCase):
    def test_all_needs_no_agent_and_no_journal_and_touches_only_confined_guests_of_novas(self):
        guest, free = self.moved_guest(), self.boot(1, "free")
        pinned = self.boot(3, "pinned", xml=PINNED.format(3))
        foreign = self.host.boot(support.foreign_xml("foreign", 2), 1, node=1)
        self.tree.write(f"sys/fs/cgroup/{foreign.cgroup}/cpuset.cpus", "4-5")
        self.tree.write("var/lib/vnuioa/journal.db", "damaged")
        self.tree.write("etc/nova/nova.conf", "damaged")
        code, out, _ = self.command("release", "--all", "-f", "json")
        found = {g["name"]: g["was_confined"] for g in json.loads(out)["instances"]}
        self.assertEqual((0, {"free": False, "guest": True, "pinned": False}), (code, found))
        cpusets = [self.tree.cpuset(each) for each in (guest, free, pinned, foreign)]
        self.assertEqual([ALL_CPUS, set(), set(), {4, 5}], cpusets)

    def test_a_running_agent_ends_the_copy_and_leaves_the_guest_out_until_resume(self):
        guest = self.moved_guest(conf=SLOW_COPY)
        code, out, _ = self.command("release", guest.domain.uuid.upper())
        self.assertEqual(0, code)
        self.assertIn("Released guest", out)
        resident = guest.resident_mib()
        self.cycles(20)
        self.assertEqual((ALL_CPUS, resident), (self.tree.cpuset(guest), guest.resident_mib()))
        self.command("resume")
        self.cycles(12)
        self.assertEqual({0: 128}, guest.resident_mib())

    def test_it_is_moved_again_after_an_hour(self):
        guest = self.moved_guest(conf=SLOW_COPY)
        self.command("release", "guest")
        self.host.run(3600)
        self.cycles(4)
        self.assertEqual(NIC_CPUS, self.tree.cpuset(guest))

    def test_a_dead_agents_guests_are_released_and_the_next_agent_may_lease_them(self):
        guest, others = self.moved_guest(), self.boot(1, "confined-by-another")
        self.confine(others, "4-7")
        (released,) = self.document("release", "--orphans")["instances"]
        self.assertEqual(
            ("guest", [], [1]), (released["name"], self.lease(guest), self.lease(others))
        )
        self.start()
        self.wait_until(lambda: self.lease(guest) == [0], 120)

    def test_no_output_lets_a_guests_name_run(self):
        title = "web $(touch ran) `touch ran` '; touch ran; '\"; touch ran #"
        self.moved_guest(title=title)
        self.answer()
        for command in ("status", "history", "explain guest", "release --all"):
            script = self.command(*command.split(), "-f", "shell", "--prefix", "v_")[1]
            shown = subprocess.check_output(
                ["sh", "-ec", 'eval "$1"; set', "sh", script], cwd=self.directory, text=True
            )
            self.assertIn("$(touch ran)", shown)
            self.assertFalse((self.directory / "ran").exists(), command)

    def test_one_guest_that_fails_does_not_keep_the_others_confined(self):
        guest = self.moved_guest()
        self.tree.write("run/libvirt/qemu/a-broken-one.xml", "<domstatus")
        self.assert_refused(self.command("release", "--all"), "a-broken-one", "damaged")
        self.assertEqual(ALL_CPUS, self.tree.cpuset(guest))

    def test_a_wrong_or_missing_guest_is_one_line(self):
        guest = self.moved_guest()
        self.assert_refused(self.command("release", "gust"), "no running guest", "gust")
        self.assert_refused(self.command("release", ""), "no running guest")
        self.assert_refused(self.command("release"), "INSTANCE", "--all")
        self.assert_refused(self.command("release", "guest", "--all"), "not allowed")
        self.assertEqual(NIC_CPUS, self.tree.cpuset(guest))
