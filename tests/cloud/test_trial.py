"""A trial from a controller, over real RabbitMQ, Keystone and placement."""

import time

from tests.cloud.test_operating import HOSTS, ControllerTestCase


class TrialTest(ControllerTestCase):
    def states(self):
        return {host: self.json("status", "--host", host)["agent"] for host in HOSTS}

    def test_it_starts_outlives_a_restart_and_a_dead_host_reports_and_stops(self):
        def past():
            arguments = "explain", "other", "--since", "9m", "--host", "roomy"
            done = self.processes.run(
                "vnuioa", *arguments, "--config-file", "nova.conf", check=False
            )
            return not done.returncode and done.stdout

        self.assertIn("Nothing shows", self.wait_for("a minute on record", past))
        started = self.json("trial", "start", "--for", "1h", "--baseline", "20m")
        self.addCleanup(self.vnuioa, "trial", "stop")
        arms, began = started["arms"], time.time()
        expected = {h: "enforcing" if arms[h] == "treatment" else "observing" for h in HOSTS}
        self.wait_for("each arm's mode", lambda: self.states() == expected)

        def as_the_scheduler_sees_them():
            return {(report.enforcing, report.in_trial) for report in map(self.cloud.report, HOSTS)}

        self.wait_for("equal reports", lambda: as_the_scheduler_sees_them() == {(False, True)})

        # Each host's own mode is enforce, so it is the control that must remember the trial.
        control, dead = min(HOSTS, key=arms.get), max(HOSTS, key=arms.get)
        self.processes.stop(f"agent-{control}")
        self.processes.start(f"agent-{control}")
        self.processes.stop(f"agent-{dead}")
        try:
            self.wait_for("a whole minute", lambda: time.time() > began // 60 * 60 + 125)
            self.assertEqual("observing", self.json("status", "--host", control)["agent"])
            report = self.json("trial", "report", "--timeout", 4, "--html", "trial.html")
            self.assertEqual(([dead], "unclear"), (report["missing"], report["verdict"]["answer"]))
            self.assertEqual(2, report["outcomes"][3]["hosts"])
            self.assertIn("Cannot tell yet", (self.cloud.directory / "trial.html").read_text())
            stopped = self.json("trial", "stop", "--timeout", 4, status=1)
            self.assertEqual([dead], list(stopped["problems"]))
        finally:
            self.processes.start(f"agent-{dead}")
        self.wait_for("its return", lambda: time.time() - self.cloud.report(dead).timestamp < 5)
        self.assertEqual("stopped", self.json("trial", "stop")["state"])
        self.wait_for("their own modes", lambda: all(map(self.is_empty, HOSTS)))
