"""`vnuioa trial start`."""

import argparse
import time
from collections.abc import Iterable, Mapping
from typing import Any

from vnuioa_agent.cli.output.tables import paragraph
from vnuioa_agent.cli.times import duration_s
from vnuioa_agent.model.errors import BadInput, Error
from vnuioa_agent.trial import wording
from vnuioa_agent.trial.commands import base
from vnuioa_agent.trial.fleet_trial import ARMS, CONTROL, LONGEST_S, TREATMENT, FleetTrial, Schedule
from vnuioa_agent.trial.membership import NOT_ALLOWED
from vnuioa_agent.trial.options import check_options
from vnuioa_agent.trial.summary import BETWEEN_HOSTS, SWITCHBACK, summary

_USUAL_OPTIONS = {CONTROL: {"mode": "observe"}, TREATMENT: {"mode": "enforce"}}
_WEEK_S, _PERIOD_S = 7 * 86400, 2 * 3600


class TrialStart(base.TrialCommand):
    """Start a randomised comparison of enforce with observe, or of two other settings. Each host
    with '[trial] allowed = true' switches between the two. It first says how small an effect it can
    find."""

    examples = (
        "vnuioa trial start --dry-run --config-file /etc/nova/nova.conf",
        "vnuioa trial start --for 7d --hosts compute-{1..40}",
        "vnuioa trial start --control trade=false --treatment trade=true",
    )

    def get_parser(self, prog_name: str) -> Any:
        """Add this command's arguments."""
        parser = super().get_parser(prog_name)
        design = parser.add_mutually_exclusive_group()
        for group, flag, dest, text in (
            (parser, "--for", "seconds", "how long it runs (default: 7d, or 14d with --baseline)"),
            (design, "--period", "period_s", "how long a host stays in one arm (default: 2h)"),
            (design, "--baseline", "baseline_s", "compare hosts, each with this much of its past"),
        ):
            group.add_argument(flag, dest=dest, type=duration_s, metavar="DURATION", help=text)
        for arm in ARMS:
            parser.add_argument(
                f"--{arm}",
                action="append",
                metavar="OPTION=VALUE",
                help=f"may be repeated (default: mode={_USUAL_OPTIONS[arm]['mode']})",
            )
        parser.add_argument("--dry-run", action="store_true", help="only say what it could find")
        parser.add_argument("--force", action="store_true", help="start one that can find nothing")
        return parser

    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Plan the trial and, unless this is a dry run, start it on every host or on none."""
        base.need_statistics()
        from vnuioa_agent.trial import proposal

        options, designs = _options(args), _designs(args)
        chosen = next(iter(designs))
        statuses, left_out = _willing_hosts(args, options, chosen)
        hosts = list(statuses)

        def ask(method: str, **arguments: object) -> dict[str, Any]:
            able = [host for host in hosts if method == "sums" or "switches" in statuses[host]]
            return base.ask(args, able, method, **arguments)[0]

        propose = {SWITCHBACK: proposal.switchback, BETWEEN_HOSTS: proposal.between_hosts}
        proposals = {name: propose[name](hosts, ask, options, *t) for name, t in designs.items()}
        trial, flaws = proposals[chosen].trial, list(proposals[chosen].flaws())
        if flaws and not (args.dry_run or args.force):
            raise Error(f"this trial could find nothing: {'; '.join(flaws)}; --force starts it")
        if not args.dry_run:
            _start(args, trial)
        flaws = [f"This trial can find nothing: {flaw}." for flaw in flaws]
        return {
            **summary(trial, time.time()),
            "dry_run": args.dry_run,
            "designs": {name: each.trial.detectable for name, each in proposals.items()},
            "left_out": left_out,
            "warnings": [*flaws, *proposals[chosen].warnings()],
        }

    def render(self, document: Mapping[str, Any]) -> Iterable[str]:
        """Say what it can find, and what follows."""
        yield from base.paragraphs(wording.detectable(v, k) for k, v in document["designs"].items())
        yield from base.paragraphs(f"{arm}: {text}" for arm, text in wording.arms(document))
        left_out = (f"Left out {line}" for line in base.by_cause(document["left_out"]))
        yield from base.paragraphs([*left_out, *document["warnings"]])
        if document["dry_run"]:
            yield "This was a dry run, so nothing has started."
        else:
            times = f"from {document['start']} to {document['end']}"
            yield paragraph(f"Trial {document['id']} runs {times}.")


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


def _designs(args: argparse.Namespace) -> dict[str, tuple[float, float]]:
    """Return the length, and the period or baseline, of the design that is asked for.

    A dry run adds the other design, at its usual lengths.
    """
    designs = {SWITCHBACK: (_WEEK_S, _PERIOD_S), BETWEEN_HOSTS: (2 * _WEEK_S, _WEEK_S)}
    chosen = SWITCHBACK if args.baseline_s is None else BETWEEN_HOSTS
    typed = args.seconds, args.period_s if chosen == SWITCHBACK else args.baseline_s
    seconds, other_s = (
        u if t is None else t for t, u in zip(typed, designs.pop(chosen), strict=True)
    )
    if min(seconds, other_s) <= 0 or seconds + (args.baseline_s or 0) > LONGEST_S:
        raise BadInput(f"a trial and its baseline last from a moment to {LONGEST_S // 86400} days")
    if chosen == SWITCHBACK:
        Schedule(0, other_s).check(seconds)
    return {chosen: (seconds, other_s), **(designs if args.dry_run else {})}


def _willing_hosts(
    args: argparse.Namespace, options: Mapping[str, Mapping[str, str]], design: str
) -> tuple[dict[str, Any], dict[str, str]]:
    """A host that was named must take part. Any other may be left out."""
    statuses, left_out = base.ask(args, base.hosts_of(args), "trial_status")
    for host, status in statuses.items():
        agent = status.get("agent")
        if not status["allowed"]:
            left_out[host] = NOT_ALLOWED
        elif status["state"] == "running":
            left_out[host] = f"it is still in trial {status['trial']['id']}"
        elif design == SWITCHBACK and "switches" not in status:
            left_out[host] = "its agent is too old for a switchback"
        elif agent == "observing" and "mode" not in options[CONTROL] and not args.force:
            left_out[host] = "it only observes; give both arms mode=enforce too"
    willing = {host: status for host, status in statuses.items() if host not in left_out}
    causes = "".join(f"; {line}" for line in base.by_cause(left_out))
    if args.hosts and left_out:
        raise Error(f"some hosts cannot take part{causes}")
    if not willing:
        raise Error(f"no host can take part{causes}")
    return willing, left_out


def _start(args: argparse.Namespace, trial: FleetTrial) -> None:
    """Arms with hosts missing are no longer random, so after any failure it is called off."""
    hosts, failed = list(trial.arms), dict[str, str]()
    try:
        for arm in sorted(set(trial.arms.values())):
            in_arm = [host for host in hosts if trial.arms[host] == arm]
            if not failed:
                _, failed = base.ask(args, in_arm, "trial_start", trial=vars(trial), arm=arm)
    except (Error, KeyboardInterrupt) as error:
        failed = {"the command": str(error) or "it was interrupted"}
    if failed:
        # An agent of the last release can only stop it.
        _, older = base.ask(args, hosts, "trial_cancel", trial_id=trial.id)
        base.ask(args, list(older), "trial_stop", trial_id=trial.id)
        causes = "; ".join(base.by_cause(failed))
        raise Error(f"the trial was called off, as 'vnuioa trial status' should show; {causes}")
