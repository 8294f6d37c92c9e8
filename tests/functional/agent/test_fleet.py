"""`vnuioa fleet`, on real placement."""

import dataclasses
import time
import uuid
from unittest import mock

from tests.functional.agent.test_prune import OperatorTestCase
from tests.hosts import host
from tests.unit.model.test_model import report
from tests.unit.simulated import TRAFFIC, SimulatedTestCase
from vnuioa_agent.model.report import GuestSummary, provider_uuid
from vnuioa_demo.agent import start_agent

STATE_FIELDS = ("enforcing", "paused", "paused_until")


class FleetTest(OperatorTestCase):
    def written(self, compute_uuid, worst, age_s=0):
        guests, timestamp = GuestSummary(1, 0.5, 0.5, worst), int(time.time()) - age_s
        self.report(
            compute_uuid, dataclasses.replace(report(host()), guests=guests, timestamp=timestamp)
        )

    def test_a_report_has_what_horizon_looks_up_and_is_no_candidate_for_it(self):
        self.written(compute := self.compute("host"), 1)
        path = f"/resource_providers/{provider_uuid(compute)}"
        for name in ("MEMORY_MB", "DISK_GB"):
            for listing in ("inventories", "usages"):
                self.assertIn(name, self.placement.call("GET", f"{path}/{listing}").json()[listing])
            for amount in (1, 2):
                found = self.placement.call(
                    "GET", f"/allocation_candidates?resources={name}:{amount}"
                )
                self.assertEqual([], found.json()["allocation_requests"])

    def test_a_wrong_answer_to_any_request_is_one_line(self):
        self.written(self.compute("host"), 1)
        self.assert_refuses_wrong_answers("fleet")

    def test_hosts_come_worst_first_with_stale_missing_and_gone_ones(self):
        self.assertIn("no compute node", self.vnuioa("fleet")[1])
        for name, worst, age_s in (("good", 0.9, 0), ("bad", 0.4, 0), ("quiet", 1, 999)):
            self.written(self.compute(name), worst, age_s)
        self.written(gone := str(uuid.uuid4()), 0.1)
        self.provider("a storage pool")
        marked = {"resource_provider_generation": 1, "traits": ["COMPUTE_NODE"]}
        bare = self.compute(f"bare.{'long.' * 9}example.org")
        self.placement.call("PUT", f"/resource_providers/{bare}/traits", marked)
        ironic = str(uuid.uuid4())
        self.placement.call("POST", "/resource_providers", {"name": ironic, "uuid": ironic})
        traits = {**marked, "resource_provider_generation": 0}
        self.placement.call("PUT", f"/resource_providers/{ironic}/traits", traits)
        self.written(newer := self.compute("newer"), 1)
        path = f"/resource_providers/{provider_uuid(newer)}/inventories/CUSTOM_VNUIOA_FORMAT"
        self.placement.call("PUT", path, {"resource_provider_generation": 2, "total": 99})

        self.assertEqual(
            [
                "newe unreadable",
                "quie stale",
                "bad fresh",
                "good fresh",
                f"{gone[:4]} gone",
                "bare missing",
            ],
            [f"{h['host'][:4]} {h['state']}" for h in self.vnuioa_json("fleet")["hosts"]],
        )
        table = self.vnuioa("fleet")[1]
        self.assertLessEqual(max(map(len, table.splitlines())), 80, table)
        self.assertIn("'vnuioa prune'", table)


class AgentsTest(SimulatedTestCase, OperatorTestCase):
    """One real agent's report, as `fleet` shows it."""

    def report_as(self, mode):
        identity = {"name": "host", "uuid": self.host.compute_uuid}
        self.placement.call("POST", "/resource_providers", identity)
        self.boot(2, "far", demand=1, io=TRAFFIC), self.boot(1, "fine", demand=3, vcpus=4)
        self.agent = start_agent(self.host, mode, self.placement.url, "[reporting]\nheartbeat = 0")
        self.addCleanup(self.agent.controller.journal.close)

    def test_a_paused_host_is_told_from_one_that_observes(self):
        self.report_as("enforce")
        until = self.document("pause", "--for", "1h")["until"]
        self.cycles(1)
        (host,) = self.vnuioa_json("fleet")["hosts"]
        self.assertEqual((False, True, until), tuple(map(host.get, STATE_FIELDS)))
        self.assertRegex(self.vnuioa("fleet")[1], r"host +\| paused")
        self.command("resume")
        self.cycles(1)
        (host,) = self.vnuioa_json("fleet")["hosts"]
        self.assertEqual((True, False, None), tuple(map(host.get, STATE_FIELDS)))

    def test_it_says_which_guests_enforcing_would_mend_and_their_share_of_the_cpu(self):
        self.report_as("observe")
        self.cycles(8)
        self.answer()
        answers = {"host": self.document("status")}
        with mock.patch("vnuioa_agent.cli.fleet.over_the_bus", return_value=answers):
            text = self.vnuioa("fleet", "--guests")[1]
        self.assertRegex(text, r"host +\| observing")
        self.assertIn("They use 1.0 CPUs, which is 25% of", " ".join(text.split()))
        self.assertRegex(text, r"far +\| host +\| 1.00 +\| 0.44 +\| 1.00")
        self.assertNotIn("fine", text)
