"""The journal: the history of actions, and each guest's record."""

import contextlib
import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from vnuioa_agent.clock import Clock
from vnuioa_agent.model.errors import BadInput, Unavailable, one_line
from vnuioa_agent.model.idlist import format_ids, parse_ids
from vnuioa_agent.model.move import Status, Trigger
from vnuioa_agent.model.plan import Action
from vnuioa_agent.model.record import Record
from vnuioa_agent.model.spans import QUARTER_S
from vnuioa_agent.outage import Outage
from vnuioa_agent.state import format1, record_format
from vnuioa_agent.state.damage import shows_damage
from vnuioa_agent.state.entry import Entry
from vnuioa_agent.state.records import Records
from vnuioa_agent.state.timeline.schema import KEPT_S

LOG = logging.getLogger(__name__)

_T = TypeVar("_T")

FORMAT = 2
# So many of the latest entries are kept. Moves and boots stay for as long as the timeline, too.
MAX_ENTRIES = 10_000
# An entry's age is taken from both the present and the oldest of the latest entries, so that a
# clock which is ahead for a while ages nothing.
_TRIM = """DELETE FROM actions WHERE id <= :edge AND (
    "trigger" IN ('lease', 'starved', 'upkeep') OR status = 'skipped' OR epoch_s + :kept_s <
    MIN(:now, (SELECT epoch_s FROM actions WHERE id > :edge ORDER BY id LIMIT 1)))"""
# The time of day has been set if it is this far from where it should be.
_CLOCK_STEP_S = 2

# These make a new file, and also bring one of format 1 up to date.
_SCHEMA = (
    """CREATE TABLE IF NOT EXISTS actions (
        id INTEGER PRIMARY KEY, uuid TEXT, name TEXT, "trigger" TEXT, "action" TEXT, reason TEXT,
        cpu_nodes TEXT, memory_nodes TEXT, earlier_nodes TEXT, to_copy_mib REAL,
        score_before REAL, score_after REAL, epoch_s REAL,
        status TEXT, detail TEXT, copied_mib REAL, duration_s REAL, display_name TEXT)""",
    "CREATE TABLE records (uuid TEXT PRIMARY KEY, record TEXT)",
    "DROP TABLE IF EXISTS confined",
    f"PRAGMA user_version = {FORMAT}",
)
_LOCK_WAIT_MS = 1000
_END_OF_TIME_S = 1e11
# Each column of `actions`, with the field of an Entry that it holds.
_FIELDS = {
    "uuid": "uuid",
    "name": "name",
    "trigger": "trigger",
    "action": "action",
    "reason": "reason",
    "cpu_nodes": "cpu_nodes",
    "memory_nodes": "memory_nodes",
    "earlier_nodes": "earlier_nodes",
    "to_copy_mib": "to_copy_mib",
    "score_before": "score_before",
    "score_after": "score_after",
    "epoch_s": "epoch_s",
    "status": "status",
    "detail": "detail",
    "copied_mib": "copied_mib",
    "duration_s": "duration_s",
    "display_name": "display_name",
}
_COLUMNS = ", ".join(f'"{column}"' for column in _FIELDS)
_AMOUNTS = ("epoch_s", "to_copy_mib", "copied_mib", "duration_s")
_NODE_FIELDS = ("cpu_nodes", "memory_nodes", "earlier_nodes")


