"""Every change that can be made to a guest. This side takes nothing on trust from its caller."""

import contextlib
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from vnuioa_agent.host import libvirt_files, pages
from vnuioa_agent.host.cgroup import Cgroup
from vnuioa_agent.host.cpus import NovaCpus, released_cpus
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.files import read_ids
from vnuioa_agent.host.pages import PageMover, Span
from vnuioa_agent.host.process import GONE, Process
from vnuioa_agent.host.protected import Protected
from vnuioa_agent.model.errors import Error, Refused
from vnuioa_agent.model.idlist import format_ids
from vnuioa_agent.model.move import BATCH_MIB
from vnuioa_agent.model.snapshot import Kind

_START_POLL_S = 0.002
_MAX_START_WAIT_S = 1.0


class NotAGuest(Refused):
    """The process is not, or not yet, in the cgroup that libvirt makes for the domain."""


class GuestControl:
    """Guests are named, never numbered: the process and the cgroup come from libvirt's files."""

    def __init__(self, root: Path, protected: Protected, mover: Callable[[], PageMover]) -> None:
        self._root = root
        self._protected = protected
        self._mover = mover
        self._nova_cpus = NovaCpus()

    def confine(self, name: str, cpus: Collection[int]) -> None:
        """Hold all of a guest's threads to these CPUs."""
        domain, _, cgroup = self._find(name)
        wanted = frozenset(cpus)
        if not domain.kind.movable:
            raise Refused(f"it is now a {domain.kind} guest")
        nova = self._nova()
        allowed = self._cpus("online") - self._cpus("isolated") - nova.dedicated
        allowed &= cgroup.parent_allows() or allowed
        if outside := wanted - (allowed & (domain.cpuset or allowed) & (nova.shared or allowed)):
            raise Refused(f"it may not use CPUs {format_ids(outside)}")
        if len(wanted) < domain.vcpus:
            raise Refused("it would have fewer CPUs than vCPUs")
        # A set that libvirt's own do not hold would override them, or fail a boot. While a guest
        # starts, libvirt may write one at any moment, so look both before and after.
        if cgroup.children_allow(wanted):
            cgroup.set_cpus(wanted)
            if cgroup.children_allow(wanted):
                return
            self.release(name)
        raise Refused("libvirt holds its threads to other CPUs")

    def confine_at_start(self, name: str, cpus: Collection[int], wait_s: float) -> bool:
        """Confine a guest the moment that it has a cgroup. Return false if it has none by then.

        The wait is on this side, where nothing else that the agent does can make it late.
        """
        deadline = time.monotonic() + min(wait_s, _MAX_START_WAIT_S)
        while True:
            with contextlib.suppress(*GONE, NotAGuest):
                self.confine(name, cpus)
                return True
            if time.monotonic() >= deadline:
                return False
            time.sleep(_START_POLL_S)

    def release(self, name: str) -> bool:
        """Give a guest back the CPUs that it started with. Return whether it was confined."""
        domain, _, cgroup = self._find(name)
        online = self._cpus("online")
        # Offline CPUs are included, so that the guest gets them when they come back.
        present = self._cpus("present") or online
        cpus = released_cpus(domain, present, self._cpus("isolated"), self._nova().dedicated)
        if cgroup.cpus() in (None, frozenset(), cpus):
            return False
        cgroup.set_cpus(cpus)
        return True

    def stray_spans(self, name: str, nodes: Collection[int]) -> list[Span]:
        """Return the address ranges in which a guest has pages on other nodes."""
        return pages.stray_spans(self._find(name)[1], nodes)

    def move(self, name: str, batch: Sequence[Span], nodes: Collection[int], target: int) -> float:
        """Send a batch's pages that lie on none of the nodes to the target; return their MiB."""
        process = self._floating(name)
        if sum(abs(high - low) for low, high in batch) > BATCH_MIB << 20:
            raise Refused(f"a batch is at most {BATCH_MIB} MiB")
        return pages.move_strays(self._mover(), process.pid, batch, nodes, target)

    def visible_mib(self, name: str) -> dict[int, float]:
        """Return how much of a guest's RAM `move` could find on each node."""
        domain, process, _ = self._find(name)
        return pages.visible_mib(self._mover(), process, domain.memory_mib)

    def move_at_once(self, name: str, source: int, target: int) -> None:
        """Send all that a guest has on one node to another. Nothing can pace or stop this."""
        self._mover().migrate(self._floating(name).pid, source, target)

    def _floating(self, name: str) -> Process:
        domain, process, _ = self._find(name)
        if domain.kind is not Kind.FLOATING:
            raise Refused(f"it is now a {domain.kind} guest")
        return process

    def _find(self, name: str) -> tuple[Domain, Process, Cgroup]:
        domain, pid = libvirt_files.running_domain(self._root, name)
        process = Process.numbered(self._root, pid)
        cgroup = Cgroup.of(self._root, process)
        # libvirt's record can outlive QEMU, and the id then names some other process.
        if cgroup is None or not cgroup.is_of_run(domain.run_id):
            raise NotAGuest(f"process {pid} is not in a cgroup that libvirt made for it")
        return domain, process, cgroup

    def _cpus(self, which: str) -> frozenset[int]:
        return read_ids(self._root / "sys/devices/system/cpu" / which) or frozenset()

    def _nova(self) -> NovaCpus:
        """A mistake in nova.conf must not keep a guest from being released."""
        with contextlib.suppress(Error, OSError):
            self._nova_cpus = self._protected.nova().cpus
        return self._nova_cpus
