"""Each port's own NIC under OVN, from what a real switch replied after tests/fixtures/ovn.sh."""

import json
import random

from tests import support
from tests.unit.host.test_paths import PathTestCase
from vnuioa_agent.host.paths import ovsdb
from vnuioa_agent.host.protected import Protected
from vnuioa_agent.model.errors import Unavailable

PORTS = ("tap-one", "tap-two", "tap-tagged", "tap-private", "tap-trunk")
EVERY_NIC = {1: 1 / 3, 2: 1 / 3, 3: 1 / 3}
NO_FLOWS = bytes.fromhex("04130010 00000000 00010000 00000000")
REFUSAL = bytes.fromhex("0101000c 00000000 00000000")


class OvnTest(PathTestCase):
    def setUp(self):
        super().setUp()
        replies = json.loads((support.FIXTURES / "ovn.json").read_text())
        self.database, self.flows = replies["database"], bytes.fromhex("".join(replies["flows"]))
        self.serve(ovsdb.SOCKET, lambda: json.dumps(self.database).encode())
        self.serve("run/openvswitch/br-int.mgmt", lambda: self.flows)
        for link in (*PORTS, "eth1", "eth2"):
            self.tree.add_link(link, "ovs-system")
        self.addresses["192.0.2.2"] = "eth3"

    def networks(self, bridge="br-int"):
        return Protected(self.tree.root).ovn_networks(bridge)

    def test_flat_vlan_tenant_and_trunk_ports_each_lead_to_their_own_nics(self):
        for port in PORTS:
            self.guest(port)
        self.assertEqual([{1: 1}, {2: 1}, {2: 1}, {3: 1}, {2: 0.5, 3: 0.5}], self.shares())

    def test_with_no_other_host_a_tenants_port_leads_to_the_provider_nics(self):
        for row in self.database["result"][-1]["rows"]:
            row["type"] = row["type"].replace("geneve", "internal")
        self.guest("tap-private")
        self.assertEqual([{1: 0.5, 2: 0.5}], self.shares())

    def test_flows_that_come_late_are_seen_within_half_a_minute(self):
        self.guest("tap-one")
        flows, self.flows = self.flows, NO_FLOWS
        self.assertEqual([EVERY_NIC], self.shares())
        self.cycles(6)
        self.flows = flows
        self.cycles(2)
        self.assertEqual({1: 1}, self.snapshot().instances[0].device_share)

    def test_a_bridge_that_refuses_is_logged_once_and_its_last_answer_is_kept(self):
        self.guest("tap-one")
        self.measured()
        self.flows = REFUSAL
        with self.assertLogs("vnuioa_agent.sampler", "WARNING") as logs:
            self.cycles(70)
        self.assertEqual(1, len(logs.output))
        self.assertIn("OpenFlow13", logs.output[0])
        self.assertEqual({1: 1}, self.snapshot().instances[0].device_share)

    def test_a_reply_in_several_parts_is_read_to_its_end(self):
        whole, more = self.networks(), NO_FLOWS[:11] + b"\1" + NO_FLOWS[12:]
        hello = self.flows[3]
        self.flows = self.flows[:hello] + more + self.flows[hello:]
        self.assertEqual(whole, self.networks())

    def test_a_damaged_reply_raises_nothing_but_unavailable(self):
        sound, chance, refused = self.flows, random.Random(1), 0
        for _ in range(300):
            at = chance.randrange(len(sound))
            self.flows = sound[:at] + chance.choice((b"", chance.randbytes(4) + sound[at + 4 :]))
            try:
                self.networks()
            except Unavailable:
                refused += 1
        self.assertGreater(refused, 100)

    def test_the_helper_opens_no_socket_outside_the_switchs_directory(self):
        self.assertRaisesRegex(Unavailable, "not the name", self.networks, "../openvswitch/br-int")
