"""How busy each CPU is and how full each node is."""

import dataclasses
import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TypeAlias

from vnuioa_agent.host.files import read, read_optional

_CPU_LINE = re.compile(r"cpu(\d.*)")
_MEMINFO_LINE = re.compile(r"([\w()]+):\s+(\d+) kB")


# One CPU's busy and idle time since boot.
CpuTicks: TypeAlias = tuple[int, int]


@dataclasses.dataclass(frozen=True)
class Memory:
    """`free_mib` counts reclaimable cache, which is `cache_mib`, and not reserved huge pages."""

    total_mib: int
    free_mib: int
    cache_mib: int = 0


def read_cpu_ticks(root: Path) -> dict[int, CpuTicks]:
    """Return the counters of each online CPU."""
    # Hundreds of lines may be read each second, and one call parses them far faster than a loop.
    lines = _CPU_LINE.findall(read(root / "proc/stat"))
    rows = json.loads(f"[[{'],['.join(lines).replace(' ', ',')}]]") if lines else ()
    # The guest columns that follow are already part of user and nice.
    return {
        cpu: (user + nice + system + irq + softirq + steal, idle + iowait)
        for cpu, user, nice, system, idle, iowait, irq, softirq, steal, *_ in rows
    }


def mean_load(
    before: Mapping[int, CpuTicks], after: Mapping[int, CpuTicks], cpus: Collection[int]
) -> float:
    """Return the paper's equation 7 over those of the CPUs that were online both times."""
    loads = []
    for cpu in cpus:
        if (early := before.get(cpu)) and (late := after.get(cpu)):
            busy, idle = late[0] - early[0], late[1] - early[1]
            loads.append(0.0 if busy <= 0 else busy / (busy + idle) if idle > 0 else 1.0)
    return sum(loads) / len(loads) if loads else 0.0


def read_memory(root: Path, node: int) -> Memory:
    """Return a node's memory. On a kernel without NUMA it is the whole host's."""
    directory = root / f"sys/devices/system/node/node{node}"
    text = read_optional(directory / "meminfo" if directory.exists() else root / "proc/meminfo")
    kib = {name: int(value) for name, value in _MEMINFO_LINE.findall(text or "")}
    cache = sum(kib.get(name, 0) for name in ("Active(file)", "Inactive(file)", "SReclaimable"))
    return Memory(kib.get("MemTotal", 0) >> 10, (kib.get("MemFree", 0) + cache) >> 10, cache >> 10)


def read_huge_page_splits(root: Path) -> int:
    """Return how many huge pages the kernel has split because it could not move them whole."""
    found = re.search(
        r"^thp_migration_split (\d+)", read_optional(root / "proc/vmstat") or "", re.M
    )
    return int(found[1]) if found else 0


def read_packets(root: Path) -> dict[str, int]:
    """Return the packets that each of the host's links has received and sent, in one read."""
    packets = {}
    for line in (read_optional(root / "proc/net/dev") or "").splitlines()[2:]:
        name, _, counters = line.rpartition(":")
        fields = counters.split(None, 10)
        packets[name.strip()] = int(fields[1]) + int(fields[9])
    return packets
