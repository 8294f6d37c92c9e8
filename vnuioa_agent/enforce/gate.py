"""Whether the agent may act right now."""

import enum
import logging
from collections.abc import Callable

from vnuioa_agent.clock import Clock
from vnuioa_agent.enforce.host_state import HostState
from vnuioa_agent.model.errors import one_line
from vnuioa_agent.state.pause import Pause
from vnuioa_agent.state.switches import Switches

LOG = logging.getLogger(__name__)

BY_OPERATOR = "the operator released it"
_NUMAD = "numad is running, and would undo our moves; stop it to enforce"


class Stance(enum.Enum):
    """A paused agent keeps guests where they are, and one that observes releases them."""

    ENFORCE = enum.auto()
    PAUSED = enum.auto()
    OBSERVE = enum.auto()


class Gate:
    """The operator's and the host's leave to act. `enforce` is what the options allow.

    `doubt` says why it is not known which guests the operator lets us touch.
    """

    def __init__(
        self,
        enforce: bool,
        switches: Switches,
        numad_runs: Callable[[], bool],
        host: HostState,
        clock: Clock,
    ) -> None:
        self.enforce, self.switches, self._host, self._clock = enforce, switches, host, clock
        self.doubt: str | None = None
        self.why_observing: str | None = None
        self._numad_runs = numad_runs
        self.stance = Stance.ENFORCE if enforce else Stance.OBSERVE
        self._told: Stance | None = self.stance

    def switch(self, enforce: bool) -> None:
        """Take a new mode. The next `update` finds out whether anything stands in its way."""
        if enforce != self.enforce:
            self.enforce, self.stance, self._told = enforce, Stance.OBSERVE, None

    def update(self) -> Stance:
        """Look again, and log a change."""
        earlier, self.why_observing = self.why_observing, None
        if not self.enforce:
            return self.stance
        if why := self.why_in_doubt():
            stance, level, self.why_observing = Stance.OBSERVE, logging.WARNING, why
            news = f"Only observing: {why}"
        elif pause := self.pause_in_force():
            stance, level = Stance.PAUSED, logging.INFO
            end = pause.as_json().get("until", "'vnuioa resume'")
            news = f"Paused: no guest is placed or moved until {end}"
            news += f" ({one_line(pause.reason)})" if pause.reason else ""
        else:
            stance, level, news = Stance.ENFORCE, logging.INFO, "Enforcing"
        if stance is not self._told or self.why_observing != earlier:
            LOG.log(level, "%s", news)
        self.stance = self._told = stance
        return stance

    def why_in_doubt(self) -> str | None:
        """Return what would keep even an enforcing agent from touching guests."""
        return self.doubt or (_NUMAD if self._numad_runs() else None)

    def state(self) -> str:
        """Return `enforcing`, `paused` or `observing`, as an operator would see it now."""
        if self.stance is Stance.OBSERVE or self.doubt:
            return "observing"
        return "paused" if self.pause_in_force() else "enforcing"

    def pause(self) -> Pause | None:
        """Return the pause, if that is all that keeps the agent from enforcing."""
        return None if self.stance is Stance.OBSERVE else self.pause_in_force()

    def why_halted(self, uuid: str | None = None, by_hand: bool = False) -> str | None:
        """Return why no guest, or not this one, may be confined or copied now.

        A pause counts at once, between cycles too. The mode does not stop a move `by_hand`.
        """
        if self._clock.stopping.is_set():
            return "the agent is stopping"
        if uuid and self.switches.is_kept_out(uuid):
            return BY_OPERATOR
        if by_hand and not (self.enforce or self.doubt):
            if self.pause_in_force():
                return "the agent is paused"
        elif (state := self.state()) != "enforcing":
            return f"the agent is {state}"
        if self._host.seen is None or self._host.is_blind():
            return "the agent cannot see the host"
        return None

    def pause_in_force(self) -> Pause | None:
        """Return the operator's pause, whatever the mode."""
        try:
            return self.switches.pause_in_force()
        except OSError as error:
            return Pause(f"the operator's switch cannot be read: {error}")
