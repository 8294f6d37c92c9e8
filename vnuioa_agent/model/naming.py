"""Finding a guest by any of its names."""

import uuid
from collections.abc import Iterable
from typing import Protocol

from vnuioa_agent.model.errors import BadInput, NotFound, one_line


class Named(Protocol):
    """A domain, an instance or an entry in the journal."""

    @property
    def uuid(self) -> str:
        """Nova's and libvirt's UUID."""

    @property
    def name(self) -> str:
        """The domain's name."""

    @property
    def display_name(self) -> str:
        """The name that Nova shows."""


def uuid_named(wanted: str, guests: Iterable[Named], among: str = "running guest") -> str:
    """Return the UUID of the one guest with this UUID, domain name or Nova name.

    A Nova name counts last, as a tenant can name a guest after someone else's UUID.
    """
    guests, wanted = list(guests), wanted.strip()
    try:
        found = {guest.uuid for guest in guests if guest.uuid == str(uuid.UUID(wanted))}
    except ValueError:
        found = {guest.uuid for guest in guests if guest.name.casefold() == wanted.casefold()}
    if wanted and not found:
        found = {g.uuid for g in guests if wanted in (g.display_name, one_line(g.display_name))}
    if not found:
        name = repr(one_line(wanted, 80))
        raise NotFound(f"no {among} has the UUID or name {name}; 'vnuioa status' lists the guests")
    if len(found) > 1:
        some = ", ".join(sorted(found)[:3])
        raise BadInput(f"{len(found)} guests have that name, so give a UUID, such as {some}")
    return found.pop()
