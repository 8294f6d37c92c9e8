"""Why the agent may not act."""

import dataclasses

from tests.unit.enforce.test_log import LogTestCase
from tests.unit.simulated import TRAFFIC


class GateTest(LogTestCase):
    def setUp(self):
        super().setUp()
        self.guest = self.boot(0, io=TRAFFIC)
        self.start()
        self.answer()
        self.cycles(3)
        self.controller, self.gate = self.agent.controller, self.agent.controller.gate

    def why(self):
        """Return why not for the host, for the guest, and for a move of the guest by hand."""
        uuid = self.guest.domain.uuid
        return self.gate.why_halted(), self.gate.why_halted(uuid), self.gate.why_halted(uuid, True)

    def test_a_pause_a_doubt_or_a_stop_halts_all(self):
        self.assertEqual((None,) * 3, self.why())
        self.command("pause")
        self.assertEqual(("the agent is paused",) * 3, self.why())
        self.gate.doubt = "a slip"
        self.assertEqual(("the agent is observing",) * 3, self.why())
        self.host.clock.stopping.set()
        self.assertEqual(("the agent is stopping",) * 3, self.why())

    def test_observing_halts_a_move_by_hand_only_with_a_pause_or_a_doubt(self):
        self.gate.switch(False)
        observing = "the agent is observing"
        self.assertEqual((observing, observing, None), self.why())
        self.command("pause")
        self.assertEqual((observing, observing, "the agent is paused"), self.why())
        self.assertIsNone(self.gate.pause())
        self.gate.doubt = "a slip"
        self.assertEqual((observing,) * 3, self.why())

    def test_a_release_halts_one_guest(self):
        self.command("release", "guest")
        self.assertEqual((None, *["the operator released it"] * 2), self.why())
        self.assertEqual(
            {self.guest.domain.uuid: "the operator released it"}, self.controller.kept_out()
        )

    def test_a_guest_without_a_cpuset_is_kept_out(self):
        seen = self.controller.host.seen
        sample = dataclasses.replace(seen.sample, unconfinable=frozenset({"old"}))
        self.controller.host.seen = dataclasses.replace(seen, sample=sample)
        self.assertEqual({"old": "it has no cgroup v2 cpuset"}, self.controller.kept_out())

    def test_the_host_is_out_of_sight_30_seconds_after_two_samples_are_missed(self):
        for after_s, why in ((50, None), (0.5, "the agent cannot see the host")):
            self.host.clock.sleep(after_s)
            self.assertEqual((why,) * 3, self.why())

    def test_each_change_of_stance_or_of_its_cause_is_told_once(self):
        numad = "numad is running, and would undo our moves; stop it to enforce"
        self.tree.write("proc/77/comm", "numad")
        self.gate.update()
        with self.assert_logs(
            "WARNING Only observing: a slip",
            f"WARNING Only observing: {numad}",
            "INFO Enforcing",
            "INFO Enforcing",
        ):
            for self.gate.doubt in ("a slip", "a slip", None, None):
                self.gate.update()
            (self.tree.root / "proc/77/comm").unlink()
            for enforce in (True, True, False, False, True, True):
                self.gate.switch(enforce)
                self.gate.update()

    def test_a_pause_with_an_end_names_it(self):
        until = self.document("pause", "--for", "1h")["until"]
        with self.assert_logs(f"INFO Paused: no guest is placed or moved until {until}"):
            self.gate.update()
