"""How long `affinity` takes to plan a badly placed host of 16 nodes at 60% mean load.

It times both the search of `vnuioa plan` and the agent's whole deciding step.
"""

import argparse
import functools
import json
import random
import statistics
import time
from collections.abc import Callable

from vnuioa_agent.conf import load
from vnuioa_agent.conf.deciding import decide_options
from vnuioa_agent.decide.step import decide_once
from vnuioa_agent.model.plan import History
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Instance, Kind, NodeState, Snapshot
from vnuioa_agent.policies import POLICIES

NODES, NODES_PER_SOCKET, CPUS_PER_NODE, MIB_PER_NODE = 16, 4, 32, 262144
MEAN_LOAD = 0.6
SEEDS = 10


def badly_placed_host(guests: int, seed: int) -> Snapshot:
    """Return a host where each guest's vCPUs, memory and NIC are on nodes drawn apart."""
    draw = random.Random(seed)
    sizes = [draw.uniform(0.2, 1.8) for _ in range(guests)]
    scale = MEAN_LOAD * NODES * CPUS_PER_NODE / sum(sizes)
    instances = tuple(
        Instance(
            uuid=str(number),
            kind=Kind.FLOATING,
            vcpus=int(size * scale) + 1,
            cpu_demand=size * scale,
            memory_mib=4096,
            io_per_s=draw.choice((10, 20_000)),
            run_share={draw.randrange(NODES): 1.0},
            resident_mib={draw.randrange(NODES): 4096},
            device_share={draw.choice((0, NODES // 2)): 1.0},
        )
        for number, size in enumerate(sizes)
    )
    nodes = {
        n: NodeState(
            cpus=CPUS_PER_NODE,
            load=min(1, sum(i.cpu_demand for i in instances if n in i.run_share) / CPUS_PER_NODE),
            memory_mib=MIB_PER_NODE,
            free_mib=MIB_PER_NODE - sum(i.resident_mib.get(n, 0) for i in instances),
        )
        for n in range(NODES)
    }
    latency = {i: {j: _distance(i, j) for j in nodes} for i in nodes}
    return Snapshot(nodes, latency, instances)


def _distance(i: int, j: int) -> int:
    return 10 if i == j else 12 if i // NODES_PER_SOCKET == j // NODES_PER_SOCKET else 32


def plan(snapshot: Snapshot) -> object:
    """Search as `vnuioa plan` does."""
    return POLICIES["affinity"](snapshot, History(), Settings())


def median_s(work: Callable[[Snapshot], object], guests: int) -> float:
    """Return the median CPU time of a plan over the seeded hosts."""
    times = []
    for seed in range(SEEDS):
        snapshot = badly_placed_host(guests, seed)
        start = time.process_time()
        work(snapshot)
        times.append(time.process_time() - start)
    return statistics.median(times)


def main() -> None:
    """Print the figures."""
    parser = argparse.ArgumentParser(prog="tools/bench plan", description=__doc__)
    parser.add_argument("--json", action="store_true", help="end with one JSON object")
    args = parser.parse_args()
    decide = functools.partial(decide_once, options=decide_options(load.agent_conf([])))
    small_s, large_s = median_s(plan, 50), median_s(plan, 500)
    live_small_s, live_large_s = median_s(decide, 50), median_s(decide, 500)
    print(
        "Measured on generated hosts, for 50 guests and for 500:\n"
        f"  'vnuioa plan': {small_s:.3f} s and {large_s:.3f} s\n"
        f"  the agent's deciding step: {live_small_s:.3f} s and {live_large_s:.3f} s"
    )
    if args.json:
        figures = {
            "plan_s": round(large_s, 3),
            "growth_10x": round(large_s / small_s, 1),
            "live_plan_s": round(live_large_s, 3),
            "live_growth_10x": round(live_large_s / live_small_s, 1),
        }
        print(json.dumps(figures))


if __name__ == "__main__":
    main()
