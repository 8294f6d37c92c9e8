"""A lease brings a busy I/O guest to its NIC, and is dropped within seconds if it starves it."""

import json
import shlex
import time

from tests.lab import images
from tests.lab.base import DEFAULT_PACE, LabTestCase
from tests.lab.host import NIC_NODE, cpus_of
from tests.lab.scene import Scene
from vnuioa_agent.cli.times import past_time

AWAY = 2
LET_GO_S, BACK_S, TO_ITS_NIC_S, SCENE_S = 3, 30, 75, 600


class LeaseTestCase(LabTestCase):
    def start_busy_guest(self, balancing):
        self.set_balancing(balancing)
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


class StarvingTest(LeaseTestCase):
    def signal_libvirtd(self, name):
        self.host.run(f"systemctl kill --kill-whom=main -s {name} libvirtd")

    def test_it_is_let_go_during_a_copy_and_while_libvirtd_is_stopped(self):
        self.start_busy_guest(balancing=False)
        guest, pid = self.busy, self.busy.view()["pid"]
        guest.start_traffic()
        # At the default rate, the copy of so small a guest would end before it could starve.
        self.start_agent("enforce", f"{DEFAULT_PACE}copy_rate = 4\n")
        self.wait_for_lease(guest, NIC_NODE)
        self.starve("during its copy")
        starved_at = self.host.run("date -u +%FT%TZ").strip()
        self.assertLess(guest.ram_share(NIC_NODE), 0.95)
        self.assert_arrived(guest, self.wait_for_move(guest), NIC_NODE)
        self.assertEqual(1, [move["trigger"] for move in self.moves(guest)].count("starved"))

        self.wait_for_lease(guest, NIC_NODE)
        self.addCleanup(self.signal_libvirtd, "CONT")
        self.signal_libvirtd("STOP")
        time.sleep(11)  # By then a cycle is stuck.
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


class NeighboursTest(LeaseTestCase):
    """At default options, beside three floating guests that start on the NIC's node and burst."""

    def set_scene(self, mode, balancing):
        self.start_busy_guest(balancing)
        self.neighbours = [self.guest("floating", NIC_NODE, "burst", vcpus=1) for _ in range(3)]
        self.start_agent(mode, DEFAULT_PACE)
        self.wait_for_cycles(7)
        self.busy.start_traffic()

    def watch(self, scene):
        """Note each guest's waiting. Return the busy one's shares of run time and pages."""
        guests = [self.busy, *self.neighbours]
        seen = Scene.watch(self.host, guests, SCENE_S)
        waits = [f"{seen.waiting([guest]):.2%}" for guest in guests]
        ran, pages = seen.run_time_on(NIC_NODE, self.busy), seen.pages_on(NIC_NODE, self.busy)
        self.note(f"{scene}: {ran:.0%} of its run time and {pages:.0%} of its pages by its NIC")
        self.note(f"{scene}: it waited for {waits[0]} of its run time, the others for {waits[1:]}")
        return ran, pages

    def check_enforcing(self, balancing):
        self.set_scene("enforce", balancing)
        began = time.monotonic()
        self.wait_for_lease(self.busy, NIC_NODE)
        taken_s = time.monotonic() - began
        self.note(f"leased beside the NIC {taken_s:.0f} s after its traffic began")
        ran, pages = self.watch(f"enforcing, balancing {balancing}")
        history = self.host.run("/opt/vnuioa/bin/vnuioa history")
        self.assertLessEqual(taken_s, TO_ITS_NIC_S, history)
        self.assertGreaterEqual(ran, 0.8, history)
        self.assertGreaterEqual(pages, 0.9, history)

        self.wait_for_lease(self.busy, NIC_NODE)
        self.starve("at default options")
        ended = time.monotonic()
        self.wait_for_lease(self.busy, NIC_NODE)
        self.note(f"leased again {(back_s := time.monotonic() - ended):.0f} s after that ended")
        self.assertLessEqual(back_s, BACK_S)

    def test_slow_with_balancing_it_stays_by_its_nic_is_let_go_when_starved_and_comes_back(self):
        self.check_enforcing(balancing=True)

    def test_slow_without_balancing_it_stays_by_its_nic_is_let_go_when_starved_and_comes_back(self):
        self.check_enforcing(balancing=False)

    def test_slow_under_an_observing_agent_the_kernel_does_not_keep_it_by_its_nic(self):
        self.set_scene("observe", balancing=True)
        self.assertLess(self.watch("observing, balancing True")[0], 0.8)
