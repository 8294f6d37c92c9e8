"""Runs on the lab host, and prints where some guests' vCPUs ran and how long they waited.

Usage: run_times.py SECONDS RAM_MIB DOMAIN...
"""

import collections
import json
import sys
import time
from pathlib import Path

from kernel_view import ram_pages  # It is beside this file only on the lab host.

CPUS_PER_NODE, PAGES_EVERY_S = 2, 15


class Guest:
    def __init__(self, name):
        self.process = Path("/proc", Path(f"/run/libvirt/qemu/{name}.pid").read_text().strip())
        threads = self.process.glob("task/*")
        (self.vcpu,) = (t for t in threads if "CPU 0/" in (t / "comm").read_text())
        self.ran_s, self.pages = collections.Counter(), collections.Counter()
        self.first = self.last = self.times()

    def times(self):
        return [int(ns) / 1e9 for ns in (self.vcpu / "schedstat").read_text().split()[:2]]

    def count_run_time(self):
        before, self.last = self.last, self.times()
        cpu = int((self.vcpu / "stat").read_text().rpartition(")")[2].split()[36])
        self.ran_s[cpu // CPUS_PER_NODE] += self.last[0] - before[0]

    def figures(self):
        return {"ran_s": self.ran_s, "waited_s": self.last[1] - self.first[1], "pages": self.pages}


if __name__ == "__main__":
    guests = {name: Guest(name) for name in sys.argv[3:]}
    for second in range(int(sys.argv[1])):
        time.sleep(1 - time.monotonic() % 1)
        for guest in guests.values():
            guest.count_run_time()
            if second % PAGES_EVERY_S == 0:
                guest.pages.update(ram_pages(guest.process, int(sys.argv[2])))
    print(json.dumps({name: guest.figures() for name, guest in guests.items()}))
