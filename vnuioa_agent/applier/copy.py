"""One guest's memory on its way to other nodes."""

from collections.abc import Callable

from vnuioa_agent.host.pages import BATCH_MIB, PAGE_MIB, PageMover, stray_batches
from vnuioa_agent.host.process import Process
from vnuioa_agent.model.errors import Refused
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.idlist import name_nodes


class Copy:
    """A copy that advances one batch at a time, so that it can pause between any two."""

    def __init__(self, process: Process, mover: PageMover, nodes: Nodes) -> None:
        self._process = process
        self._mover = mover
        self._batches = stray_batches(process, mover, nodes)
        self._sent_mib = dict.fromkeys(nodes, 0.0)
        self.total_mib = self.stray_mib()

    @property
    def sent_mib(self) -> float:
        """The MiB that the kernel has been asked to move."""
        return sum(self._sent_mib.values())

    def stray_mib(self) -> float:
        """Read from the kernel how much of the guest's memory is still on other nodes."""
        resident = self._process.resident_mib()
        return sum(mib for node, mib in resident.items() if node not in self._sent_mib)

    def step(self, spare_mib: Callable[[int], float]) -> float | None:
        """Move one batch and return its MiB, or None at the end. Raise Refused to give up."""
        if not self._process.alive():
            raise Refused("it is gone")
        batch = next(self._batches, None)
        if not batch:
            return None if batch is None else 0.0
        with_room = [node for node in self._sent_mib if spare_mib(node) >= BATCH_MIB]
        if not with_room:
            raise Refused(f"{name_nodes(self._sent_mib)} ran short of free memory")
        node = min(with_room, key=self._sent_mib.__getitem__)
        self._mover.move(self._process.pid, batch, node)
        self._sent_mib[node] += len(batch) * PAGE_MIB
        return len(batch) * PAGE_MIB
