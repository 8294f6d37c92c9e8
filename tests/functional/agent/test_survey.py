"""`vnuioa survey`, with real iperf3 on loopback and real fio."""

import json
import os
import signal
import subprocess
import time

from tests import support
from tests.placement import free_port
from vnuioa_demo.guest import nova_xml
from vnuioa_demo.host import Hardware, SimulatedHost


class SurveyTest(support.TestCase):
    """The host that it is told of has one node, whatever this machine has."""

    def setUp(self):
        super().setUp()
        self.host = SimulatedHost(self.directory / "host", "host", Hardware(((10,),)))
        conf = self.file(f"[hardware]\nroot = {self.host.tree.root}\n")
        self.saved, self.scratch = self.directory / "saved.json", self.directory / "scratch"
        self.scratch.mkdir()
        self.common = "--config-file", conf, "--output", self.saved
        self.disk = "survey", "disk", *self.common, "--directory", self.scratch
        self.disk += "--size-mib", 4, "--seconds", 0.05, "--block-sizes", "4k"

    def network(self, port):
        server = "--server", "127.0.0.1", "--port", port
        return "survey", "network", *self.common, *server, "--seconds", 1, "--rounds", 1

    def server(self):
        port = free_port()
        command = f"iperf3 --server --bind 127.0.0.1 --port {port} --forceflush".split()
        server = self.enterContext(subprocess.Popen(command, stdout=subprocess.PIPE))
        self.addCleanup(server.kill)
        server.stdout.readline()
        return port

    def test_the_network_is_measured_both_ways_saved_and_drawn(self):
        port, chart = self.server(), self.directory / "chart.png"
        code, out, err = self.vnuioa(*self.network(port), "--max-rounds", 1, "--chart", chart)
        self.assertEqual(0, code, err)
        self.assertRegex(err, r"^2 runs a round, for about 3 s.*\nround 1, send, node 0: .* Gbit/s")
        self.assertIn("one NUMA node", out)
        figures = json.loads(self.saved.read_text())["figures"]
        self.assertEqual(["send", "receive"], list(figures))
        self.assertTrue(chart.read_bytes().startswith(b"\x89PNG"))

    def test_with_no_server_it_says_what_to_run_and_leaves_no_file(self):
        code, _, err = self.vnuioa(*self.network(free_port()))
        self.assertEqual((1, False), (code, self.saved.exists()))
        self.assertIn("run 'iperf3 --server' on 127.0.0.1", err.splitlines()[-1])

    def test_each_disk_case_is_measured_or_skipped_and_no_file_is_left(self):
        document = self.vnuioa_json(*self.disk, "--rounds", 1, "--max-rounds", 1)
        self.assertEqual(8, len(document["figures"]) + len(document["skipped"]))
        self.assertTrue(all("direct" in case for case in document["skipped"]))
        self.assertEqual([], list(self.scratch.iterdir()))

    def started(self, *command):
        """A command as a terminal starts it, though this test may run with signals ignored."""
        process = subprocess.Popen(
            ["env", "--default-signal", *map(str, command)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def test_an_interruption_keeps_what_had_finished(self):
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            with self.subTest(number.name):
                self.saved.unlink(missing_ok=True)
                survey = self.started(support.BIN / "vnuioa", *self.disk, "--rounds", 99)
                for _ in range(3):
                    survey.stderr.readline()
                time.sleep(0.1)
                survey.send_signal(number)
                self.assertIn("Interrupted", survey.communicate(timeout=120)[0])
                saved = json.loads(self.saved.read_text())
                self.assertEqual((130, False), (survey.returncode, saved["finished"]))
                self.assertIn("read buffered 4k", saved["figures"])
                self.assertEqual([], list(self.scratch.iterdir()))

    def test_under_nohup_it_outlives_its_terminal(self):
        arguments = *self.network(self.server()), "--max-rounds", 1
        survey = self.started("nohup", support.BIN / "vnuioa", *arguments)
        survey.stderr.readline()
        time.sleep(0.5)
        os.killpg(survey.pid, signal.SIGHUP)  # A shell hangs up on the whole job, iperf3 too.
        err = survey.communicate(timeout=120)[1]
        self.assertEqual(0, survey.returncode, err)
        self.assertTrue(json.loads(self.saved.read_text())["finished"])

    def test_it_writes_to_no_device_and_to_no_file_that_exists(self):
        precious = self.file("precious", "precious")
        (link := self.directory / "link.json").symlink_to(self.directory / "absent")
        for option, path, words in (
            ("--directory", "/dev/null", "not a directory"),
            ("--directory", precious, "not a directory"),
            ("--output", precious, "exists"),
            ("--output", link, "exists"),
            ("--output", "/dev/null", "exists"),
            ("--chart", self.file("precious", "precious.png"), "exists"),
            ("--block-sizes", "3k", "512, 1k"),
            ("--size-mib", 1 << 20, "half"),
        ):
            with self.subTest(option):
                self.assert_refused(self.vnuioa(*self.disk, option, path), words)
        self.assertEqual(("precious", False), (precious.read_text(), link.exists()))

    def test_beside_a_guest_it_needs_force(self):
        self.host.boot(nova_xml("guest", 1, 16, {}), 0)
        self.assert_refused(self.vnuioa(*self.disk), "other guests", "--force")
        self.assert_refused(self.vnuioa(*self.disk, "--force", "--block-sizes", "3k"), "512")
