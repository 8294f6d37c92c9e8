"""The guests' records in memory, which several threads change."""

import threading
from collections.abc import Callable, Mapping

from vnuioa_agent.model.record import Record


class Records:
    """`all` has them by UUID. Each change replaces that mapping, so a reader needs no lock."""

    def __init__(self, records: Mapping[str, Record] | None = None) -> None:
        self.all = records or {}
        self._lock = threading.Lock()

    def get(self, uuid: str, name: str) -> Record:
        """Return a guest's record, which is blank if nothing has happened to it."""
        return self.all.get(uuid) or Record(uuid, name)

    def replace(self, before: Record, after: Record | None) -> bool:
        """Change or remove a record. Return false if another thread has changed it meanwhile."""
        if after and not before.may_become(after.state):
            raise ValueError(f"a {before.state} guest cannot become {after.state}")
        with self._lock:
            if self.get(before.uuid, before.name) != before:
                return False
            others = {uuid: record for uuid, record in self.all.items() if uuid != before.uuid}
            self.all = {**others, after.uuid: after} if after else others
        return True

    def update(self, uuid: str, name: str, change: Callable[[Record], Record]) -> Record:
        """Change a record as it is now, and return the result."""
        while True:
            before = self.get(uuid, name)
            if (after := change(before)) is before or self.replace(before, after):
                return after
