"""What a libvirt domain's XML says about a guest."""

import collections
import dataclasses
from xml.etree import ElementTree

from vnuioa_agent.host import xml_parsing
from vnuioa_agent.host.claimed import DomainClaim, claim_of
from vnuioa_agent.model import flavor
from vnuioa_agent.model.flavor import CacheUse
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
_PERSISTENT_MEMORY = ("devices/memory[@model='nvdimm']", "devices/memory[@model='virtio-pmem']")
_NO_CLAIM = DomainClaim()
_QUOTAS = ("cputune/quota", "cputune/global_quota")
_REALTIME = ("cputune/vcpusched[@scheduler='fifo']", "cputune/vcpusched[@scheduler='rr']")


@dataclasses.dataclass(frozen=True)
class Disk:
    """A disk is a file or a block device at `path`, or is served by one of `hosts`."""

    target: str
    path: str = ""
    is_block: bool = False
    hosts: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Domain:
    """A guest's definition. `cpuset` is its own `<vcpu cpuset>`, which it must never leave.

    `interfaces` are the host's links for its virtual ports. `pci_interfaces` are the addresses of
    its SR-IOV ports, and `pci_devices` those of the other devices that it is given whole.
    `vdpa_ports` are names such as vhost-vdpa-0, and `mdevs` are UUIDs, such as a vGPU's.
    `paused` is not in the XML, so only libvirt's listing sets it. Nova may not migrate a
    guest live if it `has_secrets`, as in a TPM or encrypted memory, nor at all if it `has_shares`.
    `project` and `flavor` hold the id and the name of each, as far as Nova wrote them.
    `display_name` is the name that Nova shows, which is the tenant's to choose.
    `bound_mib` pairs each set of nodes with the RAM that may lie only there, and `vcpu_pins` each
    set of CPUs with the number of vCPUs that are pinned to it. `lacks_extra_specs` is true for a
    domain that Nova 31 or earlier wrote, as later releases write even an empty list of them.
    """

    uuid: str
    name: str
    run_id: int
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
    pci_devices: tuple[str, ...]
    disks: tuple[Disk, ...]
    pinned: bool
    project: frozenset[str] = frozenset()
    flavor: frozenset[str] = frozenset()
    cpu_capped: bool = False
    block_job: bool = False
    display_name: str = ""
    bound_mib: tuple[tuple[frozenset[int], float], ...] = ()
    vcpu_pins: tuple[tuple[frozenset[int], int], ...] = ()
    lacks_extra_specs: bool = False
    project_id: str = ""
    vdpa_ports: tuple[str, ...] = ()
    mdevs: tuple[str, ...] = ()
    paused: bool = False
    claim: DomainClaim = _NO_CLAIM
    has_secrets: bool = False
    has_shares: bool = False
    cache_use: CacheUse = CacheUse.AUTO
    required: bool = False


def parse_domain(xml: str) -> Domain:
    """Read the XML that libvirt returns, or raise Refused."""
    with xml_parsing.refusing_damage():
        return domain_of(xml_parsing.parse(xml))


