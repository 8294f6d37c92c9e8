"""Finding the UUID of this host's compute node, which Nova owns and we only read."""

import uuid
from collections.abc import Callable, Iterable
from pathlib import Path

from vnuioa_agent.model.errors import BadInput, Unavailable
from vnuioa_agent.reporting.placement import Placement


def find_compute_uuid(
    configured: str | None,
    id_files: Iterable[Path],
    host_names: Callable[[], Iterable[str]],
    placement: Placement,
) -> str:
    """Take the option, else Nova's `compute_id` file, else the provider named after the host."""
    if configured:
        return str(uuid.UUID(configured))
    for path in id_files:
        if path.exists():
            try:
                return str(uuid.UUID(path.read_text(encoding="utf-8-sig").strip()))
            except ValueError:
                raise BadInput(f"{path} does not hold a UUID") from None
    names = list(dict.fromkeys(host_names()))
    for name in names:
        if found := placement.provider_named(name):
            return found
    raise Unavailable(
        f"there is no compute_id file, and no provider named {' or '.join(names)}; "
        "start nova-compute, or set [nova] compute_uuid"
    )
