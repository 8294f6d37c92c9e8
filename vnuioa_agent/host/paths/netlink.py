"""What only netlink tells: addresses, routes and the counters of SR-IOV functions."""

import contextlib
import ipaddress
import socket
from collections.abc import Iterator
from typing import Any

from vnuioa_agent.model.errors import Unavailable

# Asks for the whole route, and not for the one next hop that a hash would choose.
_RTM_F_FIB_MATCH = 0x2000


class Netlink:
    """Queries of the kernel's own tables, which send no packet. Each raises Unavailable."""

    def link_with(self, address: str) -> str | None:
        """Return the link that has this IP address."""
        with _kernel() as kernel:
            found = list(kernel.get_addr(address=_ip(address)))
            return socket.if_indextoname(found[0]["index"]) if found else None

    def links_toward(self, address: str) -> list[str]:
        """Return the links by which packets to this IP address leave, with every next hop."""
        with _kernel() as kernel:
            routes = kernel.route("get", dst=_ip(address), flags=_RTM_F_FIB_MATCH)
            hops = (hop["oif"] for route in routes for hop in route.get_attr("RTA_MULTIPATH") or ())
            indexes = filter(None, (*hops, *(route.get_attr("RTA_OIF") for route in routes)))
            return list(map(socket.if_indextoname, indexes))

    def function_packets(self, parent: str) -> dict[int, int]:
        """Return the packets of each virtual function of a NIC whose driver counts them."""
        with _kernel() as kernel:
            (link,) = kernel.link("get", ifname=parent, ext_mask=1)
            functions = link.get_attr("IFLA_VFINFO_LIST")
            packets = {}
            for function in functions.get_attrs("IFLA_VF_INFO") if functions else ():
                if counters := function.get_attr("IFLA_VF_STATS"):
                    packets[function.get_attr("IFLA_VF_MAC")["vf"]] = sum(
                        counters.get_attr(f"IFLA_VF_STATS_{way}_PACKETS") or 0
                        for way in ("RX", "TX")
                    )
            return packets


def _ip(address: str) -> str:
    try:
        return str(ipaddress.ip_address(address.strip("[]")))
    except ValueError:
        # A look-up could stall the sample for as long as the name server is down.
        raise Unavailable(f"{address} is not an IP address") from None


@contextlib.contextmanager
def _kernel() -> Iterator[Any]:
    import pyroute2  # Here, as it is large and many hosts never need it.

    try:
        with pyroute2.IPRoute() as kernel:
            yield kernel
    except (OSError, pyroute2.NetlinkError) as error:
        raise Unavailable(f"netlink: {error}") from None
