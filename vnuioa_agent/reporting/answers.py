"""What placement answers to each of our requests, to tell it from a proxy or a wrong endpoint."""

import re
import uuid
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, TypeAlias

_Check: TypeAlias = Callable[[Any], bool]


def typed(kind: type) -> _Check:
    return lambda value: type(value) is kind


def _fields(**checks: _Check) -> _Check:
    return lambda value: (
        isinstance(value, dict) and all(k in value and ok(value[k]) for k, ok in checks.items())
    )


def _list_of(check: _Check) -> _Check:
    return lambda value: isinstance(value, list) and all(map(check, value))


def _map_of(check: _Check) -> _Check:
    return lambda value: isinstance(value, dict) and all(map(check, value.values()))


def _is_uuid(value: Any) -> bool:
    try:
        return isinstance(value, str) and bool(uuid.UUID(value))
    except ValueError:
        return False


_PROVIDER = _fields(
    uuid=_is_uuid,
    name=typed(str),
    generation=typed(int),
    parent_provider_uuid=lambda value: value is None or _is_uuid(value),
)
_SUMMARY = _fields(resources=_map_of(_fields(capacity=typed(int))))
# Only the fields that we read.
_BODIES = {
    "GET /resource_providers": _fields(resource_providers=_list_of(_PROVIDER)),
    "POST /resource_providers": _PROVIDER,
    "GET /resource_providers/[^/]+": _PROVIDER,
    "GET /resource_providers/[^/]+/inventories": _fields(inventories=typed(dict)),
    "PUT /resource_providers/[^/]+/(aggregates|inventories)": _fields(
        resource_provider_generation=typed(int)
    ),
    "GET /resource_classes": _fields(resource_classes=_list_of(_fields(name=typed(str)))),
    "GET /allocation_candidates": _fields(provider_summaries=_map_of(_SUMMARY)),
}
# These answers have no body, so only the status shows that placement acted.
_STATUSES = {
    "DELETE .+": (HTTPStatus.NO_CONTENT,),
    "PUT /resource_classes/[^/]+": (HTTPStatus.CREATED, HTTPStatus.NO_CONTENT),
}


def is_placements(method: str, path: str, status: int, body: Any) -> bool:
    """Return whether placement could have given this answer to a request that succeeded."""
    request = f"{method} {path.partition('?')[0]}"
    return all(
        status in statuses for line, statuses in _STATUSES.items() if re.fullmatch(line, request)
    ) and all(check(body) for line, check in _BODIES.items() if re.fullmatch(line, request))
