"""Why floating guests lack CPUs that the operator meant them to have."""

from collections.abc import Sequence
from typing import NamedTuple

from vnuioa_agent.host.cpus import NovaCpus, allowed_cpus, floating_cpus
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.model.idlist import format_ids, name_nodes
from vnuioa_agent.model.topology import Topology


class Lack(NamedTuple):
    """What is missing and why, and what to do."""

    details: str
    fix: str


def lack_of_cpus(topology: Topology, nova: NovaCpus, domains: Sequence[Domain]) -> Lack | None:
    """Look for a host, a node of the shared set or a guest that is left with no CPU at all."""
    floating = floating_cpus(topology, nova, domains)
    guests = [domain for domain in domains if domain.running and domain.kind.movable]
    shared = nova.shared or frozenset()
    stranded = [guest for guest in guests if not allowed_cpus(guest, floating)]
    theirs = frozenset(cpu for guest in stranded for cpu in guest.cpuset or topology.cpus)
    fix = "Change that, or cpu_shared_set."
    if not floating and (shared or guests):
        what, lost = "floating guests have no CPU, so none is moved", shared or theirs
    elif nodes := set(topology.nodes_of(shared)) - set(topology.nodes_of(floating)):
        what = f"floating guests have no CPU on {name_nodes(nodes)}"
        lost = frozenset(cpu for n in nodes for cpu in topology.nodes[n].cpus & shared)
    elif stranded:
        what, lost = f"{stranded[0].name} has no shared CPU in its own cpuset", theirs
        what += f", nor have {len(stranded) - 1} other guests" if stranded[1:] else ""
        fix = "Hard reboot each such guest, so that Nova gives it the present cpu_shared_set."
    else:
        return None
    causes = {
        "isolated by isolcpus": topology.isolated_cpus,
        "polled by Open vSwitch (pmd-cpu-mask)": topology.polled_cpus,
        "outside the cpuset of the guests' parent cgroup (AllowedCPUs)": topology.withheld_cpus,
        "in cpu_dedicated_set": nova.dedicated,
        "offline or absent": lost - topology.cpus,
        "outside cpu_shared_set": lost - (shared or lost),
    }
    found = (
        f"CPUs {format_ids(lost & cpus)} are {why}" for why, cpus in causes.items() if lost & cpus
    )
    return Lack(f"{what}: {', and '.join(found)}", fix)
