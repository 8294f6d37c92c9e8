"""Where a path ends."""

import dataclasses
from collections.abc import Iterable


@dataclasses.dataclass(frozen=True)
class Device:
    """A physical NIC or storage controller. `node` is None where the firmware does not tell.

    `via` names the bridges, bonds and VLANs by which one route reaches it.
    """

    name: str
    node: int | None
    via: tuple[str, ...] = dataclasses.field(default=(), compare=False)


@dataclasses.dataclass(frozen=True)
class Route:
    """The devices that a port or a disk can use, standby ones included, or why none is known."""

    devices: tuple[Device, ...] = ()
    problem: str = ""

    @classmethod
    def join(cls, routes: Iterable["Route"], problem: str) -> "Route":
        """Merge routes. If none has a device, keep the first one's problem or else this one."""
        routes = list(routes)
        devices = tuple(dict.fromkeys(device for route in routes for device in route.devices))
        return cls(devices) if devices else next((r for r in routes if r.problem), cls((), problem))
