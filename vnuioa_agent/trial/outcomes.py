"""What a trial compares, and how one host's guests become one figure.

Each guest is compared with itself before the trial, so guests that come and go, and guests that
are simply unlike each other, do not count as a change.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

from vnuioa_agent.trial.periods import Period, does_io

# One guest counts as at most a doubling or a halving, as its own work can change far more.
_LARGEST_CHANGE = math.log(2)
_LEAST_REQUESTS_PER_S = 1


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A `relative` outcome is compared by its ratio, and any other by its difference."""

    name: str
    label: str
    value: Callable[[Period, str], float | None]
    relative: bool = True
    higher_is_better: bool = False


def _cpu_per_request(period: Period, uuid: str) -> float | None:
    span = period.guests[uuid]
    has_traffic = span.requests >= _LEAST_REQUESTS_PER_S * span.ms / 1000
    return span.cpu_ms / span.requests if has_traffic else None


def _cpi(period: Period, uuid: str) -> float | None:
    span = period.guests[uuid]
    return span.cpi / span.counted_cpu_ms if span.counted_cpu_ms else None


def _wait(period: Period, uuid: str) -> float:
    return period.guests[uuid].wait_ms / period.guests[uuid].ms


CPU_PER_REQUEST = Outcome("cpu_per_request", "CPU time for each request", _cpu_per_request)
WAITING = Outcome("cpu_wait", "Time spent waiting for a CPU", _wait, relative=False)
OUTCOMES = (CPU_PER_REQUEST, WAITING, Outcome("cpi", "Cycles for each instruction", _cpi))


class HostChange(NamedTuple):
    """The mean change of a host's guests, as a logarithm if the outcome is relative.

    `level` is their mean before it. `effective_guests` is how many equal guests they are worth,
    and `within_limits` the share of them whose change counted in full.
    """

    change: float
    level: float
    guests: int
    effective_guests: float
    within_limits: float


def host_change(
    outcome: Outcome, before: Period, during: Period, io_only: bool, shift: float = 0
) -> HostChange | None:
    """Return None if no guest has the outcome in both periods. `shift` is taken off each change.

    A guest's weight is the square root of its earlier CPU use, so that a few large ones count for
    more but do not decide alone. Whether it is an I/O guest is also settled before the trial.
    """
    rows = []
    for uuid in sorted(before.guests.keys() & during.guests.keys()):
        early, late = before.guests[uuid], during.guests[uuid]
        if not (early.cpu_ms and late.ms and early.ms) or (io_only and not does_io(early)):
            continue
        level, after = outcome.value(before, uuid), outcome.value(during, uuid)
        if level is None or after is None or (outcome.relative and min(level, after) <= 0):
            continue
        if outcome.relative:
            level, after = math.log(level), math.log(after)
        limit = _LARGEST_CHANGE if outcome.relative else math.inf
        present = min(early.ms / before.ms, late.ms / during.ms)
        weight = math.sqrt(early.cpu_ms / early.ms) * present
        change = after - level - shift
        rows.append((weight, max(-limit, min(limit, change)), level, abs(change) < limit))
    if not rows:
        return None
    total = sum(row[0] for row in rows)
    change, level, within = (sum(row[0] * row[i] for row in rows) / total for i in (1, 2, 3))
    effective = total**2 / sum(row[0] ** 2 for row in rows)
    return HostChange(change, level, len(rows), effective, within)
