"""`vnuioa doctor`, on a generated host with libvirt's test driver and real placement."""

import json
import re
from unittest import mock

from tests.functional.agent.test_daemon import ProgramTestCase
from tests.placement import Placement, free_port
from vnuioa_agent.api.methods import Api
from vnuioa_agent.host.latency import probe, store
from vnuioa_agent.host.machine import Machine
from vnuioa_demo.guest import nova_xml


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

    def test_it_says_what_turning_the_kernels_balancing_on_would_give(self):
        document = self.vnuioa("doctor", "--config-file", self.conf(), "-f", "json")[1]
        details = {check["name"]: check["details"] for check in json.loads(document)["checks"]}
        self.assertRegex(details["other tuners"], "is off.*kernel.numa_balancing=1.*leases")

    def test_it_says_how_much_ksm_has_merged_and_where_pages_are_demoted(self):
        self.tree.write("sys/kernel/mm/ksm/pages_shared", 256)
        self.tree.write("sys/kernel/mm/ksm/pages_sharing", 2560)
        self.tree.write("sys/devices/system/node/node3/cpulist", "")
        self.tree.write("proc/sys/kernel/numa_balancing", 2)
        document = self.vnuioa("doctor", "--config-file", self.conf(), "-f", "json")[1]
        details = {check["name"]: check["details"] for check in json.loads(document)["checks"]}
        self.assertRegex(details["memory"], "KSM has merged 11 MiB.*demotes to node 3")

    def test_guests_of_an_older_nova_are_named_until_the_operator_chooses(self):
        def older(*args):
            return re.sub("<nova:extraSpecs>.*</nova:extraSpecs>", "", nova_xml(*args))

        with mock.patch("tests.functional.agent.test_daemon.nova_xml", older):
            self.assert_finds(1, "extra specs", "Nova before 32.*left alone: guest")
            self.assertEqual((0, {}), self.findings("[guests]\nmanage_without_extra_specs = true"))

    def test_a_probe_that_was_rejected_is_named_until_one_is_believed(self):
        def probed(local_ns):
            def chased(evict_mib, cpu, nodes):
                return {n: local_ns if n == cpu // 4 else 130.0 for n in nodes}

            with mock.patch.object(probe, "_chase", chased):
                return self.vnuioa("probe", "--config-file", self.conf())

        self.assert_refused(probed(140.0), "no slower than its own")
        self.assert_finds(1, "nodes", "firmware.*no slower than its own.*vnuioa probe")
        self.assertEqual((0, {}), self.findings("[hardware]\nprobe = false"))
        self.assertEqual(0, probed(80.0)[0])
        self.assert_refused(probed(140.0))
        self.assertEqual((0, {}), self.findings())

    def test_a_saved_matrix_that_is_ignored_is_named(self):
        machine = Machine(self.tree.root)
        store.save(machine.probe_file, machine.topology(), {0: {0: 140.0, 1: 90.0}})
        self.assert_finds(1, "nodes", "firmware.*saved.*no slower than its own")

    def test_each_trouble_in_the_agents_status_is_named(self):
        short = {"bound_shortfall_mib": 512, "bound_shortfall_cause": "the agent is paused"}
        for changed, words in (
            ({"failing": ["bus", "cycle"]}, "cannot reach: bus; its cycle fails"),
            ({"failing": ["release"]}, "^it cannot release .*vnuioa release INSTANCE"),
            ({"nodes": {"0": {}, "1": short}}, "node 1 lacks 512 MiB .*: the agent is paused"),
        ):
            status = {**self.api.status(), **changed}
            with self.subTest(words), mock.patch.object(Api, "status", return_value=status):
                self.assert_finds(1, "agent", words)

    def test_a_guests_device_whose_interrupts_land_elsewhere_is_named(self):
        source = "<source><address bus='0x17'/></source>"
        device = f"<devices><hostdev mode='subsystem' type='pci'>{source}</hostdev></devices>"
        self.tree.write("sys/bus/pci/devices/0000:17:00.0/msi_irqs/50", "msix")
        self.tree.write("proc/irq/50/effective_affinity_list", 4)

        def with_device(*args):
            return nova_xml(*args).split("<devices>")[0] + f"{device}</domain>"

        with mock.patch("tests.functional.agent.test_daemon.nova_xml", with_device):
            self.assert_finds(1, "interrupts", "0000:17:00.0 in guest, on node 0, land on node 1")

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
            before = file.read_bytes() if file.exists() else None
            file.unlink(missing_ok=True)
            if content is not None:
                self.tree.write(path, content)
            with self.subTest(name):
                self.assert_finds(code, name, words)
            file.unlink(missing_ok=True)
            if before is not None:
                file.write_bytes(before)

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

    def test_mistakes_that_the_agent_would_run_with_are_named(self):
        self.assertEqual((0, {}), self.findings("[guests]\nexclude_instances = guest"))
        more = "[guests]\nexclude_instance = guest\ninclude_projects = staging"
        code, found = self.findings(more)
        self.assertEqual((1, {"vnuioa.conf", "guest lists"}), (code, found.keys()))
        self.assertRegex(found["vnuioa.conf"], "exclude_instance is ignored")
        self.assertRegex(found["guest lists"], "include_projects.*'staging'")

    def test_what_needs_the_guests_does_not_pass_or_blame_the_lists_without_libvirt(self):
        more = "[libvirt]\nconnection_uri = test:///absent\n[guests]\nexclude_instances = guest"
        found = self.findings(more)[1]
        for name in ("guest lists", "guest cpusets"):
            self.assertRegex(found[name], "^not checked")

    def test_a_guest_that_cannot_be_confined_is_named_with_the_cause(self):
        (guest,) = self.host.guests.values()
        (self.tree.root / "sys/fs/cgroup" / guest.cgroup / "cpuset.cpus").unlink()
        self.assert_finds(2, "guest cpusets", "no cpuset.cpus.*: guest .*subtree_control")
        self.assert_finds(1, "guest cpusets", "no cpuset.cpus", mode="observe")
        self.assertEqual((0, {}), self.findings("[guests]\nexclude_instances = guest"))
        self.tree.write(f"proc/{guest.pid}/cgroup", "0::/system.slice/libvirtd.service")
        self.assert_finds(2, "guest cpusets", "no cgroup.*cgroup_controllers")
        (self.tree.root / f"proc/{guest.pid}/cmdline").unlink()
        self.assert_finds(2, "guest cpusets", "PID namespace")

    def test_whatever_takes_the_shared_cpus_is_named(self):
        shared = "[compute]\ncpu_shared_set = 2-7\n"
        isolated = "sys/devices/system/cpu/isolated"
        for nova, path, cpus, words in (
            (shared, isolated, "2-9", "no CPU.*2-7 are isolated by isolcpus"),
            (shared, isolated, "4-7", "no CPU on node 1.*4-7 are isolated"),
            ("", isolated, "0-15", "no CPU.*isolcpus"),
            (shared, "sys/fs/cgroup/machine/cpuset.cpus.effective", "8-15", "AllowedCPUs"),
            (f"{shared}cpu_dedicated_set = 0-7", isolated, "", "2-7 are in cpu_dedicated_set"),
            ("[compute]\ncpu_shared_set = 32-39", isolated, "", "32-39 are offline or absent"),
        ):
            self.tree.write("etc/nova/nova.conf", nova)
            self.tree.write(path, cpus)
            with self.subTest(words):
                self.assert_finds(1, "nova.conf", words)
            self.tree.write(path, "")

    def test_a_node_that_is_set_aside_on_purpose_passes(self):
        self.tree.write("sys/devices/system/cpu/isolated", "8-15")
        for nova in ("", "[compute]\ncpu_shared_set = 0-7\ncpu_dedicated_set = 8-15"):
            self.tree.write("etc/nova/nova.conf", nova)
            self.assertEqual((0, {}), self.findings())

    def test_drop_ins_are_enough_and_one_whose_effect_is_in_doubt_is_named(self):
        (self.tree.root / "etc/nova/nova.conf").unlink()
        self.tree.write("etc/nova/nova.conf.d/cpu.conf", "[compute]\ncpu_shared_set = 0-7")
        self.assertEqual((0, {}), self.findings())
        self.tree.write("etc/nova/nova.conf", "[compute]\ncpu_shared_set = 0-15")
        self.assert_finds(1, "nova.conf", "drop-in.*--config-file.*config_files")
        named = f"[nova]\nconfig_files = {self.tree.root}/etc/nova/nova.conf"
        self.assertEqual((0, {}), self.findings(named))

    def test_a_bad_device_spec_is_named(self):
        self.tree.write("etc/nova/nova.conf", "[pci]\ndevice_spec = {devname: eth0}")
        self.assert_finds(1, "nova.conf", "device_spec.*devname: eth0")
