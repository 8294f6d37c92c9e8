"""What the trial's commands share: reaching its hosts, and finding it among them."""

import argparse
import importlib.util
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from vnuioa_agent.cli.base import DocumentCommand
from vnuioa_agent.cli.client import add_bus_arguments, over_the_bus
from vnuioa_agent.cli.output.tables import paragraph
from vnuioa_agent.model.errors import BadInput, Error
from vnuioa_agent.trial import wording
from vnuioa_agent.trial.fleet_trial import FleetTrial

_MARGIN = 11


class TrialCommand(DocumentCommand):
    """No service holds a trial. Each of its hosts has all of it, so any controller can find it."""

    def get_parser(self, prog_name: str) -> Any:
        """Add the arguments that say whom to ask."""
        return add_bus_arguments(super().get_parser(prog_name))


def need_statistics() -> None:
    """Raise an Error now, rather than after every host has been asked."""
    if not importlib.util.find_spec("statsmodels"):
        raise Error("this needs statsmodels; install vnuioa with its 'trial' extra")


def hosts_of(args: argparse.Namespace) -> list[str]:
    """Return the hosts that were named, or else all that report."""
    from vnuioa_agent.conf.placement import operators_placement
    from vnuioa_agent.reporting.fleet import reporting_hosts

    hosts = reporting_hosts(operators_placement(args)) if args.hosts is None else args.hosts
    if not hosts:
        raise BadInput("there is no host to ask; name some with --hosts")
    return hosts


def ask(
    args: argparse.Namespace, hosts: Sequence[str], method: str, **arguments: object
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the hosts' documents, and why each other host gave none."""
    answers = over_the_bus(args, hosts, method, arguments) if hosts else {}
    failed = {host: str(answer) for host, answer in answers.items() if isinstance(answer, Error)}
    return {host: answer for host, answer in answers.items() if host not in failed}, failed


def find_trial(args: argparse.Namespace) -> tuple[FleetTrial, dict[str, Any], dict[str, str]]:
    """Return the latest trial of these hosts, and what each of its own hosts says or why not."""
    statuses, failed = ask(args, hosts_of(args), "trial_status")
    copies = [FleetTrial.from_json(s["trial"]) for s in statuses.values() if s["trial"]]
    if not copies:
        some = "".join(f"; {host}: {why}" for host, why in list(failed.items())[:1])
        raise Error(f"no host that answered has had a trial{some}")
    if len(running := {t.id for t in copies if t.state(time.time()) == "running"}) > 1:
        raise BadInput(f"{len(running)} trials are running; name a host of one with --hosts")
    # A host that missed the stop still has the later end.
    trial = max(copies, key=lambda t: (t.id in running, t.start, -t.until))
    more, more_failed = ask(args, sorted(trial.arms.keys() - {*statuses, *failed}), "trial_status")
    statuses, failed = {**statuses, **more}, {**failed, **more_failed}
    for host, status in statuses.items():
        if not status["trial"] or status["trial"]["id"] != trial.id:
            failed[host] = "it no longer knows of this trial"
    answered = {host: statuses[host] for host in trial.arms if host not in failed}
    return trial, answered, {host: failed[host] for host in trial.arms if host in failed}


def describe(document: Mapping[str, Any]) -> str:
    """Return the trial's heading and arms."""
    arms = (paragraph(text, arm, _MARGIN) for arm, text in wording.arms(document))
    return "\n".join([paragraph(f"{wording.heading(document)} {wording.method(document)}"), *arms])


def by_cause(causes: Mapping[str, str]) -> Iterator[str]:
    """Yield each cause once, after the hosts that have it."""
    for cause in dict.fromkeys(causes.values()):
        yield f"{', '.join(host for host in causes if causes[host] == cause)}: {cause}"


def paragraphs(lines: Iterable[str]) -> list[str]:
    """Return these lines as one block, or no block if there are none."""
    return list(filter(None, ["\n".join(map(paragraph, lines))]))
