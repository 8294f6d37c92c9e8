"""A test that runs the installed daemon, under its own systemd unit, on the lab host."""

import json
import re
import sys
import unittest

from tests.lab.guests import Guest
from tests.lab.host import CPUS_PER_NODE, NODES, cpus_of, shared_host, wait_for

INTERVAL_S = 5
CONFIGURATION = f"""
[DEFAULT]
mode = {{mode}}
sample_interval = {INTERVAL_S}
log_file = /var/log/vnuioa.log
[hardware]
# The lab's nodes are equally fast, so a probe would rightly find no reason to move.
probe = false
[reporting]
locality_interval = 1
[oslo_messaging_notifications]
driver = log
"""


class LabTestCase(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        self.host = shared_host()
        self.host.put("/etc/vnuioa/vnuioa.conf", CONFIGURATION.format(mode="observe"))

    def note(self, text):
        """Show an emulated figure in the test's output."""
        print(f"emulated: {text}", file=sys.stderr)

    def guest(self, *args, **kwargs):
        guest = Guest(self.host, *args, **kwargs)
        self.addCleanup(guest.remove)
        guest.start()
        return guest

    def start_agent(self, mode, more=""):
        self.host.put("/etc/vnuioa/vnuioa.conf", CONFIGURATION.format(mode=mode) + more)
        self.addCleanup(self.stop_agent)
        self.host.run("rm -f /var/log/vnuioa.log; systemctl start vnuioa-agent")

    def stop_agent(self):
        self.host.run("systemctl stop vnuioa-agent")

    def log(self):
        return self.host.run("cat /var/log/vnuioa.log")

    def wait_for(self, what, probe, timeout_s=300):
        try:
            return wait_for(what, probe, timeout_s)
        except AssertionError as error:
            error.add_note(self.host.run("tail -n 20 /var/log/vnuioa.log"))
            raise

    def notifications(self, event_type):
        found = re.findall(rf"notification\.{event_type} .*?(\{{.*\}})", self.log())
        return [json.loads(message)["payload"] for message in found]

    def wait_for_cycles(self, count):
        target = len(self.notifications("vnuioa.host.locality")) + count
        self.wait_for("cycles", lambda: len(self.notifications("vnuioa.host.locality")) >= target)

    def node_loads(self, seconds=8):
        """Measure each node's load from the kernel's /proc/stat."""
        output = self.host.run(f"cat /proc/stat; sleep {seconds}; cat /proc/stat")
        rows = [
            list(map(int, row.split()[:8])) for row in re.findall(r"^cpu\d+ (.*)", output, re.M)
        ]
        loads = []
        for before, after in zip(rows[: len(rows) // 2], rows[len(rows) // 2 :], strict=True):
            spent = [late - early for early, late in zip(before, after, strict=True)]
            loads.append(1 - (spent[3] + spent[4]) / sum(spent))
        return [
            round(sum(loads[cpu] for cpu in cpus_of(n)) / CPUS_PER_NODE, 2) for n in range(NODES)
        ]

    def assert_ran_throughout(self, guest, pid):
        """Check that it is the same process, never paused, and still finds its RAM intact."""
        passes = guest.console().count("CHECKED")
        self.wait_for("a whole RAM check", lambda: guest.console().count("CHECKED") >= passes + 2)
        self.assertNotIn("CORRUPT", guest.console())
        self.assertEqual(1, guest.console().count("READY"))
        self.assertEqual(pid, guest.view()["pid"])
        self.assertEqual("running", self.host.run(f"virsh -q domstate {guest.name}").strip())
