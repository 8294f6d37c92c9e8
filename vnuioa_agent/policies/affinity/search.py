"""Solving the knapsack problem: relieve the overloaded nodes, and then find the most worth.

A greedy pass cannot make room for a guest. So the search lets guests overdraw resources for a
penalty, and raises the penalties until none does. That drives out first the guests that lose least
by leaving, which finds swaps and chains of moves without looking for them. Each time that all fits,
the penalties are cut and it starts again. The method is known as strategic oscillation.
"""

import dataclasses
import math
import operator
from collections.abc import Collection, Mapping

from vnuioa_agent.model.affinity import ByNode
from vnuioa_agent.model.room import EPSILON
from vnuioa_agent.policies.affinity.assignment import NOISE, Assignment, fits, use_of
from vnuioa_agent.policies.affinity.problem import Problem

# Penalties are in worth for each CPU overdrawn, so at 1 no gain in score can pay one.
_LEAST_PENALTY, _RISE, _CUT = 0.02, 1.5, 0.3
# Where no guest can gain by moving alone, moving several must add this much to their mean score.
# Below it, each search of a settled host would find some new, tiny gain.
_LEAST_HOST_GAIN = 0.0003


@dataclasses.dataclass(frozen=True)
class Limits:
    """Bounds on a search. They are counts, never times, so one snapshot always gives one plan.

    `work` is in choices looked at, and `patience` is the work since the last improvement. `sweeps`
    are passes over the guests, which is what bounds a host that has only a few.
    """

    work: int
    patience: int
    sweeps: int


def search(problem: Problem, closed: Collection[int], limits: Limits) -> Assignment:
    """Return the best assignment found within the limits, with no move to a `closed` node."""
    assignment = _relieved(problem, closed, limits)
    fill(assignment)
    greedy, greedy_worth = list(assignment.taken), assignment.worth()
    oscillate(assignment, limits)
    fill(assignment)
    calm = not any(choice.cpu_nodes for choice in greedy)
    if calm and assignment.worth() - greedy_worth < _LEAST_HOST_GAIN * problem.demand:
        assignment.restore(greedy)
    return assignment


def fill(assignment: Assignment) -> None:
    """Greedily give guests the better choices that there is room for, largest gain first."""
    taken, before = assignment.taken, None
    while taken != before:
        before = list(taken)
        gains = [best.worth - taken[g].worth for g, (best, *_) in enumerate(assignment.choices)]
        for guest in sorted(range(len(taken)), key=gains.__getitem__, reverse=True):
            spare = assignment.spare_without(guest)
            for choice in assignment.choices[guest]:
                if choice.worth > taken[guest].worth + NOISE and fits(choice.uses, spare):
                    assignment.take(guest, choice)


def oscillate(assignment: Assignment, limits: Limits) -> bool:
    """Go to the best state found that overdraws nothing, and return whether any was found."""
    best = list(assignment.taken)
    most = -math.inf if assignment.overdrawn() else assignment.worth()
    ideal = sum(choices[0].worth for choices in assignment.choices)
    penalties, order = [_LEAST_PENALTY] * len(assignment.spare), list(range(len(best)))
    end, improved_at = assignment.work + limits.work, assignment.work
    for _ in range(limits.sweeps):
        if assignment.work > end or most >= ideal - NOISE:
            break
        per_unit = list(map(operator.mul, penalties, assignment.cpus_per_unit))
        for guest in order:
            if (choice := assignment.best_choice(guest, per_unit)) is not assignment.taken[guest]:
                assignment.take(guest, choice)
        if overdrawn := assignment.overdrawn():
            for resource in overdrawn:
                penalties[resource] *= _RISE
            continue
        penalties = [max(_LEAST_PENALTY, min(penalty, 1) * _CUT) for penalty in penalties]
        # A riffle shuffle, so that other guests get to choose first.
        order = order[1::2] + order[::2][::-1]
        if assignment.worth() > most + NOISE:
            best, most, improved_at = list(assignment.taken), assignment.worth(), assignment.work
        elif assignment.work > improved_at + limits.patience:
            break
    assignment.restore(best)
    return most > -math.inf


def relieve(assignment: Assignment, resource: int, excess: float) -> float:
    """Lower a resource's limit by up to `excess`, and return how far it fell.

    Guests leave for the room that there is, first those that lose least for what they free.
    """
    exits = []
    for guest in sorted(assignment.users[resource]):
        now = assignment.taken[guest]
        for choice in assignment.choices[guest]:
            if (freed := use_of(now, resource) - use_of(choice, resource)) > EPSILON:
                exits.append(((now.worth - choice.worth) / min(freed, excess), guest, choice))
    for _, guest, choice in sorted(exits, key=operator.itemgetter(0)):
        if assignment.spare[resource] >= excess - EPSILON:
            break
        frees = use_of(assignment.taken[guest], resource) > use_of(choice, resource) + EPSILON
        if frees and fits(choice.uses, assignment.spare_without(guest)):
            assignment.take(guest, choice)
    lowered = min(assignment.spare[resource], excess)
    assignment.spare[resource] -= lowered
    return lowered


def _relieved(problem: Problem, closed: Collection[int], limits: Limits) -> Assignment:
    """Rule 1: bring each overloaded node as near its limit as moves can.

    What is left over becomes part of the node's limit, so that nothing is overdrawn.
    """
    assignment = problem.assignment(closed, parting=())
    excess = {n: -assignment.spare[problem.cpus_of[n]] for n in problem.overloaded}
    for node in excess:
        assignment.spare[problem.cpus_of[node]] = 0.0
    if excess := _lower_limits(assignment, problem.cpus_of, excess, limits):
        # Rule 4: only now may a guest be parted from its memory, and only if that relieves more.
        whole, assignment.choices = assignment.choices, problem.assignment(closed, excess).choices
        if assignment.choices != whole:
            _lower_limits(assignment, problem.cpus_of, excess, limits)
        if not any(choice.parted for choice in assignment.taken):
            assignment.choices = whole
    return assignment


def _lower_limits(
    assignment: Assignment, cpus_of: Mapping[int, int], excess: ByNode, limits: Limits
) -> dict[int, float]:
    """Lower each node's limit by its excess CPUs, or by less. Return the excess that is left."""
    left = {n: cpus - relieve(assignment, cpus_of[n], cpus) for n, cpus in excess.items()}
    left = {n: cpus for n, cpus in left.items() if cpus > EPSILON}
    # Where single moves fall short, ask for the rest at once, and search for any way to fit.
    shared = dataclasses.replace(limits, work=limits.work // max(1, len(left)))
    for node in sorted(left, key=left.__getitem__):
        assignment.spare[cpus_of[node]] -= left[node]
        host_has_room = sum(assignment.spare[cpus] for cpus in cpus_of.values()) >= -EPSILON
        if host_has_room and oscillate(assignment, shared):
            del left[node]
        else:
            assignment.spare[cpus_of[node]] += left[node]
    return left
