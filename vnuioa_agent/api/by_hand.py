"""What an operator asks for one guest: a move, or an end to whatever delays it."""

from collections.abc import Sequence
from typing import Any

from vnuioa_agent.decide import moves, outcomes, step
from vnuioa_agent.decide.account import Account
from vnuioa_agent.decide.draft import Change, decision_for, why_pages_stay
from vnuioa_agent.enforce.controller import Controller
from vnuioa_agent.model import fit
from vnuioa_agent.model.errors import BadInput, Refused, Unavailable
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.idlist import name_nodes
from vnuioa_agent.model.move import MoveResult, Trigger
from vnuioa_agent.model.naming import uuid_named
from vnuioa_agent.model.plan import Decision
from vnuioa_agent.model.record import Move
from vnuioa_agent.model.snapshot import Instance

_REASON = "the operator asked for it"


class ByHand:
    """Such a move passes the checks of any other, and joins the same queue. Any thread may ask."""

    def __init__(self, controller: Controller) -> None:
        self._controller, self._host = controller, controller.host
        self._results: dict[str, tuple[MoveResult, float]] = {}
        controller.listeners.append(self._note)

    def move(self, name: str, nodes: Sequence[int], dry_run: bool) -> dict[str, Any]:
        """Queue a move to some nodes, or else the plan's. Raise an Error that says why not."""
        account, decided = self._account(), self._controller.decided
        assert decided is not None
        instance = account.instances[uuid_named(name, account.instances.values())]
        planned = next(
            (d for d in decided.plan.decisions if d.instance.uuid == instance.uuid), None
        )
        if why := self._why_it_stays(account, instance, planned):
            raise Refused(f"it cannot be moved: {why}")
        assert planned is not None
        decision = self._chosen(account, instance, tuple(sorted(set(nodes))) or _advice(planned))
        room = moves.room_in(account, decided.plan)
        if obstacle := room.obstacle(decision.outcome):
            helpers = (d.instance.name for d in decided.plan.changes if _leaves(d, decision))
            first = "".join(f"; the plan first moves {other}" for other in list(helpers)[:1])
            raise Refused(f"it cannot be moved: {obstacle}{first}")
        if not dry_run:
            self._queue(account, instance, decision)
        measured = decision_for(account, instance, _REASON).before
        return {
            **decision.as_json(),
            **measured.as_json(),
            "to_copy_mib": round(decision.outcome.copied_mib),
        }

    def progress(self, uuid: str) -> dict[str, Any]:
        """Return how far a guest's move has come, and its score once that has been measured."""
        record, account = self._host.records.get(uuid, ""), self._account()
        if record.moves_by_hand or self._controller.copier.working_on == uuid:
            return {"status": None, "copied_mib": round(self._controller.copier.copied_mib(uuid))}
        self._controller.publish_results()
        if uuid not in self._results:
            return {"status": "interrupted", "detail": record.reason, "copied_mib": 0}
        (result, ended), latest = self._results[uuid], account.tracker.latest
        fields = {key: result.as_json()[key] for key in ("status", "detail", "copied_mib")}
        if latest.time > ended and uuid in latest.instances:
            score = decision_for(account, latest.instances[uuid], _REASON).before.score
            fields["measured_score"] = round(score, 4)
        return fields

    def resume(self, uuid: str) -> None:
        """End a guest's cooldown, and forget its earlier moves and waits."""
        host = self._host
        if record := host.records.all.get(uuid):
            host.records.update(uuid, record.name, outcomes.without_delays)
        host.repaid_at.pop(uuid, None)
        self._controller.copier.busy_until.pop(uuid, None)

    def _account(self) -> Account:
        if not (self._host.seen and self._controller.decided):
            raise Unavailable("the agent has no sample yet; try again in a minute")
        return self._host.account()

    def _why_it_stays(
        self, account: Account, instance: Instance, planned: Decision | None
    ) -> str | None:
        controller, uuid = self._controller, instance.uuid
        if lasting := why_pages_stay(account, instance):
            return lasting
        if not (planned and account.knows(uuid)):
            return "it has not been measured for long enough"
        if not account.sampled.nodes_trustworthy:
            return "the firmware's nodes overlap"
        if not controller.journal.writable():
            return "the journal cannot be written"
        return (
            controller.gate.why_halted(uuid, by_hand=True)
            or controller.gate.why_in_doubt()
            or controller.kept_out().get(uuid)
            or step.why_unmovable(account, instance)
        )

    def _chosen(self, account: Account, instance: Instance, nodes: Nodes) -> Decision:
        seen, snapshot = self._host.seen, account.sampled
        assert seen is not None
        if unknown := set(nodes) - snapshot.nodes.keys():
            raise BadInput(f"this host has no {name_nodes(unknown)}")
        seen.limits.cpus_for(seen.sample.domains[instance.uuid], nodes)
        memory_nodes = fit.memory_sets(snapshot.nodes, snapshot.latency, nodes)[0]
        decision = decision_for(account, account.at_home(instance), _REASON, nodes, memory_nodes)
        if not decision.outcome.memory_nodes:
            raise Refused(f"its memory is already on {name_nodes(memory_nodes)}")
        return decision

    def _queue(self, account: Account, instance: Instance, decision: Decision) -> None:
        nodes = decision.outcome.cpu_nodes, decision.outcome.memory_nodes
        move, before = Move(*nodes, Trigger.MANUAL, _REASON, account.now), account.record(instance)
        self._results.pop(instance.uuid, None)
        self._controller.apply(Change(before, moves.queued(account, instance, move), Trigger.LEASE))
        now = self._host.records.get(instance.uuid, instance.name)
        if now.move is not move and instance.uuid not in self._results:
            raise Refused("the agent has just changed this guest; try again")

    def _note(self, result: MoveResult) -> None:
        if result.trigger is Trigger.MANUAL:
            self._results[result.decision.instance.uuid] = result, self._host.now()


def _advice(planned: Decision) -> Nodes:
    if not planned.outcome.memory_nodes:
        raise Refused(f"the plan has no copy for it ({planned.reason}); choose a node with --to")
    return planned.outcome.cpu_nodes


def _leaves(other: Decision, decision: Decision) -> bool:
    return any(other.outcome.added_mib.get(n, 0) < 0 for n in decision.outcome.memory_nodes)
