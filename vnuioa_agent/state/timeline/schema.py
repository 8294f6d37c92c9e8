"""The timeline's tables. docs/reference/formats.md describes them."""

import sqlite3
from pathlib import Path

from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.model.spans import GUEST_SUMS, MINUTE_S, NODE_SUMS, QUARTER_S

FORMAT = 1
# How much recorded time the rows of each step cover.
KEPT_S = {MINUTE_S: 2 * 86400, QUARTER_S: 35 * 86400}
SPAN_TABLES = ("guest_spans", "node_spans")

TABLES = (
    """CREATE TABLE guests (id INTEGER PRIMARY KEY, uuid TEXT UNIQUE, name TEXT, display_name TEXT,
        project TEXT, vcpus INTEGER, first_seen INTEGER, last_seen INTEGER)""",
    f"""CREATE TABLE guest_spans (step, start, guest, {", ".join(GUEST_SUMS)}, home, lease,
        PRIMARY KEY (step, start, guest)) WITHOUT ROWID""",
    f"""CREATE TABLE node_spans (step, start, node, {", ".join(NODE_SUMS)},
        PRIMARY KEY (step, start, node)) WITHOUT ROWID""",
    f"PRAGMA user_version = {FORMAT}",
)


def has_tables(db: sqlite3.Connection, path: Path) -> bool:
    """Return false for a new file, and raise BadInput for one of a later release."""
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > FORMAT:
        raise BadInput(f"{path} has format {version}, from a later release")
    return bool(version)
