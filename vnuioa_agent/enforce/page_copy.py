"""One guest's memory on its way to other nodes."""

from collections.abc import Callable, Collection
from pathlib import Path

from vnuioa_agent.host.cgroup import Cgroup
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.pages import batches
from vnuioa_agent.host.process import Process
from vnuioa_agent.host.protected import Protected
from vnuioa_agent.host.usage import read_huge_page_splits
from vnuioa_agent.model.errors import Refused
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.idlist import name_nodes
from vnuioa_agent.model.move import BATCH_MIB
from vnuioa_agent.privsep.guests import GuestControl

# A guest may lose one huge page for other reasons.
_MAX_SPLITS, _HUGE_PAGE_MIB = 1, 2


class Copy:
    """A copy that advances one batch at a time, so that it can pause between any two.

    It leaves alone the pages on `slow_nodes`, which the kernel has demoted. A `rescue` goes on
    although huge pages split.
    """

    def __init__(
        self,
        root: Path,
        protected: Protected,
        control: GuestControl,
        domain: Domain,
        nodes: Nodes,
        slow_nodes: Collection[int] = (),
        rescue: bool = False,
    ) -> None:
        self._root = root
        self._protected = protected
        self._control = control
        self._name = domain.name
        self._process = Process.of(root, domain.name, domain.uuid)
        self._nodes = nodes
        self._left_alone = (*nodes, *slow_nodes)
        self._batches = batches(control.stray_spans(domain.name, self._left_alone))
        self._sent_mib = dict.fromkeys(nodes, 0.0)
        self._rescue, self._splits = rescue, 0
        self._cgroup = Cgroup.of(root, self._process)
        self._most_huge_mib = 0.0
        self.total_mib = self.stray_mib()

    @property
    def sent_mib(self) -> float:
        """What its batches have moved so far."""
        return sum(self._sent_mib.values())

    def stray_mib(self) -> float:
        """Read from the kernel how much of the guest's memory is still on other nodes."""
        return sum(self.strays().values())

    def strays(self) -> dict[int, float]:
        """Read that for each of those nodes."""
        self._check_same_run()
        resident = self._protected.resident_mib(self._name)
        return {node: mib for node, mib in resident.items() if node not in self._left_alone}

    def step(self, spare_mib: Callable[[int], float]) -> float | None:
        """Move one batch and return its MiB, or None at the end. Raise Refused to give up."""
        self._check_same_run()
        batch = next(self._batches, None)
        if batch is None:
            return None
        if not self._rescue and self._splits_its_huge_pages():
            raise Refused(f"huge pages began to split on their way to {name_nodes(self._nodes)}")
        with_room = [node for node in self._nodes if spare_mib(node) >= BATCH_MIB]
        if not with_room:
            raise Refused(f"{name_nodes(self._nodes)} ran short of free memory")
        node = min(with_room, key=self._sent_mib.__getitem__)
        splits = read_huge_page_splits(self._root)
        mib = self._control.move(self._name, batch, self._left_alone, node)
        self._splits += read_huge_page_splits(self._root) - splits
        self._sent_mib[node] += mib
        return mib

    def _splits_its_huge_pages(self) -> bool:
        """The count of splits is the whole host's, so the guest must also have lost huge pages."""
        huge_mib = self._cgroup.huge_page_mib() if self._cgroup else None
        if huge_mib is None:
            return self._splits > _MAX_SPLITS
        self._most_huge_mib = max(self._most_huge_mib, huge_mib)
        return min(self._splits, (self._most_huge_mib - huge_mib) / _HUGE_PAGE_MIB) > _MAX_SPLITS

    def _check_same_run(self) -> None:
        """After a hard reboot the name is the same, and nothing else is."""
        if not self._process.alive():
            raise Refused("it is gone")


class UnpacedCopy(Copy):
    """A copy that takes one node's pages at each step. It also finds those that batches cannot."""

    _done: frozenset[int] = frozenset()

    def step(self, spare_mib: Callable[[int], float]) -> float | None:
        """Move what one node holds and return its MiB, or None at the end."""
        if not (strays := {n: mib for n, mib in self.strays().items() if n not in self._done}):
            return None
        source, target = max(strays, key=strays.__getitem__), max(self._nodes, key=spare_mib)
        if spare_mib(target) < strays[source]:
            raise Refused(f"{name_nodes(self._nodes)} ran short of free memory")
        self._control.move_at_once(self._name, source, target)
        self._done |= {source}
        return strays[source]
