"""Over seeded hosts, `status`, `explain` and `history` agree with each other and the kernel."""

import collections
import math
import random
import re

from tests.unit.simulated import TRAFFIC, SimulatedTestCase
from vnuioa_agent.state.journal import read_entries

CYCLES = 45


class ConsistencyTest(SimulatedTestCase):
    def replay(self, seed):
        draw, self.seen = random.Random(seed), collections.Counter()
        self.host.turn_on_balancing() if seed % 2 else None
        guests = [
            self.boot(draw.randrange(4), f"guest-{n}", 0, TRAFFIC * (n < 3), draw.choice((1, 2, 4)))
            for n in range(10)
        ]
        guests[-1].huge_page_on[:] = [n % 4 for n in range(len(guests[-1].huge_page_on))]
        self.tree.write_residence(guests[-1])
        self.start()
        self.answer()
        for _ in range(CYCLES):
            for guest in draw.sample(guests, 3):
                guest.cpu_demand = len(guest.vcpu_on) * draw.choice((0, 0.2, 0.4, 1))
            self.wait(draw.randint(7, 13))
            self.agent.controller.publish_results()
            if self.agent.plan:
                self.check(guests)
        self.assertLessEqual({"leased", "free", "gave way", "cooldown"}, set(self.seen))

    def check(self, guests):
        status, entries = self.api.status(), read_entries(self.agent.machine.journal_file)
        shown = {each["uuid"]: each for each in status["instances"]}
        for guest in guests:
            uuid = guest.domain.uuid
            said, own = shown[uuid], [entry for entry in entries if entry.uuid == uuid]
            self.assertEqual(said, self.api.explain(uuid)["instance"])
            self.assertEqual(self.lease(guest), said["lease"], said)
            self.check_lease(said, own)
            self.check_moves(said, own)
        for node in status["nodes"].values():
            self.assertLessEqual(node["load"], 1)
            self.assertTrue(
                node["overloaded"]
                or node["home_load"] <= 0.8
                or not self.agent.controller.decided.before.is_settled,
                node,
            )

    def check_lease(self, said, own):
        self.seen[said["state"]] += 1
        self.assertEqual(
            said["state"] == "leased",
            said["lease"] == said["home"] and said["state"] != "copying",
            said,
        )
        if said["state"] == "leased":
            self.assertEqual(("move", said["lease"]), (own[-1].action, list(own[-1].cpu_nodes)))
            self.assertNotIn("only a lease", said["reason"])
        elif said["state"] == "free":
            self.assertTrue(said["lease_reason"], said)
            self.assertFalse(said["lease_reason"].startswith("stays"), said)
            self.assertFalse(
                own and (own[-1].trigger, own[-1].action) == ("lease", "move"), own[-1:]
            )
            self.seen["gave way"] += bool(own and own[-1].action == "release")
        self.assertEqual(len(said["home"]) > 1, said["scattered"])

    def check_moves(self, said, own):
        copies = [entry for entry in own if entry.memory_nodes and entry.status]
        for entry in (entry for entry in own if entry.reason.startswith("gets closer")):
            self.assertGreater(entry.score_after or 1, entry.score_before or 0, entry)
        if minutes := re.search(r"cooldown after a move, for (\d+) min", said["reason"]):
            left_s = copies[-1].epoch_s + copies[-1].duration_s + 300 - self.host.clock.epoch_s()
            self.assertIn(int(minutes[1]) - math.ceil(left_s / 60), (0, 1))
            self.seen["cooldown"] += 1

    def test_with_balancing(self):
        self.replay(seed=1)

    def test_without_balancing(self):
        self.replay(seed=2)

    def test_one_overload_has_the_same_figures_everywhere(self):
        for number in range(6):
            self.boot(2, f"guest-{number}", demand=1)
        self.start()
        self.answer()
        with self.assertLogs("vnuioa_agent", "INFO") as log:
            self.wait(30)
        node = self.api.status()["nodes"]["2"]
        self.assertEqual((1, 1.5, True), (node["load"], node["home_load"], node["overloaded"]))
        self.assertRegex(self.command("status")[1], r"\| 100% +\| 150% ")
        self.wait(10)
        self.assertIn("Node 2 is overloaded, with 150% at home", "".join(log.output))
        self.assertIn("lease on node 2 done", "".join(log.output))
        self.assertIn("node 2 has 150% at home", self.command("history")[1])
