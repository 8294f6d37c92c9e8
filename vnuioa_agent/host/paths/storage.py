"""Following a guest's disk to its storage controller, or to the NIC that its traffic leaves by.

For Ceph, that is the route to the monitors. An iSCSI session that is bound to a link, or offloaded
to an adapter, uses that instead of the route.
"""

import dataclasses
import functools
import re
from collections.abc import Callable, Collection
from pathlib import Path, PurePosixPath

from vnuioa_agent.host.domain import Disk
from vnuioa_agent.host.files import read_optional
from vnuioa_agent.host.paths.block import BlockDevices
from vnuioa_agent.host.paths.device import Device, Route
from vnuioa_agent.host.paths.network import Network
from vnuioa_agent.host.topology import device_node

_PCI_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


@dataclasses.dataclass(frozen=True)
class _Mount:
    number: str
    source: str
    servers: tuple[str, ...]


class Storage:
    """The host's block devices and mounts at one moment. It remembers what it has traced."""

    def __init__(
        self,
        root: Path,
        nodes: Collection[int],
        network: Network,
        resolve: Callable[[str], str],
    ) -> None:
        self._root = root
        self._resolve = resolve
        self._nodes = nodes
        self._block_devices = BlockDevices(root)
        self._toward = functools.cache(network.toward)
        self._network = network
        self._of_block = functools.cache(self._trace_block)

    def of_disk(self, disk: Disk) -> Route:
        """Return the devices behind a disk."""
        if disk.hosts:
            return Route.join(map(self._toward, disk.hosts), "")
        if not disk.path:
            return Route(problem="it has no source that we can follow")
        if disk.is_block:
            return self._of_device_file(disk.path)
        # Touching a file on a dead server would hang, so links are resolved only on local mounts.
        mount = self._mount_of(disk.path)
        if mount and not mount.servers:
            mount = self._mount_of(self._resolve(disk.path))
        if mount is None:
            return Route(problem=f"no mount holds {disk.path}")
        if mount.servers:
            return Route.join(map(self._toward, mount.servers), "")
        numbered = self._root / "sys/dev/block" / mount.number
        # Btrfs has a device number of its own, so only its source tells.
        return self._of_block(numbered) if numbered.exists() else self._of_device_file(mount.source)

    def _of_device_file(self, path: str) -> Route:
        directory = self._block_devices.find(self._resolve(path))
        if directory is None:
            return Route(problem=f"{path} is not a block device")
        return self._of_block(directory)

    def _trace_block(self, link: Path) -> Route:
        directory = link.resolve()
        nowhere = f"{directory.name} leads to no controller"
        if (directory / "partition").exists():
            return self._of_block(directory.parent)
        # Device mapper and software RAID have slaves. NVMe multipath has a subsystem's controllers.
        below = [*directory.glob("slaves/*")]
        if (
            directory.parent.name.startswith("nvme-subsys")
            and not (directory / "transport").exists()
        ):
            below = [path.parent for path in directory.parent.glob("nvme*/transport")]
        if below:
            return Route.join(map(self._of_block, sorted(below)), nowhere)

        parts = (directory, *directory.parents)
        # A session of an adapter that does iSCSI itself lies under that adapter.
        on_pci = any(_PCI_ADDRESS.fullmatch(part.name) for part in parts)
        for part in parts:
            if re.fullmatch(r"session\d+", part.name) and not on_pci:
                return self._of_iscsi_session(part)
            if read_optional(part / "transport") in ("tcp", "rdma"):
                servers = _servers(read_optional(part / "address") or "")
                return Route.join(map(self._toward, servers), nowhere)
            if _PCI_ADDRESS.fullmatch(part.name):
                return Route((Device(part.name, device_node(part, self._nodes)),))
        return Route(problem=nowhere)

    def _of_iscsi_session(self, session: Path) -> Route:
        """One that is bound to a link ignores the routes. A target may have redirected it."""
        classes = self._root / "sys/class"
        link = read_optional(classes / "iscsi_host" / session.parent.name / "netdev") or ""
        if self._network.links.exists(link):
            return self._network.of_link(link)
        connection = (
            classes / f"iscsi_connection/connection{session.name.removeprefix('session')}:0"
        )
        names = ("address", "persistent_address")
        return self._toward(next(filter(None, (read_optional(connection / n) for n in names)), ""))

    def _mount_of(self, path: str) -> _Mount | None:
        file = PurePosixPath(path)
        return next(filter(None, map(self._mounts.get, (file, *file.parents))), None)

    @functools.cached_property
    def _mounts(self) -> dict[PurePosixPath, _Mount]:
        mounts = {}
        for line in (read_optional(self._root / "proc/self/mountinfo") or "").splitlines():
            own, _, filesystem = (part.split(" ") for part in line.partition(" - "))
            point = PurePosixPath(re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), own[4]))
            kind, source, servers = filesystem[0], filesystem[1], _servers(filesystem[-1])
            if kind == "ceph" and not servers:  # As in 192.0.2.1:6789,192.0.2.2:6789:/nova
                servers = tuple(map(_without_port, source.partition(":/")[0].split(",")))
            mounts[point] = _Mount(own[2], source, servers)
        return mounts


def _servers(options: str) -> tuple[str, ...]:
    """Return the addresses in the options of an NFS, CIFS, Ceph or NVMe connection."""
    for option in options.split(","):
        name, _, value = option.partition("=")
        if name in ("addr", "traddr"):
            return (value,)
        if name == "mon_addr":  # 192.0.2.1:6789/192.0.2.2:6789
            return tuple(map(_without_port, value.split("/")))
    return ()


def _without_port(address: str) -> str:
    return re.sub(r"^(\[.*\]|[^:]*):\d+$", r"\1", address)
