"""`vnuioa fleet`, on real placement."""

import dataclasses
import time
import uuid

from tests.functional.agent.test_prune import OperatorTestCase
from tests.hosts import host
from tests.unit.model.test_model import report
from vnuioa_agent.model.report import GuestSummary, provider_uuid


class FleetTest(OperatorTestCase):
    def written(self, compute_uuid, worst, age_s=0):
        guests, timestamp = GuestSummary(1, 0.5, 0.5, worst), int(time.time()) - age_s
        self.report(
            compute_uuid, dataclasses.replace(report(host()), guests=guests, timestamp=timestamp)
        )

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
