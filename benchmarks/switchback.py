"""Whole trials under the real agent, on simulated hosts where locality has a known cost."""

import argparse
import collections
import concurrent.futures
import dataclasses
import itertools
import json
import logging
import math
import random
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from benchmarks.scratch import scratch_directory
from vnuioa_agent.cli.output.tables import table
from vnuioa_agent.model.affinity import shares
from vnuioa_agent.trial import analysis, figures
from vnuioa_agent.trial.fleet_trial import BOTH, CONTROL, TREATMENT, FleetTrial
from vnuioa_agent.trial.part_file import arm_in
from vnuioa_demo.guest import SimulatedGuest, nova_xml
from vnuioa_demo.host import Hardware, SimulatedHost
from vnuioa_demo.trial_member import ALLOWED, TrialMember

_HARDWARE = Hardware(cpus_per_node=8, mib_per_node=4096)
_NIC_NODE, _PERIOD_S, _STEP_S = 0, 720, 10
_CPUS_FOR_A_PACKET = 1 / 50_000
# A packet takes this much more CPU time for each of: threads away from the NIC, pages away from the
# NIC, and threads away from their pages.
_PENALTY = 0.08
_OPTIONS = {CONTROL: {"mode": "observe"}, TREATMENT: {"mode": "enforce"}}


class _Run(NamedTuple):
    """`costs` has the I/O guests' mean log cost of placement at each step, by its time."""

    trial: FleetTrial
    answer: dict[str, Any] | None
    costs: dict[float, float]


def _cost(guest: SimulatedGuest, penalty: float) -> float:
    run, pages = shares(guest.running_on), shares(guest.resident_mib())
    together = sum(share * pages.get(n, 0) for n, share in run.items())
    return 1 + penalty * (3 - run.get(_NIC_NODE, 0) - pages.get(_NIC_NODE, 0) - together)


def _run(
    name: str, seed: int, pairs: int, balancing: bool, penalty: float, mode: str | None
) -> _Run:
    """Run one host in a trial, or else in one mode throughout. Its guests start on either node."""
    logging.disable(logging.WARNING)
    draw = random.Random(f"{seed} {name}")
    # The clock starts on a minute, and the host's coins come from the seed.
    with scratch_directory() as directory, mock.patch("time.time", return_value=1.8e9):
        host = SimulatedHost(Path(directory), name, _HARDWARE, draw.getrandbits(32))
        if balancing:
            host.turn_on_balancing()
        busy = [host.boot(nova_xml(f"busy-{n}", 4, 256, {}), 1, node=n % 2) for n in range(3)]
        io = [host.boot(nova_xml(f"io-{n}", 2, 256, {}), 1, node=(n + 1) % 2) for n in range(3)]
        member = TrialMember(host, f"{ALLOWED}[DEFAULT]\nmode = {mode or 'observe'}\n")
        start = host.clock.epoch_s() + _PERIOD_S
        times = start, start, start + 2 * pairs * _PERIOD_S
        trial = FleetTrial("bench", *times, _OPTIONS, {}, period_s=_PERIOD_S)
        if not mode:
            with mock.patch("secrets.choice", random.Random(f"{seed} {name} coins").choice):
                member.api.trial_start(vars(trial), BOTH)
        costs, own_work = {}, [0.0] * len(io)
        while (now := host.clock.epoch_s()) < trial.end + 2 * _STEP_S:
            for guest in busy:
                guest.cpu_demand = min(4, draw.lognormvariate(0.4, 0.4))
            for n, guest in enumerate(io):
                own_work[n] = 0.98 * own_work[n] + draw.gauss(0, 0.01)
                guest.packets_per_s = draw.uniform(30_000, 50_000)
                cost = _CPUS_FOR_A_PACKET * math.exp(own_work[n]) * _cost(guest, penalty)
                guest.cpu_demand = guest.packets_per_s * cost
            costs[now] = statistics.fmean(math.log(_cost(guest, penalty)) for guest in io)
            member.advance(_STEP_S)
        answer = None if mode else member.api.trial_figures()
        member.agent.stop()
    return _Run(trial, answer, costs)


def _difference(runs: Sequence[_Run], others: Sequence[_Run] = ()) -> float:
    """Return the true change: between a trial's settled periods, or from `others` to the runs."""
    costs = collections.defaultdict(list)
    for arm, each in (TREATMENT, runs), (CONTROL, others):
        for trial, answer, by_time in each:
            schedule = trial.schedule
            assert schedule is not None
            for now, cost in by_time.items():
                period = schedule.period_at(now)
                if (
                    trial.start <= now < trial.end
                    and now >= schedule.begins(period) + schedule.settling_s
                ):
                    costs[arm_in(answer["coins"], period) if answer else arm].append(cost)
    return math.expm1(statistics.fmean(costs[TREATMENT]) - statistics.fmean(costs[CONTROL]))


def _result(runs: Sequence[_Run], always: Sequence[_Run], never: Sequence[_Run]) -> dict[str, Any]:
    found = figures.of_switchback({f"host-{n}": run.answer for n, run in enumerate(runs)})
    trial = dataclasses.replace(runs[0].trial, arms=dict.fromkeys(found.periods, BOTH))
    main = analysis.analyse(trial, found, math.inf)["outcomes"][0]
    true, lasting = _difference(runs), _difference(always, never) if always else 0
    return {
        **{key: main[key] for key in ("change", "low", "high")},
        "true_change": round(true, 4),
        "always_vs_never": round(lasting, 4),
        "holds": main["change"] is not None and main["low"] <= true <= main["high"],
        "share_seen": round(main["change"] / lasting, 2) if lasting and main["change"] else None,
    }


def main(argv: Sequence[str] | None = None) -> None:
    """Print the figures."""
    parser = argparse.ArgumentParser(prog="tools/bench switchback", description=__doc__)
    parser.add_argument("--hosts", type=int, default=3)
    parser.add_argument("--pairs", type=int, default=8, help="of periods of 12 minutes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true", help="end with one JSON object")
    args = parser.parse_args(argv)
    if min(args.hosts, args.pairs) < 1 or args.pairs > 60:
        parser.error("--hosts must be at least 1, and --pairs from 1 to 60")
    with concurrent.futures.ProcessPoolExecutor() as pool:
        jobs = {
            (balancing, penalty): [
                [
                    # One mode throughout settles at once, and so needs less time.
                    pool.submit(
                        _run,
                        f"host-{n}",
                        args.seed,
                        min(2, args.pairs) if mode else args.pairs,
                        balancing,
                        penalty,
                        mode,
                    )
                    for n in range(args.hosts if penalty or not mode else 0)
                ]
                for mode in (None, "enforce", "observe")
            ]
            for balancing, penalty in itertools.product((True, False), (_PENALTY, 0))
        }
        results = {
            f"balancing {'on' if on else 'off'}, {'costly' if penalty else 'free'}": _result(
                *([job.result() for job in each] for each in kinds)
            )
            for (on, penalty), kinds in jobs.items()
        }
    print(f"SIMULATED: trials of {args.pairs} pairs on {args.hosts} hosts, with seed {args.seed}")
    header = ["locality", *next(iter(results.values()))]
    print(table(header, ([name, *map(str, each.values())] for name, each in results.items())))
    if args.json:
        print(json.dumps(results))


if __name__ == "__main__":
    main()
