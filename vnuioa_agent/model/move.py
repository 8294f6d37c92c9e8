"""Why a move was made, and how it ended."""

import dataclasses
from typing import Any

from vnuioa_agent.model.backports import StrEnum
from vnuioa_agent.model.idlist import name_nodes
from vnuioa_agent.model.plan import Action, Decision

# The kernel does a whole call before it returns, so a batch bounds how long a stop must wait.
BATCH_MIB = 8


class Trigger(StrEnum):
    """What asked for a change. docs/reference/notifications.md describes each one."""

    PLAN = "plan"
    BOOT = "boot"
    UNDO = "undo"
    STARVED = "starved"
    RECOVERY = "recovery"
    UPKEEP = "upkeep"
    LEASE = "lease"
    SHORTFALL = "shortfall"
    MANUAL = "manual"


class Status(StrEnum):
    """docs/reference/notifications.md says what each one leaves behind."""

    DONE = "done"
    PARTIAL = "partial"
    REVERTED = "reverted"
    SKIPPED = "skipped"
    FAILED = "failed"
    INTERRUPTED = "interrupted"


@dataclasses.dataclass(frozen=True)
class MoveResult:
    """A decision and what came of it. `detail` says what went wrong, if anything did."""

    decision: Decision
    status: Status
    duration_s: float = 0.0
    copied_mib: float = 0.0
    detail: str = ""
    trigger: Trigger = Trigger.PLAN

    def as_json(self) -> dict[str, Any]:
        """Return the decision's fields and the result's together."""
        return {
            **self.decision.as_json(),
            "trigger": self.trigger.value,
            "status": self.status.value,
            "detail": self.detail,
            "copied_mib": round(self.copied_mib, 1),
            "duration_s": round(self.duration_s, 3),
        }

    def __str__(self) -> str:
        decision, outcome = self.decision, self.decision.outcome
        release = outcome.action is Action.RELEASE
        what = "release" if release else f"move to {name_nodes(outcome.cpu_nodes)}"
        if self.trigger is Trigger.BOOT:
            what = f"placing on {name_nodes(outcome.cpu_nodes)}"
        elif self.trigger is Trigger.LEASE and not release:
            what = f"lease on {name_nodes(outcome.cpu_nodes)}"
        copied = f", {self.copied_mib:.0f} MiB copied" if self.copied_mib else ""
        detail = f" ({self.detail})" if self.detail else ""
        return f"{what} {self.status}{detail}{copied}: {decision.reason}"
