"""Steering interrupts on a simulated host. The lab has the real kernel and the real irqbalance."""

import errno
import io
import time
from pathlib import Path
from unittest import mock

from tests.unit.simulated import SimulatedTestCase
from vnuioa_agent.cli.doctor.interrupts import survey
from vnuioa_agent.host.paths.device import Device
from vnuioa_agent.host.protected import Protected
from vnuioa_agent.model.errors import Refused
from vnuioa_agent.privsep.interrupts import InterruptControl

STEER = "[interrupts]\nsteer = true\n"
NIC, GPU, DISK = "0000:01:00.0", "0000:17:00.0", "0000:02:00.0"
PASSED = "<devices><hostdev type='pci'><source><address bus='0x17'/></source></hostdev></devices>"
LOGGER = "vnuioa_agent.enforce.interrupts"


class InterruptsTestCase(SimulatedTestCase):
    """The NIC is on node 0, which has CPUs 0 to 3. Vector 40 is on node 2, and 41 at home."""

    def setUp(self):
        super().setUp()
        self.device(NIC, "0x020000", {40: "8", 41: "1"})
        link = self.tree.root / "sys/class/net/eth0/device"
        (link / "numa_node").unlink()
        link.rmdir()
        link.symlink_to(self.tree.root / "sys/bus/pci/devices" / NIC)
        self.boot(0)

    def device(self, address, pci_class, vectors, driver="its-own"):
        path = f"sys/bus/pci/devices/{address}"
        self.tree.write(f"{path}/class", pci_class)
        self.tree.write(f"{path}/numa_node", 0)
        (self.tree.root / path / "driver").symlink_to(driver)
        for number, cpus in vectors.items():
            self.tree.write(f"{path}/msi_irqs/{number}", "msix")
            self.move(number, cpus)

    def move(self, number, cpus):
        self.tree.write(f"proc/irq/{number}/smp_affinity_list", cpus)

    def cpus(self, *numbers):
        files = (self.tree.root / f"proc/irq/{n}/smp_affinity_list" for n in numbers)
        return [file.read_text().strip() for file in files]

    def steering(self, mode="enforce", conf=STEER):
        self.start(mode, conf)
        self.cycles(2)


class SteeringTest(InterruptsTestCase):
    def test_nothing_is_steered_by_default_or_while_observing_or_paused(self):
        for mode, conf in (("enforce", ""), ("observe", STEER)):
            self.steering(mode, conf)
        self.command("pause")
        self.steering()
        self.assertEqual(["8", "1"], self.cpus(40, 41))

    def test_only_a_vector_on_the_wrong_node_is_steered_and_a_stop_undoes_that(self):
        self.steering()
        self.assertEqual(["0-3", "1"], self.cpus(40, 41))
        self.agent.stop()
        self.assertEqual(["8", "1"], self.cpus(40, 41))

    def test_the_log_names_the_vectors_as_steering_begins_and_ends(self):
        with self.assertLogs(LOGGER, "INFO") as logs:
            self.steering()
            self.agent.stop()
        self.assertEqual(
            ["Steered the interrupts 40", "No longer steering the interrupts 40"],
            [record.getMessage() for record in logs.records],
        )

    def test_it_keeps_off_dedicated_isolated_and_tuned_cpus_and_follows_a_change(self):
        self.tree.write("sys/devices/system/cpu/isolated", 3)
        self.tree.write("proc/irq/default_smp_affinity", "0000,fffb")
        self.steering()
        self.assertEqual(["0-1"], self.cpus(40))
        for dedicated, expected in (("0", "1"), ("0-1", "8")):
            self.tree.write("etc/nova/nova.conf", f"[compute]\ncpu_dedicated_set = {dedicated}")
            self.cycles(1)
            self.assertEqual([expected], self.cpus(40))

    def test_a_guests_vectors_go_to_its_own_node_unless_it_is_opted_out_or_realtime(self):
        self.device(GPU, "0x030200", {50: "0"}, driver="vfio-pci")
        self.steering()
        realtime = "<cputune><vcpusched vcpus='0' scheduler='fifo'/></cputune>"
        for how, expected in (
            ({"specs": {"vnuioa:locality": "off"}, "xml": PASSED}, "0"),
            ({"xml": PASSED + realtime}, "0"),
            ({"xml": PASSED}, "12-15"),
        ):
            guest = self.boot(3, "trainer", **how)
            self.cycles(2)
            self.assertEqual([expected], self.cpus(50), how)
            self.host.destroy(guest)
            self.cycles(1)
        self.assertEqual(["0"], self.cpus(50))

    def test_a_vector_that_something_else_moves_is_left_to_it_and_not_restored(self):
        self.steering()
        self.move(40, "12")
        with self.assertLogs(LOGGER, "WARNING") as logs:
            self.cycles(3)
        self.agent.stop()
        self.assertEqual(["12"], self.cpus(40))
        self.assertEqual(
            [f"Leaving the interrupts 40 of {NIC}: something else has moved it"],
            [r.getMessage() for r in logs.records],
        )

    def test_it_says_once_why_it_leaves_a_vector(self):
        write = Path.write_text
        for number, cause in ((errno.EIO, "the kernel manages it"), (errno.EROFS, "drop-in")):

            def refusing(path, text, number=number):
                if "irq" in path.parts:
                    raise OSError(number, "")
                return write(path, text)

            with mock.patch.object(Path, "write_text", refusing), self.assertLogs(LOGGER) as logs:
                self.steering()
            (line,) = logs.output
            self.assertIn(cause, line)

    def test_it_waits_while_irqbalance_has_no_socket_as_when_that_starts(self):
        self.tree.write("proc/77/comm", "irqbalance")
        with self.assertLogs(LOGGER) as logs:
            self.steering()
        (line,) = logs.output
        self.assertIn("has no socket", line)
        self.assertEqual(["8"], self.cpus(40))
        self.tree.write("proc/77/comm", "another")
        self.cycles(1)
        self.assertEqual(["0-3"], self.cpus(40))

    def test_release_all_undoes_it_with_the_agent_dead_or_alive_until_resume(self):
        self.steering()
        self.assertEqual([40], self.document("release", "--all")["interrupts"])
        self.assertEqual(["8"], self.cpus(40))
        self.cycles(2)
        self.assertEqual(["8"], self.cpus(40))
        self.command("resume")
        self.cycles(1)
        self.assertEqual(["0-3"], self.cpus(40))

    def test_the_next_agent_undoes_it_if_the_option_is_off_by_then(self):
        self.steering()
        self.steering(conf="")
        self.assertEqual(["8"], self.cpus(40))

    def test_explain_counts_the_vectors_on_each_node(self):
        self.steering(conf="")
        self.answer()
        (path,) = self.document("explain", "guest")["paths"]
        self.assertEqual({"0": 1, "2": 1}, path["devices"][0]["interrupts"])
        self.assertIn(
            "Its interrupts: 1 on node 0, 1 on node 2", self.command("explain", "guest")[1]
        )


