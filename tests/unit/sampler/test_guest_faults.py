"""A guest that cannot be read costs no other guest its care, and a slice's limits are obeyed."""

from unittest import mock

from tests.unit.simulated import ALL_CPUS, PINNED, SimulatedTestCase
from vnuioa_agent.host.domain import parse_domain
from vnuioa_agent.host.paths.network import Network
from vnuioa_agent.host.protected import Protected
from vnuioa_agent.model.errors import Refused
from vnuioa_agent.privsep.guests import GuestControl
from vnuioa_demo.guest import nova_xml

SLICE = "sys/fs/cgroup/machine.slice"
ODD_METADATA = (
    '<app:job xmlns:app="http://example.org/backup"><other:step/></app:job>',
    '<app:job xmlns:app="http://example.org/backup" xsi:type="daily"/>',
    '<job xmlns="http://example.org/{version}"><vcpu>9</vcpu></job>',
)


class SamplingTestCase(SimulatedTestCase):
    def sample(self):
        self.host.clock.sleep(10)
        return self.agent.sampler.sample(self.host.domains())


class UnreadableGuestTest(SamplingTestCase):
    def test_metadata_that_breaks_the_rules_of_namespaces_changes_nothing(self):
        xml = nova_xml("a", 2, 128, {"vnuioa:workload": "io"}, PINNED.format(1), title="web")
        for odd in ODD_METADATA:
            with_odd = xml.replace("<metadata>", f"<metadata>{odd}")
            self.assertEqual(parse_domain(xml), parse_domain(with_odd))

    def test_it_is_skipped_named_once_and_measured_again_when_it_can_be(self):
        guest, _ = self.boot(1, "broken"), self.boot(1, "sound")
        self.start("observe")
        for path, content in (
            (f"sys/fs/cgroup/{guest.cgroup}/cpu.stat", "usage_usec x"),
            (f"sys/fs/cgroup/{guest.cgroup}/cpuset.cpus", "all"),
            (f"proc/{guest.pid}/task/{guest.pid + 1}/schedstat", "7"),
        ):
            sound = (self.tree.root / path).read_text()
            self.tree.write(path, content)
            with self.assertLogs("vnuioa_agent.sampler", "WARNING") as logs:
                *_, sample = (self.sample() for _ in range(3))
            self.assertEqual(["sound"], [i.name for i in sample.snapshot.instances])
            self.assertIn(guest.domain.uuid, sample.domains)
            self.assertEqual([True], ["broken" in line for line in logs.output])
            self.tree.write(path, sound.strip())
            self.assertEqual(2, len(self.sample().snapshot.instances))

    def test_a_bound_one_keeps_the_ram_that_it_was_promised(self):
        guest = self.boot(1, mib=1024, xml=PINNED.format(1))
        del guest.huge_page_on[100:]
        self.tree.write_residence(guest)
        self.start("observe")
        self.tree.write(f"sys/fs/cgroup/{guest.cgroup}/cpu.stat", "usage_usec x")
        self.assertEqual([824, 824], [self.sample().promised_mib[1] for _ in range(2)])

    def test_a_device_that_cannot_be_traced_is_only_untraced(self):
        address = '<source><address bus="0x3b"/></source>'
        self.boot(1, xml=f"<devices><hostdev type='pci'>{address}</hostdev></devices>")
        self.tree.write("sys/bus/pci/devices/0000:3b:00.0/numa_node", "x")
        with mock.patch.object(Network, "of_port", side_effect=KeyError("tag")):
            self.start("observe")
            (instance,) = self.sample().snapshot.instances
        self.assertEqual(2, len(instance.untraced))


class DamagedRecordTest(SimulatedTestCase):
    def setUp(self):
        super().setUp()
        self.guests = [self.boot(0, name) for name in ("a-damaged", "b-sound")]
        self.start("observe")
        self.record = self.tree.root / "run/libvirt/qemu/a-damaged.xml"

    def release_all(self):
        for guest in self.guests:
            self.tree.write(f"sys/fs/cgroup/{guest.cgroup}/cpuset.cpus", "0-3")
        self.assert_refused(self.command("release", "--all"), "a-damaged")
        self.assertEqual(ALL_CPUS, self.tree.cpuset(self.guests[1]))

    def test_the_others_are_released_and_it_is_named(self):
        sound, pid = self.record.read_text(), self.guests[0].pid
        for old, new in (
            ("<vcpu>2", "<vcpu>"),
            ("<vcpu>2", "<vcpu cpuset='x'>2"),
            ("</memory>", "k</memory>"),
            (f'pid="{pid}"', 'pid=""'),
            (f' pid="{pid}"', ""),
            (f' id="{pid}"', ""),
            ("<name>a-damaged", "<name>a-dam"),
            ("<domstatus", "<?xml version='1.0' encoding='none'?><domstatus"),
        ):
            with self.subTest(old=old, new=new):
                self.record.write_text(sound.replace(old, new))
                self.release_all()

    def test_so_they_are_whatever_its_release_raises(self):
        release = GuestControl.release
        for error in (PermissionError("a-damaged is not ours"), RuntimeError()):

            def failing(control, name, error=error):
                if name == "a-damaged":
                    raise error
                return release(control, name)

            with self.subTest(error), mock.patch.object(GuestControl, "release", failing):
                self.release_all()

    def test_releasing_it_by_name_tells_of_the_damage(self):
        self.record.write_text("")
        self.assert_refused(self.command("release", "a-damaged"), "record of it is damaged")
        self.assertEqual(0, self.command("release", "b-sound")[0])


class SliceTest(SamplingTestCase):
    def test_what_the_slice_withholds_is_not_usable_from_the_next_sample(self):
        self.boot(1)
        self.start("observe")
        for _ in range(4):
            self.sample()
        self.tree.write(f"{SLICE}/cpuset.cpus.effective", "2-11")
        self.tree.write(f"{SLICE}/cpuset.mems.effective", "0-1,3")
        nodes = self.sample().snapshot.nodes.values()
        self.assertEqual([2, 4, 4, 0], [node.cpus for node in nodes])
        self.assertEqual([4096, 3968, 0, 4096], [node.free_mib for node in nodes])

    def test_a_guest_is_not_confined_to_cpus_that_any_level_above_it_withholds(self):
        guest = self.boot(1)
        control = GuestControl(self.tree.root, Protected(self.tree.root), lambda: self.host)
        for level in (SLICE, f"sys/fs/cgroup/{guest.cgroup}/.."):
            self.tree.write(f"{level}/cpuset.cpus.effective", "2-7")
            self.assertRaisesRegex(Refused, "CPUs 0-1", control.confine, "guest", range(4))
            self.assertEqual(set(), self.tree.cpuset(guest))
            self.tree.write(f"{level}/cpuset.cpus.effective", "0-15")
        control.confine("guest", range(4))
        self.assertEqual({0, 1, 2, 3}, self.tree.cpuset(guest))
