"""The agent's report in real placement, and its notifications through real oslo.messaging."""

import json
import queue
import uuid
from unittest import mock

import oslo_messaging
from oslo_config import cfg

from tests.functional.agent.test_daemon import ProgramTestCase
from tests.placement import WRONG_BODIES, Placement, free_port
from tests.unit.simulated import TRAFFIC, SimulatedTestCase
from vnuioa_agent.model.report import physnet_key, provider_uuid
from vnuioa_agent.reporting.reporter import Reporter
from vnuioa_demo.agent import start_agent
from vnuioa_demo.host import SimulatedClock

COMPUTE_ID = "var/lib/nova/compute_id"


class PlacementTest(SimulatedTestCase):
    def setUp(self):
        super().setUp()
        self.placement = Placement(self)
        self.uuid = str(uuid.uuid4())
        self.tree.write(COMPUTE_ID, self.uuid)

    def start(self, mode="observe", conf=""):
        self.agent = start_agent(self.host, mode, self.placement.url, conf)
        self.cycles(1)

    def writes(self):
        return sum(
            method == "PUT" and path.endswith("/inventories")
            for method, path in self.placement.requests
        )

    def test_the_report_is_a_root_provider_of_its_own(self):
        self.boot(2, demand=2, io=TRAFFIC)
        self.boot(0, "local", io=TRAFFIC)
        self.start(conf="[hardware]\nnic_physnets = eth0:physnet1\n")
        provider = self.placement.call(
            "GET", f"/resource_providers/{provider_uuid(self.uuid)}"
        ).json()
        self.assertEqual(
            (f"vnuioa:{self.uuid}", None), (provider["name"], provider["parent_provider_uuid"])
        )
        report = self.placement.report(self.uuid)
        self.assertEqual((False, 4), (report.enforcing, report.vcpus))
        self.assertEqual([0.25, 0, 0.5, 0], [node.load for node in report.nodes.values()])
        self.assertEqual(
            [(0, physnet_key("physnet1"))], [(n.node, n.physnet_key) for n in report.nics]
        )
        guests = report.guests
        self.assertEqual(
            (1, 0.661, 0.661, 0.442), (guests.a_m, guests.a_n, guests.a_b, guests.worst_score)
        )

    def test_sparse_node_ids_are_all_reported(self):
        nodes = self.tree.root / "sys/devices/system/node"
        for old, new in ((3, 252), (2, 8)):
            (nodes / f"node{old}").rename(nodes / f"node{new}")
        self.start()
        report = self.placement.report(self.uuid)
        self.assertEqual({0: 10, 1: 21, 8: 31, 252: 21}, report.latency[0])

    def test_it_writes_on_a_change_and_as_a_heartbeat(self):
        guest = self.boot(2)
        self.start()
        first = self.writes()
        self.cycles(4)
        self.assertEqual(first, self.writes())
        self.cycles(2)
        self.assertEqual(first + 1, self.writes())
        guest.cpu_demand = 4
        self.cycles(1)
        self.assertEqual(first + 2, self.writes())
        self.cycles(12)
        self.assertEqual(1, self.placement.report(self.uuid).nodes[2].load)

    def test_agents_that_start_together_drift_apart(self):
        self.start()
        report, waits = self.placement.report(self.uuid), set()
        for _ in range(50):
            clock, write = SimulatedClock(), mock.Mock()
            reporter = Reporter(write, lambda: self.uuid, clock, heartbeat_s=60)
            while write.call_count < 2:
                reporter.publish(report)
                clock.sleep(1)
            waits.add(clock.now() - 1)
        self.assertGreater(len(waits), 5)
        self.assertLessEqual(waits, set(range(45, 61)))

    def test_a_write_by_someone_else_costs_no_report(self):
        self.start(conf="[reporting]\nheartbeat = 0\n")
        path = f"/resource_providers/{provider_uuid(self.uuid)}/inventories"
        self.placement.call("DELETE", path).raise_for_status()
        with self.assertNoLogs("vnuioa_agent.reporting", "WARNING"):
            self.cycles(1)
        self.assertIsNotNone(self.placement.report(self.uuid))

    def test_with_placement_down_it_logs_once_keeps_enforcing_and_recovers(self):
        guest = self.boot(2, io=TRAFFIC)
        self.placement.stop()
        with self.assertLogs("vnuioa_agent.reporting", "WARNING") as logs:
            self.start("enforce")
            self.cycles(9)
        self.assertEqual(1, len(logs.output))
        self.assertEqual({0: 128}, guest.resident_mib())
        self.placement.start()
        self.cycles(6)
        self.assertTrue(self.placement.report(self.uuid).enforcing)

    def test_a_wrong_answer_to_any_request_is_an_outage_that_ends(self):
        self.start(conf="[reporting]\nheartbeat = 0\n")
        ours = f"/resource_providers/{provider_uuid(self.uuid)}"
        # With the provider and a class gone, a write makes every request that it can.
        requests = [
            ("PUT", f"{ours}/inventories"),
            ("GET", ours),
            ("POST", "/resource_providers"),
            ("PUT", f"{ours}/aggregates"),
            ("GET", "/resource_classes"),
            ("PUT", "/resource_classes/CUSTOM_VNUIOA_TIME"),
        ]
        for request in requests:
            self.placement.call("DELETE", ours)
            self.placement.call("DELETE", requests[-1][1])
            with self.subTest(request), self.assertLogs("vnuioa_agent.reporting") as logs:
                for body in WRONG_BODIES:
                    self.placement.wrong_body = lambda *asked, answers={request: body}: answers.get(
                        asked
                    )
                    self.cycles(1)
                self.placement.wrong_body = lambda *_: None
                self.cycles(1)
            self.assertEqual(["WARNING", "INFO"], [record.levelname for record in logs.records])
            self.assertIn(f"{self.placement.port} is not placement's", logs.output[0])
            self.assertIsNotNone(self.placement.report(self.uuid))

    def test_a_deleted_provider_comes_back(self):
        self.start(conf="[reporting]\nheartbeat = 0\n")
        self.placement.call("DELETE", f"/resource_providers/{provider_uuid(self.uuid)}")
        self.assertIsNone(self.placement.report(self.uuid))
        self.cycles(1)
        self.assertIsNotNone(self.placement.report(self.uuid))

    def test_the_option_wins_over_the_compute_id_file(self):
        chosen = str(uuid.uuid4())
        self.start(conf=f"[nova]\ncompute_uuid = {chosen.upper()}\n")
        self.assertIsNotNone(self.placement.report(chosen))
        self.assertIsNone(self.placement.report(self.uuid))

    def test_with_no_file_it_waits_for_novas_provider_and_creates_no_file(self):
        (self.tree.root / COMPUTE_ID).unlink()
        self.tree.write("etc/nova/nova.conf", f"[DEFAULT]\nhost = node-{self.uuid}")
        with self.assertLogs("vnuioa_agent.reporting", "WARNING") as logs:
            self.start()
        self.assertIn("set [nova] compute_uuid", logs.output[0])
        self.placement.call(
            "POST", "/resource_providers", {"name": f"node-{self.uuid}", "uuid": self.uuid}
        )
        self.cycles(1)
        self.assertIsNotNone(self.placement.report(self.uuid))
        self.assertEqual([], list(self.tree.root.rglob("compute_id")))


