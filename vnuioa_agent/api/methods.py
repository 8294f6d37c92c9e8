"""What an operator can ask of a host. The socket, the bus and the commands all call this."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from vnuioa_agent.api.explain import explain
from vnuioa_agent.api.moves import move_json, totals_of
from vnuioa_agent.api.past import explain_past
from vnuioa_agent.api.view import View
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.host.process import GONE
from vnuioa_agent.model.errors import BadInput, Error, NotFound, one_line
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.naming import Named, uuid_named
from vnuioa_agent.privsep.guests import GuestControl, NotAGuest
from vnuioa_agent.privsep.interrupts import InterruptControl
from vnuioa_agent.state.journal import read_entries, read_leased
from vnuioa_agent.state.pause import combined
from vnuioa_agent.state.switches import INTERRUPTS, Switches
from vnuioa_agent.state.timeline.reader import open_timeline

LOG = logging.getLogger(__name__)

_MAX_REASON, _MAX_NAME = 500, 100
_MAX_PAUSE_DAYS = 366
_END_OF_TIME_S = 1e11


class Hand(Protocol):
    """What only a running agent can do for one guest."""

    def move(self, name: str, nodes: Sequence[int], dry_run: bool) -> dict[str, Any]:
        """Queue a move to some nodes, or else the plan's."""

    def progress(self, uuid: str) -> dict[str, Any]:
        """Return how far that has come."""

    def resume(self, uuid: str) -> None:
        """End whatever delays a guest."""


