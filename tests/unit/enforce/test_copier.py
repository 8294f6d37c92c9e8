"""The queue of copies, on moves that are put there by hand."""

import dataclasses
from unittest import mock

from tests.unit.simulated import PINNED, SLOW_COPY, SimulatedTestCase
from vnuioa_agent.model.errors import Busy, Refused, Unavailable
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.record import HomeClaim, Move, State
from vnuioa_agent.model.snapshot import Kind
from vnuioa_agent.state.journal import Journal


class CopierTestCase(SimulatedTestCase):
    """Three quiet guests are on node 2. A batch of 8 MiB takes 2 s."""

    def setUp(self):
        super().setUp()
        sizes = {"a": 32, "b": 16, "c": 24}
        self.a, self.b, self.c = (self.boot(2, n, 0.5, mib=mib) for n, mib in sizes.items())
        self.start(conf=SLOW_COPY)
        self.cycles(4)
        self.answer()
        self.controller, self.copier = self.agent.controller, self.agent.controller.copier
        self.began = self.controller.host.now()

    def queue(self, guest, trigger=Trigger.PLAN, after_s=0, **fields):
        move = Move((0,), (0,), trigger, "it pays", self.began + after_s, **fields)
        before = self.record(guest)
        self.controller.leases.replace(before, before.but(move=move).released("it is queued"))

    def copy(self, seconds=100):
        self.controller.copy_until(self.host.clock.now() + seconds)

    def ended(self):
        return [(r.decision.instance.name, r.status, r.detail) for r in self.results]

    def entry(self, *fields):
        last = self.document("history")["moves"][-1]
        return tuple(last[field] for field in fields)


class OrderTest(CopierTestCase):
    def test_the_most_urgent_goes_first_and_of_unpaced_rescues_the_smallest(self):
        self.queue(self.a, Trigger.SHORTFALL, unpaced=True)
        self.queue(self.b, urgency=1)
        self.queue(self.c, Trigger.SHORTFALL, unpaced=True)
        self.copy()
        self.assertEqual([("c", "done"), ("a", "done"), ("b", "done")], self.outcomes())

    def test_a_copy_is_interrupted_only_by_a_far_more_urgent_move_or_a_rescue(self):
        for first, second, interrupted in (
            ({"urgency": 1}, {"urgency": 2}, False),
            ({"urgency": 1}, {"urgency": 2.1}, True),
            ({"trigger": Trigger.UNDO}, {"trigger": Trigger.SHORTFALL}, True),
            ({"trigger": Trigger.SHORTFALL}, {"trigger": Trigger.SHORTFALL}, False),
        ):
            self.doCleanups()
            self.setUp()
            self.queue(self.a, **first)
            self.copy(1)
            self.queue(self.b, after_s=1, **second)
            self.copy()
            a, b = ("a", "done", ""), ("b", "done", "")
            cut = "a", "interrupted", "another move is more urgent"
            self.assertEqual([cut, b, a] if interrupted else [a, b], self.ended(), (first, second))

    def test_a_guest_that_no_sample_shows_holds_up_no_other(self):
        new = self.boot(2, "new")
        self.queue(new, urgency=9)
        self.queue(self.a, urgency=1)
        self.copy()
        self.assertEqual([("a", "done")], self.outcomes())

    def test_nor_does_a_planned_move_that_may_not_be_made_hold_up_one_by_hand(self):
        self.controller.gate.switch(False)
        self.queue(self.a, Trigger.SHORTFALL)
        self.queue(self.b, Trigger.MANUAL)
        self.copy(0)
        self.assertEqual("b", self.host.idle_domain(self.copier.working_on).name)

    def test_none_begins_while_the_journal_cannot_be_written(self):
        self.queue(self.a)
        with mock.patch.object(Journal, "writable", return_value=False):
            self.copy()
            why = self.controller.act().held[self.b.domain.uuid]
            self.assertFalse(self.controller.enforcing())
        self.assertEqual(([], "the journal cannot be written"), (self.results, why))


