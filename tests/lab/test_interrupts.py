"""Steering a NIC's interrupts on a real kernel, beside an irqbalance that wants them elsewhere."""

import collections
import json
import re

from tests.lab import images
from tests.lab.base import LabTestCase
from tests.lab.host import CPUS_PER_NODE, NIC_NODE

AWAY = 2
DROP_IN = "/etc/systemd/system/vnuioa-agent.service.d/steer-interrupts.conf"
VNUIOA = "/opt/vnuioa/bin/vnuioa"
POLICY = f"#!/bin/sh\necho numa_node={AWAY}\necho balance_level=core\n"
ASK_SETUP = b"""
import socket, sys
connection = socket.socket(socket.AF_UNIX)
connection.connect(sys.argv[1])
connection.send(b"setup")
print(connection.recv(9999))
"""


class InterruptsTest(LabTestCase):
    def setUp(self):
        super().setUp()
        host = self.host
        self.virtio = host.run("basename $(readlink /sys/class/net/uplink/device)").strip()
        self.vector = int(self.counts()[0])
        self.addCleanup(host.run, f"echo {self.mask()} > /proc/irq/{self.vector}/smp_affinity_list")
        self.addCleanup(
            host.run, f"rm -f {DROP_IN} /etc/default/irqbalance; systemctl daemon-reload"
        )
        self.addCleanup(host.run, "systemctl stop irqbalance")
        host.put(DROP_IN, (images.PROJECT / "etc/steer-interrupts.conf").read_text())
        host.put("/opt/policy", POLICY)
        # The operator has banned one, which must stay so.
        arguments = "--policyscript=/opt/policy --interval=2 --banirq=1"
        host.put("/etc/default/irqbalance", f'IRQBALANCE_ARGS="{arguments}"\n')
        host.run("chmod +x /opt/policy; systemctl daemon-reload; systemctl start irqbalance")

    def counts(self):
        """Return the number of the NIC's receiving vector, and its count on each CPU."""
        line = self.host.run(f"grep {self.virtio}-input.0 /proc/interrupts")
        number, *counts = re.findall(r"\d+", line.split("IR-")[0])
        return number, list(map(int, counts))

    def mask(self):
        return self.host.run(f"cat /proc/irq/{self.vector}/smp_affinity_list").strip()

    def served_on(self):
        """Return the nodes that serve the next hundred interrupts."""
        before, by_node = self.counts()[1], collections.Counter()
        self.wait_for("interrupts", lambda: sum(self.counts()[1]) > sum(before) + 100)
        for cpu, (early, late) in enumerate(zip(before, self.counts()[1], strict=True)):
            by_node[cpu // CPUS_PER_NODE] += late - early
        return list(+by_node)

    def banned(self):
        answer = self.host.run("python3 -S - /run/irqbalance/*.sock", stdin=ASK_SETUP)
        return set(map(int, re.findall(r"IRQ (\d+)", answer)))

    def test_slow_a_vector_is_steered_stays_beside_irqbalance_and_is_restored_after_a_kill(self):
        guest = self.guest("floating", NIC_NODE, vcpus=1)
        guest.start_traffic()
        self.wait_for("irqbalance to move it away", lambda: self.served_on() == [AWAY])
        self.assertIn("land on node 2", self.host.run(f"{VNUIOA} doctor -f json || true"))

        self.start_agent("enforce", "[interrupts]\nsteer = true\n")
        self.wait_for("the steering", lambda: "Steered the interrupts" in self.log())
        for restart in ("true", "systemctl restart irqbalance"):
            self.assertEqual([], self.warnings())
            self.host.run(restart + "; sleep 12")
            self.wait_for("the ban", lambda: {1, self.vector} <= self.banned())
            self.wait_for_cycles(3)
            self.assertEqual([NIC_NODE], self.served_on())
        explained = json.loads(self.host.run(f"{VNUIOA} explain {guest.name} -f json"))
        self.assertEqual([str(NIC_NODE)], list(explained["paths"][0]["devices"][0]["interrupts"]))
        # A cycle may meet irqbalance as it starts, before it has a socket.
        self.assertEqual([], [line for line in self.warnings() if "has no socket" not in line])
        self.assertEqual(len(self.warnings()), self.log().count("Steering interrupts works again"))
        helper = self.host.run("pgrep -u root -f vnuioa-agent | head -n 1").strip()
        writable = self.host.run(f"grep -E ' /(proc|sys)[^ ]* [^ ]+ rw' /proc/{helper}/mounts")
        self.note(f"the agent's writable mounts:\n{writable}")
        tunable = f"nsenter -t {helper} -m test -w /proc/sys/vm/swappiness || echo closed"
        self.assertEqual("closed\n", self.host.run(tunable))

        own = json.loads(self.host.run(f"cat /run/vnuioa-interrupts/{self.vector}.json"))["own"]
        self.assertEqual({AWAY}, {cpu // CPUS_PER_NODE for cpu in own})
        self.host.run(
            "systemctl kill --signal=KILL vnuioa-agent; sleep 1; systemctl stop vnuioa-agent"
        )
        self.assertEqual(([AWAY], {1}), (self.served_on(), self.banned()))
