"""What a scheduling request would get on a host. Nova's objects go no further than this."""

import collections
from typing import Any

from nova.virt import hardware

from vnuioa_agent.model import flavor
from vnuioa_agent.model.forecast import Forecast, Newcomer, forecast_floating, forecast_pinned
from vnuioa_nova import conf
from vnuioa_nova.cache import shared_cache


def demand_of(spec: Any) -> flavor.Demand:
    """Return how strongly a RequestSpec asks for locality."""
    return flavor.demand_of(_extra_specs(spec))


class Request:
    """One RequestSpec, ready to be tried against many HostStates."""

    def __init__(self, spec: Any) -> None:
        self._spec = spec
        self._settings = conf.settings()
        self._demand_per_vcpu = conf.CONF.vnuioa.demand_per_vcpu
        self._pci_requests = list(getattr(_field(spec, "pci_requests"), "requests", ()))
        port_physnets = {
            device["physical_network"]
            for request in self._pci_requests
            for device in request.spec or ()
            if device.get("physical_network")
        }
        workload = flavor.workload_of(_extra_specs(spec))
        networks = _field(spec, "network_metadata")
        self._guest = Newcomer(
            vcpus=spec.vcpus,
            cpu_demand=spec.vcpus * self._demand_per_vcpu,
            memory_mib=spec.memory_mb,
            io_intensive=workload is flavor.Workload.IO
            or (workload is flavor.Workload.AUTO and bool(port_physnets)),
            physnets=frozenset(port_physnets.union(_field(networks, "physnets") or ())),
        )
        self._cache = shared_cache()
        self._cache.refresh()

    def forecast(self, host: Any) -> Forecast | None:
        """Return what the guest would get on a host, or None if we cannot tell."""
        report = self._cache.report(host.uuid)
        if report is None:
            return None
        if _field(self._spec, "numa_topology"):
            cells = self._claimed_cells(host)
            return forecast_pinned(report, self._guest, cells, self._settings) if cells else None
        unreported = 0 if report.vcpus is None else max(0, host.vcpus_used - report.vcpus)
        return forecast_floating(
            report, self._guest, unreported * self._demand_per_vcpu, self._settings
        )

    def _claimed_cells(self, host: Any) -> dict[int, int]:
        """Return the vCPUs on each node, as the compute host's claim will choose them."""
        candidates = host.allocation_candidates
        fitted = host.numa_topology and hardware.numa_fit_instance_to_host(
            host.numa_topology,
            self._spec.numa_topology.obj_clone(),  # The call changes this argument.
            provider_mapping=candidates[0].get("mappings") if candidates else None,
            limits=host.limits.get("numa_topology"),
            pci_requests=self._pci_requests,
            pci_stats=host.pci_stats,
        )
        vcpus: dict[int, int] = collections.Counter()
        for cell in fitted.cells if fitted else ():
            vcpus[cell.id] += len(cell.total_cpus)
        return vcpus


def soft_group(spec: Any) -> Any:
    """Return the request's server group if its policy is a soft one, or else None."""
    group = _field(spec, "instance_group")
    return group if group and group.policy in ("soft-affinity", "soft-anti-affinity") else None


def _extra_specs(spec: Any) -> Any:
    return _field(_field(spec, "flavor"), "extra_specs") or {}


def _field(nova_object: Any, name: str) -> Any:
    """Reading a field that is not set would raise, or go to the database."""
    return getattr(nova_object, name) if nova_object is not None and name in nova_object else None