def domain_of(root: ElementTree.Element) -> Domain:
    """Read a `domain` element as libvirt writes it, with every size in KiB."""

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

    def addresses(device: str) -> tuple[str, ...]:
        return tuple(map(_pci_address, root.iterfind(f"devices/{device}/source/address")))

    def names(path: str) -> frozenset[str]:
        found = (element for instance in nova for element in instance.iterfind(path))
        texts = (text.strip() for e in found for text in (*e.attrib.values(), e.text or ""))
        return frozenset(filter(None, texts))

    cpuset = next((vcpu.get("cpuset") for vcpu in root.iterfind("vcpu")), None)
    # libvirt counts persistent memory in, though it lies on a device and takes no RAM.
    persistent = (e for path in _PERSISTENT_MEMORY for e in root.iterfind(f"{path}/target/size"))
    memory_kib = int(root.findtext("memory", "0")) - sum(int(e.text or 0) for e in persistent)
    memory_mib = memory_kib >> 10
    pins = (parse_ids(pin.get("cpuset", "")) for pin in root.iterfind("cputune/vcpupin"))
    return Domain(
        uuid=root.findtext("uuid", ""),
        name=root.findtext("name", ""),
        run_id=int(root.get("id", "-1")),
        running=root.get("id", "-1") != "-1",
        managed_by_nova=bool(nova),
        lacks_extra_specs=any(e.find("{*}flavor/{*}extraSpecs") is None for e in nova),
        kind=kind,
        workload=flavor.workload_of(extra_specs),
        required=flavor.demand_of(extra_specs) is flavor.Demand.REQUIRED,
        cache_use=flavor.cache_use_of(extra_specs),
        vcpus=int(root.findtext("vcpu", "1")),
        memory_mib=memory_mib,
        cpuset=parse_ids(cpuset) if cpuset else None,
        bound_to=_bound_nodes(root, "*"),
        bound_mib=_bound_mib(root, memory_mib),
        vcpu_pins=tuple(collections.Counter(pins).items()),
        claim=claim_of(root, extra_specs),
        has_secrets=has("devices/tpm", "launchSecurity"),
        has_shares=has("devices/filesystem"),
        huge_pages=has("memoryBacking/hugepages"),
        realtime=has(*_REALTIME),
        pinned=has(*_PINNED),
        project=names("{*}owner/{*}project"),
        project_id=next((_attribute(e, "{*}owner/{*}project", "uuid") for e in nova), ""),
        flavor=names("{*}flavor"),
        cpu_capped=any(int(root.findtext(quota, "0")) > 0 for quota in _QUOTAS),
        display_name=next((instance.findtext("{*}name", "") for instance in nova), ""),
        block_job=has("devices/disk/mirror"),
        interfaces=tuple(
            _link(interface)
            for interface in root.iterfind("devices/interface")
            if interface.get("type") not in ("hostdev", "vdpa")
        ),
        pci_interfaces=addresses("interface[@type='hostdev']"),
        pci_devices=addresses("hostdev[@type='pci']"),
        vdpa_ports=tuple(
            source.get("dev", "").rpartition("/")[2]
            for source in root.iterfind("devices/interface[@type='vdpa']/source")
        ),
        mdevs=tuple(
            address.get("uuid", "")
            for address in root.iterfind("devices/hostdev[@type='mdev']/source/address")
        ),
        disks=tuple(
            _disk(disk, source)
            for disk in root.iterfind("devices/disk")
            for source in disk.iterfind("source")
            if disk.get("device") != "cdrom"
        ),
    )


def _bound_nodes(root: ElementTree.Element, bindings: str) -> frozenset[int]:
    return frozenset(
        node
        for binding in root.iterfind(f"numatune/{bindings}[@nodeset]")
        if binding.get("mode", "strict") in ("strict", "restrictive")
        for node in parse_ids(binding.attrib["nodeset"])
    )


def _bound_mib(
    root: ElementTree.Element, memory_mib: float
) -> tuple[tuple[frozenset[int], float], ...]:
    """RAM in a cell that has no binding of its own, or in no cell, follows the whole guest's."""
    cells = root.findall("cpu/numa/cell")
    bound: dict[frozenset[int], float] = collections.defaultdict(float)
    for index, cell in enumerate(cells):
        if nodes := _bound_nodes(root, f"memnode[@cellid='{int(cell.get('id', index))}']"):
            bound[nodes] += int(cell.get("memory", "0")) / 1024
    rest_mib = memory_mib - sum(bound.values())
    if rest_mib > 0 and (nodes := _bound_nodes(root, "memory" if cells else "*")):
        bound[nodes] += rest_mib
    return tuple(bound.items())


def _attribute(element: ElementTree.Element, child: str, name: str) -> str:
    return next((found.get(name, "") for found in element.iterfind(child)), "")


def _link(interface: ElementTree.Element) -> str:
    """A vhost-user port may have no target. Neutron names its socket after the switch's port."""
    socket = _attribute(interface, "source", "path")
    return _attribute(interface, "target", "dev") or socket.rpartition("/")[2]


def _disk(disk: ElementTree.Element, source: ElementTree.Element) -> Disk:
    return Disk(
        target=_attribute(disk, "target", "dev"),
        path=source.get("file") or source.get("dev", ""),
        is_block=disk.get("type") == "block",
        hosts=tuple(host.attrib["name"] for host in source.iterfind("host[@name]")),
    )


def _pci_address(address: ElementTree.Element) -> str:
    parts = (int(address.get(name, "0"), 0) for name in ("domain", "bus", "slot", "function"))
    return "{:04x}:{:02x}:{:02x}.{:x}".format(*parts)