class Journal:
    """Records change in memory, where nothing waits for the disk, and go with the next write.

    Only `begin` can fail for its caller, so nothing here stands in the way of a release.
    `unfinished` has the entries that were open at the start, by id. `lost` says that there was a
    journal and it could not be read, so that the cgroups must tell which guests are confined.
    """

    def __init__(self, path: Path, clock: Clock) -> None:
        self._path = path
        self._clock = clock
        self._lock = threading.RLock()
        self._db: sqlite3.Connection | None = None
        self._outage = Outage(LOG, f"Writing {path}", "guests can be released but not moved")
        self.records = Records()
        self._stored: Mapping[str, Record] | None = None
        self._unwritten_ends: dict[int, tuple[object, ...]] = {}
        self._last_id = 0
        self._start_of_clock = clock.epoch_s() - clock.now()
        self._stored_shift_s = 0.0
        self.unfinished: list[int] = []
        self.lost = False
        if path.exists():
            self._load()

    def now(self) -> float:
        """Return the time for records. It is the time of day at the start, and never jumps.

        The file has them by the time of day as it is now, which the next agent will go by.
        """
        return self._start_of_clock + self._clock.now()

    def begin(self, entry: Entry) -> int:
        """Record an action that is about to be taken, and return its id. Raise Unavailable."""
        row = {column: getattr(entry, field) for column, field in _FIELDS.items()}
        row |= {
            "epoch_s": self._clock.epoch_s(),
            "reason": one_line(entry.reason),
            **{name: format_ids(row[name]) for name in _NODE_FIELDS},
        }
        with self._writing() as db:
            # Never an id again, even in a new file: a copy may still be running under it.
            (stored,) = db.execute("SELECT IFNULL(MAX(id), 0) FROM actions").fetchone()
            number = self._last_id = max(self._last_id, int(stored)) + 1
            db.execute(
                f"INSERT INTO actions (id, {_COLUMNS}) VALUES (?{', ?' * len(_FIELDS)})",
                (number, *row.values()),
            )
            edge, kept_s = number - MAX_ENTRIES, KEPT_S[QUARTER_S]
            db.execute(_TRIM, {"edge": edge, "kept_s": kept_s, "now": row["epoch_s"]})
        return number

    def end(
        self,
        number: int | None,
        status: Status,
        detail: str = "",
        copied_mib: float = 0.0,
        duration_s: float = 0.0,
    ) -> None:
        """Record how an action ended, if its start was recorded."""
        if number is None:
            return
        with self._lock:
            self._unwritten_ends[number] = status, one_line(detail), copied_mib, duration_s, number
            self.flush()

    @property
    def failing(self) -> bool:
        """Whether the last write failed."""
        return self._outage.ongoing

    def writable(self) -> bool:
        """Return whether the last write worked or, if it did not, whether one works now."""
        if self._outage.ongoing:
            with contextlib.suppress(Unavailable), self._writing() as db:
                db.execute(f"PRAGMA user_version = {FORMAT}")
        return not self._outage.ongoing

    def create(self) -> None:
        """Make the file if there is none. It also shows that this machine has had an agent."""
        if not self._path.exists():
            with contextlib.suppress(Unavailable), self._writing():
                pass
            self.close()

    def close(self) -> None:
        """Let go of the file. A later write opens it again."""
        with self._lock:
            if self._db:
                self._db.close()
            self._db = None

    def flush(self) -> None:
        """Write what has changed. What cannot be written goes with the next write that works."""
        changed = self.records.all != (self._stored or {})
        if changed or self._unwritten_ends or (self._stored and self._clock_was_set()):
            with contextlib.suppress(Unavailable), self._writing():
                pass

    @contextlib.contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            records = self.records.all
            try:
                with self._open() as db:
                    db.execute("BEGIN IMMEDIATE")
                    if _version(db) < FORMAT:
                        for statement in _SCHEMA:
                            db.execute(statement)
                    self._write_records(db, records)
                    db.executemany(
                        "UPDATE actions SET status = ?, detail = ?, copied_mib = ?, duration_s = ? "
                        "WHERE id = ?",
                        self._unwritten_ends.values(),
                    )
                    yield db
            except (sqlite3.Error, OSError, BadInput) as error:
                self._give_up(error)
                self._outage.failed(error)
                raise Unavailable(f"the journal cannot be written: {one_line(error)}") from None
            self._stored = records
            self._unwritten_ends.clear()
            self._outage.worked()

    def _write_records(self, db: sqlite3.Connection, records: Mapping[str, Record]) -> None:
        if self._clock_was_set():
            self._stored, self._stored_shift_s = None, self._clock.epoch_s() - self.now()
        if self._stored is None:
            db.execute("DELETE FROM records")
        stored = self._stored or {}
        db.executemany(
            "DELETE FROM records WHERE uuid = ?", ((u,) for u in stored.keys() - records)
        )
        changed = (record for uuid, record in records.items() if record is not stored.get(uuid))
        rows = (
            (record.uuid, record_format.dumps(record, self._stored_shift_s)) for record in changed
        )
        db.executemany("INSERT OR REPLACE INTO records VALUES (?, ?)", rows)

    def _clock_was_set(self) -> bool:
        return abs(self._clock.epoch_s() - self.now() - self._stored_shift_s) > _CLOCK_STEP_S

    def _open(self) -> sqlite3.Connection:
        if self._db is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # Only the first write of an outage waits for another program's lock.
            wait_s = 0 if self._outage.ongoing else _LOCK_WAIT_MS / 1000
            self._db = db = sqlite3.connect(self._path, timeout=wait_s, check_same_thread=False)
            self._stored = None
            if (version := _version(db)) > FORMAT:
                raise BadInput(
                    f"{self._path} has format {version}, from a later release; "
                    "upgrade again, or run 'vnuioa release --all' and move the file away"
                )
            # A commit then outlives kill -9 without waiting for the disk, which would lose the race
            # at boot. A crash of the host can lose the last commits, but it ends the guests too.
            db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        elif not self._outage.ongoing:
            self._db.execute(f"PRAGMA busy_timeout = {_LOCK_WAIT_MS}")
        return self._db

    def _load(self) -> None:
        try:
            # SQLite would take an emptied file for a new one.
            if not self._path.stat().st_size:
                raise ValueError("it is empty")
            db = self._open()
            (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise ValueError(verdict)
            if not (version := _version(db)):
                return  # The agent that made the file ended before its first write.
            rows = db.execute(f"SELECT id, {_COLUMNS} FROM actions ORDER BY id")
            entries: Iterator[tuple[int, Entry]] = (
                (number, _entry(values)) for number, *values in rows
            )
            if version == 1:
                found = dict(entries)
                records, entries = format1.read_records(db, found.values()), iter(found.items())
            else:
                loaded = (
                    record_format.loads(r) for (r,) in db.execute("SELECT record FROM records")
                )
                self._stored = records = {record.uuid: record for record in loaded}
            self.unfinished = [number for number, entry in entries if entry.status is None]
            self.records = Records(_not_after(records, self.now()))
        except (sqlite3.Error, OSError, ValueError, BadInput) as error:
            self.lost = True
            if not self._give_up(error):
                self._outage.failed(error)

    def _give_up(self, error: Exception) -> bool:
        """Close the file and, if the error shows it to be damaged, set it aside and return true."""
        self.close()
        if not shows_damage(error):
            return False
        stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime(self._clock.epoch_s()))
        aside = f"{self._path}.damaged-{stamp}"
        for suffix in ("-wal", "-shm", ""):
            with contextlib.suppress(OSError):
                Path(f"{self._path}{suffix}").rename(f"{aside}{suffix}")
        self._unwritten_ends.clear()
        LOG.warning("The journal is damaged (%s), and is set aside as %s", one_line(error), aside)
        return True