class HelperTest(InterruptsTestCase):
    def test_it_takes_nothing_on_trust(self):
        self.device(DISK, "0x010802", {60: "8"})
        self.tree.write("etc/nova/nova.conf", "[compute]\ncpu_dedicated_set = 4-7")
        self.start("observe")
        control = self.agent.steerer.control
        for wanted, cause in (
            ((60, DISK, [0]), "neither a NIC nor passed through"),
            ((60, NIC, [0]), "not a vector of that device"),
            ((40, NIC, [4, 5, 99]), "none of its node's CPUs"),
        ):
            self.assertIn(cause, control.steer([wanted])[wanted[0]])
        self.assertEqual(({}, ["3", "8"]), (control.steer([(40, NIC, [3, 4])]), self.cpus(40, 60)))

    def test_a_number_that_has_gone_to_another_device_is_not_restored(self):
        self.steering()
        (self.tree.root / f"sys/bus/pci/devices/{NIC}/msi_irqs/40").unlink()
        self.agent.stop()
        self.assertEqual((["0-3"], []), (self.cpus(40), self.agent.steerer.control.steered()))

    def test_a_vector_that_irqbalance_bans_by_module_or_script_is_left_to_its_owner(self):
        self.tree.write("proc/77/comm", "irqbalance")
        self.tree.write("proc/77/cmdline", "irqbalance\0--banmod=its-own\0")
        self.tree.write("run/irqbalance/irqbalance77.sock", "")
        answers = {b"setup\0": "SLEEP 10 BANNED 0", b"stats\0": "TYPE 3 NUMBER 0 IRQ 41 LOAD 0"}
        connection = self.enterContext(mock.patch("socket.socket"))().__enter__()
        connection.makefile = lambda **_: io.StringIO(answers[connection.sendall.call_args[0][0]])
        control = InterruptControl(self.tree.root, Protected(self.tree.root))
        self.assertEqual({}, control.steer([(40, NIC, [0])]))
        with mock.patch("time.monotonic", return_value=time.monotonic() + 61):
            self.assertIn("leave it to someone else", control.steer([(40, NIC, [0])])[40])
        self.assertEqual(["8"], self.cpus(40))

    def test_doctor_advises_only_cpus_that_may_take_interrupts_and_ignores_posted_ones(self):
        self.device(GPU, "0x030200", {50: "0"}, driver="vfio-pci")
        self.boot(3, "trainer", xml=PASSED)
        self.tree.write("sys/devices/system/cpu/isolated", 3)
        self.tree.write("etc/nova/nova.conf", "[compute]\ncpu_dedicated_set = 2")
        self.start("observe")
        machine = self.agent.machine
        how = machine, machine.topology(), [Device("eth0", 0)], self.host.domains()
        found = survey(*how)
        self.assertEqual((2, "echo 0-1"), (len(found.problems), found.example.partition(" >")[0]))
        self.tree.write(f"sys/bus/pci/devices/{GPU}/iommu/intel-iommu/cap", "8d2078c106f0466")
        self.tree.write("sys/module/kvm_intel/parameters/enable_apicv", "Y")
        self.assertEqual(found.problems[:1], survey(*how).problems)

    def test_nothing_is_steered_while_irqbalance_does_not_answer(self):
        self.tree.write("proc/77/comm", "irqbalance")
        self.tree.write("run/irqbalance/irqbalance77.sock", "")
        self.start("observe")
        with self.assertRaisesRegex(Refused, "irqbalance does not answer"):
            self.agent.steerer.control.steer([(40, NIC, [0])])
        self.assertEqual(["8"], self.cpus(40))
