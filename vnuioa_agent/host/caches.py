"""The host's last-level caches, from sysfs."""

import os
from collections.abc import Mapping
from pathlib import Path

from vnuioa_agent.host.files import read, read_as, read_ids, read_optional
from vnuioa_agent.model.idlist import ids_in_mask
from vnuioa_agent.model.topology import Cache, Node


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


def kernel_balances_caches(root: Path) -> bool:
    """Return whether the kernel draws a process's threads into one cache, as Linux 7.2 can."""
    directory = root / "sys/kernel/debug/sched/llc_balancing"
    try:
        return all(read(directory / name) != "0" for name in ("enabled", "aggr_tolerance"))
    except OSError:  # A kernel in lockdown lists these files but hides them. They start as on.
        return os.access(directory, os.F_OK)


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
