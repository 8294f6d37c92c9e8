"""Servers created through Nova's API land where the agents' reports say that they sit best."""

import importlib.metadata
import time

import fixtures
from nova import conf, context, objects
from nova.conf import neutron as neutron_conf
from nova.tests.functional.api import client
from nova.tests.functional.libvirt.base import LibvirtNeutronFixture

from tests.functional.scheduler.base import IO, REQUIRED, CloudTestCase, TwoHostsTestCase, host_of
from tests.unit.simulated import cycles
from vnuioa_agent.model.report import TUNNELS, provider_uuid


class ChoiceTest(TwoHostsTestCase):
    def test_an_io_guest_goes_beside_a_nic_where_stock_nova_picks_the_other_host(self):
        with_vnuioa = self.host_chosen(IO)
        self.use_stock_scheduler()
        stock = self.host_chosen(IO)
        self.assertEqual(
            {"vnuioa": "roomy", "stock": "crowded"}, {"vnuioa": with_vnuioa, "stock": stock}
        )

    def test_a_quiet_guest_keeps_off_a_nics_node_and_an_opted_out_one_goes_as_stock(self):
        self.assertEqual("crowded", self.host_chosen())
        self.assertEqual("crowded", self.host_chosen({**IO, "vnuioa:locality": "off"}))

    def test_an_aggregate_sets_the_multiplier(self):
        aggregate = self.api.post_aggregate({"aggregate": {"name": "indifferent"}})["id"]
        for host in self.computes:
            self.api.add_host_to_aggregate(aggregate, host)
        metadata = {"set_metadata": {"metadata": {"vnuioa_weight_multiplier": "0.01"}}}
        self.api.post_aggregate_action(aggregate, metadata)
        self.assertEqual("crowded", self.host_chosen(IO))

    def test_soft_anti_affinity_outranks_locality(self):
        group = self.api.post_server_groups({"name": "apart", "policy": "soft-anti-affinity"})
        hosts = []
        for _ in range(2):
            body = self._build_server(flavor_id=self.flavor(IO, vcpus=1), networks="none")
            hints = {"group": group["id"]}
            server = self.api.post_server({"server": body, "os:scheduler_hints": hints})
            hosts.append(host_of(self._wait_for_state_change(server, "ACTIVE")))
        self.assertEqual(["roomy", "crowded"], hosts)

    def test_required_counts_guests_that_no_report_covers_yet(self):
        # The NIC's node takes 4.5 CPUs of demand, and each of these guests is taken to need 2.
        self.assertEqual(["roomy"] * 2, [host_of(self.boot(REQUIRED, vcpus=4)) for _ in range(2)])
        self.assert_no_valid_host(REQUIRED, vcpus=4)
        self.assertIn("2 with no room on the best nodes", self.stdlog.logger.output)

    def test_a_rebuild_is_never_rejected(self):
        server = self.boot(REQUIRED)
        self.placement.delete(
            f"/resource_providers/{provider_uuid(self.compute_rp_uuids['roomy'])}"
        )
        self._rebuild_server(server, "76fa36fc-c930-4bf3-8c8a-ea2a2420deb6")
        self.assertEqual("ACTIVE", self.api.get_server(server["id"])["status"])

    def test_novas_own_providers_are_not_written(self):
        for compute_uuid in self.compute_rp_uuids.values():
            tree = self.placement.get(f"/resource_providers?in_tree={compute_uuid}", version="1.36")
            self.assertEqual([compute_uuid], [p["uuid"] for p in tree.body["resource_providers"]])
            inventory = self._get_provider_inventory(compute_uuid)
            self.assertEqual({"VCPU", "MEMORY_MB", "DISK_GB"}, set(inventory))


class FaultTest(TwoHostsTestCase):
    """Whatever goes wrong, only a request that demands locality fails."""

    def assert_schedules_as_stock(self):
        self.assertEqual("crowded", self.host_chosen(IO))
        self.assert_no_valid_host(REQUIRED)

    def test_reports_cannot_be_read(self):
        self.flags(endpoint="http://127.0.0.1:1", group="placement")
        self.assert_schedules_as_stock()
        self.assertEqual(1, self.stdlog.logger.output.count("Cannot read locality reports"))

    def test_reports_are_stale(self):
        later = fixtures.MockPatch("vnuioa_nova.request.time", wraps=time)
        self.useFixture(later).mock.time.side_effect = lambda: time.time() + 600
        self.assert_schedules_as_stock()

    def test_the_agents_have_stopped(self):
        for agent in self.agents.values():
            agent.stop()
        self.assert_schedules_as_stock()

    def test_our_code_raises(self):
        self.useFixture(fixtures.MockPatch("vnuioa_nova.spec.Newcomer", side_effect=KeyError))
        self.assertEqual("crowded", self.host_chosen(IO))
        self.assertIn("Scheduling without regard to locality", self.stdlog.logger.output)


