"""`vnuioa trial start`."""

import argparse
import random
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from vnuioa_agent.cli.output.tables import paragraph
from vnuioa_agent.cli.times import duration_s
from vnuioa_agent.model.errors import BadInput, Error
from vnuioa_agent.trial import analysis, design, wording
from vnuioa_agent.trial.commands import base
from vnuioa_agent.trial.estimate import need_statistics
from vnuioa_agent.trial.fleet_trial import ARMS, CONTROL, LONGEST_S, TREATMENT, FleetTrial
from vnuioa_agent.trial.membership import NOT_ALLOWED
from vnuioa_agent.trial.options import check_options
from vnuioa_agent.trial.periods import Period, joined

_USUAL_OPTIONS = {CONTROL: {"mode": "observe"}, TREATMENT: {"mode": "enforce"}}


class TrialStart(base.TrialCommand):
    """Start a randomised comparison of enforce with observe, or of two other settings. Only hosts
    with '[trial] allowed = true' take part. It first says how small an effect it can find."""

    examples = (
        "vnuioa trial start --dry-run --config-file /etc/nova/nova.conf",
        "vnuioa trial start --for 14d --hosts compute-{1..40}",
        "vnuioa trial start --control trade=false --treatment trade=true",
    )

    def get_parser(self, prog_name: str) -> Any:
        """Add this command's arguments."""
        parser = super().get_parser(prog_name)
        for flag, dest, default, text in (
            ("--for", "seconds", "14d", "how long it runs"),
            ("--baseline", "baseline_s", "7d", "the time before it that guests are compared with"),
        ):
            parser.add_argument(
                flag,
                dest=dest,
                type=duration_s,
                default=default,
                metavar="DURATION",
                help=f"{text} (default: {default})",
            )
        for arm in ARMS:
            parser.add_argument(
                f"--{arm}",
                action="append",
                metavar="OPTION=VALUE",
                help=f"may be repeated (default: mode={_USUAL_OPTIONS[arm]['mode']})",
            )
        parser.add_argument("--dry-run", action="store_true", help="only say what it could find")
        return parser

    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Plan the trial and, unless this is a dry run, start it on every host or on none."""
        need_statistics()
        options = _options(args)
        if min(args.seconds, args.baseline_s) <= 0 or args.seconds + args.baseline_s > LONGEST_S:
            raise BadInput(f"--for and --baseline must add up to at most {LONGEST_S // 86400} days")
        hosts, left_out = _willing_hosts(args)
        now = int(time.time())
        parts = _baselines(args, hosts, now - args.baseline_s, now)
        baselines = {host: joined(each) for host, each in parts.items()}
        arms = design.draw_arms(baselines, random.SystemRandom())
        expected = design.expected_error(parts, arms, args.seconds)
        start = int(time.time())
        trial = FleetTrial(
            id=f"{time.strftime('%Y%m%d', time.gmtime(start))}-{secrets.token_hex(2)}",
            baseline_from=start - args.baseline_s,
            start=start,
            end=start + args.seconds,
            options=options,
            arms=arms,
            detectable=expected and round(design.least_effect(expected), 4),
        )
        warnings = list(_warnings(trial, baselines))
        if not args.dry_run:
            _start(args, trial)
        fields = {"dry_run": args.dry_run, "left_out": left_out, "warnings": warnings}
        return {**analysis.summary(trial, start), **fields}

    def render(self, document: Mapping[str, Any]) -> Iterable[str]:
        """Say what it can find, and what follows."""
        arms = (f"{arm}: {text}" for arm, text in wording.arms(document))
        yield from base.paragraphs([wording.detectable(document), *arms])
        left_out = (f"Left out {line}" for line in base.by_cause(document["left_out"]))
        yield from base.paragraphs([*left_out, *document["warnings"]])
        if document["dry_run"]:
            yield "This was a dry run, so nothing has started."
        else:
            yield paragraph(f"Trial {document['id']} has started, and ends at {document['end']}.")


def _options(args: argparse.Namespace) -> dict[str, dict[str, str]]:
    if not (args.control or args.treatment):
        return _USUAL_OPTIONS
    options = {}
    for arm in ARMS:
        pairs = (text.partition("=") for text in vars(args)[arm] or ())
        options[arm] = {name.strip(): value.strip() for name, _, value in pairs}
        check_options(options[arm])
    if differ := options[CONTROL].keys() ^ options[TREATMENT].keys():
        raise BadInput(f"give {min(differ)} in both --control and --treatment")
    return options


def _willing_hosts(args: argparse.Namespace) -> tuple[list[str], dict[str, str]]:
    """A host that was named must take part. Any other may be left out."""
    statuses, left_out = base.ask(args, base.hosts_of(args), "trial_status")
    for host, status in statuses.items():
        if not status["allowed"]:
            left_out[host] = NOT_ALLOWED
        elif status["state"] == "running":
            left_out[host] = f"it is still in trial {status['trial']['id']}"
    hosts = [host for host in statuses if host not in left_out]
    causes = "".join(f"; {line}" for line in base.by_cause(left_out))
    if args.hosts and left_out:
        raise Error(f"some hosts cannot take part{causes}")
    if len(hosts) < len(ARMS):
        raise Error(f"a trial needs at least {len(ARMS)} hosts{causes}")
    return hosts, left_out


def _baselines(
    args: argparse.Namespace, hosts: Sequence[str], start: float, end: float
) -> dict[str, list[Period]]:
    edges = [start + (end - start) * part / design.PARTS for part in range(design.PARTS + 1)]
    answers, failed = base.ask(args, hosts, "sums", edges=edges)
    if failed:
        raise Error(f"some hosts have no baseline; {'; '.join(base.by_cause(failed))}")
    return {host: list(map(Period.from_json, a["periods"])) for host, a in answers.items()}


def _warnings(trial: FleetTrial, baselines: Mapping[str, Period]) -> Iterator[str]:
    wanted_ms = 1000 * (trial.start - trial.baseline_from)
    if short := [host for host, period in baselines.items() if period.ms < wanted_ms / 2]:
        yield f"{len(short)} hosts have under half of the baseline. Wait, or shorten --baseline."
    if trial.compares_modes:
        if enforced := [host for host, period in baselines.items() if period.enforcing_ms]:
            yield (
                f"{len(enforced)} hosts enforced in the baseline. Their guests stay where they "
                "were moved, which hides some of the effect."
            )
        yield (
            "So that the scheduler favours neither arm, it sees all these hosts as observing. A "
            "floating guest with vnuioa:locality=required will not start on them."
        )


def _start(args: argparse.Namespace, trial: FleetTrial) -> None:
    """Arms with hosts missing are no longer random, so after any failure it is called off."""
    hosts, failed = list(trial.arms), dict[str, str]()
    try:
        for arm in ARMS:
            in_arm = [host for host in hosts if trial.arms[host] == arm]
            if not failed:
                _, failed = base.ask(args, in_arm, "trial_start", trial=vars(trial), arm=arm)
    except (Error, KeyboardInterrupt) as error:
        failed = {"the command": str(error) or "it was interrupted"}
    if failed:
        base.ask(args, hosts, "trial_stop", trial_id=trial.id)
        causes = "; ".join(base.by_cause(failed))
        raise Error(f"the trial was called off, as 'vnuioa trial status' should show; {causes}")
