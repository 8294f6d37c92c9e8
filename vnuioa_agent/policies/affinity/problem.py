"""A snapshot as a knapsack problem: the choices that the rules allow, and the capacities."""

import math
import operator
from collections.abc import Collection, Sequence

from vnuioa_agent.model.affinity import ByNode
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.room import EPSILON, Room
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Snapshot
from vnuioa_agent.policies.affinity import rules
from vnuioa_agent.policies.affinity.assignment import Assignment, Choice, Uses
from vnuioa_agent.policies.affinity.placements import Placements
from vnuioa_agent.policies.guest import Guest

# The sets of nodes weighed for all guests together, and the fewest for one guest.
MAX_SETS = 4000
MIN_SETS_EACH = 4
# Scoring a wide set takes time by the cube of its nodes. Past this total, wide guests stay.
MAX_WIDE_WORK = 400_000
# Too small to outweigh any score. It orders equal moves by their copies, then away from the NIC's
# node, where a guest in its cooldown would keep an I/O guest out, and then by their loads.
_TIE = 1e-10


class Problem:
    """Each guest's choices, and the guest or node that each number in an assignment stands for.

    With `reuse_memory` false, the memory that a guest leaves is not offered to others.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        guests: Sequence[Guest],
        settings: Settings,
        reuse_memory: bool = True,
    ) -> None:
        self._nodes, self._settings, self._reuse_memory = snapshot.nodes, settings, reuse_memory
        ids = sorted(snapshot.nodes)
        self.cpus_of = {n: number for number, n in enumerate(ids)}
        self._memory_of = {n: len(ids) + number for number, n in enumerate(ids)}
        self.overloaded = rules.overloaded_nodes(snapshot, settings)
        self.too_dear = rules.too_dear(snapshot, guests, settings)
        self.awaited, room = rules.awaited(guests), Room.of(snapshot, settings)

        self.guests: list[Guest] = []
        self.choices: list[list[Choice]] = []
        self._stays: list[Choice] = []
        placements = Placements(snapshot, settings)
        for guest, sets in _sets_to_weigh(placements, guests):
            stay = self._stay(guest)
            self.guests.append(guest)
            self._stays.append(stay)
            self.choices.append(self._choices_of(guest, stay, placements, sets))

        spare = [(room.max_load[n] - room.load[n]) * self._nodes[n].capacity for n in ids]
        spare += map(room.spare_mib, ids)
        # Rounded, so that the order in which a snapshot's loads were added up decides nothing.
        self._spare = [round(left, 10) for left in spare]
        self.demand = sum(guest.instance.cpu_demand for guest in self.guests)
        mib = sum(sum(guest.instance.resident_mib.values()) for guest in self.guests)
        self._cpus_per_unit = [1.0] * len(ids) + [(self.demand or 1) / (mib or 1)] * len(ids)

    def assignment(self, closed: Collection[int], parting: Collection[int]) -> Assignment:
        """Return an assignment in which every guest stays.

        No guest may be confined to a `closed` node. Only one that runs on a node in `parting` may
        be parted from its memory.
        """
        allowed, shut = [], frozenset(closed)
        for guest, choices in zip(self.guests, self.choices, strict=True):
            may_part = any(n in guest.instance.run_share for n in parting)
            allowed.append(
                [c for c in choices if (may_part or not c.parted) and shut.isdisjoint(c.cpu_nodes)]
            )
        return Assignment(allowed, self._stays, self._spare, self._cpus_per_unit)

    def _stay(self, guest: Guest) -> Choice:
        instance = guest.instance
        cpus = tuple(
            (self.cpus_of[n], share * instance.cpu_demand)
            for n, share in sorted(instance.run_share.items())
            if self._nodes[n].cpus
        )
        return Choice(0.0, cpus + self._memory_uses(instance.resident_mib))

    def _choices_of(
        self, guest: Guest, stay: Choice, placements: Placements, sets: Sequence[Nodes]
    ) -> list[Choice]:
        settings, demand = self._settings, guest.instance.cpu_demand
        resident = guest.instance.resident_mib
        pages_now, total_mib = self._memory_uses(resident), sum(resident.values())
        crowded = [n for n in self.overloaded if n in guest.instance.run_share]
        choices = [stay]
        for cpu_nodes, memory_nodes, score, a_m, copied_mib in placements.of(guest, sets):
            if settings.live and not memory_nodes:
                continue
            gain, parted = score - guest.stay.locality.score, rules.is_parted(guest, a_m)
            if gain < 0 and guest in self.too_dear:
                continue
            worth, paying = rules.value(guest, score, a_m, copied_mib, settings)
            if self.awaited and rules.keeps_out(guest, cpu_nodes, self.awaited):
                worth, paying = min(worth, 0) - demand, False
            if not paying:
                shed = self._cpus_shed(guest, crowded, cpu_nodes)
                if (parted or shed) and not rules.worth_its_relief(shed, copied_mib, settings):
                    continue
                if not (shed or rules.may_make_room(guest, copied_mib, settings)):
                    worth = -math.inf  # It is still listed, to say why the guest stays.
            if not memory_nodes:
                pages = pages_now
            elif len(memory_nodes) == 1 and self._reuse_memory:
                pages = ((self._memory_of[memory_nodes[0]], total_mib),)
            else:
                pages = self._spread_pages(resident, memory_nodes, copied_mib)
            uses = self._cpu_uses(cpu_nodes, demand) + pages
            if uses != stay.uses or paying:
                by_nic = settings.live and cpu_nodes[0] in guest.instance.device_share
                worth -= _TIE * (10 * copied_mib + by_nic + self._nodes[cpu_nodes[0]].load)
                choices.append(Choice(worth, uses, cpu_nodes, memory_nodes, gain, parted))
        return sorted(choices, key=operator.itemgetter(0), reverse=True)

    def _cpus_shed(self, guest: Guest, crowded: Sequence[int], cpu_nodes: Nodes) -> float:
        """Return the most demand that running on `cpu_nodes` takes off one of the crowded nodes."""
        most = 0.0
        for n in crowded:
            share = guest.instance.run_share[n]
            if n in cpu_nodes:
                share -= self._nodes[n].cpus / sum(self._nodes[m].cpus for m in cpu_nodes)
            most = max(most, share)
        return most * guest.instance.cpu_demand if most > EPSILON else 0.0

    def _cpu_uses(self, cpu_nodes: Nodes, demand: float) -> Uses:
        if len(cpu_nodes) == 1:
            return ((self.cpus_of[cpu_nodes[0]], demand),)
        cpus = sum(self._nodes[n].cpus for n in cpu_nodes)
        return tuple((self.cpus_of[n], self._nodes[n].cpus / cpus * demand) for n in cpu_nodes)

    def _memory_uses(self, resident: ByNode) -> Uses:
        return tuple((self._memory_of[n], mib) for n, mib in sorted(resident.items()) if mib)

    def _spread_pages(self, resident: ByNode, memory_nodes: Nodes, copied_mib: float) -> Uses:
        after = {n: resident.get(n, 0) + copied_mib / len(memory_nodes) for n in memory_nodes}
        return self._memory_uses(after if self._reuse_memory else {**resident, **after})


def _sets_to_weigh(
    placements: Placements, guests: Sequence[Guest]
) -> list[tuple[Guest, Sequence[Nodes]]]:
    """Return the guests that may move, the busiest first, each with the node sets to try."""
    movable = [guest for guest in guests if not guest.fixed]
    movable.sort(key=lambda guest: (-round(guest.instance.cpu_demand, 6), guest.identity))
    quota = max(MIN_SETS_EACH, MAX_SETS // max(1, len(movable)))
    weighed, work_left = [], MAX_WIDE_WORK
    for number, guest in enumerate(movable):
        sets = placements.cpu_sets(guest)
        if len(sets) > quota:
            # Half are its best. The others differ by guest, so that every node's room is on offer.
            ranked, half = placements.most_promising(guest, sets), quota // 2
            rest = ranked[half:]
            sets = ranked[:half] + [rest[(number * half + k) % len(rest)] for k in range(half)]
            if (home := placements.nearest_its_memory(guest, ranked)) not in sets:
                sets[-1] = home
        if sets and len(sets[0]) > 1:
            work_each = len(sets[0]) ** 3
            if work_left < work_each:
                continue
            if work_left < work_each * len(sets):
                sets = placements.most_promising(guest, sets)[: work_left // work_each]
            work_left -= work_each * len(sets)
        weighed.append((guest, sets))
    return weighed
