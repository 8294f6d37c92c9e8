"""A host follows a switchback from its own disk."""

import json
import time

from tests.lab.base import LabTestCase
from tests.lab.host import cpus_of

HOME, PERIOD_S = 2, 120


class SwitchbackTest(LabTestCase):
    def test_slow_a_guests_lease_comes_and_goes_with_the_periods(self):
        guest = self.guest("floating", HOME, work="spin", vcpus=1)
        self.configure("observe", "[trial]\nallowed = true\n")
        # The first period, a control, is nearly over. The treatment follows, and then a control.
        start = (int(self.host.run("date +%s")) + 30) // 60 * 60 - 60
        times = {"baseline_from": start, "start": start, "end": start + 4 * PERIOD_S}
        modes = {"control": {"mode": "observe"}, "treatment": {"mode": "enforce"}}
        trial = {"id": "lab", **times, "period_s": PERIOD_S, "options": modes, "arms": {}}
        part = {"format": 2, "arm": "both", "coins": "00", "trial": trial}
        self.host.put("/var/lib/vnuioa/trial.json", json.dumps(part))
        self.addCleanup(self.stop_agent)
        self.host.run("systemctl start vnuioa-agent")

        def seconds_into(period):
            return int(self.host.run("date +%s")) - start - period * PERIOD_S

        self.wait_for_lease(guest, HOME)
        self.assertIn(taken_s := seconds_into(1), range(PERIOD_S // 2))
        time.sleep(max(0, -seconds_into(2) - 15))
        self.wait_for_lease(guest, HOME)
        self.assertLess(seconds_into(2), 0)
        self.wait_for("its release", lambda: guest.allowed_cpus() != cpus_of(HOME))
        self.assertIn(dropped_s := seconds_into(2), range(15))
        self.note(f"leased {taken_s} s into the treatment, and let go {dropped_s} s after it")
        for _ in range(10):
            time.sleep(2)
            self.assertGreater(guest.allowed_cpus(), cpus_of(HOME))
