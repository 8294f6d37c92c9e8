"""The interrupts that land away from their NIC, or from the guest that has their device."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.host.paths.device import Device
from vnuioa_agent.host.process import GONE
from vnuioa_agent.host.vectors import Vectors, function_vectors, nic_vectors
from vnuioa_agent.model.affinity import shares
from vnuioa_agent.model.idlist import format_ids, name_nodes
from vnuioa_agent.model.topology import Topology
from vnuioa_agent.privsep.interrupts import InterruptControl
from vnuioa_agent.sampler.devices import pci_io_devices

# A guest is on each node that has this much of its memory.
_HOME_SHARE = 0.25


class Survey(NamedTuple):
    """`example` is a command that would steer one of the vectors that `problems` count."""

    vectors: int
    problems: list[str]
    example: str


def survey(
    machine: Machine, topology: Topology, nics: Sequence[Device], domains: Sequence[Domain]
) -> Survey:
    """Look at every vector of the guests' NICs and devices."""
    count, problems, example = 0, [], ""
    allowed = (
        InterruptControl(machine.root, machine.protected).allowed_cpus() - topology.polled_cpus
    )
    for what, nodes, vectors in _devices(machine, nics, domains):
        near = frozenset(cpu for n in nodes for cpu in topology.nodes[n].cpus)
        count += len(vectors.cpus)
        if near & allowed and (far := vectors.away_from(near)):
            elsewhere = name_nodes(topology.nodes_of(frozenset().union(*far.values())))
            problems.append(
                f"{len(far)} of the {len(vectors.cpus)} interrupts of {what}, "
                f"on {name_nodes(nodes)}, land on {elsewhere}"
            )
            cpus = format_ids(near & allowed)
            example = example or f"echo {cpus} > /proc/irq/{min(far)}/smp_affinity_list"
    return Survey(count, problems, example)


def _devices(
    machine: Machine, nics: Sequence[Device], domains: Sequence[Domain]
) -> Iterator[tuple[str, list[int], Vectors]]:
    root, topology = machine.root, machine.topology()
    for nic in nics:
        if nic.node is not None:
            yield nic.name, [nic.node], nic_vectors(root, nic.name)
    for domain in (domain for domain in domains if domain.running):
        for pci, _ in pci_io_devices(machine, topology, domain):
            with contextlib.suppress(*GONE):
                memory = shares(machine.protected.resident_mib(domain.name))
                home = [n for n in memory if memory[n] >= _HOME_SHARE]
                yield f"{pci.address} in {domain.name}", home, function_vectors(root, pci.address)
