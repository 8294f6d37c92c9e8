"""A guest's record as the journal stores it: JSON whose keys stay when a field is renamed."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.record import HomeClaim, Lease, Move, Record, RollbackWindow, State

Reader = Callable[[Any], Any]


class _Part(NamedTuple):
    """`keys` gives each stored key the field that it fills, and what reads its value."""

    kind: type
    keys: Mapping[str, tuple[str, "Reader | _Part"]]


def _number(value: Any) -> float:
    if not math.isfinite(value):
        raise ValueError(f"{value} is not a finite number")
    return float(value)


def _optional(value: Any) -> float | None:
    return None if value is None else _number(value)


def _ids(values: Any) -> tuple[int, ...]:
    return tuple(map(int, values))


def _moment(value: Any) -> Any:
    """Read when something happened, or a list of such times. 0 means never."""
    return tuple(map(_number, value)) if isinstance(value, list) else _number(value)


def _deadline(value: Any) -> float | None:
    return _optional(value)


def _table(read: Reader) -> Reader:
    return lambda table: None if table is None else {k: read(v) for k, v in dict(table).items()}


_LEASE = _Part(
    Lease,
    {
        "nodes": ("nodes", _ids),
        "threads": ("threads", int),
        "trigger": ("trigger", Trigger),
        "since": ("since", _moment),
        "until": ("until", _deadline),
        "gain": ("gain", _number),
        "caches": ("caches", _ids),
    },
)
# Whether a move must be unpaced is not stored, as the next agent finds that out again.
_MOVE = _Part(
    Move,
    {
        "cpu_nodes": ("cpu_nodes", _ids),
        "memory_nodes": ("memory_nodes", _ids),
        "trigger": ("trigger", Trigger),
        "reason": ("reason", str),
        "queued_at": ("queued_at", _moment),
        "turn": ("turn", int),
        "trade": ("trade", bool),
        "paper": ("paper", _table(_optional)),
        "worth": ("urgency", _optional),
    },
)
_CLAIM = _Part(
    HomeClaim,
    {
        "nodes": ("nodes", _ids),
        "until": ("until", _deadline),
        "cpus": ("cpus", _number),
        "memory_mib": ("memory_mib", _number),
    },
)
_WINDOW = _Part(
    RollbackWindow,
    {
        "old_home": ("old_home", _ids),
        "wait_before": ("wait_before", _table(_number)),
        "until": ("until", _deadline),
    },
)
_RECORD = _Part(
    Record,
    {
        "uuid": ("uuid", str),
        "name": ("name", str),
        "state": ("state", State),
        "reason": ("reason", str),
        "lease": ("lease", _LEASE),
        "move": ("move", _MOVE),
        "claim": ("claim", _CLAIM),
        "trial": ("window", _WINDOW),
        "moved_at": ("moved_at", _moment),
        "failed_at": ("failed_at", _moment),
        "lease_failed_at": ("gave_way_at", _moment),
        "merged_mib": ("merged_mib", lambda pairs: tuple((int(n), _number(m)) for n, m in pairs)),
    },
)
# Earlier releases also stored these, for rules that are gone. Their `gathered_at` are moves too.
_RETIRED = {"partners", "gathers", "times_worse", "wanted", "times_wanted", "lease_failures"}


def dumps(record: Record, shift_s: float = 0) -> str:
    """Return a record's JSON, with each of its times later by `shift_s`."""
    return json.dumps(_written(_RECORD, record, shift_s))


def loads(text: str) -> Record:
    """Read a record, or raise ValueError. A key that an earlier release lacked may be absent."""
    try:
        document = json.loads(text)
        document["moved_at"] = sorted(
            document.get("moved_at", []) + document.pop("gathered_at", [])
        )
        record: Record = _read(_RECORD, document)
    except (TypeError, LookupError, AttributeError, OverflowError) as error:
        raise ValueError(f"a record is not valid: {error!r}") from None
    return record


def last_event(record: Record) -> float:
    """Return the latest time at which the record says that something happened."""
    return max(_moments(_RECORD, record))


def _read(part: _Part, document: Any) -> Any:
    fields = {}
    for key in document.keys() - _RETIRED:
        (field, read), value = part.keys[key], document[key]
        fields[field] = (value and _read(read, value)) if isinstance(read, _Part) else read(value)
    return part.kind(**fields)


def _written(part: _Part, source: object, shift_s: float) -> dict[str, Any]:
    document = {}
    for key, (field, read) in part.keys.items():
        value = getattr(source, field)
        if value and isinstance(read, _Part):
            value = _written(read, value, shift_s)
        elif value and read in (_moment, _deadline):
            value = [t + shift_s for t in value] if isinstance(value, tuple) else value + shift_s
        document[key] = value
    return document


def _moments(part: _Part, source: object) -> Iterator[float]:
    for field, read in part.keys.values():
        value = getattr(source, field)
        if value and isinstance(read, _Part):
            yield from _moments(read, value)
        elif read is _moment:
            yield from value if isinstance(value, tuple) else [value]