def read_entries(path: Path) -> list[Entry]:
    """Return a journal's entries, oldest first. This changes nothing, even of a damaged one."""
    query = f"SELECT {_COLUMNS} FROM actions ORDER BY id"
    return _read_rows(path, query, _entry)


def read_leased(path: Path) -> set[str]:
    """Return the UUIDs of the guests that a journal has as confined."""
    records = _read_rows(path, "SELECT record FROM records", lambda r: record_format.loads(*r))
    return {record.uuid for record in records if record.lease}


def _read_rows(path: Path, query: str, read: Callable[[Any], _T]) -> list[_T]:
    if not path.exists():
        return []
    try:
        uri = f"{path.absolute().as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as db:
            if (version := _version(db)) > FORMAT:
                raise BadInput(f"{path} has format {version}; read it with a later release")
            return list(map(read, db.execute(query))) if version else []
    except (sqlite3.Error, ValueError) as error:
        raise Unavailable(f"cannot read {path}: {error}; run 'vnuioa doctor' as root") from None


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _not_after(records: dict[str, Record], now: float) -> dict[str, Record]:
    """The last agent's clock was ahead if its records tell of what is still to come."""
    ahead_s = max(map(record_format.last_event, records.values()), default=0) - now
    if ahead_s <= _CLOCK_STEP_S:
        return records
    return {u: record_format.loads(record_format.dumps(r, -ahead_s)) for u, r in records.items()}


def _entry(values: list[object]) -> Entry:
    """Raise ValueError for a row that we did not write."""
    row: dict[str, Any] = dict(zip(_FIELDS, values, strict=True))
    try:
        row.update({name: tuple(sorted(parse_ids(row[name]))) for name in _NODE_FIELDS})
        row.update({name: float(row[name]) for name in _AMOUNTS})
        row.update(trigger=Trigger(row["trigger"]), action=Action(row["action"]))
        row.update(status=row["status"] and Status(row["status"]))
        if not all(0 <= row[name] < _END_OF_TIME_S for name in _AMOUNTS):
            raise ValueError("an entry has a figure out of range")
        return Entry(**{field: row[column] for column, field in _FIELDS.items()})
    except (BadInput, TypeError, AttributeError) as error:
        raise ValueError(error) from None
