"""The guests' past: what the agent records, and what `explain` and `history` make of it."""

import contextlib
import sqlite3
import time
from unittest import mock

from tests.unit.simulated import PINNED, TRAFFIC, SimulatedTestCase
from vnuioa_agent.model.spans import utc_text
from vnuioa_agent.state.timeline import writer

HOSTILE = "\x9b31m\u202e{0}%s"


class TimelineTestCase(SimulatedTestCase):
    def setUp(self):
        super().setUp()
        self.enterContext(mock.patch.object(time, "time", self.host.clock.epoch_s))
        self.path = self.tree.root / "var/lib/vnuioa/timeline.db"
        self.host.run(60 - self.now() % 60)

    def now(self):
        return self.host.clock.epoch_s()

    def at(self, name, epoch_s):
        return self.document("explain", name, "--at", utc_text(epoch_s))

    def verdict(self, name, epoch_s):
        verdict = self.at(name, epoch_s)["verdict"]
        return " ".join([f"{verdict['slowed_by_us']}:", *verdict["reasons"]])


class ExplainTest(TimelineTestCase):
    def test_each_minute_has_the_figures_of_that_minute_also_once_the_guest_has_gone(self):
        guest, began = self.boot(2, demand=0.5, io=TRAFFIC, title=HOSTILE), self.now()
        self.boot(2, "busy", demand=1.5), self.boot(2, "idle", demand=0.1), self.boot(1, "far")
        self.start("observe")
        self.cycles(12)
        guest.cpu_demand = 1.5
        self.cycles(12)
        self.host.destroy(guest)
        self.cycles(6)
        early, late = (self.at(HOSTILE, began + s) for s in (90, 150))
        wanted = {
            "cpu_demand": 0.5,
            "io_per_s": TRAFFIC,
            "cpu_us_per_request": 25,
            "a_m": 1,
            "a_n": 0.3226,
            "measured_s": 60,
            "home_load": 2.1 / 4,
        }
        for key, value in wanted.items():
            self.assertAlmostEqual(value, early["figures"][key], delta=value / 100, msg=key)
        self.assertAlmostEqual(1.5, late["figures"]["cpu_demand"], delta=0.01)
        self.assertEqual((utc_text(began + 60), [2]), (early["start"], early["figures"]["home"]))
        self.assertEqual(["busy"], [each["name"] for each in early["neighbours"]])
        self.assertEqual("no: The agent was not enforcing.", self.verdict("guest", began + 90))
        text = self.command("explain", "guest", "--since", "1h")[1]
        self.assertRegex(text, r"\nCPUs +▃▃██ 1\.0\n")
        self.assertRegex(
            text, r"(?s)\nWaiting +▁+ 0%\n.*Full\sbars\sare:\sCPUs\s1\.5,\sWaiting\s10%"
        )
        self.assertTrue(text.replace("\n", "").isprintable(), text)
        self.assert_refused(self.command("explain", "guest", "--at", "1h ago"), "its record runs")
        self.assert_refused(self.command("explain", "gust", "--at", "2m"), "no guest on record")

    def test_a_move_and_a_starvation_are_named_in_their_own_minutes_and_no_other(self):
        guest, began = self.boot(2, demand=2, io=TRAFFIC), self.now()
        self.boot(1, "bystander", demand=0.01)
        self.start()
        self.wait(200)
        self.host.start_hog(range(4), 8)
        self.wait(50)
        self.assertRegex(self.verdict("guest", began + 30), "^possibly: .* copied 128 MiB of its")
        self.assertRegex(self.verdict("bystander", began + 30), "^possibly: .* for other guests")
        self.assertRegex(self.verdict("guest", began + 130), "^no: It had a lease, but hardly")
        self.assertRegex(self.verdict("bystander", began + 130), "^no: The agent neither")
        self.assertRegex(self.verdict("guest", began + 200), "^yes: A lease starved it once")
        for second, trigger in ((30, "plan"), (200, "starved")):
            events = self.at("guest", began + second)["events"]
            self.assertIn(trigger, [event["trigger"] for event in events])
        self.assertEqual([], self.at("guest", began + 130)["events"])
        text = self.command("explain", guest.domain.uuid, "--at", utc_text(began + 200))[1]
        self.assertIn("\nAgent      C==S\n              ^\n", text)
        self.assertLessEqual(max(map(len, text.splitlines())), 80, text)

    def test_a_copy_counts_in_each_minute_that_it_lasted_for(self):
        began = self.now()
        self.boot(2, io=TRAFFIC)
        self.start(conf="copy_rate = 2\n")
        self.wait(130)
        copied = [self.at("guest", began + s)["figures"]["copied_mib"] for s in (30, 90)]
        self.assertEqual(128, sum(copied))
        self.assertAlmostEqual(64, copied[0], delta=10)

    def test_a_guest_that_waits_is_told_whom_the_agent_put_on_its_node(self):
        pinned, began = self.boot(0, "pinned", demand=0.5, xml=PINNED.format(0)), self.now()
        self.moved_guest("newcomer")
        self.cycles(14)
        pinned.other_wait = 0.2
        self.cycles(7)
        self.assertRegex(self.verdict("pinned", began + 130), "^no")
        self.assertRegex(
            self.verdict("pinned", began + 200), "^possibly: .* put its busy neighbour newcomer on"
        )

    def test_a_name_that_was_used_again_means_the_guest_that_had_it_then(self):
        first, began = self.boot(1, "first", title="web"), self.now()
        self.start("observe")
        self.cycles(9)
        self.host.destroy(first)
        self.cycles(6)
        self.boot(1, "second", title="web")
        self.cycles(18)
        names = [self.at("web", began + s)["instance"]["name"] for s in (30, 200)]
        self.assertEqual(["first", "second"], names)

    def test_a_restart_within_a_minute_keeps_both_parts_of_it(self):
        self.boot(1)
        began = self.now()
        for cycles in (2, 7):
            self.start("observe")
            self.cycles(cycles)
            self.agent.stop()
            self.host.clock.stopping.clear()
        self.assertEqual(40, self.at("guest", began + 1)["figures"]["measured_s"])

    def test_times_that_make_no_sense_are_refused(self):
        self.start("observe")
        for arguments, words in (
            (("--at", "now"), "nothing is on record yet"),
            (("--at", "2099-01-01"), "still to come"),
            (("--at", "01/02/2024 10:00"), "ambiguous"),
            (("--until", "now"), "needs --since"),
            (("--since", "1h", "--until", "2h"), "after the end"),
        ):
            self.assert_refused(self.command("explain", "guest", *arguments), words)


