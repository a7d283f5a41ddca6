"""Copying what can be read from one store into another, and setting a damaged file aside.

Every copy is safe to repeat, because a store takes each window only once.
"""

import logging
import math
import secrets
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from tinamou.report.messages import Scores
from tinamou.report.windows import OpenWindow, TimelineEntry
from tinamou.store import boots, retention
from tinamou.store.rows import newest_id, read_fact, write_fact
from tinamou.store.schema import (
    READ_ERRORS,
    STORE_FILE,
    BootRow,
    connect_read_only,
    decode_value,
    readable_rows,
)
from tinamou.store.store import Store
from tinamou.system.health import disk_free_mb

log = logging.getLogger(__name__)

STATUS_FILE = "status.json"
RESCUING_FILE = "rescuing.sqlite"  # a damaged file, until all that can be read of it is in the new store
_DAMAGED_FILES = "damaged-*.sqlite"
_MOST_DAMAGED_FILES = 3
_HISTORY_WINDOWS = 10_000  # five weeks of windows, which a station may still ask for
_MOST_FAILURES = 20_000  # ids in a row that cannot be read, before the rest of the file counts as lost
_WINDOWS_PER_COMMIT = 500
_COPIED_FACTS = "SELECT name, body FROM facts WHERE name IN ('deployment', 'board') OR name LIKE 'value %'"


class RescueOutcome(NamedTuple):
    undelivered_copied: int = 0
    undelivered_held: int | None = None  # None if the file no longer says how many it had
    open_part: OpenWindow | None = None  # what the file had of the open window, now a window of its own


def rescue_file(path: Path, target: Store, history: int = 0, room_bytes: float = math.inf) -> RescueOutcome:
    """Copy the open and undelivered windows out of a failed file, skipping whatever cannot be read.

    With a `history`, that many of the newest windows are copied too, and so are the segments' scores.
    """
    try:
        db = connect_read_only(path, salvage=True)
    except (*READ_ERRORS, OSError):
        return RescueOutcome()
    with closing(db):
        source, exported_id, open_parts = Store(db, board="", cap_bytes=0), 0, []
        with suppress(*READ_ERRORS):
            exported_id = read_fact(db, "exported", int, 0) if history else 0
        copied = _copy_windows(source, target, history, room_bytes, exported_id)
        with suppress(*READ_ERRORS):
            open_parts = source.saved_open_windows()
        for part in open_parts:
            target.add_recovered_window(part)
        (held,) = next(readable_rows(db, "SELECT count(*) FROM outbox WHERE id > 0"), (None,))
        if history and held == copied:  # if windows were lost, the recordings are better scored again
            progress = list(readable_rows(db, "SELECT recording, done_s FROM replayed"))
            target.db.executemany("INSERT OR IGNORE INTO replayed VALUES (?, ?)", progress)
    target.commit()
    return RescueOutcome(copied, held, open_parts[-1] if open_parts else None)


def without_rescued_part(window: OpenWindow | None, part: OpenWindow | None) -> OpenWindow | None:
    """The rest of a window, or None if nothing is left.

    A failed file may open again after a restart, and then its part of the open window becomes a window.
    So a rescue makes the same window at once, and the worker's window must not count those entries again.
    """
    if not window or not part or part.origin.boot != window.origin.boot:
        return window
    if not window.start_s <= part.start_s < window.end_s:
        return window
    rest = tuple(entry for entry in window.entries if entry.end_s > part.entries[-1].end_s)
    return replace(window, start_s=min(part.end_s, window.end_s - 1), entries=rest) if rest else None


def write_back(memory: Store, disk: Store) -> None:
    _copy_windows(memory, disk, history=newest_id(memory.db))
    for setup_id in memory.waiting_setups():
        disk.set_setup_waiting(setup_id, True)
    retention.count_given_up(disk.db, memory.given_up())
    # This comes last, so that no recording counts as scored before its windows are on the disk.
    disk.save([], None, dict(memory.db.execute("SELECT * FROM replayed")))


def set_aside(folder: Path, fault: Exception) -> None:
    log.error("%s is damaged (%s), and is set aside.", folder / STORE_FILE, fault)
    if (folder / RESCUING_FILE).exists():  # the rescue into this file did not finish, and starts again
        _keep_as_damaged(folder / STORE_FILE)
    else:
        _rename_store(folder / STORE_FILE, folder / RESCUING_FILE)


def finish_rescue(folder: Path, store: Store) -> OpenWindow | None:
    """Copy the file that was set aside into `store`. Return its part of the open window.

    A start after a power cut repeats this, because the file keeps its name until the end.
    """
    path = folder / RESCUING_FILE
    has_room = (disk_free_mb(folder) or 0) * 1_000_000 > 2 * path.stat().st_size
    copied, held, open_part = rescue_file(path, store, history=_HISTORY_WINDOWS if has_room else 0)
    if held is None:
        held = last_backlog(folder)
    lost = "an unknown number" if held is None else max(0, held - copied)
    outcome = f"Of its undelivered windows, {copied} were rescued and {lost} could not be read. "
    write_fact(store.db, "rescued", outcome)
    if isinstance(lost, int):
        retention.count_given_up(store.db, {"damaged_windows": lost})
    store.commit()
    log.error("%sThe damaged file is kept as %s.", outcome, _keep_as_damaged(path).name)
    return open_part


