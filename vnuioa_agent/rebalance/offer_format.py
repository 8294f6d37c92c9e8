"""What a host tells of itself for a plan of migrations between hosts, and its form in RPC."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vnuioa_agent.model.scheduling.nova_claim import GuestCell, HostCell, Pages

# The kind of every mediated device. A port's kind has its physnet, and any other's its PCI ids.
VGPU = "vgpu"


class Needs(NamedTuple):
    """What a guest needs of a host. `devices` has the kind of each that it is passed."""

    vcpus: int
    memory_mib: int
    io_intensive: bool
    physnets: tuple[str, ...] = ()
    cells: tuple[GuestCell, ...] = ()
    emulator_cpus: int = 0
    devices: tuple[str, ...] = ()


class Misplaced(NamedTuple):
    """A guest that sits badly, and why its own host cannot help.

    `not_live` says why it can be migrated only cold, if so.
    """

    uuid: str
    name: str
    score: float
    cpu_demand: float
    cause: str
    needs: Needs
    not_live: str | None = None


class HostOffer(NamedTuple):
    """`devices` counts the free ones of each kind, by node. `ratios` are as in a claim's rules."""

    misplaced: Sequence[Misplaced]
    cells: Sequence[HostCell]
    devices: Mapping[str, Mapping[int, int]]
    ratios: tuple[float, float]
    cpu_flags: frozenset[str]

    def as_json(self) -> dict[str, Any]:
        """Return the document of the RPC method `offer`."""
        document = {
            **self._asdict(),
            "misplaced": [
                {**guest._asdict(), "needs": guest.needs._asdict()} for guest in self.misplaced
            ],
            "cells": [cell._asdict() for cell in self.cells],
        }
        return dict(json.loads(json.dumps(document, default=sorted)))

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "HostOffer":
        """Read that document. Fields that a later release adds are ignored."""
        return cls(
            misplaced=list(map(_misplaced, document["misplaced"])),
            cells=list(map(_host_cell, document["cells"])),
            devices={
                kind: {int(n): count for n, count in free.items()}
                for kind, free in document["devices"].items()
            },
            ratios=(document["ratios"][0], document["ratios"][1]),
            cpu_flags=frozenset(document["cpu_flags"]),
        )


def _misplaced(guest: Mapping[str, Any]) -> Misplaced:
    needs = guest["needs"]
    return Misplaced(
        **{name: guest[name] for name in Misplaced._fields if name != "needs"},
        needs=Needs(
            vcpus=needs["vcpus"],
            memory_mib=needs["memory_mib"],
            io_intensive=needs["io_intensive"],
            physnets=tuple(needs["physnets"]),
            cells=tuple(GuestCell._make(cell[: len(GuestCell._fields)]) for cell in needs["cells"]),
            emulator_cpus=needs["emulator_cpus"],
            devices=tuple(needs["devices"]),
        ),
    )


def _host_cell(cell: Mapping[str, Any]) -> HostCell:
    return HostCell(
        id=cell["id"],
        cpuset=frozenset(cell["cpuset"]),
        pcpuset=frozenset(cell["pcpuset"]),
        pinned_cpus=frozenset(cell["pinned_cpus"]),
        siblings=list(map(frozenset, cell["siblings"])),
        cpu_usage=cell["cpu_usage"],
        memory=cell["memory"],
        memory_usage=cell["memory_usage"],
        mempages=list(map(Pages._make, cell["mempages"])),
    )
