"""How long a plan of migrations takes for 1,000 generated hosts, from the agents' answers on."""

import argparse
import json
import random
import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any

from vnuioa_agent.model.report import Report, ReportedNic
from vnuioa_agent.model.scheduling.forecast import forecaster
from vnuioa_agent.model.scheduling.nova_claim import GuestCell, HostCell, Pages
from vnuioa_agent.model.snapshot import NodeState
from vnuioa_agent.rebalance.cloud import Compute, Server
from vnuioa_agent.rebalance.gather import gather
from vnuioa_agent.rebalance.offer_format import HostOffer, Misplaced, Needs
from vnuioa_agent.rebalance.planner import Limits, plan

HOSTS, MISPLACED_PER_HOST, CPUS, MIB = 1000, 5, 32, 262144
# With no room anywhere, every guest is tried, since the plan never fills.
LOADS = {"with room": (0.2, 0.9), "with no room": (0.9, 1.0)}


def _needs(draw: random.Random) -> Needs:
    """One of 45 flavors, of which two thirds have a NUMA topology."""
    vcpus = draw.choice((2, 4, 8, 12, 16))
    mib = vcpus * draw.choice((1024, 2048, 4096))
    shared, dedicated = GuestCell(vcpus, 0, mib), GuestCell(0, vcpus, mib, "dedicated")
    return Needs(vcpus, mib, True, cells=draw.choice(((), (shared,), (dedicated,))))


def _host(number: int, loads: tuple[float, float]) -> tuple[Compute, str]:
    """Return what Nova and placement say of a host, and its agent's answer as it is sent."""
    draw, name = random.Random(number), f"host-{number}"
    nodes, cells = {}, []
    for n in (0, 1):
        load, first = draw.uniform(*loads), 2 * CPUS * n
        nodes[n] = NodeState(CPUS, load, MIB, MIB / 2)
        dedicated = range(first + CPUS, first + 2 * CPUS)
        cells.append(
            HostCell(
                id=n,
                cpuset=frozenset(range(first, first + CPUS)),
                pcpuset=frozenset(dedicated),
                pinned_cpus=frozenset(dedicated[: round(min(1, 1.1 * load) * CPUS)]),
                siblings=[frozenset((cpu, cpu + 1)) for cpu in dedicated[::2]],
                cpu_usage=round(load * CPUS),
                memory=MIB,
                memory_usage=MIB // 2,
                mempages=[Pages(4, MIB << 10, MIB << 9)],
            )
        )
    misplaced = [
        Misplaced(f"{name}/{k}", "", 0.57, draw.uniform(0.1, 1) * needs.vcpus, "", needs)
        for k, needs in enumerate(_needs(draw) for _ in range(MISPLACED_PER_HOST))
    ]
    latency = {i: {j: 88 if i == j else 185 for j in nodes} for i in nodes}
    report = Report(int(time.time()), True, nodes, latency, (ReportedNic(number % 2),), 0)
    flags = frozenset(f"flag{n}" for n in range(200))
    offer = HostOffer(misplaced, cells, {}, (4, 1), flags)
    room = {"MEMORY_MB": MIB}
    return Compute(name, name, report, 1, frozenset(), room, frozenset()), json.dumps(
        offer.as_json()
    )


def _plan_s(hosts: int, loads: tuple[float, float]) -> tuple[float, int]:
    """Return the time, and the number of migrations."""
    made = [_host(number, loads) for number in range(hosts)]
    answers, limits = {compute.name: text for compute, text in made}, Limits()

    def ask(names: Sequence[str], method: str, arguments: Mapping[str, object]) -> dict[str, Any]:
        return {name: json.loads(answers[name]) for name in names}

    forecaster.cache_clear()
    began = time.process_time()
    gathered, _ = gather([compute for compute, _ in made], ask, limits)
    found = plan(gathered, lambda uuid: Server(uuid.partition("/")[0]), limits)
    return time.process_time() - began, len(found.migrations)


def main() -> None:
    """Print the figures."""
    parser = argparse.ArgumentParser(prog="tools/bench rebalance", description=__doc__)
    parser.add_argument("--json", action="store_true", help="end with one JSON object")
    args, worst = parser.parse_args(), dict[int, float]()
    for hosts in (HOSTS // 10, HOSTS):
        for name, loads in LOADS.items():
            runs = [_plan_s(hosts, loads) for _ in range(3)]
            seconds = statistics.median(each for each, _ in runs)
            print(f"Measured on {hosts} hosts {name}: {runs[0][1]} migrations in {seconds:.2f} s")
            worst[hosts] = max(seconds, worst.get(hosts, 0.0))
    if args.json:
        figures = {"plan_s": worst[HOSTS], "growth_10x": worst[HOSTS] / worst[HOSTS // 10]}
        print(json.dumps({key: round(value, 2) for key, value in figures.items()}))


if __name__ == "__main__":
    main()
