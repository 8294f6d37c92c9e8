"""Guests that arrive, change and leave. Every contender gets the same ones."""

import dataclasses
import math
import random
from collections.abc import Sequence

from benchmarks.simulator.throughput import Nature

STEP_S = 900
STEPS_PER_DAY = 24 * 3600 // STEP_S
HOST_CPUS, HOST_MIB = 64, 512 << 10

_VCPUS = (1, 2, 2, 4, 4, 8)
_MIB_PER_VCPU = 2048
_BUSY = (0.2, 0.9)
_MEAN_LIFE_STEPS = STEPS_PER_DAY
_IO_GUESTS, _IO_SHARE, _DECLARED = 1 / 3, (0.2, 1.0), 0.5
_STALL = (0.15, 0.4)
# Each guest swings over the day, and wavers from step to step.
_SWING, _NOISE = 0.3, 0.1
# A guest that has not declared itself changes between I/O and computing about twice a day.
_PHASE_CHANGE = 2 / STEPS_PER_DAY


@dataclasses.dataclass(frozen=True, eq=False)
class Guest:
    """`life` has its demand and its nature for each step from `arrives` on."""

    name: str
    vcpus: int
    memory_mib: int
    declared_io: bool
    arrives: int
    life: Sequence[tuple[float, Nature]]

    def at(self, step: int) -> tuple[float, Nature]:
        """Return its demand and its nature."""
        return self.life[step - self.arrives]


def guests(seed: int, hosts: int, load: float, steps: int) -> list[Guest]:
    """Return guests, in order of arrival, that keep a fleet near this load."""
    draw = random.Random(seed)
    mean_demand = sum(_VCPUS) / len(_VCPUS) * sum(_BUSY) / 2
    population = load * hosts * HOST_CPUS / mean_demand
    arrivals, now = [0] * round(population), 0.0
    while (now := now + draw.expovariate(population / _MEAN_LIFE_STEPS)) < steps:
        arrivals.append(int(now))
    return [_guest(draw, f"guest-{n}", step, steps) for n, step in enumerate(arrivals)]


def _guest(draw: random.Random, name: str, arrives: int, steps: int) -> Guest:
    vcpus, busy, phase = draw.choice(_VCPUS), draw.uniform(*_BUSY), draw.uniform(0, math.tau)
    stall, io_share = draw.uniform(*_STALL), draw.uniform(*_IO_SHARE)
    does_io = draw.random() < _IO_GUESTS
    declared = does_io and draw.random() < _DECLARED
    leaves = min(steps, arrives + 1 + int(draw.expovariate(1 / _MEAN_LIFE_STEPS)))
    life = []
    for step in range(arrives, leaves):
        if not declared and draw.random() < _PHASE_CHANGE:
            does_io = draw.random() < _IO_GUESTS * (1 - _DECLARED) / (1 - _IO_GUESTS * _DECLARED)
        swing = _SWING * math.sin(math.tau * step / STEPS_PER_DAY + phase)
        share = min(1, max(0.02, busy * (1 + swing + draw.gauss(0, _NOISE))))
        life.append((vcpus * share, Nature(io_share * does_io, stall)))
    return Guest(name, vcpus, vcpus * _MIB_PER_VCPU, declared, arrives, life)