class NoReportTest(CloudTestCase):
    def test_boots_work_before_any_agent_has_reported(self):
        self.add_host("large", ram_gib=20, mode=None)
        self.add_host("small", ram_gib=16, mode=None)
        self.assertEqual("large", self.host_chosen(IO))
        self.assertNotIn("locality reports", self.stdlog.logger.output)


class PinnedGuestTest(CloudTestCase):
    def test_goes_to_the_host_whose_claim_will_pick_the_nics_node(self):
        # On an empty host Nova's claim picks node 0. No agent needs to enforce for this.
        self.add_host("far", ram_gib=20, mode="observe", nics={"eth0": 1})
        self.add_host("near", ram_gib=16, mode="observe", nics={"eth0": 0})
        server = self.boot({**IO, "hw:numa_nodes": "1"})
        claimed = objects.InstanceNUMATopology.get_by_instance_uuid(
            context.get_admin_context(), server["id"]
        )
        self.assertEqual(("near", [0]), (host_of(server), [cell.id for cell in claimed.cells]))

    def test_a_required_guest_lands_by_the_packing_strategy_that_the_agent_reports(self):
        self.add_host("host", mode="observe", nics={"eth0": 0})
        specs = {**REQUIRED, "hw:numa_nodes": "1"}
        self.boot(specs)
        self.boot(specs, expected_state="ERROR")  # Spread, it would be on node 1.
        option = "packing_host_numa_cells_allocation_strategy"
        self.simulated["host"].tree.write("etc/nova/nova.conf", f"[compute]\n{option} = true")
        cycles(self.simulated["host"], self.agents["host"])
        self.boot(specs)


class PhysnetTest(CloudTestCase):
    def test_the_nic_of_the_requests_physnet_decides(self):
        self.flags(physnets=["foo"], group="neutron")
        neutron_conf.register_dynamic_opts(conf.CONF)
        self.flags(numa_nodes=[0, 1], group="neutron_physnet_foo")
        for name, ram_gib, nic in (("crowded", 20, "eth0"), ("roomy", 16, "eth1")):
            physnets = f"[hardware]\nnic_physnets = {nic}:foo\n"
            self.add_host(name, (4.4, 0), ram_gib, nics={"eth0": 0, "eth1": 1}, conf=physnets)
        on_foo = [{"uuid": LibvirtNeutronFixture.network_1["id"]}]
        self.assertEqual("roomy", self.host_chosen(IO, networks=on_foo))
        self.assertEqual("crowded", self.host_chosen(IO))


class TunnelTest(CloudTestCase):
    def test_the_nic_that_carries_tunnels_decides(self):
        for name, ram_gib, nic in (("crowded", 20, "eth0"), ("roomy", 16, "eth1")):
            tunnels = f"[hardware]\nnic_physnets = {nic}:{TUNNELS}\n"
            self.add_host(name, (4.4, 0), ram_gib, nics={"eth0": 0, "eth1": 1}, conf=tunnels)
        tunnelled = [{"uuid": LibvirtNeutronFixture.network_3["id"]}]
        self.assertEqual("roomy", self.host_chosen(IO, networks=tunnelled))


class ExtraSpecTest(CloudTestCase):
    def test_the_api_accepts_our_values_and_refuses_others(self):
        flavor = self.flavor()
        good = {
            "vnuioa:workload": ("io", "cpu", "auto"),
            "vnuioa:locality": ("required", "preferred", "off"),
        }
        for name, values in good.items():
            for value in values:
                self.api.post_extra_spec(flavor, {"extra_specs": {name: value}})
        for bad in ({"vnuioa:workload": "net"}, {"vnuioa:locality": "on"}, {"vnuioa:typo": "io"}):
            error = self.assertRaises(
                client.OpenStackApiException, self.api.post_extra_spec, flavor, {"extra_specs": bad}
            )
            self.assertEqual(400, error.response.status_code)


class OwnReleaseTest(TwoHostsTestCase):
    HOSTS_WRITE_EXTRA_SPECS = False

    def test_required_passes_only_hosts_whose_nova_shows_the_agent_the_extra_specs(self):
        if int(importlib.metadata.version("nova").partition(".")[0]) >= 32:
            self.assertEqual("roomy", self.host_chosen(REQUIRED))
        else:
            self.assert_no_valid_host(REQUIRED)
