"""`vnuioa prune`, on real placement."""

import itertools
import json
import os
import uuid
from unittest import mock

from tests import support
from tests.hosts import host
from tests.placement import WRONG_BODIES, Placement
from tests.unit.model.test_model import report
from vnuioa_agent.conf import load
from vnuioa_agent.conf.placement import agents_placement
from vnuioa_agent.model import report_format
from vnuioa_agent.model.report import provider_name, provider_uuid


class OperatorTestCase(support.TestCase):
    """An empty placement, and the variables of an openrc for it."""

    def setUp(self):
        super().setUp()
        self.placement = Placement(self)
        options = {"auth_type": "admin_token", "token": "admin", "endpoint": self.placement.url}
        openrc = {f"OS_{name.upper()}": value for name, value in options.items()}
        self.enterContext(mock.patch.dict(os.environ, openrc))
        lines = "".join(f"{name} = {value}\n" for name, value in options.items())
        self.conf = self.file(f"[placement]\n{lines}", "vnuioa.conf")

    def provider(self, name, **fields):
        made = self.placement.call("POST", "/resource_providers", {"name": name, **fields})
        return made.json()["uuid"]

    def compute(self, name):
        compute_uuid = self.provider(name)
        inventories = {"resource_provider_generation": 0, "inventories": {"VCPU": {"total": 8}}}
        self.placement.call("PUT", f"/resource_providers/{compute_uuid}/inventories", inventories)
        return compute_uuid

    def report(self, compute_uuid, written=None):
        totals = report_format.encode(written or report(host()))
        agents_placement(load.agent_conf([self.conf])).write(compute_uuid, totals)
        return provider_name(compute_uuid)

    def assert_refuses_wrong_answers(self, *command):
        """Spoil each of the requests that the command makes, with each wrong body."""
        before = len(self.placement.requests)
        self.assertEqual(0, self.vnuioa(*command, "--config-file", self.conf)[0])
        count = len(self.placement.requests) - before
        for number, body in itertools.product(range(count), WRONG_BODIES):
            with self.subTest(number=number, body=body):
                self.placement.spoil(body, number)
                result = self.vnuioa(*command, "--config-file", self.conf)
                self.assert_refused(result, f"vnuioa {command[0]}:", "is not placement's")

    def names(self, what="resource_providers"):
        return {entry["name"] for entry in self.placement.call("GET", f"/{what}").json()[what]}


class PruneTest(OperatorTestCase):
    def setUp(self):
        super().setUp()
        self.live = self.report(self.compute("live"))
        self.gone = self.report(str(uuid.uuid4()))

    def test_only_the_reports_of_hosts_that_are_gone_go(self):
        before = self.names()
        self.assertEqual(
            (0, f"Would delete provider {self.gone}\n", ""), self.vnuioa("prune", "--dry-run")
        )
        self.assertEqual(before, self.names())
        self.assertEqual((0, f"Deleted provider {self.gone}\n", ""), self.vnuioa("prune"))
        self.assertEqual({"live", self.live}, self.names())
        self.assertEqual("Nothing to prune.\n", self.vnuioa("prune", "--config-file", self.conf)[1])

    def test_all_leaves_nothing_of_ours_and_all_of_anyone_elses(self):
        alike = {provider_name(str(uuid.uuid4())), "vnuioa:notes"}
        for name in alike:
            self.provider(name)
        self.placement.call("PUT", "/resource_classes/CUSTOM_VNUIOAX")
        self.assertEqual([], self.vnuioa_json("prune", "--all")["kept"])
        self.assertEqual({"live", *alike}, self.names())
        custom = {name for name in self.names("resource_classes") if "CUSTOM" in name}
        self.assertEqual({"CUSTOM_VNUIOAX"}, custom)

    def test_a_provider_that_someone_has_built_on_is_kept(self):
        self.provider("child", parent_provider_uuid=provider_uuid(self.gone.split(":")[1]))
        code, out, _ = self.vnuioa("prune")
        self.assertEqual(1, code)
        self.assertIn(f"Kept provider {self.gone}: it has a child", out)
        self.assertIn(self.gone, self.names())

    def test_a_wrong_answer_to_any_read_is_one_line(self):
        self.assert_refuses_wrong_answers("prune", "--all", "--dry-run")

    def test_a_deletion_that_placement_did_not_confirm_is_not_claimed(self):
        self.placement.wrong_body = lambda method, _: b"" if method == "DELETE" else None
        self.assert_refused(self.vnuioa("prune"), "DELETE", "is not placement's")

    def test_a_wrong_answer_from_keystone_is_one_line(self):
        login = "username = a\npassword = b\nuser_domain_id = c\nproject_id = d"
        options = f"auth_type = v3password\nauth_url = {self.placement.url}/v3\n{login}"
        conf = self.file(f"[placement]\n{options}\n")
        for body in (None, {"token": None}):
            self.placement.spoil(json.dumps(body).encode(), 0)
            result = self.vnuioa("prune", "--config-file", conf)
            self.assert_refused(result, "vnuioa prune:", "Keystone")

    def test_an_unknown_cloud_or_a_dead_placement_is_one_line(self):
        self.assert_refused(self.vnuioa("prune", "--os-cloud", "absent"), "absent", "clouds.yaml")
        self.placement.stop()
        self.assert_refused(self.vnuioa("prune"), self.placement.port)
