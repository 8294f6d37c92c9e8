"""Rule 1's last resort: where no move relieves a node, widen or release its confined guests."""

import functools
from collections.abc import Callable, Sequence

from vnuioa_agent.model import fit
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.plan import Outcome
from vnuioa_agent.model.room import EPSILON
from vnuioa_agent.policies.affinity import rules
from vnuioa_agent.policies.affinity.draft import Draft
from vnuioa_agent.policies.guest import Guest

# Wider sets that are weighed in one plan. After these, guests can still be released.
MAX_WIDENINGS = 2000


def let_out(draft: Draft) -> None:
    """Widen guests within rule 2, and then release guests where that was not enough."""
    widenings = _Widenings(draft)
    for node in draft.overloaded:
        _shed(draft, node, functools.partial(widenings.of, node), exempt=False)
    # A release is exempt from the limits, so no widening is planned on the room that one leaves.
    releases = functools.cache(lambda guest: [guest.released()])
    for node in draft.overloaded:
        _shed(draft, node, releases, exempt=True)


def _shed(
    draft: Draft, node: int, outcomes: Callable[[Guest], Sequence[Outcome]], exempt: bool
) -> None:
    """Take outcomes until the node is relieved, those that lose least for their relief first."""

    def excess() -> float:
        return draft.room.load[node] - draft.settings.overload

    def shed(guest: Guest, outcome: Outcome) -> float:
        before = min(0.0, draft.chosen[guest].added_load.get(node, 0))
        return before - outcome.added_load.get(node, 0)

    def cost(step: tuple[Guest, Outcome]) -> float:
        guest, outcome = step
        loss = draft.chosen[guest].locality.score - outcome.locality.score
        return round(loss * guest.instance.cpu_demand / min(shed(*step), excess()), 9)

    if excess() <= EPSILON:
        return
    steps = [
        (guest, outcome)
        for guest, chosen in draft.chosen.items()
        if node in guest.instance.run_share and guest.releasable and not chosen.memory_nodes
        for outcome in outcomes(guest)
        if shed(guest, outcome) > EPSILON
    ]
    for guest, outcome in sorted(steps, key=cost):
        helps = excess() > EPSILON and shed(guest, outcome) > EPSILON
        if helps and (exempt or draft.room.fits(outcome, draft.chosen[guest])):
            draft.choose(guest, outcome)


class _Widenings:
    """The sets between where a guest is confined and the whole host, nearest nodes first."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._left = MAX_WIDENINGS

    def of(self, node: int, guest: Guest) -> list[Outcome]:
        if guest.fixed or self._left <= 0:
            return []
        snapshot, settings = self._draft.snapshot, self._draft.settings
        start: Nodes = tuple(n for n in guest.instance.confined_to if snapshot.nodes[n].cpus)
        between = list(fit.widenings(snapshot.nodes, snapshot.latency, start))[1:-1]
        self._left -= len(between)
        cpus = snapshot.nodes[node].cpus
        return [
            outcome
            for outcome in map(guest.moved, filter(guest.may_run_on, between))
            if rules.worth_its_relief(-outcome.added_load.get(node, 0) * cpus, 0, settings)
        ]
