"""Every report is read from real placement, though it limits the candidates in an answer."""

import dataclasses
import time
import uuid
from unittest import mock

from keystoneauth1 import adapter, session, token_endpoint

from tests.functional.agent.test_prune import OperatorTestCase
from tests.hosts import host
from tests.placement import option_is_known
from tests.unit.model.test_model import report
from vnuioa_agent.model import report_format
from vnuioa_agent.model.report import provider_uuid
from vnuioa_agent.model.report_query import aggregate_of
from vnuioa_agent.reporting.placement import Placement
from vnuioa_nova import cache

HOSTS, LIMIT = 12, 4


class LimitTest(OperatorTestCase):
    def setUp(self):
        if not option_is_known("max_allocation_candidates"):
            self.skipTest("this release of placement has no limit")
        super().setUp()
        auth = token_endpoint.Token(self.placement.url, "admin")
        client = adapter.Adapter(session.Session(auth), service_type="placement")
        self.enterContext(mock.patch("nova.utils.get_ksa_adapter", return_value=client))
        self.writer = Placement(client)

    def add(self, computes):
        fresh = dataclasses.replace(report(host()), timestamp=int(time.time()))
        for compute in computes:
            self.provider(compute, uuid=compute)
            self.writer.write(compute, report_format.encode(fresh))
        return {provider_uuid(compute) for compute in computes}

    def read(self):
        """Return the providers that the scheduler has reports of, and the requests that it made."""
        reports, before = cache.ReportCache(), len(self.placement.requests)
        reports.refresh()
        return set(reports.reading.candidates), len(self.placement.requests) - before

    def test_the_scheduler_and_the_commands_see_every_host(self):
        computes = [str(uuid.UUID(int=number)) for number in range(HOSTS)]
        providers = self.add(computes)
        self.assertEqual((providers, 2), self.read())

        self.placement.set_option("max_allocation_candidates", LIMIT)
        answer = self.placement.call("GET", report_format.QUERY).json()
        self.assertEqual(LIMIT, len(answer["provider_summaries"]))
        for shuffled in (False, True):
            self.placement.set_option("randomize_allocation_candidates", shuffled)
            self.assertEqual((providers, 1 + HOSTS // LIMIT), self.read())
        self.assertEqual(
            ["fresh"] * HOSTS, [h["state"] for h in self.vnuioa_json("fleet")["hosts"]]
        )
        for compute in computes:
            self.placement.call("DELETE", f"/resource_providers/{compute}")
        self.assertEqual(HOSTS, len(self.vnuioa_json("prune")["deleted"]))

    def test_so_are_those_of_older_agents_and_of_an_aggregate_over_the_limit(self):
        computes = [str(uuid.UUID(int=number)) for number in range(2000)]
        aggregates = [aggregate_of(provider_uuid(compute)) for compute in computes]
        together = [c for c, a in zip(computes, aggregates, strict=True) if a == aggregates[0]]
        providers, older = self.add(together[:3]), self.add(computes[1:4])
        for provider in older:
            path = f"/resource_providers/{provider}/aggregates"
            left = {**self.placement.call("GET", path).json(), "aggregates": []}
            self.placement.call("PUT", path, left).raise_for_status()
        self.placement.set_option("max_allocation_candidates", 1)
        self.assertEqual((6, providers | older), (len(providers | older), self.read()[0]))

    def test_an_agent_that_may_not_set_aggregates_still_reports(self):
        self.placement.forbid("placement:resource_providers:aggregates:update")
        (provider,) = self.add([str(uuid.uuid4())])
        path = f"/resource_providers/{provider}/aggregates"
        self.assertEqual([], self.placement.call("GET", path).json()["aggregates"])
        self.assertEqual({provider}, self.read()[0])
