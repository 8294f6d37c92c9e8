"""Whether the agent may act right now."""

import enum
import logging
from collections.abc import Callable

from vnuioa_agent.state.switches import Switches

LOG = logging.getLogger(__name__)


class Stance(enum.Enum):
    """A paused agent keeps guests where they are, and one that observes releases them."""

    ENFORCE = enum.auto()
    PAUSED = enum.auto()
    OBSERVE = enum.auto()


class Gate:
    """`enforce` is what the options and the host allowed at the start."""

    def __init__(self, enforce: bool, switches: Switches, numad_runs: Callable[[], bool]) -> None:
        self.enforce = enforce
        self._switches = switches
        self._numad_runs = numad_runs
        self.stance = Stance.ENFORCE if enforce else Stance.OBSERVE

    def update(self) -> Stance:
        """Look again, and log a change."""
        if not self.enforce:
            return self.stance
        if self._numad_runs():
            stance, level = Stance.OBSERVE, logging.WARNING
            news = "Only observing: numad is running, and would undo our moves. Stop it to enforce"
        elif self._switches.paused():
            stance, level = Stance.PAUSED, logging.INFO
            news = "Paused: no guest is placed or moved until 'vnuioa resume'"
        else:
            stance, level, news = Stance.ENFORCE, logging.INFO, "Enforcing again"
        if stance is not self.stance:
            LOG.log(level, "%s", news)
        self.stance = stance
        return stance

    def allows_moves(self) -> bool:
        """Return whether a move may start or go on. A pause counts at once, between cycles too."""
        return self.stance is Stance.ENFORCE and not self._switches.paused()
