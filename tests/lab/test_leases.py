"""A lease brings a busy I/O guest to its NIC, and is dropped within seconds if it starves it."""

import json
import shlex
import time

from tests.lab import images
from tests.lab.base import DEFAULT_PACE, LabTestCase
from tests.lab.host import NIC_NODE, cpus_of
from vnuioa_agent.cli.times import past_time

AWAY = 2
LET_GO_S, TO_ITS_NIC_S, UNSTARVED_S = 3, 75, 600


class LeaseTestCase(LabTestCase):
    def setUp(self):
        super().setUp()
        self.host.put("/opt/starver.py", (images.HERE / "starver.py").read_text())
        self.busy = self.guest("floating", AWAY, work="spin", vcpus=1)

    def starve(self, when):
        self.assertEqual(cpus_of(NIC_NODE), self.busy.allowed_cpus())
        cgroup = shlex.quote(self.busy.view()["cgroup"])
        printed = self.host.run(f"python3 -S /opt/starver.py {cgroup}").strip()
        self.assertTrue(printed, f"not let go {when}")
        self.note(f"let go {float(printed):.1f} s after it began to starve {when}")
        self.assertLessEqual(float(printed), LET_GO_S)
        self.assertGreater(self.busy.allowed_cpus(), cpus_of(NIC_NODE))

    def starved_releases(self):
        return [move for move in self.moves(self.busy) if move["trigger"] == "starved"]


class StarvingTest(LeaseTestCase):
    def signal_libvirtd(self, name):
        self.host.run(f"systemctl kill --kill-whom=main -s {name} libvirtd")

    def test_it_is_let_go_during_a_copy_and_while_libvirtd_is_stopped(self):
        guest, pid = self.busy, self.busy.view()["pid"]
        self.stop_balancing()
        guest.start_traffic()
        # At the default rate, the copy of so small a guest would end before it could starve.
        self.start_agent("enforce", f"{DEFAULT_PACE}copy_rate = 4\n")
        self.wait_for_lease(guest, NIC_NODE)
        self.starve("during its copy")
        starved_at = self.host.run("date -u +%FT%TZ").strip()
        self.wait_for("the copy to end", lambda: len(self.moves(guest)) >= 2)
        self.assertIn("interrupted", [move["status"] for move in self.moves(guest)])
        share = guest.ram_share(NIC_NODE)
        self.assertLess(share, 0.95)

        self.assert_arrived(guest, self.wait_for_move(guest), NIC_NODE)
        self.addCleanup(self.signal_libvirtd, "CONT")

        def leased_with_the_cycle_stuck():
            """Emulation can make a guest wait, and so lose its lease, before we starve it."""
            self.signal_libvirtd("CONT")
            self.wait_for_lease(guest, NIC_NODE)
            self.signal_libvirtd("STOP")
            time.sleep(11)
            return guest.allowed_cpus() == cpus_of(NIC_NODE)

        self.wait_for("a lease that lasts", leased_with_the_cycle_stuck, timeout_s=900)
        self.starve("with libvirtd stopped")
        self.signal_libvirtd("CONT")
        self.assert_ran_throughout(guest, pid)
        self.check_explain_names_the_starvation_and_the_move(starved_at)

    def check_explain_names_the_starvation_and_the_move(self, seen_at):
        """The test saw the release a moment after it happened, which may be in the next minute."""
        self.stop_agent()  # It writes its last minute as it stops.
        vnuioa = "/opt/vnuioa/bin/vnuioa {} -f json".format
        moves = json.loads(self.host.run(vnuioa(f"history {self.busy.name}")))["moves"]
        starved = [m for m in moves if m["trigger"] == "starved" and m["time"] <= seen_at][-1]
        self.assertLess(abs(past_time(seen_at) - past_time(starved["time"])), 20)
        copied = next(m for m in moves if m["status"] == "done" and m["memory_nodes"])
        for move, answers in ((starved, {"yes"}), (copied, {"yes", "possibly"})):
            then = json.loads(
                self.host.run(vnuioa(f"explain {self.busy.name} --at {move['time']}"))
            )
            self.note(f"at {move['time']}: {then['verdict']}")
            self.assertIn(move, then["events"])
            self.assertIn(then["verdict"]["slowed_by_us"], answers)


class DefaultsTest(LeaseTestCase):
    def test_slow_it_reaches_its_nic_soon_stays_for_ten_minutes_and_is_let_go_when_starved(self):
        guest = self.busy
        self.start_agent("enforce", DEFAULT_PACE)
        self.wait_for_cycles(10)  # By then any stray pages of QEMU's own have been brought home.
        self.assertGreaterEqual(guest.ram_share(AWAY), 0.9)
        readings = self.record(guest)
        began = float(self.host.run("python3 -Sc 'import time; print(time.monotonic())'"))
        guest.start_traffic()

        def arrived():
            return [
                reading["until_s"]
                for reading in readings()
                if all(set(t["allowed"]) == cpus_of(NIC_NODE) for t in reading["threads"])
                if reading["ram_pages"].get(str(NIC_NODE), 0)
                >= 0.95 * sum(reading["ram_pages"].values())
            ]

        taken_s = self.wait_for("its arrival", arrived)[0] - began
        self.note(f"threads and pages beside the NIC {taken_s:.0f} s after its traffic began")
        self.assertLessEqual(taken_s, TO_ITS_NIC_S, self.host.run("/opt/vnuioa/bin/vnuioa history"))

        time.sleep(UNSTARVED_S)
        seen = [r for r in readings() if r["from_s"] > began + taken_s]
        leased = sum(r["cpuset"] == "0-1" for r in seen) / len(seen)
        releases = [move["reason"] for move in self.starved_releases()]
        self.note(f"in ten unstarved minutes, leased {leased:.0%} of the time; released {releases}")
        self.assertGreater(leased, 0.5)
        self.wait_for_lease(guest, NIC_NODE)
        self.starve("at default options")
