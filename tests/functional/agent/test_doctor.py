"""`vnuioa doctor`, on a generated host with libvirt's test driver and real placement."""

import json

from tests.functional.agent.test_daemon import ProgramTestCase
from tests.placement import Placement, free_port


class DoctorTest(ProgramTestCase):
    def setUp(self):
        super().setUp()
        self.placement = Placement(self)
        identity = {"name": "host", "uuid": self.host.compute_uuid}
        self.placement.call("POST", "/resource_providers", identity)
        self.boot(0)
        self.tree.write("proc/self/status", "Name:\tvnuioa\nCapEff:\t000001ffffffffff")
        self.tree.write("etc/nova/nova.conf", "")
        self.tree.write("sys/class/net/eth0/device/msi_irqs/40", "msix")
        self.tree.write("proc/irq/40/effective_affinity_list", 2)
        self.start()
        self.answer()
        self.cycles(1)

    def findings(self, more="", mode="enforce"):
        conf = self.conf(more, mode, self.placement.url)
        code, out, _ = self.vnuioa("doctor", "--config-file", conf, "-f", "json")
        checks = json.loads(out)["checks"]
        return code, {c["name"]: f"{c['details']} {c['fix']}" for c in checks if c["fix"]}

    def assert_finds(self, code, name, words, **how):
        status, found = self.findings(**how)
        self.assertEqual(code, status, found)
        self.assertRegex(found[name], words)

    def test_a_sound_host_passes_and_the_kernels_balancing_is_named(self):
        self.assertEqual((0, {}), self.findings())
        self.tree.write("proc/sys/kernel/numa_balancing", 1)
        code, out, _ = self.vnuioa("doctor", "--config-file", self.directory / "vnuioa.conf")
        self.assertEqual(0, code)
        self.assertIn("kernel NUMA balancing is on", out)
        self.assertLessEqual(max(map(len, out.splitlines())), 80)

    def test_each_fault_of_the_host_is_named_with_its_fix(self):
        for path, content, code, name, words in (
            ("sys/fs/cgroup/cgroup.controllers", "cpu", 2, "cgroups", "unified_cgroup"),
            ("proc/self/status", "CapEff:\t800c3", 2, "privileges", "lacks SYS_NICE Run this as"),
            ("etc/nova/nova.conf", "[compute]\ncpu_shared_set=x", 2, "nova.conf", "'x'"),
            ("sys/class/net/eth0/device/numa_node", -1, 1, "NIC nodes", "nic_nodes = eth0:"),
            ("proc/irq/40/effective_affinity_list", 9, 1, "interrupts", "node 2 .*0-3 > .*/40/"),
            ("proc/1000/comm", "numad", 2, "other tuners", "disable --now numad"),
            ("var/lib/vnuioa/journal.db", "damaged " * 99, 2, "journal", "Restart"),
            ("var/lib/vnuioa/paused", "", 1, "agent", "vnuioa resume"),
            ("run/libvirt/qemu/guest.xml", None, 2, "libvirt", "mount"),
        ):
            file = self.tree.root / path
            before = file.read_text() if file.exists() else None
            file.unlink(missing_ok=True)
            if content is not None:
                self.tree.write(path, content)
            with self.subTest(name):
                self.assert_finds(code, name, words)
            file.unlink(missing_ok=True)
            if before is not None:
                file.write_text(before)

    def test_each_fault_of_the_options_is_named_with_its_fix(self):
        for more, code, name, words in (
            ("[scoring]\nalpha = 7", 2, "vnuioa.conf", "alpha"),
            ("[DEFAULT]\nuser = no-such", 1, "privileges", "useradd --system no-such"),
            ("[libvirt]\nconnection_uri = test:///absent", 2, "libvirt", "Start libvirtd"),
            (f"[placement]\nendpoint = http://127.0.0.1:{free_port()}", 2, "credentials", "Copy"),
            ("[placement]\ntoken = tenant", 2, "credentials", "service role"),
            (
                f"[nova]\ncompute_uuid = {'-'.join('1' * n for n in (8, 4, 4, 4, 12))}",
                2,
                "credentials",
                "nova-compute",
            ),
        ):
            with self.subTest(more):
                self.assert_finds(code, name, words, more=more)
