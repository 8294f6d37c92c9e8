"""Telling a damaged SQLite file from one that cannot be used for now."""

import re
import sqlite3
import sys

# What our own code raises on a row that we did not write.
WRONG_VALUE = (ValueError, TypeError, LookupError)
_WRONG_SCHEMA = re.compile("no such |has no column|already exists|unsupported file format")


def shows_damage(error: Exception) -> bool:
    """Return whether the fault is in the file's content, not in the disk, a lock or a right."""
    if isinstance(error, WRONG_VALUE) or "Could not decode" in str(error):
        return True
    if sys.version_info >= (3, 11):
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
    # Python 3.10 gives no code. It raises the base class for a file that is no sound database.
    return type(error) is sqlite3.DatabaseError or bool(_WRONG_SCHEMA.search(str(error)))
