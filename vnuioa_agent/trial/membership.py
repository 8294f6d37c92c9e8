"""A host's part in a trial: joining it and leaving it."""

import contextlib
import dataclasses
import secrets
import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from vnuioa_agent.clock import Clock
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.model.errors import NotFound, Refused, one_line
from vnuioa_agent.model.spans import utc_text
from vnuioa_agent.trial import host_figures, part_file
from vnuioa_agent.trial.fleet_trial import FleetTrial
from vnuioa_agent.trial.part_file import Part, load_part, save_part

NOT_ALLOWED = "its vnuioa.conf does not have [trial] allowed = true"


class Turn(NamedTuple):
    """A time in which one arm's options hold: one `period` of a switchback, or a whole trial."""

    trial: FleetTrial
    arm: str
    period: int | None

    @property
    def options(self) -> Mapping[str, str]:
        """The arm's options."""
        return self.trial.options[self.arm]

    def as_json(self) -> dict[str, str]:
        """Return it as `vnuioa status` shows it."""
        schedule = self.trial.schedule
        ends = schedule.begins((self.period or 0) + 1) if schedule else self.trial.until
        return {"id": self.trial.id, "arm": self.arm, "until": utc_text(ends)}


class Trials:
    """`check` raises BadInput for options that this host cannot take."""

    def __init__(
        self,
        machine: Machine,
        clock: Clock,
        allowed: Callable[[], bool],
        check: Callable[[Mapping[str, str]], None],
    ) -> None:
        self._clock, self._allowed, self._check = clock, allowed, check
        self._path = machine.state_directory / part_file.FILE_NAME
        self._earlier_path = self._path.with_suffix(".earlier")
        self._figures = host_figures.HostFigures(
            machine.timeline_file, machine.state_directory / host_figures.FILE_NAME, clock
        )
        self._part = load_part(self._path)
        self._lock = threading.Lock()

    def turn(self) -> Turn | None:
        """Return the arm whose options hold now. The operator can forbid that at any time."""
        part, now = self._current(), self._clock.epoch_s()
        if not (part and self._allowed() and not part.overruled and (arm := part.arm_at(now))):
            return None
        schedule = part.trial.schedule
        return Turn(part.trial, arm, schedule.period_at(now) if schedule else None)

    def is_overruled(self) -> bool:
        """Return whether the operator's `mode = observe` keeps this host out of its trial."""
        return bool((part := self._current()) and part.overruled)

    def _current(self) -> Part | None:
        part = self._part
        return part if part and part.trial.state(self._clock.epoch_s()) == "running" else None

    def status(self) -> dict[str, Any]:
        """Return whether the host may take part, and its latest trial."""
        part = self._part
        return {
            "allowed": self._allowed(),
            "switches": True,
            "trial": part and dataclasses.asdict(part.trial),
            "arm": part and part.arm,
            "state": part and part.trial.state(self._clock.epoch_s()),
        }

    def figures(self) -> dict[str, Any]:
        """Return what the host adds to its latest trial's report, or raise an Error."""
        if not (part := self._part):
            raise NotFound("it has had no trial")
        return self._figures.of(part)

    def keep_figures(self) -> None:
        """Store them once the trial has ended. This can take seconds."""
        self._figures.keep(self._part)

    def start(self, document: Any, arm: str) -> None:
        """Join a trial, or raise an Error and change nothing. Being told twice does no harm."""
        trial = FleetTrial.from_json(document)
        pairs = trial.schedule.pairs_by(trial.end) if trial.schedule else 0
        (
            part := Part(trial, arm, coins="".join(secrets.choice("01") for _ in range(pairs)))
        ).check()
        if not self._allowed():
            raise Refused(NOT_ALLOWED)
        for each in part.own_arms:
            self._check(trial.options[each])
        with self._lock:
            if self._part and self._part.trial.id == trial.id:
                return
            if (other := self._current()) and not other.overruled:
                raise Refused(f"it is still in trial {one_line(other.trial.id)}")
            self._earlier_path.unlink(missing_ok=True)
            with contextlib.suppress(FileNotFoundError):
                self._earlier_path.hardlink_to(self._path)
            save_part(self._path, part)
            self._part = part

    def cancel(self, trial_id: str) -> None:
        """Go back to the trial before this one. That needs no room on the disk."""
        with self._lock:
            if self._part and self._part.trial.id == trial_id:
                self._part = load_part(self._earlier_path)
                try:
                    self._earlier_path.replace(self._path)
                except FileNotFoundError:
                    self._path.unlink()

    def heed(self, own_mode: str) -> None:
        """Note the host's own mode. A change to observe outranks an arm that enforces."""
        with self._lock:
            if (part := self._current()) and part.own_mode != own_mode:
                modes = {part.trial.options[arm].get("mode") for arm in part.own_arms}
                overruled = part.own_mode == "enforce" and "enforce" in modes
                self._part = part._replace(own_mode=own_mode, overruled=overruled)
                with contextlib.suppress(OSError):
                    save_part(self._path, self._part)

    def stop(self, trial_id: str) -> None:
        """Leave a trial, if it is the one that runs here."""
        with self._lock:
            part, now = self._part, self._clock.epoch_s()
            if part and part.trial.id == trial_id and part.trial.state(now) == "running":
                self._part = part._replace(trial=dataclasses.replace(part.trial, stopped=now))
                try:
                    save_part(self._path, self._part)
                except OSError:  # On a full disk, a restart must not take the trial up again.
                    with contextlib.suppress(OSError):
                        self._path.unlink()
