"""How the changes of one deciding step add up."""

import unittest

from tests.hosts import guest, host
from tests.unit.decide.accounts import NOW, account, record
from tests.unit.decide.plans import move, two_nodes
from vnuioa_agent.decide.draft import Change, Draft, decision_for, why_pages_stay
from vnuioa_agent.model.affinity import Locality
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.plan import Action
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Kind


class DraftTest(unittest.TestCase):
    def setUp(self):
        self.old, self.new = record(reason="old"), record(reason="new")
        self.known = account(host(guest()), records=[self.old, record("b")], promised_mib={1: 512})
        self.draft = Draft(self.known, {})

    def test_a_record_that_stays_the_same_is_no_change(self):
        self.draft.change(self.old, Trigger.PLAN)
        self.draft.change(record("unknown"))
        self.assertEqual({}, self.draft.changes)
        self.assertIs(self.known, self.draft.settle())

    def test_a_change_is_put_down_to_leases_unless_it_says_otherwise(self):
        self.draft.change(self.new)
        self.assertEqual({"guest": Change(self.old, self.new, Trigger.LEASE)}, self.draft.changes)

    def test_several_changes_become_one_that_keeps_the_last_trigger_given(self):
        decision, last = move(self.known), record(reason="last")
        self.draft.change(self.new, Trigger.UNDO)
        self.draft.settle()
        self.draft.change(last, decision=decision)
        self.assertEqual(
            Change(self.old, last, Trigger.UNDO, decision), self.draft.changes["guest"]
        )

    def test_the_account_shows_a_change_once_settled_and_keeps_all_else(self):
        self.draft.change(self.new)
        self.assertEqual(self.old, self.draft.account.records["guest"])
        after = self.draft.settle()
        self.assertEqual({"guest": self.new, "b": record("b")}, after.records)
        self.assertEqual((NOW, {1: 512}), (after.now, after.promised_mib))
        self.assertEqual((self.known.tracker, self.known.options), (after.tracker, after.options))
        self.assertIs(after, self.draft.settle())


class PagesTest(unittest.TestCase):
    def test_only_a_floating_guests_pages_move(self):
        known = account(host(guest()))
        self.assertIsNone(why_pages_stay(known, guest()))
        why = why_pages_stay(known, guest(kind=Kind.PASSTHROUGH))
        self.assertEqual("its memory cannot move while it runs", why)

    def test_none_move_beside_a_realtime_guest_unless_the_operator_allows_it(self):
        snapshot = host(guest(), guest("rt", kind=Kind.NOVA_NUMA, realtime=True))
        why = why_pages_stay(account(snapshot), guest())
        self.assertEqual("no pages move on a host with realtime guests", why)
        allowed = account(snapshot, settings=Settings(move_pages_beside_realtime=True))
        self.assertIsNone(why_pages_stay(allowed, guest()))


class DecisionTest(unittest.TestCase):
    def describe(self, instance, *nodes):
        known = account(two_nodes(instance), settings=Settings(alpha=1))
        return decision_for(known, instance, "why", *nodes)

    def test_a_move_scores_an_io_guest_by_its_nic(self):
        far = guest(on=1, io=True)
        decision = self.describe(far, (0,), (0,))
        self.assertEqual((far, "why"), (decision.instance, decision.reason))
        self.assertIs(True, decision.io_intensive)
        self.assertEqual(Locality(1, 0.5, 0.5, 0.5), decision.before)
        after = decision.outcome
        self.assertEqual(
            (Action.MOVE, (0,), (0,)), (after.action, after.cpu_nodes, after.memory_nodes)
        )
        self.assertEqual((1, 4096), (after.locality.score, after.copied_mib))

    def test_given_no_nodes_it_is_a_release_to_all_of_them(self):
        after = self.describe(guest(on=1)).outcome
        self.assertEqual((Action.RELEASE, (0, 1)), (after.action, after.cpu_nodes))
        self.assertEqual((0.75, 0), (after.locality.score, after.copied_mib))
