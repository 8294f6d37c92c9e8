"""The real agent on simulated hosts whose guests follow traces: its harm and its gain.

`Same kernel` is the gain over a host with the same balancing setting, and `Gain` that over kernel
balancing alone. `Confined` is the leased guests' share of the work, and `Copied` includes the
kernel's copies. `Local` is the run time beside its memory under the kernel alone, under the agent,
and at its limit. `Near NIC` is in brackets, and does not count, unless that node's cores could
carry the added I/O guests, and the host's all guests, in the last 5 minutes.

With --chiplets, a second thread adds 25% to its core, and loss is counted in work done. A second
table gives the gain if a guest whose threads are all in different caches lost a share of its work.
That share is assumed, and is 0 in `Gain`.
"""

import argparse
import concurrent.futures
import dataclasses
import itertools
import json
import logging
import random
import statistics
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from benchmarks.replayer.generated import generated_trace
from benchmarks.replayer.reading import read_traces
from benchmarks.replayer.run import Outcome, replay
from benchmarks.replayer.trace import Trace
from benchmarks.replayer.workload import LOADS, Workload, draw_workload
from benchmarks.scratch import scratch_directory
from vnuioa_agent.cli.output.tables import table
from vnuioa_agent.model.errors import BadInput

NODES = (2, 4, 8)
HOST_CPUS = 64
QUICK_STEPS, FULL_STEPS = 3, 12
# The figures of a run of which the highest is the worst. Of the others, the lowest is.
HARMS = ("refused_share", "worst_guest_loss", "longest_starved_s")
GAINS = ("local_share", "io_near_nic", "gain_vs_same_kernel", "gain_vs_stock")
# The share of its work that a guest is assumed to lose when each thread has a cache of its own.
PENALTIES = (-0.05, 0, 0.05, 0.1, 0.2)


@dataclasses.dataclass(frozen=True)
class Comparison:
    """A run under the agent, and its workload with no agent: with balancing, and on its kernel."""

    name: str
    balancing: bool
    ours: Outcome
    stock: Outcome
    same_kernel: Outcome

    def figures(self) -> dict[str, float]:
        """Return the run's figures. A host with no room has no `io_near_nic`."""
        ours = self.ours
        near_nic = min(ours.memory_near_nic, ours.run_near_nic)
        return {
            "refused_share": ours.harm.refused_share,
            "worst_guest_loss": ours.harm.worst_guest()[0],
            "longest_starved_s": ours.harm.longest_starved_s,
            "local_share": ours.local,
            **({"io_near_nic": near_nic} if ours.has_room else {}),
            "gain_vs_same_kernel": ours.work / self.same_kernel.work - 1,
            "gain_vs_stock": self.gain(penalty=0),
        }

    def gain(self, penalty: float) -> float:
        """Return `gain_vs_stock` if it costs a guest so much to be split between caches."""
        ours, stock = (run.work * (1 - penalty * run.split) for run in (self.ours, self.stock))
        return ours / stock - 1


def summary(runs: Sequence[Comparison]) -> dict[str, float | None]:
    """Return the worst of each figure, and those over all runs. One that no run has is None."""
    figures = [run.figures() for run in runs]
    worst = {
        key: (max if key in HARMS else min)((f[key] for f in figures if key in f), default=None)
        for key in (*HARMS, *GAINS)
    }
    rise = sum(run.ours.local - run.same_kernel.local for run in runs)
    gap = sum(run.ours.most_local - run.same_kernel.local for run in runs)
    copied = sum(run.ours.copied_gib for run in runs if run.balancing)
    by_kernel = sum(run.stock.copied_gib for run in runs if run.balancing)
    overall = {
        "local_gap_closed": rise / gap if gap > 0 else None,
        "copied_vs_stock": copied / by_kernel if by_kernel else None,
    }
    return {key: value and round(value, 6) for key, value in {**worst, **overall}.items()}


def _workloads(args: argparse.Namespace) -> Iterator[tuple[str, Workload]]:
    """Say what the guests are drawn from, and yield each host's."""
    given = [trace for folder in args.traces for trace in read_traces(folder)]
    traces = [trace for trace in given if trace.steps()]
    batches = [batch for trace in given for batch in trace.batches()]
    if given:
        print(f"Traces: {', '.join(trace.name for trace in given)}.")
    if not traces or not batches:
        generated = generated_trace(args.seed)
        lacking = [what for what, had in (("usage", traces), ("arrivals", batches)) if not had]
        print(f"No trace gives {' or '.join(lacking)}, so a like workload is GENERATED for that.")
        traces, batches = traces or [generated], batches or generated.batches()
    steps = QUICK_STEPS if args.quick else FULL_STEPS
    for turn, (load, nodes) in enumerate(itertools.product(LOADS, NODES), args.seed):
        chosen: Sequence[Trace] = [traces[turn % len(traces)]] if args.quick else traces
        for trace in chosen if nodes in args.nodes and load in args.load else ():
            name = f"{trace.name}, {nodes} nodes, {load}"
            seed = random.Random(f"{args.seed} {name}").getrandbits(32)
            workload = draw_workload(trace, batches, nodes, HOST_CPUS, LOADS[load], steps, seed)
            host = {"chiplets": args.chiplets, "cache_leases": args.cache_leases}
            yield name, dataclasses.replace(workload, wandering=not args.no_wandering, **host)


