"""Two busy guests on the emulated four-node host, under each way to tune it, scene by scene.

This takes about 45 minutes, and reads every figure from the kernel. Neither the kernel nor numad
knows where the NIC is, so their scores can differ by 0.3 between runs.
"""

import argparse
import dataclasses
import json
import shlex
import time
from collections.abc import Iterator
from typing import Any

from benchmarks.lab_figures import Figures, Reading, copied_mib, figures
from tests.lab import images
from tests.lab.base import CONFIGURATION
from tests.lab.guests import ALL_CPUS, Guest, cpu_list
from tests.lab.host import NIC_NODE, booted_host, cpus_of
from vnuioa_agent.cli.output.tables import table

# numad ignores a process of under 300 MiB.
RAM_MIB = 384
# The last node is kept for the host itself, the sender of the traffic and the watcher.
GUEST_NODES, HOST_NODE = (0, 1, 2), 3
SHARED = {cpu for node in GUEST_NODES for cpu in cpus_of(node)}
HOMES = (2, NIC_NODE)
# Which of the guests have traffic. Each scene starts where the one before it ends.
SCENES = {"steady mix": (True, False), "overload": (True, True), "change of phase": (False, True)}
# A scene stands for hours, and is far shorter than the agent's default pauses.
_HURRIED = "[moves]\ncooldown = 1\ntrial = 15\n[DEFAULT]\npolicy = {}\n"
_AGENT = ("systemctl start vnuioa-agent", "systemctl stop vnuioa-agent")
# What starts and what stops each contender.
CONTENDERS = {
    "stock": ("true", "true"),
    "balancing": ("sysctl kernel.numa_balancing=1", "sysctl kernel.numa_balancing=0"),
    "static": ("true", "true"),
    "paper": _AGENT,
    "affinity": _AGENT,
    # It is last, as it leaves the kernel's huge page settings changed.
    "numad": (f"numad -R {cpu_list(cpus_of(HOST_NODE))} >&- 2>&-", "numad -i 0"),
}


def _binding(guest: Any, node: int, lasting: bool) -> str:
    """Return the script that puts a guest's threads and pages on a node."""
    view = guest.view()
    cpuset = shlex.quote(f"{view['cgroup']}/cpuset.cpus")
    script = f"echo {cpu_list(cpus_of(node))} > {cpuset}; migratepages {view['pid']} all {node};"
    return script if lasting else f"{script} echo {ALL_CPUS} > {cpuset};"


def _until_still(host: Any, still_s: float) -> list[Reading]:
    """Return all readings, once no page has moved for `still_s`, or after four times as long."""
    end = time.monotonic() + 4 * still_s
    time.sleep(still_s)
    while True:
        readings = list(map(json.loads, host.run("cat /run/readings").split("\n")[:-1]))
        recent = [r for r in readings if r["at_s"] >= readings[-1]["at_s"] - still_s]
        if copied_mib(recent) < 1 or time.monotonic() > end:
            return readings
        time.sleep(8)


def play(host: Any, guests: list[Any], name: str, still_s: float) -> Iterator[Figures]:
    """Put the guests back where they began, and run the scenes under one contender."""
    host.run(
        "".join(_binding(g, home, lasting=False) for g, home in zip(guests, HOMES, strict=True))
    )
    start, stop = CONTENDERS[name]
    if name == "static":
        start = "".join(_binding(guest, NIC_NODE, lasting=True) for guest in guests)
    host.put(
        "/etc/vnuioa/vnuioa.conf", CONFIGURATION.format(mode="enforce") + _HURRIED.format(name)
    )
    host.run(
        "rm -rf /var/lib/vnuioa /run/readings;"
        "systemd-run -q --collect --unit=watcher -p StandardOutput=file:/run/readings "
        f"python3 -S /opt/watcher.py {RAM_MIB} {' '.join(guest.name for guest in guests)};"
        "timeout 300 sh -c 'until test -s /run/readings; do sleep 1; done'"
    )
    seen, had = 0, (False,) * len(guests)
    for number, has_traffic in enumerate(SCENES.values()):
        for guest, before, now in zip(guests, had, has_traffic, strict=True):
            if now != before:
                (guest.start_traffic if now else guest.stop_traffic)()
        if number == 0:
            host.run(start)
        readings = _until_still(host, still_s)
        yield figures(readings[seen:], has_traffic, GUEST_NODES)
        seen, had = len(readings) - 1, has_traffic
    for guest in guests:
        guest.stop_traffic()
    host.run(f"systemctl stop watcher; {stop}")


def main() -> None:
    """Print the figures."""
    parser = argparse.ArgumentParser(prog="tools/bench lab", description=__doc__)
    parser.add_argument("--only", action="append", choices=CONTENDERS, help="may be repeated")
    parser.add_argument("--seconds", type=float, default=45, help="the calm that ends a scene")
    parser.add_argument("--json", action="store_true", help="end with one JSON object")
    args = parser.parse_args()
    results: dict[str, dict[str, Figures]] = {scene: {} for scene in SCENES}
    with booted_host() as host:
        host.put("/opt/watcher.py", (images.HERE / "watcher.py").read_text())
        host.put("/etc/nova/nova.conf", f"[compute]\ncpu_shared_set = {cpu_list(SHARED)}\n")
        host.run("sysctl kernel.numa_balancing=0")
        guests = [Guest(host, "floating", n, "spin", ram_mib=RAM_MIB, shared=SHARED) for n in HOMES]
        for guest in guests:
            guest.start()
        for name in args.only or CONTENDERS:
            for scene, found in zip(SCENES, play(host, guests, name, args.seconds), strict=True):
                results[scene][name] = found
                print(f"{name}, {scene}: score {found.score:.2f}, peak {found.peak_load:.0%}")
    heads = ("Score", "A_m", "A_n", "A_b", "Peak load", "Settled, s", "Moves", "MiB")
    forms = (".2f", ".2f", ".2f", ".2f", ".0%", ".0f", "d", ".0f")
    print("Emulated. This shows where threads and pages go, and nothing about throughput.")
    for scene, each in results.items():
        rows = ([name, *map(format, dataclasses.astuple(each[name]), forms)] for name in each)
        print(table([scene, *heads], rows))
    if args.json:
        print(json.dumps(results, default=dataclasses.asdict))


if __name__ == "__main__":
    main()
