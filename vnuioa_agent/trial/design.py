"""Choosing the arms, and saying how small an effect each design can show.

For a comparison of hosts, they are sorted by their number of nodes and their I/O guests' CPU use,
and a coin splits each neighbouring two. Dummy trials are run between the baseline's halves and
between its quarters. The noise that falls from the quarters to the halves is assumed to go on
falling with time, and the rest to stay.
"""

import math
import random
import statistics
from collections.abc import Mapping, Sequence

import numpy

from vnuioa_agent.trial.estimate import Estimate, estimate, sample_of
from vnuioa_agent.trial.figures import Figures, between_hosts
from vnuioa_agent.trial.fleet_trial import ARMS
from vnuioa_agent.trial.outcomes import CPU_PER_REQUEST
from vnuioa_agent.trial.periods import Period, does_io, joined

CONFIDENCE = 0.95
POWER = 0.8
# The baseline is fetched in this many equal parts.
PARTS = 4


def draw_arms(baselines: Mapping[str, Period], chance: random.Random) -> dict[str, str]:
    """Pair the hosts that are most alike, and toss a coin in each pair and for a host left over."""

    def likeness(host: str) -> tuple[int, float, float, str]:
        period = baselines[host]
        spans, ms = period.guests.values(), period.ms or 1
        io_cpus = sum(span.cpu_ms for span in spans if does_io(span)) / ms
        return period.nodes, io_cpus, sum(span.cpu_ms for span in spans) / ms, host

    hosts, arms = sorted(baselines, key=likeness), dict[str, str]()
    for first in range(0, len(hosts), 2):
        arms.update(zip(hosts[first : first + 2], chance.sample(ARMS, 2), strict=False))
    return dict(sorted(arms.items()))


def switchback_error(past: Figures, pairs: int, chance: random.Random) -> Estimate | None:
    """Return the main result that so many pairs of periods are expected to give with no effect.

    A dummy switchback in the `past` shows the noise, which falls with the count of pairs.
    """
    sample = sample_of(past, CPU_PER_REQUEST, io_only=True)
    doses = chance.sample([(-1.0) ** n for n in range(len(sample.dose))], len(sample.dose))
    if not (dummy := estimate(sample._replace(dose=numpy.array(doses)))):
        return None
    growth = pairs / past.changes["pair"].nunique()
    freedom = max(1, growth * len(doses) - 2)
    return Estimate(0, dummy.standard_error / math.sqrt(growth), freedom)


def error_between_hosts(
    parts: Mapping[str, Sequence[Period]], arms: Mapping[str, str], trial_s: float
) -> Estimate | None:
    """Return the main result that a comparison of hosts is expected to give with no effect.

    Dummy trials within the baseline show the noise over short periods and over long ones. The part
    of it that fell from the one to the other is taken to go on falling, and the rest to stay.
    """
    half = PARTS // 2
    halves = {host: (joined(p[:half]), joined(p[half:])) for host, p in parts.items()}
    long = _dummy_trial(halves, arms)
    if long is None:
        return None
    steps = ({host: p[i : i + 2] for host, p in parts.items()} for i in range(PARTS - 1))
    short = [found for step in steps if (found := _dummy_trial(step, arms))] or [long]
    variance = long.standard_error**2
    excess = statistics.fmean(found.standard_error**2 for found in short) - variance
    falling = max(0, min(variance, excess))
    baseline_s = max(sum(p.ms for p in each) for each in parts.values()) / 1000
    # Noise that falls goes as 1/before + 1/during, which is 4/baseline for the two halves.
    left = (1 + baseline_s / trial_s) / 4
    return Estimate(0, math.sqrt(variance - falling * (1 - left)), long.degrees_of_freedom)


def least_effect(expected: Estimate) -> float:
    """Return the share by which CPU time must fall for the trial to have `POWER` to show it."""
    errors = expected.quantile((1 + CONFIDENCE) / 2) + expected.quantile(POWER)
    return -math.expm1(-errors * expected.standard_error)


def _dummy_trial(
    periods: Mapping[str, Sequence[Period]], arms: Mapping[str, str]
) -> Estimate | None:
    return estimate(sample_of(between_hosts(periods, arms), CPU_PER_REQUEST, io_only=True))
