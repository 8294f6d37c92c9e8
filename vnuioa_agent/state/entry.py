"""One action as the journal records it."""

import dataclasses

from vnuioa_agent.model.backports import Self
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.move import Status, Trigger
from vnuioa_agent.model.plan import Action, Decision


@dataclasses.dataclass(frozen=True)
class Entry:
    """`earlier_nodes` is where the guest was confined, if it was. An open entry has no status."""

    uuid: str
    name: str
    trigger: Trigger
    action: Action
    reason: str
    cpu_nodes: Nodes = ()
    memory_nodes: Nodes = ()
    earlier_nodes: Nodes = ()
    to_copy_mib: float = 0.0
    score_before: float | None = None
    score_after: float | None = None
    epoch_s: float = 0.0
    status: Status | None = None
    detail: str = ""
    copied_mib: float = 0.0
    duration_s: float = 0.0
    display_name: str = ""

    @classmethod
    def of(cls, decision: Decision, trigger: Trigger) -> Self:
        """Describe a decision that is about to be carried out.

        A lease at home has no scores, as it is for where its guest would go, and not where it is.
        """
        instance, outcome, scored = (
            decision.instance,
            decision.outcome,
            trigger is not Trigger.LEASE,
        )
        return cls(
            uuid=instance.uuid,
            name=instance.name,
            display_name=instance.display_name,
            trigger=trigger,
            action=outcome.action,
            reason=decision.reason,
            cpu_nodes=outcome.cpu_nodes,
            memory_nodes=outcome.memory_nodes,
            earlier_nodes=instance.confined_to,
            to_copy_mib=outcome.copied_mib,
            score_before=decision.before.score if scored else None,
            score_after=outcome.locality.score if scored else None,
        )
