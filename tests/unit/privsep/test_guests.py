"""What the privileged side checks for itself, whatever the daemon asks of it."""

import errno
import threading
from unittest import mock

from tests import support
from tests.unit.simulated import ALL_CPUS, PINNED, SimulatedTestCase
from vnuioa_agent.conf.nova import NovaFiles
from vnuioa_agent.host.cgroup import Cgroup
from vnuioa_agent.host.protected import Protected
from vnuioa_agent.model.errors import Refused
from vnuioa_agent.privsep.guests import GuestControl
from vnuioa_demo.guest import RAM_START, nova_xml

BATCH = [(RAM_START, RAM_START + (8 << 20))]


class ControlTest(SimulatedTestCase):
    def setUp(self):
        super().setUp()
        root = self.tree.root
        protected = Protected(root, NovaFiles(root, None).read)
        self.control = GuestControl(root, protected, lambda: self.host)
        self.guest = self.boot(2)

    def assert_neither_confines_nor_moves(self, name, words):
        self.assertRaisesRegex(Refused, words, self.control.confine, name, [0, 1])
        self.assertRaisesRegex(Refused, words, self.control.move, name, BATCH, [0], 0)
        for guest in self.host.guests.values():
            self.assert_untouched(guest, 2)

    def test_a_process_that_is_not_that_libvirt_guest_is_refused(self):
        other = self.boot(2, "other")
        self.tree.write("sys/fs/cgroup/system.slice/a.service/cpu.stat", "usage_usec 0")
        for cgroup in (
            "system.slice/a.service",
            "system.slice/a.service/emulator",
            f"{other.cgroup}/emulator",
        ):
            self.tree.write(f"proc/{self.guest.pid}/cgroup", f"0::/{cgroup}")
            self.assert_neither_confines_nor_moves("guest", "not in a cgroup that libvirt made")

    def test_an_old_kernel_that_keeps_a_guest_to_its_own_cpuset_is_named_as_the_cause(self):
        with mock.patch("pathlib.Path.write_text", side_effect=OSError(errno.EBUSY, "Busy")):
            self.assertRaisesRegex(
                Refused, "kernel is too old", self.control.confine, "guest", [0, 1]
            )

    def test_a_path_is_not_a_name(self):
        self.assert_neither_confines_nor_moves("../qemu/guest", "not the name of a domain")

    def test_pinned_and_foreign_guests_are_refused(self):
        self.boot(2, "pinned", xml=PINNED.format(2))
        self.host.boot(support.foreign_xml("foreign", 2), 0, node=2)
        self.assert_neither_confines_nor_moves("pinned", "nova_numa guest")
        self.assert_neither_confines_nor_moves("foreign", "foreign guest")

    def test_cpus_that_the_guest_may_not_use_are_refused(self):
        self.tree.write("etc/nova/nova.conf", "[compute]\ncpu_shared_set=0-9\ncpu_dedicated_set=10")
        self.tree.write("sys/devices/system/cpu/isolated", "2")
        self.tree.write("sys/devices/system/cpu/online", "0-2,4-15")
        xml = nova_xml("guest", 2, 128, {}).replace("<vcpu>", '<vcpu cpuset="0-3,5-15">')
        self.tree.write_status(self.guest, xml)
        for cpu in (2, 3, 4, 10, 11):
            self.assertRaisesRegex(Refused, f"CPUs {cpu}$", self.control.confine, "guest", [0, cpu])
        self.assertRaisesRegex(Refused, "fewer CPUs", self.control.confine, "guest", [0])
        self.assert_untouched(self.guest, 2)

    def test_a_long_batch_is_refused(self):
        self.assertRaisesRegex(Refused, "8 MiB", self.control.move, "guest", BATCH * 2, [0], 0)

    def test_a_set_that_libvirt_writes_before_or_during_ours_wins(self):
        def libvirt_writes(*_):
            self.tree.write(f"sys/fs/cgroup/{self.guest.cgroup}/emulator/cpuset.cpus", "8-11")

        ours = Cgroup.set_cpus
        with mock.patch.object(Cgroup, "set_cpus", lambda *a: (ours(*a), libvirt_writes())):
            self.assertRaisesRegex(Refused, "other CPUs", self.control.confine, "guest", [0, 1])
        self.assertEqual(ALL_CPUS, self.tree.cpuset(self.guest))
        with mock.patch.object(Cgroup, "set_cpus") as write:
            self.assertRaisesRegex(Refused, "other CPUs", self.control.confine, "guest", [0, 1])
        write.assert_not_called()

    def test_it_waits_for_a_starting_guests_cgroup(self):
        path = f"proc/{self.guest.pid}/cgroup"
        self.tree.write(path, "0::/system.slice/libvirtd.service")
        self.assertFalse(self.control.confine_at_start("guest", [0, 1], 0.01))
        threading.Timer(0.02, self.tree.write, (path, f"0::/{self.guest.cgroup}/emulator")).start()
        self.assertTrue(any(self.control.confine_at_start("guest", [0, 1], 1) for _ in range(60)))
        self.assertEqual({0, 1}, self.tree.cpuset(self.guest))
