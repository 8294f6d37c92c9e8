"""Runs on the lab host, and prints what the kernel says of a guest. It shares no code with ours.

Usage: kernel_view.py DOMAIN RAM_MIB [--forever]
"""

import contextlib
import json
import os
import re
import sys
import time
from pathlib import Path


def ram_pages(process, ram_mib):
    """Return the pages on each node of the one mapping that is as large as the guest's RAM."""
    spans = re.findall(r"^(\w+)-(\w+) rw", (process / "maps").read_text(), re.MULTILINE)
    (start,) = (low for low, high in spans if int(high, 16) - int(low, 16) == ram_mib << 20)
    line = re.search(rf"^{start} .*", (process / "numa_maps").read_text(), re.MULTILINE)[0]
    return {node: int(pages) for node, pages in re.findall(r" N(\d+)=(\d+)", line)}


def threads(process):
    """Return QEMU's threads and its vhost workers, which before Linux 6.4 are kernel threads."""
    found = []
    for task in [*process.glob("task/*"), *Path("/proc").glob("[0-9]*")]:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            name = (task / "comm").read_text().strip()
            if task.parent.name == "task" or name == f"vhost-{process.name}":
                found.append(
                    {
                        "name": name,
                        "allowed": sorted(os.sched_getaffinity(int(task.name))),
                        "last_cpu": int((task / "stat").read_text().rpartition(")")[2].split()[36]),
                    }
                )
    return found


def view(name, ram_mib):
    pid = Path(f"/run/libvirt/qemu/{name}.pid").read_text().strip()
    process = Path("/proc", pid)
    cgroup = Path("/sys/fs/cgroup" + (process / "cgroup").read_text().strip()[3:]).parent
    return {
        "pid": pid,
        "cgroup": str(cgroup),
        "cpuset": (cgroup / "cpuset.cpus").read_text().strip(),
        "from_s": time.monotonic(),
        "ram_pages": ram_pages(process, ram_mib),
        "until_s": time.monotonic(),
        "threads": threads(process),
    }


if __name__ == "__main__":
    while "--forever" in sys.argv:
        # The guest may not have started yet, or have ended.
        with contextlib.suppress(OSError, ValueError, TypeError):
            print(json.dumps(view(sys.argv[1], int(sys.argv[2]))))
        time.sleep(1.5)
    print(json.dumps(view(sys.argv[1], int(sys.argv[2]))))
