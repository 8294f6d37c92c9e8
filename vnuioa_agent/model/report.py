"""A host's summary for the scheduler."""

import dataclasses
import statistics
import uuid
import zlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from vnuioa_agent.model.affinity import Locality
from vnuioa_agent.model.fixable import Fixable
from vnuioa_agent.model.guest_keys import Managed
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import NodeState
from vnuioa_agent.model.topology import Latency

# Stands for all tunnel networks among the physnets. Neutron's mappings allow no colon in a name.
TUNNELS = ":tunnels"


def provider_name(compute_uuid: str) -> str:
    """Return the name of the resource provider that holds a compute node's report."""
    return f"vnuioa:{compute_uuid}"


def provider_uuid(compute_uuid: str) -> str:
    """Return that provider's UUID, which both halves can work out with no look-up."""
    return str(uuid.uuid5(uuid.UUID(compute_uuid), "vnuioa"))


def compute_uuid_of(name: str, provider: str) -> str | None:
    """Return the compute node that a provider reports on, or None if it is not one of ours."""
    compute_uuid = name.removeprefix("vnuioa:")
    try:
        derived = provider_name(str(uuid.UUID(compute_uuid))), provider_uuid(compute_uuid)
    except ValueError:
        return None
    return compute_uuid if derived == (name, provider) else None


def physnet_key(physnet: str) -> int:
    """Return the number that stands for a physnet in placement, which holds no text."""
    return zlib.crc32(physnet.encode()) % 2**30


@dataclasses.dataclass(frozen=True)
class ReportedNic:
    """A NIC. Its latency to each node is the row of its own node."""

    node: int
    physnet_key: int | None = None


@dataclasses.dataclass(frozen=True)
class GuestSummary:
    """The means over a host's guests, and the worst score. None where there is nothing to tell."""

    a_m: float | None = None
    a_n: float | None = None
    a_b: float | None = None
    worst_score: float | None = None

    @classmethod
    def of(cls, guests: Iterable[Locality]) -> "GuestSummary":
        """Summarise the guests' figures."""
        guests = list(guests)
        return cls(
            a_m=_mean(guest.a_m for guest in guests),
            a_n=_mean(guest.a_n for guest in guests),
            a_b=_mean(guest.a_b for guest in guests),
            worst_score=min((guest.score for guest in guests), default=None),
        )


class Scoring(NamedTuple):
    """The options of a host that a forecast for it needs. A report leaves out these values."""

    alpha: float = 0.7
    beta: float = 1.0
    fill_limit: float = 0.75
    keep_free: float = 0.05

    @classmethod
    def of(cls, settings: Settings) -> "Scoring":
        """Take them from an agent's settings."""
        return cls._make(getattr(settings, name) for name in cls._fields)


@dataclasses.dataclass(frozen=True)
class Report:
    """`vcpus` counts as Nova's `vcpus_used` does, and is None while libvirt does not answer.

    `packs_cells` is nova-compute's `packing_host_numa_cells_allocation_strategy`, if known.
    `cache_room` is the most vCPUs that a new guest could have within one cache, if known.
    """

    timestamp: int
    enforcing: bool
    nodes: Mapping[int, NodeState]
    latency: Latency
    nics: tuple[ReportedNic, ...]
    vcpus: int | None
    guests: GuestSummary = GuestSummary()
    paused: bool = False
    paused_until: int | None = None
    in_trial: bool = False
    fixable: Fixable | None = None
    packs_cells: bool | None = None
    vgpu_nodes: tuple[int, ...] = ()
    cache_room: int | None = None
    managed: Managed = dataclasses.field(default_factory=Managed)
    scoring: Scoring = dataclasses.field(default_factory=Scoring)
    version: str | None = None


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None
