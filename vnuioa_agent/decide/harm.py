"""What leases have cost their guests in the last second, judged from the CPUs' own counters."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from vnuioa_agent.decide.options import Options
from vnuioa_agent.model.hyperthreads import work_of

# Over this time, leases may cost a guest this share of `starved_wait`.
ALLOWANCE_S, ALLOWANCE = 300, 0.05
# All guests together have this share of the sum of their allowances, on an account of this name.
HOST_SHARE, HOST = 0.1, "host"
# CPUs are nearly full if they are this busy.
_FULL = 0.9
# The host is saturated unless this much of a CPU idles.
_SPARE_CPUS = 0.5


def allowance_s(options: Options) -> float:
    """Return the seconds' worth of its demand that leases may cost a guest in `ALLOWANCE_S`."""
    return ALLOWANCE_S * ALLOWANCE * options.starved_wait


class Contention(NamedTuple):
    """A node's or a cache's CPUs, and the mean counts of the threads that ran and waited there.

    `waiting` is None on a kernel that does not count it.
    """

    cpus: int
    running: float
    waiting: float | None
    siblings: int = 0


class Crowd(NamedTuple):
    """The CPUs of a lease, beside the host's others. The defaults are for unmeasured ones.

    `slowed` is how much slower threads ran for sharing cores, which no wait shows.
    """

    full: bool = True
    running: float = 0
    waiting: float | None = None
    slowed: float = 0
    saturated: bool = False

    def curable(self, wanted: float, lost: float) -> float:
        """Return the share of leased guests' loss that freeing them would have cured.

        On a saturated host they would wait anyway, but for what they want beyond their CPUs.
        """
        return min(1, max(0, wanted - self.running) / lost) if self.saturated and lost else 1

    def may_cost(self, share: float) -> bool:
        """Return whether a guest there can have lost so much. One that never ran shows no wait."""
        waits = self.waiting is None or self.waiting > share * self.running
        return self.full or waits or self.slowed > 0


def crowd_of(
    lease: Collection[int], parts: Mapping[int, Contention], sibling_worth: float
) -> Crowd:
    """Compare the nodes, or the caches, of a lease with all of their kind."""
    if not (own := [part for key, part in parts.items() if key in lease]):
        return Crowd()
    here, host = _total(own), _total(parts.values())
    slowed = max(0, 1 - _speed(here, sibling_worth) / _speed(host, sibling_worth))
    full, saturated = here.running >= _FULL * here.cpus, host.running > host.cpus - _SPARE_CPUS
    return Crowd(full, here.running, here.waiting, slowed, saturated)


def _total(parts: Collection[Contention]) -> Contention:
    cpus, running, waiting, siblings = zip(*parts, strict=True)
    return Contention(
        sum(cpus), sum(running), None if None in waiting else sum(waiting), sum(siblings)
    )


def _speed(part: Contention, sibling_worth: float) -> float:
    work = work_of(part.running, part.cpus - part.siblings, sibling_worth)
    return work / part.running if part.running else 1.0
