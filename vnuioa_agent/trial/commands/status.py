"""`vnuioa trial status` and `vnuioa trial stop`."""

import argparse
import dataclasses
import time
from collections.abc import Iterable, Mapping
from typing import Any

from vnuioa_agent.trial import wording
from vnuioa_agent.trial.commands import base
from vnuioa_agent.trial.fleet_trial import FleetTrial
from vnuioa_agent.trial.membership import NOT_ALLOWED
from vnuioa_agent.trial.summary import summary


class TrialStatus(base.TrialCommand):
    """Show the latest trial, and each of its hosts that is not doing its part."""

    examples = ("vnuioa trial status --config-file /etc/nova/nova.conf",)

    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Ask its hosts."""
        return _document(*base.find_trial(args))

    def render(self, document: Mapping[str, Any]) -> Iterable[str]:
        """Give no result, which `report` does with the care that an early look needs."""
        yield base.describe(document)
        if document["state"] == "running":
            yield from base.paragraphs([wording.detectable(document["detectable"])])
        yield from base.paragraphs(base.by_cause(document["problems"]))

    def exit_status(self, document: Mapping[str, Any]) -> int:
        """Fail if any host has a problem."""
        return 1 if document["problems"] else 0


class TrialStop(TrialStatus):
    """End the trial now, so that each host goes back to its own options. Its report remains."""

    examples = ("vnuioa trial stop --config-file /etc/nova/nova.conf",)

    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Tell its hosts."""
        trial, answered, failed = base.find_trial(args)
        statuses, refused = base.ask(args, list(answered), "trial_stop", trial_id=trial.id)
        if trial.state(time.time()) == "running":
            trial = dataclasses.replace(trial, stopped=time.time())
        again = "it stays in the trial until its end, unless you stop it again"
        missed = {host: f"{why}; {again}" for host, why in {**failed, **refused}.items()}
        return _document(trial, statuses, missed)


def _document(
    trial: FleetTrial, statuses: Mapping[str, Any], failed: Mapping[str, str]
) -> dict[str, Any]:
    now, problems = time.time(), dict(failed)
    for host, status in statuses.items():
        if trial.state(now) != "running":
            if status["state"] == "running":
                problems[host] = "it is still in the trial; run 'vnuioa trial stop' again"
        elif not status["allowed"]:
            problems[host] = NOT_ALLOWED
        elif obstacle := status["obstacle"]:
            problems[host] = obstacle
    return {**summary(trial, now), "problems": problems}
