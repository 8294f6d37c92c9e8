"""A snapshot as JSON: written by `vnuioa snapshot`, read by `vnuioa plan`."""

import collections
import dataclasses
import json
from collections.abc import Collection
from typing import Any, NoReturn, TypeVar

from vnuioa_agent.model.affinity import shares
from vnuioa_agent.model.backports import StrEnum
from vnuioa_agent.model.errors import BadInput, one_line
from vnuioa_agent.model.flavor import CacheUse, Workload
from vnuioa_agent.model.snapshot import CacheState, Instance, Kind, NodeState, Snapshot

FORMAT = 1
MAX_BYTES = 16 << 20
MAX_NODES = 64
MAX_INSTANCES = 10_000
_MAX_CACHES = 1024
_MAX_NUMBER = 1e12

_T = TypeVar("_T")
_E = TypeVar("_E", bound=StrEnum)


def as_json(snapshot: Snapshot) -> dict[str, Any]:
    """Return the document that `vnuioa snapshot` prints."""
    return {"format": FORMAT, **dataclasses.asdict(snapshot)}


def loads(data: bytes) -> Snapshot:
    """Read a snapshot, or raise BadInput with the field at fault. Unknown fields are ignored."""
    if len(data) > MAX_BYTES:
        raise BadInput(f"larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        document = _Field(json.loads(data), "")
    except RecursionError:
        raise BadInput("nested too deeply to be a snapshot") from None
    except ValueError as error:
        raise BadInput(f"not JSON ({error}); save one with 'vnuioa snapshot -f json'") from None

    if document["format"].whole() != FORMAT:
        document["format"].refuse(f"{FORMAT}, the only format that this release reads")
    nodes = {n: _node(field) for n, field in document["nodes"].by_node().items()}
    if not 1 <= len(nodes) <= MAX_NODES:
        raise BadInput(f"nodes has {len(nodes)} entries, and must have 1 to {MAX_NODES}")
    listed = document["instances"].items()
    if len(listed) > MAX_INSTANCES:
        raise BadInput(f"instances has {len(listed)} entries, over the limit of {MAX_INSTANCES}")
    by_cpu = document.get("caches", {}).by_node()
    if len(by_cpu) > _MAX_CACHES:
        raise BadInput(f"caches has {len(by_cpu)} entries, over the limit of {_MAX_CACHES}")
    caches = {cpu: _cache(field, nodes) for cpu, field in by_cpu.items()}
    cache_balancing = document.get("cache_balancing", False).of(bool, "true or false")
    instances = tuple(_instance(field, nodes, cache_balancing) for field in listed)
    for uuid, count in collections.Counter(i.uuid for i in instances).items():
        if count > 1:
            raise BadInput(f"instances has the uuid {one_line(uuid, 40)} {count} times")
    rows = document["latency"]
    return Snapshot(
        nodes=nodes,
        latency={i: {j: rows[str(i)][str(j)].positive() for j in nodes} for i in nodes},
        instances=instances,
        nodes_trustworthy=document.get("nodes_trustworthy", True).of(bool, "true or false"),
        latency_source=document.get("latency_source", "firmware").of(str, "text"),
        numa_balancing=document.get("numa_balancing", False).of(bool, "true or false"),
        cache_mib=document.get("cache_mib", {}).amounts(nodes),
        shortfall_mib=document.get("shortfall_mib", {}).amounts(nodes),
        caches=caches,
        cache_balancing=cache_balancing,
    )


def _cache(field: "_Field", nodes: Collection[int]) -> CacheState:
    if field["cores"].whole() < 1:
        field["cores"].refuse("at least 1")
    busy = field.get("busy", 0).number()
    return CacheState(field["node"].node(nodes), field["cores"].whole(), busy)


def _node(field: "_Field") -> NodeState:
    siblings, worth = field.get("siblings", 0), field.get("sibling_worth", 1)
    if siblings.whole() >= max(1, field["cpus"].whole()):
        siblings.refuse("fewer than its cpus")
    if worth.positive() > 1:
        worth.refuse("at most 1")
    return NodeState(
        cpus=field["cpus"].whole(),
        load=field["load"].number(),
        memory_mib=field["memory_mib"].number(),
        free_mib=field["free_mib"].number(),
        siblings=siblings.whole(),
        sibling_worth=worth.number(),
    )


def _instance(field: "_Field", nodes: Collection[int], cache_balancing: bool) -> Instance:
    def texts(source: _Field) -> dict[str, str]:
        return {key: source[key].of(str, "text") for key in source.of(dict, "an object")}

    run_share = shares(field["run_share"].amounts(nodes))
    if not run_share:
        field["run_share"].refuse("above 0 on some node")
    if field["vcpus"].whole() < 1:
        field["vcpus"].refuse("at least 1")
    return Instance(
        uuid=field["uuid"].of(str, "text"),
        kind=field["kind"].member(Kind),
        vcpus=field["vcpus"].whole(),
        cpu_demand=field["cpu_demand"].number(),
        memory_mib=field["memory_mib"].number(),
        io_per_s=field["io_per_s"].number(),
        run_share=run_share,
        resident_mib=field["resident_mib"].amounts(nodes),
        device_share=shares(field["device_share"].amounts(nodes)),
        confined_to=tuple(sorted({n.node(nodes) for n in field.get("confined_to", []).items()})),
        name=field.get("name", "").of(str, "text"),
        display_name=field.get("display_name", "").of(str, "text"),
        workload=field.get("workload", "auto").member(Workload),
        access_share=shares(field.get("access_share", {}).amounts(nodes)),
        cpi=None if field.get("cpi", None).value is None else field["cpi"].number(),
        cpu_wait=None if field.get("cpu_wait", None).value is None else field["cpu_wait"].number(),
        sources=texts(field.get("sources", {})),
        untraced=texts(field.get("untraced", {})),
        realtime=field.get("realtime", False).of(bool, "true or false"),
        bound_vcpus=field.get("bound_vcpus", {}).amounts(nodes),
        io_threads=field.get("io_threads", 0).whole(),
        demoted_mib=field.get("demoted_mib", 0).number(),
        merged_mib=field.get("merged_mib", 0).number(),
        required=field.get("required", False).of(bool, "true or false"),
        paused=field.get("paused", False).of(bool, "true or false"),
        cache_use=field.get("cache_use", "auto").member(CacheUse),
        cache_share=shares(field.get("cache_share", {}).amounts(None)),
        cache_balanced=field.get("cache_balanced", cache_balancing).of(bool, "true or false"),
        barred_caches=tuple(cpu.whole() for cpu in field.get("barred_caches", []).items()),
    )


@dataclasses.dataclass(frozen=True)
class _Field:
    """A JSON value that knows its path, so that an error can name it."""

    value: object
    path: str

    def refuse(self, wanted: str) -> NoReturn:
        found = one_line(json.dumps(self.value), 40)
        raise BadInput(f"{self.path or 'the snapshot'} must be {wanted}, not {found}")

    def of(self, kind: type[_T], wanted: str) -> _T:
        return self.value if isinstance(self.value, kind) else self.refuse(wanted)

    def get(self, name: str, default: object) -> "_Field":
        value = self.of(dict, "an object").get(name, default)
        return _Field(value, f"{self.path}.{one_line(name, 40)}".lstrip("."))

    def __getitem__(self, name: str) -> "_Field":
        field = self.get(name, None)
        if field.value is None:
            raise BadInput(f"{field.path} is missing")
        return field

    def items(self) -> list["_Field"]:
        return [_Field(v, f"{self.path}[{i}]") for i, v in enumerate(self.of(list, "a list"))]

    def by_node(self, nodes: Collection[int] | None = None) -> dict[int, "_Field"]:
        fields = {}
        for key in self.of(dict, "an object keyed by id"):
            canonical = key.isdecimal() and len(key) < 6 and key == str(int(key))
            node = _Field(int(key) if canonical else key, f"a key of {self.path}").node(nodes)
            fields[node] = self[key]
        return dict(sorted(fields.items()))

    def amounts(self, nodes: Collection[int] | None) -> dict[int, float]:
        return {n: amount.number() for n, amount in self.by_node(nodes).items()}

    def node(self, nodes: Collection[int] | None) -> int:
        if nodes is not None and self.whole() not in nodes:
            self.refuse("one of the snapshot's nodes")
        return self.whole()

    def number(self) -> float:
        value = self.value
        if isinstance(value, bool) or not isinstance(value, int | float):
            self.refuse("a number")
        # NaN fails this comparison too.
        return value if 0 <= value <= _MAX_NUMBER else self.refuse(f"from 0 to {_MAX_NUMBER:g}")

    def positive(self) -> float:
        return self.number() or self.refuse("above 0")

    def whole(self) -> int:
        return int(self.number()) if self.number() % 1 == 0 else self.refuse("a whole number")

    def member(self, members: type[_E]) -> _E:
        found = next((member for member in members if member == self.value), None)
        return found or self.refuse(f"one of {', '.join(members)}")
