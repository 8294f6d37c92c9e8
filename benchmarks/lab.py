"""The kernel alone, numad and the agent, on the same scenes on the emulated four-node host.

Kernel balancing is on, and the agent's options are at their defaults, but for the latency probe,
which would find the lab's nodes equally fast. Each run has new guests of one vCPU, which are
paused until their contender has started. Shares of run time are those of the run's second half.
Every figure is read from the kernel. All six runs take about half an hour.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import shlex
from typing import Any

from tests.lab.guests import ALL_CPUS, Guest
from tests.lab.host import NIC_NODE, booted_host
from tests.lab.scene import Scene
from vnuioa_agent.cli.output.tables import table

AWAY = 2
# numad ignores a process of under 300 MiB.
LARGE_MIB, SMALL_MIB = 352, 128
# Each guest's node, work and RAM. In the second scene, the first guest has traffic.
SCENES = {
    "overloaded node": [(AWAY, "spin", LARGE_MIB)] * 2,
    "far from its NIC": [(AWAY, "spin", LARGE_MIB)] + [(NIC_NODE, "burst", SMALL_MIB)] * 3,
}
UNITS = {"kernel": None, "numad": "numad", "agent": "vnuioa-agent"}
_CONFIGURATION = "[DEFAULT]\nmode = enforce\n[hardware]\nprobe = false\n"
# numad makes the kernel scan for huge pages more often, and leaves it so.
_SCAN_PAUSE = "/sys/kernel/mm/transparent_hugepage/khugepaged/scan_sleep_millisecs"


@dataclasses.dataclass(frozen=True)
class Figures:
    """`settled_s` is when 90% of the copying was done. `waiting` is a share of run time."""

    settled_s: int
    beside_memory: float
    beside_nic: float | None
    waiting: float
    copied_mib: float


def play(host: Any, scene: str, unit: str | None, seconds: int) -> Figures:
    """Run one scene under one contender."""
    has_traffic = scene == "far from its NIC"
    with contextlib.ExitStack() as stack:
        guests = []
        for node, work, ram_mib in SCENES[scene]:
            guests.append(Guest(host, "floating", node, work, True, ram_mib=ram_mib, vcpus=1))
            stack.callback(guests[-1].remove)
            guests[-1].start()
            cpuset = shlex.quote(f"{guests[-1].view()['cgroup']}/cpuset.cpus")
            host.run(f"virsh -q suspend {guests[-1].name}; echo {ALL_CPUS} > {cpuset}")
        if unit:
            as_it_was = f"echo {host.run(f'cat {_SCAN_PAUSE}').strip()} > {_SCAN_PAUSE}"
            stack.callback(host.run, f"systemctl stop {unit}; {as_it_was}")
            host.run(f"rm -rf /var/lib/vnuioa/*; systemctl start {unit}")
        host.run(f"virsh -q '{'; '.join(f'resume {guest.name}' for guest in guests)}'")
        if has_traffic:
            guests[0].start_traffic()
        whole = Scene.watch(host, guests, seconds)
        if unit:
            host.run(f"systemctl is-active {unit}")
    late = whole.second_half()
    return Figures(
        whole.settled_s(),
        late.run_time_beside_memory(guests),
        late.run_time_on(NIC_NODE, guests[0]) if has_traffic else None,
        whole.waiting(guests),
        whole.copied_mib(),
    )


def _row(name: str, found: Figures) -> list[str]:
    values = zip(dataclasses.astuple(found), ("d", ".0%", ".0%", ".1%", ".0f"), strict=True)
    return [name, *("-" if value is None else format(value, form) for value, form in values)]


def main() -> None:
    """Print the figures."""
    parser = argparse.ArgumentParser(prog="tools/bench lab", description=__doc__)
    parser.add_argument("--only", action="append", choices=UNITS, help="may be repeated")
    parser.add_argument("--seconds", type=int, default=180, help="the length of each run")
    parser.add_argument("--json", action="store_true", help="end with one JSON object")
    args = parser.parse_args()
    os.environ.setdefault("VNUIOA_LAB_KERNEL", "newest")
    results: dict[str, dict[str, Figures]] = {scene: {} for scene in SCENES}
    with booted_host() as host:
        host.put("/etc/vnuioa/vnuioa.conf", _CONFIGURATION)
        for scene, each in results.items():
            for name in args.only or UNITS:
                each[name] = play(host, scene, UNITS[name], args.seconds)
                print(f"{scene}, {name}: {each[name]}", flush=True)
    print("Emulated. This shows where threads and pages go, and nothing about throughput.")
    heads = ("Settled, s", "Beside memory", "Beside NIC", "Waiting", "MiB copied")
    for scene, each in results.items():
        print(table([scene, *heads], (_row(name, found) for name, found in each.items())))
    if args.json:
        print(json.dumps(results, default=dataclasses.asdict))


if __name__ == "__main__":
    main()
