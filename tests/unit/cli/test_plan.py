import json
import os
import subprocess
import sys

from tests import support
from tests.hosts import guest, host, random_host
from vnuioa_agent.model import snapshot_format

FIXTURE = support.FIXTURES / "snapshot-1.json"


class PlanCommandTest(support.TestCase):
    def plan(self, document, *args):
        text = document if isinstance(document, str | bytes) else json.dumps(document)
        return self.vnuioa("plan", "--snapshot", self.file(text), *args)

    def test_a_saved_format_1_snapshot_gives_its_plan(self):
        plan = self.vnuioa_json("plan", "--snapshot", FIXTURE)
        self.assertEqual({"0": 0.3438, "1": 0.4062}, plan["load_after"])
        first = plan["instances"][0]
        self.assertEqual(
            ("move", [0], [0], 0.5686),
            (first["action"], first["cpu_nodes"], first["memory_nodes"], first["score"]),
        )

    def test_a_name_that_the_terminal_cannot_show_is_escaped(self):
        snapshot = self.file(FIXTURE.read_text().replace("instance-00000001", "caf\\u00e9"))
        command = [support.BIN / "vnuioa", "plan", "--snapshot", snapshot]
        environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
        self.assertIn(rb"caf\xe9", subprocess.check_output(command, env=environment))

    def test_a_snapshot_survives_being_saved(self):
        for seed in range(20):
            snapshot = random_host(seed)
            text = json.dumps(snapshot_format.as_json(snapshot))
            self.assertEqual(snapshot, snapshot_format.loads(text.encode()))

    def test_the_way_a_file_was_saved_changes_nothing(self):
        text = FIXTURE.read_text()
        expected = self.plan(text)
        for data in (text.encode("utf-8-sig"), text.replace("\n", "\r\n").encode("utf-16")):
            self.assertEqual(expected, self.plan(data))

    def test_the_table_shows_names_as_plain_text(self):
        code, out, _ = self.plan(
            snapshot_format.as_json(host(guest("\x1b[2Jweb\nx", on=2, io=True)))
        )
        self.assertEqual(0, code)
        self.assertRegex(out, r"\[2Jweb x +\| io .* move to 0")
        self.assertNotIn("\x1b", out)

    def test_a_configuration_file_sets_the_policy_and_its_settings(self):
        for text, action, memory_nodes in (
            ("[DEFAULT]\npolicy = paper", "move", []),
            ("[scoring]\nmin_gain = 0.9", "stay", []),
        ):
            plan = self.vnuioa_json("plan", "--snapshot", FIXTURE, "--config-file", self.file(text))
            first = plan["instances"][0]
            self.assertEqual((action, memory_nodes), (first["action"], first["memory_nodes"]))

    def test_an_unknown_policy_or_an_unreadable_file_is_one_line(self):
        self.assert_refused(self.plan("{}", "--policy", "best"), "best", "affinity")
        self.assert_refused(self.vnuioa("plan", "--snapshot", self.directory / "absent"), "absent")
        self.assert_refused(self.vnuioa("plan", "--snapshot", self.directory), "directory")
        self.assert_refused(self.vnuioa("plan"), "--snapshot")

    def test_what_is_not_a_snapshot_is_one_line(self):
        for text, words in (
            ("", "not JSON"),
            (FIXTURE.read_text()[:100], "not JSON"),
            ("+------+\n| Node |", "-f json"),
            (b"\xff\x00\xfe", "not JSON"),
            ("[" * 100_000, "nested too deeply"),
            ("[]", "the snapshot must be an object"),
            (" " * (16 << 20) + "{}", "limit of 16 MiB"),
        ):
            self.assert_refused(self.plan(text), words)

    def test_a_bad_field_is_named(self):
        for path, value, words in (
            ("format", 2, "format must be 1"),
            ("nodes", {}, "nodes has 0 entries"),
            ("nodes.0.load", float("nan"), "nodes.0.load must be from 0"),
            ("nodes.0.load", "0.5", "nodes.0.load must be a number"),
            ("nodes.0.cpus", 1.5, "nodes.0.cpus must be a whole number"),
            ("nodes.1.free_mib", -1, "nodes.1.free_mib"),
            ("nodes.one", {}, "a key of nodes"),
            ("latency.0.1", 0, "latency.0.1 must be above 0"),
            ("latency.1", None, "latency.1 is missing"),
            ("instances.0.kind", "pinned", "instances[0].kind must be one of floating"),
            ("instances.0.vcpus", 0, "instances[0].vcpus"),
            ("instances.0.cpu_demand", True, "instances[0].cpu_demand"),
            ("instances.0.run_share", {}, "instances[0].run_share"),
            ("instances.0.resident_mib", {"7": 1}, "instances[0].resident_mib must be one of"),
            ("instances.1.confined_to", [7], "instances[1].confined_to[0]"),
            ("instances.1.uuid", "0b6f7a52-1c0e-4d55-9d1b-3f2a8c6e4a01", "2 times"),
        ):
            document = target = json.loads(FIXTURE.read_text())
            *parents, last = path.split(".")
            for key in parents:
                target = target[int(key) if isinstance(target, list) else key]
            target[last] = value
            self.assert_refused(self.plan(document), words)

    @support.needs_shared
    def test_the_shared_scenarios_hold(self):
        scenarios = support.SHARED / "scenarios"
        done = subprocess.run(
            [sys.executable, scenarios / "check"],
            env={**os.environ, "PATH": f"{support.BIN}:{os.environ['PATH']}"},
            capture_output=True,
            text=True,
        )
        self.assertEqual(0, done.returncode, done.stdout)
