"""What the filter and the weigher add to Nova's own, and what the reports cost placement."""

import argparse
import collections
import gc
import json
import logging
import statistics
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks import fleet, placement_cost
from vnuioa_demo import placement
from vnuioa_demo.scheduler import CONF, Scheduler, configure_nova
from vnuioa_nova.cache import shared_cache

HOSTS = 1000
IO = {"vnuioa:workload": "io"}
DEDICATED = {**IO, "hw:cpu_policy": "dedicated"}
FLOATING = {"I/O": IO, "quiet": {}}
PINNED = {
    "dedicated": DEDICATED,
    "shared": {**IO, "hw:numa_nodes": "1"},
    "dedicated, quiet": {"hw:cpu_policy": "dedicated"},
    "dedicated, SR-IOV": DEDICATED,
}


def overhead(name: str, extra_specs: Mapping[str, str], more: Sequence[str], rounds: int) -> float:
    """Return the time that we add over stock Nova's, as the medians of runs made in pairs."""
    sriov = "SR-IOV" in name
    hosts = [fleet.host_state(number, sriov=sriov) for number in range(HOSTS)]
    more = [*more, *["PciPassthroughFilter"] * sriov]
    schedulers = {ours: Scheduler(ours, more_filters=more) for ours in (False, True)}
    times = collections.defaultdict(list)
    for number in range(rounds):
        # A new flavor in each round, so that no answer can be remembered.
        spec: Any = fleet.request(2 + number % 3 * 2, 4096 + number, extra_specs, sriov)
        for ours in (False, True) if number % 2 else (True, False):
            for host in hosts:
                host.allocation_candidates = [{"mappings": {}}]
            gc.collect()
            start = time.thread_time()
            ranked = schedulers[ours].rank(hosts, spec)
            times[ours].append(time.thread_time() - start)
            if len(ranked) < HOSTS / 2:
                raise SystemExit(f"The run does not count, as only {len(ranked)} hosts passed")
    stock_s = statistics.median(times[False])
    added_s = statistics.median(b - a for a, b in zip(times[False], times[True], strict=True))
    print(f"  {name}: Nova {stock_s * 1000:.1f} ms, and ours {added_s * 1000:.1f} ms more")
    return added_s / stock_s


def main() -> None:
    """Print the figures."""
    parser = argparse.ArgumentParser(prog="tools/bench scheduler", description=__doc__)
    parser.add_argument("--json", action="store_true", help="end with one JSON object")
    args = parser.parse_args()
    logging.basicConfig(level=logging.ERROR)
    with tempfile.TemporaryDirectory(prefix="vnuioa-bench-") as temporary:
        directory = Path(temporary)
        with placement.serve(placement.placement_app(directory)) as url:
            configure_nova(url, directory)
            # One read serves every timed request, and no host or report ages meanwhile.
            for name in ("refresh_interval", "report_max_age", "max_wait", "read_timeout"):
                CONF.set_override(name, 36000, "vnuioa")
            CONF.set_override("service_down_time", 36000)
            databases = placement_cost.Databases(directory)
            databases.use(HOSTS, reports=True)
            if len(shared_cache().current().candidates) != HOSTS:
                raise SystemExit("The run does not count, as the reports were not read")
            print(f"Measured on {HOSTS} generated hosts, for a floating guest:")
            floating = max(overhead(name, specs, (), 61) for name, specs in FLOATING.items())
            print("For a pinned guest, with NUMATopologyFilter:")
            numa = max(overhead(n, s, ["NUMATopologyFilter"], 9) for n, s in PINNED.items())
            # One query varies by far more than we add, so it takes many pairs to see the cost.
            query_s, added_s = placement_cost.novas_query_s(databases, url, 251)
            small_s = placement_cost.refresh_s(databases, HOSTS, 9)
            large_s = placement_cost.refresh_s(databases, 10 * HOSTS, 3)
    cache_mib = placement_cost.cache_mib(10 * HOSTS)
    writes_per_s = 10 * HOSTS * placement_cost.writes_per_s(agents=200)
    print(
        f"Measured on real placement, with SQLite:\n"
        f"  Nova's query: {query_s * 1000:.1f} ms, and {added_s * 1000:.1f} ms more with ours\n"
        f"  a refresh: {small_s:.2f} s, and {large_s:.2f} s at {10 * HOSTS} hosts, "
        f"which a worker keeps in {cache_mib:.1f} MiB\n"
        f"Simulated: {10 * HOSTS} agents write {writes_per_s:.0f} times a second"
    )
    if args.json:
        figures = {
            "floating_overhead": floating,
            "numa_overhead": numa,
            "placement_overhead": added_s / query_s,
            "growth_10x": large_s / small_s,
            "cache_mib": cache_mib,
            "writes_per_s": writes_per_s,
        }
        print(json.dumps({key: round(value, 3) for key, value in figures.items()}))


if __name__ == "__main__":
    main()