class ResultTest(CopierTestCase):
    def test_it_tells_of_the_move_as_it_was_planned(self):
        self.a.vcpu_on = [0, 1]
        self.queue(self.a, trade=True, paper={"a_m": 1})
        self.copy()
        (result,) = self.results
        decision = result.decision
        self.assertEqual(
            ("it pays", True, {"a_m": 1}, {2: 1}, 8, 32, None),
            (
                *(decision.reason, decision.trade, decision.paper, decision.instance.run_share),
                *(result.duration_s, result.copied_mib, self.copier.working_on),
            ),
        )

    def test_its_progress_is_known_while_it_runs(self):
        self.queue(self.a)
        self.copy(3)
        self.assertEqual([16, 0], [self.copier.copied_mib(g.domain.uuid) for g in (self.a, self.b)])

    def test_a_move_that_cannot_begin_has_copied_nothing_and_counts_unless_libvirt_was_why(self):
        for error, status, counted in (
            (Unavailable("down"), "interrupted", 0),
            (Busy("migrating"), "interrupted", 0),
            (Refused("it is gone"), "skipped", 1),
        ):
            self.queue(self.a, Trigger.UNDO)
            with mock.patch.object(self.host, "idle_domain", side_effect=error):
                self.copy()
            last = self.results[-1]
            self.assertEqual(
                (status, str(error), 0, 0, "undo", counted, None),
                (
                    *(last.status, last.detail, last.duration_s, last.copied_mib, last.trigger),
                    *(len(self.record(self.a).moved_at), self.copier.working_on),
                ),
            )

    def test_plans_pass_over_a_guest_that_libvirt_was_busy_with_for_half_the_smoothing(self):
        self.queue(self.a)
        with mock.patch.object(self.host, "idle_domain", side_effect=Busy("migrating")):
            self.copy()
        for after_s, held in ((14.5, {self.a.domain.uuid: "libvirt is busy with it"}), (0.5, {})):
            self.host.clock.sleep(after_s)
            self.assertEqual(held, self.controller.kept_out())

    def test_a_guest_that_has_become_another_kind_is_not_copied(self):
        self.queue(self.a)
        self.a.domain = dataclasses.replace(self.a.domain, kind=Kind.PASSTHROUGH)
        self.copy()
        self.assertEqual([("a", "skipped", "it is now a passthrough guest")], self.ended())

    def test_libvirt_is_asked_each_second_and_a_stop_meanwhile_comes_before_the_batch(self):
        self.queue(self.a)
        self.copy(1)

        def slow(uuid):
            self.command("pause")
            return self.a.domain

        with mock.patch.object(self.host, "idle_domain", slow):
            self.copy()
        self.assertEqual([("a", "interrupted", "the agent is paused")], self.ended())
        self.assertEqual((8, "the agent is paused"), self.entry("copied_mib", "detail"))

    def test_a_stop_keeps_the_move_for_the_next_agent(self):
        self.queue(self.a)
        self.copy(1)
        self.agent.stop()
        record = self.record(self.a)
        self.assertEqual([("a", "interrupted", "the agent is stopping")], self.ended())
        self.assertEqual((State.QUEUED, "the agent is stopping"), (record.state, record.reason))

    def test_a_failed_move_calls_off_only_those_that_were_planned_along_with_it(self):
        for guest, urgency, turn in ((self.a, 2, 1), (self.b, 2, 2), (self.c, 1, 3)):
            self.queue(guest, urgency=urgency, turn=turn)
        move = self.host.move
        self.host.move = lambda pid, *args: pid == self.a.pid or move(pid, *args)
        self.copy()
        self.assertEqual([("a", "reverted"), ("c", "done")], self.outcomes())
        self.assertEqual("no room was made for it", self.record(self.b).reason)

    def test_rescues_do_not_depend_on_each_other(self):
        for guest in (self.a, self.b):
            self.queue(guest, Trigger.SHORTFALL)
        move = self.host.move
        self.host.move = lambda pid, *args: pid == self.a.pid or move(pid, *args)
        self.copy()
        self.assertEqual([("a", "reverted"), ("b", "done")], self.outcomes())


class MemoryTest(CopierTestCase):
    """Of a node's 4,096 MiB, 204.8 are kept free."""

    def begins_with(self, free_mib):
        self.tree.write_memory(0, 4096, free_mib)
        self.queue(self.a, urgency=2)
        self.copy(0)
        if began := self.record(self.a).state is State.COPYING:
            self.controller.leases.replace(was := self.record(self.a), was.without_move("off"))
        return began

    def test_a_move_needs_its_memory_beyond_what_is_kept_free(self):
        self.assertEqual([False, True], list(map(self.begins_with, (236, 237))))

    def test_and_beyond_what_bound_and_booting_guests_have_yet_to_touch(self):
        self.boot(0, "bound", 0, mib=2, xml=PINNED.format(0))
        seen = self.controller.host.seen
        sample = dataclasses.replace(seen.sample, promised_mib={0: 100})
        self.controller.host.seen = dataclasses.replace(seen, sample=sample)
        claim = HomeClaim((0,), self.began + 99)
        for guest in (self.b, self.c):
            self.controller.host.records.update(guest.domain.uuid, "", lambda r: r.but(claim=claim))
        self.assertEqual([False, True], list(map(self.begins_with, (376, 377))))

    def test_but_not_what_later_moves_will_take(self):
        self.queue(self.b, urgency=1)
        self.assertTrue(self.begins_with(237))
