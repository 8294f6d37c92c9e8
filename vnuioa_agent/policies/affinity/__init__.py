"""Policy `affinity`: the best host score that the five rules in docs/design/policies.md allow.

Each guest takes one placement, and the placements must fit each node's CPUs and memory. That is a
multiple-choice multidimensional knapsack problem. `problem` states it from the `placements` and
the `rules`, and `search` solves it by local search with adaptive penalties. `planning` turns the
solution into a `draft` of the plan, which `reasons` explains.
"""

import dataclasses

from vnuioa_agent.model.plan import Decision, History, Plan
from vnuioa_agent.model.room import EPSILON, Room
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Snapshot, mean_load
from vnuioa_agent.policies.affinity import lasting, planning
from vnuioa_agent.policies.affinity.reasons import Reasons
from vnuioa_agent.policies.guest import Guest, guests_of

# How far above the host's mean a trade may leave a node. The kernel would even out much more.
_ABOVE_MEAN = 0.07
# No two guests have the very same demand, so with a limit of 100% a saturated host could not trade.
_HIGHEST = 1.02


def plan(snapshot: Snapshot, history: History, settings: Settings) -> Plan:
    """Plan the whole host at once."""
    guests, usual = guests_of(snapshot, history, settings), Room.of(snapshot, settings).max_load
    if limit := _trade_limit(snapshot, settings):
        overload = max(limit, settings.overload)
        settings = dataclasses.replace(settings, fill_limit=limit, overload=overload)
    draft, problem = (planning if settings.live else lasting).settle(snapshot, guests, settings)
    reasons = Reasons(draft, problem)

    def decide(guest: Guest) -> Decision:
        decision = guest.decide(outcome := draft.chosen[guest], reasons.of(guest))
        entered = (n for n, added in outcome.added_load.items() if added > EPSILON)
        if (
            limit
            and outcome.memory_nodes
            and any(draft.room.load[n] > usual[n] + EPSILON for n in entered)
        ):
            reason = f"{decision.reason}, in a trade on a full host"
            return dataclasses.replace(decision, reason=reason, trade=True)
        return decision

    return Plan.of(snapshot, map(decide, guests), limit)


def _trade_limit(snapshot: Snapshot, settings: Settings) -> float | None:
    """Return the load up to which moves may fill a node on a host that is too full for rule 2.

    That rule keeps headroom for bursts, which such a host does not have anywhere.
    """
    load = mean_load(snapshot.nodes.values())
    if not (settings.trade and settings.live) or load <= settings.fill_limit + EPSILON:
        return None
    # A host that is not overloaded gets no node that is.
    return min(load + _ABOVE_MEAN, settings.overload if load <= settings.overload else _HIGHEST)
