"""Boots, deaths, bursts, faults, kills and restarts in any order, checked each second.

The checks read the cpusets, the simulated kernel and the journal's file, not the agent's memory.
"""

import collections
import contextlib
import itertools
import logging
import random
from unittest import mock

from tests.unit.enforce.test_boots import FUNCTION
from tests.unit.simulated import IO_FLAVOR, PINNED, TRAFFIC, SimulatedTestCase
from vnuioa_agent.model.errors import Unavailable
from vnuioa_agent.privsep.guests import GuestControl
from vnuioa_agent.state.journal import Journal
from vnuioa_agent.state.records import Records
from vnuioa_demo.guest import nova_xml

CORES, SEEDS, STEPS = 4, range(8), 70
SHORT = ("starting", "booting", "copying")
CONF = "copy_rate = 4\ncooldown = 20\n"
EFFECTS = (
    (Records, "replace"),
    (Journal, "_writing"),
    (GuestControl, "confine"),
    (GuestControl, "release"),
    (GuestControl, "move"),
)


class Killed(BaseException):
    pass


class KillableTestCase(SimulatedTestCase):
    """Once `effects_left` has run out the agent can do nothing more, not even clean up."""

    def setUp(self):
        super().setUp()
        self.effects_left = None
        logging.disable(logging.ERROR)
        self.addCleanup(logging.disable, logging.NOTSET)
        for owner, name in EFFECTS:
            self.enterContext(mock.patch.object(owner, name, self.mortal(getattr(owner, name))))
        on_start = self.host.on_start
        self.host.on_start = lambda listener: on_start(dying_quietly(listener))

    def mortal(self, effect):
        def call(*args):
            if self.effects_left is not None:
                self.effects_left -= 1
                if self.effects_left < 0:
                    raise Killed
            return effect(*args)

        return call

    @property
    def dead(self):
        return self.effects_left is not None and self.effects_left < 0

    def stored(self):
        path = self.tree.root / "var/lib/vnuioa/journal.db"
        with contextlib.closing(Journal(path, self.host.clock)) as journal:
            self.assertFalse(journal.lost)
            return journal.records.all

    def confined(self):
        return [guest for guest in self.host.guests.values() if self.lease(guest)]

    def check_each_lease_is_on_record(self):
        stored = self.stored()
        for guest in self.confined():
            self.assertTrue(stored[guest.domain.uuid].lease, guest.domain.name)
        return stored

    def restart(self, mode="enforce"):
        self.check_each_lease_is_on_record()
        self.agent.controller.journal.close()
        self.effects_left = None
        self.start(mode, CONF)


def dying_quietly(listener):
    def tell(*args):
        with contextlib.suppress(Killed):
            listener(*args)

    return tell


class EveryStepTest(KillableTestCase):
    def live_through_every_transition(self):
        far = self.boot(2, "far", 2, TRAFFIC, mib=16)
        self.cycles(1)
        self.boot(None, "booted", 1, TRAFFIC, mib=4, specs=IO_FLAVOR)
        self.cycles(7)
        far.other_wait = 0.5
        self.wait(3)

    def test_killed_at_any_step_it_goes_on_from_its_journal_and_leaves_no_lease_behind(self):
        states = set()
        for effects in itertools.count():
            self.doCleanups()
            self.setUp()
            self.start(conf=CONF)
            self.effects_left = effects
            with contextlib.suppress(Killed):
                self.live_through_every_transition()
            self.host.guests[1000].other_wait = 0
            if not self.dead:
                break
            states.update(
                record.state for record in self.agent.controller.journal.records.all.values()
            )
            # An agent that observes releases only the guests that its journal names.
            self.restart("observe" if effects % 2 else "enforce")
            if not effects % 2:
                self.cycles(8)
                self.assertEqual([0], list(self.host.guests[1000].resident_mib()), effects)
                for guest in self.host.guests.values():
                    guest.cpu_demand = 0
                self.cycles(3)
            self.assertEqual([], self.confined(), effects)
        self.assertEqual({"free", "queued", "leased", "releasing", *SHORT}, states)


