"""The host as one cycle left it, for the guests that start before the next."""

import dataclasses
from collections.abc import Collection, Iterable

from vnuioa_agent.applier.ground import Ground
from vnuioa_agent.model.affinity import ByNode
from vnuioa_agent.model.snapshot import Snapshot
from vnuioa_agent.service.trend import Trend


@dataclasses.dataclass(frozen=True)
class Outlook:
    """`trend` counts the cycle's moves, and is not the cycle's own."""

    sampled: Snapshot
    trend: Trend
    ground: Ground
    nic_nodes: tuple[int, ...]

    def with_only(self, running: Collection[str]) -> Snapshot:
        """Return the lasting state, less the domains that have ended since.

        Otherwise a guest that is hard rebooted would find its own last run in its way.
        """
        sampled, trend = self.sampled, self.trend.copy()
        ended = [i for i in sampled.instances if i.name not in running]
        trend.drop((instance.uuid for instance in ended), sampled)
        loads = trend.loads()
        nodes = {
            n: dataclasses.replace(
                node,
                load=loads.get(n, node.load),
                free_mib=node.free_mib + sum(i.resident_mib.get(n, 0) for i in ended),
            )
            for n, node in sampled.nodes.items()
        }
        instances = tuple(i for i in sampled.instances if i.name in running)
        return dataclasses.replace(sampled, nodes=nodes, instances=instances)


def less_copies(snapshot: Snapshot, copies: Iterable[ByNode]) -> Snapshot:
    """Return the snapshot without the free memory that unfinished copies are about to take."""
    nodes = dict(snapshot.nodes)
    for copy in copies:
        for n in copy.keys() & nodes.keys():
            free_mib = max(0, nodes[n].free_mib - max(0, copy[n]))
            nodes[n] = dataclasses.replace(nodes[n], free_mib=free_mib)
    return dataclasses.replace(snapshot, nodes=nodes)
