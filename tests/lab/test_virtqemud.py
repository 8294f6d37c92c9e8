"""The agent on a host that runs libvirt's modular daemon, and no libvirtd."""

from tests.lab import virtqemud
from tests.lab.base import LabTestCase
from tests.lab.host import NIC_NODE


class ModularDaemonTest(LabTestCase):
    def test_slow_a_guest_is_moved_and_after_the_daemons_restart_another_is_placed_at_boot(self):
        virtqemud.take_over(self)
        guest = self.guest("floating", 2, vcpus=1)
        pid = guest.view()["pid"]
        guest.start_traffic()
        self.assertIn(guest.uuid, self.host.run("/opt/vnuioa/bin/vnuioa snapshot -f json"))
        self.start_agent("enforce")
        self.assert_arrived(guest, self.wait_for_move(guest), NIC_NODE)
        self.wait_for_lease(guest, NIC_NODE)
        self.assertEqual([], self.warnings())

        self.host.run("systemctl restart virtqemud")
        self.wait_for_cycles(3)
        self.stop_balancing()  # Once it has booted and idles, its pages would follow its thread.
        later = self.guest("floating", None, vcpus=1)
        boot, *_ = self.wait_for("its placing", lambda: self.moves(later))
        self.assertEqual(("boot", "done"), (boot["trigger"], boot["status"]))
        self.assertGreaterEqual(later.ram_share(*boot["cpu_nodes"]), 0.95)
        self.assert_ran_throughout(guest, pid)
        self.assertEqual("virtqemud\n", self.host.run("ps -o comm= -C libvirtd,virtqemud"))
