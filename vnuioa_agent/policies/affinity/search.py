"""The search: relieve overloaded nodes, take the moves that pay, and drop those nobody needs."""

import collections
import functools
from collections.abc import Callable, Collection, Sequence

from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.plan import Outcome
from vnuioa_agent.model.room import EPSILON
from vnuioa_agent.policies.affinity.choices import Choices, pays, rank, repays, worth_its_relief
from vnuioa_agent.policies.affinity.draft import Draft, Step
from vnuioa_agent.policies.guest import Guest

# Bounds on the work for one plan. Stopping at one leaves a valid plan that is not the best.
MAX_ROUNDS = 10
MAX_EVICTIONS = 4
MAX_CROWDED_CHOICES = 3
# In one round, tries to make room on the same nodes.
MAX_FAILURES = 8


def settle(draft: Draft) -> None:
    """Improve the draft until a round changes nothing, and then release whom that did not help."""
    worst_first = sorted(draft.overloaded, key=lambda n: -draft.room.load[n])
    for _ in range(MAX_ROUNDS):
        before = dict(draft.chosen)
        for node in worst_first:
            _relieve(draft, node)
        _improve(draft)
        _prune(draft)
        if draft.chosen == before:
            break
    # Releases are exempt from the limits, so no move may be planned on the room that they leave.
    for node in worst_first:
        _release(draft, node)
    _prune(draft)


def _relieve(draft: Draft, node: int) -> None:
    """Rule 1. Each remedy is used only when those before it can do no more."""
    shed = functools.partial(_relief, draft, node)
    while (excess := draft.room.load[node] - draft.settings.overload) > EPSILON:
        cheapest = functools.partial(_cheapest, draft, node, shed, excess)
        if step := cheapest(lambda choices: choices.whole):
            draft.choose(*step)
        elif _relieve_by_making_room(draft, node):
            continue
        elif step := cheapest(lambda c: c.parted) or cheapest(lambda c: c.widened):
            draft.choose(*step)
        else:
            return


def _relief(draft: Draft, node: int, guest: Guest, outcome: Outcome) -> float:
    """Return the load that an outcome sheds, if the guest began on the node and is worth moving."""
    cpus = -outcome.added_load.get(node, 0) * draft.snapshot.nodes[node].cpus
    worth_it = worth_its_relief(cpus, outcome, draft.settings)
    return draft.load_shed(guest, outcome, node) if worth_it else 0


def _release(draft: Draft, node: int) -> None:
    """Rule 1's last resort: let confined guests out, those that lose the least score first."""
    steps = [
        (guest, outcome)
        for guest in draft.chosen
        if (outcome := draft.choices(guest).released)
        and not draft.chosen[guest].memory_nodes
        and outcome.added_load.get(node, 0) < 0
        and draft.load_shed(guest, outcome, node) > EPSILON
    ]
    steps.sort(key=lambda step: -draft.benefit(*step) / draft.load_shed(step[0], step[1], node))
    for step in steps:
        if draft.room.load[node] > draft.settings.overload + EPSILON:
            draft.choose(*step)


def _relieve_by_making_room(draft: Draft, node: int) -> bool:
    load = draft.room.load[node]
    for guest in [guest for guest in draft.chosen if draft.uses(guest, node)]:
        leaving = [o for o in draft.choices(guest).whole if _relief(draft, node, guest, o) > 0]
        for outcome in leaving[:MAX_CROWDED_CHOICES]:
            if (undo := _make_room(draft, guest, outcome)) is not None:
                if draft.room.load[node] < load - EPSILON:
                    return True
                draft.undo(undo)
    return False


def _improve(draft: Draft) -> None:
    """Rule 3. Guests with the most to gain for each CPU go first, as they use the room best."""
    wishes = {guest: better for guest in draft.chosen if (better := _better(draft, guest))}
    order = sorted(wishes, key=lambda guest: -guest.gain(wishes[guest][0]))
    for guest in order:
        if outcome := draft.best_fit(guest, wishes[guest]):
            draft.choose(guest, outcome)
    failures: collections.Counter[Nodes] = collections.Counter()
    for guest in order:
        for outcome in _better(draft, guest)[:MAX_CROWDED_CHOICES]:
            if failures[outcome.cpu_nodes] < MAX_FAILURES and pays(guest, outcome, draft.settings):
                if _push_in(draft, guest, outcome):
                    break
                failures[outcome.cpu_nodes] += 1


def _better(draft: Draft, guest: Guest) -> list[Outcome]:
    """Return the allowed outcomes that beat the chosen one. A guest that moves anyway has more."""
    current = draft.chosen[guest]
    if current is guest.stay and 1 - current.locality.score < draft.settings.min_gain - EPSILON:
        return []
    return [
        outcome
        for outcome in draft.choices(guest).whole
        if rank(outcome) < rank(current)
        and (current is not guest.stay or pays(guest, outcome, draft.settings))
    ]


