"""Policy `affinity`: the best host score that the five rules in docs/policies.md allow."""

from vnuioa_agent.model.plan import History, Plan
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Snapshot
from vnuioa_agent.policies.affinity import reasons, search
from vnuioa_agent.policies.affinity.draft import Draft
from vnuioa_agent.policies.guest import guests_of


def plan(snapshot: Snapshot, history: History, settings: Settings) -> Plan:
    """Plan the whole host at once."""
    draft = Draft(snapshot, guests_of(snapshot, history, settings), settings)
    search.settle(draft)
    return Plan.of(
        snapshot,
        (
            guest.decide(draft.chosen[guest], reasons.explain(draft, guest))
            for guest in draft.chosen
        ),
    )
