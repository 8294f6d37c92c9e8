"""What Nova and placement say of hosts and servers. Nothing here writes."""

import collections
import dataclasses
import datetime
from collections.abc import Iterable, Iterator, Mapping
from http import HTTPStatus
from typing import Any

from keystoneauth1 import adapter, exceptions

from vnuioa_agent.model import flavor, report_format
from vnuioa_agent.model.errors import BadInput, NotFound, Unavailable
from vnuioa_agent.model.report import Report, provider_uuid
from vnuioa_agent.reporting.placement import Placement

# The first that gives a server's groups and its lock together.
_MICROVERSION = "2.71"
# Neutron keeps such an aggregate for each routed segment, and gives it no metadata.
_SEGMENT = "Neutron segment id "
_COOLDOWN = datetime.timedelta(days=1)


@dataclasses.dataclass(frozen=True)
class Compute:
    """A compute node that is up and enabled. `name` is placement's, and `host` is Nova's.

    `metadata` is that of all its aggregates, and `room` has what is left of each resource class.
    `segments` are the routed network segments that it is in.
    """

    name: str
    host: str
    report: Report
    hypervisor_version: int
    metadata: frozenset[tuple[str, str]]
    room: Mapping[str, int]
    traits: frozenset[str]
    segments: frozenset[str] = frozenset()


@dataclasses.dataclass(frozen=True)
class Group:
    """A server group that keeps its members apart. `hosts` has one entry for each other member."""

    id: str
    hosts: tuple[str, ...]
    most_per_host: int


@dataclasses.dataclass(frozen=True)
class Server:
    """`obstacle` says why it must stay where it is, if so."""

    host: str
    obstacle: str | None = None
    resources: Mapping[str, int] = dataclasses.field(default_factory=dict)
    required_traits: frozenset[str] = frozenset()
    forbidden_traits: frozenset[str] = frozenset()
    groups: tuple[Group, ...] = ()


