"""The simulated kernel's memory: where new pages land, and how NUMA balancing moves them."""

import collections
import itertools
import math
import random
from collections.abc import Collection, Iterable, Sequence

from vnuioa_agent.model.snapshot import Kind
from vnuioa_demo.guest import HUGE_PAGE_MIB, SimulatedGuest

# The kernel scans a thread's pages as it runs, and moves one at its second fault from a node.
# So pages start to follow once a guest has run elsewhere for this much CPU time.
FOLLOW_AFTER_CPU_S = 2.0
# The share of the pages that are left behind which then follow in each second of CPU time.
FOLLOW_PER_CPU_S = 0.025
# The most that follow in such a second: the default of numa_balancing's scan_size_mb.
_FOLLOW_MIB_PER_CPU_S = 256


class Memory:
    """The pages of a host's guests. Nothing else uses memory, and nothing is ever reclaimed."""

    def __init__(
        self,
        guests: Collection[SimulatedGuest],
        distance: Sequence[Sequence[int]],
        mib_per_node: int,
        draw: random.Random,
    ) -> None:
        self._guests = guests
        self._nearest = [sorted(range(len(row)), key=row.__getitem__) for row in distance]
        self._mib_per_node = mib_per_node
        self._draw = draw

    def free_mib(self) -> list[int]:
        """Return each node's free memory, which is negative where Linux would kill a guest."""
        free = [self._mib_per_node] * len(self._nearest)
        for guest in self._guests:
            for node, mib in guest.resident_mib().items():
                free[node] -= mib
        return free

    def touch(self, guest: SimulatedGuest, pages: int, nodes: Iterable[int]) -> None:
        """Give a guest new pages from these nodes in turn, or from the nearest that has room."""
        free, bound = self.free_mib(), guest.domain.bound_to
        for node in itertools.islice(itertools.cycle(nodes), pages):
            if free[node] < HUGE_PAGE_MIB or (bound and node not in bound):
                usable = [n for n in self._nearest[node] if n in bound] or self._nearest[node]
                node = next((n for n in usable if free[n] >= HUGE_PAGE_MIB), usable[0])
            free[node] -= HUGE_PAGE_MIB
            guest.huge_page_on.append(node)

    def grow(self, guest: SimulatedGuest, nodes: Sequence[int], seconds: float) -> bool:
        """Have a guest on these nodes touch more of its RAM. Return whether it did."""
        size_mib = min(guest.domain.memory_mib, guest.touch_until_mib)
        left = int(size_mib // HUGE_PAGE_MIB) - len(guest.huge_page_on)
        pages = min(left, self._whole(guest.touch_mib_per_s * seconds / HUGE_PAGE_MIB))
        if pages > 0:
            self.touch(guest, pages, self._draw.sample(nodes, len(nodes)))
        return pages > 0

    def follow(self, guest: SimulatedGuest, free_mib: list[int], seconds: float) -> bool:
        """Move pages toward the shares in which a guest runs on nodes. Return whether any moved."""
        cpus, total = sum(guest.running_on.values()), len(guest.huge_page_on)
        if guest.domain.bound_to or guest.domain.kind is Kind.PASSTHROUGH or not cpus * total:
            return False
        excess = collections.defaultdict[int, float](float)
        for node, mib in guest.resident_mib().items():
            excess[node] = mib / HUGE_PAGE_MIB
        for node, used in guest.running_on.items():
            excess[node] -= total * used / cpus
        stray = sum(pages for pages in excess.values() if pages > 0)
        if stray < 1 - 1e-6:
            guest.away_cpu_s = 0.0
            return False
        guest.away_cpu_s += cpus * seconds
        cpu_s = max(0.0, min(cpus * seconds, guest.away_cpu_s - FOLLOW_AFTER_CPU_S))
        due = -math.expm1(-FOLLOW_PER_CPU_S * cpu_s) * stray
        budget = self._whole(min(due, _FOLLOW_MIB_PER_CPU_S * cpu_s / HUGE_PAGE_MIB))
        before = guest.copied_mib
        while budget:
            source, target = (
                max(excess, key=excess.__getitem__),
                min(excess, key=excess.__getitem__),
            )
            room = free_mib[target] // HUGE_PAGE_MIB
            pages = min(budget, round(excess[source]), round(-excess[target]), room)
            if pages <= 0:
                break
            indexes = [-1]
            for _ in range(pages):
                indexes.append(guest.huge_page_on.index(source, indexes[-1] + 1))
            guest.move_huge_pages(indexes[1:], target)
            for node, gained in ((source, -pages), (target, pages)):
                excess[node] += gained
                free_mib[node] -= gained * HUGE_PAGE_MIB
            budget -= pages
        return guest.copied_mib > before

    def _whole(self, pages: float) -> int:
        """Round at random, so that a rate below one page for each step is kept too."""
        return int(pages + self._draw.random())
