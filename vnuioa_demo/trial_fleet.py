"""A simulated fleet as its agents' timelines would sum it, for the trial's analysis."""

import dataclasses
import functools
import itertools
import math
import random
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from vnuioa_agent.model.spans import GuestSpan, KnownGuest
from vnuioa_agent.trial import host_figures
from vnuioa_agent.trial.fleet_trial import BOTH, CONTROL, TREATMENT, FleetTrial
from vnuioa_agent.trial.part_file import Part
from vnuioa_agent.trial.periods import Period

DAY_S, STEP_S, PERIOD_S = 86400, 1800, 7200
DAYS = 7
STEPS = DAYS * DAY_S // STEP_S
GUESTS_ON_A_HOST = 16
# The share of the guests that another takes over from, at some time.
_REPLACED = 0.3
# What a host's guests have in common: their CPU time wavers together by about this much.
_HOST_NOISE = 0.02
_OPTIONS = {CONTROL: {"mode": "observe"}, TREATMENT: {"mode": "enforce"}}
# The closeness that the report is to show, without the treatment and with it.
_CLOSENESS = 0.75, 0.95


class Step(NamedTuple):
    """One guest's means over the share of a step for which it ran."""

    share: float
    cpus: float
    requests_per_s: float


class Workload(NamedTuple):
    """One guest's steps."""

    does_io: bool
    steps: Sequence[Step]


def generated_workload(draw: random.Random) -> Workload:
    """Return a guest whose cost for each request wanders as much as in the Bitbrains traces."""
    cpus, does_io = min(8, 0.2 * draw.lognormvariate(0, 1.3)), draw.random() < 0.25
    per_cpu = (20_000 if does_io else 50) * draw.lognormvariate(0, 0.7)
    noise, drift, steps = min(1.5, 0.5 * draw.lognormvariate(0, 0.7)), 0.0, []
    for _ in range(STEPS):
        drift = 0.995 * drift + draw.gauss(0, 0.2 * noise)
        used = cpus * draw.lognormvariate(0, 0.3)
        steps.append(Step(1, used, used * per_cpu * draw.lognormvariate(drift, noise)))
    return Workload(does_io, steps)


class _Guest(NamedTuple):
    """`totals` has its time, CPU time, waiting and requests up to the start of each step."""

    does_io: bool
    totals: Sequence[Sequence[float]]


class Fleet:
    """Hosts whose guests come from `workload`, for `DAYS` from the time 0."""

    def __init__(
        self, hosts: int, workload: Callable[[random.Random], Workload], draw: random.Random
    ) -> None:
        self.hosts: dict[str, dict[str, _Guest]] = {}
        self.names: dict[str, KnownGuest] = {}
        for number in range(1, hosts + 1):
            together = [draw.lognormvariate(0, _HOST_NOISE) for _ in range(STEPS)]
            guests = self.hosts[f"compute-{number}"] = {}
            for life in _lifetimes(draw):
                identity, count = str(uuid.UUID(int=draw.getrandbits(128))), len(self.names) + 1
                names = identity, f"instance-{count:08x}", f"guest-{count}", ""
                self.names[identity], work = KnownGuest(*names, 8), workload(draw)
                amounts = zip(*_amounts(work.steps, life, together, draw), strict=True)
                totals = [list(itertools.accumulate(each, initial=0)) for each in amounts]
                guests[identity] = _Guest(work.does_io, totals)

    def period(self, host: str, start: float, end: float, effect: float | None = None) -> Period:
        """Return a host's sums. Given an `effect` on I/O guests' CPU time, it is treated."""
        first, last = (min(STEPS, max(0, round(edge / STEP_S))) for edge in (start, end))
        guests, treated = {}, effect is not None
        for identity, (does_io, totals) in self.hosts[host].items():
            ms, cpu_ms, wait_ms, requests = (total[last] - total[first] for total in totals)
            if ms > 0:
                cpu_ms *= 1 + (effect or 0) * does_io
                close = _CLOSENESS[treated] * ms
                sums = (
                    ms,
                    cpu_ms,
                    wait_ms,
                    requests,
                    does_io * ms,
                    close,
                    ms,
                    close,
                    _CLOSENESS[1] * ms,
                )
                guests[identity] = GuestSpan(*sums, leased_ms=treated * ms)
        ms = 1000 * STEP_S * (last - first)
        return Period(ms, treated * ms, 2, guests)

    def answers(self, parts: Mapping[str, Part], effect: float) -> dict[str, Any]:
        """Return what each host would add to the report of a trial that has run to its end."""

        def sums(host: str, start: float, end: float) -> Period:
            treated = start >= parts[host].trial.start and parts[host].arm_at(start) == TREATMENT
            return self.period(host, start, end, effect if treated else None)

        return {
            host: {
                **host_figures.figures_of(part, part.trial.end, functools.partial(sums, host)),
                "guests": [dataclasses.asdict(self.names[each]) for each in self.hosts[host]],
            }
            for host, part in parts.items()
        }


def switchback_of(hosts: Iterable[str], draw: random.Random) -> dict[str, Part]:
    """Return each host's part in a switchback over all the days, with its coins tossed."""
    arms, end = dict.fromkeys(hosts, BOTH), DAYS * DAY_S
    trial = FleetTrial("demo-1", 0, 0, end, _OPTIONS, arms, period_s=PERIOD_S)
    pairs = math.floor(end / PERIOD_S / 2)
    return {host: Part(trial, BOTH, coins="".join(draw.choices("01", k=pairs))) for host in arms}


def comparison_of(arms: Mapping[str, str], baseline_s: float) -> dict[str, Part]:
    """Return each host's part in a comparison of hosts, over the days after a baseline."""
    trial = FleetTrial("demo-1", 0, baseline_s, DAYS * DAY_S, _OPTIONS, arms)
    return {host: Part(trial, arm) for host, arm in arms.items()}


def ending_at(trial: FleetTrial, end: float) -> FleetTrial:
    """Return a trial with the same lengths at another time."""
    times = {
        name: getattr(trial, name) + end - trial.end for name in ("baseline_from", "start", "end")
    }
    return dataclasses.replace(trial, **times)


def _lifetimes(draw: random.Random) -> Iterator[range]:
    for _ in range(GUESTS_ON_A_HOST):
        if draw.random() < _REPLACED:
            step = draw.randrange(1, STEPS)
            yield from (range(step), range(step, STEPS))
        else:
            yield range(STEPS)


def _amounts(
    steps: Sequence[Step], life: range, together: Sequence[float], draw: random.Random
) -> Iterator[tuple[float, ...]]:
    for number, (share, cpus, requests_per_s) in enumerate(steps):
        ms = 1000 * STEP_S * share * (number in life)
        waiting = 0.005 * draw.expovariate(1)
        yield ms, cpus * together[number] * ms, waiting * ms, requests_per_s * ms / 1000
