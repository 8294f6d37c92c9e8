"""The host's last-level caches, from sysfs."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from vnuioa_agent.host.files import read, read_as, read_ids, read_optional
from vnuioa_agent.model.idlist import ids_in_mask
from vnuioa_agent.model.topology import Cache, Node, Topology

# From exceed_llc_capacity() and invalid_llc_nr() in Linux 7.3's kernel/sched/fair.c.
_ANY_SIZE, _CACHES_PER_STEP, _FITS = 100, 256, 0.8


def read_caches(directory: Path, nodes: Mapping[int, Node]) -> tuple[Cache, ...]:
    """Return the last cache of each CPU under `directory`, in the order of their first CPUs.

    A cache's `id` repeats between sockets on some hosts, so only the CPUs that share it tell.
    """
    node_of = {cpu: n for n in sorted(nodes, reverse=True) for cpu in nodes[n].cpus}
    caches, covered = [], set[int]()
    for cpu in sorted(node_of):
        if cpu not in covered and (index := _last_level(directory / f"cpu{cpu}/cache")):
            cpus = read_shared(index, "shared_cpu_list", "shared_cpu_map") | {cpu}
            cpus = cpus.intersection(node_of) - covered
            size_mib = read_as(_mib, index / "size")
            caches.append(Cache(min(node_of[each] for each in cpus), cpus, size_mib))
            covered |= cpus
    return tuple(caches)


def read_cache_tolerance(root: Path) -> int:
    """Return `aggr_tolerance` of the kernel's cache-aware scheduling, or 0 if that is off."""
    directory = root / "sys/kernel/debug/sched/llc_balancing"
    try:
        return int(read(directory / "aggr_tolerance")) if read(directory / "enabled") != "0" else 0
    except OSError:  # A kernel in lockdown lists these files but hides them. They start as 1.
        return int(os.access(directory, os.F_OK))


class CacheBalancer(NamedTuple):
    """The largest process that the kernel's cache-aware scheduling draws into one cache."""

    most_mib: float = 0
    most_cpus: float = 0

    @classmethod
    def of(cls, tolerance: int, numa_balancing: bool, topology: Topology) -> "CacheBalancer":
        """Apply the kernel's limits. Only NUMA balancing tells it how much memory is in use."""
        if not 0 < tolerance < _ANY_SIZE:
            return cls(math.inf, math.inf) if tolerance else cls()
        cache = min(topology.caches, key=lambda cache: (cache.size_mib or 0, len(cache.cpus)))
        most_mib = (cache.size_mib or 0) * (1 + (tolerance - 1) * _CACHES_PER_STEP)
        most_cpus = _FITS * tolerance * topology.count_cores(cache.cpus)
        return cls(most_mib if numa_balancing else math.inf, most_cpus)

    def takes(self, resident_mib: float, busy_cpus: float) -> bool:
        """Return whether it is sure to take a guest, which may be using all of its memory."""
        return resident_mib <= self.most_mib and busy_cpus < self.most_cpus


def read_shared(directory: Path, as_list: str, as_mask: str) -> frozenset[int]:
    """Return a set of CPUs that older kernels give only as a mask."""
    listed = read_ids(directory / as_list)
    return listed or read_as(ids_in_mask, directory / as_mask) or frozenset()


def _last_level(directory: Path) -> Path | None:
    for_data = (p for p in directory.glob("index*") if read_optional(p / "type") != "Instruction")
    return max(for_data, key=lambda index: read_as(int, index / "level") or 0, default=None)


def _mib(text: str) -> float:
    mib = int(text.removesuffix("K")) / 1024
    return int(mib) if mib.is_integer() else mib