class FaultTest(TimelineTestCase):
    def test_a_damaged_file_is_set_aside_and_costs_only_the_history(self):
        self.tree.write("var/lib/vnuioa/timeline.db", "damaged " * 100)
        self.start("observe")
        self.assert_refused(self.command("explain", "guest", "--at", "now"), "not a database")
        began = self.now()
        with self.assertLogs("vnuioa_agent", "WARNING") as logs:
            guest = self.moved_guest()
            self.cycles(10)
        self.assertEqual({0: 128}, guest.resident_mib())
        self.assertIn("set aside", "".join(logs.output))
        self.assertEqual(128, self.at("guest", began + 30)["figures"]["copied_mib"])

    def test_while_it_cannot_be_written_moves_go_on_and_the_last_minutes_wait(self):
        full = sqlite3.OperationalError("database or disk is full")
        with mock.patch.object(writer, "_add", side_effect=full):
            guest = self.moved_guest()
            self.cycles(90)
            self.assertEqual(("timeline",), self.agent.view().failing)
        self.cycles(1)
        self.assertEqual(((), {0: 128}), (self.agent.view().failing, guest.resident_mib()))
        self.assertEqual(
            600, self.document("explain", "guest", "--since", "1d")["figures"]["measured_s"]
        )

    def test_a_later_releases_file_is_left_as_it_is(self):
        self.path.parent.mkdir(parents=True)
        with contextlib.closing(sqlite3.connect(self.path)) as db:
            db.execute("PRAGMA user_version = 2")
        before = self.path.read_bytes()
        self.moved_guest()
        self.cycles(6)
        self.assertEqual(before, self.path.read_bytes())
        self.assert_refused(self.command("explain", "guest", "--at", "now"), "later release")

    def test_it_can_be_turned_off(self):
        self.boot(1)
        self.start("observe", "[timeline]\nmax_size = 0\n")
        self.cycles(14)
        self.assertFalse(self.path.exists())


class HistoryTest(TimelineTestCase):
    def test_since_leaves_out_earlier_moves_and_the_totals_add_up_the_rest(self):
        self.moved_guest("early", demand=0.5)
        self.cycles(30)
        self.boot(2, "late", demand=0.5, io=TRAFFIC, mib=64)
        self.cycles(6)
        for arguments, copies, mib in (((), 2, 192), (("--since", "3 minutes ago"), 1, 64)):
            totals = self.document("history", *arguments)["totals"]
            self.assertEqual((copies, mib), (totals["copies"], totals["copied_mib"]))
        self.assertIn("Copies    2, of 192 MiB in all", self.command("history")[1])
