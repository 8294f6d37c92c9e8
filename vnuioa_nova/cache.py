"""Every host's report, read from placement in one request and kept by each scheduler worker."""

import functools
import logging
import os
import threading
import time
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from nova import utils

from vnuioa_agent.model import report_format
from vnuioa_agent.model.errors import BadInput, one_line
from vnuioa_agent.model.report import Report, provider_uuid
from vnuioa_nova.conf import CONF

LOG = logging.getLogger(__name__)

_QUERY = f"/allocation_candidates?resources={report_format.FORMAT_CLASS}:1"
_READ_TIMEOUT_S = 30
# Reports read this many intervals ago serve while newer ones are fetched. Older ones do not.
_SERVE_INTERVALS = 2


class ReportCache:
    """Reads in a thread, so that a slow placement costs a request `max_wait` at most."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._client: Any = None
        self._reports: Mapping[str, Report] = {}
        self._read_at = float("-inf")
        self._reader: threading.Thread | None = None
        self._reader_started = 0.0
        self._failing = False
        self._unreadable: set[str] = set()

    def refresh(self) -> None:
        """Start a read if one is due, and wait for it only if what we have is too old to use."""
        options, now = CONF.vnuioa, time.monotonic()
        with self._lock:
            age = now - self._read_at
            if age >= options.refresh_interval and not (self._reader and self._reader.is_alive()):
                self._reader = threading.Thread(target=self._read, name="vnuioa", daemon=True)
                self._reader_started = now
                self._reader.start()
            reader, deadline = self._reader, self._reader_started + options.max_wait
        if reader and age >= _SERVE_INTERVALS * options.refresh_interval:
            reader.join(max(0, deadline - now))

    def report(self, compute_uuid: str | None) -> Report | None:
        """Return a compute node's report, unless it is missing, stale or from the future."""
        report = self._reports.get(_provider_uuid(compute_uuid)) if compute_uuid else None
        if report and abs(time.time() - report.timestamp) <= CONF.vnuioa.report_max_age:
            return report
        return None

    def _read(self) -> None:
        try:
            self._reports = self._decode(self._fetch())
        except Exception as error:
            if not self._failing:
                LOG.warning("Cannot read locality reports from placement: %s", one_line(error))
            self._failing = True
        else:
            if self._failing:
                LOG.info("Reading locality reports from placement works again")
            self._failing = False
        self._read_at = time.monotonic()

    def _fetch(self) -> Mapping[str, Any]:
        # Nova's own client has no timeout, so this one shares only its credentials.
        self._client = self._client or utils.get_ksa_adapter("placement")
        response = self._client.get(_QUERY, microversion="1.36", timeout=_READ_TIMEOUT_S)
        refused = response.status_code == HTTPStatus.BAD_REQUEST
        if refused and report_format.FORMAT_CLASS in response.text:
            return {}  # No agent has reported yet, so the class does not exist.
        response.raise_for_status()
        summaries: Mapping[str, Any] = response.json()["provider_summaries"]
        return summaries

    def _decode(self, summaries: Mapping[str, Any]) -> dict[str, Report]:
        reports, unreadable = {}, set()
        for uuid, summary in summaries.items():
            totals = {name: held["capacity"] for name, held in summary["resources"].items()}
            try:
                reports[uuid] = report_format.decode(totals)
            except BadInput as error:
                unreadable.add(uuid)
                if uuid not in self._unreadable:
                    LOG.warning("Ignoring the locality report in provider %s: %s", uuid, error)
        self._unreadable = unreadable
        return reports


_provider_uuid = functools.lru_cache(maxsize=1 << 16)(provider_uuid)


@functools.cache
def shared_cache() -> ReportCache:
    """Return this worker's cache, which the filter and the weigher share."""
    return ReportCache()


# Threads and connections do not survive the scheduler's fork into workers.
os.register_at_fork(after_in_child=shared_cache.cache_clear)
