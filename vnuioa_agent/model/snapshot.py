"""One host at one moment: all that a policy may know about it."""

import dataclasses
from collections.abc import Collection, Mapping

from vnuioa_agent.model.affinity import ByNode
from vnuioa_agent.model.backports import StrEnum
from vnuioa_agent.model.flavor import CacheUse, Workload
from vnuioa_agent.model.topology import Latency


class Kind(StrEnum):
    """What may be moved: all of a floating guest, the vCPUs of a passthrough one, else nothing."""

    FLOATING = "floating"
    PASSTHROUGH = "passthrough"
    NOVA_NUMA = "nova_numa"
    FOREIGN = "foreign"

    @property
    def movable(self) -> bool:
        """Whether the guest's threads may be confined."""
        return self in (Kind.FLOATING, Kind.PASSTHROUGH)


@dataclasses.dataclass(frozen=True)
class NodeState:
    """A node. `cpus` and `load` cover the CPUs that floating guests may use.

    `siblings` of those CPUs are not the first thread of their core, and each adds `sibling_worth`
    of a core. `load` is a share of the resulting capacity.
    """

    cpus: int
    load: float
    memory_mib: float
    free_mib: float
    siblings: int = 0
    sibling_worth: float = 1.0

    @property
    def cores(self) -> int:
        """The physical cores behind its CPUs."""
        return self.cpus - self.siblings

    @property
    def capacity(self) -> float:
        """The work that it does with every CPU busy, in cores."""
        return self.cpus - self.siblings * (1 - self.sibling_worth)

    @property
    def speed(self) -> float:
        """The work that a busy CPU does at this load, in cores."""
        work = self.load * self.capacity
        if not self.siblings or work <= self.cores:
            return 1.0
        return work / (self.cores + (work - self.cores) / self.sibling_worth)


@dataclasses.dataclass(frozen=True)
class CacheState:
    """The shared CPUs of one of a node's several caches. `busy` is in CPUs."""

    node: int
    cores: int
    busy: float = 0.0


def mean_load(nodes: Collection[NodeState]) -> float:
    """Return the load of a whole host."""
    work = sum(node.load * node.capacity for node in nodes)
    return work / (sum(node.capacity for node in nodes) or 1)


@dataclasses.dataclass(frozen=True)
class Instance:
    """A running guest. `cpu_demand` is in CPUs, and `workload` is what its domain declares.

    `access_share` is the paper's NC, and is empty where residence has to stand in for it.
    `sources` says where each figure came from, and `untraced` why a port or disk has no known node.
    `cpu_wait` is the share of the time that its worst vCPU was ready to run but had no CPU.
    `bound_vcpus` counts the vCPUs that Nova holds to each node's shared CPUs, and `io_threads` the
    CPUs that its vhost, I/O and emulator threads keep busy. `resident_mib` leaves out the pages
    that the kernel has demoted to slow memory, and those that KSM is known to hold in place.
    `cache_share` is `run_share` by cache, and its own cpuset lacks CPUs of the `barred_caches`.
    If it is `cache_balanced`, the kernel itself draws its threads into one cache. Its flavor may
    have `required` locality.
    """

    uuid: str
    kind: Kind
    vcpus: int
    cpu_demand: float
    memory_mib: float
    io_per_s: float
    run_share: ByNode
    resident_mib: ByNode
    device_share: ByNode
    confined_to: tuple[int, ...] = ()
    name: str = ""
    workload: Workload = Workload.AUTO
    realtime: bool = False
    access_share: ByNode = dataclasses.field(default_factory=dict)
    cpi: float | None = None
    sources: Mapping[str, str] = dataclasses.field(default_factory=dict)
    untraced: Mapping[str, str] = dataclasses.field(default_factory=dict)
    cpu_wait: float | None = None
    display_name: str = ""
    bound_vcpus: ByNode = dataclasses.field(default_factory=dict)
    io_threads: int = 0
    demoted_mib: float = 0
    merged_mib: float = 0
    paused: bool = False
    cache_use: CacheUse = CacheUse.AUTO
    cache_share: Mapping[int, float] = dataclasses.field(default_factory=dict)
    barred_caches: tuple[int, ...] = ()
    cache_balanced: bool = False
    required: bool = False

    @property
    def used_memory(self) -> ByNode:
        """Where the memory that it uses lies, in any unit."""
        return self.access_share or self.resident_mib

    def but(self, **changes: object) -> "Instance":
        """Each cycle copies every guest, and `dataclasses.replace` takes six times as long."""
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), **changes)
        return changed


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """A host's nodes and guests. With `numa_balancing`, the kernel draws pages to the vCPUs.

    `cache_mib` is the part of a node's `free_mib` that the kernel would have to reclaim.
    `shortfall_mib` is the RAM that guests bound to a node have yet to touch, and that the node does
    not have. `caches` go by their first CPU, and are given only where some node has several. With
    `cache_balancing`, the kernel has cache-aware scheduling, which passes over large guests.
    """

    nodes: Mapping[int, NodeState]
    latency: Latency
    instances: tuple[Instance, ...]
    nodes_trustworthy: bool = True
    latency_source: str = "firmware"
    numa_balancing: bool = False
    cache_mib: ByNode = dataclasses.field(default_factory=dict)
    shortfall_mib: ByNode = dataclasses.field(default_factory=dict)
    caches: Mapping[int, CacheState] = dataclasses.field(default_factory=dict)
    cache_balancing: bool = False
