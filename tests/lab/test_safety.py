"""The daemon does no harm when a move goes wrong, or when it or its surroundings fail."""

import itertools
from xml.etree import ElementTree

from tests import dying, support
from tests.lab import images
from tests.lab.base import LabTestCase
from tests.lab.guests import Guest
from tests.lab.host import NIC_NODE, cpus_of

AWAY = 2
SHARED = cpus_of(0) | cpus_of(1) | cpus_of(2)
COPY_MIB_PER_S, BATCH_MIB, PAGES_PER_MIB = 8, 8, 256
SLOW_COPY = f"[moves]\ncopy_rate = {COPY_MIB_PER_S}\n"
VISIBLE = b"""
import pathlib, sys
from vnuioa_agent.host import pages, protected
from vnuioa_agent.privsep.guests import GuestControl
root = pathlib.Path("/")
control = GuestControl(root, protected.Protected(root), pages.Libnuma)
print(sum(control.visible_mib(sys.argv[1]).values()) / int(sys.argv[2]))
"""


class SafetyTestCase(LabTestCase):
    def setUp(self):
        super().setUp()
        self.stop_balancing()

    def remote_guest(self, **place):
        """Return a guest under traffic, whose flavor says `io`, two hops from its NIC."""
        guest = self.guest("floating_sharedset", AWAY, shared=SHARED, vcpus=1, **place)
        guest.start_traffic()
        return guest

    def wait_for_copy(self, guest):
        self.wait_for("its copy to start", lambda: guest.ram_share(NIC_NODE) > 0.1)


class UndoTest(SafetyTestCase):
    def test_slow_a_move_that_hurts_is_undone_within_the_copy_rate_and_the_shared_cpus(self):
        self.share_cpus(SHARED)
        # Large enough that QEMU's own memory, wherever it lies, does not widen its home.
        guest = self.remote_guest(work="spin", ram_mib=256)
        pid, as_nova_made = guest.view()["pid"], guest.cpusets()
        readings = self.record(guest)
        # Otherwise its lease would give way at once, after which it would no longer wait.
        self.start_agent("enforce", f"{SLOW_COPY}starved_wait = 1\n")
        self.wait_for_move(guest)
        self.wait_for_lease(guest, NIC_NODE)
        self.host.put("/opt/bursts.py", (images.HERE / "bursts.py").read_text())
        self.background("bursts", "python3 -S /opt/bursts.py 0 1")

        def undone():
            return [move for move in self.moves(guest) if move["trigger"] == "undo"]

        (undo,) = self.wait_for("an undo", undone)
        self.note(f"undone: {undo['reason']}")
        self.assertIn("since its move, it waits for a CPU", undo["reason"])
        self.assertEqual(("done", [AWAY]), (undo["status"], undo["memory_nodes"]))
        self.wait_for_cycles(5)
        # The copy is told of twice if its lease gives way, and it goes on without one.
        triggers = itertools.groupby(move["trigger"] for move in self.moves(guest))
        self.assertEqual(["plan", "undo"], [trigger for trigger, _ in triggers])
        self.stop_agent()
        self.assertEqual(as_nova_made, guest.cpusets())
        self.assert_ran_throughout(guest, pid)

        seen = readings()
        allowed = {frozenset(thread["allowed"]) for r in seen for thread in r["threads"]}
        self.assertEqual(set(map(frozenset, (SHARED, cpus_of(NIC_NODE), cpus_of(AWAY)))), allowed)
        self.check_copy_rate(seen)

    def check_copy_rate(self, readings):
        def mib(reading):
            return reading["ram_pages"].get(str(NIC_NODE), 0) / PAGES_PER_MIB

        self.assertGreater(max(map(mib, readings)), 4 * BATCH_MIB)
        for early, late in itertools.combinations(readings, 2):
            cap_mib = COPY_MIB_PER_S * (late["until_s"] - early["from_s"]) + BATCH_MIB
            self.assertLessEqual(abs(mib(late) - mib(early)), cap_mib)


