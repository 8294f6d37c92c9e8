"""A simulated fleet as its agents' timelines would sum it, day by day, for the trial's analysis."""

import math
import random
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from vnuioa_agent.model.spans import GUEST_SUMS, GuestSpan, KnownGuest
from vnuioa_agent.trial.fleet_trial import CONTROL, TREATMENT, FleetTrial
from vnuioa_agent.trial.periods import Period

DAY_S = 86400
BASELINE_DAYS, TRIAL_DAYS = 7, 14
DAYS = BASELINE_DAYS + TRIAL_DAYS
GUESTS_ON_A_HOST = 16
# The share of the guests that another takes over from, on some day.
_REPLACED = 0.3
# What a host's guests have in common: their CPU time drifts together by about this much a day.
_HOST_DRIFT = 0.01
_OPTIONS = {CONTROL: {"mode": "observe"}, TREATMENT: {"mode": "enforce"}}


class Day(NamedTuple):
    """One guest's means over the share of a day for which it ran."""

    share: float
    cpus: float
    requests_per_s: float


class Workload(NamedTuple):
    """One guest's days."""

    does_io: bool
    days: Sequence[Day]


def generated_workload(draw: random.Random) -> Workload:
    """Return a guest whose work and whose cost for each request both wander. A few are large."""
    cpus, does_io = min(8, 0.2 * draw.lognormvariate(0, 1.3)), draw.random() < 0.3
    per_cpu, days = (20_000 if does_io else 50) * draw.lognormvariate(0, 0.7), []
    for _ in range(DAYS):
        per_cpu *= draw.lognormvariate(0, 0.02)
        used = cpus * draw.lognormvariate(0, 0.3)
        days.append(Day(1, used, used * per_cpu * draw.lognormvariate(0, 0.1)))
    return Workload(does_io, days)


class Fleet:
    """Hosts whose guests come from `workload`."""

    def __init__(
        self, hosts: int, workload: Callable[[random.Random], Workload], draw: random.Random
    ) -> None:
        self.names: dict[str, KnownGuest] = {}
        self._hosts: dict[str, dict[str, list[GuestSpan]]] = {}
        for number in range(1, hosts + 1):
            drift, guests = [1.0], {}
            for _ in range(DAYS):
                drift.append(drift[-1] * draw.lognormvariate(0, _HOST_DRIFT))
            for days in _lifetimes(draw):
                identity, count = str(uuid.UUID(int=draw.getrandbits(128))), len(self.names) + 1
                self.names[identity] = KnownGuest(
                    identity, f"instance-{count:08x}", f"guest-{count}", "", 8
                )
                work = workload(draw)
                guests[identity] = [
                    _span(day, work.does_io, drift[d], draw) if d in days else GuestSpan()
                    for d, day in enumerate(work.days)
                ]
            self._hosts[f"compute-{number}"] = guests

    def periods(self, start: float, end: float, effect: float = 0) -> dict[str, Period]:
        """Return each host's sums between two days. `effect` changes I/O guests' CPU time."""
        periods = {}
        for host, guests in self._hosts.items():
            sums = {u: _between(days, start, end) for u, days in guests.items()}
            for span in sums.values():
                span.cpu_ms *= 1 + effect * (span.io_ms > 0)
            ms = (end - start) * DAY_S * 1000
            periods[host] = Period(ms, 0, 2, {u: span for u, span in sums.items() if span.ms})
        return periods


def trial_of(arms: dict[str, str], start: float = BASELINE_DAYS * DAY_S) -> FleetTrial:
    """Return a trial of enforce against observe, of the usual length."""
    times = start - BASELINE_DAYS * DAY_S, start, start + TRIAL_DAYS * DAY_S
    return FleetTrial("demo-1", *times, _OPTIONS, arms)


def _lifetimes(draw: random.Random) -> Iterator[range]:
    for _ in range(GUESTS_ON_A_HOST):
        if draw.random() < _REPLACED:
            day = draw.randrange(1, DAYS)
            yield from (range(day), range(day, DAYS))
        else:
            yield range(DAYS)


def _span(day: Day, does_io: bool, drift: float, draw: random.Random) -> GuestSpan:
    ms = day.share * DAY_S * 1000
    return GuestSpan(
        ms=ms,
        cpu_ms=day.cpus * drift * ms,
        wait_ms=0.005 * draw.lognormvariate(0, 0.8) * ms,
        requests=day.requests_per_s * ms / 1000,
        io_ms=does_io * ms,
    )


def _between(days: Sequence[GuestSpan], start: float, end: float) -> GuestSpan:
    total = GuestSpan()
    for d in range(int(start), math.ceil(end)):
        share = min(end, d + 1) - max(start, d)
        total.add(GuestSpan(*(share * getattr(days[d], name) for name in GUEST_SUMS)))
    return total
