"""A simulated day in which load wavers around 80%, under the real agent with default options."""

import argparse
import collections
import concurrent.futures
import dataclasses
import json
import logging
import math
import random
import statistics
from pathlib import Path

from benchmarks.scratch import scratch_directory
from vnuioa_agent.model.affinity import shares
from vnuioa_agent.model.move import MoveResult
from vnuioa_demo.agent import advance, start_agent
from vnuioa_demo.guest import nova_xml
from vnuioa_demo.host import FOUR_SOCKET_RING, TWO_SOCKETS, Hardware, SimulatedHost

INTERVAL_S, DAY_S = 10, 24 * 3600
OVERLOAD, FILL_LIMIT = 0.8, 0.75
CPUS, FLOATING_PER_NODE = 16, 4
_PINNED = '<numatune><memory mode="strict" nodeset="{}"/></numatune>'


@dataclasses.dataclass(frozen=True)
class Figures:
    """An overload is a stretch in which a node's guests, over the last minute, want over 80%.

    It is `on_a_full_host` if, most of the time, no other node had room under 75% for any of them.
    """

    changes: int
    most_changes: int
    overloads: int
    longest_overload_s: int
    longest_on_a_full_host_s: int


class _Demand:
    """A guest's CPUs over time: a slow swing, a quicker one, and noise."""

    def __init__(self, mean: float, draw: random.Random) -> None:
        self._mean = mean
        self._draw = draw
        self._waves = [
            (size, draw.uniform(*period_s), draw.uniform(0, math.tau))
            for size, period_s in ((0.25, (3 * 3600, 12 * 3600)), (0.15, (600, 3600)))
        ]

    def at(self, now: float) -> float:
        swing = sum(size * math.sin(math.tau * now / s + phase) for size, s, phase in self._waves)
        return self._mean * (1 + swing + self._draw.gauss(0, 0.05))


def simulate(root: Path, seed: int, mode: str = "enforce", seconds: float = DAY_S) -> Figures:
    """Run one day. Half the nodes average 80% at first, the NIC's among them, and half 50%."""
    draw = random.Random(seed)
    hardware = Hardware(TWO_SOCKETS if seed % 2 else FOUR_SOCKET_RING, CPUS)
    host, demands = SimulatedHost(root, "host", hardware), {}
    for n in range(len(host.cpus)):
        pinned, floating = (0.4, 0.4) if n % 2 == 0 else (0.25, 0.25)
        guest = host.boot(nova_xml(f"pinned-{n}", 12, 16, {}, _PINNED.format(n)), 0, node=n)
        demands[guest.pid] = _Demand(pinned * CPUS, draw)
        for number in range(FLOATING_PER_NODE):
            io_per_s = 20_000 if n == 0 or number == 0 else 10
            guest = host.boot(nova_xml(f"guest-{n}-{number}", 4, 16, {}), 0, io_per_s, n)
            demands[guest.pid] = _Demand(floating * CPUS / FLOATING_PER_NODE, draw)

    results: list[MoveResult] = []
    agent = start_agent(host, mode, on_result=results.append)
    recent = [collections.deque[float](maxlen=60 // INTERVAL_S) for _ in host.cpus]
    # An overload is kept as the least load that a move would have left its target with, by sample.
    overloads: list[list[float]] = []
    ongoing: dict[int, list[float]] = {}
    while host.clock.now() < seconds:
        for pid, guest in host.guests.items():
            guest.cpu_demand = demands[pid].at(host.clock.now())
        advance(host, agent, INTERVAL_S)
        for loads, load in zip(recent, _loads_by_memory(host), strict=True):
            loads.append(load)
        for n, loads in enumerate(recent):
            if statistics.fmean(loads) > OVERLOAD:
                others = (statistics.fmean(other) for other in recent if other is not loads)
                ongoing.setdefault(n, []).append(min(others) + _least_movable_load(host, n))
            elif n in ongoing:
                overloads.append(ongoing.pop(n))
    agent.stop()
    changes = collections.Counter(r.decision.instance.uuid for r in results if r.copied_mib)
    overloads += ongoing.values()
    longest_s = (
        max((len(o) for o in overloads if (statistics.median(o) > FILL_LIMIT) == full), default=0)
        * INTERVAL_S
        for full in (False, True)
    )
    return Figures(changes.total(), max(changes.values(), default=0), len(overloads), *longest_s)


def _loads_by_memory(host: SimulatedHost) -> list[float]:
    """Charge each guest to where its pages are. Where free threads run is the kernel's choice."""
    loads = [0.0] * len(host.cpus)
    for guest in host.guests.values():
        for n, share in shares(guest.resident_mib()).items():
            loads[n] += share * guest.cpu_demand / CPUS
    return loads


def _least_movable_load(host: SimulatedHost, node: int) -> float:
    floating = (g for g in host.guests.values() if g.domain.kind.movable and node in g.huge_page_on)
    return min((guest.cpu_demand for guest in floating), default=math.inf) / CPUS


def _day(seed: int, mode: str) -> Figures:
    logging.disable(logging.WARNING)
    with scratch_directory() as directory:
        return simulate(Path(directory), seed, mode)


def main() -> None:
    """Print the figures."""
    parser = argparse.ArgumentParser(prog="tools/bench day", description=__doc__)
    parser.add_argument("--json", action="store_true", help="end with one JSON object")
    parser.add_argument("--days", type=int, default=10, help="seeded days to simulate")
    parser.add_argument("--mode", choices=("enforce", "observe"), default="enforce")
    args = parser.parse_args()
    with concurrent.futures.ProcessPoolExecutor() as pool:
        days = list(pool.map(_day, range(args.days), [args.mode] * args.days))
    for seed, day in enumerate(days):
        print(f"Simulated day {seed}: {day}")
    if args.json:
        worst = ("most_changes", "longest_overload_s", "longest_on_a_full_host_s")
        print(json.dumps({key: max(getattr(day, key) for day in days) for key in worst}))


if __name__ == "__main__":
    main()
