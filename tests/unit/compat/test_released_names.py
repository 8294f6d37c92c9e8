"""Programs that were written against the first release's classes."""

import importlib
import pkgutil
import unittest
import warnings

from tests import hosts
from tests.unit.simulated import ALL_CPUS, IO_FLAVOR, NIC_CPUS, TRAFFIC, SimulatedTestCase
from vnuioa_agent import _compat
from vnuioa_agent.applier._limits import Caps
from vnuioa_agent.cmd._wiring.bus import importing_oslo_messaging
from vnuioa_agent.model.move import Status, Trigger
from vnuioa_agent.model.plan import History
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.policies import POLICIES, arrival
from vnuioa_agent.policies.guest import guests_of
from vnuioa_demo.host import SimulatedClock


def old(module, name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return getattr(importlib.import_module(f"vnuioa_agent.{module}"), name)


class NamesTest(unittest.TestCase):
    def test_each_warns_in_the_program_that_uses_it(self):
        for key, target in _compat.MOVED.items():
            module, _, name = key.partition(":")
            with importing_oslo_messaging():  # As the agent does, which needs no eventlet.
                module = importlib.import_module(f"vnuioa_agent.{module}")
            new = pkgutil.resolve_name(f"vnuioa_agent.{target}")
            rest = (each for each in module.__all__ if f"{key}:{each}" not in _compat.MOVED)
            for each in [name] if name else rest:
                with self.assertWarnsRegex(DeprecationWarning, f"{module.__name__}.{each}") as seen:
                    found = getattr(module, each)
                self.assertIs(new if name else getattr(new, each), found)
                self.assertEqual(__file__, seen.filename)

    def test_other_names_are_not_found(self):
        self.assertRaises(AttributeError, old, "service.trend", "Trends")
        self.assertRaises(ModuleNotFoundError, old, "service.trends", "Trend")


class PartsTest(unittest.TestCase):
    def setUp(self):
        self.clock = SimulatedClock()

    def test_trend(self):
        trend = old("service.trend", "Trend")(self.clock, 2, 0.8, 3600)
        for demand in (14, 15):
            trend.add(snapshot := hosts.host(hosts.guest(demand=demand)))
        self.assertEqual(14.5, trend.smoothed(snapshot).instances[0].cpu_demand)
        self.assertTrue(trend.overloaded() and trend.knows("guest"))
        kept = trend.copy()
        trend.shift({0: -0.5})
        self.assertEqual((14.5 / 16, 6.5 / 16), (kept.loads()[0], trend.loads()[0]))
        outlook = old("service.outlook", "Outlook")(snapshot, kept, None, ())
        left = outlook.with_only(())
        self.assertEqual(((), 44096), (left.instances, left.nodes[0].free_mib))

    def test_the_planners_steps(self):
        def step(name):
            return old(*f"policies.affinity.{name}".split(":"))

        web, batch = hosts.guest("web", on=2, io=True), hosts.guest("batch")
        snapshot, settings = hosts.host(web, batch, load={0: 0.7}), Settings()
        guests = guests_of(snapshot, History(), settings)
        draft, menus = step("rounds:settle")(snapshot, guests, settings)
        reasons = step("reasons:Reasons")(draft=draft, menus=menus)
        self.assertEqual("makes room on node 0 for web", reasons.of(guests[1]))
        effort = step("effort:effort_for")(2, settings)
        best = step("search:search")(menus, (), effort)
        self.assertEqual((0,), best.taken[menus.guests.index(guests[0])].cpu_nodes)
        self.assertEqual(menus.options, best.menus)
        for name, bound in (("bidding:bid", effort), ("chains:improve", 10_000)):
            board = menus.board((), ())
            step("chains:fill")(board)
            self.assertLess(board.worth(), best.worth())
            step(name)(board, bound)
            self.assertAlmostEqual(best.worth(), board.worth())
        self.assertEqual(2, step("chains:relieve")(menus.board((), ()), menus.cpus_of[0], 2, 100))

    def test_pacer(self):
        pacer = old("service.pacing", "Pacer")(self.clock, 2, 300)
        plan = POLICIES["affinity"](hosts.host(hosts.guest(on=2, io=True)), History(), Settings())
        self.assertEqual([[], plan.changes], [pacer.settled(plan) for _ in range(2)])
        pacer.note("guest", Trigger.PLAN, Status.DONE, age_s=100)
        self.assertEqual({"guest": 200}, pacer.resting())

    def test_arrivals(self):
        arrivals, snapshot = old("service.arrivals", "Arrivals")(self.clock, 0.8), hosts.host()
        arrivals.expect(arrival.place(snapshot, hosts.guest(io=True), (0,), Settings()))
        node = arrivals.counted_in(snapshot).nodes[0]
        self.assertEqual((2 / 16, 40000 - 4096), (node.load, node.free_mib))
        arrivals.keep_only(["another"])
        self.assertEqual(snapshot, arrivals.counted_in(snapshot))

    def test_watch_and_remedies(self):
        watch = old("service.watch", "Watch")(self.clock, 2, 120, 0.05, 0.1)
        before = hosts.host(hosts.guest(on=2, io=True, cpu_wait=0))
        (move,) = POLICIES["affinity"](before, History(), Settings()).changes
        watch.add(before)
        watch.begin_trial(move, before)
        after, found = hosts.host(guest := hosts.guest(cpu_wait=0.2, confined_to=(0,))), []
        for _ in range(2):
            watch.add(after)
            found.append((len(watch.harmful(after, ())), list(watch.starved(after))))
        self.assertEqual([(0, []), (1, [guest])], found)
        remedies = old("service.remedies", "Remedies")(after, Settings())
        self.assertEqual((2,), remedies.undo(guest, move, "it waits").outcome.memory_nodes)
        self.assertEqual("release", remedies.more_cpus(guest).outcome.action)


class EnforcerTest(SimulatedTestCase):
    def setUp(self):
        super().setUp()
        self.enterContext(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        self.guest = self.boot(2, io=TRAFFIC)

    def own_applier(self):
        self.start("observe")
        self.cycles(1)
        parts, caps = self.agent.enforcer.boots, Caps(1, 256, 100, 0.05)
        self.machine, self.pins = parts.machine, parts.pins
        return old("applier.applier", "Applier")(
            parts.machine, self.host, parts.pins, parts.clock, caps
        )

    def test_an_agents_enforcer_has_its_old_parts(self):
        self.start()
        self.cycles(4)
        enforcer, uuid = self.agent.enforcer, self.guest.domain.uuid
        self.assertEqual(([uuid], 300), (list(enforcer.pacer.resting()), enforcer.pacer.cooldown_s))
        self.assertIn("cooldown", enforcer.held(self.agent.sample)[uuid])
        self.assertTrue(enforcer.trend.knows(uuid))
        enforcer.upkeep.let_out(uuid, "guest", "a program says so")
        self.assertEqual(ALL_CPUS, self.tree.cpuset(self.guest))
        self.assertFalse(hasattr(enforcer, "no_such_part"))

    def test_an_applier_of_its_own_moves_a_guest_within_its_caps(self):
        applier = self.own_applier()
        applier.begin_cycle(self.agent.enforcer.applier.ground)
        (move,) = self.agent.plan.changes
        self.assertEqual([True, False], [applier.start(move, Trigger.PLAN) for _ in range(2)])
        self.assertEqual(NIC_CPUS, self.tree.cpuset(self.guest))
        applier.copy_until(self.host.clock.now() + 5, lambda uuid: False)
        self.assertEqual(["done"], [result.status for result in applier.take_results()])
        self.assertEqual({0: 128}, self.guest.resident_mib())

    def test_an_enforcer_that_is_built_from_the_old_parts_runs_an_agent(self):
        applier, clock, settings = self.own_applier(), self.host.clock, self.agent.settings
        switches = self.agent.enforcer.switches
        gate = old("service.gate", "Gate")(True, switches, lambda: False)
        arrivals = old("service.arrivals", "Arrivals")(clock, 0.8)
        boots = old("service.boots", "Boots")(
            self.machine, self.pins, gate, switches, arrivals, clock, settings, 0.5
        )
        self.host.on_start(boots.starting)
        self.agent.enforcer = old("service.enforcer", "Enforcer")(
            *(applier, self.pins.journal, gate, switches),
            old("service.upkeep", "Upkeep")(applier, self.pins, gate, switches),
            boots,
            old("service.trend", "Trend")(clock, 3, 0.8, 3600),
            old("service.watch", "Watch")(clock, 3, 120, 0.05, 0.1),
            old("service.pacing", "Pacer")(clock, 3, 300),
            *(clock, settings, True, self.results.append),
        )
        self.cycles(5)
        newcomer = self.boot(None, "newcomer", specs=IO_FLAVOR)
        self.assertEqual([{0: 128}] * 2, [each.resident_mib() for each in (self.guest, newcomer)])
