"""The limits of the cgroup that holds all of libvirt's guests, such as systemd's AllowedCPUs."""

from pathlib import Path
from typing import NamedTuple

from vnuioa_agent.host.cgroup import MOUNT
from vnuioa_agent.host.files import read_ids

# libvirt's names for it with systemd-machined, and without.
_NAMES = ("machine.slice", "machine")


class Limits(NamedTuple):
    """The CPUs and memory nodes that guests may use. Each is empty where no limit is known."""

    cpus: frozenset[int]
    nodes: frozenset[int]


def read_limits(root: Path) -> Limits:
    """Where both cgroups exist, either may hold the guests, so only what both withhold counts."""

    def effective(resource: str) -> frozenset[int]:
        paths = (root / MOUNT / name / f"cpuset.{resource}.effective" for name in _NAMES)
        return frozenset(number for path in paths for number in read_ids(path) or ())

    return Limits(effective("cpus"), effective("mems"))
