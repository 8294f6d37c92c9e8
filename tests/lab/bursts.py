"""Runs on the lab host, and takes the CPUs named from everyone else for 40% of each half second."""

import os
import sys
import time

for cpu in sys.argv[1:]:
    if not os.fork():
        os.sched_setaffinity(0, {int(cpu)})
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        while True:
            if (phase := time.monotonic() % 0.5) > 0.2:
                time.sleep(0.5 - phase)
os.wait()
