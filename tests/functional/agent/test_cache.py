"""The scheduler's cache of reports, on real placement."""

import unittest
import uuid
from unittest import mock

from keystoneauth1 import adapter, session, token_endpoint

from tests.hosts import host
from tests.placement import WRONG_BODIES, Placement
from tests.unit.model.test_model import report
from vnuioa_agent.model import report_format
from vnuioa_agent.reporting import placement as reporting
from vnuioa_nova import cache


class CacheTest(unittest.TestCase):
    def test_a_wrong_answer_is_named_and_the_last_reports_are_kept(self):
        placement, reports = Placement(self), cache.ReportCache()
        auth = token_endpoint.Token(placement.url, "admin")
        client = adapter.Adapter(session.Session(auth), service_type="placement")
        self.enterContext(mock.patch("nova.utils.get_ksa_adapter", return_value=client))
        reporting.Placement(client).write(str(uuid.uuid4()), report_format.encode(report(host())))
        for body in WRONG_BODIES:
            reports.refresh()
            good = reports.reading
            self.assertEqual((1, False), (len(good.candidates), good.failing))
            placement.spoil(body, 0)
            with self.subTest(body), self.assertLogs(cache.LOG, "WARNING") as logs:
                reports.refresh()
                self.assertEqual((good.candidates, True), reports.reading)
                self.assertIn("is not placement's", logs.output[0])
