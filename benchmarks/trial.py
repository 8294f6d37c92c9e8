"""How often a trial's analysis is right, on simulated fleets.

Each host has 16 guests from the traces, of which three in ten are replaced at some time. The
quarter with the most traffic count as I/O guests. Each host's CPU time also wavers by 2%. The
planted change starts and stops with each period. A switchback's prediction is from its first two
days.
"""

import argparse
import collections
import dataclasses
import functools
import json
import math
import random
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy
from scipy import stats

from benchmarks.replayer import trace as traces
from benchmarks.replayer.reading import read_traces
from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.trial import analysis, design, figures
from vnuioa_agent.trial.estimate import Estimate, Sample, estimate, sample_of
from vnuioa_agent.trial.fleet_trial import CONTROL, TREATMENT
from vnuioa_agent.trial.outcomes import CPU_PER_REQUEST
from vnuioa_demo import trial_fleet
from vnuioa_demo.trial_fleet import DAY_S, DAYS, PERIOD_S, STEP_S, STEPS, Fleet, Step, Workload

_SHARED_TRACES = Path(__file__).parents[2] / "shared" / "traces"
_KBIT_IN_A_PACKET = 8
# The guests with the most traffic count as I/O guests, as if their flavors said so.
_IO_SHARE = 0.25
_PAIRS_IN_A_DAY = DAY_S // PERIOD_S // 2
# The days from which a switchback's power is predicted, and those of a comparison's baseline.
_KNOWN_DAYS, _BASELINE_DAYS = 2, 3


class _Design(NamedTuple):
    """One fleet's changes at each day's look, and what draws a dose for each host and pair."""

    looks: Sequence[Sample]
    expected: Estimate | None
    doses: Callable[[], Callable[[str, int], float]]


