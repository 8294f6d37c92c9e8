"""One host's guests, drawn from traces.

They are chosen, never scaled, at up to 4 vCPUs for each CPU. Those over 32 vCPUs or 128 GiB are
left out. New guests arrive every 1 to 4 minutes. Each of the three I/O guests that are added uses
1.4 CPUs and 2 Gbit/s.
"""

import dataclasses
import itertools
import math
import random
import statistics
from collections.abc import Iterator, Sequence

from benchmarks.replayer.trace import IDLE, STEP_S, Lifetime, Trace, Usage
from vnuioa_agent.model.errors import BadInput

VCPUS_PER_CPU = 4
LOADS = {"quiet": 0.25, "busy": 0.7}

# A guest with more than half of the host's CPUs, or more RAM than this, is left out.
_MOST_MIB = 128 << 10
_LEAST_MIB = 64
# The share of the host's vCPUs that is kept for short-lived guests.
_SHORT_LIVED = 1 / 8
# Half of the long-lived guests boot under the agent, in batches at these times.
_FILLING_S = (20, 50, 80, 110)
_FIRST_BATCH_S, _BATCH_GAP_S = 150, (60, 240)
# Each long-lived guest is the one of this many that keeps the host nearest to its load.
_CANDIDATES = 10
_ON_THE_MINUTE = (0.1, 0.4)
# The share of its RAM that a guest has touched, where a trace does not say.
_TOUCHED = 0.5
_PLANTED, _PLANTED_VCPUS, _PLANTED_MIB = 3, 2, 2048
_PLANTED_USAGE = Usage(cpus=1.4, peak_cpus=2, net_kbps=2e6)


@dataclasses.dataclass(frozen=True)
class Guest:
    """`usage` covers each step of the run. With no `boots_s`, it was running before the agent."""

    vcpus: int
    memory_mib: int
    touched_mib: int
    usage: Sequence[Usage]
    boots_s: int | None = None
    ends_s: float = math.inf
    on_the_minute: bool = False
    planted: bool = False

    @property
    def mean_cpus(self) -> float:
        """Its mean demand."""
        return statistics.fmean(min(self.vcpus, usage.cpus) for usage in self.usage)


@dataclasses.dataclass(frozen=True)
class Workload:
    """A host and its guests, for whole steps. `seed` decides their bursts.

    With `chiplets`, its CPUs are hyper-threads, and every four cores share a cache.
    """

    nodes: int
    cpus: int
    seconds: int
    guests: Sequence[Guest]
    seed: int
    wandering: bool = True
    chiplets: bool = False
    cache_leases: bool = False


def draw_workload(
    trace: Trace,
    batches: Sequence[Sequence[Lifetime]],
    nodes: int,
    cpus: int,
    load: float,
    steps: int,
    seed: int,
) -> Workload:
    """Fill a host from one stretch of a trace, and add planted guests and batches of arrivals."""
    draw, most_vcpus = random.Random(seed), VCPUS_PER_CPU * cpus
    pool = _stretch(trace, steps, cpus, draw)
    planted = Guest(
        _PLANTED_VCPUS, _PLANTED_MIB, _PLANTED_MIB, [_PLANTED_USAGE] * steps, planted=True
    )
    guests = [planted] * _PLANTED
    for guest in _long_lived(pool, guests, most_vcpus * (1 - _SHORT_LIVED), load * cpus, draw):
        boots_s = draw.choice(_FILLING_S) if draw.random() < 0.5 else None
        guests.append(dataclasses.replace(guest, boots_s=boots_s))
    peers, second = guests[_PLANTED:], _FIRST_BATCH_S
    batches = [batch for batch in batches if _fits(batch[0], cpus)]
    while batches and second < steps * STEP_S:
        room = most_vcpus - sum(guest.vcpus for guest in guests if guest.ends_s > second)
        # By their sizes, since most arrivals are in the few large batches.
        (batch,) = draw.choices(batches, list(map(len, batches)))
        for arrival in batch[: room // batch[0].vcpus]:
            guests.append(_short_lived(arrival, second, draw.choice(peers)))
        second += draw.randint(*_BATCH_GAP_S)
    together = draw.uniform(*_ON_THE_MINUTE)
    guests = [dataclasses.replace(g, on_the_minute=draw.random() < together) for g in guests]
    return Workload(nodes, cpus, steps * STEP_S, guests, seed)


def _fits(size: Lifetime, cpus: int) -> bool:
    return size.vcpus <= cpus // 2 and _LEAST_MIB <= size.memory_mib <= _MOST_MIB


def _stretch(trace: Trace, steps: int, cpus: int, draw: random.Random) -> list[Guest]:
    """Return the guests that run in some successive steps. A trace that is too short repeats."""
    every = trace.steps()
    first = draw.randrange(max(1, len(every) - steps + 1))
    rows = list(map(trace.usage, itertools.islice(itertools.cycle(every), first, first + steps)))
    guests = []
    for number in sorted(set().union(*rows)):
        if _fits(size := trace.guests[number], cpus):
            used_mib = trace.used_mib.get(number, _TOUCHED * size.memory_mib)
            touched_mib = round(min(size.memory_mib, max(_LEAST_MIB, used_mib)))
            usage = [row.get(number, IDLE) for row in rows]
            guests.append(Guest(size.vcpus, size.memory_mib, touched_mib, usage))
    if not guests:
        raise BadInput(
            f"no guest that {trace.name} has at {every[first] * STEP_S} s fits the host: it must "
            f"have at most {cpus // 2} vCPUs, and {_LEAST_MIB} to {_MOST_MIB} MiB"
        )
    return guests


def _long_lived(
    pool: Sequence[Guest], there: Sequence[Guest], vcpus: float, cpus: float, draw: random.Random
) -> Iterator[Guest]:
    """Choose guests that bring a host to about this many vCPUs and busy CPUs. None is scaled."""
    # A small trace is taken several times over, so that there is a choice.
    left = list(pool) * math.ceil(_CANDIDATES * vcpus / sum(guest.vcpus for guest in pool))
    taken, busy = sum(g.vcpus for g in there), sum(g.mean_cpus for g in there)
    while left := [guest for guest in left if taken + guest.vcpus <= vcpus]:
        wanted = (cpus - busy) / (vcpus - taken)
        candidates = draw.sample(range(len(left)), min(_CANDIDATES, len(left)))
        guest = left.pop(
            min(candidates, key=lambda i: abs(left[i].mean_cpus / left[i].vcpus - wanted))
        )
        taken, busy = taken + guest.vcpus, busy + guest.mean_cpus
        yield guest


def _short_lived(arrival: Lifetime, boots_s: int, peer: Guest) -> Guest:
    """Give an arrival the use that another guest makes of each of its vCPUs."""
    scale = arrival.vcpus / peer.vcpus
    return Guest(
        arrival.vcpus,
        arrival.memory_mib,
        max(_LEAST_MIB, arrival.memory_mib * peer.touched_mib // peer.memory_mib),
        [Usage(*(scale * value for value in usage)) for usage in peer.usage],
        boots_s,
        boots_s + arrival.end_s - arrival.start_s,
    )
