"""Reading a journal of format 1, which has a list of confined guests and no records."""

import sqlite3
from collections.abc import Iterable

from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.record import Move, Record, State
from vnuioa_agent.state.entry import Entry

_MOVES = (Trigger.PLAN, Trigger.UNDO, Trigger.RECOVERY)


def read_records(db: sqlite3.Connection, entries: Iterable[Entry]) -> dict[str, Record]:
    """Return records with the guests' confinements, cooldowns and unfinished copies."""
    confined = db.execute("SELECT uuid, name FROM confined")
    records = {uuid: Record(uuid, name).found_confined() for uuid, name in confined}
    for entry in entries:
        record = records.get(entry.uuid) or Record(entry.uuid, entry.name)
        if entry.trigger not in _MOVES or not entry.memory_nodes:
            continue
        if entry.status:
            records[entry.uuid] = record.after_move(entry.status, entry.epoch_s)
        elif record.lease:
            nodes = entry.cpu_nodes, entry.memory_nodes
            move = Move(*nodes, entry.trigger, entry.reason, entry.epoch_s)
            records[entry.uuid] = record.but(state=State.COPYING, move=move)
    return records
