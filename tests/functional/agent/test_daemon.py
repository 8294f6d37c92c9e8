"""The daemon and the commands that read a live host, on libvirt's own test driver."""

import fcntl
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
import unittest
import uuid
from unittest import mock

import psutil
import requests

from tests import support
from tests.placement import Placement, free_port
from tests.unit.simulated import SimulatedTestCase
from vnuioa_demo.agent import configuration
from vnuioa_demo.guest import nova_xml

FAULTY = """
import os, pkgutil, sys, time
from vnuioa_agent.daemon import main
# On a busy host, a thread that is ending may get its last turn late.
ended = main.EndedThreads._ended
main.EndedThreads._ended = lambda *args: time.sleep(3) or ended(*args)
(owner, _, name), fault = sys.argv.pop(1).rpartition("."), sys.argv.pop(1)
owner = pkgutil.resolve_name(owner)
sound = getattr(owner, name)
setattr(owner, name, lambda *args: sys.exit() if os.path.exists(fault) else sound(*args))
sys.exit(main.main())
"""


class ProgramTestCase(SimulatedTestCase):
    def conf(self, more="", mode="observe", placement_url=None):
        """Return a file that points at the simulated tree, and at a libvirt with its one guest."""
        xml = nova_xml("guest", 2, 128, {"vnuioa:workload": "io"}, "<os><type>hvm</type></os>")
        node = self.file(f"<node>{xml.replace('kvm', 'test')}</node>", "node.xml")
        text = configuration(self.host, mode, placement_url)
        return self.file(f"{text}[libvirt]\nconnection_uri = test://{node}\n{more}", "vnuioa.conf")


class DaemonTestCase(ProgramTestCase):
    def wait_for(self, probe):
        deadline = time.monotonic() + 120
        while not (result := probe()):
            self.assertIsNone(self.daemon.poll(), self.log.read_text())
            self.assertLess(time.monotonic(), deadline, self.log.read_text())
            time.sleep(0.05)
            self.host.run(0.05)
        return result

    def launch(self, conf, program=(support.BIN / "vnuioa-agent",), **environment):
        self.log = self.file("", "log")
        with self.log.open("w") as log:
            command = [*program, "--config-file", conf]
            self.daemon = self.enterContext(
                subprocess.Popen(command, stdout=log, stderr=log, env={**os.environ, **environment})
            )
        self.addCleanup(self.daemon.kill)

    def launch_under_systemd(self, conf):
        """Return the socket on which systemd would hear from it."""
        systemd = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        systemd.bind(f"\0{self.directory}")
        systemd.settimeout(120)
        self.launch(conf, NOTIFY_SOCKET=f"@{self.directory}")
        return systemd


