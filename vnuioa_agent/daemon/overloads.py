"""Telling when a node becomes lastingly overloaded, and when that has ended."""

import logging
from collections.abc import Callable

from vnuioa_agent.model.affinity import ByNode

LOG = logging.getLogger(__name__)

# Load that wavers around the limit is then one overload, not many.
_CALM_SAMPLES = 6


class Overloads:
    """The nodes' overloads. `tell` gets a node, its load, and whether one starts or ends."""

    def __init__(self, tell: Callable[[int, float, bool], None]) -> None:
        self._tell = tell
        self._calm_samples: dict[int, int] = {}

    @property
    def nodes(self) -> frozenset[int]:
        """The nodes whose overload has started and not ended."""
        return frozenset(self._calm_samples)

    def note(self, loads: ByNode, overload: float) -> None:
        """Take the demand at home on each node after a sample."""
        for node, load in loads.items():
            if load > overload:
                if node not in self._calm_samples:
                    LOG.info("Node %d is overloaded, with %.0f%% at home", node, 100 * load)
                    self._tell(node, load, True)
                self._calm_samples[node] = 0
            elif node in self._calm_samples:
                self._calm_samples[node] += 1
                if self._calm_samples[node] == _CALM_SAMPLES:
                    del self._calm_samples[node]
                    LOG.info(
                        "Node %d is no longer overloaded, with %.0f%% at home", node, 100 * load
                    )
                    self._tell(node, load, False)
