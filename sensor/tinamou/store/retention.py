"""What the store gives up, and when. Everything given up is counted."""

import sqlite3
from collections import Counter

from tinamou.store.rows import DAY_S, REPORTED_S, fact, odometer_s, set_fact

KEEP_S = 400 * DAY_S
_JOURNAL_BYTES = 2_500_000
_STEP = 20  # windows at a time
_MOST_STEPS = 200  # in one go, so that a lowered cap does not hold up listening

_DELIVERED = "id NOT IN (SELECT id FROM outbox)"
_NOT_NEWEST = "id < (SELECT max(id) FROM windows)"  # ids and the odometer count on from the newest
# In the order of going: a window's segments before its summary, and all that was delivered before the rest.
_ORDER = (
    ("delivered_segments", "segments", _DELIVERED),
    ("delivered_windows", "windows", _DELIVERED),
    ("undelivered_segments", "segments", "true"),
    ("undelivered_windows", "windows", "true"),
)


def used_bytes(db: sqlite3.Connection) -> int:
    return (_pragma(db, "page_count") - _pragma(db, "freelist_count")) * _pragma(db, "page_size")


def given_up(db: sqlite3.Connection) -> dict[str, int]:
    """By kind, the number of windows that went, or whose segments went."""
    return fact(db, "given_up", dict[str, int], {})


def count_given_up(db: sqlite3.Connection, counts: dict[str, int]) -> None:
    set_fact(db, "given_up", dict(Counter(given_up(db)) + Counter(counts)))


def problem(db: sqlite3.Connection) -> str | None:
    """For a week after the cap last cost something."""
    kind, at_s = fact(db, "squeezed", tuple[str, int], ("", 0))
    if not kind or odometer_s(db) - at_s > REPORTED_S:
        return None
    what = {
        "delivered_segments": "the segment scores of delivered windows",
        "delivered_windows": "delivered windows",
        "undelivered_segments": "the segment scores of undelivered windows",
        "undelivered_windows": "windows that were never delivered",
    }[kind]
    return f"The store is at its size cap, and gives up {what}, oldest first. Raise store_mb."


def expire(db: sqlite3.Connection) -> None:
    """Age alone never costs an undelivered window."""
    old = f"SELECT id FROM windows WHERE odometer_s < ? AND {_DELIVERED}"
    if (before_s := odometer_s(db) - KEEP_S) > 0 and (ids := db.execute(old, (before_s,)).fetchall()):
        _delete(db, "windows", ids)
        count_given_up(db, {"expired_windows": len(ids)})
        db.commit()


def keep_within(db: sqlite3.Connection, cap_bytes: int) -> None:
    most_bytes = cap_bytes - _JOURNAL_BYTES
    for _ in range(_MOST_STEPS):
        if used_bytes(db) <= most_bytes or not _give_up_some(db):
            break
    excess = _pragma(db, "page_count") - most_bytes // _pragma(db, "page_size")
    if (pages := min(excess, _pragma(db, "freelist_count"), 10_000)) > 0:
        db.commit()
        if not db.in_transaction:  # a script would commit a tentative upgrade
            db.executescript(f"PRAGMA incremental_vacuum({pages})")


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])


def _give_up_some(db: sqlite3.Connection) -> bool:
    for kind, table, condition in _ORDER:
        oldest = f"SELECT id FROM {table} WHERE {condition} AND {_NOT_NEWEST} ORDER BY id LIMIT {_STEP}"
        if ids := db.execute(oldest).fetchall():
            _delete(db, table, ids)
            count_given_up(db, {kind: len(ids)})
            set_fact(db, "squeezed", (kind, odometer_s(db)))
            db.commit()
            return True
    return False


def _delete(db: sqlite3.Connection, table: str, ids: list[tuple[int]]) -> None:
    for name in ("segments",) if table == "segments" else ("segments", "outbox", "windows"):
        db.executemany(f"DELETE FROM {name} WHERE id = ?", ids)
