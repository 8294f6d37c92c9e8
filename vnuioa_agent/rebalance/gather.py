"""Gathering what a plan needs from Nova, placement and the agents."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from vnuioa_agent.model.errors import Error, one_line
from vnuioa_agent.rebalance.cloud import Compute
from vnuioa_agent.rebalance.offer_format import HostOffer
from vnuioa_agent.rebalance.planner import Host, Limits

# Calls one RPC method on some hosts, and returns each one's document or an Error.
Ask: TypeAlias = Callable[[Sequence[str], str, Mapping[str, object]], Mapping[str, Any]]

_MAX_AGE_S = 180


def gather(
    computes: Sequence[Compute], ask: Ask, limits: Limits
) -> tuple[list[Host], dict[str, str]]:
    """Return the hosts that guests may leave or go to, and why each of the others is left out."""
    causes = {compute.host: _why_not(compute) for compute in computes}
    asked = [compute for compute in computes if not causes[compute.host]]
    names = [compute.name for compute in asked]
    answers = ask(names, "offer", {"minutes": limits.minutes}) if names else {}
    hosts = []
    for compute in asked:
        if isinstance(answer := answers[compute.name], Error):
            causes[compute.host] = one_line(answer)
        else:
            hosts.append(Host(compute, HostOffer.from_json(answer)))
    return hosts, {host: cause for host, cause in causes.items() if cause}


def _why_not(compute: Compute) -> str | None:
    report = compute.report
    if abs(time.time() - report.timestamp) > _MAX_AGE_S:
        return "its report is stale"
    if report.in_trial:
        return "it is in a trial, which migrations would bias"
    return "it is paused" if report.paused else None
