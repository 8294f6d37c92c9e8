"""Runs on the lab host, and prints the kernel's counters every few seconds, one object to a line.

Usage: watcher.py RAM_MIB DOMAIN...
"""

import json
import re
import sys
import time
from pathlib import Path

from kernel_view import ram_pages

EVERY_S = 4


def guest(name, ram_mib):
    """Its first vCPU does all its work."""
    process = Path("/proc", Path(f"/run/libvirt/qemu/{name}.pid").read_text().strip())
    stats = (path.read_text() for path in process.glob("task/*/stat"))
    fields = next(text for text in stats if "(CPU 0/" in text).rpartition(")")[2].split()
    return {"cpu": int(fields[36]), "ram_pages": ram_pages(process, ram_mib)}


while True:
    rows = re.findall(r"^cpu\d+ (.*)", Path("/proc/stat").read_text(), re.MULTILINE)
    migrated = re.search(r"pgmigrate_success (\d+)", Path("/proc/vmstat").read_text())[1]
    reading = {
        "at_s": time.monotonic(),
        "ticks": [list(map(int, row.split()[:8])) for row in rows],
        "migrated_pages": int(migrated),
        "guests": [guest(name, int(sys.argv[1])) for name in sys.argv[2:]],
    }
    print(json.dumps(reading), flush=True)
    time.sleep(EVERY_S)
