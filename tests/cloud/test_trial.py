"""A trial from a controller, over real RabbitMQ, Keystone and placement."""

import json
import time

from tests.cloud.test_operating import HOSTS, ControllerTestCase
from vnuioa_agent.cli.times import past_time

PERIOD_S = 120


class TrialTest(ControllerTestCase):
    def states(self):
        return {host: self.json("status", "--host", host)["agent"] for host in HOSTS}

    def first_states(self):
        """Return each host's state in the first period, by the coins on its own disk."""
        files = (self.cloud.directory / host / "var/lib/vnuioa/trial.json" for host in HOSTS)
        coins = (json.loads(file.read_text())["coins"][0] for file in files)
        states = (("observing", "enforcing")[int(coin)] for coin in coins)
        return dict(zip(HOSTS, states, strict=True))

    def test_it_switches_outlives_a_restart_and_a_dead_host_reports_and_stops(self):
        def past():
            arguments = "explain", "other", "--since", "9m", "--host", "roomy"
            done = self.processes.run(
                "vnuioa", *arguments, "--config-file", "nova.conf", check=False
            )
            return not done.returncode and done.stdout

        self.assertIn("Nothing shows", self.wait_for("a minute on record", past))
        started = self.json("trial", "start", "--for", "1h", "--period", f"{PERIOD_S}s", "--force")
        self.addCleanup(self.vnuioa, "trial", "stop")
        self.assertEqual(dict.fromkeys(HOSTS, "both"), started["arms"])
        first, (restarted, dead, _) = self.first_states(), HOSTS

        def as_the_scheduler_sees_them():
            return {(report.enforcing, report.in_trial) for report in map(self.cloud.report, HOSTS)}

        self.wait_for("equal reports", lambda: as_the_scheduler_sees_them() == {(False, True)})
        self.assertEqual(first, self.states())
        began = past_time(started["start"])

        self.processes.stop(f"agent-{restarted}")
        self.processes.start(f"agent-{restarted}")
        time.sleep(max(0, began + PERIOD_S + 5 - time.time()))
        second = {h: "observing" if first[h] == "enforcing" else "enforcing" for h in HOSTS}
        self.assertEqual(second, self.states())
        self.processes.stop(f"agent-{dead}")
        try:
            time.sleep(max(0, began + 2 * PERIOD_S + 5 - time.time()))
            report = self.json("trial", "report", "--timeout", 4, "--html", "trial.html")
            self.assertEqual(([dead], "unclear"), (report["missing"], report["verdict"]["answer"]))
            self.assertEqual(2, report["outcomes"][3]["hosts"])
            self.assertEqual(
                [0, 1], [round(c["enforcing_share"]) for c in report["costs"].values()]
            )
            self.assertIn("Cannot tell yet", (self.cloud.directory / "trial.html").read_text())
            stopped = self.json("trial", "stop", "--timeout", 4, status=1)
            self.assertEqual([dead], list(stopped["problems"]))
        finally:
            self.processes.start(f"agent-{dead}")
        self.wait_for("its return", lambda: time.time() - self.cloud.report(dead).timestamp < 5)
        self.assertEqual("stopped", self.json("trial", "stop")["state"])
        self.wait_for("their own modes", lambda: all(map(self.is_empty, HOSTS)))
