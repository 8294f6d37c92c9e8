"""A guest's use of CPUs second by second, which the mean over a sample hides."""

from array import array
from collections.abc import Callable, MutableSequence

# Jobs that run each minute are seen twice in this time.
KEPT_S = 120


class BurstMeter:
    """One run of one guest. `work_share` is the part of its CPU time that is not halt polling."""

    def __init__(self, read_cpu_s: Callable[[], float]) -> None:
        self._read_cpu_s = read_cpu_s
        self._last: tuple[float, float] | None = None
        self._seconds = array("f")
        self.work_share = 1.0

    def measure(self, now: float) -> MutableSequence[float]:
        """Return the CPUs used in each of the last seconds, oldest first.

        The seconds of all guests that are measured at the same times line up at their end.
        """
        try:
            cpu_s = self._read_cpu_s()
        except (OSError, ValueError):  # The next sample deals with such a guest.
            return array("f")
        then, earlier_s = self._last or (now, cpu_s)
        if count := min(KEPT_S, round(now - then)):
            cpus = self.work_share * max(0, cpu_s - earlier_s) / (now - then)
            self._seconds = (self._seconds + array("f", [cpus] * count))[-KEPT_S:]
        if count or not self._last:
            self._last = now, cpu_s
        return self._seconds