class DaemonTest(DaemonTestCase):
    def test_it_reports_survives_sighup_and_releases_its_guests_when_stopped(self):
        placement, compute_uuid = Placement(self), str(uuid.uuid4())
        self.tree.write("var/lib/nova/compute_id", compute_uuid)
        guest = self.boot(0)
        self.tree.write(f"sys/fs/cgroup/{guest.cgroup}/cpuset.cpus", "0-3")
        self.launch(
            self.conf(
                "[DEFAULT]\nsample_interval = 0.1\n[reporting]\nheartbeat = 0",
                "enforce",
                placement.url,
            )
        )
        report = self.wait_for(lambda: placement.report(compute_uuid))
        self.assertEqual((True, 2, 1), (report.enforcing, report.vcpus, report.guests.a_b))

        self.daemon.send_signal(signal.SIGHUP)
        seen = len(placement.requests)
        self.wait_for(lambda: len(placement.requests) > seen + 10)
        self.wait_for(lambda: self.lease(guest) == [0])

        self.daemon.terminate()
        self.assertEqual(0, self.daemon.wait(60))
        self.assertEqual(set(range(16)), self.tree.cpuset(guest))
        self.assertFalse(placement.report(compute_uuid).enforcing)
        self.assertNotRegex(self.log.read_text(), "WARNING|ERROR|Traceback")

    def test_a_starved_guest_is_let_go_between_cycles(self):
        guest = self.boot(0, demand=2)
        self.confine(guest, "0-3")
        self.launch(self.conf("[DEFAULT]\nsample_interval = 3600\n", "enforce"))
        journal = self.tree.root / "var/lib/vnuioa/journal.db"
        self.wait_for(journal.exists)
        self.assertEqual([0], self.lease(guest))
        self.host.start_hog(range(4), 8)
        self.wait_for(lambda: "release done: it" in self.log.read_text())
        self.assertEqual([], self.lease(guest))

    def test_an_agent_that_cannot_start_releases_the_guests_of_the_last(self):
        guest = self.moved_guest()
        self.agent.controller.journal.close()
        self.launch(self.conf("[oslo_messaging_notifications]\ndriver = none\n", "enforce"))
        self.assertEqual((1, []), (self.daemon.wait(120), self.lease(guest)))

    def reload(self, conf, more, line):
        conf.write_text(f"{conf.read_text()}\n{more}\n")
        self.daemon.send_signal(signal.SIGHUP)
        self.wait_for(lambda: line in self.log.read_text())

    def test_sighup_reloads_the_mutable_options_and_after_a_mistake_it_may_only_observe(self):
        guest, conf = self.boot(0), self.conf("[DEFAULT]\nsample_interval = 0.1\n")
        self.tree.write(f"sys/fs/cgroup/{guest.cgroup}/cpuset.cpus", "0-3")
        self.launch(conf)

        def status():
            return json.loads(self.vnuioa("status", "--config-file", conf, "-f", "json")[1] or "{}")

        self.wait_for(lambda: "is starting" in self.log.read_text() and status())
        self.reload(
            conf, "mode = enforce\nsample_interval = 5", "Reloaded [DEFAULT] mode = enforce"
        )
        self.wait_for(lambda: status()["agent"] == "enforcing")
        sound = conf.read_text()
        self.reload(conf, "[scoring]\nfill_limit = 0.9", "Keeping the options")
        self.assertEqual("enforcing", status()["agent"])
        self.reload(conf, "[DEFAULT]\nmode = observe", "Only observing: the last reload failed")
        self.assertEqual("observing", status()["agent"])
        conf.write_text(sound)
        self.daemon.send_signal(signal.SIGHUP)
        self.wait_for(lambda: status()["agent"] == "enforcing")
        self.assertIn("[DEFAULT] sample_interval has changed, which needs", self.log.read_text())
        self.wait_for(lambda: self.lease(guest) == [0])
        self.reload(conf, "[guests]\nexclude_instances = guest", "released, as it is opted out")
        self.assertEqual(set(range(16)), self.tree.cpuset(guest))
        self.reload(conf, "exclude_flavor = small", "[guests] exclude_flavor is ignored")
        self.reload(conf, "exclude_projects = payroll", "no guest on this host: 'payroll'")

    def test_it_tells_systemd_and_serves_metrics_on_loopback_with_the_bus_dead(self):
        self.boot(2)
        port, bus = free_port(), f"transport_url = rabbit://127.0.0.1:{free_port()}/"
        more = f"[metrics]\nenabled = true\nbind_port = {port}\n"
        more += f"[DEFAULT]\nsample_interval = 0.1\n{bus}"
        systemd = self.launch_under_systemd(self.conf(more))
        self.assertEqual({b"READY=1", b"WATCHDOG=1"}, {systemd.recv(99) for _ in range(5)})
        listening = [
            c.laddr
            for c in psutil.Process(self.daemon.pid).net_connections()
            if c.status == "LISTEN"
        ]
        self.assertEqual([("127.0.0.1", port)], listening)
        failing, url = 'vnuioa_dependency_failing{dependency="bus"} 1', f"http://127.0.0.1:{port}"
        self.wait_for(lambda: failing in requests.get(url, timeout=60).text)
        self.assertRegex(requests.get(url, timeout=60).text, r"vnuioa_instance_score.* 0.4421")
        self.daemon.terminate()
        self.assertEqual(0, self.daemon.wait(60))
        self.assertEqual(1, self.log.read_text().count("message bus"), self.log.read_text())

    def test_it_is_ready_only_once_it_has_tried_to_sample_the_host(self):
        conf = self.conf("[DEFAULT]\nsample_interval = 3600\n")
        node = self.directory / "node.xml"
        xml = node.read_text()
        node.unlink()
        os.mkfifo(node)  # libvirt answers nothing until this has been written.
        systemd = self.launch_under_systemd(conf)
        with node.open("w") as pipe:
            self.assertEqual([], select.select([systemd], [], [], 1)[0])
            pipe.write(xml)
        self.assertIn(b"READY=1", {systemd.recv(99) for _ in range(2)})

    def launch_with_fault(self, target, conf):
        """Run the daemon with a method that ends its thread once the file `fault` exists."""
        self.launch(conf, [sys.executable, "-c", FAULTY, target, self.directory / "fault"])
        self.wait_for(lambda: "is starting" in self.log.read_text())

    def test_a_thread_that_ends_shows_in_the_log_doctor_and_the_metrics(self):
        port = free_port()
        more = f"[metrics]\nenabled = true\nbind_port = {port}\n[DEFAULT]\nsample_interval = 0.1\n"
        conf = self.conf(f"{more}[reporting]\nlocality_interval = 0.1")
        self.launch_with_fault("oslo_messaging.Notifier.info", conf)

        def metric(value):
            text = requests.get(f"http://127.0.0.1:{port}", timeout=60).text
            return f'vnuioa_dependency_failing{{dependency="thread"}} {value}' in text

        self.wait_for(lambda: metric(0))
        self.file("", "fault")
        self.wait_for(lambda: metric(1))
        self.wait_for(lambda: "The thread 'notifications' has ended" in self.log.read_text())
        checks = json.loads(self.vnuioa("doctor", "--config-file", conf, "-f", "json")[1])["checks"]
        self.assertIn("a thread has ended (notifications: SystemExit", checks[-1]["details"])

    def test_the_end_of_the_watch_on_leases_ends_the_agent_and_releases_its_guests(self):
        guest = self.boot(0)
        self.confine(guest, "0-3")
        conf = self.conf("[DEFAULT]\nsample_interval = 0.1\n", "enforce")
        self.launch_with_fault("vnuioa_agent.enforce.watch.LeaseWatch.check", conf)
        self.wait_for(lambda: "is enforcing" in self.vnuioa("status", "--config-file", conf)[1])
        self.file("", "fault")
        self.assertEqual(1, self.daemon.wait(60))
        self.assertEqual([], self.lease(guest))
        self.assertRegex(self.log.read_text(), "The thread '.*' has ended")

    def test_it_starts_with_libvirt_down_and_finds_it_later(self):
        placement, compute_uuid = Placement(self), str(uuid.uuid4())
        self.tree.write("var/lib/nova/compute_id", compute_uuid)
        self.boot(0)
        conf = self.conf("[DEFAULT]\nsample_interval = 0.1\n", "enforce", placement.url)
        node = (self.directory / "node.xml").rename(self.directory / "away")
        self.launch(conf)
        report = self.wait_for(lambda: placement.report(compute_uuid))
        self.assertEqual((False, None), (report.enforcing, report.vcpus))
        node.rename(self.directory / "node.xml")
        self.wait_for(lambda: placement.report(compute_uuid).enforcing)
        self.assertEqual(1, self.log.read_text().count("WARNING"), self.log.read_text())

    def test_a_second_agent_refuses_to_start_until_the_first_is_dead(self):
        conf = self.conf()
        self.launch(conf)
        self.wait_for(lambda: "is starting" in self.log.read_text())
        self.assert_refused(
            self.run_to_end("--config-file", conf), "another agent", self.daemon.pid
        )
        self.daemon.kill()
        with (self.tree.root / "run/vnuioa/agent.lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # This waits until its helper has ended too.
        self.launch(conf)
        self.wait_for(lambda: "is starting" in self.log.read_text())

    @unittest.skipIf(os.geteuid(), "only an agent that starts as root has a helper")
    def test_it_waits_for_its_helper_to_end_so_that_systemd_has_nothing_to_kill(self):
        systemd = self.launch_under_systemd(self.conf("[DEFAULT]\nsample_interval = 3600\n"))
        while systemd.recv(99) != b"READY=1":
            pass
        (helper,) = psutil.Process(self.daemon.pid).children()
        helper.suspend()
        self.addCleanup(lambda: helper.is_running() and helper.kill())
        self.daemon.terminate()
        self.assertRaises(subprocess.TimeoutExpired, self.daemon.wait, 4)
        helper.resume()
        self.assertEqual((0, False), (self.daemon.wait(60), helper.is_running()))

    @unittest.skipIf(os.geteuid(), "only an agent that starts as root has a helper")
    def test_it_ends_when_its_helper_does_so_that_systemd_starts_both_again(self):
        self.launch(self.conf("[DEFAULT]\nsample_interval = 0.1\n"))
        self.wait_for(lambda: "is starting" in self.log.read_text())
        (helper,) = psutil.Process(self.daemon.pid).children()
        helper.kill()
        self.assertEqual(1, self.daemon.wait(60))
        self.assertIn("helper has ended", self.log.read_text())

    @unittest.skipIf(os.geteuid(), "only an agent that starts as root has a helper")
    def test_it_ends_when_its_helper_dies_with_a_request_unread(self):
        conf = self.conf("[DEFAULT]\nsample_interval = 0.1\n")
        self.launch(conf)
        self.wait_for(lambda: "is starting" in self.log.read_text())
        (helper,) = psutil.Process(self.daemon.pid).children()
        helper.suspend()
        self.addCleanup(lambda: helper.is_running() and helper.kill())
        self.daemon.send_signal(signal.SIGHUP)  # The helper reads the files for a reload.
        time.sleep(3)
        helper.kill()
        self.assertEqual(1, self.daemon.wait(60))
        self.assertIn("helper has ended", self.log.read_text())

    def run_to_end(self, *arguments):
        command = [support.BIN / "vnuioa-agent", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        return done.returncode, done.stdout, done.stderr

    def test_a_wrong_option_is_one_line_and_a_failure(self):
        for arguments, words in (
            (
                ["--config-file", self.conf("[DEFAULT]\npolicy = best")],
                ("policy", "best", "affinity"),
            ),
            (["--config-file", self.directory / "absent"], ("absent",)),
        ):
            self.assert_refused(self.run_to_end(*arguments), *words)


class SnapshotTest(ProgramTestCase):
    def test_its_json_is_input_for_plan(self):
        self.boot(2)
        snapshot = self.vnuioa_json("snapshot", "--config-file", self.conf(), "--seconds", 0.1)
        plan = self.vnuioa_json("plan", "--snapshot", self.file(json.dumps(snapshot)))
        self.assertEqual(
            [("guest", "io", 0.4421)],
            [(d["name"], d["workload"], d["score"]) for d in plan["instances"]],
        )

    def test_its_table(self):
        self.boot(2)
        _, out, _ = self.vnuioa("snapshot", "--config-file", self.conf(), "--seconds", 0.1)
        self.assertRegex(out, r"guest +\| floating +\| 0.0 of 2 +\| 0 +\| 2 +\| 2 +\| 0 ")

    def test_libvirt_down_is_one_line(self):
        conf = self.conf()
        (self.directory / "node.xml").unlink()
        self.assert_refused(self.vnuioa("snapshot", "--config-file", conf), "libvirt at test://")


class NothingRunningTest(ProgramTestCase):
    def test_status_and_explain_take_their_own_sample_and_write_nothing(self):
        self.boot(2)
        conf = self.conf()
        before = set(self.directory.rglob("*"))
        with mock.patch("vnuioa_agent.cli.standalone._SAMPLE_S", 0.1):
            status = self.vnuioa_json("status", "--config-file", conf)
            explained = self.vnuioa_json("explain", "guest", "--config-file", conf)
        self.assertEqual((None, 0.4421), (status["agent"], status["instances"][0]["score"]))
        self.assertEqual(1, explained["alternatives"][0]["score"])
        self.assertEqual(before, set(self.directory.rglob("*")))

    def test_each_command_says_in_one_line_what_to_do(self):
        conf = self.conf()
        (self.directory / "node.xml").unlink()
        clean = {k: v for k, v in os.environ.items() if not k.startswith("OS_")}
        for line, words in (
            ("status", "start libvirtd"),
            ("explain web", "start libvirtd"),
            ("snapshot", "start libvirtd"),
            ("probe", "start libvirtd"),
            ("fleet", "--os-cloud"),
            ("prune", "--os-cloud"),
            ("pause --all-hosts", "transport_url"),
            ("status --host compute-1", "transport_url"),
            *((line, "no agent and no guest") for line in ("pause", "resume", "release --all")),
        ):
            with self.subTest(line), mock.patch.dict(os.environ, clean, clear=True):
                self.assert_refused(self.vnuioa(*line.split(), "--config-file", conf), words)

    def test_a_dead_bus_is_one_line_that_keeps_the_password(self):
        conf = self.file(f"[DEFAULT]\ntransport_url = rabbit://me:secret@127.0.0.1:{free_port()}/")
        command = [support.BIN / "vnuioa", "pause", "--host", "a", "--config-file", conf]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        self.assert_refused((done.returncode, done.stdout, done.stderr), "check transport_url")
        self.assertNotIn("secret", done.stderr)


class ProbeTest(ProgramTestCase):
    def test_what_it_measures_is_what_the_host_then_uses(self):
        def chased(evict_mib, cpu, nodes):
            return {n: 80.0 if n == cpu // 4 else 130.0 for n in nodes}

        with mock.patch("vnuioa_agent.host.latency.probe._chase", chased):
            probed = self.vnuioa_json("probe", "--config-file", self.conf())
        self.assertEqual({"0": 130, "1": 130, "2": 80, "3": 130}, probed["latency"]["2"])
        topology = self.vnuioa_json("topology", "--root", self.tree.root)
        self.assertEqual(
            (probed["latency"], "probe"), (topology["latency"], topology["latency_source"])
        )
