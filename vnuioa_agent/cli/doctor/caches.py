"""What a host's cores and caches are, and whether a lease on a cache can do anything there."""

from vnuioa_agent.host.latency import core_probe, store
from vnuioa_agent.host.machine import Machine


def describe_caches(machine: Machine, cache_leases: bool) -> str:
    """Return the details of the check. None of them is a fault."""
    topology = machine.topology()
    cpus, cores = len(topology.cpus), topology.count_cores(topology.cpus)
    facts = [f"{cpus} threads on {cores} cores" if cores < cpus else "no hyper-threads"]
    if not topology.caches:
        facts.append("the kernel tells of no caches")
    elif not topology.node_caches:
        facts.append("no node has several shared caches, so no lease is for a cache")
    else:
        whom = "busy guests" if cache_leases else "guests with vnuioa:cache=one"
        facts.append(f"{len(topology.caches)} caches, which {whom} may lease")
        if machine.protected.cache_tolerance():
            facts.append(
                "the kernel's cache-aware scheduling keeps those that are within its limits"
            )
    if latency := store.read_cores(machine.probe_file, topology):
        facts.append(core_probe.describe(latency))
    return "; ".join(facts)
