"""What a guest or a node did over a span of time. Each figure is a sum, so spans can be added."""

import dataclasses
import datetime

MINUTE_S, QUARTER_S = 60, 900


@dataclasses.dataclass(frozen=True)
class KnownGuest:
    """A guest's names, which the timeline keeps after it has gone."""

    uuid: str
    name: str
    display_name: str
    project: str
    vcpus: int


@dataclasses.dataclass
class GuestSpan:
    """`ms` is the time for which it was measured, and `a_m` is the sum of A_m over each of those.

    `a_n` and `a_b` are sums over `traced_ms`, when its devices were known, and `cpi` is a sum over
    `counted_cpu_ms`, the CPU time that had perf counters. `wait_ms` is its worst vCPU's, and
    `starved` counts the releases that waiting caused. `home` and `lease` are its last ones.
    """

    ms: float = 0
    cpu_ms: float = 0
    wait_ms: float = 0
    requests: float = 0
    io_ms: float = 0
    a_m: float = 0
    traced_ms: float = 0
    a_n: float = 0
    a_b: float = 0
    counted_cpu_ms: float = 0
    cpi: float = 0
    leased_ms: float = 0
    leased_wait_ms: float = 0
    copied_mib: float = 0
    starved: float = 0
    home: str = ""
    lease: str = ""

    def add(self, other: "GuestSpan") -> None:
        """Extend it by a later span."""
        for name in GUEST_SUMS:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.home, self.lease = other.home or self.home, other.lease or self.lease

    def figures(self) -> dict[str, float | None]:
        """Return its means and totals, with None for each that was not measured."""
        return {
            "cpu_demand": _ratio(self.cpu_ms, self.ms),
            "cpu_wait": _ratio(self.wait_ms, self.ms),
            "io_per_s": _ratio(1000 * self.requests, self.ms),
            "a_m": _ratio(self.a_m, self.ms),
            "a_n": _ratio(self.a_n, self.traced_ms),
            "a_b": _ratio(self.a_b, self.traced_ms),
            "cpu_us_per_request": _ratio(1000 * self.cpu_ms, self.requests),
            "cpi": _ratio(self.cpi, self.counted_cpu_ms),
            "measured_s": round(self.ms / 1000, 1),
            "leased_s": round(self.leased_ms / 1000, 1),
            "leased_wait_s": round(self.leased_wait_ms / 1000, 1),
            "copied_mib": round(self.copied_mib),
            "starved": round(self.starved),
        }


@dataclasses.dataclass
class NodeSpan:
    """`load` is the sum of its load over `ms`, and `enforcing_ms` the time that the agent acted."""

    ms: float = 0
    load: float = 0
    enforcing_ms: float = 0


GUEST_LABELS = ("home", "lease")
GUEST_SUMS = tuple(f.name for f in dataclasses.fields(GuestSpan) if f.name not in GUEST_LABELS)
NODE_SUMS = tuple(field.name for field in dataclasses.fields(NodeSpan))


@dataclasses.dataclass
class Minute:
    """One minute of the host."""

    guests: dict[str, GuestSpan] = dataclasses.field(default_factory=dict)
    nodes: dict[int, NodeSpan] = dataclasses.field(default_factory=dict)
    known: dict[str, KnownGuest] = dataclasses.field(default_factory=dict)


def utc_text(epoch_s: float) -> str:
    """Return a time as our JSON gives it."""
    return f"{datetime.datetime.fromtimestamp(epoch_s, datetime.timezone.utc):%Y-%m-%dT%H:%M:%SZ}"


def _ratio(amount: float, per: float) -> float | None:
    return round(amount / per, 4) if per else None
