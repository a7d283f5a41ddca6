"""Reading single rows. A row that fails its checksum is reported and skipped, and never stops the others."""

import logging
import sqlite3
from typing import TypeVar

from tinamou.store.schema import decode_value, encode_value

T = TypeVar("T")
log = logging.getLogger(__name__)

DAY_S = 86_400
LOSS_REPORTED_S = 7 * DAY_S  # how long a loss stays among the problems


def read_row(db: sqlite3.Connection, body: bytes, kind: type[T], name: str) -> T | None:
    """The row's value, or None if it is damaged. `name` says in words which row it is."""
    if (value := decode_value(body, kind)) is None:
        record_damaged_row(db, name)
    return value


def record_damaged_row(db: sqlite3.Connection, name: str) -> bool:
    """Log the row, and keep its name if the store can be written. Return whether the name was added."""
    if db.execute("SELECT 1 FROM damaged WHERE name = ?", (name,)).fetchone():
        return False
    log.error("The store cannot read %s, and goes on without it.", name)
    if is_read_only(db):
        return False
    db.execute("INSERT INTO damaged VALUES (?, ?)", (name, total_length_s(db)))
    return True


def is_read_only(db: sqlite3.Connection) -> bool:
    return bool(db.execute("PRAGMA query_only").fetchone()[0])


def damaged_rows_problem(db: sqlite3.Connection) -> str | None:
    query = "SELECT count(*), name, max(odometer_s) FROM damaged WHERE odometer_s >= ?"
    count, name, _ = db.execute(query, (total_length_s(db) - LOSS_REPORTED_S,)).fetchone()
    if not count:
        return None
    return (
        f"The store has {count} damaged row(s), such as {name}. The log names them all. "
        "The card may be failing, so plan to replace it."
    )


def read_fact(db: sqlite3.Connection, name: str, kind: type[T], default: T) -> T:
    row = db.execute("SELECT body FROM facts WHERE name = ?", (name,)).fetchone()
    value = read_row(db, row[0], kind, f"its note '{name}'") if row else None
    return default if value is None else value


def write_fact(db: sqlite3.Connection, name: str, value: object) -> None:
    db.execute("REPLACE INTO facts VALUES (?, ?)", (name, encode_value(value)))


def total_length_s(db: sqlite3.Connection) -> int:
    """The total length of all windows so far, which measures age whatever the clock says."""
    row = db.execute("SELECT CAST(odometer_s AS INTEGER) FROM windows ORDER BY id DESC LIMIT 1").fetchone()
    return int(row[0] or 0) if row else 0


def newest_id(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT coalesce(max(id), 0) FROM windows").fetchone()[0])
