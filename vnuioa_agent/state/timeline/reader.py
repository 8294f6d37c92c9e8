"""Reading the timeline. This changes nothing, even in a damaged file."""

import contextlib
import dataclasses
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from vnuioa_agent.model.errors import NotFound, Unavailable
from vnuioa_agent.model.spans import (
    GUEST_SUMS,
    MINUTE_S,
    NODE_SUMS,
    QUARTER_S,
    GuestSpan,
    KnownGuest,
    NodeSpan,
)
from vnuioa_agent.state.timeline import schema

_IN_WINDOW = "step = :step AND start >= :start AND start < :end"
_NOTHING = "nothing is on record yet; an agent writes its timeline at the end of each minute"


class Window(NamedTuple):
    """The rows of one step that begin from `start`, and before `end`."""

    step: int
    start: int
    end: int


class Timeline:
    """An open timeline."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def window(self, start: float, end: float) -> Window:
        """Return the finest rows that cover these times."""
        minute, quarter = map(self._oldest, (MINUTE_S, QUARTER_S))
        has_all = minute is not None and (start >= minute or minute < (quarter or 0) + QUARTER_S)
        step = MINUTE_S if has_all else QUARTER_S
        return Window(step, int(start // step * step), int(end // step * step) + step)

    def window_inside(self, start: float, end: float) -> Window:
        """Return the finest rows that lie wholly between these times."""
        step = self.window(start, end).step
        return Window(step, int(-(-start // step) * step), int(end // step * step))

    def guests(self) -> dict[KnownGuest, tuple[int, int]]:
        """Return each guest on record, with the start of its first minute and of its last."""
        names = ", ".join(field.name for field in dataclasses.fields(KnownGuest))
        rows = self._db.execute(f"SELECT first_seen, last_seen, {names} FROM guests")
        return {KnownGuest(*fields): (first, last) for first, last, *fields in rows}

    def spans_of(self, uuid: str, window: Window) -> dict[int, GuestSpan]:
        """Return one guest's rows, by their start, oldest first."""
        rows = self._db.execute(
            f"SELECT start, {', '.join(GUEST_SUMS)}, home, lease FROM guest_spans WHERE "
            f"{_IN_WINDOW} AND guest = (SELECT id FROM guests WHERE uuid = :uuid) ORDER BY start",
            {**window._asdict(), "uuid": uuid},
        )
        return {start: GuestSpan(*fields) for start, *fields in rows}

    def totals(self, window: Window) -> list[tuple[str, GuestSpan]]:
        """Return each guest's UUID with the sum of its rows, once for each home that it had."""
        sums = ", ".join(f"SUM({name})" for name in GUEST_SUMS)
        rows = self._db.execute(
            f"SELECT (SELECT uuid FROM guests WHERE id = guest) AS uuid, {sums}, home "
            f"FROM guest_spans WHERE {_IN_WINDOW} GROUP BY guest, home",
            window._asdict(),
        )
        return [(uuid, GuestSpan(*fields)) for uuid, *fields in rows if uuid]

    def node_spans(self, window: Window) -> dict[tuple[int, int], NodeSpan]:
        """Return the nodes' rows, by their start and their node."""
        rows = self._db.execute(
            f"SELECT start, node, {', '.join(NODE_SUMS)} FROM node_spans WHERE {_IN_WINDOW}",
            window._asdict(),
        )
        return {(start, node): NodeSpan(*fields) for start, node, *fields in rows}

    def _oldest(self, step: int) -> int | None:
        query = "SELECT MIN(start) FROM node_spans WHERE step = ?"
        oldest: int | None = self._db.execute(query, (step,)).fetchone()[0]
        return oldest


@contextlib.contextmanager
def open_timeline(path: Path) -> Iterator[Timeline]:
    """Yield the timeline, or raise an Error that says why it cannot be read."""
    if not path.exists():
        raise NotFound(_NOTHING)
    try:
        uri = f"{path.absolute().as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as db:
            if not schema.has_tables(db, path):
                raise NotFound(_NOTHING)
            yield Timeline(db)
    except sqlite3.Error as error:
        raise Unavailable(f"cannot read {path}: {error}") from None
