"""A plan in the making: the outcome chosen for each guest so far, and the room that is left."""

import operator
from collections.abc import Mapping, Sequence
from typing import TypeVar

from vnuioa_agent.model.plan import Action, Outcome
from vnuioa_agent.model.room import EPSILON, Room
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Snapshot
from vnuioa_agent.policies.affinity import rules
from vnuioa_agent.policies.guest import Guest

_Key = TypeVar("_Key")


class PlanDraft:
    """Every outcome is relative to the snapshot, so choosing again replaces the earlier choice."""

    def __init__(self, snapshot: Snapshot, guests: Sequence[Guest], settings: Settings) -> None:
        self.snapshot = snapshot
        self.settings = settings
        self.room = Room.of(snapshot, settings)
        self.overloaded = rules.overloaded_nodes(snapshot, settings)
        # In an order of their own, so that the snapshot's decides nothing.
        ordered = sorted(guests, key=lambda guest: guest.identity)
        self.chosen: dict[Guest, Outcome] = {guest: guest.stay for guest in ordered}

    def choose(self, guest: Guest, outcome: Outcome) -> None:
        """Give a guest an outcome."""
        self.room.add(self.chosen[guest], -1)
        self.room.add(outcome)
        self.chosen[guest] = outcome

    def changes(self) -> dict[Guest, Outcome]:
        """Return the guests that are moved or released."""
        return {g: outcome for g, outcome in self.chosen.items() if outcome is not g.stay}

    def relieved_by(self, outcome: Outcome) -> list[int]:
        """Return the overloaded nodes that an outcome takes load off, the worst first."""
        return [n for n in self.overloaded if outcome.added_load.get(n, 0) < -EPSILON]

    def release_where_overloaded(self) -> None:
        """Rule 1's last resort: release confined guests, first those that lose least for it."""
        for node in self.overloaded:
            excess = self.room.load[node] - self.settings.overload
            releases = []
            for guest, chosen in self.chosen.items() if excess > EPSILON else ():
                if guest.releasable and not chosen.memory_nodes:
                    outcome = guest.released()
                    before = min(0.0, chosen.added_load.get(node, 0))
                    if (relief := before - outcome.added_load.get(node, 0)) > EPSILON:
                        loss = chosen.locality.score - outcome.locality.score
                        cost = loss * guest.instance.cpu_demand / min(relief, excess)
                        releases.append((round(cost, 9), guest, outcome))
            for _, guest, outcome in sorted(releases, key=operator.itemgetter(0)):
                if self.room.load[node] > self.settings.overload + EPSILON:
                    self.choose(guest, outcome)

    def prune(self) -> None:
        """Rule 3. Take back each change that does not pay for itself, unless a limit needs it."""
        unpaid = [g for g in self.changes() if not self.pays(g)]
        unpaid.sort(key=self._cost, reverse=True)
        while True:
            count = len(unpaid)
            for guest in unpaid:
                if self.room.fits(guest.stay, self.chosen[guest]):
                    self.choose(guest, guest.stay)
            for guest in self._serving_nobody(unpaid):
                self.choose(guest, guest.stay)
            unpaid = [guest for guest in unpaid if self.chosen[guest] is not guest.stay]
            if len(unpaid) == count:
                return

    def pays(self, guest: Guest) -> bool:
        """Return whether a guest moves for its own gain."""
        outcome = self.chosen[guest]
        return outcome.action is Action.MOVE and rules.pays(guest, outcome, self.settings)

    def _cost(self, guest: Guest) -> tuple[bool, float, float]:
        outcome = self.chosen[guest]
        loss = round(-guest.gain(outcome) * guest.instance.cpu_demand, 9)
        return outcome.action is Action.RELEASE, loss, outcome.copied_mib

    def _serving_nobody(self, unpaid: Sequence[Guest]) -> list[Guest]:
        """Return the unpaid moves that only hold each other in place."""
        changes = self.changes()
        idle = {g for g in unpaid if g in changes and not self.relieved_by(changes[g])}
        idle -= needed_for(changes.keys() - idle, changes)
        return [guest for guest in unpaid if guest in idle]


def needed_for(ends: set[_Key], moves: Mapping[_Key, Outcome]) -> set[_Key]:
    """Return the moves in `ends`, and those that make room for them, even at a remove."""
    needed, newest = set(ends), ends
    while newest:
        wanted = {n for key in newest for n in nodes_entered(moves[key])}
        newest = {key for key in moves.keys() - needed if wanted & nodes_left(moves[key])}
        needed |= newest
    return needed


def nodes_entered(outcome: Outcome) -> set[int]:
    """Return the nodes that an outcome adds load or memory to."""
    changes = *outcome.added_load.items(), *outcome.added_mib.items()
    return {n for n, added in changes if added > EPSILON}


def nodes_left(outcome: Outcome) -> set[int]:
    """Return the nodes that an outcome takes load or memory from."""
    changes = *outcome.added_load.items(), *outcome.added_mib.items()
    return {n for n, added in changes if added < -EPSILON}
