"""Runs on the lab host, and prints where some guests' vCPUs ran and how long they waited.

Usage: run_times.py SECONDS DOMAIN:RAM_MIB...

For each second it gives the node, the seconds run and waited so far, and the pages on each node.
It also gives the pages that the kernel has migrated so far, on anyone's behalf.
"""

import json
import re
import sys
import time
from pathlib import Path

from kernel_view import ram_pages  # It is beside this file only on the lab host.

CPUS_PER_NODE, PAGES_EVERY_S = 2, 10


class Guest:
    def __init__(self, argument):
        self.name, ram_mib = argument.split(":")
        self.ram_mib = int(ram_mib)
        pid = Path(f"/run/libvirt/qemu/{self.name}.pid").read_text().strip()
        self.process = Path("/proc", pid)
        threads = self.process.glob("task/*")
        (self.vcpu,) = (t for t in threads if "CPU 0/" in (t / "comm").read_text())

    def read(self, second):
        if second % PAGES_EVERY_S == 0:
            self.pages = ram_pages(self.process, self.ram_mib)
        ran_s, waited_s = (
            int(ns) / 1e9 for ns in (self.vcpu / "schedstat").read_text().split()[:2]
        )
        cpu = int((self.vcpu / "stat").read_text().rpartition(")")[2].split()[36])
        node = str(cpu // CPUS_PER_NODE)
        return {"node": node, "ran_s": ran_s, "waited_s": waited_s, "pages": self.pages}


if __name__ == "__main__":
    guests, readings = list(map(Guest, sys.argv[2:])), []
    for second in range(int(sys.argv[1]) + 1):
        migrated = int(re.search(r"pgmigrate_success (\d+)", Path("/proc/vmstat").read_text())[1])
        readings.append({"migrated": migrated, **{g.name: g.read(second) for g in guests}})
        time.sleep(1 - time.monotonic() % 1)
    print(json.dumps(readings))
