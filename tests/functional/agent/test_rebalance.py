"""Reading a cloud for `fleet rebalance`, from real placement and a Nova that drops orphans."""

import argparse
from unittest import mock

from tests.functional.agent.test_prune import OperatorTestCase
from tests.hosts import host
from tests.unit.model.test_model import report
from vnuioa_agent.conf.placement import operators_adapter
from vnuioa_agent.rebalance.cloud import Cloud


class CloudTest(OperatorTestCase):
    def test_every_host_is_read_past_a_short_page_and_a_limit_on_candidates(self):
        nodes = []
        for name in "abcde":
            inventories = {
                "resource_provider_generation": 0,
                "inventories": {"MEMORY_MB": {"total": 9}},
            }
            uuid = self.provider(name)
            self.placement.call("PUT", f"/resource_providers/{uuid}/inventories", inventories)
            self.report(uuid, report(host()))
            state = {"state": "up", "status": "enabled", "hypervisor_version": 1}
            nodes.append(
                {"id": uuid, "hypervisor_hostname": name, "service": {"host": name}, **state}
            )
        aggregates = [
            {"name": n, "hosts": ["a"], "metadata": {}} for n in ("Neutron segment id 1", "rack")
        ]

        def get(path, params, **_):
            first = 1 + [node["id"] for node in nodes].index(params["marker"]) if params else 0
            page = {"hypervisors": nodes[first : first + 2], "aggregates": aggregates}
            return mock.Mock(json=lambda: page)

        self.placement.set_option("max_allocation_candidates", 2)
        client = operators_adapter(argparse.Namespace(os_cloud=None, config_file=[self.conf]))
        computes = Cloud(client, mock.Mock(get=get)).computes()
        self.assertEqual(dict.fromkeys("abcde", 9), {c.host: c.room["MEMORY_MB"] for c in computes})
        self.assertEqual({"Neutron segment id 1"}, computes[0].segments)
