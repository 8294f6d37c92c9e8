"""A report as the inventory totals of one resource provider.

docs/reference/report.md has the table.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.model.fixable import Fixable
from vnuioa_agent.model.guest_keys import Managed
from vnuioa_agent.model.report import GuestSummary, Report, ReportedNic, Scoring
from vnuioa_agent.model.snapshot import NodeState

FORMAT = 1
PREFIX = "CUSTOM_VNUIOA_"
# Every report has this class, so one query for it finds them all.
FORMAT_CLASS = PREFIX + "FORMAT"
QUERY = f"/allocation_candidates?resources={FORMAT_CLASS}:1"
MAX_NODES = 32
MAX_NICS = 8

# Unix time outgrows an inventory total in 2038. Counting from 2025 lasts until 2093.
_EPOCH = 1_735_689_600
_MAX_TOTAL = 2**31 - 1
_PER_MILLE = 1000
# A total has room for three latencies of three decimal digits each.
_PACKED, _BASE = 3, 1000


def is_ours(resource_class: str) -> bool:
    """Return whether a resource class is one that this or a later release writes."""
    return resource_class.startswith(PREFIX)


def encode(report: Report) -> dict[str, int]:
    """Return the total for each resource class. A total is its value plus 1, as 0 is not allowed.

    A host with more nodes than the format holds loses first those that have no CPU and no NIC.
    """
    nic_nodes = {nic.node for nic in report.nics}
    by_use = sorted(report.nodes, key=lambda n: (n not in nic_nodes, not report.nodes[n].cpus, n))
    kept = sorted(by_use[:MAX_NODES])
    values: dict[str, float | None] = {
        "FORMAT": FORMAT,
        "TIME": report.timestamp - _EPOCH,
        "ENFORCING": report.enforcing,
        "VCPUS": report.vcpus,
        "PACKS_CELLS": report.packs_cells,
        "CACHE_ROOM": report.cache_room,
        "TRIAL": report.in_trial or None,
        "PAUSED": report.paused or None,
        "PAUSED_UNTIL": report.paused_until and report.paused_until - _EPOCH,
    }
    for name, mean in dataclasses.asdict(report.guests).items():
        values[name.upper()] = None if mean is None else mean * _PER_MILLE
    for name, value, usual in zip(Scoring._fields, report.scoring, Scoring(), strict=True):
        values[name.upper()] = None if value == usual else value * _PER_MILLE
    if report.version:
        values["VERSION"] = int("".join(part.zfill(3) for part in report.version.split(".")))
    if fixable := report.fixable:
        values["GUEST_CPUS"] = fixable.all_cpus * _PER_MILLE
        values["FIXABLE_GUESTS"] = fixable.guests or None
        values["FIXABLE_CPUS"] = fixable.cpus * _PER_MILLE or None
    for name, keys in ("INCLUDE", report.managed.include), ("EXCLUDE", report.managed.exclude):
        values.update((f"{name}{slot}", key) for slot, key in enumerate(keys))
    for slot, n in enumerate(kept):
        node = report.nodes[n]
        values[f"N{slot}_ID"] = n
        values[f"N{slot}_CPUS"] = node.cpus
        if node.siblings:
            values[f"N{slot}_SIBLINGS"] = node.siblings
            values["SIBLING_WORTH"] = node.sibling_worth * _PER_MILLE
        values[f"N{slot}_LOAD"] = node.load * _PER_MILLE
        values[f"N{slot}_MEMORY_MIB"] = node.memory_mib
        values[f"N{slot}_FREE_MIB"] = node.free_mib
        values[f"N{slot}_VGPU"] = n in report.vgpu_nodes or None
        row = [min(max(round(report.latency[n][j]), 1), _BASE - 1) for j in kept]
        for group in range(math.ceil(len(row) / _PACKED)):
            packed = row[group * _PACKED :][:_PACKED]
            values[f"N{slot}_LATENCY{group}"] = sum(v * _BASE**k for k, v in enumerate(packed))
    for slot, nic in enumerate([nic for nic in report.nics if nic.node in kept][:MAX_NICS]):
        values[f"NIC{slot}_NODE"] = nic.node
        values[f"NIC{slot}_PHYSNET"] = nic.physnet_key
    return {
        PREFIX + name: min(max(round(value), 0) + 1, _MAX_TOTAL)
        for name, value in values.items()
        if value is not None
    }


def totals_in(summary: Mapping[str, Any]) -> dict[str, int]:
    """Return the totals in one of the provider summaries that `QUERY` gives."""
    return {name: held["capacity"] for name, held in summary["resources"].items()}


def decode(totals: Mapping[str, int]) -> Report:
    """Read a report, or raise BadInput. Classes that this release does not know are ignored."""
    values = {name.removeprefix(PREFIX): total - 1 for name, total in totals.items()}
    if min(values.values(), default=0) < 0:  # As when someone has reserved some of a class.
        raise BadInput(f"it has no {PREFIX}{min(values, key=values.__getitem__)} left")
    try:
        if values["FORMAT"] != FORMAT:
            raise BadInput(f"it has format {values['FORMAT']}, and this release reads {FORMAT}")
        report = _decode(values)
    except KeyError as missing:
        raise BadInput(f"it lacks {PREFIX}{missing.args[0]}") from None
    if not all(latency for row in report.latency.values() for latency in row.values()):
        raise BadInput("it has a latency of 0")
    if max(report.scoring) > 1 or not report.scoring.fill_limit:
        raise BadInput("it has a weight or a limit that no option allows")
    if not any(node.memory_mib for node in report.nodes.values()):
        raise BadInput("it has no node with memory")
    if not all(nic.node in report.nodes for nic in report.nics):
        raise BadInput("it has a NIC on a node that it does not describe")
    return report


def _decode(values: Mapping[str, int]) -> Report:
    ids = [values["N0_ID"]]
    while len(ids) < MAX_NODES and f"N{len(ids)}_ID" in values:
        ids.append(values[f"N{len(ids)}_ID"])
    if len(set(ids)) < len(ids):
        raise BadInput("it describes a node twice")
    means = (field.name for field in dataclasses.fields(GuestSummary))
    return Report(
        timestamp=values["TIME"] + _EPOCH,
        enforcing=bool(values["ENFORCING"]),
        nodes={n: _node(values, slot) for slot, n in enumerate(ids)},
        latency={
            i: {
                j: values[f"N{slot}_LATENCY{k // _PACKED}"] // _BASE ** (k % _PACKED) % _BASE
                for k, j in enumerate(ids)
            }
            for slot, i in enumerate(ids)
        },
        nics=tuple(
            ReportedNic(values[f"NIC{slot}_NODE"], values.get(f"NIC{slot}_PHYSNET"))
            for slot in range(MAX_NICS)
            if f"NIC{slot}_NODE" in values
        ),
        vcpus=values.get("VCPUS"),
        packs_cells=bool(values["PACKS_CELLS"]) if "PACKS_CELLS" in values else None,
        vgpu_nodes=tuple(n for slot, n in enumerate(ids) if values.get(f"N{slot}_VGPU")),
        cache_room=values.get("CACHE_ROOM"),
        managed=Managed(_keys(values, "INCLUDE"), _keys(values, "EXCLUDE")),
        scoring=Scoring(**_shares(values, Scoring._fields)),
        version=_version(values["VERSION"]) if "VERSION" in values else None,
        in_trial=bool(values.get("TRIAL")),
        fixable=_fixable(values) if "GUEST_CPUS" in values else None,
        paused=bool(values.get("PAUSED")),
        paused_until=values["PAUSED_UNTIL"] + _EPOCH if "PAUSED_UNTIL" in values else None,
        guests=GuestSummary(**_shares(values, means)),
    )


def _shares(values: Mapping[str, int], names: Iterable[str]) -> dict[str, float]:
    return {name: values[name.upper()] / _PER_MILLE for name in names if name.upper() in values}


def _version(number: int) -> str:
    return f"{number // 1000_000}.{number // 1000 % 1000}.{number % 1000}"


def _keys(values: Mapping[str, int], name: str) -> tuple[int, ...]:
    names = (f"{name}{slot}" for slot in itertools.count())
    return tuple(values[name] for name in itertools.takewhile(values.__contains__, names))


def _node(values: Mapping[str, int], slot: int) -> NodeState:
    cpus, siblings = values[f"N{slot}_CPUS"], values.get(f"N{slot}_SIBLINGS", 0)
    worth = values["SIBLING_WORTH"] / _PER_MILLE if siblings else 1
    if siblings and not (siblings < cpus and 0 < worth <= 1):
        raise BadInput("it has a node with no cores, or siblings of no possible worth")
    return NodeState(
        cpus=cpus,
        load=values[f"N{slot}_LOAD"] / _PER_MILLE,
        memory_mib=values[f"N{slot}_MEMORY_MIB"],
        free_mib=values[f"N{slot}_FREE_MIB"],
        siblings=siblings,
        sibling_worth=worth,
    )


def _fixable(values: Mapping[str, int]) -> Fixable:
    cpus, all_cpus = (values.get(name, 0) / _PER_MILLE for name in ("FIXABLE_CPUS", "GUEST_CPUS"))
    return Fixable(values.get("FIXABLE_GUESTS", 0), cpus, all_cpus)
