"""The figures of one scene in the lab, from the readings of tests/lab/watcher.py."""

import collections
import dataclasses
import itertools
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tests.lab.host import CPUS_PER_NODE, DISTANCE_BY_STEPS, NIC_NODE, NODES, cpus_of
from vnuioa_agent.model.affinity import Locality, locality
from vnuioa_agent.model.settings import Settings

Reading = Mapping[str, Any]

# A scene's end is its last four readings, and it has settled once its score stays this near that.
_LAST, _SETTLED = 4, 0.05
_IDLE, _IOWAIT, _PAGES_PER_MIB = 3, 4, 256
_LATENCY = {i: {j: DISTANCE_BY_STEPS[(j - i) % NODES] for j in range(NODES)} for i in range(NODES)}


@dataclasses.dataclass(frozen=True)
class Figures:
    """A_n and A_b are means over the guests with traffic. A move is a vCPU's change of node."""

    score: float
    a_m: float
    a_n: float
    a_b: float
    peak_load: float
    settle_s: float
    moves: int
    copied_mib: float


def figures(
    readings: Sequence[Reading], has_traffic: Sequence[bool], nodes: Iterable[int]
) -> Figures:
    """Return a scene's figures. The peak is the load of the busiest of `nodes` at its end."""
    first, end = readings[0], readings[-_LAST:]
    final = _localities(end, has_traffic)
    score = _mean_score(final)
    unsettled = [
        later["at_s"] - first["at_s"]
        for reading, later in itertools.pairwise(readings)
        if abs(_mean_score(_localities([reading], has_traffic)) - score) > _SETTLED
    ]
    homes = ([guest["cpu"] // CPUS_PER_NODE for guest in r["guests"]] for r in readings)
    return Figures(
        score=score,
        a_m=statistics.fmean(each.a_m for each in final),
        a_n=statistics.fmean(each.a_n for each in final if each.a_n is not None),
        a_b=statistics.fmean(each.a_b for each in final if each.a_b is not None),
        peak_load=max(_load(end[0], end[-1], node) for node in nodes),
        settle_s=max(unsettled, default=0),
        moves=sum(a != b for two in itertools.pairwise(homes) for a, b in zip(*two, strict=True)),
        copied_mib=copied_mib(readings),
    )


def copied_mib(readings: Sequence[Reading]) -> float:
    """Return what the kernel migrated from the first reading to the last."""
    return float(readings[-1]["migrated_pages"] - readings[0]["migrated_pages"]) / _PAGES_PER_MIB


def _localities(readings: Sequence[Reading], has_traffic: Sequence[bool]) -> list[Locality]:
    found = []
    for number, traffic in enumerate(has_traffic):
        seen = [reading["guests"][number] for reading in readings]
        run = collections.Counter(each["cpu"] // CPUS_PER_NODE for each in seen)
        memory = {int(node): pages for node, pages in seen[-1]["ram_pages"].items()}
        found.append(locality(_LATENCY, run, memory, {NIC_NODE: traffic}, Settings().alpha))
    return found


def _mean_score(localities: Iterable[Locality]) -> float:
    return statistics.fmean(each.score for each in localities)


def _load(early: Reading, late: Reading, node: int) -> float:
    spent = [
        sum(late["ticks"][cpu][kind] - early["ticks"][cpu][kind] for cpu in cpus_of(node))
        for kind in range(len(late["ticks"][0]))
    ]
    return float(1 - (spent[_IDLE] + spent[_IOWAIT]) / sum(spent))
