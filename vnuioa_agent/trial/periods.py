"""What one host's guests did in one period."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from vnuioa_agent.model.spans import GUEST_SUMS, GuestSpan
from vnuioa_agent.state.timeline.reader import Timeline


@dataclasses.dataclass(frozen=True)
class Period:
    """`ms` is how long the host was measured."""

    ms: float
    enforcing_ms: float
    nodes: int
    guests: Mapping[str, GuestSpan]

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Period":
        """Read one period of an agent's answer. A later agent may send more figures."""
        guests = {
            uuid: GuestSpan(**{name: sums[name] for name in GUEST_SUMS})
            for uuid, sums in document["guests"].items()
        }
        return cls(document["ms"], document["enforcing_ms"], document["nodes"], guests)

    def as_json(self) -> dict[str, Any]:
        """Return it as an agent answers."""
        guests = {
            u: {name: getattr(s, name) for name in GUEST_SUMS} for u, s in self.guests.items()
        }
        return {**vars(self), "guests": guests}


# What gives a host's sums between two times.
Sums: TypeAlias = Callable[[float, float], Period]


def read_period(timeline: Timeline, start: float, end: float) -> Period:
    """Return the sums of the rows that lie wholly between two times."""
    window = timeline.window_inside(start, end)
    nodes = timeline.node_spans(window)
    count = len({n for _, n in nodes}) or 1
    return Period(
        ms=sum(span.ms for span in nodes.values()) / count,
        enforcing_ms=sum(span.enforcing_ms for span in nodes.values()) / count,
        nodes=count,
        guests=_added(timeline.totals(window)),
    )


def joined(periods: Iterable[Period]) -> Period:
    """Return several periods as one."""
    periods = list(periods)
    return Period(
        ms=sum(period.ms for period in periods),
        enforcing_ms=sum(period.enforcing_ms for period in periods),
        nodes=max((period.nodes for period in periods), default=1),
        guests=_added(each for period in periods for each in period.guests.items()),
    )


def does_io(span: GuestSpan) -> bool:
    """Return whether a guest was an I/O guest for most of a period."""
    return span.io_ms > span.ms / 2


def _added(spans: Iterable[tuple[str, GuestSpan]]) -> dict[str, GuestSpan]:
    guests: dict[str, GuestSpan] = {}
    for uuid, span in spans:
        if uuid in guests:
            guests[uuid].add(span)
        else:
            guests[uuid] = GuestSpan(**vars(span))
    return guests
