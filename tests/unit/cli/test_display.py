"""What an operator is shown of a decision."""

import unittest

from tests.hosts import guest, host
from tests.unit.decide.accounts import NOW, account, record
from tests.unit.decide.plans import two_nodes
from vnuioa_agent.api.display import guest_states, measured_plan, node_states
from vnuioa_agent.decide.step import decide
from vnuioa_agent.model.affinity import Locality
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.plan import Action
from vnuioa_agent.model.record import Lease, Move, State
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Kind
from vnuioa_agent.policies import POLICIES


def leased(nodes=(0,), threads=4):
    lease = Lease(nodes, threads, Trigger.LEASE, NOW)
    return {"guest": record(state=State.LEASED, lease=lease, reason="stays beside its NIC")}


class PlanTest(unittest.TestCase):
    def shown(self, instance, cores=None, min_gain=0.05, **given):
        settings = Settings(payback_s=600, alpha=1, min_gain=min_gain)
        known = account(two_nodes(instance, cores=cores or {}), settings=settings, **given)
        (decision,) = measured_plan(decide(known)).decisions
        return decision

    def test_a_lease_that_brings_a_guest_to_its_memory_is_shown_as_a_move_with_no_copy(self):
        strayed = guest(on=1, memory_on=0)
        shown = self.shown(strayed)
        self.assertEqual((strayed, "stays beside its memory"), (shown.instance, shown.reason))
        after = shown.outcome
        self.assertEqual(
            (Action.MOVE, (0,), ()), (after.action, after.cpu_nodes, after.memory_nodes)
        )
        self.assertEqual((0.5, 1), (shown.before.score, after.locality.score))

    def test_an_io_guest_is_scored_by_its_nic_as_it_runs(self):
        shown = self.shown(guest(on=1, memory_on=0, io=True))
        self.assertEqual(Locality(0.5, 0.5, 1, 0.75), shown.before)

    def test_a_lease_that_gains_less_than_the_minimum_is_not_shown(self):
        half_away = guest(io=True, run_share={0: 0.5, 1: 0.5})
        self.assertIs(Action.MOVE, self.shown(half_away, min_gain=0.25).outcome.action)
        shown = self.shown(half_away, min_gain=0.26)
        self.assertEqual((Action.STAY, "well placed"), (shown.outcome.action, shown.reason))
        self.assertEqual(0.75, shown.outcome.locality.a_m)

    def test_a_strayed_guest_with_no_lease_is_told_what_would_help(self):
        shown = self.shown(guest(on=1, memory_on=0), cores={0: 1})
        self.assertEqual((Action.STAY, 0.5), (shown.outcome.action, shown.outcome.locality.score))
        self.assertEqual(
            "its threads stray from its memory, which only a lease would mend", shown.reason
        )

    def test_one_that_is_being_moved_keeps_the_plans_reason(self):
        queued = record(state=State.COPYING, move=Move((0,), (0,), Trigger.PLAN, "", NOW))
        shown = self.shown(guest(on=1), records=[queued])
        self.assertEqual("its memory is being copied", shown.reason)

    def test_the_papers_plan_is_shown_as_it_is(self):
        decided = decide(account(two_nodes(guest(memory_on=1)), policy=POLICIES["paper"]))
        self.assertIs(decided.plan, measured_plan(decided))


class GuestTest(unittest.TestCase):
    def state(self, instance, records=None, waited_s=None):
        decided = decide(account(host(instance)))
        return guest_states(decided, records or {}, waited_s or {})["guest"]

    def test_a_leased_guest_shows_its_lease_and_how_long_it_has_waited_under_it(self):
        expected = {
            "home": [0],
            "scattered": False,
            "state": "leased",
            "lease": [0],
            "lease_reason": "stays beside its NIC",
            "cache_lease": [],
            "cache_refusal": None,
            "leased_wait_s": 1.235,
            "remote_share": 0,
        }
        self.assertEqual(expected, self.state(guest(io=True), leased(), {"guest": 1.23456}))

    def test_a_free_guest_shows_why_it_has_none(self):
        expected = {
            "home": [2],
            "scattered": False,
            "state": "free",
            "lease": [],
            "lease_reason": "it is idle",
            "cache_lease": [],
            "cache_refusal": None,
            "leased_wait_s": 0,
            "remote_share": 1,
        }
        self.assertEqual(expected, self.state(guest(on=2, demand=0)))

    def test_a_lease_that_it_would_have_is_explained_by_what_stopped_it(self):
        halted = decide(account(host(guest())), halted="the agent is observing")
        self.assertEqual(
            "the agent is observing", guest_states(halted, {}, {})["guest"]["lease_reason"]
        )
        gave_way = {"guest": record(reason="its CPUs were full")}
        self.assertEqual("its CPUs were full", self.state(guest(), gave_way)["lease_reason"])

    def test_a_narrow_guest_whose_memory_is_on_several_nodes_is_scattered(self):
        for vcpus, scattered in (1, True), (17, False):
            spread = guest(vcpus=vcpus, resident_mib={0: 9, 2: 9, 3: 9})
            self.assertEqual(scattered, self.state(spread)["scattered"])

    def test_the_remote_share_is_of_run_time_and_memory_away_from_the_busiest_devices(self):
        for fields, share in (
            ({"nic": None}, None),
            ({"on": 1, "memory_on": 0}, 0.5),
            ({"resident_mib": {0: 2000, 1: 1000}}, 0.1667),
            ({"resident_mib": {}}, 0),
            ({"on": 1, "device_share": {0: 0.5, 1: 0.25, 2: 0.25}}, 0),
            ({"on": 1, "device_share": {0: 0.7, 1: 0.3}}, 1),
        ):
            self.assertEqual(share, self.state(guest(**fields))["remote_share"], fields)


class NodeTest(unittest.TestCase):
    def states(self, snapshot, records):
        return node_states(decide(account(snapshot)), records)

    def test_the_budget_is_the_cores_less_bound_guests_and_a_wide_lease_takes_of_each(self):
        bound = guest(
            "bound", kind=Kind.NOVA_NUMA, vcpus=24, demand=24, bound_vcpus={0: 4 / 3, 1: 20}
        )
        states = self.states(two_nodes(bound, cores={0: 8}), leased((0, 1)))
        figures = [(state["lease_budget"], state["leased_threads"]) for state in states.values()]
        self.assertEqual([(6.67, 2), (0, 2)], figures)

    def test_a_node_shows_what_its_bound_guests_lack_and_why(self):
        states = self.states(two_nodes(shortfall_mib={1: 512}), {})
        lacks = [(s["bound_shortfall_mib"], s["bound_shortfall_cause"]) for s in states.values()]
        self.assertEqual([(0, None), (512, "no more floating guests have memory there")], lacks)
