"""A host that merges pages."""

from tests.lab.base import LabTestCase
from tests.lab.host import NIC_NODE

KSM = "/sys/kernel/mm/ksm"


class MergedPagesTest(LabTestCase):
    def test_slow_a_merged_guest_is_copied_once_and_says_what_stays(self):
        # On Linux 6.1, balancing hides an idle guest's pages from KSM too.
        self.stop_balancing()
        guest, twin = (self.guest("floating", 2, vcpus=1) for _ in range(2))

        def merged_mib():
            return int(self.host.run(f"cat /proc/{pid}/ksm_merging_pages")) / 256

        pid = guest.view()["pid"]
        self.addCleanup(self.host.run, f"echo 2 > {KSM}/run; echo 0 > {KSM}/run")
        self.host.run(f"echo 2000 > {KSM}/pages_to_scan; echo 1 > {KSM}/run")
        self.wait_for("merged pages", lambda: merged_mib() > 60)
        self.host.run(f"echo 0 > {KSM}/run")

        guest.start_traffic()
        self.start_agent("enforce", "[moves]\ncooldown = 10\n")
        move = self.wait_for_move(guest)
        self.note(f"{merged_mib():.0f} MiB were merged; the move said: {move['detail']}")
        self.assertEqual("partial", move["status"])
        # A merged page may be on the NIC's node already.
        pages = guest.view()["ram_pages"]
        left_mib = (sum(pages.values()) - pages[str(NIC_NODE)]) / 256
        self.assertAlmostEqual(left_mib, int(move["detail"].split()[0]), delta=5)
        self.wait_for_lease(guest, NIC_NODE)
        self.wait_for_cycles(15)
        self.assertEqual([move], [each for each in self.moves(guest) if each["memory_nodes"]])
        self.assertLess(twin.ram_share(NIC_NODE), 0.05)
        self.assert_ran_throughout(guest, pid)
