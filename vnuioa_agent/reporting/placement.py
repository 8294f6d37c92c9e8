"""The host's report in placement. Only our own provider and resource classes are ever written."""

import logging
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any

from keystoneauth1 import adapter, exceptions

from vnuioa_agent.clock import Clock
from vnuioa_agent.model import report_format
from vnuioa_agent.model.errors import Error, Unavailable
from vnuioa_agent.model.report import Report, provider_name, provider_uuid
from vnuioa_agent.outage import Outage

LOG = logging.getLogger(__name__)

MICROVERSION = "1.36"
# Smaller changes wait for the heartbeat, so that a large cloud does not flood placement.
_LOAD_STEP = 0.05
_FREE_STEP = 0.02


class Placement:
    """The few requests that the agent makes. Each raises Unavailable on any failure."""

    def __init__(self, client: adapter.Adapter) -> None:
        self._client = client
        self._classes: set[str] = set()

    def provider_named(self, name: str) -> str | None:
        """Return the UUID of the provider with this name, if there is one."""
        found = self._request("GET", "/resource_providers", params={"name": name})
        return next((provider["uuid"] for provider in found["resource_providers"]), None)

    def write(self, compute_uuid: str, totals: Mapping[str, int]) -> None:
        """Replace the report, creating whatever placement does not have yet."""
        path = f"/resource_providers/{provider_uuid(compute_uuid)}"
        try:
            for name in sorted(totals.keys() - self._classes):
                self._request("PUT", f"/resource_classes/{name}")
                self._classes.add(name)
            provider = self._request("GET", path, absent_ok=True) or self._request(
                "POST",
                "/resource_providers",
                json={"name": provider_name(compute_uuid), "uuid": provider_uuid(compute_uuid)},
            )
            body = {
                "resource_provider_generation": provider["generation"],
                "inventories": {name: {"total": total} for name, total in totals.items()},
            }
            self._request("PUT", f"{path}/inventories", json=body)
        except Unavailable:
            self._classes.clear()  # One may have been deleted.
            raise

    def _request(self, method: str, path: str, absent_ok: bool = False, **kwargs: Any) -> Any:
        try:
            response = self._client.request(
                path, method, microversion=MICROVERSION, raise_exc=True, **kwargs
            )
            return response.json() if response.content else None
        except (exceptions.ClientException, ValueError) as error:
            if absent_ok and getattr(error, "http_status", None) == HTTPStatus.NOT_FOUND:
                return None
            raise Unavailable(f"{method} {path}: {error}") from None


class Reporter:
    """Writes a report when it has changed enough to matter, and otherwise as a heartbeat."""

    def __init__(
        self,
        placement: Placement,
        find_compute_uuid: Callable[[], str],
        clock: Clock,
        heartbeat_s: float,
    ) -> None:
        self._placement = placement
        self._find_compute_uuid = find_compute_uuid
        self._clock = clock
        self._heartbeat_s = heartbeat_s
        self._outage = Outage(LOG, "Reporting to placement", "trying again each cycle")
        self._compute_uuid: str | None = None
        self._written: Report | None = None
        self._due = 0.0

    def publish(self, report: Report) -> None:
        """Write the report if it is news. A failure is logged, and the next call tries again."""
        if self._written and self._clock.now() < self._due and not _differ(self._written, report):
            return
        self._written = None
        try:
            compute_uuid = self._compute_uuid or self._find_compute_uuid()
            self._placement.write(compute_uuid, report_format.encode(report))
        except (Error, OSError) as error:
            self._outage.failed(error)
            return
        self._outage.worked()
        if not self._compute_uuid:
            LOG.info("Reporting to placement as %s", provider_name(compute_uuid))
        self._compute_uuid, self._written = compute_uuid, report
        self._due = self._clock.now() + self._heartbeat_s


def _differ(old: Report, new: Report) -> bool:
    if (old.enforcing, old.vcpus, old.nics) != (new.enforcing, new.vcpus, new.nics):
        return True
    return old.latency != new.latency or any(
        node.cpus != old.nodes[n].cpus
        or abs(node.load - old.nodes[n].load) >= _LOAD_STEP
        or abs(node.free_mib - old.nodes[n].free_mib) > _FREE_STEP * node.memory_mib
        for n, node in new.nodes.items()
    )
