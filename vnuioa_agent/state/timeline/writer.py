"""Adding minutes to the timeline, and keeping it within its size."""

import bisect
import contextlib
import dataclasses
import logging
import shutil
import sqlite3
from collections.abc import Mapping, Sequence
from pathlib import Path

from vnuioa_agent.model.errors import BadInput, Unavailable, one_line
from vnuioa_agent.model.spans import GUEST_LABELS, GUEST_SUMS, NODE_SUMS, QUARTER_S, Minute
from vnuioa_agent.state.damage import WRONG_VALUE, shows_damage
from vnuioa_agent.state.timeline import schema

LOG = logging.getLogger(__name__)

# The file does not grow into the last of the disk, which the journal and the guests need.
_LEFT_FREE_BYTES = 256 << 20
# A file that is too large loses this share of its rows, from the old end, until it fits.
_TRIM_SHARE = 0.02
# The rest of the file is left for the next write.
_FILLED = 0.95


def _upsert(table: str, sums: Sequence[str], labels: Sequence[str] = ()) -> str:
    """A row may be there already, from an earlier minute of its quarter or an earlier agent."""
    updates = [f"{name} = {name} + excluded.{name}" for name in sums]
    updates += (f"{name} = IFNULL(NULLIF(excluded.{name}, ''), {name})" for name in labels)
    key = f"step, start, {table.removesuffix('_spans')}"
    values = ", ".join("?" * (3 + len(updates)))
    return f"INSERT INTO {table} VALUES ({values}) ON CONFLICT ({key}) DO UPDATE SET " + (
        ", ".join(updates)
    )


_ADD_GUEST_SPAN = _upsert("guest_spans", GUEST_SUMS, GUEST_LABELS)
_ADD_NODE_SPAN = _upsert("node_spans", NODE_SUMS)
_ADD_GUEST = """
    INSERT INTO guests VALUES (NULL, :uuid, :name, :display_name, :project, :vcpus, :start, :start)
    ON CONFLICT (uuid) DO UPDATE SET name = :name, display_name = :display_name, vcpus = :vcpus,
        first_seen = MIN(first_seen, :start), last_seen = MAX(last_seen, :start)"""


def write_minutes(path: Path, minutes: Mapping[int, Minute], max_bytes: int) -> None:
    """Add minutes, by their start, or raise Unavailable. A damaged file is set aside."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
            spare_bytes = max(0, shutil.disk_usage(path.parent).free - _LEFT_FREE_BYTES)
            limit_bytes = min(max_bytes, path.stat().st_size + spare_bytes)
            is_new = not schema.has_tables(db, path)
            if is_new:
                db.execute("PRAGMA auto_vacuum = INCREMENTAL")
            with db:
                db.execute("BEGIN IMMEDIATE")
                for statement in schema.TABLES if is_new else ():
                    db.execute(statement)
                for start, minute in minutes.items():
                    _add(db, start, minute)
                _trim(db, max(minutes), _FILLED * limit_bytes)
            if path.stat().st_size > max_bytes:
                db.executescript("PRAGMA incremental_vacuum")
    except (sqlite3.Error, OSError, BadInput, *WRONG_VALUE) as error:
        if shows_damage(error):
            _set_aside(path, error)
        raise Unavailable(one_line(error)) from None


def _add(db: sqlite3.Connection, start: int, minute: Minute) -> None:
    db.executemany(_ADD_GUEST, ({**vars(g), "start": start} for g in minute.known.values()))
    ids = dict(db.execute("SELECT uuid, id FROM guests WHERE last_seen >= ?", (start,)))
    guests = [
        (ids[uuid], *(round(getattr(span, name)) for name in GUEST_SUMS), span.home, span.lease)
        for uuid, span in minute.guests.items()
    ]
    nodes = [(n, *map(round, dataclasses.astuple(span))) for n, span in minute.nodes.items()]
    for step in schema.KEPT_S:
        key = step, start - start % step
        db.executemany(_ADD_GUEST_SPAN, ((*key, *row) for row in guests))
        db.executemany(_ADD_NODE_SPAN, ((*key, *row) for row in nodes))


def _trim(db: sqlite3.Connection, now: int, limit_bytes: float) -> None:
    """Rows go by their number and not by their age, so a wrong clock takes none with it.

    Those after `now` are counted apart: either they or `now` came from a wrong clock.
    """
    query = "SELECT DISTINCT start FROM node_spans WHERE step = ? ORDER BY start"
    starts = {step: [start for (start,) in db.execute(query, (step,))] for step in schema.KEPT_S}
    kept = {step: seconds // step + 1 for step, seconds in schema.KEPT_S.items()}
    while True:
        for step, count in kept.items():
            split = bisect.bisect(starts[step], now)
            for after, side in (-1, starts[step][:split]), (now, starts[step][split:]):
                for table in schema.SPAN_TABLES if len(side) > count else ():
                    db.execute(
                        f"DELETE FROM {table} WHERE step = ? AND start > ? AND start <= ?",
                        (step, after, side[-count - 1]),
                    )
        if _used_bytes(db) <= limit_bytes or not any(kept.values()):
            break
        kept = {step: int(count * (1 - _TRIM_SHARE)) for step, count in kept.items()}
    db.execute(
        "DELETE FROM guests WHERE last_seen < (SELECT MIN(start) FROM guest_spans WHERE step = ?)",
        (QUARTER_S,),
    )


def _used_bytes(db: sqlite3.Connection) -> int:
    size, pages, free = (
        db.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_size", "page_count", "freelist_count")
    )
    return int(size * (pages - free))


def _set_aside(path: Path, error: Exception) -> None:
    """Only the last damaged file is kept, so that they cannot fill the disk."""
    aside = path.with_name(f"{path.name}.damaged")
    with contextlib.suppress(OSError):
        path.replace(aside)
        LOG.warning("The timeline is damaged (%s), and is set aside as %s", one_line(error), aside)
