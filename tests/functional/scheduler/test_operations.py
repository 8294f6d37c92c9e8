"""Each way in which Nova asks the scheduler for a host, other than a single boot."""

import collections

import fixtures

from tests.functional.scheduler.base import IO, REQUIRED, TwoHostsTestCase, host_of

DRIVER = "nova.virt.libvirt.driver.LibvirtDriver"


class MultiCreateTest(TwoHostsTestCase):
    def test_each_server_counts_those_before_it(self):
        # The NIC's node has room for two of these, and `crowded` has one away from its NIC.
        body = self._build_server(flavor_id=self.flavor(IO, vcpus=4), networks="none")
        self.api.post_server({"server": {**body, "min_count": 3}})
        servers = [self._wait_for_state_change(s, "ACTIVE") for s in self.api.get_servers()]
        self.assertEqual({"roomy": 2, "crowded": 1}, collections.Counter(map(host_of, servers)))


class MoveTest(TwoHostsTestCase):
    """Each server starts on a third host, and has to leave it."""

    CAST_AS_CALL = False

    def setUp(self):
        super().setUp()
        self.add_host("source", ram_gib=24)
        self.useFixture(
            fixtures.MockPatch(f"{DRIVER}.migrate_disk_and_power_off", return_value="{}")
        )
        self.stub_out(f"{DRIVER}._live_migration", lambda *args: self.migrated(*args))
        self.useFixture(fixtures.MockPatch(f"{DRIVER}.snapshot"))
        self.useFixture(fixtures.MockPatch(f"{DRIVER}._rebase_original_qcow2_image"))

    def migrated(self, driver, context, instance, destination, post, _, block_migration, data):
        xml = driver._host.get_guest(instance).get_xml_desc()
        self.computes[destination].driver._host.get_connection().createXML(xml, 0)
        post(context, instance, destination, block_migration, data)

    def stranded(self, extra_specs):
        return self.boot(extra_specs, host="source")

    def stop_roomys_agent(self):
        self.agents["roomy"].stop()

    def host_now(self, server):
        return host_of(self.api.get_server(server["id"]))

    def evacuate(self, server):
        (service,) = self.api.get_services(binary="nova-compute", host="source")
        self.api.put_service(service["id"], {"forced_down": True})
        self._evacuate_server(server)

    def unshelve(self, server):
        self._shelve_server(server)
        (service,) = self.api.get_services(binary="nova-compute", host="source")
        self.api.put_service(service["id"], {"status": "disabled"})
        self._unshelve_server(server)

    def live_migrate(self, server):
        self._live_migrate(server)

    def cold_migrate(self, server):
        self._migrate_server(server)

    def check(self, operation):
        """It is weighed, and goes through even where no host has the locality that it requires."""
        first, second = self.stranded(REQUIRED), self.stranded(REQUIRED)
        operation(first)
        self.assertEqual("roomy", self.host_now(first))
        self.stop_roomys_agent()
        operation(second)
        self.assertEqual("crowded", self.host_now(second))

    def test_evacuation(self):
        self.check(self.evacuate)

    def test_unshelve(self):
        self.check(self.unshelve)

    def test_live_migration(self):
        self.check(self.live_migrate)

    def test_cold_migration(self):
        self.check(self.cold_migrate)

    def test_a_resize_is_bound_by_required(self):
        server, larger = self.stranded({}), self.flavor(REQUIRED, vcpus=4)
        self._resize_server(server, larger)
        self.assertEqual("roomy", self.host_now(server))
        self._revert_resize(server)
        self.stop_roomys_agent()
        self.api.post_server_action(server["id"], {"resize": {"flavorRef": larger}})
        self._assert_resize_migrate_action_fail(server, "resize", "NoValidHost")
        self.assertEqual("source", self.host_now(server))

    def test_an_operator_can_have_required_bind_moves_too(self):
        self.flags(required_for=["move"], group="vnuioa")
        server = self.stranded(REQUIRED)
        self.stop_roomys_agent()
        self.api.post_server_action(server["id"], {"migrate": None})
        self._assert_resize_migrate_action_fail(server, "migrate", "NoValidHost")
