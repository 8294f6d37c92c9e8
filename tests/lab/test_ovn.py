"""Guests on real ovn-controller and Open vSwitch."""

from tests import support
from tests.lab.host import NIC_NODE
from tests.lab.test_measuring import MeasuringTestCase, node_of

# The NIC of each provider network, and the one at the other end of its cable.
CABLES = {"one": ("primary", "standby"), "two": ("switched", "sriov")}
START = """
systemctl start ovn-central ovn-host
for db in nb sb; do until ovn-${db}ctl show > /dev/null 2>&1; do sleep 1; done; done
ip address add 192.0.2.2/24 dev br0
sh /opt/ovn.sh unix:/run/ovn/ovnsb_db.sock primary switched
ovs-vsctl wait-until Bridge br-int
"""
STOP = """
systemctl stop ovn-host ovn-controller ovn-central ovn-northd 'ovn-ovsdb-server-*'
rm /var/lib/ovn/*.db
ovs-vsctl del-br br-int -- del-br br-one -- del-br br-two -- clear Open_vSwitch . external_ids
ip address delete 192.0.2.2/24 dev br0
"""


class OvnTest(MeasuringTestCase):
    def plugged(self, port):
        plug = "ovs-vsctl add-port br-int {tap} -- set Interface {tap} external_ids:iface-id="
        guest = self.guest("floating", NIC_NODE, vcpus=1, plug=plug + port)
        self.host.run(f"ovs-vsctl wait-until Interface {guest.tap} external_ids:ovn-installed=true")
        return guest

    def ping_through(self, nic, far_end, guest):
        self.addCleanup(self.host.run, f"ip -n outside link set {far_end} netns 1")
        self.host.run(
            f"""
            ip link set {nic} up
            ip link set {far_end} netns outside
            ip -n outside link set {far_end} up
            ip -n outside route add {guest.address} dev {far_end} src 192.0.2.1
            ip -n outside neighbour add {guest.address} lladdr {guest.mac} dev {far_end}
            """
        )
        guest.start_traffic()

    def test_slow_guests_on_two_provider_networks_each_end_beside_their_own_nic(self):
        self.host.put("/opt/ovn.sh", (support.FIXTURES / "ovn.sh").read_text())
        self.host.run(START)
        self.addCleanup(self.host.run, STOP)
        guests = {port: self.plugged(port) for port in CABLES}
        private, trunk = self.plugged("private"), self.plugged("trunk")
        expected = {
            **{guests[port].name: {node_of(nic)} for port, (nic, _) in CABLES.items()},
            private.name: {NIC_NODE},
            trunk.name: {NIC_NODE, node_of("switched")},
        }
        for port, cable in CABLES.items():
            self.ping_through(*cable, guests[port])
        seen = self.snapshot()["instances"]
        self.assertEqual(expected, {g["name"]: set(map(int, g["device_share"])) for g in seen})
        private.remove()
        trunk.remove()

        self.start_agent("enforce")
        for port, (nic, _) in CABLES.items():
            guest = guests[port]
            self.wait_for_lease(guest, node_of(nic))
            self.assert_arrived(guest, self.wait_for_move(guest), node_of(nic))
        for guest in guests.values():
            guest.stop_traffic()
            sent, answered = guest.pings()
            self.assertGreater(answered, sent / 2)
        self.assertEqual([], self.warnings())
