"""Counting the work that cpusets refuse. It asks nothing of the agent."""

import collections
from collections.abc import Mapping

from vnuioa_demo.kernel.cores import Cores
from vnuioa_demo.kernel.fair import CpuDemand, Cpus, fair_shares

# A guest that gets less than this share of its due is starved.
_STARVED = 0.9


class Harm:
    """A guest's due is the work that its max-min fair share would do, if no guest had a cpuset.

    What one guest is refused counts in full, even if another guest gets it.
    """

    def __init__(self, every_cpu: Cpus, cores: Cores) -> None:
        self._every_cpu, self._cores = every_cpu, cores
        self._due_s = collections.defaultdict[str, float](float)
        self._refused_s = collections.defaultdict[str, float](float)
        self._starved_s: dict[str, float] = {}
        self._confined_s = self._now_s = 0.0
        self.longest_starved_s = 0.0
        self.longest_starved = ""

    def count(
        self, claims: Mapping[str, CpuDemand], seconds: float, brief: Mapping[str, float]
    ) -> None:
        """Take each guest's demand and cpuset for a time, and its loss to brief waits."""
        self._now_s += seconds
        dues = self._work([CpuDemand(claim.demand, self._every_cpu) for claim in claims.values()])
        shares, starved_s = self._work(list(claims.values())), {}
        for (name, claim), due, share in zip(claims.items(), dues, shares, strict=True):
            share *= 1 - brief.get(name, 0)
            self._due_s[name] += due * seconds
            self._refused_s[name] += max(0, due - share) * seconds
            self._confined_s += due * seconds * (claim.cpus != self._every_cpu)
            if share < _STARVED * due:
                starved_s[name] = self._starved_s.get(name, 0) + seconds
                if starved_s[name] > self.longest_starved_s:
                    self.longest_starved_s = starved_s[name]
                    self.longest_starved = f"{name}, until {self._now_s:.0f} s"
        self._starved_s = starved_s

    def _work(self, claims: list[CpuDemand]) -> list[float]:
        return self._cores.work(claims, fair_shares(claims))

    @property
    def refused_share(self) -> float:
        """The share of all guests' due that they were refused."""
        return sum(self._refused_s.values()) / (sum(self._due_s.values()) or 1)

    @property
    def confined_share(self) -> float:
        """The share of all guests' due that fell to confined ones."""
        return self._confined_s / (sum(self._due_s.values()) or 1)

    def worst_guest(self) -> tuple[float, str]:
        """Return the largest share of its due that a guest was refused, and that guest."""
        losses = ((self._refused_s[name] / due, name) for name, due in self._due_s.items() if due)
        return max(losses, default=(0.0, ""))
