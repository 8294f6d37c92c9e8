"""Which of a host's nodes nova-compute's claim gives a guest that has a NUMA topology.

Nova sorts the nodes, and takes the first ordered choice of them that holds the guest's cells and
reaches its devices and networks. It also picks CPUs in every node that it tries. A depth-first
search that only counts them makes the same choice at a tenth of the cost.
"""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

SMALL_PAGES, LARGE_PAGES, ANY_PAGES = -1, -2, -3
_KIB_PER_MIB = 1024


class Pages(NamedTuple):
    """A node's pages of one size."""

    size_kb: int
    total_kb: int
    free_kb: int


class HostCell(NamedTuple):
    """A node as Nova tracks it. The names are Nova's, so that its own NUMACell serves as one.

    `cpuset` has the shared CPUs and `pcpuset` the dedicated ones. Memory is in MiB. The usage is
    that of guests with a NUMA topology alone.
    """

    id: int
    cpuset: frozenset[int]
    pcpuset: frozenset[int]
    pinned_cpus: frozenset[int]
    siblings: Sequence[frozenset[int]]
    cpu_usage: int
    memory: int
    memory_usage: int
    mempages: Sequence[Pages]


class GuestCell(NamedTuple):
    """`pagesize` is in KiB, or one of the codes above. `policy` is its `hw:cpu_policy`."""

    shared: int
    dedicated: int
    memory_mib: int
    policy: str = "shared"
    pagesize: int | None = None
    thread_policy: str | None = None


class Rules(NamedTuple):
    """How a compute host claims. `ratios` are its allocation ratios for CPUs and for RAM.

    A guest with dedicated CPUs and no page size needs free small pages if `counts_small_pages`,
    and otherwise only free memory of any kind.
    """

    packs: bool
    ratios: tuple[float, float] | None
    counts_small_pages: bool = True


class Claimed(NamedTuple):
    """A guest's cell on a node."""

    node: int
    cell: GuestCell
    huge_pages: bool


def in_novas_order(
    nodes: Sequence[HostCell],
    cells: Sequence[GuestCell],
    packs: bool,
    devices: Mapping[int, int],
    wants_devices: bool,
) -> Sequence[HostCell]:
    """Sort the nodes by their free PCI `devices`, then by free CPUs, then by free memory."""
    if len(nodes) <= len(cells):
        return nodes
    toward_devices, emptiest = -1 if wants_devices else 1, 1 if packs else -1
    shared = cells[0].policy == "shared"
    return sorted(
        nodes,
        key=lambda node: (
            toward_devices * devices.get(node.id, 0),
            emptiest * (-node.cpu_usage if shared else len(node.pcpuset - node.pinned_cpus)),
            emptiest * (node.memory - node.memory_usage),
        ),
    )


def claim(
    nodes: Sequence[HostCell],
    cells: Sequence[GuestCell],
    emulator_cpus: int,
    rules: Rules,
    reaches_all: Callable[[Collection[int]], bool],
) -> list[Claimed]:
    """Return the first choice among the sorted nodes, or nothing if there is none."""
    pagesizes, ids = [cell.pagesize for cell in cells], list(range(len(cells)))
    tried: dict[tuple[int, int], bool] = {}
    dead_ends: set[frozenset[int]] = set()

    def fits(number: int, node: HostCell) -> bool:
        cell = cells[number]
        if pagesize := pagesizes[number]:
            if not (pagesize := _pagesize(pagesize, cell, node)):
                return False
            # Nova keeps this size for the cell, even if it goes on to another node.
            pagesizes[number] = pagesize
        return _memory_fits(cell, node, rules) and _cpus_fit(
            cell, node, 0 if number else emulator_cpus, rules
        )

    def is_taken_to_fit(number: int, node: HostCell) -> bool:
        """Nova files its answers by the cell's id, and changes that to the id of a node that fits.

        So one cell can get another's answer, which matters where they are unlike.
        """
        if (pair := (ids[number], node.id)) not in tried:
            tried[pair] = fits(number, node)
        if tried[pair]:
            ids[number] = node.id
        return tried[pair]

    def search(chosen: list[HostCell], taken: frozenset[int]) -> list[HostCell] | None:
        if len(chosen) == len(cells):
            return chosen if reaches_all(taken) else None
        for attempt, node in enumerate(node for node in nodes if node.id not in taken):
            # Nova starts each choice again from the first cell.
            if attempt and not all(itertools.starmap(is_taken_to_fit, enumerate(chosen))):
                break
            if (more := taken | {node.id}) not in dead_ends and is_taken_to_fit(len(chosen), node):
                if found := search([*chosen, node], more):
                    return found
                dead_ends.add(more)
        return None

    return [
        Claimed(node.id, cell, bool(size and size > _smallest(node).size_kb))
        for node, cell, size in zip(search([], frozenset()) or (), cells, pagesizes, strict=False)
    ]


