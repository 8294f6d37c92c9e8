"""How well the kernel alone keeps a free, busy guest with its memory, beside bursting neighbours.

tests/unit/demo/test_simulated_host.py holds the simulated kernel to the figures that this notes.
The two cases take about 22 minutes. About 4% of the guest's pages lie on other nodes from the
start, so the share on its first node is below 1 even when no page moves.
"""

import json
import time

from tests.lab import images
from tests.lab.base import LabTestCase
from tests.lab.drift import FIRST_NODE, SPANS, drift, page_share
from tests.lab.host import NODES, cpus_of
from tests.lab.neighbours import HALF_S

ALL_CPUS = set().union(*map(cpus_of, range(NODES)))


class DriftTest(LabTestCase):
    def watch(self, balancing):
        """Run the scene, note its figures and return its readings."""
        self.set_balancing(balancing)
        guest = self.guest("floating", FIRST_NODE, work="spin", vcpus=1)
        self.assertEqual(ALL_CPUS, guest.allowed_cpus())
        self.host.put("/opt/neighbours.py", (images.HERE / "neighbours.py").read_text())
        unit, path = f"beside-{guest.name}", f"/run/{guest.name}.readings"
        command = f"python3 -S /opt/neighbours.py {guest.name} {guest.ram_mib} {FIRST_NODE}"
        self.background(unit, f"-p StandardOutput=file:{path} {command}")
        time.sleep(2 * HALF_S)  # Asking meanwhile would add load to the scene.
        self.wait_for("the end", lambda: self.host.run(f"systemctl -q is-active {unit} || echo no"))
        readings = [json.loads(line) for line in self.host.run(f"cat {path}").splitlines()]

        for name, span in SPANS.items():
            self.note(f"balancing {'on' if balancing else 'off'}, {name}: {drift(readings, *span)}")
        self.assertGreater(page_share(readings[0], FIRST_NODE), 0.95)
        self.assertGreater(len({reading["node"] for reading in readings}), 1, "it never spilled")
        return readings

    def test_slow_with_balancing_pages_follow_a_guest_that_spills(self):
        readings = self.watch(balancing=True)
        self.assertLess(min(page_share(reading, FIRST_NODE) for reading in readings), 0.9)

    def test_slow_without_balancing_a_guest_leaves_its_pages_behind(self):
        readings = self.watch(balancing=False)
        self.assertGreater(page_share(readings[-1], FIRST_NODE), 0.95)
