"""A simulated fleet under stock Nova, its alternatives and ours, beside the best that could be.

Latencies are rounded from the Intel MLC runs in gjbex/Code-optimization (CC BY 4.0). The bound has
stock Nova's choice of hosts or ours, whichever turned out better. On busy hosts, `affinity` keeps
load limits and cooldowns that the bound ignores.
"""

import argparse
import collections
import concurrent.futures
import itertools
import json
import logging
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from scipy import stats

from benchmarks.simulator import cloud, throughput
from benchmarks.simulator.cloud import Outcome, Setting
from benchmarks.simulator.contenders import CONTENDERS, Contender
from benchmarks.simulator.workload import STEP_S
from vnuioa_agent.cli.output.tables import table
from vnuioa_agent.survey.chart import draw_bars

NODES, LOADS = (2, 4, 8), (0.3, 0.55, 0.8, 1.1)
COMPARED = ("stock", "static", "weigher", "paper", "affinity", "bound")
SWEEP = (
    "",
    "alpha = 0.3",
    "alpha = 1",
    "fill_limit = 0.65, overload = 0.7",
    "fill_limit = 0.85, overload = 0.9",
    "min_gain = 0.02",
    "min_gain = 0.15",
    "io_threshold = 50000",
)
Works = Mapping[str, float]


class Run(NamedTuple):
    """A setting, with one speed of NIC."""

    nodes: int
    gbps: int
    load: float
    seed: int


def _all_contenders(setting: Setting) -> dict[str, Outcome]:
    return {name: cloud.run(setting, contender) for name, contender in CONTENDERS.items()}


def _works(outcomes: Mapping[str, Outcome], gbps: int) -> Works:
    """The bound is the higher of that for stock Nova's choice of hosts and that for ours."""
    works = {name: outcome.work[gbps] for name, outcome in outcomes.items()}
    return {**works, "bound": max(outcomes[name].bound[gbps] for name in ("balancing", "affinity"))}


def _baseline(works: Works) -> float:
    return max(works["stock"], works["balancing"])


def _gain(runs: Iterable[Works], name: str) -> float:
    return statistics.fmean(works[name] / _baseline(works) - 1 for works in runs)


def _grouped(runs: Mapping[Run, Works], key: Callable[[Run], str]) -> dict[str, list[Run]]:
    groups = collections.defaultdict(list)
    for setting in runs:
        groups[key(setting)].append(setting)
    return groups


def _interval(runs: Mapping[Run, Works], group: Sequence[Run], name: str) -> tuple[float, float]:
    """Return the mean gain, and half its 95% interval over the seeds."""
    seeds = {setting.seed for setting in group}
    gains = [_gain((runs[s] for s in group if s.seed == seed), name) for seed in seeds]
    return statistics.fmean(gains), float(stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains))


def summary(runs: Mapping[Run, Works]) -> dict[str, float]:
    """Return the figures that have targets."""
    settings = _grouped(runs, lambda s: f"{s.nodes} {s.gbps} {s.load}").values()
    return {
        "gap_closed": _gain(runs.values(), "affinity") / _gain(runs.values(), "bound"),
        "gain_vs_stock": _gain(runs.values(), "affinity"),
        "gain_vs_paper": statistics.fmean(w["affinity"] / w["paper"] - 1 for w in runs.values()),
        "worst_vs_stock": min(_gain((runs[s] for s in group), "affinity") for group in settings),
    }


def _show(runs: Mapping[Run, Works], chart: Path | None) -> None:
    by_load = _grouped(runs, lambda s: f"{s.load:.0%} load")
    groups = {
        **by_load,
        **_grouped(runs, lambda s: f"{s.nodes} nodes"),
        **_grouped(runs, lambda s: f"{s.gbps} GbE"),
        "all": list(runs),
    }
    gains = {k: {name: _interval(runs, groups[k], name) for name in COMPARED} for k in groups}
    print("Simulated gain in throughput over the better stock baseline, in %, with 95% intervals:")
    rows = ([k, *(f"{100 * m:+.1f} ±{100 * h:.1f}" for m, h in gains[k].values())] for k in gains)
    print(table(["", *COMPARED], rows))
    if chart:
        bars = {k: {n: (100 * m, 100 * h) for n, (m, h) in gains[k].items()} for k in by_load}
        draw_bars(chart, "Simulated gain over the better stock baseline", "% of throughput", bars)


def _swept(setting: Setting) -> dict[str, float]:
    base = cloud.run(setting, CONTENDERS["balancing"]).work[40]
    confs = {change: "[scoring]\n" + change.replace(", ", "\n") + "\n" for change in SWEEP}
    return {
        change or "the defaults": cloud.run(setting, Contender(conf=conf)).work[40] / base - 1
        for change, conf in confs.items()
    }


def main() -> None:
    """Print the figures."""
    parser = argparse.ArgumentParser(prog="tools/bench simulate", description=__doc__)
    parser.add_argument(
        "--quick", action="store_true", help="fewer and smaller hosts, for 15 minutes"
    )
    parser.add_argument("--sweep", action="store_true", help="instead, try other settings of ours")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the gains in a new file")
    parser.add_argument("--json", action="store_true", help="end with one JSON object")
    args = parser.parse_args()
    logging.basicConfig(level=logging.ERROR)
    sizes, hosts, steps, seeds = (NODES[:2], 2, 1, 2) if args.quick else (NODES, 4, 8, 4)
    gains = (throughput.papers_gain(throughput.calibrated_nic(gbps)) for gbps in (40, 10))
    print("Calibration, not a result: the paper's set-up gains {:.1%} and {:.1%}.".format(*gains))
    with concurrent.futures.ProcessPoolExecutor() as pool:
        if args.sweep:
            grid = [Setting(n, load, 0, hosts, steps) for n in sizes for load in LOADS]
            swept = list(pool.map(_swept, grid))
            figures = {key: statistics.fmean(each[key] for each in swept) for key in swept[0]}
            rows = ([k, f"{figures[k]:+.2%}", f"{min(s[k] for s in swept):+.2%}"] for k in figures)
            print(table(["affinity at 40 GbE, with", "Mean gain", "Worst"], rows))
        else:
            kinds = itertools.product(sizes, LOADS, range(seeds))
            grid = [Setting(n, load, seed, hosts, steps) for n, load, seed in kinds]
            outcomes = dict(zip(grid, pool.map(_all_contenders, grid), strict=True))
            runs = {
                Run(s.nodes, gbps, s.load, s.seed): _works(each, gbps)
                for s, each in outcomes.items()
                for gbps in cloud.GBPS
            }
            _show(runs, args.chart)
            host_hours = len(grid) * hosts * steps * STEP_S / 3600
            for name in CONTENDERS:
                moves = sum(each[name].moves for each in outcomes.values()) / host_hours
                gib = sum(each[name].copied_gib for each in outcomes.values()) / host_hours
                print(f"{name}: {moves:.0f} moves and {gib:.0f} GiB copied, for each host and hour")
            figures = summary(runs)
    if args.json:
        print(json.dumps({key: round(value, 4) for key, value in figures.items()}))


if __name__ == "__main__":
    main()
