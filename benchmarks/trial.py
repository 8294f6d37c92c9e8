"""How often a trial's analysis is right, on simulated fleets. docs/benchmarks.md has the method."""

import argparse
import collections
import json
import math
import random
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from benchmarks.replayer.reading import read_traces
from benchmarks.replayer.trace import Trace
from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.trial import analysis, design
from vnuioa_agent.trial.estimate import Estimate
from vnuioa_agent.trial.fleet_trial import TREATMENT
from vnuioa_agent.trial.outcomes import CPU_PER_REQUEST
from vnuioa_demo import trial_fleet
from vnuioa_demo.trial_fleet import BASELINE_DAYS, DAY_S, DAYS, TRIAL_DAYS, Day, Workload

_SHARED_TRACES = Path(__file__).parents[2] / "shared" / "traces"
_KBIT_IN_A_PACKET = 8
# The guests with the most traffic count as I/O guests, as if their flavors said so.
_IO_SHARE = 0.25


def _workloads(trace: Trace) -> list[Workload]:
    """A trace is shorter than a trial, so it is stretched, which keeps the order of its changes."""
    steps = trace.steps()
    sums: dict[int, list[list[float]]] = collections.defaultdict(
        lambda: [[0, 0, 0] for _ in range(DAYS)]
    )
    for index, step in enumerate(steps):
        for guest, usage in trace.usage(step).items():
            day = sums[guest][index * DAYS // len(steps)]
            day[:] = day[0] + 1, day[1] + usage.cpus, day[2] + usage.net_kbps / _KBIT_IN_A_PACKET
    traffic = {guest: sum(day[2] for day in days) for guest, days in sums.items()}
    if not any(traffic.values()):
        return []
    least = sorted(traffic.values())[int((1 - _IO_SHARE) * len(traffic))]
    return [
        Workload(
            traffic[guest] >= least,
            [
                Day(min(1, n * DAYS / len(steps)), cpus / (n or 1), io / (n or 1))
                for n, cpus, io in days
            ],
        )
        for guest, days in sums.items()
    ]


def _power(expected: Estimate | None, effect: float) -> float:
    """Return the chance of finding the effect that goes with what `trial start` predicts."""
    from scipy import stats

    if expected is None:
        return 0
    errors = abs(math.log1p(effect)) / expected.standard_error
    needed = expected.quantile((1 + design.CONFIDENCE) / 2)
    return float(stats.t.cdf(errors - needed, expected.degrees_of_freedom))


def _trials(
    fleet: trial_fleet.Fleet, count: int, effect: float, draw: random.Random
) -> Iterator[dict[str, float]]:
    """Yield what each randomisation of one fleet shows, without the effect and with it."""
    before = fleet.periods(0, BASELINE_DAYS)
    step = BASELINE_DAYS / design.PARTS
    parts = [fleet.periods(i * step, (i + 1) * step) for i in range(design.PARTS)]
    *early, plain = (fleet.periods(BASELINE_DAYS, d + 1) for d in range(BASELINE_DAYS, DAYS))
    changed = fleet.periods(BASELINE_DAYS, DAYS, effect)
    expected = design.expected_error(
        {h: [part[h] for part in parts] for h in before},
        design.draw_arms(before, draw),
        TRIAL_DAYS * DAY_S,
    )
    for _ in range(count):
        arms = design.draw_arms(before, draw)
        trial = trial_fleet.trial_of(arms)
        without, planted = (
            analysis.analyse(
                trial,
                {h: (before[h], (treated if arms[h] == TREATMENT else plain)[h]) for h in arms},
                trial.end,
                fleet.names,
            )
            for treated in (plain, changed)
        )
        looks = (
            analysis.compare(
                CPU_PER_REQUEST,
                True,
                {h: (before[h], so_far[h]) for h in arms},
                arms,
                analysis.confidence_when("running"),
            )
            for so_far in early
        )
        alarm, main = without["verdict"]["answer"] != "unclear", planted["outcomes"][0]
        yield {
            "false_alarm": alarm,
            "false_alarm_with_daily_looks": alarm or any(r["finding"] != "unclear" for r in looks),
            "coverage": main["change"] is not None and main["low"] <= effect <= main["high"],
            "power": main["finding"] == ("better" if effect < 0 else "worse"),
            "predicted_power": _power(expected, effect),
            "predicted_detectable": design.least_effect(expected) if expected else 1,
            "mean_estimate": main["change"] or 0,
        }


def _source(folder: Path | None) -> tuple[str, Callable[[random.Random], Workload]]:
    if folder is None:
        return "generated", trial_fleet.generated_workload
    by_trace = {trace.name: _workloads(trace) for trace in read_traces(folder)}
    if not (workloads := [each for found in by_trace.values() for each in found]):
        raise BadInput(f"no trace in {folder} has network traffic")
    return ", ".join(filter(by_trace.get, by_trace)), lambda draw: draw.choice(workloads)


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
    parser.add_argument("--quick", action="store_true", help="10 fleets, and not 50")
    parser.add_argument("--randomisations", type=int, default=100, help="of each fleet")
    parser.add_argument("--hosts", type=int, default=100)
    parser.add_argument("--effect", type=float, default=-0.05)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true", help="end with one JSON object")
    args = parser.parse_args(argv)
    if min(args.randomisations, args.hosts) < 1 or not -1 < args.effect < 1:
        parser.error("the counts must be at least 1, and --effect between -1 and 1")
    try:
        name, workload = _source(None if args.generated else args.traces)
    except BadInput as error:
        sys.exit(f"{parser.prog}: {error}")
    draw, runs = random.Random(args.seed), list[dict[str, float]]()
    for _ in range(10 if args.quick else 50):
        fleet = trial_fleet.Fleet(args.hosts, workload, draw)
        runs += _trials(fleet, args.randomisations, args.effect, draw)
    figures = {key: round(statistics.fmean(run[key] for run in runs), 4) for key in runs[0]}
    print(f"SIMULATED: {len(runs)} trials of {args.hosts} hosts, with guests from: {name}")
    print(json.dumps(figures) if args.json else "\n".join(f"{k}: {v}" for k, v in figures.items()))


if __name__ == "__main__":
    main()
