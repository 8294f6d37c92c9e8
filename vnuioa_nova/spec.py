"""Reading a RequestSpec."""

from typing import Any

from nova import objects
from nova.scheduler import utils

from vnuioa_agent.model import flavor
from vnuioa_agent.model.forecast import Newcomer
from vnuioa_agent.model.report import TUNNELS


def field(nova_object: Any, name: str) -> Any:
    """Return a field, or None. Reading one that is not set would raise, or go to the database."""
    return getattr(nova_object, name) if nova_object is not None and name in nova_object else None


def demand_of(spec: Any) -> flavor.Demand:
    """Return how strongly a request asks for locality."""
    return flavor.demand_of(_extra_specs(spec))


def operation_of(spec: Any) -> str:
    """Return `boot`, `rebuild`, `resize` or `move`. Nova does not say, so go by the signs."""
    if utils.request_is_rebuild(spec):
        return "rebuild"
    # The conductor names a cell for every instance that already has one.
    destination = field(spec, "requested_destination")
    if destination is None or "cell" not in destination:
        return "boot"
    # It sets the flavor for a resize and a cold migration alike, and saves it only afterwards.
    if "flavor" in spec.obj_what_changed():
        saved = objects.RequestSpec.get_by_instance_uuid(spec._context, spec.instance_uuid)
        if saved.flavor.flavorid != spec.flavor.flavorid:
            return "resize"
    return "move"


def pci_requests_of(spec: Any) -> list[Any]:
    """Return the request's PCI requests: its SR-IOV ports, and its flavor's aliases."""
    return list(field(field(spec, "pci_requests"), "requests") or ())


def port_physnets(pci_request: Any) -> set[str]:
    """Return the physnet of a PCI request that is for a port."""
    named = (device.get("physical_network") for device in field(pci_request, "spec") or ())
    return set(filter(None, named))


def newcomer_of(spec: Any, demand_per_vcpu: float) -> Newcomer:
    """Return the guest that a request is for."""
    ports = set[str]().union(*map(port_physnets, pci_requests_of(spec)))
    workload = flavor.workload_of(_extra_specs(spec))
    networks = field(spec, "network_metadata")
    tunnels = [TUNNELS] if field(networks, "tunneled") else []
    return Newcomer(
        vcpus=spec.vcpus,
        cpu_demand=spec.vcpus * demand_per_vcpu,
        memory_mib=spec.memory_mb,
        io_intensive=workload is flavor.Workload.IO
        or (workload is flavor.Workload.AUTO and bool(ports)),
        physnets=frozenset(ports.union(field(networks, "physnets") or (), tunnels)),
    )


def soft_group(spec: Any) -> Any:
    """Return the request's server group if its policy is a soft one, or else None."""
    group = field(spec, "instance_group")
    return group if field(group, "policy") in ("soft-affinity", "soft-anti-affinity") else None


def _extra_specs(spec: Any) -> Any:
    return field(field(spec, "flavor"), "extra_specs") or {}
