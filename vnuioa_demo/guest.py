"""A simulated guest: its domain, what it does, and where its threads and pages are."""

import collections
import dataclasses
from collections.abc import Mapping
from uuid import NAMESPACE_DNS, uuid5
from xml.sax.saxutils import escape, quoteattr

from vnuioa_agent.host.domain import Domain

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

    @property
    def cgroup(self) -> str:
        """Its cgroup's path, as libvirt names it under systemd-machined."""
        return f"machine.slice/machine-qemu\\x2d{self.pid}\\x2dguest.scope/libvirt"

    def resident_mib(self) -> dict[int, int]:
        """Return its RAM on each node."""
        pages = collections.Counter(self.huge_page_on)
        return {node: count * HUGE_PAGE_MIB for node, count in sorted(pages.items())}

    def huge_page_at(self, address: int) -> int:
        """Return the index of the 2 MiB that hold an address."""
        return (address - RAM_START) // (HUGE_PAGE_MIB << 20)
