"""What a libvirt domain's XML says about a guest."""

import dataclasses
from xml.etree import ElementTree

from vnuioa_agent.model import flavor
from vnuioa_agent.model.idlist import parse_ids
from vnuioa_agent.model.snapshot import Kind

_NOVA_NAMESPACE = "{http://openstack.org/xmlns/libvirt/nova/"

_PINNED = (
    "numatune",
    "cputune/vcpupin",
    "cputune/emulatorpin",
    "cputune/iothreadpin",
    "vcpu[@placement='auto']",
)
_MEMORY_CANNOT_MOVE = (
    "devices/hostdev[@type='pci']",
    "devices/hostdev[@type='mdev']",
    "devices/interface[@type='hostdev']",
    "devices/interface[@type='vdpa']",
    "launchSecurity",
    "memoryBacking/locked",
    "memoryBacking/source[@type='file']",
    "memoryBacking/hugepages",
)
_REALTIME = ("cputune/vcpusched[@scheduler='fifo']", "cputune/vcpusched[@scheduler='rr']")


@dataclasses.dataclass(frozen=True)
class Domain:
    """A guest's definition. `cpuset` is its own `<vcpu cpuset>`, which it must never leave."""

    uuid: str
    name: str
    running: bool
    managed_by_nova: bool
    kind: Kind
    workload: flavor.Workload
    vcpus: int
    memory_mib: int
    cpuset: frozenset[int] | None
    bound_to: frozenset[int]
    huge_pages: bool
    realtime: bool
    interfaces: tuple[str, ...]
    pci_interfaces: tuple[str, ...]


def parse_domain(xml: str) -> Domain:
    """Read the XML that libvirt returns, in which every size is in KiB."""
    root = ElementTree.fromstring(xml)

    def has(*paths: str) -> bool:
        return any(root.find(path) is not None for path in paths)

    nova = [e for e in root.iterfind("metadata/{*}instance") if e.tag.startswith(_NOVA_NAMESPACE)]
    extra_specs = {
        spec.get("name", ""): spec.text or ""
        for instance in nova
        for spec in instance.iterfind("{*}flavor/{*}extraSpecs/{*}extraSpec")
    }
    if not nova or flavor.demand_of(extra_specs) is flavor.Demand.OFF:
        kind = Kind.FOREIGN
    elif has(*_PINNED):
        kind = Kind.NOVA_NUMA
    else:
        kind = Kind.PASSTHROUGH if has(*_MEMORY_CANNOT_MOVE) else Kind.FLOATING

    pci_interfaces = tuple(
        _pci_address(address)
        for address in root.iterfind("devices/interface[@type='hostdev']/source/address")
    )
    workload = flavor.workload_of(extra_specs)
    if workload is flavor.Workload.AUTO and pci_interfaces:
        # Its packets bypass the host, and nobody asks for such a port to leave it idle.
        workload = flavor.Workload.IO
    cpuset = next((vcpu.get("cpuset") for vcpu in root.iterfind("vcpu")), None)
    return Domain(
        uuid=root.findtext("uuid", ""),
        name=root.findtext("name", ""),
        running=root.get("id", "-1") != "-1",
        managed_by_nova=bool(nova),
        kind=kind,
        workload=workload,
        vcpus=int(root.findtext("vcpu", "1")),
        memory_mib=int(root.findtext("memory", "0")) >> 10,
        cpuset=parse_ids(cpuset) if cpuset else None,
        bound_to=frozenset(
            node
            for binding in root.iterfind("numatune/*[@nodeset]")
            if binding.get("mode", "strict") in ("strict", "restrictive")
            for node in parse_ids(binding.attrib["nodeset"])
        ),
        huge_pages=has("memoryBacking/hugepages"),
        realtime=has(*_REALTIME),
        interfaces=tuple(
            next((target.get("dev", "") for target in interface.iterfind("target")), "")
            for interface in root.iterfind("devices/interface")
            if interface.get("type") != "hostdev"
        ),
        pci_interfaces=pci_interfaces,
    )


def _pci_address(address: ElementTree.Element) -> str:
    parts = (int(address.get(name, "0"), 0) for name in ("domain", "bus", "slot", "function"))
    return "{:04x}:{:02x}:{:02x}.{:x}".format(*parts)
