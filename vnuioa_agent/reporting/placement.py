"""Our requests to placement. Only our own providers and resource classes are ever written."""

import contextlib
import functools
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from keystoneauth1 import adapter, exceptions

from vnuioa_agent.model import report_format
from vnuioa_agent.model.errors import Unavailable
from vnuioa_agent.model.report import provider_name, provider_uuid
from vnuioa_agent.model.report_query import aggregate_of, read_summaries
from vnuioa_agent.reporting.answers import is_placements

MICROVERSION = "1.36"
# Enough to find that the provider, the classes and the generation are all wanting, and then write.
_WRITE_ATTEMPTS = 4
# Several releases of Horizon list no provider if one lacks these. Nothing can be allocated from
# them, since the least that may be asked for is more than there is.
FOR_HORIZON = {name: {"total": 1, "min_unit": 2} for name in ("MEMORY_MB", "DISK_GB")}


class Rejected(Unavailable):
    """Placement answered with an error."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Placement:
    """Each call raises Unavailable on any failure. keystoneauth renews an expired token itself."""

    def __init__(self, client: adapter.Adapter) -> None:
        self._client = client
        self._generations: dict[str, int] = {}

    def provider_named(self, name: str) -> str | None:
        """Return the UUID of the provider with this name, if there is one."""
        found = self.request("GET", "/resource_providers", params={"name": name})
        return next((provider["uuid"] for provider in found["resource_providers"]), None)

    def providers(self) -> list[Mapping[str, Any]]:
        """Return every provider, ours or not."""
        return list(self.request("GET", "/resource_providers")["resource_providers"])

    def reports(self) -> dict[str, dict[str, int]]:
        """Return the totals of every report, by provider."""
        try:
            summaries = read_summaries(functools.partial(self.request, "GET"))
        except Rejected as error:
            if error.status == HTTPStatus.BAD_REQUEST and report_format.FORMAT_CLASS in str(error):
                return {}  # No agent has reported yet, so the class does not exist.
            raise
        return {uuid: report_format.totals_in(summary) for uuid, summary in summaries.items()}

    def write(self, compute_uuid: str, totals: Mapping[str, int]) -> None:
        """Replace a report. That is one request, unless placement lacks something or moved on."""
        inventories = {name: {"total": total} for name, total in totals.items()} | FOR_HORIZON
        path = f"/resource_providers/{provider_uuid(compute_uuid)}/inventories"
        for attempts_left in reversed(range(_WRITE_ATTEMPTS)):
            try:
                generation = self._generations.pop(compute_uuid, None)
                if generation is None:
                    generation = self._join_aggregate(self._provider(compute_uuid))
                body = {"resource_provider_generation": generation, "inventories": inventories}
                written = self.request("PUT", path, json=body)
            except Rejected as error:
                mendable = (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
                if error.status not in mendable or not attempts_left:
                    raise
                if error.status == HTTPStatus.BAD_REQUEST:
                    for name in sorted(totals.keys() - self.resource_classes()):
                        self.request("PUT", f"/resource_classes/{name}")
            else:
                self._generations[compute_uuid] = written["resource_provider_generation"]
                return

    def resource_classes(self) -> set[str]:
        """Return the name of every resource class."""
        listed = self.request("GET", "/resource_classes")["resource_classes"]
        return {entry["name"] for entry in listed}

    def request(self, method: str, path: str, **kwargs: Any) -> Any:
        """Return the JSON of an answer, once it is seen to have the fields that we read."""
        try:
            response = self._client.request(
                path, method, microversion=MICROVERSION, raise_exc=True, **kwargs
            )
        except exceptions.HttpError as error:
            raise Rejected(f"{method} {path}: {error}", error.http_status) from None
        except (exceptions.ClientException, ValueError) as error:
            if isinstance(error, exceptions.CatalogException):
                self._client.invalidate()  # The catalog comes with the token, which lasts an hour.
            raise Unavailable(f"{method} {path}: {error}") from None
        except (AttributeError, LookupError, TypeError) as error:
            # keystoneauth takes the form of tokens, catalogs and error documents on trust.
            raise Unavailable(
                f"{method} {path}: an answer from Keystone or placement is malformed ({error!r}); "
                "check their endpoints, and any proxy"
            ) from None
        with contextlib.suppress(ValueError, RecursionError):
            body = response.json() if response.content else None
            if is_placements(method, path, response.status_code, body):
                return body
        server = urlsplit(response.url).netloc.rpartition("@")[2]
        raise Unavailable(
            f"{method} {path}: the answer from {server} is not placement's "
            f"(HTTP {response.status_code}); check the endpoint, and any proxy"
        )

    def _join_aggregate(self, provider: Mapping[str, Any]) -> int:
        """Let readers page through the reports, and return the provider's generation after that."""
        uuid, generation = provider["uuid"], int(provider["generation"])
        body = {"resource_provider_generation": generation, "aggregates": [aggregate_of(uuid)]}
        try:
            joined = self.request("PUT", f"/resource_providers/{uuid}/aggregates", json=body)
        except Rejected as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            return generation  # The report is still found, at the cost of a request of its own.
        return int(joined["resource_provider_generation"])

    def _provider(self, compute_uuid: str) -> Any:
        uuid = provider_uuid(compute_uuid)
        try:
            return self.request("GET", f"/resource_providers/{uuid}")
        except Rejected as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
        identity = {"name": provider_name(compute_uuid), "uuid": uuid}
        return self.request("POST", "/resource_providers", json=identity)
