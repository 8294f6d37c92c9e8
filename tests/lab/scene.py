"""Watching some guests for a while, by the kernel's own counters."""

import itertools
import json
import time

from tests.lab import images
from tests.lab.host import wait_for

PAGES_PER_MIB = 256


class Scene:
    """The readings of run_times.py, one for each second."""

    def __init__(self, readings):
        self.readings = readings

    @classmethod
    def watch(cls, host, guests, seconds):
        host.put("/opt/run_times.py", (images.HERE / "run_times.py").read_text())
        named = " ".join(f"{guest.name}:{guest.ram_mib}" for guest in guests)
        host.run(
            "systemd-run -q --collect -p StandardOutput=truncate:/run/times "
            f"-p Type=exec python3 /opt/run_times.py {seconds} {named}"
        )
        time.sleep(seconds)  # Asking meanwhile would add load to the scene.
        script = "test -z \"$(pgrep -f '^[^ ]*python3 /opt/run_times')\" && cat /run/times || true"
        return cls(json.loads(wait_for("the figures", lambda: host.run(script))))

    def second_half(self):
        return Scene(self.readings[len(self.readings) // 2 :])

    def run_time_on(self, node, guest):
        return self._share_of_run_time([guest], lambda seen: seen["node"] == str(node))

    def run_time_beside_memory(self, guests):
        return self._share_of_run_time(guests, lambda seen: _page_share(seen, seen["node"]))

    def pages_on(self, node, guest):
        shares = [_page_share(reading[guest.name], str(node)) for reading in self.readings]
        return sum(shares) / len(shares)

    def waiting(self, guests):
        """Return their waiting, as a share of their run time."""
        first, last = self.readings[0], self.readings[-1]
        waited_s, ran_s = (
            sum(last[g.name][key] - first[g.name][key] for g in guests)
            for key in ("waited_s", "ran_s")
        )
        return waited_s / ran_s

    def copied_mib(self):
        return (self.readings[-1]["migrated"] - self.readings[0]["migrated"]) / PAGES_PER_MIB

    def settled_s(self):
        """Return when nine tenths of all the copying were done."""
        counts = [reading["migrated"] - self.readings[0]["migrated"] for reading in self.readings]
        return next(second for second, count in enumerate(counts) if count >= 0.9 * counts[-1])

    def _share_of_run_time(self, guests, weight):
        seconds = [
            (late[guest.name]["ran_s"] - early[guest.name]["ran_s"], weight(late[guest.name]))
            for early, late in itertools.pairwise(self.readings)
            for guest in guests
        ]
        return sum(ran_s * share for ran_s, share in seconds) / sum(ran_s for ran_s, _ in seconds)


def _page_share(seen, node):
    return seen["pages"].get(node, 0) / sum(seen["pages"].values())