def _replay(workload: Workload, balancing: bool, with_agent: bool) -> Outcome:
    logging.disable(logging.WARNING)
    with scratch_directory() as directory:
        return replay(workload, Path(directory), balancing=balancing, with_agent=with_agent)


def _compare(workloads: Sequence[tuple[str, Workload]], jobs: int | None) -> Iterator[Comparison]:
    with concurrent.futures.ProcessPoolExecutor(jobs) as pool:
        kinds = list(itertools.product((True, False), repeat=2))
        hosts = [{kind: pool.submit(_replay, w, *kind) for kind in kinds} for _, w in workloads]
        for (name, _), runs in zip(workloads, hosts, strict=True):
            for balancing in (True, False):
                yield Comparison(
                    f"{name}, balancing {'on' if balancing else 'off'}",
                    balancing,
                    ours=runs[balancing, True].result(),
                    stock=runs[True, False].result(),
                    same_kernel=runs[balancing, False].result(),
                )


def _row(run: Comparison) -> Mapping[str, str]:
    ours, figures = run.ours, run.figures()
    near_nic = f"{ours.memory_near_nic:.2f} / {ours.run_near_nic:.2f}"
    return {
        "Host": run.name,
        "Load": f"{ours.load:.0%}",
        "Confined": f"{ours.harm.confined_share:.0%}",
        "Refused": f"{figures['refused_share']:.3%}",
        "Worst guest": f"{figures['worst_guest_loss']:.2%}",
        "Starved": f"{figures['longest_starved_s']:.0f} s",
        "Local": f"{run.same_kernel.local:.0%} > {ours.local:.0%} of {ours.most_local:.0%}",
        "Near NIC": near_nic if ours.has_room else f"({near_nic})",
        "Copied": f"{ours.copied_gib:.0f} GiB",
        "Gain": f"{figures['gain_vs_stock']:+.2%}",
        "Same kernel": f"{figures['gain_vs_same_kernel']:+.2%}",
    }


def _gains_by_penalty(runs: Sequence[Comparison]) -> str:
    rows = []
    for penalty in PENALTIES:
        gains = [run.gain(penalty) for run in runs]
        summary = min(gains), statistics.fmean(gains), max(gains)
        rows.append([f"{penalty:.0%}", *(f"{gain:+.2%}" for gain in summary)])
    return table(["Assumed penalty of split caches", "Least gain", "Mean", "Most"], rows)


def main(argv: Sequence[str] | None = None) -> None:
    """Print the figures."""
    parser = argparse.ArgumentParser(
        prog="tools/bench replay",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--traces",
        type=Path,
        action="append",
        default=[],
        metavar="FOLDER",
        help="a trace folder, or a folder of them; may be repeated (default: a generated workload)",
    )
    parser.add_argument("--quick", action="store_true", help="six hosts, for 15 minutes each")
    parser.add_argument("--seed", type=int, default=0, help="decides the guests and their bursts")
    parser.add_argument("--nodes", type=int, nargs="+", choices=NODES, default=NODES)
    parser.add_argument("--load", nargs="+", choices=LOADS, default=LOADS)
    parser.add_argument(
        "--no-wandering", action="store_true", help="threads leave a node only when it is full"
    )
    parser.add_argument(
        "--chiplets", action="store_true", help="32 cores of two threads, with four to a cache"
    )
    parser.add_argument("--cache-leases", action="store_true", help="turn that option on")
    parser.add_argument("--jobs", type=int, help="runs at a time (default: one for each CPU)")
    parser.add_argument("--json", action="store_true", help="end with one JSON object")
    args = parser.parse_args(argv)
    if args.jobs is not None and args.jobs < 1:
        parser.error("--jobs must be at least 1")
    if args.cache_leases and not args.chiplets:
        parser.error("--cache-leases needs --chiplets")
    try:
        workloads = list(_workloads(args))
    except BadInput as error:
        sys.exit(f"{parser.prog}: {error}")
    print(
        f"SIMULATED, with seed {args.seed}. --help explains the columns.",
        flush=True,
    )
    runs = []
    for run in _compare(workloads, args.jobs):
        runs.append(run)
        print(f"{len(runs)} of {2 * len(workloads)}: {run.name}", file=sys.stderr, flush=True)
    rows = list(map(_row, runs))
    print(table(list(rows[0]), (list(row.values()) for row in rows)))
    if args.chiplets:
        print(_gains_by_penalty(runs))
    if args.json:
        print(json.dumps(summary(runs)))


if __name__ == "__main__":
    main()
