"""Confining and releasing guests, with the journal kept in step."""

import contextlib
import dataclasses

from vnuioa_agent.host.process import GONE
from vnuioa_agent.model.errors import Error, Unavailable, one_line
from vnuioa_agent.model.move import Status
from vnuioa_agent.privsep.guests import GuestControl, NotAGuest
from vnuioa_agent.state.entry import Entry
from vnuioa_agent.state.journal import Journal


@dataclasses.dataclass(frozen=True)
class Pins:
    """A guest is on the journal's list before it is confined, and until after it is released."""

    control: GuestControl
    journal: Journal

    def release(self, uuid: str, name: str) -> bool:
        """Let a guest out, as part of an action on record. Return whether it was confined."""
        try:
            was_confined = self.control.release(name)
        except (*GONE, NotAGuest):
            was_confined = False
        self.journal.note_free(uuid)
        return was_confined

    def let_out(self, entry: Entry) -> bool:
        """Release a guest as an action of its own. This needs neither libvirtd nor the journal."""
        number = None
        with contextlib.suppress(Unavailable):
            number = self.journal.begin(entry)
        try:
            was_confined = self.release(entry.uuid, entry.name)
        except (Error, OSError) as error:
            self.journal.end(number, Status.FAILED, cause_of(error))
            raise
        self.journal.end(number, Status.DONE if was_confined else Status.SKIPPED)
        return was_confined


def cause_of(error: Exception) -> str:
    """Return what stopped an action, for its result."""
    return "it is gone" if isinstance(error, GONE) else one_line(error)
