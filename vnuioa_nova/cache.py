"""Every host's report, read from placement and kept by each scheduler worker."""

import logging
import os
import random
import threading
import time
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, NamedTuple

from nova import utils

from vnuioa_agent.model import report_format
from vnuioa_agent.model.errors import BadInput, Unavailable, one_line
from vnuioa_agent.model.report_query import read_summaries
from vnuioa_agent.model.scheduling.candidate import Candidate, CandidateFactory
from vnuioa_nova.conf import CONF

LOG = logging.getLogger(__name__)

# A worker keeps placement busy for at most this share of the time, however large the cloud.
_BUSY_SHARE = 0.1
# With no requests, or in a very large cloud, it still reads this often within a report's lifetime.
_READS_PER_LIFETIME = 3
# Under eventlet nothing else runs until the reader yields, which it does after so many reports.
_REPORTS_PER_TURN = 100
_WRONG_ANSWER = "the answer is not placement's; check the endpoint, and any proxy"


class _NoReports(Exception):
    """No agent has reported yet, so the resource class does not exist."""


class Reports(NamedTuple):
    """The reports last read, by provider. `failing` says that a later read has failed."""

    candidates: Mapping[str, Candidate]
    failing: bool = False


class ReportCache:
    """A thread keeps the reports fresh. Only a worker's first requests wait for it."""

    def __init__(self) -> None:
        self._client: Any = None
        self._factory = CandidateFactory()
        self.reading = Reports({})
        self._fingerprints: dict[str, int] = {}
        self._unreadable: set[str] = set()
        self._lock = threading.Lock()
        self._reader: threading.Thread | None = None
        self._wait_until = 0.0
        self._has_read, self._wanted, self._closed = (threading.Event() for _ in range(3))

    def current(self) -> Reports:
        """Return the reports."""
        with self._lock:
            # With no interval each reader reads once, for the request that started it.
            if not (self._reader and self._reader.is_alive()):
                self._has_read.clear()
                self._wait_until = time.monotonic() + CONF.vnuioa.max_wait
                self._reader = threading.Thread(target=self._run, name="vnuioa", daemon=True)
                self._reader.start()
            reader, wait_s = self._reader, self._wait_until - time.monotonic()
        self._wanted.set()
        if wait_s > 0 and self._has_read.wait(wait_s) and not CONF.vnuioa.refresh_interval:
            reader.join()
        return self.reading

    def refresh(self) -> None:
        """Read all the reports now."""
        failed_before = self.reading.failing
        try:
            self.take(self._fetch())
        except Exception as error:
            self.reading = self.reading._replace(failing=True)
            if not failed_before:
                LOG.warning("Cannot read locality reports from placement: %s", one_line(error))
        else:
            if failed_before:
                LOG.info("Reading locality reports from placement works again")

    def close(self) -> None:
        """End the thread."""
        self._closed.set()
        self._wanted.set()

    def _run(self) -> None:
        while not self._closed.is_set():
            began = time.monotonic()
            self._wanted.clear()
            self.refresh()
            self._has_read.set()
            options = CONF.vnuioa
            if not options.refresh_interval:
                return
            longest_s = options.report_max_age / _READS_PER_LIFETIME
            spared_s = 0 if self.reading.failing else (time.monotonic() - began) / _BUSY_SHARE
            # Workers that started together drift apart.
            rest_s = max(options.refresh_interval, min(spared_s, longest_s)) * random.uniform(
                0.8, 1
            )
            self._closed.wait(rest_s)
            self._wanted.wait(max(0, longest_s - rest_s))

    def _fetch(self) -> Mapping[str, Any]:
        # Nova's own client has no timeout, so this one shares only its credentials.
        timeout_s = CONF.vnuioa.read_timeout
        if self._client is None:
            self._client = utils.get_ksa_adapter("placement")
            self._client.session.timeout = timeout_s  # For the requests to Keystone too.
        try:
            return read_summaries(self._get)
        except _NoReports:
            return {}
        except (KeyError, TypeError, ValueError):
            raise Unavailable(_WRONG_ANSWER) from None

    def _get(self, path: str) -> Any:
        response = self._client.get(path, microversion="1.36", raise_exc=False)
        refused = response.status_code == HTTPStatus.BAD_REQUEST
        if refused and report_format.FORMAT_CLASS in response.text:
            raise _NoReports
        response.raise_for_status()
        return response.json()

    def take(self, summaries: Mapping[str, Any]) -> None:
        """Keep the reports in placement's provider summaries. Only changed ones are decoded."""
        known, candidates, fingerprints, unreadable = self.reading.candidates, {}, {}, {}
        for number, (uuid, summary) in enumerate(summaries.items()):
            if not number % _REPORTS_PER_TURN:
                time.sleep(0)
            totals = _totals_in(summary)
            fingerprints[uuid] = hash(tuple(totals.items()))
            if uuid in known and fingerprints[uuid] == self._fingerprints.get(uuid):
                candidates[uuid] = known[uuid]
                continue
            try:
                candidates[uuid] = self._factory.of(report_format.decode(totals))
            except BadInput as error:
                unreadable[uuid] = error
        if new := sorted(unreadable.keys() - self._unreadable):
            LOG.warning(
                "Ignoring %d more of the locality reports, such as that in provider %s: %s",
                *(len(new), new[0], unreadable[new[0]]),
            )
        self._fingerprints, self._unreadable = fingerprints, set(unreadable)
        self.reading = Reports(candidates)


def _totals_in(summary: Any) -> dict[str, int]:
    try:
        totals = report_format.totals_in(summary)
    except (AttributeError, KeyError, TypeError):
        raise Unavailable(_WRONG_ANSWER) from None
    if set(map(type, totals.values())) - {int}:
        raise Unavailable(_WRONG_ANSWER)
    return totals


_shared = ReportCache()


def shared_cache() -> ReportCache:
    """Return this worker's cache, which the filter and the weigher share."""
    return _shared


def start_afresh() -> None:
    """Give this process an empty cache."""
    global _shared
    _shared.close()
    _shared = ReportCache()


# Threads and connections do not survive the scheduler's fork into workers.
os.register_at_fork(after_in_child=start_afresh)
