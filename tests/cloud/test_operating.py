"""Commands from a controller, and the notifications, on real Keystone and RabbitMQ."""

import json
import threading

import oslo_messaging
from oslo_config import cfg

from tests import support
from tests.cloud.base import BUSY_NODES, CloudTestCase

HOSTS = sorted(BUSY_NODES)


class ControllerTestCase(CloudTestCase):
    def vnuioa(self, *arguments, status=0):
        over_bus = () if arguments[0] == "fleet" else ("--config-file", "nova.conf")
        done = self.processes.run("vnuioa", *arguments, *over_bus, check=False)
        self.assertEqual(status, done.returncode, done.stdout + done.stderr)
        return done

    def json(self, *arguments, status=0):
        done = self.vnuioa(*arguments, "-f", "json", status=status)
        self.assertEqual("", done.stderr)
        return json.loads(done.stdout)


class ControllerTest(ControllerTestCase):
    def test_one_host_is_seen_explained_paused_and_released(self):
        self.assertEqual("roomy", self.boot("required"))
        on_host = "--host", "roomy"

        def novas():
            guests = self.json("status", *on_host)["instances"]
            return [g for g in guests if g["state"] == "leased" and g["confined_to"]]

        (guest,) = self.wait_for("the guest", novas)
        self.assertEqual(("guest", [0]), (guest["display_name"], guest["confined_to"]))
        self.assertIn("br0 -> eth0, on node 0", self.vnuioa("explain", "guest", *on_host).stdout)
        self.assertRegex(
            self.vnuioa("explain", "gust", *on_host, status=1).stderr, r"^.*no running guest.*\n$"
        )
        self.assertEqual(
            "boot", self.json("history", guest["uuid"], *on_host)["moves"][0]["trigger"]
        )
        everywhere = self.json("history", guest["uuid"], "--all-hosts", "--since", "1h")
        self.assertEqual({"roomy"}, {move["host"] for move in everywhere["moves"]})
        self.assertEqual(1, everywhere["totals"]["by_trigger"]["boot"])

        self.addCleanup(self.vnuioa, "resume", "--all-hosts")
        self.vnuioa("pause", *on_host)
        self.assertEqual("paused", self.json("status", *on_host)["agent"])
        hosts = self.json("release", guest["uuid"], "--all-hosts")["hosts"]
        confined = {host: [g["was_confined"] for g in hosts[host]["instances"]] for host in hosts}
        self.assertEqual({"crowded-1": [], "crowded-2": [], "roomy": [True]}, confined)

    def test_with_placement_stopped_all_hosts_are_paused(self):
        self.addCleanup(self.vnuioa, "resume", "--all-hosts")
        self.processes.stop("placement")
        try:
            paused = self.json("pause", "--all-hosts")
            states = {self.json("status", "--host", host)["agent"] for host in HOSTS}
        finally:
            self.processes.start("placement")
            self.processes.wait_for_port(self.cloud.ports["placement"])
        self.assertEqual((HOSTS, {"paused"}), (list(paused["hosts"]), states))
        self.assertTrue(paused["uncounted"])

    def test_doctor_and_explain_ask_all_hosts_and_name_a_dead_one(self):
        self.assertEqual("roomy", self.boot("required"))
        uuid = self.servers()[0]["id"]
        self.wait_for("its sample", lambda: uuid in str(self.json("status", "--host", "roomy")))
        self.processes.stop("agent-crowded-2")
        try:
            explained = self.vnuioa("explain", uuid, "--all-hosts", "--timeout", 4, status=1).stdout
            found = self.json("doctor", "--all-hosts", "--timeout", 8, status=2)
        finally:
            self.processes.start("agent-crowded-2")
        self.assertRegex(explained, r"(?s)^roomy: .*2 of 3 hosts.*No answer from crowded-2")
        self.assertEqual((["crowded-2"], {}), (found["unanswered"], found["failed"]))
        for host in "crowded-1", "roomy":
            checks = {check["name"]: check for check in found["hosts"][host]["checks"]}
            self.assertEqual(
                f"placement knows this host as {host}", checks["credentials"]["details"]
            )
            troubled = {name for name, check in checks.items() if check["result"] != "success"}
            self.assertEqual(troubled, {c["name"] for c in found["checks"] if host in c["hosts"]})

    def test_a_dead_agent_is_named_by_all_hosts_and_by_fleet(self):
        def states():
            return [(h["host"], h["state"]) for h in self.json("fleet", "--max-age", 8)["hosts"]]

        self.assertEqual([(host, "fresh") for host in HOSTS], sorted(states()))
        self.addCleanup(self.vnuioa, "resume", "--all-hosts")
        self.processes.stop("agent-crowded-2")
        try:
            paused = self.json("pause", "--all-hosts", "--timeout", 3, status=1)
            self.assertEqual(
                (["crowded-1", "roomy"], ["crowded-2"]),
                (list(paused["hosts"]), paused["unanswered"]),
            )
            resumed = self.vnuioa("resume", "--all-hosts", "--timeout", 3, status=1).stdout
            self.assertIn("Done on 2 of 3 hosts.\nNo answer from crowded-2.", resumed)
            self.wait_for("a stale report", lambda: states()[0] == ("crowded-2", "stale"))
        finally:
            self.processes.start("agent-crowded-2")
        self.wait_for("its return", lambda: self.is_empty("crowded-2"))
        # The pause that it missed has expired.
        self.assertEqual("enforcing", self.json("status", "--host", "crowded-2")["agent"])


class Listener:
    filter_rule = oslo_messaging.NotificationFilter(publisher_id="^vnuioa-agent:crowded-1$")

    def __init__(self):
        self.heard, self._lock = {}, threading.Lock()

    def info(self, context, publisher_id, event_type, payload, metadata):
        with self._lock:
            self.heard[event_type] = payload

    warn = info


class NotificationTest(CloudTestCase):
    def test_a_listener_receives_each_as_the_manual_shows_it(self):
        listener, host = Listener(), "crowded-1"
        transport = oslo_messaging.get_notification_transport(cfg.ConfigOpts(), self.cloud.bus_url)
        targets = [oslo_messaging.Target(topic="notifications")]
        server = oslo_messaging.get_notification_listener(transport, targets, [listener])
        server.start()
        self.addCleanup(transport.cleanup)
        self.addCleanup(server.wait)
        self.addCleanup(server.stop)
        hurts = self.cloud.directory / host / "hurts"
        self.addCleanup(hurts.unlink)
        self.addCleanup(self.cloud.set_busy, host, 11.5)

        def hear(event_type, holds=bool):
            return self.wait_for(event_type, lambda: holds(listener.heard.get(event_type, {})))

        # It starts away from the busy NIC, is moved there once that is idle, and then waits.
        hurts.touch()
        self.boot("io", "--host", host)
        hear("vnuioa.host.locality", lambda payload: payload.get("instances"))
        self.cloud.set_busy(host, 0)
        hear("vnuioa.instance.undo")
        self.cloud.set_busy(host, 15)
        hear("vnuioa.node.overload.start")
        self.cloud.set_busy(host, 0)
        hear("vnuioa.node.overload.end")

        samples = support.notification_samples()
        self.assertEqual(samples.keys(), listener.heard.keys())
        for event_type, sample in samples.items():
            self.assertEqual(support.shape(sample), support.shape(listener.heard[event_type]))
