"""`vnuioa move` and `vnuioa resume GUEST`, on the real agent over a simulated host."""

import json
from unittest import mock

from tests.unit.simulated import PINNED, TRAFFIC, SimulatedTestCase
from vnuioa_agent.api import rpc, unix_socket


class MoveTestCase(SimulatedTestCase):
    def settle(self, mode="observe", conf=""):
        self.start(mode, conf)
        self.answer()
        self.wait(40)

    def move(self, *arguments, meanwhile=lambda: None):
        """The host's time passes while the command waits."""

        def sleep(_):
            meanwhile()
            self.wait(1)

        with mock.patch("vnuioa_agent.cli.move.time.sleep", sleep):
            return self.command("move", *arguments)


class MoveTest(MoveTestCase):
    def test_an_observing_agent_moves_that_guest_as_planned_under_a_lease_and_no_other(self):
        guest, other = self.boot(2, io=TRAFFIC), self.boot(3, "other", io=TRAFFIC)
        self.settle(conf="copy_rate = 5\n")
        leases = []
        code, out, err = self.move("guest", meanwhile=lambda: leases.append(self.lease(guest)))
        self.assertEqual(
            (
                0,
                "The move of guest to node 0 is done, with 128 MiB copied. "
                "Its score was 0.44, and is 1.00 now.",
            ),
            (code, " ".join(out.split())),
        )
        self.assertIn("Copied 64 of 128 MiB", err)
        self.assertEqual([[0]] * 20, leases[1:21])
        self.wait(600)
        self.assertEqual(({0: 128}, []), (guest.resident_mib(), self.lease(guest)))
        self.assert_untouched(other, 3)
        entry = self.document("history")["moves"][0]
        self.assertEqual(
            ("manual", "done", "the operator asked for it"),
            (entry["trigger"], entry["status"], entry["reason"]),
        )

    def test_a_dry_run_changes_nothing_and_a_node_can_be_chosen(self):
        guest = self.boot(2)
        self.settle()
        self.assertIn("would move guest to node 3", self.move("guest", "--to", 3, "--dry-run")[1])
        self.wait(20)
        self.assert_untouched(guest, 2)
        moved = json.loads(self.move("guest", "--to", 3, "-f", "json")[1])
        self.assertEqual(
            ("done", 1, {3: 128}), (moved["status"], moved["measured_score"], guest.resident_mib())
        )

    def test_a_dry_run_gives_the_measured_score_the_planned_one_and_the_copy(self):
        self.boot(2, io=TRAFFIC)
        self.settle()
        answer = self.api.move("guest", dry_run=True)
        keys = "score", "score_after", "cpu_nodes", "memory_nodes", "to_copy_mib", "reason"
        self.assertEqual(
            [0.4421, 1, [0], [0], 128, "the operator asked for it"], [answer[key] for key in keys]
        )

    def test_a_refusal_names_the_guest_that_the_plan_would_move_first(self):
        self.boot(2, io=TRAFFIC, demand=1.5), self.boot(0, "batch", demand=2)
        self.settle()
        self.assert_refused(self.move("guest"), "88% at home", "; the plan first moves batch")

    def test_each_refusal_says_why(self):
        guest = self.boot(2, io=TRAFFIC, demand=1.5)
        self.boot(0, "batch", demand=2), self.boot(1, "pinned", xml=PINNED.format(1))
        (
            self.boot(3, "large", demand=0, mib=3840),
            self.boot(1, "off", specs={"vnuioa:locality": "off"}),
        )
        self.settle()
        self.boot(1, "new", demand=0), self.boot(1, "new-pinned", demand=0, xml=PINNED.format(1))
        self.wait(10)
        for arguments, words in (
            (("pinned", "--to", 0), "Nova pinned it"),
            (("off", "--to", 0), "opted out"),
            (("new", "--to", 0), "not been measured"),
            (("new-pinned", "--to", 0), "Nova pinned it"),
            (("guest", "--to", 0), "node 0 would have 88% at home"),
            (("guest", "--to", 3), "node 3 has too little free memory"),
            (("guest", "--to", 2), "already on node 2"),
            (("guest", "--to", 7), "no node 7"),
            (("large",), "choose a node with --to"),
            (("nobody",), "no running guest"),
        ):
            self.assert_refused(self.move(*arguments), words)
        self.assertEqual(2, self.move("guest", "--to", "x")[0])
        self.command("release", "batch")
        self.assert_refused(self.move("batch", "--to", 2), "the operator released it")
        self.command("pause")
        self.assert_refused(self.move("guest", "--to", 1), "paused")
        self.wait(20)
        self.assert_untouched(guest, 2)

    def test_a_pause_or_a_release_ends_it(self):
        for name, stop in ("one", ("pause",)), ("two", ("release", "two")):
            guest = self.boot(2, name, io=TRAFFIC, mib=512)
            self.settle(conf="copy_rate = 8\n") if name == "one" else self.wait(40)
            stops = iter([(), (), stop])
            code, out, _ = self.move(
                name, meanwhile=lambda s=stops: (each := next(s, ())) and self.command(*each)
            )
            self.assertEqual((1, True, []), (code, "is interrupted" in out, self.lease(guest)))
            self.command("resume")
            self.wait(100)
            self.assertLess(guest.resident_mib()[0], 64)

    def test_a_guest_that_starves_during_it_is_let_go_and_the_copy_goes_on(self):
        guest = self.boot(2, io=TRAFFIC, demand=2)
        self.settle(conf="copy_rate = 8\n")
        self.api.move("guest")
        self.wait(2)
        self.host.start_hog(range(4), 8)
        self.assertLessEqual(self.wait_until(lambda: not self.lease(guest), 9), 3)
        self.wait(20)
        self.assertEqual({0: 128}, guest.resident_mib())

    def test_it_needs_an_agent_and_is_not_on_the_bus(self):
        self.boot(2)
        self.start("observe")
        self.assert_refused(self.move("guest"), "no agent is running")
        self.answer()
        with mock.patch("oslo_messaging.get_rpc_client"):
            endpoint = rpc._Endpoint([self.api], None)
        offered = [name for name in (*unix_socket.METHODS, "move") if hasattr(endpoint, name)]
        self.assertEqual(list(unix_socket.METHODS), offered)


class HeadingTest(MoveTestCase):
    def test_an_observing_host_shows_its_pause(self):
        self.settle()
        self.command("pause", "--reason", "firmware")
        status, text = self.document("status"), " ".join(self.command("status")[1].split())
        self.assertEqual((None, {"reason": "firmware"}), (status["pause"], status["host_pause"]))
        self.assertIn("is observing. The host is paused (firmware).", text)


class ResumeTest(MoveTestCase):
    def test_it_ends_one_guests_cooldown_release_and_debt_but_no_pause(self):
        guest = self.boot(2, io=TRAFFIC)
        self.settle("enforce")
        self.assert_refused(self.move("guest", "--to", 1), "cooldown")
        self.command("release", "guest")
        self.agent.controller.host.owe(guest.domain.uuid, 1e9)
        self.command("pause", "--reason", "firmware")
        self.assertIn("Still paused", self.command("resume", "guest")[1])
        self.command("resume", "--reason", "firmware")
        self.wait(10)
        self.assertEqual([0], self.lease(guest))
        self.assertEqual(0, self.move("guest", "--to", 1)[0])
        self.assert_refused(self.command("resume", "nobody"), "no running guest")
