"""`vnuioa status`, `explain` and `history`, answered by a running agent."""

import csv
import io
import os
import socket
import stat
from unittest import mock

from prometheus_client import generate_latest, parser

from tests import support
from tests.unit.simulated import IO_FLAVOR, PINNED, TRAFFIC, SimulatedTestCase
from vnuioa_agent.api import unix_socket
from vnuioa_agent.reporting.metrics import Metrics

HOSTILE = '=cmd|"x"\n\u009b31m\u202e{0}%s'


class SeeingTestCase(SimulatedTestCase):
    def observe(self, mode="observe", conf=""):
        self.start(mode, conf)
        self.answer()
        self.cycles(1)

    def text(self, *args):
        code, out, err = self.command(*args)
        self.assertEqual((0, ""), (code, err))
        self.assertLessEqual(max(map(len, out.splitlines())), 80, out)
        return out


class StatusTest(SeeingTestCase):
    def test_guests_come_worst_first_with_what_enforce_would_do(self):
        self.boot(0, "instance-1", io=TRAFFIC, title="near")
        self.boot(2, "instance-2", io=TRAFFIC, title="far")
        self.boot(1, "instance-3", io=TRAFFIC, xml=PINNED.format(1), title="pinned")
        self.observe()
        status = self.document("status")
        self.assertEqual(("observing", ["eth0"]), (status["agent"], status["nodes"]["0"]["nics"]))
        self.assertEqual(
            [("far", 0.4421, "move"), ("pinned", 0.5686, "stay"), ("near", 1, "stay")],
            [(g["display_name"], g["score"], g["action"]) for g in status["instances"]],
        )
        self.assertRegex(
            self.text("status"), r"far +\| io +\| 2 +\| 1.00 . 0.32 . 0.32 . 0.44 +. move to 0"
        )

    def test_a_terminal_gets_the_worst_guests_that_fit_and_a_pipe_gets_all(self):
        for number in range(30):
            name = f"instance-{number:08x}"
            self.boot(number % 4, name, 0.05, TRAFFIC, mib=16, title=f"{'long' * 10}{number}")
        self.observe()
        self.assertEqual(30, self.text("status").count("| instance-"))
        with (
            mock.patch.object(support.Stream, "isatty", return_value=True),
            mock.patch.dict(os.environ, LINES="24", COLUMNS="80"),
        ):
            screen = self.text("status")
            self.assertEqual(30, self.text("status", "--all").count("| instance-"))
        self.assertLessEqual(len(screen.splitlines()), 24)
        self.assertIn("25 more score 0.44 or better", screen)

    def test_watch_refreshes_until_interrupted(self):
        self.observe()
        with mock.patch("time.sleep", side_effect=[None, None, KeyboardInterrupt]):
            self.assertEqual(3, self.text("status", "--watch").count("No guest is running"))

    def test_a_pause_shows_at_once_and_an_agent_with_no_sample_says_so(self):
        self.start()
        self.answer()
        self.assert_refused(self.command("status"), "no sample yet", "10 s")
        self.cycles(1)
        self.command("pause")
        self.assertEqual("paused", self.document("status")["agent"])


class ExplainTest(SeeingTestCase):
    def advice(self, name):
        return " ".join(self.document("explain", name)["advice"])

    def test_it_gives_the_path_each_nodes_score_and_the_decision(self):
        guest = self.boot(2, "instance-2", io=TRAFFIC, title="web")
        self.boot(1, "busy", demand=2.8, vcpus=3, xml=PINNED.format(1))
        self.observe()
        for name in ("web", "instance-2", guest.domain.uuid.upper().replace("-", "")):
            found = self.document("explain", name)
            self.assertEqual(guest.domain.uuid, found["instance"]["uuid"])
        self.assertEqual(
            [(1, None), (0.5686, "node 1 would have 95% at home"), (0.4421, None), (0.5686, None)],
            [(place["score"], place["obstacle"]) for place in found["alternatives"]],
        )
        self.assertRegex(
            self.text("explain", "web"),
            r"(?s)-> br0 -> eth0, on node 0.*Would do +move to 0, to score 1.00.*mode = enforce",
        )

    def test_a_moved_guest_shows_why_it_moved(self):
        self.moved_guest()
        self.answer()
        self.cycles(1)
        self.assertRegex(
            self.text("explain", "guest"), r"Last move .* move to 0, done: gets closer"
        )

    def test_each_guest_that_cannot_be_moved_has_its_remedy(self):
        locked = "<memoryBacking><locked/></memoryBacking>"
        self.boot(0, "full", demand=3, vcpus=3, xml=PINNED.format(0))
        self.boot(2, "pinned", demand=0.2, specs=IO_FLAVOR, xml=PINNED.format(2))
        self.boot(2, "locked", demand=0.2, specs=IO_FLAVOR, xml=locked)
        self.boot(2, "listed", demand=0.2, specs=IO_FLAVOR)
        self.boot(1, "crowded-out", specs=IO_FLAVOR)
        self.host.boot(support.foreign_xml("other", 1), 0.1, TRAFFIC, node=3)
        self.observe(conf="[guests]\nexclude_instances = listed\n")
        for name, words in (
            ("pinned", "resize"),
            ("locked", "reboot --hard"),
            ("listed", "[guests]"),
            ("crowded-out", "live-migration"),
            ("other", "Nova did not start it"),
        ):
            self.assertIn(words, self.advice(name))
        self.assertEqual("", self.advice("full"))

    def test_a_tenant_cannot_take_over_another_guests_name(self):
        victim = self.boot(0, "instance-1", title="twin")
        self.boot(1, "instance-2", title=victim.domain.uuid)
        self.boot(1, "instance-3", title="instance-1")
        self.boot(1, "instance-4", title="twin")
        self.observe()
        for name in (victim.domain.uuid, "instance-1"):
            self.assertEqual("instance-1", self.document("explain", name)["instance"]["name"])
        self.assert_refused(self.command("explain", "twin"), "2 guests", victim.domain.uuid)
        self.assert_refused(self.command("release", "twin"), "2 guests")
        self.assertEqual(1, self.text("status").count("instance-1"))


