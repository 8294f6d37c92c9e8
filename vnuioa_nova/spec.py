"""Reading a RequestSpec."""

from typing import Any

from nova import objects
from nova.scheduler import utils

from vnuioa_agent.model import flavor, guest_keys
from vnuioa_agent.model.report import TUNNELS
from vnuioa_agent.model.scheduling.forecast import Newcomer


def field(nova_object: Any, name: str) -> Any:
    """Return a field, or None. Reading one that is not set would raise, or go to the database."""
    return getattr(nova_object, name) if nova_object is not None and name in nova_object else None


def demand_of(spec: Any) -> flavor.Demand:
    """Return how strongly a request asks for locality."""
    return flavor.demand_of(extra_specs_of(spec))


def operation_of(spec: Any) -> str:
    """Return `boot`, `rebuild`, `resize` or `move`. Nova does not say, so go by the signs."""
    if utils.request_is_rebuild(spec):
        return "rebuild"
    if not _exists(spec):
        return "boot"
    # It sets the flavor for a resize and a cold migration alike, and saves it only afterwards.
    if "flavor" in spec.obj_what_changed():
        saved = objects.RequestSpec.get_by_instance_uuid(spec.obj_context, spec.instance_uuid)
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
    workload = flavor.workload_of(extra_specs_of(spec))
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


def list_keys_of(spec: Any) -> frozenset[int]:
    """Return the keys by which an agent's `[guests]` lists may name a request's guest."""
    project_id, context, its_flavor = (
        field(spec, "project_id"),
        spec.obj_context,
        field(spec, "flavor"),
    )
    # Only the caller's token has a project's name, and an admin may be calling.
    is_owners = project_id and getattr(context, "project_id", None) == project_id
    project_name = context.project_name if is_owners else None
    names = {
        "instances": [field(spec, "instance_uuid")],
        "projects": [project_id, project_name],
        "flavors": [field(its_flavor, "flavorid"), field(its_flavor, "name")],
    }
    unknown = {
        guest_keys.UNKNOWN_PROJECT_NAME: not project_name,
        guest_keys.ALREADY_NAMED: _exists(spec),
    }
    keys = guest_keys.keys_of({kind: filter(None, each) for kind, each in names.items()})
    return keys.union(key for key, applies in unknown.items() if applies)


def soft_group(spec: Any) -> Any:
    """Return the request's server group if its policy is a soft one, or else None."""
    group = field(spec, "instance_group")
    return group if field(group, "policy") in ("soft-affinity", "soft-anti-affinity") else None


def _exists(spec: Any) -> bool:
    """The conductor names a cell for every instance that already has one."""
    destination = field(spec, "requested_destination")
    return destination is not None and "cell" in destination


def extra_specs_of(spec: Any) -> Any:
    return field(field(spec, "flavor"), "extra_specs") or {}
