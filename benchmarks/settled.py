"""A generated compute host with many settled guests."""

from pathlib import Path

from vnuioa_agent.model.hyperthreads import DEFAULT_WORTH, work_of
from vnuioa_demo.guest import nova_xml
from vnuioa_demo.host import FOUR_SOCKET_RING, Hardware, SimulatedHost

VCPUS = 4
FOUR_SOCKETS = Hardware(FOUR_SOCKET_RING, 32, 262144)
_LIMIT = 0.75
_EXTRA = """
    <os><type>hvm</type></os>
    <devices>
      <disk type="file"><source file="/var/lib/nova/disk"/><target dev="vda"/></disk>
    </devices>"""


def guest_xml(number: int) -> str:
    """Return a guest's XML, with its one port and its one disk in the same `devices` element."""
    xml = nova_xml(f"instance-{number:08x}", VCPUS, 64, {}, _EXTRA)
    return xml.replace("</devices>\n          <devices>", "")


def settled_host(root: Path, guests: int, hardware: Hardware = FOUR_SOCKETS) -> SimulatedHost:
    """Return a host just under 75% load, on which no plan would move anything.

    The guests of two nodes do I/O. One node is the NIC's, and each plan tries again to make room
    there for the guests of the other. Threads stray from their memory on every node, so the agent
    uses all of its budget for leases, and has to watch each.
    """
    host = SimulatedHost(root, "host", hardware)
    host.stop_wandering()
    nodes = len(host.cpus)
    cpus = nodes * hardware.cpus_per_node
    capacity = work_of(cpus, cpus // hardware.threads_per_core, DEFAULT_WORTH)
    # Each node has room for only a third of another guest.
    demand = _LIMIT * capacity / (guests + nodes / 3)
    for number in range(guests):
        node, packets_per_s = number % nodes, 20_000 if number % nodes < 2 else 10
        guest = host.boot(guest_xml(number), demand, packets_per_s, node)
        guest.vcpu_on[0] = host.cpus[(node + 1) % nodes][0]
    return host
