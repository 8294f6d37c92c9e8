"""Open vSwitch's bridges, ports and interfaces, from one read of its database."""

import dataclasses
import json
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vnuioa_agent.model.errors import Unavailable

SOCKET = "run/openvswitch/db.sock"
_TIMEOUT_S = 2
_COLUMNS = {
    "Open_vSwitch": ["external_ids", "other_config"],
    "Bridge": ["name", "ports"],
    "Port": ["_uuid", "interfaces", "other_config", "bond_mode", "bond_active_slave"],
    "Interface": [
        *("_uuid", "name", "type", "options", "external_ids"),
        *("link_state", "mac_in_use", "statistics", "status", "ofport"),
    ],
}


@dataclasses.dataclass(frozen=True)
class Interface:
    """`port_config` is where Neutron's agent notes a guest port's network type and physnet."""

    name: str
    bridge: str
    type: str
    options: Mapping[str, str]
    port_config: Mapping[str, str]
    is_guest_port: bool
    in_bond: bool
    active: bool
    packets: int
    status: Mapping[str, str] = dataclasses.field(default_factory=dict)
    ofport: int | None = None


@dataclasses.dataclass(frozen=True)
class Switch:
    """A host with no Open vSwitch has an empty one.

    Under OVN, `networks` has those of each port number on the integration bridge.
    """

    interfaces: Mapping[str, Interface] = dataclasses.field(default_factory=dict)
    external_ids: Mapping[str, str] = dataclasses.field(default_factory=dict)
    other_config: Mapping[str, str] = dataclasses.field(default_factory=dict)
    networks: Mapping[int, frozenset[int]] = dataclasses.field(default_factory=dict)

    @property
    def integration_bridge(self) -> str:
        """The bridge that guests are plugged into."""
        return self.external_ids.get("ovn-bridge", "br-int")

    @property
    def has_ovn(self) -> bool:
        """Whether ovn-controller runs the integration bridge."""
        return "ovn-remote" in self.external_ids

    def networks_of(self, interface: Interface) -> frozenset[int]:
        """Return the OVN networks that a port is on. A trunk is on several."""
        if interface.bridge != self.integration_bridge or interface.ofport is None:
            return frozenset()
        return self.networks.get(interface.ofport, frozenset())


def read_switch(root: Path) -> Switch:
    """Read the database, or raise Unavailable if it is there and does not answer.

    One `select` costs far less than a replica, which is sent every port's statistics all the time.
    """
    if not (root / SOCKET).exists():
        return Switch()
    selects = [
        {"op": "select", "table": table, "where": [], "columns": columns}
        for table, columns in _COLUMNS.items()
    ]
    try:
        results = _call(root / SOCKET, "transact", ["Open_vSwitch", *selects])
        return _switch(*(result["rows"] for result in results))
    except (OSError, LookupError, TypeError) as error:
        raise Unavailable(f"Open vSwitch's database at {root / SOCKET}: {error!r}") from None


def _call(path: Path, method: str, params: list[Any]) -> Any:
    """Make one JSON-RPC call (RFC 7047). Nothing frames a reply but its own last brace."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_TIMEOUT_S)
        connection.connect(str(path))
        connection.sendall(json.dumps({"method": method, "params": params, "id": 0}).encode())
        reply = b""
        while chunk := connection.recv(1 << 20):
            reply += chunk
            if reply.endswith(b"}"):
                try:
                    return json.loads(reply)["result"]
                except ValueError:
                    continue
    raise ConnectionResetError("the reply was cut short")


def _switch(settings: Any, bridges: Any, ports: Any, interfaces: Any) -> Switch:
    port_by_id = {row["_uuid"][1]: row for row in ports}
    row_by_id = {row["_uuid"][1]: row for row in interfaces}
    found = {}
    for bridge in bridges:
        for port in (port_by_id[uuid] for _, uuid in _set(bridge["ports"])):
            members = _set(port["interfaces"])
            balanced = _set(port["bond_mode"]) not in ([], ["active-backup"])
            chosen = [] if balanced else _set(port["bond_active_slave"])
            for row in (row_by_id[uuid] for _, uuid in members):
                counters = _map(row["statistics"])
                standby = len(members) > 1 and chosen and chosen != _set(row["mac_in_use"])
                found[row["name"]] = Interface(
                    name=row["name"],
                    bridge=bridge["name"],
                    type=row["type"],
                    options=_map(row["options"]),
                    port_config=_map(port["other_config"]),
                    is_guest_port="iface-id" in _map(row["external_ids"]),
                    in_bond=len(members) > 1,
                    active=not standby and _set(row["link_state"]) != ["down"],
                    packets=counters.get("rx_packets", 0) + counters.get("tx_packets", 0),
                    status=_map(row["status"]) if "status" in row else {},
                    ofport=next(iter(_set(row.get("ofport"))), None),
                )
    if not settings:
        return Switch(found)
    return Switch(found, _map(settings[0]["external_ids"]), _map(settings[0]["other_config"]))


def _set(value: Any) -> list[Any]:
    """A set of one is sent as the bare element."""
    return value[1] if isinstance(value, list) and value[0] == "set" else [value]


def _map(value: Any) -> dict[str, Any]:
    return dict(value[1])
