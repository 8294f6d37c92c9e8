"""The limits that a domain's own XML puts on its CPU time."""

import dataclasses
import math
from collections.abc import Sequence
from xml.etree import ElementTree

from vnuioa_agent.host.domain import Domain
from vnuioa_agent.model.idlist import parse_ids

_DEFAULT_PERIOD_US = 100_000


@dataclasses.dataclass(frozen=True)
class CpuLimits:
    """`cpus` is empty if any will do. Quotas are in CPUs: for each vCPU, and for the domain."""

    cpus: frozenset[int] = frozenset()
    vcpu_quota: float = math.inf
    global_quota: float = math.inf


def limits_of(xml: str, domain: Domain, node_cpus: Sequence[range]) -> CpuLimits:
    """Read the limits. Nova pins the vCPUs of a guest that it binds, so a binding implies pins."""
    root = ElementTree.fromstring(xml)

    def quota(prefix: str) -> float:
        quota_us = int(root.findtext(f"cputune/{prefix}quota") or 0)
        period_us = int(root.findtext(f"cputune/{prefix}period") or 0) or _DEFAULT_PERIOD_US
        return quota_us / period_us if quota_us > 0 else math.inf

    pins = root.iterfind("cputune/vcpupin[@cpuset]")
    pinned = {cpu for pin in pins for cpu in parse_ids(pin.attrib["cpuset"])}
    bound = {cpu for n, cpus in enumerate(node_cpus) if n in domain.bound_to for cpu in cpus}
    present = frozenset(cpu for cpus in node_cpus for cpu in cpus)
    return CpuLimits(
        present & (pinned or bound or domain.cpuset or set()), quota(""), quota("global_")
    )
