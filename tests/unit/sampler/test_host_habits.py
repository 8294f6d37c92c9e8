"""Hosts that merge pages, that tier memory, and that run an older Nova."""

import json
import re
from unittest import mock

from tests.unit.simulated import IO_FLAVOR, NIC_CPUS, TRAFFIC, SimulatedTestCase
from vnuioa_demo.guest import nova_xml

PAGES_PER_MIB = 256


class KsmTest(SimulatedTestCase):
    def merged_guest(self, mib, per_process=True):
        """Boot a guest of 128 MiB far from its NIC, whose first pages the kernel will not move."""
        guest, move = self.boot(2, io=TRAFFIC), self.host.move
        self.merged_pages = mib // 2

        def move_the_rest(pid, addresses, node):
            move(pid, [a for a in addresses if guest.huge_page_at(a) >= self.merged_pages], node)

        self.enterContext(mock.patch.object(self.host, "move", move_the_rest))
        self.tree.write("sys/kernel/mm/ksm/pages_sharing", 1000 * PAGES_PER_MIB)
        if per_process:
            self.tree.write(f"proc/{guest.pid}/ksm_merging_pages", mib * PAGES_PER_MIB)
        return guest

    def copies(self):
        return [(r.status, r.detail) for r in self.results if r.decision.outcome.memory_nodes]

    def assert_moved_once(self, guest):
        self.start(conf="cooldown = 20\n")
        self.cycles(40)
        self.agent.stop()
        self.start(conf="cooldown = 20\n")
        self.cycles(40)
        self.assertEqual([("partial", "80 MiB are merged by KSM and cannot move")], self.copies())
        self.assertEqual(
            ({0: 48, 2: 80}, NIC_CPUS), (guest.resident_mib(), self.tree.cpuset(guest))
        )

    def test_it_says_what_cannot_move_and_does_not_try_again_even_after_a_restart(self):
        self.assert_moved_once(self.merged_guest(80))
        self.answer()
        self.assertIn("KSM has merged 80 MiB", self.command("explain", "guest")[1])

    def test_so_too_on_a_kernel_that_does_not_count_them_by_process(self):
        self.assert_moved_once(self.merged_guest(80, per_process=False))

    def test_only_as_much_as_is_merged_is_put_down_to_ksm(self):
        guest = self.merged_guest(80)
        self.tree.write(f"proc/{guest.pid}/ksm_merging_pages", 60 * PAGES_PER_MIB)
        self.start()
        self.cycles(5)
        detail = "60 MiB are merged by KSM and cannot move; 20 MiB would not move"
        self.assertEqual([("partial", detail)], self.copies())
        (seen,) = self.snapshot().instances
        self.assertEqual(({0: 48, 2: 20}, 60), (seen.resident_mib, seen.merged_mib))

    def test_pages_that_come_to_that_node_after_the_merged_ones_have_left_count_again(self):
        guest = self.merged_guest(80)
        self.start()
        self.cycles(5)
        self.merged_pages = 0
        for node, expected in ((0, {0: 128}), (2, {0: 48, 2: 80})):
            guest.huge_page_on[:40] = [node] * 40
            self.tree.write_residence(guest)
            self.assertEqual(expected, self.snapshot().instances[0].resident_mib)

    def test_pages_count_again_once_ksm_has_unmerged_them(self):
        guest = self.merged_guest(80)
        self.start()
        self.cycles(5)
        self.merged_pages = 0
        self.tree.write(f"proc/{guest.pid}/ksm_merging_pages", 0)
        self.cycles(75)
        self.assertEqual({0: 128}, guest.resident_mib())


class TieringTest(SimulatedTestCase):
    def demoted_guest(self, node, setting, value):
        """Node 3 has no CPUs, and holds half of the guest's pages."""
        self.tree.write("sys/devices/system/node/node3/cpulist", "")
        self.tree.write("sys/devices/system/cpu/online", "0-11")
        self.tree.write(setting, value)
        guest = self.boot(node, io=TRAFFIC)
        guest.huge_page_on[::2] = [3] * 32
        self.tree.write_residence(guest)
        self.start()
        self.cycles(8)
        return guest

    def test_a_move_brings_only_the_pages_that_are_not_demoted(self):
        guest = self.demoted_guest(2, "proc/sys/kernel/numa_balancing", 2)
        self.assertEqual({0: 64, 3: 64}, guest.resident_mib())
        self.assertEqual([("done", 64)], [(r.status, r.copied_mib) for r in self.results])
        self.answer()
        self.assertIn("demoted 64 MiB", self.command("explain", "guest")[1])

    def test_a_guest_beside_its_nic_is_not_copied_for_its_demoted_pages(self):
        guest = self.demoted_guest(0, "proc/sys/kernel/numa_balancing", 3)
        self.assertEqual(({0: 64, 3: 64}, []), (guest.resident_mib(), self.results))
        self.assertEqual(1, self.agent.plan.decisions[0].before.score)

    def test_demotion_counts_without_promotion_too(self):
        guest = self.demoted_guest(2, "sys/kernel/mm/numa/demotion_enabled", "true")
        self.assertEqual({0: 64, 3: 64}, guest.resident_mib())

    def test_without_tiering_pages_on_such_a_node_are_brought_home(self):
        guest = self.demoted_guest(2, "proc/sys/kernel/numa_balancing", 0)
        self.assertEqual({0: 128}, guest.resident_mib())


class OlderNovaTest(SimulatedTestCase):
    def older_guest(self, name, flavor, node=2):
        xml = re.sub(
            "<nova:flavor>.*</nova:flavor>",
            f'<nova:flavor name="{flavor}"/>',
            nova_xml(name, 2, 128, IO_FLAVOR),
        )
        return self.host.boot(xml, 1, TRAFFIC, node)

    def test_its_guests_are_left_alone_running_or_starting_and_the_agent_says_why_once(self):
        with self.assertLogs("vnuioa_agent.daemon.agent", "WARNING") as logs:
            self.start()
            self.cycles(2)
            old, new = self.older_guest("old", "small"), self.boot(2, "new", io=TRAFFIC)
            starting = self.older_guest("starting", "small", node=None)
            self.cycles(8)
        self.assert_untouched(old, 2)
        self.assertEqual((set(), {0: 128}), (self.tree.cpuset(starting), new.resident_mib()))
        self.assertEqual(1, len(logs.output))
        self.answer()
        for text in (logs.output[0], json.dumps(self.document("explain", "old")["advice"])):
            self.assertRegex(text, "Nova before 32.*manage_without_extra_specs")

    def test_once_the_operator_chooses_all_but_the_listed_flavors_are_managed(self):
        kept, managed = self.older_guest("kept", "off"), self.older_guest("managed", "small")
        with self.assertNoLogs("vnuioa_agent.daemon.agent", "WARNING"):
            self.start(conf="[guests]\nmanage_without_extra_specs = true\nexclude_flavors = off\n")
            self.cycles(8)
        self.assert_untouched(kept, 2)
        self.assertEqual({0: 128}, managed.resident_mib())
