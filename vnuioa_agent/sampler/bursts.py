"""A guest's use of CPUs second by second, which the mean over a sample hides."""

from array import array
from collections.abc import Callable, MutableSequence

# Jobs that run each minute are seen twice in this time.
KEPT_S = 120


class BurstMeter:
    """One run of one guest. `work_share` is the part of its CPU time that is not halt polling."""

    def __init__(self, read_cpu_s: Callable[[], float]) -> None:
        self._read_cpu_s = read_cpu_s
        self._read_at: float | None = None
        self._cpu_s = 0.0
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
        if self._read_at is None:
            self._read_at, self._cpu_s = now, cpu_s
        if count := round(elapsed_s := now - self._read_at):
            used_s, self._read_at, self._cpu_s = cpu_s - self._cpu_s, now, cpu_s
            cpus = self.work_share * used_s / elapsed_s if used_s > 0 else 0
            # A new array, as the cycle may be reading the last.
            self._seconds = self._seconds[1 - KEPT_S :]
            self._seconds.append(cpus)
            if count > 1:
                self._seconds = (self._seconds + array("f", [cpus]) * min(count - 1, KEPT_S))[
                    -KEPT_S:
                ]
        return self._seconds
