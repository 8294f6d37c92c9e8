"""A plan in the making: the outcome chosen for each guest so far, and the room that is left."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from vnuioa_agent.model import fit
from vnuioa_agent.model.plan import Outcome
from vnuioa_agent.model.room import EPSILON, Room
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Snapshot
from vnuioa_agent.policies.affinity.choices import Choices, choices_for, rank
from vnuioa_agent.policies.guest import Guest

Step: TypeAlias = tuple[Guest, Outcome]


class Draft:
    """Every outcome is relative to the snapshot, so choosing again replaces the earlier choice."""

    def __init__(self, snapshot: Snapshot, guests: Sequence[Guest], settings: Settings) -> None:
        cpu_sets = functools.cache(
            functools.partial(fit.cpu_sets, snapshot.nodes, snapshot.latency)
        )
        self.snapshot = snapshot
        self.settings = settings
        self.room = Room.of(snapshot, settings)
        self.chosen: dict[Guest, Outcome] = {guest: guest.stay for guest in guests}
        # Worked out when first asked for, since most guests on most hosts need none.
        self.choices: Callable[[Guest], Choices] = functools.cache(
            lambda guest: choices_for(guest, settings, cpu_sets)
        )
        self.overloaded = [
            n for n, node in snapshot.nodes.items() if node.load > settings.overload + EPSILON
        ]

    def choose(self, guest: Guest, outcome: Outcome) -> Step:
        """Give a guest an outcome. Return the step that undoes this."""
        previous = self.chosen[guest]
        self.room.add(previous, -1)
        self.room.add(outcome)
        self.chosen[guest] = outcome
        return guest, previous

    def undo(self, steps: Sequence[Step]) -> None:
        """Take back choices, given what `choose` returned for them."""
        for step in reversed(steps):
            self.choose(*step)

    def best_fit(self, guest: Guest, ranked: Iterable[Outcome]) -> Outcome | None:
        """Return the first outcome that has room. Between equals, take the least loaded nodes."""
        current = self.chosen[guest]
        for _, equals in itertools.groupby(ranked, rank):
            if fitting := [outcome for outcome in equals if self.room.fits(outcome, current)]:
                return min(fitting, key=self._busiest)
        return None

    def benefit(self, guest: Guest, outcome: Outcome) -> float:
        """Return what an outcome would add to the host's score, in place of the chosen one."""
        gain = outcome.locality.score - self.chosen[guest].locality.score
        return gain * guest.instance.cpu_demand

    def load_shed(self, guest: Guest, outcome: Outcome, node: int) -> float:
        """Return the load that an outcome would take off a node, in place of the chosen one."""
        return self.chosen[guest].added_load.get(node, 0) - outcome.added_load.get(node, 0)

    def memory_shed(self, guest: Guest, outcome: Outcome, node: int) -> float:
        """Return the MiB that an outcome would take off a node, in place of the chosen one."""
        return self.chosen[guest].added_mib.get(node, 0) - outcome.added_mib.get(node, 0)

    def uses(self, guest: Guest, node: int) -> bool:
        """Return whether the guest may have threads or pages on a node, as the draft stands."""
        instance, outcome = guest.instance, self.chosen[guest]
        runs_on = outcome.cpu_nodes or instance.run_share
        return node in runs_on or node in (outcome.memory_nodes or instance.resident_mib)

    def _busiest(self, outcome: Outcome) -> float:
        return max((self.room.load[n] for n in outcome.cpu_nodes), default=0)