class HistoryTest(SeeingTestCase):
    def test_it_outlasts_the_guest_and_the_agent(self):
        guest = self.moved_guest(title="web")
        self.boot(None, "newcomer")
        self.host.destroy(guest)
        self.cycles(1)
        self.agent.stop()
        (move,) = (m for m in self.document("history", "web")["moves"] if m["trigger"] == "plan")
        keys = "score_before", "score_after", "copied_mib", "duration_s", "status"
        self.assertEqual([0.4421, 1, 128, 0.5, "done"], [move[key] for key in keys])
        self.assertIn("score 0.44 -> 1.00, 128 MiB copied, 0.5 s", self.text("history"))
        triggers = {move["trigger"] for move in self.document("history")["moves"]}
        self.assertEqual({"lease", "plan", "boot"}, triggers)
        self.assert_refused(self.command("history", "wbe"), "wbe")

    def test_reading_changes_no_journal_and_makes_none(self):
        self.start("observe")
        (journal := self.tree.root / "var/lib/vnuioa/journal.db").unlink()
        self.assertIn("No move is on record", self.text("history"))
        self.assertFalse(journal.exists())
        self.tree.write("var/lib/vnuioa/journal.db", "damaged " * 100)
        self.assert_refused(self.command("history"), journal, "doctor")
        self.assertEqual([journal], list(journal.parent.iterdir()))


class TenantsTextTest(SeeingTestCase):
    def test_a_name_stays_text_in_terminals_logs_csv_and_labels(self):
        with self.assertLogs("vnuioa_agent", "INFO") as logs:
            self.moved_guest(title=HOSTILE)
        self.answer()
        self.cycles(1)
        shown = [self.text(*c) for c in (["status"], ["explain", HOSTILE], ["history"])]
        shown += (self.command("explain", "guest", "-f", f)[1] for f in ("value", "shell", "yaml"))
        for text in (*shown, *logs.output):
            self.assertTrue(text.replace("\n", "").isprintable(), text)
        self.assertEqual(HOSTILE, self.document("status")["instances"][0]["display_name"])
        plain = '=cmd|"x" 31m {0}%s'
        for command in ("status", "history"):
            rows = csv.DictReader(io.StringIO(self.command(command, "-f", "csv")[1]))
            self.assertEqual({f"'{plain}"}, {row["display_name"] for row in rows})
        scraped = generate_latest(Metrics(self.api.status).registry).decode()
        families = {f.name: f for f in parser.text_string_to_metric_families(scraped)}
        self.assertEqual(plain, families["vnuioa_instance_info"].samples[0].labels["display_name"])


class SocketTest(SeeingTestCase):
    def test_it_admits_no_others_and_outlasts_a_bad_request(self):
        self.observe()
        path = unix_socket.socket_path(self.tree.root)
        self.assertEqual(0o660, stat.S_IMODE(path.stat().st_mode))
        for request in (b"\xff\n", b"[]\n", b'{"method": "view", "args": {}}\n'):
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(str(path))
                connection.sendall(request)
                self.assertIn(b'"error"', connection.recv(4096))
        self.assertEqual("host", self.document("status")["host"])

    def test_a_member_of_the_group_pauses_and_releases_through_the_agent(self):
        guest = self.moved_guest()
        self.answer()
        with (
            mock.patch("os.geteuid", return_value=1000),
            mock.patch("vnuioa_agent.cli.standalone.direct_api", side_effect=PermissionError),
        ):
            self.assertEqual({"paused": True}, self.document("pause"))
            self.assertTrue(self.document("release", "guest")["instances"][0]["was_confined"])
        self.assertEqual(16, len(self.tree.cpuset(guest)))


class OverloadTest(SeeingTestCase):
    def test_load_that_wavers_is_one_overload_and_a_calm_host_logs_nothing(self):
        guest = self.boot(1, vcpus=4, xml=PINNED.format(1))
        self.observe()
        with self.assertNoLogs("vnuioa_agent", "INFO"):
            self.cycles(40)
        with self.assertLogs("vnuioa_agent", "INFO") as logs:
            for guest.cpu_demand in (3.8, 2.8) * 4 + (1, 1, 1):
                self.cycles(4)
        self.assertEqual(
            ["Node 1 is overloaded", "Node 1 is no longer overloaded"],
            [record.getMessage().partition(",")[0] for record in logs.records],
        )
