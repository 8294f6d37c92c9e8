"""How long real threads that burst wait for a CPU, beside what the simulated kernel makes of it."""

import argparse
import concurrent.futures
import json
import os
import random
import statistics
import sys
import time
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from benchmarks.scratch import scratch_directory
from vnuioa_agent.cli.output.tables import table
from vnuioa_demo.guest import nova_xml
from vnuioa_demo.host import Hardware, SimulatedHost

BURST_S = 0.05


class Scene(NamedTuple):
    """Threads that are each runnable for a share of the time, on one CPU or free on two."""

    held: int
    free: int
    busy: float


SCENES = (
    Scene(held=2, free=0, busy=0.2),
    Scene(held=2, free=0, busy=0.45),
    Scene(held=4, free=0, busy=0.2),
    Scene(held=1, free=1, busy=0.3),
    Scene(held=1, free=1, busy=0.5),
    Scene(held=0, free=2, busy=0.5),
)


def _burst(cpus: Collection[int], busy: float, seconds: float, seed: int) -> float:
    """Spin and sleep for random times. Return the share of the spinning that was waiting."""
    os.sched_setaffinity(0, cpus)
    draw, schedstat = random.Random(seed), Path("/proc/thread-self/schedstat")
    before, end = schedstat.read_text().split(), time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(draw.expovariate(busy / (1 - busy) / BURST_S))
        until = time.monotonic() + draw.expovariate(1 / BURST_S)
        while time.monotonic() < until:
            pass
    ran, waited, _ = (
        int(b) - int(a) for a, b in zip(before, schedstat.read_text().split(), strict=True)
    )
    return waited / (ran + waited)


def measured(scene: Scene, seconds: float) -> float:
    """Return the mean for the held threads or, in a scene with none, for the free ones."""
    first, second, *_ = sorted(os.sched_getaffinity(0))
    cpusets = [{first}] * scene.held + [{first, second}] * scene.free
    with concurrent.futures.ProcessPoolExecutor(len(cpusets)) as pool:
        runs = [pool.submit(_burst, c, scene.busy, seconds, n) for n, c in enumerate(cpusets)]
    return statistics.fmean(run.result() for run in runs[: scene.held or None])


def simulated(scene: Scene) -> float:
    """Return the same for guests of one vCPU, on two nodes of one CPU."""
    with scratch_directory() as directory:
        host = SimulatedHost(Path(directory), "host", Hardware(cpus_per_node=1))
        host.stop_wandering()
        names = map(str, range(scene.held + scene.free))
        guests = [host.boot(nova_xml(name, 1, 2, {}), scene.busy, node=0) for name in names]
        for guest in guests[: scene.held]:
            host.tree.write(f"sys/fs/cgroup/{guest.cgroup}/cpuset.cpus", 0)
        for _ in range(100):
            host.run(1)
        return guests[0].wait_s / (guests[0].wait_s + guests[0].cpu_s)


def main() -> None:
    """Print the figures."""
    parser = argparse.ArgumentParser(prog="tools/bench bursts", description=__doc__)
    parser.add_argument("--seconds", type=float, default=15, help="for each scene")
    parser.add_argument("--json", action="store_true", help="end with one JSON object")
    args = parser.parse_args()
    if len(os.sched_getaffinity(0)) < 2:
        sys.exit(f"{parser.prog}: this needs two idle CPUs")
    rows = [(*scene, measured(scene, args.seconds), simulated(scene)) for scene in SCENES]
    header = ["Held", "Free", "Each is runnable", "Measured wait", "Simulated wait"]
    print(table(header, ([*row[:2], *(f"{x:.1%}" for x in row[2:])] for row in rows)))
    if args.json:
        print(json.dumps({"largest_error": round(max(abs(row[4] - row[3]) for row in rows), 4)}))


if __name__ == "__main__":
    main()
