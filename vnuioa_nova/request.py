"""What a scheduling request would get on each host."""

import dataclasses
import functools
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any

from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.flavor import CacheUse, Workload, cache_use_of, workload_of
from vnuioa_agent.model.guest_keys import NO_EXTRA_SPECS
from vnuioa_agent.model.report import provider_uuid
from vnuioa_agent.model.scheduling.candidate import Candidate, Shape
from vnuioa_agent.model.scheduling.forecast import Forecast, Forecaster, Shortfall, forecaster
from vnuioa_agent.model.scheduling.nova_claim import vcpus_by_node
from vnuioa_nova.cell_fit import CellFit
from vnuioa_nova.conf import CONF
from vnuioa_nova.spec import extra_specs_of, list_keys_of, newcomer_of

_NO_REPORT, _STALE = Forecast(None, Shortfall.NO_REPORT), Forecast(None, Shortfall.STALE)
# The service version of Nova 32, which is the first to write a guest's extra specs in its domain.
_WRITES_EXTRA_SPECS = 70
_VGPU = re.compile(r"resources[^:]*:VGPU")
_provider_uuid = functools.lru_cache(maxsize=1 << 16)(provider_uuid)


def forecasts(
    spec: Any, hosts: Iterable[Any], candidates: Mapping[str, Candidate]
) -> list[Forecast]:
    """Return what a RequestSpec would get on each HostState."""
    guest = newcomer_of(spec, CONF.vnuioa.demand_per_vcpu)
    claim, wants_vgpu, follows_devices = CellFit(spec), _wants_vgpu(spec), _follows_devices(spec)
    wants_a_cache = cache_use_of(extra_specs_of(spec)) is CacheUse.ONE
    keys = list_keys_of(spec)
    keys_without_specs = keys | {NO_EXTRA_SPECS}
    now, max_age_s = time.time(), CONF.vnuioa.report_max_age

    @functools.cache
    def on(shape: Shape, device_nodes: Nodes) -> Forecaster:
        does_io = guest.io_intensive or (follows_devices and bool(device_nodes))
        there = dataclasses.replace(guest, io_intensive=does_io, device_nodes=device_nodes)
        return forecaster(shape, there)

    def pinned(host: Any, candidate: Candidate, vgpu: Nodes) -> Forecast:
        any_node_holds_it = min(candidate.free_mib) >= guest.memory_mib
        cells_do_not_matter = any_node_holds_it and not claim.has_devices
        if cells_do_not_matter and (anywhere := on(candidate.shape, vgpu).on_any_cells):
            return anywhere
        cells, devices = claim.on(host, candidate.packs)
        free_share = 1.0 if any_node_holds_it else candidate.free_share(cells)
        return on(candidate.shape, devices + vgpu).pinned(vcpus_by_node(cells), free_share)

    def floating(host: Any, candidate: Candidate, vgpu: Nodes) -> Forecast:
        devices = claim.device_nodes(host, ()) + vgpu if claim.has_devices else vgpu
        unreported = 0 if candidate.vcpus is None else max(0, host.vcpus_used - candidate.vcpus)
        there = on(candidate.shape, devices)
        if getattr(host, "service", {}).get("version", _WRITES_EXTRA_SPECS) >= _WRITES_EXTRA_SPECS:
            managed = candidate.managed.covers(keys)
        else:  # The agent cannot tell at boot that this flavor does I/O.
            is_known = bool(devices) or not guest.io_intensive
            managed = is_known and candidate.managed.covers(keys_without_specs)
        found = there.floating(candidate, unreported, managed)
        return there.within_one_cache(candidate, found) if wants_a_cache else found

    results, forecast = [], pinned if claim.cells else floating
    for host in hosts:
        candidate = candidates.get(_provider_uuid(host.uuid)) if host.uuid else None
        if candidate is None:
            results.append(_NO_REPORT)
        elif abs(now - candidate.timestamp) > max_age_s:
            results.append(_STALE)
        elif wants_vgpu and candidate.vgpu_nodes:
            # Placement chooses the GPU, and does not say which node it is on.
            each = (forecast(host, candidate, (n,)) for n in candidate.vgpu_nodes)
            results.append(min(each, key=lambda found: (not found.shortfall, found.weight or 0)))
        else:
            results.append(forecast(host, candidate, ()))
    return results


def _wants_vgpu(spec: Any) -> bool:
    return any(_VGPU.fullmatch(key) and value != "0" for key, value in extra_specs_of(spec).items())


def _follows_devices(spec: Any) -> bool:
    return workload_of(extra_specs_of(spec)) is not Workload.CPU
