"""The emergency stop on real RabbitMQ, with the sections that kolla-ansible writes in nova.conf."""

import concurrent.futures
import json
import subprocess
import tempfile
import threading
import uuid
from pathlib import Path

import oslo_messaging
import requests
from oslo_config import cfg

from tests import support
from tests.cloud.processes import Processes
from tests.cloud.rabbit import Rabbit
from tests.functional.agent.test_daemon import DaemonTestCase
from tests.placement import Placement, free_port

KOLLA = """
[DEFAULT]
transport_url = {url}
[oslo_concurrency]
lock_path = /var/lib/nova/tmp
[oslo_messaging_notifications]
transport_url = {url}
driver = messagingv2
topics = notifications
[oslo_messaging_rabbit]
use_queue_manager = true
heartbeat_in_pthread = false
rabbit_quorum_queue = true
rabbit_transient_quorum_queue = true
"""
STREAMS = "rabbit_stream_fanout = true\nrabbit_qos_prefetch_count = 1\n"


class LastReleaseEndpoint:
    target = oslo_messaging.Target(version="1.1")

    def __init__(self):
        self.paused = threading.Event()

    def pause(self, context, reason="", seconds=None):
        self.paused.set()
        return {"paused": True}


class KollaTest(DaemonTestCase):
    @classmethod
    def setUpClass(cls):
        directory = tempfile.TemporaryDirectory(prefix="vnuioa-bus-")
        cls.addClassCleanup(directory.cleanup)
        environment = {"PATH": "/usr/sbin:/usr/bin:/bin", "HOME": directory.name, "LANG": "C.UTF-8"}
        processes = Processes(Path(directory.name), environment)
        cls.addClassCleanup(processes.stop_all)
        cls.rabbit = Rabbit(processes)
        cls.rabbit.start()
        processes.wait_for_port(cls.rabbit.port)

    def start_with(self, rabbit_options):
        """Start an agent that reports, and write a nova.conf with the same sections."""
        self.placement, compute = Placement(self), str(uuid.uuid4())
        self.placement.call("POST", "/resource_providers", {"name": "host", "uuid": compute})
        self.tree.write("var/lib/nova/compute_id", compute)
        self.boot(2)
        self.metrics_port = free_port()
        sections = KOLLA.format(url=self.rabbit.url) + rabbit_options
        own = f"[metrics]\nenabled = true\nbind_port = {self.metrics_port}\n"
        own += "[DEFAULT]\nsample_interval = 0.2\n"
        self.agent_conf = self.conf(sections + own, "enforce", self.placement.url)
        self.nova_conf = self.file(
            f"{sections}[placement]\nauth_type = admin_token\ntoken = admin\n"
            f"endpoint = {self.placement.url}\ncafile =\nvalid_interfaces = internal\n",
            "nova.conf",
        )
        self.launch(self.agent_conf)
        self.wait_for(lambda: self.placement.report(compute))

    def from_controller(self, *arguments):
        command = [support.BIN / "vnuioa", *arguments, "--config-file", self.nova_conf]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    def json(self, *arguments):
        done = self.from_controller(*arguments, "--timeout", "60", "-f", "json")
        self.assertEqual((0, ""), (done.returncode, done.stderr), done.stdout)
        return json.loads(done.stdout)

    def assert_stops(self):
        self.wait_for(lambda: "Answering on the message bus" in self.log.read_text())
        paused = self.json("pause", "--all-hosts", "--reason", "ticket 7", "--for", "2h")
        self.assertEqual("ticket 7", paused["hosts"]["host"]["reason"])
        with concurrent.futures.ThreadPoolExecutor() as pool:
            statuses = list(pool.map(lambda _: self.json("status", "--host", "host"), range(3)))
        for status in statuses:
            self.assertEqual(("paused", []), (status["agent"], status["failing"]))
            self.assertEqual(paused["hosts"]["host"]["until"], status["pause"]["until"])
        self.assertFalse(self.json("resume", "--all-hosts")["hosts"]["host"]["paused"])
        self.assertNotRegex(self.log.read_text(), "ERROR|Traceback|is ignored")

    def test_with_streams_all_hosts_pause_and_commands_that_run_together_are_all_answered(self):
        self.start_with(STREAMS)
        self.assert_stops()
        kinds = dict(self.rabbit.queues("type"))
        self.assertEqual(("quorum", "stream"), (kinds["vnuioa.host"], kinds["vnuioa_fanout"]))
        self.assertEqual("quorum", kinds["notifications.info"])

    def test_without_streams_too(self):
        self.start_with("")
        self.assert_stops()

    def test_an_agent_that_cannot_listen_says_so_in_doctor_and_its_metrics(self):
        self.start_with("rabbit_stream_fanout = true\n")
        url = f"http://127.0.0.1:{self.metrics_port}"
        self.wait_for(lambda: 'dependency="rpc"} 1' in requests.get(url, timeout=60).text)
        checks = json.loads(
            self.vnuioa("doctor", "--config-file", self.agent_conf, "-f", "json")[1]
        )
        self.assertIn("rabbit_qos_prefetch_count", checks["checks"][-1]["details"])
        done = self.from_controller("pause", "--host", "host")
        self.assert_refused(
            (done.returncode, done.stdout, done.stderr), "rabbit_qos_prefetch_count"
        )

    def test_with_no_placement_every_agent_is_paused_and_one_of_the_last_release_too(self):
        self.nova_conf, old = (
            self.file(KOLLA.format(url=self.rabbit.url), "nova.conf"),
            LastReleaseEndpoint(),
        )
        self.launch(self.conf(KOLLA.format(url=self.rabbit.url), "enforce"))
        self.wait_for(lambda: "Answering on the message bus" in self.log.read_text())
        conf = cfg.ConfigOpts()
        conf([], default_config_files=[self.nova_conf], default_config_dirs=[])
        transport = oslo_messaging.get_rpc_transport(conf, self.rabbit.url)
        conf.set_override("use_queue_manager", False, "oslo_messaging_rabbit")
        self.addCleanup(transport.cleanup)
        target = oslo_messaging.Target("vnuioa", "vnuioa", server="old")
        server = oslo_messaging.get_rpc_server(transport, target, [old])
        server.start()
        self.addCleanup(server.wait)
        self.addCleanup(server.stop)
        done = self.from_controller("pause", "--all-hosts")
        self.assertEqual(0, done.returncode, done.stderr)
        self.assertIn("Done on 1 hosts. Any that did not answer are unknown", done.stdout)
        self.assertTrue(old.paused.is_set() and (self.tree.root / "var/lib/vnuioa/paused").exists())