def _push_in(draft: Draft, guest: Guest, outcome: Outcome) -> bool:
    """Choose an outcome at others' expense, if the host still gains the least that a move must."""
    if (undo := _make_room(draft, guest, outcome)) is None:
        return False
    benefit = -sum(draft.benefit(*step) for step in undo)
    copied_mib = sum(draft.chosen[moved].copied_mib - old.copied_mib for moved, old in undo)
    least = draft.settings.min_gain * guest.instance.cpu_demand if len(undo) > 1 else 0
    if benefit >= least and repays(benefit, copied_mib, draft.settings):
        return True
    draft.undo(undo)
    return False


def _make_room(draft: Draft, guest: Guest, outcome: Outcome) -> list[Step] | None:
    """Choose an outcome, and move other guests until no limit is broken by it.

    Return the steps that undo all this, or None, with nothing changed, if room cannot be made.
    """
    room = draft.room
    max_load = {n: max(limit, room.load[n]) for n, limit in room.max_load.items()}
    undo = [draft.choose(guest, outcome)]
    while True:
        short = [
            (n, functools.partial(draft.load_shed, node=n), room.load[n] - max_load[n])
            for n in room.load
            if room.load[n] > max_load[n] + EPSILON
        ] or [
            (n, functools.partial(draft.memory_shed, node=n), least - room.free_mib[n])
            for n, least in room.min_free_mib.items()
            if room.free_mib[n] < least - EPSILON
        ]
        if not short:
            return undo
        spared = [moved for moved, _ in undo]
        step = None
        if len(undo) <= MAX_EVICTIONS:
            step = _cheapest(draft, *short[0], lambda choices: choices.whole, spared)
        if step is None:
            draft.undo(undo)
            return None
        undo.append(draft.choose(*step))


def _cheapest(
    draft: Draft,
    node: int,
    shed: Callable[[Guest, Outcome], float],
    excess: float,
    remedy: Callable[[Choices], Sequence[Outcome]],
    spared: Collection[Guest] = (),
) -> Step | None:
    """Return the step that takes some of a node's excess off it at the least cost for each unit."""
    best, least_cost = None, None
    for guest in draft.chosen:
        if guest in spared or not draft.uses(guest, node):
            continue
        helpful = (o for o in remedy(draft.choices(guest)) if shed(guest, o) > EPSILON)
        if outcome := draft.best_fit(guest, helpful):
            useful = min(shed(guest, outcome), excess)
            copied_mib = outcome.copied_mib - draft.chosen[guest].copied_mib
            cost = round(-draft.benefit(guest, outcome) / useful, 9), copied_mib / useful, -useful
            if least_cost is None or cost < least_cost:
                best, least_cost = (guest, outcome), cost
    return best


def _prune(draft: Draft) -> None:
    """Rule 3. Take back each move that does not pay for itself, unless a limit needs it."""

    def unpaid() -> list[Guest]:
        return [
            guest
            for guest, outcome in draft.chosen.items()
            if outcome is not guest.stay and not pays(guest, outcome, draft.settings)
        ]

    while spare := [g for g in unpaid() if draft.room.fits(g.stay, draft.chosen[g])]:
        guest = max(spare, key=lambda g: (draft.benefit(g, g.stay), draft.chosen[g].copied_mib))
        draft.choose(guest, guest.stay)

    # Unpaid moves can still hold each other in place while serving no one else.
    idle = [g for g in unpaid() if not relieved_nodes(draft, draft.chosen[g])]
    while True:
        wanted = {n for g, o in draft.chosen.items() if g not in idle for n in nodes_entered(o)}
        still_idle = [g for g in idle if not wanted & nodes_left(draft.chosen[g])]
        if still_idle == idle:
            break
        idle = still_idle
    for guest in idle:
        draft.choose(guest, guest.stay)


def relieved_nodes(draft: Draft, outcome: Outcome) -> list[int]:
    """Return the overloaded nodes that an outcome takes load off."""
    return [n for n in draft.overloaded if outcome.added_load.get(n, 0) < 0]


def nodes_entered(outcome: Outcome) -> set[int]:
    """Return the nodes that an outcome adds load or memory to."""
    return {
        n for n, added in (*outcome.added_load.items(), *outcome.added_mib.items()) if added > 0
    }


def nodes_left(outcome: Outcome) -> set[int]:
    """Return the nodes that an outcome takes load or memory from."""
    return {
        n for n, added in (*outcome.added_load.items(), *outcome.added_mib.items()) if added < 0
    }
