"""The README's steps for a compute host, run as typed on a host that has never had the agent."""

import json

from tests.lab import readme
from tests.lab.base import LabTestCase


class ReadmeTest(LabTestCase):
    def lab_host(self):
        return self.enterContext(readme.fresh_host())

    def setUp(self):
        super().setUp()
        self.host.run("rm -r /etc/vnuioa")

    def test_slow_the_agent_runs_and_observes_after_the_steps_as_typed(self):
        guest = self.guest("floating", 2)
        as_nova_made = guest.cpusets()
        readme.follow_steps(self.host)

        def status():
            return self.host.run("sudo vnuioa status --format json || true")

        seen = json.loads(self.wait_for("a sample", status))
        self.assertEqual("observing", seen["agent"])
        self.assertEqual([guest.uuid], [each["uuid"] for each in seen["instances"]])
        self.assertEqual(as_nova_made, guest.cpusets())
        unit = "systemctl show --value --property {} vnuioa-agent".format
        self.assertEqual("enabled\n", self.host.run(unit("UnitFileState")))
        self.assertEqual("0\n", self.host.run(unit("NRestarts")))
        self.assertEqual("vnuioa\n", self.host.run(f"ps -o user= $({unit('MainPID')})"))
