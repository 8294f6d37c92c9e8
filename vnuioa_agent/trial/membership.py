"""A host's part in a trial: joining it and leaving it."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from vnuioa_agent.clock import Clock
from vnuioa_agent.model.errors import BadInput, Refused, one_line
from vnuioa_agent.trial.fleet_trial import ARMS, FleetTrial
from vnuioa_agent.trial.part_file import Part, load_part, save_part

NOT_ALLOWED = "its vnuioa.conf does not have [trial] allowed = true"


class Trials:
    """`check` raises BadInput for options that this host cannot take."""

    def __init__(
        self,
        path: Path,
        clock: Clock,
        allowed: Callable[[], bool],
        check: Callable[[Mapping[str, str]], None],
    ) -> None:
        self._path, self._clock, self._allowed, self._check = path, clock, allowed, check
        self._part = load_part(path)
        self._lock = threading.Lock()

    def running(self) -> Part | None:
        """Return the part whose options hold now. The operator can forbid that at any time."""
        part = self._current()
        return part if part and self._allowed() and not part.overruled else None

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
            "trial": part and dataclasses.asdict(part.trial),
            "arm": part and part.arm,
            "state": part and part.trial.state(self._clock.epoch_s()),
        }

    def start(self, document: Any, arm: str) -> None:
        """Join a trial, or raise an Error. Being told twice does no harm."""
        trial = FleetTrial.from_json(document)
        if arm not in ARMS:
            raise BadInput(f"an arm is one of {', '.join(ARMS)}")
        if not self._allowed():
            raise Refused(NOT_ALLOWED)
        self._check(trial.options[arm])
        with self._lock:
            if self._part and self._part.trial.id == trial.id:
                return
            if other := self.running():
                raise Refused(f"it is still in trial {one_line(other.trial.id)}")
            save_part(self._path, Part(trial, arm))
            self._part = Part(trial, arm)

    def heed(self, own_mode: str) -> None:
        """Note the host's own mode. A change to observe outranks an arm that enforces."""
        with self._lock:
            if (part := self._current()) and part.own_mode != own_mode:
                overruled = part.own_mode == part.trial.options[part.arm].get("mode") == "enforce"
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
