"""Why the agent could not write a running guest's cpuset."""

from pathlib import Path
from typing import NamedTuple

from vnuioa_agent.host.cgroup import Cgroup
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.process import GONE, Process


class Obstacle(NamedTuple):
    """What keeps a guest from being confined, and what to do."""

    cause: str
    fix: str


_NO_PROCESS = Obstacle(
    "QEMU's process cannot be found",
    "In a container, use the host's PID namespace and mount its /run/libvirt.",
)
_NO_CGROUP = Obstacle(
    "no cgroup v2 of libvirt's making can be found",
    "Remove cgroup_controllers from libvirt's qemu.conf, and hard reboot the guests. In a "
    "container, use the host's cgroup namespace.",
)
_NO_CPUSET = Obstacle(
    "the cgroup has no cpuset.cpus",
    "Add cpuset to cgroup.subtree_control at each level above the guests, and to "
    "cgroup_controllers if libvirt's qemu.conf sets that.",
)


def find_obstacle(root: Path, domain: Domain) -> Obstacle | None:
    """Look for the guest's cpuset as the agent does."""
    try:
        cgroup = Cgroup.of(root, Process.of(root, domain.name, domain.uuid))
    except GONE:
        return _NO_PROCESS
    if cgroup is None:
        return _NO_CGROUP
    return _NO_CPUSET if cgroup.cpus() is None else None
