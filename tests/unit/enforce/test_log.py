"""What an operator reads in the log and the history of each thing that the agent does."""

import contextlib
from unittest import mock

from tests.unit.enforce.test_boots import FUNCTION
from tests.unit.simulated import IO_FLAVOR, SLOW_COPY, TRAFFIC, SimulatedTestCase
from vnuioa_agent.privsep.guests import GuestControl
from vnuioa_agent.state.switches import Switches
from vnuioa_demo.guest import nova_xml


class LogTestCase(SimulatedTestCase):
    @contextlib.contextmanager
    def assert_logs(self, *lines, guest=None):
        with self.assertLogs("vnuioa_agent.enforce", "INFO") as logs:
            yield
        prefix = f"{guest.domain.name} ({guest.domain.uuid}): " if guest else ""
        said = [f"{r.levelname} {r.getMessage()}" for r in logs.records]
        self.assertEqual([line.replace(" ", f" {prefix}", 1) for line in lines], said)

    def history_of(self, *fields):
        return [tuple(entry[f] for f in fields) for entry in self.document("history")["moves"]]


class LeaseTest(LogTestCase):
    def setUp(self):
        super().setUp()
        self.guest = self.boot(0, io=TRAFFIC, title="web-1")
        self.start()
        self.answer()

    def test_a_lease_and_its_end_each_have_a_line_and_an_entry(self):
        with self.assert_logs(
            "INFO lease on node 0 done: stays beside its NIC",
            "INFO released, as it is idle",
            guest=self.guest,
        ):
            self.cycles(3)
            self.guest.cpu_demand = 0
            self.cycles(3)
        self.assertEqual(
            [
                ("web-1", "lease", "move", "done", "", [0], "stays beside its NIC"),
                ("web-1", "lease", "release", "done", "", [], "it is idle"),
            ],
            self.history_of(
                "display_name", "trigger", "action", "status", "detail", "cpu_nodes", "reason"
            ),
        )

    def test_a_lease_that_is_refused_says_why_and_is_not_tried_in_every_cycle(self):
        with mock.patch.object(GuestControl, "confine", side_effect=OSError("busy")):
            self.cycles(6)
        self.assertEqual([("skipped", "busy")], self.history_of("status", "detail"))

    def test_each_way_to_lose_a_lease_has_its_reason(self):
        def hang():
            self.host.run(60)
            self.agent.controller.lease_watch.check()

        def observe():
            self.agent.controller.gate.switch(False)
            self.cycles(1)

        for cause, reason in (
            (hang, "the agent cannot see the host"),
            (self.agent.controller.lose_sight, "the agent cannot see the host"),
            (observe, "the agent only observes"),
            (self.agent.stop, "the agent is stopping"),
        ):
            self.agent.controller.gate.switch(True)
            self.cycles(2)
            with self.assert_logs(f"INFO released, as {reason}", guest=self.guest):
                cause()
                self.agent.controller.publish_results()

    def test_a_pause_and_its_end_are_told_once(self):
        self.cycles(3)
        self.command("pause", "--reason", "firmware")
        with self.assert_logs(
            "INFO Paused: no guest is placed or moved until 'vnuioa resume' (firmware)",
            "INFO Enforcing",
        ):
            self.cycles(2)
            self.command("resume")
            self.cycles(2)

    def test_a_switch_that_cannot_be_read_is_a_pause(self):
        self.cycles(3)
        with mock.patch.object(Switches, "pause_in_force", side_effect=OSError("bad disk")):
            status = self.document("status")
        reason = "the operator's switch cannot be read: bad disk"
        self.assertEqual(("paused", {"reason": reason}), (status["agent"], status["pause"]))


