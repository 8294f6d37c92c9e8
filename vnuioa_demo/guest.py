"""A simulated guest: its domain, what it does, and where its threads and pages are."""

import collections
import dataclasses
import math
from collections.abc import Iterable, Mapping
from uuid import NAMESPACE_DNS, uuid5
from xml.sax.saxutils import escape, quoteattr

from vnuioa_agent.host.domain import Domain
from vnuioa_demo.kernel.limits import CpuLimits

RAM_START = 0x7F0000000000
HUGE_PAGE_MIB = 2


def nova_xml(
    name: str,
    vcpus: int,
    memory_mib: int,
    extra_specs: Mapping[str, str],
    more: str = "",
    uuid: str | None = None,
    title: str = "",
) -> str:
    """Return the parts of a running Nova guest's XML that the agent reads.

    `name` is the domain's, and `title` the one that its tenant gave it.
    """
    identity = uuid or uuid5(NAMESPACE_DNS, name)
    specs = "".join(
        f"<nova:extraSpec name={quoteattr(key)}>{escape(value)}</nova:extraSpec>"
        for key, value in extra_specs.items()
    )
    return f"""
        <domain type="kvm" id="1">
          <name>{escape(name)}</name>
          <uuid>{identity}</uuid>
          <metadata>
            <nova:instance xmlns:nova="http://openstack.org/xmlns/libvirt/nova/1.1">
              <nova:name>{escape(title)}</nova:name>
              <nova:flavor><nova:extraSpecs>{specs}</nova:extraSpecs></nova:flavor>
            </nova:instance>
          </metadata>
          <memory unit="KiB">{memory_mib << 10}</memory>
          <vcpu>{vcpus}</vcpu>
          {more}
          <devices>
            <interface type="ethernet"><target dev="tap{str(identity)[:11]}"/></interface>
          </devices>
        </domain>"""


@dataclasses.dataclass
class SimulatedGuest:
    """`vcpu_on` holds each vCPU's CPU, and `huge_page_on` the node of each 2 MiB of RAM.

    `other_wait` is a share of the time that it waits for CPUs although its node has some idle.
    Its vCPUs are equally busy. `cpu_s` is their sum, and `wait_s` and `throttled_s` are each one's.
    `running_on` has the CPUs that it got on each node when the host last ran, and `work` what it
    got done with them, in cores. `brief_loss` is the share that it lost then in brief waits.
    It touches `touch_mib_per_s` more of its RAM, until it has all or `touch_until_mib`.
    `copied_mib` counts the pages that the agent or the kernel has moved.
    """

    domain: Domain
    pid: int
    cpu_demand: float
    packets_per_s: float
    vcpu_on: list[int]
    huge_page_on: list[int]
    requests_per_s: float = 0.0
    requests: float = 0.0
    cpu_s: float = 0.0
    packets: float = 0.0
    wait_s: float = 0.0
    other_wait: float = 0.0
    cpuset: frozenset[int] = frozenset()
    limits: CpuLimits = dataclasses.field(default_factory=CpuLimits)
    throttled_s: float = 0.0
    running_on: dict[int, float] = dataclasses.field(default_factory=dict)
    away_cpu_s: float = 0.0
    touch_mib_per_s: float = 0.0
    touch_until_mib: float = math.inf
    copied_mib: int = 0
    work: float = 0.0
    brief_loss: float = 0.0

    def __post_init__(self) -> None:
        self._counted: tuple[list[int], dict[int, int]] = [], {}

    @property
    def cgroup(self) -> str:
        """Its cgroup's path, as libvirt names it under systemd-machined."""
        return f"machine.slice/machine-qemu\\x2d{self.pid}\\x2dguest.scope/libvirt"

    def resident_mib(self) -> dict[int, int]:
        """Return its RAM on each node."""
        # Callers change the list as they like. To compare it is far quicker than to count it.
        if self._counted[0] != self.huge_page_on:
            pages = bytes(self.huge_page_on)
            by_node = {node: pages.count(node) * HUGE_PAGE_MIB for node in sorted(set(pages))}
            self._counted = self.huge_page_on.copy(), by_node
        return self._counted[1].copy()

    def move_huge_pages(self, indexes: Iterable[int], node: int) -> dict[int, int]:
        """Put some huge pages on a node, and return the MiB that each node has gained."""
        self.resident_mib()
        (pages, by_node), gained = self._counted, collections.Counter[int]()
        for index in indexes:
            if pages[index] != node:
                gained.update({pages[index]: -HUGE_PAGE_MIB, node: HUGE_PAGE_MIB})
                pages[index] = self.huge_page_on[index] = node
        after = {n: by_node.get(n, 0) + gained[n] for n in sorted({*by_node, *gained})}
        self._counted = pages, {n: mib for n, mib in after.items() if mib}
        self.copied_mib += gained[node]
        return gained

    def home_node(self) -> int | None:
        """Return the node that has most of its pages, if it has any."""
        resident = self.resident_mib()
        return max(resident, key=resident.__getitem__, default=None)

    def huge_page_at(self, address: int) -> int:
        """Return the index of the 2 MiB that hold an address."""
        return (address - RAM_START) // (HUGE_PAGE_MIB << 20)
