"""The OVN networks of a bridge's ports, from one OpenFlow 1.3 request that changes nothing.

Open vSwitch's database does not say which network a port is on. But for each guest's port, trunk
subport and provider patch port, a flow in table 0 puts that network's number in `metadata`. A host
need not have ovs-ofctl, and the OpenFlow libraries bring a whole controller with them.
"""

import collections
import socket
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from vnuioa_agent.model.errors import Unavailable

_TIMEOUT_S = 2
_VERSION = 4
_HELLO, _ERROR, _REQUEST, _REPLY = 0, 1, 18, 19
_HEADER = struct.Struct("!BBHI")
_TYPE_AND_LENGTH = struct.Struct("!HH")
_ANY = 0xFFFFFFFF
# The flows (1) of table 0, whatever their port, group and cookie, with an empty match.
_TABLE_0 = struct.pack("!H6xB3xII20xHH4x", 1, 0, _ANY, _ANY, 1, 4)
_MORE_FOLLOW = 1
_MATCH_AT = 48
_APPLY_ACTIONS, _SET_FIELD = 4, 25
_IN_PORT, _METADATA = bytes.fromhex("80000004"), bytes.fromhex("80000408")


def read_networks(path: Path) -> dict[int, frozenset[int]]:
    """Return the networks of each OpenFlow port number, or raise Unavailable."""
    networks = collections.defaultdict(set)
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_TIMEOUT_S)
            connection.connect(str(path))
            connection.sendall(_message(_HELLO, b"") + _message(_REQUEST, _TABLE_0))
            with connection.makefile("rb") as stream:
                for flow in _flows(stream):
                    for port, network in _loads(flow):
                        networks[port].add(network)
    except (OSError, ValueError, struct.error) as error:
        raise Unavailable(f"OVN's flows at {path}: {error}") from None
    return {port: frozenset(each) for port, each in networks.items()}


def _message(kind: int, body: bytes) -> bytes:
    return _HEADER.pack(_VERSION, kind, _HEADER.size + len(body), 0) + body


def _flows(stream: BinaryIO) -> Iterator[bytes]:
    more = True
    while more:
        _, kind, length, _ = _HEADER.unpack(_read(stream, _HEADER.size))
        body = _read(stream, length - _HEADER.size)
        if kind == _ERROR:
            raise ValueError("the bridge refused the request; its protocols must have OpenFlow13")
        if kind == _REPLY:
            more = struct.unpack_from("!2xH", body)[0] & _MORE_FOLLOW
            yield from _records(body[8:], length_at=0)


def _read(stream: BinaryIO, size: int) -> bytes:
    if size < 0 or len(data := stream.read(size)) < size:
        raise ValueError("the reply was cut short")
    return data


def _records(data: bytes, length_at: int = 2) -> Iterator[bytes]:
    """Split a list in which each record gives its own length."""
    start = 0
    while start < len(data):
        (length,) = struct.unpack_from("!H", data, start + length_at)
        if not _TYPE_AND_LENGTH.size <= length <= len(data) - start:
            raise ValueError("the reply is malformed")
        yield data[start : start + length]
        start += length


def _loads(flow: bytes) -> Iterator[tuple[int, int]]:
    """Yield the port that a flow matches, with each value that it sets `metadata` to."""
    _, match_length = _TYPE_AND_LENGTH.unpack_from(flow, _MATCH_AT)
    at, end = _MATCH_AT + _TYPE_AND_LENGTH.size, _MATCH_AT + match_length
    while at < end and not flow.startswith(_IN_PORT, at):
        at += 4 + struct.unpack_from("!3xB", flow, at)[0]
    if at >= end:
        return
    (port,) = struct.unpack_from("!4xI", flow, at)
    for instruction in _records(flow[end + -end % 8 :]):
        if _TYPE_AND_LENGTH.unpack_from(instruction)[0] == _APPLY_ACTIONS:
            for action in _records(instruction[8:]):
                kind, _ = _TYPE_AND_LENGTH.unpack_from(action)
                if kind == _SET_FIELD and action.startswith(_METADATA, 4):
                    yield port, struct.unpack_from("!8xQ", action)[0]
