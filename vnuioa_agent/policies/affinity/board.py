"""The plan as a packing problem: each guest takes one option, and options use up resources.

A resource is the CPUs or the memory of one node. The searches know nothing else about a host.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.room import EPSILON

# How much of which resources.
Uses: TypeAlias = tuple[tuple[int, float], ...]

# A difference in worth below this is rounding error.
NOISE = 1e-12


class Option(NamedTuple):
    """One thing that a guest can do. With no `cpu_nodes`, it stays."""

    worth: float
    uses: Uses
    cpu_nodes: Nodes = ()
    memory_nodes: Nodes = ()
    gain: float = 0.0
    parted: bool = False


class Board:
    """The option that each guest has taken, and what is left of each resource.

    Guests and resources are numbers. `menus` has each guest's options, the best first. `spare` is
    negative for a resource that is overdrawn, and `cpus_per_unit` makes resources comparable.
    `work` counts the options looked at, which is what bounds a search.
    """

    def __init__(
        self,
        menus: Sequence[Sequence[Option]],
        stays: Sequence[Option],
        spare: Sequence[float],
        cpus_per_unit: Sequence[float],
    ) -> None:
        self.menus = menus
        self.stays = stays
        self.taken = list(stays)
        self.spare = list(spare)
        self.cpus_per_unit = cpus_per_unit
        self.work = 0
        self.users: list[set[int]] = [set() for _ in spare]
        for guest, option in enumerate(stays):
            for resource, _ in option.uses:
                self.users[resource].add(guest)

    def take(self, guest: int, option: Option) -> None:
        """Give a guest an option in place of the one that it has."""
        for resource, amount in self.taken[guest].uses:
            self.spare[resource] += amount
            self.users[resource].discard(guest)
        for resource, amount in option.uses:
            self.spare[resource] -= amount
            self.users[resource].add(guest)
        self.taken[guest] = option
        self.work += 4

    def restore(self, taken: Sequence[Option]) -> None:
        """Go back to an earlier copy of `taken`."""
        for guest, option in enumerate(taken):
            if self.taken[guest] is not option:
                self.take(guest, option)

    def worth(self) -> float:
        """Return the worth of all the options taken."""
        return sum(option.worth for option in self.taken)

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

    def best_option(self, guest: int, fines: Sequence[float]) -> Option:
        """Return the option worth most after its fines. Between equals, keep the one taken."""
        best, menu = self.taken[guest], self.menus[guest]
        if best is menu[0] and all(self.spare[used] >= -EPSILON for used, _ in best.uses):
            self.work += 1
            return best
        spare = self.spare_without(guest)
        most = best.worth - fine(best.uses, spare, fines) + NOISE
        for option in menu:
            if option.worth <= most:
                break
            self.work += 1
            net = option.worth - fine(option.uses, spare, fines)
            if net > most:
                best, most = option, net + NOISE
        return best


def fine(uses: Uses, spare: Sequence[float], fines: Sequence[float]) -> float:
    """Return the price of using more than is spare, given each resource's fine for one unit."""
    total = 0.0
    for resource, amount in uses:
        over = amount - spare[resource]
        if over > EPSILON:
            total += fines[resource] * (over if over < amount else amount)
    return total


def fits(uses: Uses, spare: Sequence[float]) -> bool:
    """Return whether everything used is spare."""
    return all(amount <= spare[resource] + EPSILON for resource, amount in uses)


def use_of(option: Option, resource: int) -> float:
    """Return how much of a resource an option uses."""
    for used, amount in option.uses:
        if used == resource:
            return amount
    return 0.0
