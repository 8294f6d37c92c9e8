"""Policy `affinity`: the best host score that the five rules in docs/design/policies.md allow.

Each guest takes one placement, and the placements must fit each node's CPUs and memory. That is a
multiple-choice multidimensional knapsack problem. `problem` states it from the `placements` and
the `rules`, and `search` solves it by local search with adaptive penalties. `planning` turns the
solution into a `draft` of the plan, which `reasons` explains. On a full host, `trading` plans
once more with a higher load limit.
"""

from vnuioa_agent.model.plan import History, Plan
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Snapshot
from vnuioa_agent.policies.affinity import lasting, planning, rules, trading
from vnuioa_agent.policies.affinity.reasons import Reasons
from vnuioa_agent.policies.guest import guests_of


def plan(snapshot: Snapshot, history: History, settings: Settings) -> Plan:
    """Plan the whole host at once."""
    guests = guests_of(snapshot, history, settings)
    settle = planning.settle if rules.is_live(settings) else lasting.settle
    draft, problem = settle(snapshot, guests, settings)
    reasons = Reasons(draft, problem)
    limit = trading.limit(snapshot, settings)
    trades = trading.trades(draft, limit) if limit else {}
    decisions = (trades.get(g) or g.decide(draft.chosen[g], reasons.of(g)) for g in guests)
    return Plan.of(snapshot, decisions, limit)
