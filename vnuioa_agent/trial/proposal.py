"""A trial that could start now, what its hosts' past says that it can find, and its flaws."""

import math
import random
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from vnuioa_agent.model.spans import MINUTE_S
from vnuioa_agent.trial import design, figures
from vnuioa_agent.trial.estimate import Estimate
from vnuioa_agent.trial.fleet_trial import ARMS, BOTH, LEAST_UNITS, FleetTrial, Schedule
from vnuioa_agent.trial.options import parsed
from vnuioa_agent.trial.outcomes import cpu_per_request
from vnuioa_agent.trial.periods import Period, does_io, joined

# It calls a method on each host, and returns the answers of those that have a timeline.
Ask: TypeAlias = Callable[..., Mapping[str, Any]]
Options: TypeAlias = Mapping[str, Mapping[str, str]]

# The most of the past in which a dummy switchback runs.
_PAST_S, _PAST_PAIRS = 7 * 86400, 42


class Proposal(NamedTuple):
    """`past` has what each host did lately."""

    trial: FleetTrial
    past: Mapping[str, Period]

    def flaws(self) -> Iterator[str]:
        """Yield each reason why it could find nothing."""
        trial, (control, treatment) = self.trial, (parsed(self.trial.options[arm]) for arm in ARMS)
        if control == treatment or control.get("mode") == treatment.get("mode") == "observe":
            yield "its arms cannot differ, as they are the same or both only observe"
        measured = [period for period in self.past.values() if period.ms]
        if measured and "cache_leases" not in control and all(p.nodes == 1 for p in measured):
            yield "its arms cannot differ, as each of these hosts has one NUMA node"
        # A host with nothing on record may have I/O guests.
        useful = [h for h in trial.arms if not self.past[h].ms or _has_io_guests(self.past[h])]
        if not useful:
            yield "these hosts have had no I/O guests"
        elif trial.schedule:
            if len(useful) * trial.schedule.pairs_by(trial.end) < 2 * LEAST_UNITS:
                yield f"it needs {2 * LEAST_UNITS} pairs of periods on hosts with I/O guests"
        elif any(
            sum(trial.arms[h] == arm and self.past[h].ms > 0 for h in useful) < LEAST_UNITS
            for arm in ARMS
        ):
            yield f"each arm needs at least {LEAST_UNITS} hosts with I/O guests in the baseline"

    def warnings(self) -> Iterator[str]:
        """Yield what an operator should know before it starts."""
        trial, past = self
        wanted_ms = 1000 * (trial.start - trial.baseline_from)
        if short := [host for host, period in past.items() if period.ms < wanted_ms / 2]:
            yield f"{len(short)} hosts have under half of the baseline. Wait, or shorten it."
        if not any(span.counted_cpu_ms for p in past.values() for span in p.guests.values()):
            yield (
                "No guest has cycles for each instruction on record, so the trial cannot see a "
                "guest that keeps its CPUs full and gains in work other than requests. To count "
                "them, set [libvirt] enabled_perf_events = cpu_cycles,instructions in nova.conf. "
                "That holds for each guest from its next hard reboot."
            )
        if trial.compares_modes:
            if enforced := [host for host, period in past.items() if period.enforcing_ms]:
                yield (
                    f"{len(enforced)} hosts have enforced lately. Their guests stay where they "
                    "were moved, which hides some of the effect. While they observe, they place no "
                    "new guest and make no room for a bound one."
                )
            yield (
                "So that the scheduler favours neither arm, it sees all these hosts as observing. "
                "A floating guest with vnuioa:locality=required will not start on them."
            )


def switchback(
    hosts: Sequence[str], ask: Ask, options: Options, seconds: float, period_s: float
) -> Proposal:
    """Propose whole pairs of periods, from the timeline's next row on."""
    step_s = Schedule(0, period_s).step_s
    edge = time.time() // step_s * step_s
    pairs = Schedule(0, period_s).pairs_by(seconds)
    count = max(
        1, min(_PAST_PAIRS, int((_PAST_S if step_s > MINUTE_S else seconds) / period_s / 2))
    )
    past = figures.of_switchback(
        ask("pairs", start=edge - 2 * count * period_s, period_s=period_s, count=count)
    )
    expected = design.switchback_error(past, pairs, random.SystemRandom())
    start = math.ceil(time.time() / step_s) * step_s
    times = start, start, start + 2 * pairs * period_s
    arms = dict.fromkeys(sorted(hosts), BOTH)
    trial = FleetTrial(_new_id(), *times, options, arms, _least(expected), period_s=period_s)
    return Proposal(trial, {host: joined(past.periods.get(host, ())) for host in hosts})


def between_hosts(
    hosts: Sequence[str], ask: Ask, options: Options, seconds: float, baseline_s: float
) -> Proposal:
    """Propose to give each host one arm, from now on."""
    now = int(time.time())
    edges = [now - baseline_s * (1 - part / design.PARTS) for part in range(design.PARTS + 1)]
    parts = figures.periods_in(ask("sums", edges=edges))
    baselines = {host: joined(parts.get(host, ())) for host in hosts}
    arms = design.draw_arms(baselines, random.SystemRandom())
    expected = design.error_between_hosts(parts, arms, seconds)
    start = int(time.time())
    times = start - baseline_s, start, start + seconds
    return Proposal(FleetTrial(_new_id(), *times, options, arms, _least(expected)), baselines)


def _new_id() -> str:
    return f"{time.strftime('%Y%m%d', time.gmtime(time.time()))}-{secrets.token_hex(2)}"


def _least(expected: Estimate | None) -> float | None:
    return round(design.least_effect(expected), 4) if expected else None


def _has_io_guests(period: Period) -> bool:
    """One that is at times an I/O guest counts in those pairs of periods."""
    return any(
        s.ms and s.io_ms and (does_io(s) or cpu_per_request(s)) for s in period.guests.values()
    )
