"""What the agent costs on a generated two-socket Genoa, and how true its core-to-core probe is.

The probe and a C version run in turn 31 times between two CPUs, and the figure is the median of
their ratios. The probe times only a load, while the C version also takes the line for writing. The
CPU figure omits what a real kernel spends on writing /proc/stat, which the agent reads each second.
"""

import argparse
import dataclasses
import json
import os
import random
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks.agent import INTERVAL_S, cpu_s, kernel_extra_s, run_daemon, time_samples
from benchmarks.plan import plan
from benchmarks.settled import guest_xml, settled_host
from vnuioa_agent.conf import load
from vnuioa_agent.conf.deciding import decide_options
from vnuioa_agent.conf.machine import allow_many_open_files
from vnuioa_agent.decide.step import decide_once
from vnuioa_agent.host.latency import core_probe
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.model.snapshot import Snapshot
from vnuioa_agent.sampler.host import Sampler
from vnuioa_demo.host import TWO_SOCKETS, Hardware, SimulatedHost

GENOA = Hardware(TWO_SOCKETS, 192, 786432, threads_per_core=2, cpus_per_cache=16)
GUESTS, SEEDS = 400, 5
_MEAN_DEMAND = 0.375
_PAIRS = 31


def badly_placed(root: Path, seed: int) -> Snapshot:
    """Return a sample at 60% load, in which each guest's threads are on any CPUs of the host."""
    host, draw = SimulatedHost(root, "host", GENOA, seed), random.Random(seed)
    for number in range(GUESTS):
        demand, packets_per_s = _MEAN_DEMAND * draw.uniform(0.2, 1.8), draw.choice((10, 20_000))
        guest = host.boot(guest_xml(number), demand, packets_per_s, draw.randrange(2))
        guest.vcpu_on = [draw.choice(draw.choice(host.cpus)) for _ in guest.vcpu_on]
    sampler = Sampler(Machine(root), host.clock)
    sampler.sample(host.domains())
    host.run(INTERVAL_S)
    return sampler.sample(host.domains()).snapshot


def plan_times_s(snapshot: Snapshot) -> tuple[float, float]:
    """Return the CPU time of the search of `vnuioa plan`, and of the agent's deciding step."""
    options = dataclasses.replace(decide_options(load.agent_conf([])), cache_leases=True)
    return cpu_s(lambda: plan(snapshot)), cpu_s(lambda: decide_once(snapshot, options))


def probe_and_c_ns(directory: Path) -> tuple[float, float]:
    """Return the latency between two CPUs by the probe and by a ping-pong in C, run in turn.

    A virtual machine's CPUs drift between caches, so this is the pair with the median ratio.
    """
    program, cpus = directory / "ping_pong", sorted(os.sched_getaffinity(0))
    source = Path(__file__).with_name("ping_pong.c")
    subprocess.run(["cc", "-O2", "-pthread", "-o", program, source], check=True)
    pairs = []
    for _ in range(_PAIRS):
        probed = core_probe.between(cpus[0], cpus[-1])
        rounds = subprocess.check_output([program, str(cpus[0]), str(cpus[-1])]).split()
        pairs.append((probed, statistics.median(map(float, rounds))))
    return sorted(pairs, key=lambda pair: pair[0] / pair[1])[_PAIRS // 2]


def main() -> None:
    """Print the figures."""
    parser = argparse.ArgumentParser(prog="tools/bench chiplets", description=__doc__)
    parser.add_argument("--json", action="store_true", help="end with one JSON object")
    parser.add_argument("--cycles", type=int, default=18, help="cycles of 10 s to run the daemon")
    args = parser.parse_args()
    allow_many_open_files()
    with tempfile.TemporaryDirectory(prefix="vnuioa-bench-") as temporary:
        directory = Path(temporary)
        probe_ns, c_ns = probe_and_c_ns(directory)
        times = [plan_times_s(badly_placed(directory / str(seed), seed)) for seed in range(SEEDS)]
        plan_s, live_plan_s = map(statistics.median, zip(*times, strict=True))
        paths = time_samples(settled_host(directory / "sampled", GUESTS, GENOA))[2]
        extra_s, _ = kernel_extra_s(paths, GUESTS)
        host, conf = settled_host(directory / "root", GUESTS, GENOA), "[moves]\ncache_leases = true"
        cycle_s, rss_mib, _ = run_daemon(directory, host, args.cycles, conf)
    print(
        f"Measured on a generated host of 24 caches, 384 threads and {GUESTS} guests:\n"
        f"  a cycle of the daemon: {cycle_s * 1000:.1f} ms, and {extra_s * 1000:.1f} ms more "
        "for a real kernel's files\n"
        f"  the peak memory of the daemon and its helper: {rss_mib:.0f} MiB\n"
        f"  'vnuioa plan': {plan_s:.3f} s; the agent's deciding step: {live_plan_s:.3f} s\n"
        f"Measured between two CPUs of this machine: the probe {probe_ns:.1f} ns, "
        f"a ping-pong in C {c_ns:.1f} ns"
    )
    if args.json:
        figures = {
            "core_percent": 100 * (cycle_s + extra_s) / INTERVAL_S,
            "rss_mib": rss_mib,
            "plan_s": plan_s,
            "live_plan_s": live_plan_s,
            "probe_vs_c": probe_ns / c_ns,
        }
        print(json.dumps({key: round(value, 2) for key, value in figures.items()}))


if __name__ == "__main__":
    main()
