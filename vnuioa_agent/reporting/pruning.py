"""Taking what is ours out of placement."""

import dataclasses
from collections.abc import Iterator
from http import HTTPStatus

from vnuioa_agent.model import report_format
from vnuioa_agent.model.report import compute_uuid_of
from vnuioa_agent.reporting.placement import FOR_HORIZON, Placement, Rejected


@dataclasses.dataclass(frozen=True)
class Pruned:
    """A provider or a resource class that is to go. `kept_because` says why it may not."""

    kind: str
    name: str
    kept_because: str | None


def prune(placement: Placement, everything: bool, dry_run: bool) -> Iterator[Pruned]:
    """Delete the providers of compute nodes that are gone or, with `everything`, all of ours.

    A provider is ours only if both its name and its UUID derive from one compute node's UUID.
    """
    providers = placement.providers()
    existing = {provider["uuid"] for provider in providers}
    parents = {provider["parent_provider_uuid"] for provider in providers}

    def delete(path: str) -> str | None:
        try:
            if not dry_run:
                placement.request("DELETE", path)
        except Rejected as error:
            if error.status == HTTPStatus.CONFLICT:
                return "it is in use"
            if error.status != HTTPStatus.NOT_FOUND:
                raise
        return None

    for provider in sorted(providers, key=lambda provider: provider["name"]):
        name, uuid = provider["name"], provider["uuid"]
        compute_uuid = compute_uuid_of(name, uuid)
        if compute_uuid is None or (compute_uuid in existing and not everything):
            continue
        path = f"/resource_providers/{uuid}"
        inventories = placement.request("GET", f"{path}/inventories")["inventories"]
        classes = [
            name
            for name, inventory in inventories.items()
            if not (name in FOR_HORIZON and FOR_HORIZON[name].items() <= inventory.items())
        ]
        if uuid in parents or not all(map(report_format.is_ours, classes)):
            yield Pruned("provider", name, "it has a child or inventory that is not ours")
        else:
            yield Pruned("provider", name, delete(path))
    if everything:
        for name in sorted(filter(report_format.is_ours, placement.resource_classes())):
            yield Pruned("resource class", name, delete(f"/resource_classes/{name}"))
