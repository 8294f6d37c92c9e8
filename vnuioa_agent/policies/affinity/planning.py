"""One round of planning: from the search to a draft."""

from collections.abc import Sequence

from vnuioa_agent.model.room import EPSILON, Room
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Snapshot
from vnuioa_agent.policies import ordering
from vnuioa_agent.policies.affinity.draft import PlanDraft
from vnuioa_agent.policies.affinity.problem import Problem
from vnuioa_agent.policies.affinity.search import Limits, search
from vnuioa_agent.policies.guest import Guest

# The agent plans again and again, within its share of a core.
_LIVE = Limits(work=40_000, patience=3_000, sweeps=100)
# How often a search is made again, and a result planned again. Very large hosts get neither.
_REPEATS, _MAX_GUESTS_TO_REPEAT = 7, 1000


def repeats_for(guests: int) -> int:
    """Return how often a step may be repeated on a host with so many guests."""
    return _REPEATS if guests <= _MAX_GUESTS_TO_REPEAT else 0


def settle(
    snapshot: Snapshot, guests: Sequence[Guest], settings: Settings
) -> tuple[PlanDraft, Problem]:
    """Return a plan that the agent can carry out, and the choices that the guests had."""
    draft, problem = plan_once(snapshot, guests, settings, _LIVE)
    copies = (outcome for outcome in draft.chosen.values() if outcome.memory_nodes)
    if ordering.can_be_made(copies, Room.of(snapshot, settings)):
        return draft, problem
    return plan_once(snapshot, guests, settings, _LIVE, reuse_memory=False)


def plan_once(
    snapshot: Snapshot,
    guests: Sequence[Guest],
    settings: Settings,
    limits: Limits,
    reuse_memory: bool = True,
) -> tuple[PlanDraft, Problem]:
    """Plan once. A guest confined to a node that ends overloaded would only be released again."""
    problem = Problem(snapshot, guests, settings, reuse_memory)
    closed: set[int] = set()
    for retries_left in range(repeats_for(len(guests)), -1, -1):
        if not retries_left:
            closed.update(problem.overloaded)
        taken = search(problem, closed, limits).taken
        moves = {g: c for g, c in zip(problem.guests, taken, strict=True) if c.cpu_nodes}
        draft = PlanDraft(snapshot, guests, settings)
        for guest, choice in moves.items():
            draft.choose(guest, guest.moved(choice.cpu_nodes, choice.memory_nodes))
        draft.release_where_overloaded()
        draft.prune()
        crowded = {n for n, load in draft.room.load.items() if load > settings.overload + EPSILON}
        if all(crowded.isdisjoint(choice.cpu_nodes) for choice in moves.values()):
            break
        closed |= crowded
    return draft, problem
