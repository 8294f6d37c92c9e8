"""The daemon places guests as they start and as they arrive from another host."""

import re

from tests.lab.base import RECENT_LOG, LabTestCase
from tests.lab.guests import cpu_list
from tests.lab.host import NIC_NODE, NICS, booted_host, cpus_of

SRIOV_NODE = NICS["sriov"][1]
SOURCE_CPUS = cpus_of(0) | cpus_of(1) | cpus_of(2)
DESTINATION_CPUS = cpus_of(1) | cpus_of(2)
ACCEPT_MIGRATIONS = """
hostname destination
echo 'auth_tcp = "none"' >> /etc/libvirt/libvirtd.conf
systemctl stop libvirtd
systemctl start libvirtd-tcp.socket libvirtd
"""


class SriovTest(LabTestCase):
    def test_its_ram_is_on_its_nics_node_after_a_boot_and_a_hard_reboot(self):
        self.check_boots(2)

    def test_slow_its_ram_is_on_its_nics_node_in_ten_boots_of_ten(self):
        self.check_boots(10)

    def check_boots(self, count):
        """Every second boot is a hard reboot, which follows the end of the last run at once."""
        function, shares = self.sriov_function(), []
        self.start_agent("enforce")
        for _ in range(count // 2):
            # A node of two CPUs has no room while the last guest's end is still in its load.
            self.wait_for_cycles(3)
            guest = self.guest("sriov", None, plug="true", function=function)
            shares.append(guest.ram_share(SRIOV_NODE))
            guest.remove()
            guest.start()
            shares.append(guest.ram_share(SRIOV_NODE))
            self.assertNotRegex(guest.migratable_xml(), "numatune|cputune")
            self.wait_for_cycles(1)
            boots = [
                (m["status"], m["reason"]) for m in self.moves(guest) if m["trigger"] == "boot"
            ]
            self.assertEqual([("done", "starts beside its devices")] * 2, boots)
            guest.remove()
        self.note(f"RAM on the NIC's node in each boot: {[f'{s:.1%}' for s in shares]}")
        self.assertGreaterEqual(min(shares), 0.95)


class MigrationTest(LabTestCase):
    def test_slow_a_moved_guest_carries_nothing_to_other_shared_cpus_and_is_placed_there(self):
        source, destination = self.host, self.enterContext(booted_host(cabled_to=self.host))
        destination.run(ACCEPT_MIGRATIONS)
        for host, cpus in ((source, SOURCE_CPUS), (destination, DESTINATION_CPUS)):
            host.run(f"ip address replace {host.migration_address}/24 dev migration")
            host.run("ip link set migration up")
            self.share_cpus(cpus, host)
        guest = self.guest("floating_sharedset", 2, shared=SOURCE_CPUS, work="spin", vcpus=1)
        xml, seen = guest.migratable_xml(), [self.record(guest, h) for h in (source, destination)]
        self.start_agent("enforce")
        self.start_agent("enforce", host=destination)
        self.wait_for_move(guest)
        self.wait_for_lease(guest, NIC_NODE)
        self.assertEqual(xml, guest.migratable_xml())
        self.wait_for_cycles(1, destination)

        # Of what concerns CPUs, this is all that Nova rewrites for a floating guest.
        there = f'cpuset="{cpu_list(DESTINATION_CPUS)}"'
        source.put("/run/there.xml", re.sub(r"cpuset='[^']*'", there, xml))
        guest.make_disk(destination)
        address = destination.migration_address
        source.run(
            f"virsh -q migrate --live --unsafe --persistent --undefinesource {guest.name} "
            f"qemu+tcp://{address}/system tcp://{address} "
            "--xml /run/there.xml --persistent-xml /run/there.xml"
        )
        guest.host = destination

        # At the lab's quick pace, a plan may ask to move it while libvirt still prepares for it.
        *refused, placed = self.wait_for("its placement", lambda: self.moves(guest, destination))
        for move in refused:
            self.assertEqual(("interrupted", 0), (move["status"], move["copied_mib"]))
        # The NIC's node has no shared CPU there, and node 1 is the nearest that has.
        self.assertEqual(
            ["boot", "done", [1]],
            [placed[k] for k in ("trigger", "status", "cpu_nodes")],
            destination.run(RECENT_LOG),
        )
        self.note(f"{guest.ram_share(1):.1%} of RAM arrived on the chosen node")
        self.assertGreaterEqual(guest.ram_share(1), 0.95)
        self.assertNotRegex(guest.migratable_xml(), "numatune|cputune")
        self.wait_for("a RAM check there", lambda: guest.console().count("CHECKED") > 1)
        self.assertNotIn("CORRUPT", guest.console())
        for readings, cpus in zip(seen, (SOURCE_CPUS, DESTINATION_CPUS), strict=True):
            used = {c for reading in readings() for t in reading["threads"] for c in t["allowed"]}
            self.assertTrue(used and used <= cpus, used)
        for host in (source, destination):
            self.assertEqual([], self.warnings(host))
