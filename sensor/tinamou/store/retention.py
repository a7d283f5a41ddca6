"""What the store deletes, and when. Each deletion is counted under `given_up` in the status."""

import sqlite3
from collections import Counter

from tinamou.store.rows import DAY_S, LOSS_REPORTED_S, read_fact, total_length_s, write_fact

_KEEP_DELIVERED_S = 400 * DAY_S
_JOURNAL_BYTES = 2_500_000
_WINDOWS_PER_STEP = 20
_MOST_STEPS = 200  # in one go, so that a lowered cap does not hold up listening

_DELIVERED = "id NOT IN (SELECT id FROM outbox)"
_NOT_NEWEST = "id < (SELECT max(id) FROM windows)"  # ids and the total length count on from the newest
_ORDER_OF_DELETION = {
    "delivered_segments": ("segments", _DELIVERED, "the segment scores of delivered windows"),
    "delivered_windows": ("windows", _DELIVERED, "delivered windows"),
    "undelivered_segments": ("segments", "true", "the segment scores of undelivered windows"),
    "undelivered_windows": ("windows", "true", "windows that were never delivered"),
}


def used_bytes(db: sqlite3.Connection) -> int:
    return (_pragma(db, "page_count") - _pragma(db, "freelist_count")) * _pragma(db, "page_size")


def given_up(db: sqlite3.Connection) -> dict[str, int]:
    """For each kind of loss, the number of windows that were deleted or whose segments were."""
    return read_fact(db, "given_up", dict[str, int], {})


def count_given_up(db: sqlite3.Connection, counts: dict[str, int]) -> None:
    write_fact(db, "given_up", dict(Counter(given_up(db)) + Counter(counts)))


def cap_problem(db: sqlite3.Connection) -> str | None:
    """A problem to report for a week after the size cap last caused a deletion."""
    kind, at_s = read_fact(db, "squeezed", tuple[str, int], ("", 0))
    if not kind or total_length_s(db) - at_s > LOSS_REPORTED_S:
        return None
    _, _, what = _ORDER_OF_DELETION[kind]
    return f"The store is at its size cap, and gives up {what}, oldest first. Raise store_mb."


def expire_old_windows(db: sqlite3.Connection) -> None:
    """Delete old delivered windows. An undelivered window is never deleted for its age."""
    old = f"SELECT id FROM windows WHERE odometer_s < ? AND {_DELIVERED}"
    if (before_s := total_length_s(db) - _KEEP_DELIVERED_S) > 0 and (
        ids := db.execute(old, (before_s,)).fetchall()
    ):
        _delete(db, "windows", ids)
        count_given_up(db, {"expired_windows": len(ids)})
        db.commit()


def keep_within_cap(db: sqlite3.Connection, cap_bytes: int) -> None:
    most_bytes = cap_bytes - _JOURNAL_BYTES
    for _ in range(_MOST_STEPS):
        if used_bytes(db) <= most_bytes or not _delete_least_needed(db):
            break
    excess = _pragma(db, "page_count") - most_bytes // _pragma(db, "page_size")
    if (pages := min(excess, _pragma(db, "freelist_count"), 10_000)) > 0:
        db.commit()
        if not db.in_transaction:  # a script would commit a tentative upgrade
            db.executescript(f"PRAGMA incremental_vacuum({pages})")


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])


def _delete_least_needed(db: sqlite3.Connection) -> bool:
    for kind, (table, condition, _) in _ORDER_OF_DELETION.items():
        query = f"SELECT id FROM {table} WHERE {condition} AND {_NOT_NEWEST} ORDER BY id LIMIT ?"
        if ids := db.execute(query, (_WINDOWS_PER_STEP,)).fetchall():
            _delete(db, table, ids)
            count_given_up(db, {kind: len(ids)})
            write_fact(db, "squeezed", (kind, total_length_s(db)))
            db.commit()
            return True
    return False


def _delete(db: sqlite3.Connection, table: str, ids: list[tuple[int]]) -> None:
    for name in ("segments",) if table == "segments" else ("segments", "outbox", "windows"):
        db.executemany(f"DELETE FROM {name} WHERE id = ?", ids)