class RescueTest(SafetyTestCase):
    def test_slow_under_balancing_idle_guests_leave_a_node_that_a_bound_guest_needs(self):
        self.set_balancing(True)
        idle = [
            self.guest("floating", AWAY, work="spin", vcpus=1, ram_mib=mib) for mib in (192, 256)
        ]
        # The kernel marks a guest's pages as it runs, and they stay marked once it stands still.
        for guest in idle:
            self.wait_for("its pages to be hidden", lambda guest=guest: self.stop_if_hidden(guest))
        self.start_agent("enforce")
        bound = Guest(self.host, "numa_shared", AWAY, ram_mib=880)
        self.addCleanup(bound.remove)
        self.host.put("/run/bound.xml", ElementTree.tostring(bound.root))
        self.host.run("virsh -q define /run/bound.xml")
        self.wait_for("the rescue", lambda: "have their memory again" in self.log())
        # A guest whose pages had followed its thread elsewhere need not move.
        moved = self.wait_for("its moves", lambda: list(filter(self.copies, idle)))
        for guest in moved:
            (move,) = self.copies(guest)
            self.note(f"{guest.name}: {move['copied_mib']} MiB in {move['duration_s']} s")
            self.assertEqual(("shortfall", "done"), (move["trigger"], move["status"]))
            self.assertLess(guest.ram_share(AWAY), 0.05)
        bound.start()
        for guest in idle:
            self.host.run(f"virsh -q resume {guest.name}")
            self.assert_ran_throughout(guest, guest.view()["pid"])

    def stop_if_hidden(self, guest):
        self.host.run(f"virsh -q suspend {guest.name}")
        if (
            float(self.host.run(f"/opt/vnuioa/bin/python - {guest.name} {guest.ram_mib}", VISIBLE))
            < 0.1
        ):
            return True
        self.host.run(f"virsh -q resume {guest.name}; sleep 3")
        return False


class FaultTest(SafetyTestCase):
    def test_slow_guests_outlive_kills_at_each_step_a_restart_of_libvirtd_and_a_destroy(self):
        self.share_cpus(SHARED)
        moved, pinned = self.remote_guest(), self.guest("numa_shared", 1)
        before = {g: (g.view()["pid"], g.cpusets()) for g in (moved, pinned)}

        self.configure("enforce", SLOW_COPY)
        self.host.put("/opt/dying.py", (support.PROJECT / "tests/dying.py").read_text())
        shares = {}
        for step in dying.STEPS:
            command = f"/opt/vnuioa/bin/python /opt/dying.py {step}"
            status = self.host.run(f"{command} --config-dir /etc/vnuioa >&2 || echo $?")
            self.assertEqual("137", status.strip(), step)
            self.assertEqual(step != "journalled", moved.allowed_cpus() == cpus_of(NIC_NODE), step)
            shares[step] = round(moved.ram_share(NIC_NODE), 2)
        self.note(f"RAM on the NIC's node after each kill: {shares}")
        self.assertTrue(0 < shares["copying"] < 0.9, shares)

        self.addCleanup(self.stop_agent)
        doomed = self.remote_guest(ram_mib=384)
        self.host.run("systemctl start vnuioa-agent")
        finished, *_ = self.wait_for("the move to be finished", lambda: self.moves(moved))
        self.assertEqual(("recovery", "done"), (finished["trigger"], finished["status"]))
        self.assertGreaterEqual(moved.ram_share(NIC_NODE), 0.95)

        moved.stop_traffic()
        self.wait_for_copy(doomed)
        self.host.run("systemctl restart libvirtd")
        share = doomed.ram_share(NIC_NODE)
        self.wait_for("the copy to go on", lambda: doomed.ram_share(NIC_NODE) > share + 0.05)
        self.assertLess(doomed.ram_share(NIC_NODE), 0.9)
        doomed.remove()
        self.wait_for("its end", lambda: [m for m in self.moves(doomed) if m["status"] == "failed"])
        self.assertEqual("it is gone", self.moves(doomed)[-1]["detail"])
        moved.start_traffic()
        self.wait_for_lease(moved, NIC_NODE)

        self.host.run("echo broken >> /etc/vnuioa/vnuioa.conf; systemctl kill -s KILL vnuioa-agent")
        self.wait_for("its release", lambda: moved.allowed_cpus() == SHARED)
        for guest, (pid, cpusets) in before.items():
            self.assertEqual(cpusets, guest.cpusets())
            self.assert_ran_throughout(guest, pid)
        self.assertNotIn("Traceback", self.log())

    def test_slow_a_full_disk_stops_moves_and_numad_releases_what_was_moved(self):
        guest = self.remote_guest()
        self.host.run("mkdir -p /var/lib/vnuioa; mount -t tmpfs -o size=1M none /var/lib/vnuioa")
        self.addCleanup(self.host.run, "umount /var/lib/vnuioa")
        self.configure("enforce", "[moves]\ncooldown = 0\n")
        self.addCleanup(self.stop_agent)
        self.host.run("cp /dev/zero /var/lib/vnuioa/filler || true; systemctl start vnuioa-agent")
        self.wait_for("a warning", lambda: "can be released but not moved" in self.log())
        self.wait_for_cycles(4)
        self.assertEqual(SHARED, guest.allowed_cpus())

        self.host.run("rm /var/lib/vnuioa/filler")
        self.wait_for("a move", lambda: "done" in [m["status"] for m in self.moves(guest)])
        self.wait_for_lease(guest, NIC_NODE)

        self.addCleanup(self.host.run, "systemctl stop numad")
        self.host.run("cp /dev/zero /var/lib/vnuioa/filler || true; systemctl start numad")
        self.wait_for("the release", lambda: "released, as the agent only observes" in self.log())
        self.assertIn("numad is running", self.log())
        self.assertEqual(SHARED, guest.allowed_cpus())