class CredentialsCheckTest(ProgramTestCase):
    def test_doctor_names_a_wrong_answer_to_either_of_its_requests(self):
        placement = Placement(self)
        self.boot(0)
        conf = self.conf("", "observe", placement.url)
        for number in (0, 1):
            placement.spoil(b"{}", number)
            code, out, _ = self.vnuioa("doctor", "--config-file", conf, "-f", "json")
            details = {check["name"]: check["details"] for check in json.loads(out)["checks"]}
            self.assertEqual(2, code)
            self.assertIn("is not placement's", details["credentials"])


class NotificationTest(SimulatedTestCase):
    def start(self, url, more=""):
        conf = (
            f"[oslo_messaging_notifications]\ndriver = messagingv2\ntransport_url = {url}\n{more}"
        )
        self.agent = start_agent(self.host, "enforce", more_conf=conf)

    def test_a_listener_hears_each_guests_locality_and_each_move(self):
        url, heard = f"kombu+memory:////{uuid.uuid4().hex}", queue.Queue()

        class Endpoint:
            def info(self, context, publisher_id, event_type, payload, metadata):
                heard.put((publisher_id, event_type, payload))

        transport = oslo_messaging.get_notification_transport(cfg.ConfigOpts(), url)
        target = oslo_messaging.Target(topic="notifications")
        listener = oslo_messaging.get_notification_listener(
            transport, [target], [Endpoint()], "threading"
        )
        listener.start()
        self.addCleanup(listener.wait)
        self.addCleanup(listener.stop)

        guest = self.boot(2, io=TRAFFIC)
        self.start(url)
        self.cycles(9)
        events = {
            event: (publisher, payload)
            for publisher, event, payload in (heard.get(timeout=60) for _ in range(2))
        }
        publisher, locality = events["vnuioa.host.locality"]
        self.assertEqual(
            ("vnuioa-agent:host", "1.0", "host"), (publisher, locality["version"], locality["host"])
        )
        figures = {"a_m": 1, "a_n": 0.3226, "a_b": 0.3226, "score": 0.4421}
        identity = {
            "uuid": guest.domain.uuid,
            "name": "guest",
            "display_name": "",
            "kind": "floating",
            "workload": "io",
        }
        self.assertEqual([identity | figures], locality["instances"])
        move = {
            "action": "move",
            "cpu_nodes": [0],
            "status": "done",
            "copied_mib": 128,
            "score_after": 1,
        }
        self.assertEqual(
            identity | move,
            {key: events["vnuioa.instance.move"][1][key] for key in identity | move},
        )

    def test_a_dead_bus_is_logged_once_and_stalls_nothing(self):
        guests = [self.boot(2, name, demand=0.5, io=TRAFFIC) for name in "abc"]
        with self.assertLogs(level="WARNING") as logs:
            self.start(f"rabbit://127.0.0.1:{free_port()}/", "retry = 0\n")
            before = len(logs.records)
            self.cycles(10)
            self.assertTrue(self.agent.notifications.flush(120))
        self.assertEqual([{0: 128}] * 3, [guest.resident_mib() for guest in guests])
        (record,) = logs.records[before:]
        self.assertIn("Reaching the message bus failed", record.getMessage())
