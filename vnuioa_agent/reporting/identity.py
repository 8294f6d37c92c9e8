"""Finding the UUID of this host's compute node, which Nova owns and we only read."""

import socket
import uuid
from collections.abc import Callable

from vnuioa_agent.host.protected import NovaFacts
from vnuioa_agent.model.errors import BadInput, Unavailable
from vnuioa_agent.reporting.placement import Placement


def find_compute_uuid(
    configured: str | None,
    read_nova: Callable[[], NovaFacts],
    host: str,
    placement: Placement,
) -> str:
    """Take the option, else Nova's `compute_id` file, else the provider named after the host."""
    if configured:
        return str(uuid.UUID(configured))
    nova = read_nova()
    if nova.compute_id:
        path, content = nova.compute_id
        try:
            return str(uuid.UUID(content.decode("utf-8-sig").strip()))
        except ValueError:
            raise BadInput(f"{path} does not hold a UUID") from None
    names = list(dict.fromkeys(filter(None, (nova.host, host, socket.getfqdn()))))
    for name in names:
        if found := placement.provider_named(name):
            return found
    raise Unavailable(
        f"there is no compute_id file, and no provider named {' or '.join(names)}; "
        "start nova-compute, or set [nova] compute_uuid"
    )