class RandomLifeTest(KillableTestCase):
    def test_the_lease_rules_and_the_account_hold_after_each_step(self):
        seen = collections.Counter()
        for seed in SEEDS:
            with self.subTest(seed=seed):
                self.doCleanups()
                self.setUp()
                self.live(random.Random(seed))
                seen.update((result.trigger, result.status) for result in self.results)
        for trigger in ("boot", "plan", "starved"):
            self.assertGreater(seen[trigger, "done"], 5, seen)

    def live(self, draw):
        self.draw, self.names, self.hog = draw, itertools.count(), None
        self.seconds = collections.defaultdict(collections.Counter)
        self.listing = self.host.domains
        if draw.random() < 0.5:
            self.host.turn_on_balancing()
        self.start(conf=CONF)
        steps = {self.arrive: 5, self.leave: 2, self.burst: 6, self.crowd: 4, self.kill: 2}
        steps |= {self.cut_libvirt: 0.5, self.mend_libvirt: 2}
        for _ in range(STEPS):
            draw.choices(list(steps), list(steps.values()))[0]()
            for _ in range(draw.choice((1, 2, 5, 20))):
                with contextlib.suppress(Killed):
                    self.wait(1)
                if self.dead:
                    self.restart()
                    self.seconds.clear()
                self.check()
        self.effects_left = None
        self.agent.stop()
        self.assertEqual([], self.confined())

    def arrive(self):
        draw, vcpus = self.draw, self.draw.choice((1, 1, 2, 2, 4, 6))
        node, more = draw.choice((None, None, *range(4))), draw.choice(("",) * 8 + (FUNCTION,))
        if node is not None and draw.random() < 0.15:
            vcpus, more = 1, PINNED.format(node)
        if len(self.host.guests) < 10 and "domains" not in vars(self.host):
            xml = nova_xml(
                f"guest-{next(self.names)}", vcpus, 32, draw.choice(({}, IO_FLAVOR)), more
            )
            demand, packets = vcpus * draw.choice((0, 0.2, 0.4)), draw.choice((0, TRAFFIC))
            self.host.boot(xml, demand, packets, node, touched_mib=8, touch_mib_per_s=2)

    def leave(self):
        if self.host.guests:
            self.host.destroy(self.draw.choice(list(self.host.guests.values())))

    def burst(self):
        for guest in self.host.guests.values():
            if self.draw.random() < 0.3:
                guest.cpu_demand = guest.domain.vcpus * self.draw.choice((0, 0.2, 0.4, 1))

    def crowd(self):
        if self.hog:
            self.hog = self.host.stop_hog(self.hog)
        else:
            self.hog = self.host.start_hog(self.host.cpus[self.draw.choice((0, 0, 1, 2))], 12)

    def kill(self):
        self.effects_left = self.draw.randrange(12)

    def cut_libvirt(self):
        self.host.domains = self.host.idle_domain = mock.Mock(side_effect=Unavailable("down"))

    def mend_libvirt(self):
        for name in ("domains", "idle_domain"):
            vars(self.host).pop(name, None)

    def lasted_s(self, guest, what, holds):
        counts = self.seconds[guest.pid]
        counts[what] = counts[what] + 1 if holds else 0
        return counts[what]

    def check(self):
        effects_left, self.effects_left = self.effects_left, None
        stored, guests = self.check_each_lease_is_on_record(), self.host.guests.values()
        self.check_the_budget(stored)
        idle_cpus = 4 * CORES - sum(sum(guest.running_on.values()) for guest in guests)
        idle_cpus -= CORES * bool(self.hog)
        for guest in guests:
            name, leased = guest.domain.name, bool(self.lease(guest))
            state = stored[guest.domain.uuid].state if leased else None
            pins_its_ram = guest.domain.kind == "passthrough"
            self.assertFalse(guest.domain.bound_to and self.tree.cpuset(guest), name)
            unmet = (guest.cpu_demand - sum(guest.running_on.values())) / guest.domain.vcpus
            starved = leased and unmet > 0.1 and idle_cpus >= 1
            self.assertLessEqual(self.lasted_s(guest, "starved", starved), 2, name)
            idle = state == "leased" and not guest.cpu_demand
            self.assertLessEqual(self.lasted_s(guest, "idle", idle), 40, name)
            booting = state == "booting" and not pins_its_ram
            self.assertLessEqual(self.lasted_s(guest, "booting", booting), 120, name)
        self.assertLessEqual(sum(record.state == "copying" for record in stored.values()), 1)
        self.check_the_account()
        self.effects_left = effects_left

    def check_the_budget(self, stored):
        """What leased guests were last measured to use fits their nodes."""
        measured = self.agent.controller.decided.account.instances
        for node in range(4):
            used, short = 0, []
            for guest in self.host.guests.values():
                domain, nodes = guest.domain, self.lease(guest)
                if node in nodes and domain.uuid in measured:
                    record = stored[domain.uuid]
                    cpus = min(domain.vcpus, measured[domain.uuid].cpu_demand)
                    if record.state == "leased" and record.lease.trigger == "lease":
                        used += cpus / len(nodes)
                    elif domain.kind != "passthrough" and record.state != "leased":
                        short.append(cpus / len(nodes))
            self.assertLessEqual(used, CORES + 1e-6, node)
            self.assertLessEqual(sum(short) - max(short, default=0), CORES, node)

    def check_the_account(self):
        """No load is lost or counted twice, and no claim adds memory."""
        account = self.agent.controller.host.account()
        sampled = account.sampled
        measured = sum(node.load * node.cpus for node in sampled.nodes.values())
        latest, usage = account.tracker.latest.instances.values(), account.tracker.latest.usage
        used = max(measured, sum(i.cpu_demand for i in latest if i.kind.movable))
        self.assertAlmostEqual(used, sum(usage.guests.values()) + sum(usage.other.values()), 3)
        for n, node in account.nodes.items():
            self.assertTrue(0 <= node.free_mib <= sampled.nodes[n].free_mib and node.load >= 0)
