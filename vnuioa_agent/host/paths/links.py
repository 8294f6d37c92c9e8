"""The kernel's network devices and how they are stacked, from sysfs."""

import functools
from pathlib import Path

from vnuioa_agent.host.files import read_optional
from vnuioa_agent.host.paths.switchdev import is_representor


class Links:
    """A view of /sys/class/net. A link that has gone has no master and nothing below it."""

    def __init__(self, root: Path) -> None:
        self._directory = root / "sys/class/net"

    def exists(self, name: str) -> bool:
        """Return whether the kernel has this link."""
        return bool(name) and (self._directory / name).exists()

    def is_physical(self, name: str) -> bool:
        """Return whether the link is a NIC, or a function of one."""
        link = self._directory / name
        return (link / "device").exists() and not is_representor(link)

    def bridges(self) -> list[str]:
        """Return the Linux bridges."""
        return sorted(path.parent.name for path in self._directory.glob("*/bridge"))

    def master(self, name: str) -> str | None:
        """Return the bridge, bond or Open vSwitch datapath that the link is a port of."""
        try:
            return (self._directory / name / "master").readlink().name
        except FileNotFoundError:
            return None

    def lower(self, name: str) -> list[str]:
        """Return a bridge's ports, a bond's members, or the parent of a VLAN, VXLAN or macvtap."""
        paths = (self._directory / name).glob("lower_*")
        return sorted(path.name.removeprefix("lower_") for path in paths)

    def peer(self, name: str) -> str | None:
        """Return the other end of a veth pair, if it is in this namespace."""
        index, other = self._read(name, "ifindex"), self._read(name, "iflink")
        peer = self._by_index.get(other) if other != index else None
        # An index is unique only within a namespace, so the peer must point back at us.
        return peer if peer and self._read(peer, "iflink") == index else None

    def carries_traffic(self, name: str) -> bool:
        """Return false for a NIC that is down, or is a bond's standby member."""
        standby = self._read(name, "bonding_slave/state") == "backup"
        return not standby and self._read(name, "operstate") not in ("down", "lowerlayerdown")

    def _read(self, name: str, attribute: str) -> str | None:
        return read_optional(self._directory / name / attribute)

    @functools.cached_property
    def _by_index(self) -> dict[str | None, str]:
        paths = self._directory.glob("*/ifindex")
        return {read_optional(path): path.parent.name for path in paths}
