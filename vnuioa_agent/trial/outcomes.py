"""What a trial compares, and each guest's change in it from one period to another.

Each guest is compared with itself, so guests that come and go, and guests that are simply unlike
each other, do not count as a change.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from vnuioa_agent.model.spans import GuestSpan
from vnuioa_agent.trial.periods import Period, does_io

_LEAST_REQUESTS_PER_S = 1


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A `relative` outcome is compared by its logarithm, and any other as it is."""

    name: str
    label: str
    relative: bool = True
    higher_is_better: bool = False

    def change(self, earlier: float | None, later: float | None) -> list[float | None]:
        """Return the earlier level and the change from it, if there are two values to compare."""
        if earlier is None or later is None or (self.relative and min(earlier, later) <= 0):
            return [None, None]
        if self.relative:
            earlier, later = math.log(earlier), math.log(later)
        return [round(earlier, 7), round(later - earlier, 7)]


def cpu_per_request(span: GuestSpan) -> float | None:
    """Return a guest's milliseconds for each request, if it had enough of those."""
    has_traffic = span.requests >= _LEAST_REQUESTS_PER_S * span.ms / 1000
    return span.cpu_ms / span.requests if has_traffic else None


CPU_PER_REQUEST = Outcome("cpu_per_request", "CPU time for each request")
WAITING = Outcome("cpu_wait", "Time spent waiting for a CPU", relative=False)
OUTCOMES: Mapping[Outcome, Callable[[GuestSpan], float | None]] = {
    CPU_PER_REQUEST: cpu_per_request,
    WAITING: lambda span: span.wait_ms / span.ms,
    Outcome("cpi", "Cycles for each instruction"): lambda span: (
        span.cpi / span.counted_cpu_ms if span.counted_cpu_ms else None
    ),
}
# The parts of an outcome in a row. `whole` is the change with the settling time left in.
PARTS = LEVEL, CHANGE, WHOLE = "level", "change", "whole"
COLUMNS = ("uuid", "io", "cpus", "present", *(f"{o.name} {p}" for o in OUTCOMES for p in PARTS))


def changes(
    before: Period, settled: Sequence[Period], whole: Sequence[Period]
) -> Iterator[list[Any]]:
    """Yield a row of `COLUMNS` for each guest that ran in both of two periods.

    Which guests count, and which are I/O guests, is settled by the period `before`.
    """
    for uuid, known in sorted(before.guests.items()):
        spans = [span for p in (*settled, *whole) if (span := p.guests.get(uuid)) and span.ms]
        if known.cpu_ms and known.ms and len(spans) == len(settled) + len(whole):
            present = min(
                span.ms / (p.ms or span.ms) for span, p in zip(spans, settled, strict=False)
            )
            row = [uuid, does_io(known), round(known.cpu_ms / known.ms, 6), round(present, 4)]
            for outcome, value in OUTCOMES.items():
                values = list(map(value, spans))
                row += *outcome.change(*values[:2]), outcome.change(*values[2:])[1]
            yield row
