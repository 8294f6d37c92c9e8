"""Boots with the real client, while each thing that we depend on fails in turn."""

import collections
import time

from keystoneauth1 import adapter, identity, session

from tests.cloud.base import CloudTestCase
from tests.cloud.cloud import REPORT_MAX_AGE_S
from vnuioa_agent.model.errors import Unavailable
from vnuioa_agent.model.report import provider_name, provider_uuid
from vnuioa_agent.reporting.placement import Placement, Rejected


class BootTest(CloudTestCase):
    def test_an_io_guest_lands_beside_a_nic_and_is_placed_and_reported_there(self):
        self.assertEqual("roomy", self.boot("required"))
        self.wait_for("its report", lambda: self.cloud.report("roomy").vcpus == 4)
        self.wait_for("its load", lambda: self.cloud.report("roomy").nodes[0].load > 0.1)
        placed = "placing on node 0 done"
        self.wait_for("its placing", lambda: placed in self.processes.log("agent-roomy"))

    def test_a_burst_fills_the_room_beside_the_nic_and_then_spreads(self):
        """The room is for 4.8 of them, so a trace of load from earlier tests changes nothing."""
        self.boot("odd", "--min", 8, "--max", 8)
        hosts = [self.host_of(self.cloud.settled(server["id"])) for server in self.servers()]
        self.assertEqual({"roomy": 4, "crowded-1": 2, "crowded-2": 2}, collections.Counter(hosts))

    def test_the_api_refuses_a_misspelt_extra_spec(self):
        misspelt = "flavor", "set", "--property", "vnuioa:workload=net", "io"
        self.assertRegex(self.cloud.openstack(*misspelt, check=False).stderr, "Validation.*net")


class OutageTest(CloudTestCase):
    def wait_for_a_new_report(self, name="roomy"):
        since = time.time()
        self.wait_for("a report", lambda: (r := self.cloud.report(name)) and r.timestamp > since)

    def test_placement_stops_answering_us(self):
        self.assertEqual("roomy", self.boot())
        mute = self.cloud.directory / f"mute-{self.cloud.ports['placement']}"
        self.addCleanup(mute.unlink, missing_ok=True)
        mute.touch()
        for name, line in (
            ("scheduler", "Cannot read locality reports"),
            ("agent-roomy", "Reporting to placement failed"),
        ):
            self.wait_for(line, lambda name=name, line=line: line in self.processes.log(name))
        # As under stock Nova, the emptiest hosts come first.
        self.assertEqual({"crowded-1", "crowded-2"}, {self.boot(), self.boot()})
        mute.unlink()
        self.wait_for_a_new_report()
        self.let_workers_read()
        self.assertEqual("roomy", self.boot("required"))

    def test_rabbitmq_stops(self):
        self.processes.stop("bus")
        try:
            for _ in range(3):
                self.wait_for_a_new_report()
        finally:
            self.processes.start("bus")
        self.processes.wait_for_port(self.cloud.ports["bus"])
        self.wait_for("Nova's consumers", self.cloud.nova_listens)
        self.assertEqual("roomy", self.boot("required"))

    def test_an_agent_is_killed(self):
        self.processes.stop("agent-roomy")
        try:
            self.boot()
            time.sleep(REPORT_MAX_AGE_S)
            self.boot()
            self.assertEqual("ERROR", self.cloud.boot("guest", "required")["status"])
            self.assertIn("; 1 with a stale report", self.processes.log("scheduler"))
        finally:
            self.processes.start("agent-roomy")
        self.wait_for_a_new_report()
        self.let_workers_read()
        self.assertEqual("roomy", self.boot("required"))

    def test_nova_compute_restarts(self):
        starts = self.processes.log("roomy").count("Starting compute node")
        self.processes.stop("roomy")
        self.processes.start("roomy")
        self.wait_for(
            "its start", lambda: self.processes.log("roomy").count("Starting compute node") > starts
        )
        self.wait_for("Nova's consumers", self.cloud.nova_listens)
        self.assertEqual("roomy", self.boot("required"))

    def test_the_agents_token_ends_and_its_provider_is_deleted(self):
        refusals = self.processes.log("placement").count('" 401')
        path = f"/users/{self.cloud.users['vnuioa']}"
        for enabled in (False, True):
            self.cloud.api("identity", "PATCH", path, {"user": {"enabled": enabled}})
        self.wait_for(
            "a refusal", lambda: self.processes.log("placement").count('" 401') > refusals
        )
        ours = provider_uuid(self.cloud.computes["roomy"])
        self.cloud.placement.request("DELETE", f"/resource_providers/{ours}")
        self.wait_for_a_new_report()


class PlacementTest(CloudTestCase):
    def test_a_member_cannot_write_a_report_so_service_is_the_least_role(self):
        member = session.Session(identity.Password(**self.cloud.credentials("tenant")))
        placement = Placement(adapter.Adapter(member, service_type="placement"))
        with self.assertRaises(Rejected) as raised:
            placement.write(self.cloud.computes["roomy"], {"CUSTOM_VNUIOA_FORMAT": 2})
        self.assertEqual(403, raised.exception.status)

    def test_an_endpoint_that_is_added_after_the_first_token_is_found(self):
        ours = session.Session(identity.Password(**self.cloud.credentials("vnuioa")))
        placement = Placement(adapter.Adapter(ours, service_type="placement", interface="admin"))
        self.assertRaisesRegex(Unavailable, "admin endpoint for placement", placement.providers)
        (service,) = self.cloud.api("identity", "GET", "/services?type=placement")["services"]
        url = self.cloud.urls["placement"]
        endpoint = {"service_id": service["id"], "interface": "admin", "url": url}
        self.cloud.api("identity", "POST", "/endpoints", {"endpoint": endpoint})
        self.assertIn("roomy", [provider["name"] for provider in placement.providers()])

    def test_prune_deletes_only_the_report_of_a_host_that_is_gone(self):
        gone = "33333333-3333-4333-8333-333333333333"
        self.cloud.placement.write(gone, {"CUSTOM_VNUIOA_FORMAT": 2})
        pruned = self.processes.run("vnuioa", "prune", "--os-cloud", "test", OS_CLOUD="")
        self.assertEqual(f"Deleted provider {provider_name(gone)}\n", pruned.stdout)
