"""Telling the pages that a move could bring from those that it could not or should not."""

from collections.abc import Callable, Collection

from vnuioa_agent.model.affinity import ByNode
from vnuioa_agent.model.amounts import at_most

_RECOUNT_S = 600


class OwnMemory:
    """The kernel does not say where a guest's merged pages are, so we learn that from a copy.

    What a copy found on a node can then only shrink. It is never more than the guest has there,
    and never more than `count_merged` gives, which is nothing after a hard reboot.
    """

    def __init__(self, count_merged: Callable[[], float]) -> None:
        self._count_merged = count_merged
        self._found: ByNode = {}
        self._merged: ByNode = {}
        self._recount_at = 0.0

    def expect_merged(self, found_mib: ByNode, now: float) -> None:
        """Take what KSM kept on each node in the guest's last copy."""
        if found_mib != self._found:
            self._found, self._merged, self._recount_at = found_mib, found_mib, now
        if self._merged and now >= self._recount_at:
            self._recount_at = now + _RECOUNT_S
            self._merged = at_most(self._merged, self._count_merged())

    def split(self, resident: ByNode, slow_nodes: Collection[int]) -> tuple[ByNode, float, float]:
        """Return the MiB that could move from each node, the demoted MiB and the merged MiB."""
        if not (slow_nodes or self._merged):
            return resident, 0, 0
        fast = {n: mib for n, mib in resident.items() if n not in slow_nodes}
        self._merged = {n: min(mib, fast[n]) for n, mib in self._merged.items() if n in fast}
        left = {n: mib - self._merged.get(n, 0) for n, mib in fast.items()}
        own = {n: mib for n, mib in left.items() if mib > 0}
        return own, sum(resident.get(n, 0) for n in slow_nodes), sum(self._merged.values())
