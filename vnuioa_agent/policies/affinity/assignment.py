"""A solution of the knapsack problem: each guest takes one choice, and choices use up resources.

A resource is the CPUs or the memory of one node. The search knows nothing else about a host.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.room import EPSILON

# How much of which resources.
Uses: TypeAlias = tuple[tuple[int, float], ...]

# A difference in worth below this is rounding error.
NOISE = 1e-12


class Choice(NamedTuple):
    """One thing that a guest can do. With no `cpu_nodes`, it stays."""

    worth: float
    uses: Uses
    cpu_nodes: Nodes = ()
    memory_nodes: Nodes = ()
    gain: float = 0.0
    parted: bool = False


class Assignment:
    """The choice that each guest has taken, and what is left of each resource.

    Guests and resources are numbers. `choices` has each guest's choices, the best first. `spare` is
    negative for a resource that is overdrawn, and `cpus_per_unit` makes resources comparable.
    `work` counts the choices looked at, which is what bounds a search.
    """

    def __init__(
        self,
        choices: Sequence[Sequence[Choice]],
        stays: Sequence[Choice],
        spare: Sequence[float],
        cpus_per_unit: Sequence[float],
    ) -> None:
        self.choices = choices
        self.stays = stays
        self.taken = list(stays)
        self.spare = list(spare)
        self.cpus_per_unit = cpus_per_unit
        self.work = 0
        self.users: list[set[int]] = [set() for _ in spare]
        for guest, choice in enumerate(stays):
            for resource, _ in choice.uses:
                self.users[resource].add(guest)

    def take(self, guest: int, choice: Choice) -> None:
        """Give a guest a choice in place of the one that it has."""
        for resource, amount in self.taken[guest].uses:
            self.spare[resource] += amount
            self.users[resource].discard(guest)
        for resource, amount in choice.uses:
            self.spare[resource] -= amount
            self.users[resource].add(guest)
        self.taken[guest] = choice
        self.work += 4

    def restore(self, taken: Sequence[Choice]) -> None:
        """Go back to an earlier copy of `taken`."""
        for guest, choice in enumerate(taken):
            if self.taken[guest] is not choice:
                self.take(guest, choice)

    def worth(self) -> float:
        """Return the worth of all the choices taken."""
        return sum(choice.worth for choice in self.taken)

    def overdrawn(self) -> list[int]:
        """Return the resources that are past their limits."""
        return [resource for resource, spare in enumerate(self.spare) if spare < -EPSILON]

    def spare_without(self, guest: int) -> list[float]:
        """Return what would be left of each resource if a guest used none."""
        spare = self.spare.copy()
        for resource, amount in self.taken[guest].uses:
            spare[resource] += amount
        self.work += 2
        return spare

    def best_choice(self, guest: int, penalties: Sequence[float]) -> Choice:
        """Return the choice worth most after its penalties. Between equals, keep the one taken."""
        best, choices = self.taken[guest], self.choices[guest]
        if best is choices[0] and all(self.spare[used] >= -EPSILON for used, _ in best.uses):
            self.work += 1
            return best
        spare = self.spare_without(guest)
        most = best.worth - penalty(best.uses, spare, penalties) + NOISE
        for choice in choices:
            if choice.worth <= most:
                break
            self.work += 1
            net = choice.worth - penalty(choice.uses, spare, penalties)
            if net > most:
                best, most = choice, net + NOISE
        return best


def penalty(uses: Uses, spare: Sequence[float], penalties: Sequence[float]) -> float:
    """Return the price of using more than is spare, given each resource's penalty for one unit."""
    total = 0.0
    for resource, amount in uses:
        over = amount - spare[resource]
        if over > EPSILON:
            total += penalties[resource] * (over if over < amount else amount)
    return total


def fits(uses: Uses, spare: Sequence[float]) -> bool:
    """Return whether everything used is spare."""
    return all(amount <= spare[resource] + EPSILON for resource, amount in uses)


def use_of(choice: Choice, resource: int) -> float:
    """Return how much of a resource a choice uses."""
    for used, amount in choice.uses:
        if used == resource:
            return amount
    return 0.0