def rescue_problem(folder: Path, store: Store) -> str | None:
    with suppress(OSError):
        if any(folder.glob(_DAMAGED_FILES)):
            return (
                f"The store was damaged and has been set aside. {read_fact(store.db, 'rescued', str, '')}"
                "The card may be failing. Copy the damaged-* files out of the state folder, then delete them."
            )
    return None


def last_backlog(folder: Path) -> int | None:
    """How many windows were undelivered when the daemon last wrote its status file."""
    try:
        return int(msgspec.json.decode((folder / STATUS_FILE).read_bytes())["status"]["health"]["backlog"])
    except (OSError, msgspec.DecodeError, LookupError, TypeError, ValueError):
        return None


def _keep_as_damaged(path: Path) -> Path:
    # A fault that repeats must not fill the disk. The largest files are kept, because they hold the most.
    largest_first = sorted(path.parent.glob(_DAMAGED_FILES), key=lambda old: -old.stat().st_size)
    for old in largest_first[_MOST_DAMAGED_FILES - 1 :]:
        log.warning("Deleting %s, the smallest of the damaged stores.", old)
        Path(f"{old}-wal").unlink(missing_ok=True)
        old.unlink()
    return _rename_store(path, path.with_name(f"damaged-{secrets.token_hex(4)}.sqlite"))


def _rename_store(path: Path, to: Path) -> Path:
    # The write-ahead log goes first, because a new store deletes a log that has no file.
    with suppress(FileNotFoundError):
        Path(f"{path}-wal").rename(f"{to}-wal")
    return path.rename(to)


def _copy_windows(
    source: Store, target: Store, history: int, room_bytes: float = math.inf, exported_id: int = 0
) -> int:
    """Return how many undelivered windows were copied. Those up to `exported_id` are marked as exported."""
    _copy_facts_and_boots(source.db, target.db)
    ids, undelivered = _readable_ids(source.db), 0
    for number, row_id in enumerate(ids, 1):
        # Where the outbox cannot be read, the window is sent again, which does no harm.
        waiting = bool(_row(source.db, "SELECT 1 FROM outbox WHERE rowid = ?", row_id, if_unreadable=(1,)))
        if not waiting and number <= len(ids) - history:
            continue
        if retention.used_bytes(target.db) > room_bytes:
            break
        if not (window := _body(source.db, "windows", row_id, Scores)):
            continue
        setup = None
        with suppress(*READ_ERRORS):  # the window is still worth sending, as the station may have its setup
            setup = source.setup(window.setup)
        if setup:
            target.add_setup(setup)
        entries = _body(source.db, "segments", row_id, tuple[TimelineEntry, ...]) if history else None
        new_id = target.add_window(window, entries)
        undelivered += waiting
        if not waiting:
            target.mark_delivered(window)
        if row_id <= exported_id:
            write_fact(target.db, "exported", new_id)
        if number % _WINDOWS_PER_COMMIT == 0:
            target.commit()
    return undelivered


def _copy_facts_and_boots(source: sqlite3.Connection, target: sqlite3.Connection) -> None:
    facts = [(name, body) for name, body in readable_rows(source, _COPIED_FACTS) if isinstance(body, bytes)]
    target.executemany("REPLACE INTO facts VALUES (?, ?)", facts)
    for (body,) in readable_rows(source, "SELECT body FROM boots"):
        if not (boot := decode_value(body, BootRow)):
            continue
        if (known := boots.read_boot(target, boot.origin.boot)) is None:
            boots.write_boot(target, replace(boot, after_id=newest_id(target)))
        elif _clock_rank(boot) > _clock_rank(known):
            boots.correct_start(target, known, boot.origin)


def _clock_rank(boot: BootRow) -> tuple[bool, int]:
    return boot.origin.clock == "synced", boot.origin.set_at_s


def _readable_ids(db: sqlite3.Connection) -> list[int]:
    """Each window's id is looked up on its own, because a scan ends at the first bad page."""
    query = "SELECT rowid FROM windows WHERE rowid >= ? ORDER BY 1 LIMIT 1"
    ids, next_id, failures = [], 1, 0
    while failures < _MOST_FAILURES and (row := _row(db, query, next_id, if_unreadable=(0,))):
        if row[0] >= next_id:
            ids.append(row[0])
        failures = 0 if row[0] >= next_id else failures + 1
        next_id = min(max(row[0], next_id) + 1, 2**63 - 1)
    return ids


def _body(db: sqlite3.Connection, table: str, row_id: int, kind: Any) -> Any:
    row = _row(db, f"SELECT body FROM {table} WHERE rowid = ?", row_id)
    return decode_value(row[0], kind) if row else None


def _row(db: sqlite3.Connection, query: str, row_id: int, if_unreadable: Any = None) -> Any:
    try:
        return db.execute(query, (row_id,)).fetchone()
    except READ_ERRORS:
        return if_unreadable
