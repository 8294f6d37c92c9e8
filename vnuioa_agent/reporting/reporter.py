"""When the host's report is written, so that a large cloud does not flood placement."""

import logging
import operator
import random
from collections.abc import Callable, Mapping

from vnuioa_agent.clock import Clock
from vnuioa_agent.model import report_format
from vnuioa_agent.model.errors import Error
from vnuioa_agent.model.report import Report, provider_name
from vnuioa_agent.outage import Outage

LOG = logging.getLogger(__name__)

# Smaller changes wait for the heartbeat.
_LOAD_STEP = 0.05
_FREE_STEP = 0.02
# Each wait is cut by up to this share, so that agents that start or recover together drift apart.
_JITTER = 0.25
_FIRST_RETRY_S = 5
# Any change in these is news.
_exact = operator.attrgetter(
    "enforcing",
    "paused",
    "paused_until",
    "in_trial",
    "vcpus",
    "nics",
    "packs_cells",
    "cache_room",
    "managed",
    "scoring",
)


class Reporter:
    """Writes a report when it has changed enough to matter, and otherwise as a heartbeat."""

    def __init__(
        self,
        write: Callable[[str, Mapping[str, int]], None],
        find_compute_uuid: Callable[[], str],
        clock: Clock,
        heartbeat_s: float,
    ) -> None:
        self._write = write
        self._find_compute_uuid = find_compute_uuid
        self._clock = clock
        self._heartbeat_s = heartbeat_s
        self._outage = Outage(LOG, "Reporting to placement", "trying again")
        self._compute_uuid: str | None = None
        self._written: Report | None = None
        self._due = self._wait_s = 0.0

    @property
    def failing(self) -> bool:
        """Whether the last write failed."""
        return self._outage.ongoing

    def publish(self, report: Report, last: bool = False) -> None:
        """Write the report if it is news, or the last. After failures it waits ever longer."""
        is_news = self._written is not None and _differ(self._written, report)
        if not (last or is_news or self._clock.now() >= self._due):
            return
        try:
            compute_uuid = self._compute_uuid or self._find_compute_uuid()
            self._write(compute_uuid, report_format.encode(report))
        except (Error, OSError) as error:
            wait_s = 2 * self._wait_s if self._outage.ongoing else _FIRST_RETRY_S
            self._written, self._wait_s = None, min(wait_s, self._heartbeat_s)
            self._outage.failed(error)
        else:
            self._outage.worked()
            if not self._compute_uuid:
                LOG.info("Reporting to placement as %s", provider_name(compute_uuid))
            self._compute_uuid, self._written = compute_uuid, report
            self._wait_s = self._heartbeat_s
        self._due = self._clock.now() + self._wait_s * (1 - _JITTER * random.random())


def _differ(old: Report, new: Report) -> bool:
    if _exact(old) != _exact(new):
        return True
    return old.latency != new.latency or any(
        node.cpus != old.nodes[n].cpus
        or abs(node.load - old.nodes[n].load) >= _LOAD_STEP
        or abs(node.free_mib - old.nodes[n].free_mib) > _FREE_STEP * node.memory_mib
        for n, node in new.nodes.items()
    )
