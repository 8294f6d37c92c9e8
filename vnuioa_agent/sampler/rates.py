"""Turning counters into rates."""

from collections.abc import Mapping


class Rates:
    """A set of named counters. One that is new, was absent or went back gives no rate."""

    def __init__(self) -> None:
        self._time = 0.0
        self._counts: Mapping[str, float] = {}
        self.per_s: Mapping[str, float] = {}

    def update(self, counts: Mapping[str, float], now: float) -> None:
        """Take a new reading."""
        earlier, elapsed_s = self._counts, now - self._time
        self.per_s = {
            name: (count - earlier[name]) / elapsed_s
            for name, count in counts.items()
            if elapsed_s > 0 and earlier.get(name, count + 1) <= count
        }
        self._time, self._counts = now, counts