def vcpus_by_node(claimed: Sequence[Claimed]) -> dict[int, int]:
    """Return the guest's vCPUs on each node."""
    return {node: cell.shared + cell.dedicated for node, cell, _ in claimed}


def _smallest(node: HostCell) -> Pages:
    return min(node.mempages, key=lambda pages: pages.size_kb)


def _holds(room_kb: int, pages: Pages, cell: GuestCell) -> bool:
    kib = cell.memory_mib * _KIB_PER_MIB
    return kib <= room_kb and not kib % pages.size_kb


def _pagesize(wanted: int, cell: GuestCell, node: HostCell) -> int | None:
    """Return the largest size that the cell allows, and of which the node has enough."""
    pools = sorted(node.mempages, key=lambda pages: -pages.size_kb)
    by_code = {SMALL_PAGES: pools[-1:], LARGE_PAGES: pools[:-1], ANY_PAGES: pools}
    allowed = by_code[wanted] if wanted < 0 else (p for p in pools if p.size_kb == wanted)
    return next((pages.size_kb for pages in allowed if _holds(pages.free_kb, pages, cell)), None)


def _memory_fits(cell: GuestCell, node: HostCell, rules: Rules) -> bool:
    exclusive, after_mib = cell.policy != "shared", node.memory_usage + cell.memory_mib
    if cell.policy != "dedicated" and rules.ratios and after_mib > node.memory * rules.ratios[1]:
        return False
    if exclusive and not rules.counts_small_pages and after_mib > node.memory:
        return False
    if cell.pagesize:
        return True
    if not node.mempages:
        return (after_mib if exclusive else cell.memory_mib) <= node.memory
    small = _smallest(node)
    free_only = exclusive and rules.counts_small_pages
    return _holds(small.free_kb if free_only else small.total_kb, small, cell)


def _cpus_fit(cell: GuestCell, node: HostCell, emulator_cpus: int, rules: Rules) -> bool:
    if cell.policy != "dedicated":
        cpus = len(node.cpuset)
        if cell.shared > cpus:
            return False
        if rules.ratios and node.cpu_usage + cell.shared > cpus * rules.ratios[0]:
            return False
    if cell.policy == "shared":
        return True
    free = node.pcpuset - node.pinned_cpus
    if cell.dedicated + emulator_cpus > len(free):
        return False
    if cell.thread_policy not in ("isolate", "require"):
        return True
    threads = max(map(len, node.siblings), default=1)
    free_threads = [len(core & free) for core in node.siblings]

    def cores_with(count: int) -> int:
        return sum(found >= count for found in free_threads)

    if cell.thread_policy == "require":
        return any(cell.dedicated <= each * cores_with(each) for each in range(2, threads + 1))
    # With threads, Nova isolates only on a host that has no dedicated set of its own.
    return (
        (threads == 1 or node.pcpuset == node.cpuset)
        and cell.dedicated <= cores_with(threads)
        and cell.dedicated + emulator_cpus <= cores_with(1)
    )