class Cloud:
    """Each call raises Unavailable on any failure. The account needs the admin role."""

    def __init__(self, placement: adapter.Adapter, nova: adapter.Adapter | None = None) -> None:
        self._placement = Placement(placement)
        self._nova = nova or adapter.Adapter(
            placement.session,
            auth=placement.auth,
            service_type="compute",
            interface=placement.interface,
            region_name=placement.region_name,
        )

    def computes(self) -> list[Compute]:
        """Return the compute nodes that are up, enabled, and have a report that can be read."""
        reports, metadata = self._placement.reports(), collections.defaultdict(set)
        segments = collections.defaultdict(set)
        for aggregate in self._get("/os-aggregates")["aggregates"]:
            for host in aggregate["hosts"]:
                metadata[host].update(aggregate["metadata"].items())
                if aggregate["name"].startswith(_SEGMENT):
                    segments[host].add(aggregate["name"])
        nodes = self._hypervisors()
        room, traits = self._room([n["id"] for n in nodes if provider_uuid(n["id"]) in reports])
        found: list[Compute] = []
        for node in nodes:
            uuid, host = node["id"], node["service"]["host"]
            if (node["state"], node["status"]) == ("up", "enabled"):
                found += (
                    Compute(
                        name=node["hypervisor_hostname"],
                        host=host,
                        report=report,
                        hypervisor_version=node["hypervisor_version"],
                        metadata=frozenset(metadata[host]),
                        room=room[uuid],
                        traits=frozenset(traits[uuid]),
                        segments=frozenset(segments[host]),
                    )
                    for report in _decoded(reports.get(provider_uuid(uuid)))
                )
        return found

    def server(self, uuid: str) -> Server:
        """Return what bears on migrating a server."""
        try:
            server = self._get(f"/servers/{uuid}")["server"]
        except NotFound:
            return Server("", "Nova no longer has it")
        host, specs = server["OS-EXT-SRV-ATTR:host"], server["flavor"].get("extra_specs", {})
        groups = [
            self._get(f"/os-server-groups/{g}")["server_group"] for g in server["server_groups"]
        ]
        if obstacle := self._obstacle(server, specs, groups):
            return Server(host, obstacle)
        resources = collections.Counter[str]()
        for held in self._placement.request("GET", f"/allocations/{uuid}")["allocations"].values():
            resources.update(held["resources"])
        traits = {k.rpartition(":")[2]: v for k, v in specs.items() if k.startswith("trait")}
        return Server(
            host=host,
            resources=resources,
            required_traits=frozenset(name for name in traits if traits[name] == "required"),
            forbidden_traits=frozenset(name for name in traits if traits[name] == "forbidden"),
            groups=tuple(
                Group(
                    group["id"],
                    tuple(self._hosts_of(set(group["members"]) - {uuid})),
                    int(group["rules"].get("max_server_per_host", 1)),
                )
                for group in groups
            ),
        )

    def _obstacle(self, server: Any, specs: Mapping[str, str], groups: list[Any]) -> str | None:
        if server["status"] != "ACTIVE" or server["OS-EXT-STS:task_state"]:
            return f"it is {server['OS-EXT-STS:task_state'] or server['status']}"
        if server["locked"]:
            return "it is locked"
        if flavor.demand_of(specs) is flavor.Demand.OFF:
            return "its flavor opts it out"
        if "accel:device_profile" in specs:
            return "Nova cannot migrate a guest that has an accelerator"
        if any("anti" not in group["policy"] and len(group["members"]) > 1 for group in groups):
            return "its server group keeps it with others"
        since = datetime.datetime.now(datetime.timezone.utc) - _COOLDOWN
        query = {"instance_uuid": server["id"], "changes-since": f"{since:%Y-%m-%dT%H:%M:%SZ}"}
        if self._get("/os-migrations", query)["migrations"]:
            return "a migration of it was tried in the last day"
        return None

    def _hosts_of(self, uuids: set[str]) -> Iterator[str]:
        for uuid in sorted(uuids):
            try:
                yield self._get(f"/servers/{uuid}")["server"]["OS-EXT-SRV-ATTR:host"]
            except NotFound:
                continue

    def _hypervisors(self) -> list[Any]:
        """Nova drops orphaned nodes from a page and then gives no link, though more may follow."""
        found: dict[str, Any] = {}
        while True:
            query = {"marker": list(found)[-1]} if found else {}
            page = self._get("/os-hypervisors/detail", query)["hypervisors"]
            if all(node["id"] in found for node in page):
                return list(found.values())
            found.update((node["id"], node) for node in page)

    def _room(
        self, uuids: Iterable[str]
    ) -> tuple[Mapping[str, collections.Counter[str]], Mapping[str, set[str]]]:
        """Return what is left in each compute node's tree of providers, and the tree's traits."""
        query = "/allocation_candidates?resources=MEMORY_MB:1"
        summaries = self._placement.request("GET", query)["provider_summaries"]
        for uuid in uuids:
            if uuid not in summaries:  # max_allocation_candidates cuts an answer short.
                one = self._placement.request("GET", f"{query}&in_tree={uuid}")
                summaries.update(one["provider_summaries"])
        room: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        traits = collections.defaultdict(set)
        for summary in summaries.values():
            root, held = summary["root_provider_uuid"], summary["resources"].items()
            room[root].update({name: each["capacity"] - each["used"] for name, each in held})
            traits[root].update(summary["traits"])
        return room, traits

    def _get(self, path: str, query: Mapping[str, str] | None = None) -> Any:
        try:
            return self._nova.get(
                path, params=query, microversion=_MICROVERSION, raise_exc=True
            ).json()
        except exceptions.HttpError as error:
            if error.http_status == HTTPStatus.NOT_FOUND:
                raise NotFound(f"Nova has no {path}") from None
            raise Unavailable(
                f"Nova refused GET {path}, which needs the admin role: {error}"
            ) from None
        except (exceptions.ClientException, ValueError) as error:
            raise Unavailable(f"GET {path} from Nova: {error}") from None


def _decoded(totals: Mapping[str, int] | None) -> list[Report]:
    try:
        return [report_format.decode(totals)] if totals else []
    except BadInput:  # `vnuioa fleet` names these.
        return []
