"""Pages that the kernel has put where they are on purpose: demoted ones, and merged ones."""

from pathlib import Path

from vnuioa_agent.host.files import read_optional
from vnuioa_agent.host.pages import PAGE_MIB
from vnuioa_agent.host.process import Process
from vnuioa_agent.model.topology import Topology


def slow_nodes(root: Path, topology: Topology) -> frozenset[int]:
    """Return the nodes that the kernel demotes cold pages to, if it tiers memory."""
    promotes = read_optional(root / "proc/sys/kernel/numa_balancing") in ("2", "3")
    demotes = read_optional(root / "sys/kernel/mm/numa/demotion_enabled") == "true"
    without_cpus = frozenset(n for n, node in topology.nodes.items() if not node.cpus)
    return without_cpus if promotes or demotes else frozenset()


def host_merged_mib(root: Path) -> float:
    """Return the memory that KSM has merged, counted once for each process that maps it."""
    counts = (read_optional(root / f"sys/kernel/mm/ksm/pages_{n}") for n in ("shared", "sharing"))
    return sum(int(count or 0) for count in counts) * PAGE_MIB


def merged_mib(root: Path, process: Process) -> float:
    """Return how much of a process's memory KSM has merged.

    Before Linux 5.19 nothing says whose those pages are, so all of the host's may be its own.
    """
    pages = read_optional(process.directory / "ksm_merging_pages")
    return host_merged_mib(root) if pages is None else int(pages) * PAGE_MIB
