"""The host's nodes, CPUs and NICs, from sysfs."""

import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path

from vnuioa_agent.host.caches import read_caches, read_shared
from vnuioa_agent.host.files import read_as, read_ids, read_optional
from vnuioa_agent.host.partition import read_limits
from vnuioa_agent.host.paths.switchdev import is_representor
from vnuioa_agent.host.usage import read_memory
from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.model.idlist import ids_in_mask, name_nodes
from vnuioa_agent.model.topology import Latency, Node, Topology

# What Linux itself assumes when the firmware gives no distances.
LOCAL_DISTANCE, REMOTE_DISTANCE = 10, 20


def read_topology(root: Path) -> Topology:
    """Read the host under `root`, with the firmware's distances as its latency."""
    system = root / "sys/devices/system"
    online = _online_cpus(system / "cpu")
    if not online:
        raise BadInput(f"{system / 'cpu'} lists no online CPU; is {root} the root of a Linux host?")
    ids = _numbered(system / "node", "node")
    nodes = {
        n: Node(
            cpus=_node_cpus(system / f"node/node{n}") & online,
            memory_mib=read_memory(root, n).total_mib,
            distance=_distance(system / "node", n, ids),
        )
        for n in ids
    }
    if not nodes:  # A kernel built without NUMA.
        nodes = {0: Node(online, read_memory(root, 0).total_mib, {0: LOCAL_DISTANCE})}

    assumed = {i: {j: LOCAL_DISTANCE if i == j else REMOTE_DISTANCE for j in nodes} for i in nodes}
    limits = read_limits(root)
    return Topology(
        nodes=nodes,
        nics={
            link.parent.name: device_node(link, nodes)
            for link in sorted(root.glob("sys/class/net/*/device"))
            if not is_representor(link.parent)
        },
        latency={n: node.distance or assumed[n] for n, node in nodes.items()},
        latency_source="firmware" if all(node.distance for node in nodes.values()) else "assumed",
        isolated_cpus=read_ids(system / "cpu/isolated") or frozenset(),
        core_of=_cores(system / "cpu", online),
        caches=read_caches(system / "cpu", nodes),
        withheld_cpus=online - (limits.cpus or online),
        withheld_nodes=frozenset(n for n in nodes if limits.nodes and n not in limits.nodes),
    )


def check_fit(topology: Topology, latency: Latency) -> None:
    """Raise BadInput unless a matrix goes from each node with CPUs to each node with memory."""
    nodes = topology.nodes
    rows = set(latency)
    columns = {j for row in latency.values() for j in row}
    with_cpus = {n for n, node in nodes.items() if node.cpus}
    with_memory = {n for n, node in nodes.items() if node.memory_mib}
    if not (with_cpus <= rows <= set(nodes) and with_memory <= columns <= set(nodes)):
        raise BadInput(
            f"its matrix goes from {name_nodes(rows)} to {name_nodes(columns)}, but this host "
            f"has CPUs on {name_nodes(with_cpus)} and memory on {name_nodes(with_memory)}"
        )


def with_latency(topology: Topology, latency: Latency, source: str) -> Topology:
    """Put a measured matrix in place of the firmware's.

    A pair that was not measured takes its mirror image, or else the firmware's distance, scaled to
    the matrix's local latency.
    """
    scale = min(value for row in latency.values() for value in row.values()) / LOCAL_DISTANCE

    def between(i: int, j: int) -> float:
        measured = latency.get(i, {}).get(j) or latency.get(j, {}).get(i)
        return measured or round(topology.latency[i][j] * scale, 1)

    filled = {i: {j: between(i, j) for j in topology.nodes} for i in topology.nodes}
    return dataclasses.replace(topology, latency=filled, latency_source=source)


def device_node(device: Path, nodes: Collection[int]) -> int | None:
    """Return the node of a device in sysfs, or None if the firmware does not tell."""
    if len(nodes) == 1:
        return next(iter(nodes))
    # A virtio or USB device has no numa_node of its own, but the PCI device above it has.
    resolved = device.resolve()
    for directory in (resolved, *resolved.parents):
        if (node := read_as(int, directory / "numa_node")) is not None:
            return node if node in nodes else None
    return None


def _numbered(directory: Path, prefix: str) -> list[int]:
    suffixes = (path.name.removeprefix(prefix) for path in directory.glob(f"{prefix}[0-9]*"))
    return sorted(int(suffix) for suffix in suffixes if suffix.isdecimal())


def _online_cpus(directory: Path) -> frozenset[int]:
    return read_ids(directory / "online") or frozenset(
        cpu
        for cpu in _numbered(directory, "cpu")
        if read_optional(directory / f"cpu{cpu}/online") != "0"
    )


def _cores(directory: Path, cpus: Collection[int]) -> dict[int, int]:
    core_of: dict[int, int] = {}
    for cpu in sorted(cpus):
        if cpu not in core_of:
            files = directory / f"cpu{cpu}/topology"
            siblings = read_shared(files, "thread_siblings_list", "thread_siblings")
            core_of.update(dict.fromkeys(siblings, cpu))
    return core_of


def _node_cpus(directory: Path) -> frozenset[int]:
    if (listed := read_ids(directory / "cpulist")) is not None:
        return listed
    return read_as(ids_in_mask, directory / "cpumap") or frozenset()


def _distance(directory: Path, node: int, ids: Sequence[int]) -> dict[int, int]:
    """Columns follow the sorted online nodes, or on some kernels the possible ones."""
    row = (
        read_as(lambda text: list(map(int, text.split())), directory / f"node{node}/distance") or []
    )
    columns = ids
    if len(row) != len(ids):
        columns = sorted(read_ids(directory / "possible") or ())
    if len(row) != len(columns) or not set(ids) <= set(columns) or min(row) <= 0:
        return {}
    return {n: value for n, value in zip(columns, row, strict=True) if n in ids}
