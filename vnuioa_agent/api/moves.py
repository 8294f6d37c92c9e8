"""The journal's entries as JSON, and their totals."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from vnuioa_agent.model.spans import utc_text
from vnuioa_agent.state.entry import Entry


def move_json(entry: Entry) -> dict[str, Any]:
    """Return one entry of `vnuioa history`."""
    fields = dataclasses.asdict(entry)
    when = utc_text(fields.pop("epoch_s"))
    rounded = {k: round(v, 4) if isinstance(v, float) else v for k, v in fields.items()}
    return {"time": when, **rounded, "status": entry.status or "open"}


def totals_of(moves: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Add up such entries."""
    return {
        "actions": len(moves),
        "guests": len({move["uuid"] for move in moves}),
        "copies": sum(move["copied_mib"] > 0 for move in moves),
        "copied_mib": round(sum(move["copied_mib"] for move in moves)),
        "by_trigger": dict(collections.Counter(move["trigger"] for move in moves)),
        "by_status": dict(collections.Counter(move["status"] for move in moves)),
    }
