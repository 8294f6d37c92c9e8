"""What the agent reads that only root may. In the daemon, its privileged helper does this."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path

from vnuioa_agent.host import libvirt_files
from vnuioa_agent.host.caches import read_cache_tolerance
from vnuioa_agent.host.cpus import NovaCpus
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.paths import dpdk, ovsdb
from vnuioa_agent.host.paths.openflow import read_networks
from vnuioa_agent.host.process import Process
from vnuioa_agent.host.unmovable import merged_mib
from vnuioa_agent.model.errors import Unavailable, one_line


@dataclasses.dataclass(frozen=True)
class NovaFacts:
    """What nova-compute's files say. `compute_id` is the name and the content of that file.

    `packs_cells` is None where there is no file to say. `ratios` are the allocation ratios of CPUs
    and of RAM.
    """

    cpus: NovaCpus = dataclasses.field(default_factory=NovaCpus)
    host: str | None = None
    compute_id: tuple[Path, bytes] | None = None
    packs_cells: bool | None = None
    ratios: tuple[float, float] = (4.0, 1.0)


class Protected:
    """Each method returns the facts that we need, never a whole file, which may hold secrets."""

    def __init__(self, root: Path, read_nova: Callable[[], NovaFacts] = NovaFacts) -> None:
        self._root = root
        self._read_nova = read_nova

    def nova(self) -> NovaFacts:
        """Return what Nova's files say now."""
        return self._read_nova()

    def switch(self) -> ovsdb.Switch:
        """Return Open vSwitch's wiring, or raise Unavailable."""
        return ovsdb.read_switch(self._root)

    def ovn_networks(self, bridge: str) -> dict[int, frozenset[int]]:
        """Return the networks of each port number on OVN's bridge, or raise Unavailable."""
        if "/" in bridge:
            raise Unavailable(f"{one_line(bridge)} is not the name of a bridge")
        return read_networks((self._root / ovsdb.SOCKET).with_name(f"{bridge}.mgmt"))

    def polled_cpus(self, other_config: Mapping[str, str]) -> frozenset[int]:
        """Return the CPUs that Open vSwitch polls on, given its settings."""
        return dpdk.polled_cpus(self._root, other_config)

    def cache_tolerance(self) -> int:
        """Return how large a process the kernel's cache-aware scheduling takes, or 0 for none."""
        return read_cache_tolerance(self._root)

    def resolve(self, path: str) -> str:
        """Return where a disk's path leads."""
        resolved, root = (self._root / path.lstrip("/")).resolve(), self._root.resolve()
        return f"/{resolved.relative_to(root)}" if resolved.is_relative_to(root) else path

    def domain(self, name: str) -> Domain:
        """Return a domain without asking libvirtd, which is slow to answer while it starts one."""
        return libvirt_files.domain_named(self._root, name)

    def running_names(self) -> list[str]:
        """Return the names of the started domains."""
        return libvirt_files.running_names(self._root)

    def resident_mib(self, name: str) -> dict[int, float]:
        """Return a guest's own memory on each node, from its page tables."""
        _, pid = libvirt_files.running_domain(self._root, name)
        return Process.numbered(self._root, pid).resident_mib()

    def merged_mib(self, name: str) -> float:
        """Return the most of a guest's memory that KSM can have merged."""
        _, pid = libvirt_files.running_domain(self._root, name)
        return merged_mib(self._root, Process.numbered(self._root, pid))
