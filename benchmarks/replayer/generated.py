"""A generated trace, for want of a real one.

Its guests use 12% to 14% of their vCPUs, and the busiest tenth use 65% to 70% of the CPU time. In
the two Bitbrains traces, those figures are 9% and 15%, and 76% and 72%.
"""

import math
import random

from benchmarks.replayer.trace import STEP_S, Lifetime, Trace, Usage

_GUESTS, _STEPS, _BATCHES = 1000, 48, 200
_VCPUS = (1, 1, 2, 2, 2, 4, 4, 8, 8, 16)
_MIB_PER_VCPU = (1024, 2048, 2048, 4096)
# The median and the spread of log-normal draws. Most guests idle, and a few do most of the work.
_USE = 0.025, 2.0
_KBPS_PER_CPU = 400, 2.0
_USED_MEMORY = 0.25, 0.7
_BATCH_SIZE = 2, 1.3
_LIFE_S = 1500, 2.0
# How far a guest's use strays from its own mean, and how much of that lasts into the next step.
_SPREAD, _PERSISTENCE = 0.6, 0.7


def generated_trace(seed: int) -> Trace:
    """Return four hours of long-lived guests, and batches of short-lived ones."""
    draw, trace = random.Random(f"trace {seed}"), Trace("generated", {})

    def lognormal(median: float, spread: float) -> float:
        return median * draw.lognormvariate(0, spread)

    def size() -> tuple[int, int]:
        vcpus = draw.choice(_VCPUS)
        return vcpus, vcpus * draw.choice(_MIB_PER_VCPU)

    for guest in range(_GUESTS):
        vcpus, mib = size()
        trace.guests[guest] = Lifetime(0, _STEPS * STEP_S, vcpus, mib)
        use, kbps_per_cpu, stray = lognormal(*_USE), lognormal(*_KBPS_PER_CPU), 0.0
        used_mib = mib * min(1, lognormal(*_USED_MEMORY))
        for step in range(_STEPS):
            stray = _PERSISTENCE * stray + draw.gauss(0, _SPREAD * math.sqrt(1 - _PERSISTENCE**2))
            cpus = vcpus * min(1, use * math.exp(stray))
            trace.add(step * STEP_S, guest, Usage(cpus, math.nan, cpus * kbps_per_cpu), used_mib)
    for batch in range(1, _BATCHES + 1):
        start_s, shape = batch * STEP_S, size()
        for _ in range(math.ceil(lognormal(*_BATCH_SIZE))):
            life_s = STEP_S * math.ceil(lognormal(*_LIFE_S) / STEP_S)
            trace.guests[len(trace.guests)] = Lifetime(start_s, start_s + life_s, *shape)
    return trace
