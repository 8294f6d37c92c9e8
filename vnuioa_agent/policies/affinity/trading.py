"""Trades: how guests change placements on a host that is too full for rule 2 to allow any move.

Rule 2 keeps headroom for bursts, which such a host does not have anywhere. After a trade, the
kernel's NUMA balancing keeps each guest with its memory, while no other node has CPUs to spare.
"""

import dataclasses
import math

from vnuioa_agent.model.plan import Decision
from vnuioa_agent.model.room import EPSILON
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Snapshot, mean_load
from vnuioa_agent.policies.affinity import planning, rules
from vnuioa_agent.policies.affinity.draft import PlanDraft
from vnuioa_agent.policies.affinity.reasons import Reasons
from vnuioa_agent.policies.guest import Guest

# How far above the host's mean a trade may leave a node. The kernel would even out much more.
ABOVE_MEAN = 0.07
# No two guests have the very same demand, so with a limit of 100% a saturated host could not trade.
HIGHEST_LOAD = 1.02


def limit(snapshot: Snapshot, settings: Settings) -> float | None:
    """Return the load up to which a trade may fill a node, or None if the host does not trade."""
    if not (settings.trade and rules.is_live(settings) and snapshot.numa_balancing):
        return None
    load = mean_load(snapshot.nodes.values())
    if load <= settings.fill_limit + EPSILON:
        return None
    # Overloading a node of a host that is not overloaded would only set rule 1 to work.
    highest = settings.overload if load <= settings.overload + EPSILON else HIGHEST_LOAD
    return min(load + ABOVE_MEAN, highest)


def trades(first: PlanDraft, load_limit: float) -> dict[Guest, Decision]:
    """Return the trades that are worth making once a draft has been carried out."""
    after, earlier = planning.result(first)
    changed = first.changes()
    # It is by its memory that the kernel keeps a traded guest in its new place.
    free = {g: was for g, was in earlier.items() if was not in changed and not was.pages_fixed}
    settings = dataclasses.replace(first.settings, fill_limit=load_limit, overload=math.inf)
    draft, problem = planning.settle(after, list(free), settings)
    reasons = Reasons(draft, problem)
    return {
        free[guest]: dataclasses.replace(
            free[guest].decide(outcome, f"{reasons.of(guest)}, in a trade on a full host"),
            trade=True,
        )
        for guest, outcome in draft.changes().items()
    }
