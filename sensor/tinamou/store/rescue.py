"""Moving what can be read from one store into another, when a disk fails and when it comes back."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from tinamou.report.messages import Scores
from tinamou.store import boots, retention
from tinamou.store.rows import fact, set_fact
from tinamou.store.schema import UNREADABLE, Boot, DamageError, connect_read_only, readable_rows, thaw
from tinamou.store.store import Store

_DELIVERED_KEPT = 10_000  # five weeks of windows, which a station may still ask for
_MOST_FAILURES = 20_000  # ids in a row that cannot be read, before the rest of the file counts as lost
_PER_COMMIT = 500
_SHARED_FACTS = "SELECT name, body FROM facts WHERE name IN ('deployment', 'board') OR name LIKE 'value %'"


class Rescued(NamedTuple):
    """Counts of undelivered windows. `held` is None if the file no longer says how many it had."""

    copied: int
    held: int | None


def rescue(path: Path, target: Store, room_bytes: int, with_history: bool) -> Rescued:
    """Copy the open and undelivered windows out of a failed file, skipping whatever cannot be read.

    `with_history` adds segment scores and the newest delivered windows. It is safe to repeat.
    """
    try:
        db = connect_read_only(path, salvage=True)
    except (*UNREADABLE, OSError):
        return Rescued(0, None)
    with closing(db):
        source = Store(db, target.board, 0)
        _copy_knowledge(source, target)
        exported, copied = 0, 0
        with suppress(*UNREADABLE):
            exported = fact(db, "exported", int, 0)
        ids = _readable_ids(db)
        history = set(ids[-_DELIVERED_KEPT:] if with_history else ())
        for count, row_id in enumerate(ids, 1):
            # Where the outbox cannot be read, the window is sent again, which does no harm.
            waiting = _row(db, "SELECT 1 FROM outbox WHERE rowid = ?", row_id, unreadable=(1,)) is not None
            if not (waiting or row_id in history):
                continue
            if retention.used_bytes(target.db) > room_bytes:
                break
            if new_id := _copy_window(source, target, row_id, waiting, with_history):
                copied += waiting
                if row_id <= exported and with_history:
                    set_fact(target.db, "exported", new_id)
            if count % _PER_COMMIT == 0:
                target.commit()
        heads = []
        with suppress(*UNREADABLE):
            heads = source.leftovers()
        for head in heads:
            target.add_lone_window(head)
            target.rescued_head = head
        held = _row(db, "SELECT count(*) FROM outbox WHERE id > ?", 0)
        if held and held[0] == copied and with_history:  # otherwise the recordings are better scored again
            target.db.executemany(
                "INSERT OR IGNORE INTO replayed VALUES (?, ?)",
                list(readable_rows(db, "SELECT recording, done_s FROM replayed")),
            )
    target.commit()
    return Rescued(copied, held[0] if held else None)


def write_back(memory: Store, disk: Store) -> None:
    """Copy all that was kept in memory to the disk. Safe to repeat after a failure."""
    _copy_knowledge(memory, disk)
    disk.rescued_head = memory.rescued_head
    waiting = {row for (row,) in memory.db.execute("SELECT id FROM outbox")}
    after = 0
    while found := memory.windows(after, 100):
        for after, window in found:
            if setup := memory.setup(window.setup):
                disk.add_setup(setup)
            disk.add_window(window, memory.entries(window.stream, window.seq))
            if after not in waiting:
                disk.acknowledge([window])
        disk.commit()
    for setup_id in memory.waiting_setups():
        disk.set_setup_waiting(setup_id, True)
    retention.count_given_up(disk.db, retention.given_up(memory.db))
    # Last, so that no recording counts as scored before its windows are here.
    disk.save([], None, dict(memory.db.execute("SELECT * FROM replayed")))


def _readable_ids(db: sqlite3.Connection) -> Sequence[int]:
    """Each id is looked up on its own, because a scan ends at the first bad page."""
    ids, next_id, failures = [], 1, 0
    while failures < _MOST_FAILURES:
        row = _row(
            db, "SELECT rowid FROM windows WHERE rowid >= ? ORDER BY 1 LIMIT 1", next_id, unreadable=(0,)
        )
        if row is None:
            break
        if row[0] >= next_id:
            ids.append(row[0])
        failures = 0 if row[0] >= next_id else failures + 1
        next_id = min(max(row[0], next_id) + 1, 2**63 - 1)
    return ids


def _copy_window(source: Store, target: Store, row_id: int, waiting: bool, with_segments: bool) -> int | None:
    """Return its id in `target`, or None if it cannot be read."""
    setup = None
    try:
        window = thaw(
            (_row(source.db, "SELECT body FROM windows WHERE rowid = ?", row_id) or (b"",))[0], Scores
        )
    except DamageError:
        return None
    with suppress(*UNREADABLE):  # without its setup it is still worth sending, as the station may have that
        setup = source.setup(window.setup)
    if setup:
        target.add_setup(setup)
    new_id = target.add_window(window, None)
    if not waiting:
        target.db.execute("DELETE FROM outbox WHERE id = ?", (new_id,))
    if with_segments and (row := _row(source.db, "SELECT body FROM segments WHERE rowid = ?", row_id)):
        target.db.execute("INSERT OR IGNORE INTO segments VALUES (?, ?)", (new_id, row[0]))
    return new_id


def _copy_knowledge(source: Store, target: Store) -> None:
    """The deployment, the remembered values, and when each boot was."""
    target.db.executemany(
        "REPLACE INTO facts VALUES (?, ?)",
        [row for row in readable_rows(source.db, _SHARED_FACTS) if isinstance(row[1], bytes)],
    )
    for (body,) in readable_rows(source.db, "SELECT body FROM boots"):
        try:
            boot = thaw(body, Boot)
        except DamageError:
            continue
        if (known := boots.read_boot(target.db, boot.origin.boot)) is None:
            boots.write_boot(target.db, replace(boot, after=target.newest_id()))
        elif _is_later(boot, known):
            boots.correct(target.db, known, boot.origin)


def _is_later(boot: Boot, known: Boot) -> bool:
    first, second = ((one.origin.clock == "synced", one.origin.set_at_s) for one in (boot, known))
    return first > second


def _row(db: sqlite3.Connection, query: str, value: int, unreadable: Any = None) -> Any:
    try:
        return db.execute(query, (value,)).fetchone()
    except UNREADABLE:
        return unreadable
