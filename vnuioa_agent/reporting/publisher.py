"""Handing reports to placement beside the cycle, so that a slow placement holds up no guest."""

import threading

from vnuioa_agent.clock import Clock
from vnuioa_agent.model.report import Report
from vnuioa_agent.reporting.reporter import Reporter

# A timeout is for each read, so an answer that trickles in can take for ever.
_STUCK_S = 15
_LAST_REPORT_WAIT_S = 6


class Publisher:
    """The cycle sets `pending`, and another thread calls `publish`."""

    def __init__(self, reporter: Reporter, clock: Clock) -> None:
        self._reporter, self._clock = reporter, clock
        self._lock = threading.Lock()
        self._writing_since: float | None = None
        self._published: Report | None = None
        self.pending: Report | None = None

    @property
    def failing(self) -> bool:
        """Whether the last write failed, or this one is stuck."""
        since = self._writing_since
        return self._reporter.failing or (
            since is not None and self._clock.now() > since + _STUCK_S
        )

    def publish(self) -> None:
        """Pass on the latest report, once."""
        with self._lock:
            report = self.pending
            if report is self._published or report is None or self._clock.stopping.is_set():
                return
            self._published, self._writing_since = report, self._clock.now()
            try:
                self._reporter.publish(report)
            finally:
                self._writing_since = None

    def publish_last(self, report: Report) -> None:
        """Write a last report, but do not wait long for that."""

        def write() -> None:
            with self._lock:
                self._reporter.publish(report, last=True)

        thread = threading.Thread(target=write, name="last report", daemon=True)
        thread.start()
        thread.join(_LAST_REPORT_WAIT_S)
