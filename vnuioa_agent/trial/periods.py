"""What one host's guests did in one period."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from vnuioa_agent.model.spans import GUEST_SUMS, GuestSpan


@dataclasses.dataclass(frozen=True)
class Period:
    """`ms` is how long the host was measured. `own` has the operator's outcome for some guests."""

    ms: float
    enforcing_ms: float
    nodes: int
    guests: Mapping[str, GuestSpan]
    own: Mapping[str, float] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Period":
        """Read one period of an agent's answer. A later agent may send more figures."""
        guests = {
            uuid: GuestSpan(**{name: sums[name] for name in GUEST_SUMS})
            for uuid, sums in document["guests"].items()
        }
        return cls(document["ms"], document["enforcing_ms"], document["nodes"], guests)


def joined(periods: Iterable[Period]) -> Period:
    """Return successive periods as one."""
    periods, guests = list(periods), dict[str, GuestSpan]()
    for period in periods:
        for uuid, span in period.guests.items():
            guests.setdefault(uuid, GuestSpan()).add(span)
    return Period(
        ms=sum(period.ms for period in periods),
        enforcing_ms=sum(period.enforcing_ms for period in periods),
        nodes=max(period.nodes for period in periods),
        guests=guests,
    )


def does_io(span: GuestSpan) -> bool:
    """Return whether a guest was an I/O guest for most of a period."""
    return span.io_ms > span.ms / 2