class MoveTest(LogTestCase):
    def test_a_move_gives_its_size_its_time_and_its_reason(self):
        guest = self.boot(2, io=TRAFFIC)
        self.start(conf=SLOW_COPY)
        self.answer()
        self.wait_until(lambda: self.lease(guest) == [0], 40)
        line = "INFO move to node 0 done, 128 MiB copied: gets closer to its NIC"
        with self.assert_logs(line, guest=guest):
            self.wait(40)
        fields = "trigger", "status", "to_copy_mib", "copied_mib", "duration_s", "memory_nodes"
        self.assertEqual(("plan", "done", 128, 128, 32, [0]), self.history_of(*fields)[-1])

    def test_the_copy_of_an_agent_that_was_killed_ends_as_interrupted_and_is_made_again(self):
        guest = self.boot(2, io=TRAFFIC)
        self.start(conf=SLOW_COPY)
        self.wait_until(lambda: self.lease(guest) == [0], 40)
        self.agent.controller.journal.close()
        self.start()
        self.answer()
        self.wait(20)
        self.assertEqual(
            [("plan", "interrupted", "the agent ended"), ("recovery", "done", "")],
            [e for e in self.history_of("trigger", "status", "detail") if e[0] != "lease"],
        )

    def test_only_a_move_that_left_more_undone_than_expected_is_a_warning(self):
        for balancing, line in (
            (0, "WARNING move to node 0 partial (32 MiB would not move), 96 MiB copied"),
            (1, "INFO move to node 0 partial (32 MiB are left to the kernel), 96 MiB copied"),
        ):
            self.doCleanups()
            self.setUp()
            self.tree.write("proc/sys/kernel/numa_balancing", balancing)
            guest, move = self.boot(2, io=TRAFFIC), self.host.move
            self.host.move = lambda *args, g=guest, move=move: g.copied_mib >= 96 or move(*args)
            self.start()
            self.cycles(2)
            released = "INFO released, as it is to be moved"
            with self.assert_logs(released, f"{line}: gets closer to its NIC", guest=guest):
                self.cycles(1)

    def test_a_starved_guests_release_is_told_as_a_move_is(self):
        guest = self.boot(0, io=TRAFFIC, demand=2)
        self.start()
        self.wait(10)
        self.host.start_hog(range(4), 8)
        with self.assert_logs("INFO release done: it was losing 78% of its CPU time", guest=guest):
            self.wait(3)


class BootTest(LogTestCase):
    def setUp(self):
        super().setUp()
        self.tree.write("sys/bus/pci/devices/0000:81:00.1/numa_node", 2)
        self.start()
        self.answer()
        self.cycles(3)

    def test_each_placement_says_what_it_was_for(self):
        self.boot(None, "io", 0, specs=IO_FLAVOR, title="web-1")
        self.boot(None, "quiet", 0)
        self.boot(None, "sriov", 0, xml=FUNCTION)
        self.assertEqual(
            [
                ("io", "boot", "done", "", [0], "starts beside its NIC"),
                ("quiet", "boot", "done", "", [1], "starts with its vCPUs and its memory together"),
                ("sriov", "boot", "done", "", [2], "starts beside its devices"),
            ],
            self.history_of("name", "trigger", "status", "detail", "cpu_nodes", "reason"),
        )
        self.assertEqual(("web-1", 0), self.history_of("display_name", "copied_mib")[0])

    def test_so_does_each_guest_that_is_not_placed(self):
        self.tree.write("etc/nova/nova.conf", "[compute]\ncpu_shared_set = 0-14")
        self.cycles(1)
        with self.assert_logs(
            "INFO wide starts unconfined: it needs every node that it may use",
            "INFO large starts unconfined: no node has room for its load and all of its RAM",
            "INFO resumed starts unconfined: its memory is there already",
            "WARNING odd was not placed as it started: none of its CPUs is a shared one",
        ):
            self.boot(None, "wide", 0, vcpus=14)
            self.boot(None, "large", 0, mib=4000)
            self.boot(0, "resumed", 0)
            self.agent.controller.boot_placer.starting("resumed", True)
            self.host.boot(nova_xml("odd", 1, 128, {}).replace("<vcpu>", '<vcpu cpuset="15">'), 0)

    def test_a_cpuset_that_cannot_be_written_fails_no_boot(self):
        with mock.patch.object(GuestControl, "confine", side_effect=OSError("read-only")):
            guest = self.boot(None, demand=0)
        self.assertEqual([("failed", "read-only")], self.history_of("status", "detail"))
        self.assertEqual(([], None), (self.lease(guest), self.record(guest).claim))