@dataclasses.dataclass(frozen=True)
class Api:
    """No method waits for the cycle. Each returns a JSON document, or raises Error or OSError."""

    machine: Machine
    control: GuestControl
    switches: Switches
    view: Callable[[], View]
    interrupts: InterruptControl | None = None
    hand: Hand | None = None

    def status(self) -> dict[str, Any]:
        """Return the host at a glance."""
        return self.view().status()

    def explain(
        self, instance: str, since: float | None = None, until: float | None = None
    ) -> dict[str, Any]:
        """Return why one guest sits as it does or, given times, what happened to it then."""
        if since is not None:
            return self._explain_past(instance, since, time.time() if until is None else until)
        view = self.view()
        decisions = {decision.instance.uuid: decision for decision in view.plan.decisions}
        uuid = uuid_named(instance, (decision.instance for decision in decisions.values()))
        moves = []
        with contextlib.suppress(Error, OSError):  # The rest is worth having without them.
            entries = read_entries(self.machine.journal_file)
            moves = [e for e in entries if e.uuid == uuid and e.trigger is not Trigger.LEASE]
        last_move = move_json(moves[-1]) if moves else None
        return {**explain(view, decisions[uuid], self.machine.root), "last_move": last_move}

    def history(self, instance: str | None = None, since: float | None = None) -> dict[str, Any]:
        """Return the moves of one guest or of all, oldest first."""
        entries = read_entries(self.machine.journal_file)
        if instance is not None:
            known: list[Named] = [*entries, *self._running()[0]]
            uuid = uuid_named(instance, known, among="guest, running or on record,")
            entries = [entry for entry in entries if entry.uuid == uuid]
        moves = [move_json(entry) for entry in entries if entry.epoch_s >= (since or 0)]
        return {"moves": moves, "totals": totals_of(moves)}

    def move(self, instance: str, to: Sequence[int] = (), dry_run: bool = False) -> dict[str, Any]:
        """Have one guest moved to some nodes, or else as the plan advises."""
        return self._hand().move(instance, to, dry_run)

    def move_progress(self, uuid: str) -> dict[str, Any]:
        """Return how far that has come."""
        return self._hand().progress(uuid)

    def pause(self, reason: str = "", seconds: float | None = None, by: str = "") -> dict[str, Any]:
        """Stop placing and moving guests, for so long or until `resume`. `by` is who asks."""
        if not isinstance(reason, str) or len(reason) > _MAX_REASON:
            raise BadInput(f"a pause's reason is text of at most {_MAX_REASON} characters")
        if seconds is not None and not (
            isinstance(seconds, int | float) and 0 < seconds <= _MAX_PAUSE_DAYS * 86400
        ):
            raise BadInput(f"a pause's end must be ahead, by at most {_MAX_PAUSE_DAYS} days")
        self.switches.pause(reason, seconds, one_line(by, _MAX_NAME))
        document = self._pauses()
        return {k: v for k, v in document.items() if k != "pauses" or len(v) > 1}

    def resume(
        self,
        reason: str | None = None,
        everyones: bool = False,
        by: str = "",
        instance: str | None = None,
    ) -> dict[str, Any]:
        """End a pause and, if no other is left, hand back the released guests.

        Given a guest, end what delays that one, and no pause.
        """
        if instance is not None:
            self.switches.let_in(uuid := uuid_named(instance, self._running()[0]))
            if self.hand:
                self.hand.resume(uuid)
            return {**self._pauses(), "instance": uuid}
        self.switches.resume(reason, everyones, one_line(by, _MAX_NAME))
        return self._pauses()

    def release(self, instance: str | None = None) -> dict[str, Any]:
        """Release one guest of Nova's, or all and the steered interrupts.

        One that fails does not stop the others.
        """
        domains, failures = self._running()
        domains = [domain for domain in domains if domain.managed_by_nova]
        if instance is not None:
            try:
                uuid = uuid_named(instance, domains, among="running guest of Nova's")
            except NotFound:
                _raise_any("found no such guest, but could not read", failures)
                raise
            domains, failures = [domain for domain in domains if domain.uuid == uuid], {}
        return self._release(domains, failures, interrupts_too=instance is None, keep_out=True)

    def release_orphans(self) -> dict[str, Any]:
        """Release what a dead agent has left confined. The next agent may confine it again."""
        domains, failures = self._running()
        domains = [domain for domain in domains if domain.managed_by_nova]
        with contextlib.suppress(Error, OSError):  # With a damaged journal, any may be ours.
            leased = read_leased(self.machine.journal_file)
            domains = [domain for domain in domains if domain.uuid in leased]
        return self._release(domains, failures, interrupts_too=True, keep_out=False)

    def _release(
        self,
        domains: Sequence[Domain],
        failures: dict[str, Exception],
        interrupts_too: bool,
        keep_out: bool,
    ) -> dict[str, Any]:
        guests, unheld = [], None
        for domain in domains:
            # First, so that a running agent does not confine it again straight away.
            try:
                if keep_out:
                    self.switches.keep_out(domain.uuid)
            except Exception as error:
                unheld = error
            was_confined = False
            try:
                with contextlib.suppress(NotAGuest, *GONE):
                    was_confined = self.control.release(domain.name)
            except Exception as error:
                failures[domain.name] = error
            names = {"uuid": domain.uuid, "name": domain.name, "display_name": domain.display_name}
            guests.append({**names, "was_confined": was_confined})
        interrupts: list[int] = []
        if interrupts_too and self.interrupts:
            with contextlib.suppress(OSError):  # As for the guests, which the warning is about.
                if keep_out:
                    self.switches.keep_out(INTERRUPTS)
            try:
                interrupts = self.interrupts.steered()
                self.interrupts.steer([])
            except Exception as error:
                failures["the interrupts"] = error
        _raise_any("could not release", failures)
        if unheld:
            LOG.warning("A running agent may confine these guests again: %s", one_line(unheld))
        return {"instances": guests, **({"interrupts": interrupts} if interrupts else {})}

    def _hand(self) -> Hand:
        if not self.hand:
            raise Error("that needs a running agent")
        return self.hand

    def _pauses(self) -> dict[str, Any]:
        if not (pauses := self.switches.pauses()):
            return {"paused": False}
        each = [{"by": pause.by, **pause.as_json()} for pause in pauses]
        return {"paused": True, **combined(pauses).as_json(), "pauses": each}

    def _explain_past(self, instance: str, since: float, until: float) -> dict[str, Any]:
        if not 0 <= since <= until < _END_OF_TIME_S:
            raise BadInput("the start must not be after the end")
        entries = []
        with contextlib.suppress(Error, OSError):  # The timeline has the copies and leases too.
            entries = read_entries(self.machine.journal_file)
        with open_timeline(self.machine.timeline_file) as timeline:
            return explain_past(timeline, entries, instance, since, until)

    def _running(self) -> tuple[list[Domain], dict[str, Exception]]:
        """Read libvirt's files, as libvirtd may be down. Also return those that cannot be read."""
        domains, failures = [], {}
        for name in self.machine.protected.running_names():
            try:
                domains.append(self.machine.protected.domain(name))
            except GONE:
                continue
            except Exception as error:
                failures[name] = error
        return domains, failures


def _raise_any(words: str, failures: Mapping[str, Exception]) -> None:
    """A lack of privilege keeps its type, so that the command can say to use root."""
    if failures:
        denied = all(isinstance(error, PermissionError) for error in failures.values())
        each = (f"{name} ({one_line(str(e) or repr(e))})" for name, e in failures.items())
        raise (PermissionError if denied else Error)(f"{words} {', '.join(each)}")
