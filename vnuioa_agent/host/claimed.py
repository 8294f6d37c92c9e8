"""What Nova has claimed for a guest that has a NUMA topology, as its domain's XML shows."""

from collections.abc import Mapping
from typing import NamedTuple
from xml.etree import ElementTree

from vnuioa_agent.model.idlist import parse_ids
from vnuioa_agent.model.scheduling.nova_claim import GuestCell


class DomainClaim(NamedTuple):
    """`cells` pairs each with its node. `pinned_cpus` are the CPUs that no other guest may have."""

    cells: tuple[tuple[int, GuestCell], ...] = ()
    pinned_cpus: frozenset[int] = frozenset()
    emulator_cpus: int = 0


def claim_of(root: ElementTree.Element, extra_specs: Mapping[str, str]) -> DomainClaim:
    """Read a `domain` element. A vCPU that is pinned to one CPU is a dedicated one."""

    def ids(path: str, key: str, value: str) -> dict[int, frozenset[int]]:
        found = root.iterfind(f"{path}[@{key}][@{value}]")
        return {n: parse_ids(e.attrib[value]) for e in found for n in parse_ids(e.attrib[key])}

    if not (nodes := ids("numatune/memnode", "cellid", "nodeset")):
        return DomainClaim()
    pins = ids("cputune/vcpupin", "vcpu", "cpuset")
    dedicated = {vcpu: min(cpus) for vcpu, cpus in pins.items() if len(cpus) == 1}
    policy = "shared" if not dedicated else "dedicated" if len(dedicated) == len(pins) else "mixed"
    page_kib = {
        number: int(page.attrib["size"])
        for page in root.iterfind("memoryBacking/hugepages/page[@size][@nodeset]")
        for number in parse_ids(page.attrib["nodeset"])
    }
    cells = []
    for index, element in enumerate(root.iterfind("cpu/numa/cell[@cpus]")):
        number, vcpus = int(element.get("id", index)), parse_ids(element.attrib["cpus"])
        cell = GuestCell(
            shared=len(vcpus - dedicated.keys()),
            dedicated=len(vcpus & dedicated.keys()),
            memory_mib=int(element.get("memory", "0")) >> 10,
            policy=policy,
            pagesize=page_kib.get(number),
            thread_policy=extra_specs.get("hw:cpu_thread_policy"),
        )
        cells += [(node, cell) for node in sorted(nodes.get(number, ()))[:1]]
    emulator = frozenset[int]()
    if extra_specs.get("hw:emulator_threads_policy") == "isolate":
        pin = root.find("cputune/emulatorpin[@cpuset]")
        emulator = emulator if pin is None else parse_ids(pin.attrib["cpuset"])
    return DomainClaim(tuple(cells), emulator.union(dedicated.values()), len(emulator))
