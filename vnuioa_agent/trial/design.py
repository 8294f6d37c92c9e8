"""Choosing the arms, and saying how small an effect they can show."""

import itertools
import math
import random
import statistics
from collections.abc import Mapping, Sequence

from vnuioa_agent.trial.estimate import Estimate, estimate
from vnuioa_agent.trial.fleet_trial import ARMS
from vnuioa_agent.trial.outcomes import CPU_PER_REQUEST, host_change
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


def expected_error(
    parts: Mapping[str, Sequence[Period]], arms: Mapping[str, str], trial_s: float
) -> Estimate | None:
    """Return the main result that a trial with no effect is expected to give.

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
    changes = itertools.starmap(
        host_change, ((CPU_PER_REQUEST, *p, True) for p in periods.values())
    )
    return estimate({h: c for h, c in zip(periods, changes, strict=True) if c}, arms)
