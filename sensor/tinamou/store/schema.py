"""The SQLite file: its tables, its version, how it is opened and how values are packed into it."""

import sqlite3
import sys
import zlib
from pathlib import Path
from typing import TypeVar

import msgspec

from tinamou.errors import TinamouError

T = TypeVar("T")

VERSION = 1
_APPLICATION_ID = int.from_bytes(b"Tina")
_TABLES = f"""
BEGIN;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {VERSION};
CREATE TABLE facts (name TEXT PRIMARY KEY, body BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE setups (id TEXT PRIMARY KEY, waiting INTEGER NOT NULL, body BLOB NOT NULL);
CREATE TABLE streams (stream TEXT NOT NULL UNIQUE, sensor TEXT NOT NULL, last INTEGER NOT NULL);
-- Live boots only. Windows up to `after` are older; the newest one ended at `edge_s`, its sound at `until_s`.
CREATE TABLE boots (
    boot TEXT PRIMARY KEY, utc_s INTEGER NOT NULL, clock TEXT NOT NULL, after INTEGER NOT NULL,
    starts INTEGER NOT NULL DEFAULT 0, edge_s INTEGER NOT NULL DEFAULT 0, until_s REAL NOT NULL DEFAULT 0
) WITHOUT ROWID;
-- The open window, a minute of it per row.
CREATE TABLE open (id INTEGER PRIMARY KEY, setup TEXT NOT NULL, body BLOB NOT NULL);
-- `odometer_s` adds up the windows' lengths. It gives their age whatever the clock says.
CREATE TABLE windows (
    id INTEGER PRIMARY KEY, stream TEXT NOT NULL, seq INTEGER NOT NULL, boot TEXT NOT NULL,
    odometer_s INTEGER NOT NULL, body BLOB NOT NULL, UNIQUE (stream, seq)
);
-- Both by the id of their window: its entries, and that no broker has acknowledged it.
CREATE TABLE segments (id INTEGER PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE outbox (id INTEGER PRIMARY KEY);
CREATE TABLE replayed (recording TEXT PRIMARY KEY, done_s REAL NOT NULL) WITHOUT ROWID;
COMMIT;
"""


class DamageError(Exception):
    """The file opens, but does not hold what was written."""


# SQLite quotes a damaged table in its message, which Python then fails to decode.
UNREADABLE = (sqlite3.Error, DamageError, UnicodeError)


def connect(path: Path | None) -> sqlite3.Connection:
    """Open or make a store for writing; in memory without a path."""
    db = sqlite3.connect(path or ":memory:", check_same_thread=False)
    try:
        # Exclusive, or SQLite would map an index file that the kernel writes to the card after each commit.
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        if _is_new(db, path):
            db.execute("PRAGMA page_size = 1024")  # a commit writes whole pages
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
            db.execute("PRAGMA journal_mode = WAL")
            db.executescript(_TABLES)
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA secure_delete = OFF")
        db.execute("PRAGMA temp_store = MEMORY")
        db.execute("PRAGMA journal_size_limit = 1100000")  # just over the 1,000 pages between checkpoints
    except BaseException:
        db.close()
        raise
    return db


def connect_read_only(path: Path) -> sqlite3.Connection:
    """With no lock and no index file, this works on a full or read-only disk. No daemon may be writing."""
    vfs = "win32-none" if sys.platform == "win32" else "unix-none"
    db = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&vfs={vfs}", uri=True)
    try:
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        _is_new(db, path)
    except BaseException:
        db.close()
        raise
    return db


def _is_new(db: sqlite3.Connection, path: Path | None) -> bool:
    application, version = (
        db.execute(f"PRAGMA {key}").fetchone()[0] for key in ("application_id", "user_version")
    )
    if application == _APPLICATION_ID and version > VERSION:
        raise TinamouError(
            f"{path} was written by a newer Tinamou (store version {version}; this release reads {VERSION}). "
            "Install that release again, or choose another state_dir."
        )
    if (application, version) == (_APPLICATION_ID, VERSION):
        return False
    if db.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise DamageError("it is not a Tinamou store")
    return True


def freeze(value: object) -> bytes:
    """zlib also gives each value a checksum, which SQLite does not."""
    return zlib.compress(msgspec.msgpack.encode(value))


def thaw(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(zlib.decompress(body), type=kind)
    except (zlib.error, msgspec.DecodeError, TypeError) as fault:
        raise DamageError(str(fault)) from None


def fact(db: sqlite3.Connection, name: str, kind: type[T], default: T) -> T:
    row = db.execute("SELECT body FROM facts WHERE name = ?", (name,)).fetchone()
    return thaw(row[0], kind) if row else default


def set_fact(db: sqlite3.Connection, name: str, value: object) -> None:
    db.execute("REPLACE INTO facts VALUES (?, ?)", (name, freeze(value)))
