"""Having the daemon follow the trial that it takes part in."""

import contextlib
import functools
import logging
from collections.abc import Iterator, Mapping

from oslo_config import cfg

from vnuioa_agent.clock import Clock
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.model.errors import BadInput, one_line
from vnuioa_agent.model.report import Scoring
from vnuioa_agent.trial.membership import Trials, Turn
from vnuioa_agent.trial.options import TrialOptions, check_options

LOG = logging.getLogger(__name__)


class TrialFollower:
    """It changes the options, so call it only before the agent is built or between two cycles."""

    def __init__(self, conf: cfg.ConfigOpts, machine: Machine, clock: Clock) -> None:
        self._conf, self._options = conf, TrialOptions(conf)
        self._followed: Turn | None = None
        check = functools.partial(check_options, base=conf)
        self.trials = Trials(machine, clock, lambda: bool(conf.trial.allowed), check)

    @property
    def turn(self) -> Turn | None:
        """The trial and the arm that it follows."""
        return self._followed

    @property
    def period(self) -> tuple[float, float] | None:
        """When the period that it follows begins and ends, in a switchback."""
        turn = self._followed
        if not (turn and (schedule := turn.trial.schedule) and turn.period is not None):
            return None
        return schedule.begins(turn.period), schedule.begins(turn.period + 1)

    def own_scoring(self) -> Scoring:
        """Return the host's own weights and limits, whatever the trial has made of them."""
        return Scoring._make(map(self._options.own, Scoring._fields))

    def follow(self) -> bool:
        """Take up a trial or a period that has begun, or drop one. Return whether it did."""
        self.trials.heed(self._options.own("mode"))
        if (turn := self.trials.turn()) == self._followed:
            return False
        self._followed = turn
        self._set_options()
        if turn:
            options = _listed(self._options.in_force)
            LOG.info(
                "In the %s arm of trial %s, with %s", turn.arm, one_line(turn.trial.id), options
            )
        elif self.trials.is_overruled():
            LOG.warning("Leaving the trial, as this host's own mode has changed to observe")
        else:
            LOG.info("The trial is over here, so the host's own options hold again")
        return True

    @contextlib.contextmanager
    def own_options(self) -> Iterator[None]:
        """Let a reload change the host's own options, which a trial's then cover again."""
        self._options.set({})
        try:
            yield
        finally:
            self._set_options()
            self.follow()
        trial = self._followed and self._followed.trial
        switches_on = trial and trial.schedule and trial.compares_modes
        if self._options.own("mode") == "observe" and (self._conf.mode == "enforce" or switches_on):
            LOG.warning(
                "Still enforcing, for a trial that began with mode = observe; to stop, run "
                "'vnuioa pause', or reload with [trial] allowed = false"
            )

    def _set_options(self) -> None:
        self._options.set({})
        if turn := self._followed:
            try:
                check_options(turn.options, self._conf)
            except BadInput as error:
                LOG.warning("Keeping the host's own options, and not the trial's: %s", error)
            else:
                self._options.set(turn.options)


def _listed(options: Mapping[str, str]) -> str:
    return one_line(", ".join(f"{name} = {value}" for name, value in options.items()))