def _workloads(trace: traces.Trace) -> list[Workload]:
    rows_in_a_step = STEP_S // traces.STEP_S
    sums: dict[int, list[list[float]]] = collections.defaultdict(
        lambda: [[0, 0, 0] for _ in range(STEPS)]
    )
    for row in (row for row in trace.steps() if row < STEPS * rows_in_a_step):
        for guest, usage in trace.usage(row).items():
            step = sums[guest][row // rows_in_a_step]
            step[:] = (
                step[0] + 1,
                step[1] + usage.cpus,
                step[2] + usage.net_kbps / _KBIT_IN_A_PACKET,
            )
    traffic = {guest: sum(step[2] for step in steps) for guest, steps in sums.items()}
    if not any(traffic.values()):
        return []
    least = sorted(traffic.values())[int((1 - _IO_SHARE) * len(traffic))]
    return [
        Workload(
            traffic[guest] >= least,
            [Step(n / rows_in_a_step, cpus / (n or 1), io / (n or 1)) for n, cpus, io in steps],
        )
        for guest, steps in sums.items()
    ]


def _main_sample(found: figures.Figures) -> Sample:
    return sample_of(found, CPU_PER_REQUEST, io_only=True)


def _switchback(fleet: Fleet, draw: random.Random) -> _Design:
    whole = figures.of_switchback(fleet.answers(trial_fleet.switchback_of(fleet.hosts, draw), 0))
    so_far = [
        dataclasses.replace(whole, changes=whole.changes.query(f"pair < {day * _PAIRS_IN_A_DAY}"))
        for day in range(1, DAYS + 1)
    ]
    expected = design.switchback_error(so_far[_KNOWN_DAYS - 1], DAYS * _PAIRS_IN_A_DAY, draw)

    def doses() -> Callable[[str, int], float]:
        parts = trial_fleet.switchback_of(fleet.hosts, draw)
        return lambda host, pair: figures.dose_of(parts[host].coins[pair])

    return _Design(list(map(_main_sample, so_far)), expected, doses)


def _between_hosts(fleet: Fleet, draw: random.Random) -> _Design:
    start, hosts = _BASELINE_DAYS * DAY_S, fleet.hosts
    before = {host: fleet.period(host, 0, start) for host in hosts}
    edges = [start * part / design.PARTS for part in range(design.PARTS + 1)]
    parts = {h: list(map(functools.partial(fleet.period, h), edges, edges[1:])) for h in hosts}
    expected = design.error_between_hosts(
        parts, design.draw_arms(before, draw), DAYS * DAY_S - start
    )
    so_far = (
        figures.between_hosts(
            {host: (before[host], fleet.period(host, start, day * DAY_S)) for host in hosts},
            dict.fromkeys(hosts, CONTROL),
        )
        for day in range(_BASELINE_DAYS + 1, DAYS + 1)
    )

    def doses() -> Callable[[str, int], float]:
        arms = design.draw_arms(before, draw)
        return lambda host, _: arms[host] == TREATMENT

    return _Design(list(map(_main_sample, so_far)), expected, doses)


def _power(expected: Estimate | None, effect: float) -> float:
    """Return the chance of finding the effect that goes with what `trial start` predicts."""
    if expected is None:
        return 0
    errors = abs(math.log1p(effect)) / expected.standard_error
    needed = expected.quantile((1 + design.CONFIDENCE) / 2)
    return float(stats.t.cdf(errors - needed, expected.degrees_of_freedom))


def _trial(plan: _Design, effect: float) -> dict[str, float]:
    """Return what one randomisation of a fleet shows, without the effect and with it.

    An effect multiplies the treated periods' CPU time, which adds its logarithm to each change.
    """
    dose_of, (*early, last) = plan.doses(), plan.looks

    def found(sample: Sample, planted: float, state: str) -> dict[str, Any]:
        dose = numpy.array([dose_of(*unit) for unit in sample.units], float)
        change = sample.change + math.log1p(planted) * dose[sample.unit]
        result = estimate(sample._replace(dose=dose, change=change))
        return analysis.finding_of(result, CPU_PER_REQUEST, analysis.confidence_when(state))

    alarm, main = (
        found(last, 0, "finished")["finding"] != "unclear",
        found(last, effect, "finished"),
    )
    looks = (found(sample, 0, "running")["finding"] != "unclear" for sample in early)
    return {
        "false_alarm": alarm,
        "false_alarm_with_daily_looks": alarm or any(looks),
        "coverage": main["change"] is not None and main["low"] <= effect <= main["high"],
        "power": main["finding"] == ("better" if effect < 0 else "worse"),
        "predicted_power": _power(plan.expected, effect),
        "predicted_detectable": design.least_effect(plan.expected) if plan.expected else 1,
        "mean_estimate": main["change"] or 0,
    }


def _source(folder: Path | None) -> tuple[str, Callable[[random.Random], Workload]]:
    if folder is None:
        return "generated", trial_fleet.generated_workload
    by_trace = {trace.name: _workloads(trace) for trace in read_traces(folder)}
    if not (workloads := [each for found in by_trace.values() for each in found]):
        raise BadInput(f"no trace in {folder} has network traffic")
    return ", ".join(filter(by_trace.get, by_trace)), lambda draw: draw.choice(workloads)


def _trials(
    args: argparse.Namespace, workload: Callable[[random.Random], Workload]
) -> Iterator[dict[str, float]]:
    draw = random.Random(args.seed)
    for _ in range(10 if args.quick else 50):
        fleet = Fleet(args.hosts, workload, draw)
        plan = (_between_hosts if args.between_hosts else _switchback)(fleet, draw)
        yield from (_trial(plan, args.effect) for _ in range(args.randomisations))


def main(argv: Sequence[str] | None = None) -> None:
    """Print the figures."""
    parser = argparse.ArgumentParser(prog="tools/bench trial", description=__doc__)
    parser.add_argument(
        "--traces",
        type=Path,
        default=_SHARED_TRACES if _SHARED_TRACES.is_dir() else None,
        metavar="FOLDER",
        help="as for replay (default: ../shared/traces if it exists, or else generated guests)",
    )
    parser.add_argument("--generated", action="store_true", help="use generated guests anyway")
    parser.add_argument("--between-hosts", action="store_true", help="and not a switchback")
    parser.add_argument("--quick", action="store_true", help="10 fleets, and not 50")
    parser.add_argument("--randomisations", type=int, default=100, help="of each fleet")
    parser.add_argument("--hosts", type=int, default=100)
    parser.add_argument("--effect", type=float, default=-0.02)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true", help="end with one JSON object")
    args = parser.parse_args(argv)
    if min(args.randomisations, args.hosts) < 1 or not -1 < args.effect < 1:
        parser.error("the counts must be at least 1, and --effect between -1 and 1")
    try:
        name, workload = _source(None if args.generated else args.traces)
    except BadInput as error:
        sys.exit(f"{parser.prog}: {error}")
    runs = list(_trials(args, workload))
    means = {key: round(statistics.fmean(run[key] for run in runs), 4) for key in runs[0]}
    print(f"SIMULATED: {len(runs)} trials of {args.hosts} hosts, with guests from: {name}")
    print(json.dumps(means) if args.json else "\n".join(f"{k}: {v}" for k, v in means.items()))


if __name__ == "__main__":
    main()
