"""The SQLite file: its tables, its version, how it is opened and upgraded, and how values are encoded."""

import sqlite3
import sys
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from tinamou.errors import TinamouError
from tinamou.report.windows import TimeOrigin
from tinamou.system.files import write_atomically

T = TypeVar("T")

STORE_FILE = "store.sqlite"
VERSION = 2
_APPLICATION_ID = int.from_bytes(b"Tina")
_TABLES_SINCE_VERSION_1 = (
    "facts (name TEXT PRIMARY KEY, body BLOB NOT NULL) WITHOUT ROWID",
    "setups (id TEXT PRIMARY KEY, waiting INTEGER NOT NULL, body BLOB NOT NULL)",
    "streams (stream TEXT NOT NULL UNIQUE, sensor TEXT NOT NULL, last INTEGER NOT NULL)",
    # The open window, a minute of it per row.
    "open (id INTEGER PRIMARY KEY, setup TEXT NOT NULL, body BLOB NOT NULL)",
    # `odometer_s` adds up the windows' lengths. It gives their age whatever the clock says.
    "windows (id INTEGER PRIMARY KEY, stream TEXT NOT NULL, seq INTEGER NOT NULL, boot TEXT NOT NULL, "
    "odometer_s INTEGER NOT NULL, body BLOB NOT NULL, UNIQUE (stream, seq))",
    # These two use the id of their window. One holds its entries, and one marks it as undelivered.
    "segments (id INTEGER PRIMARY KEY, body BLOB NOT NULL)",
    "outbox (id INTEGER PRIMARY KEY)",
    "replayed (recording TEXT PRIMARY KEY, done_s REAL NOT NULL) WITHOUT ROWID",
)
_TABLES_SINCE_VERSION_2 = (
    "boots (boot TEXT PRIMARY KEY, body BLOB NOT NULL) WITHOUT ROWID",
    # The streams that a status has listed since their last delivery. A higher `turn` was listed later.
    "listed (stream TEXT PRIMARY KEY, turn INTEGER NOT NULL) WITHOUT ROWID",
    # The rows that could not be read, each with its name in words and when it was found.
    "damaged (name TEXT PRIMARY KEY, odometer_s INTEGER NOT NULL) WITHOUT ROWID",
)
_BOOTS_OF_VERSION_1 = "SELECT boot, utc_s, clock, after, starts, edge_s, until_s FROM boots"


class BootRow(msgspec.Struct, frozen=True, array_like=True):
    """A row of `boots`, which holds live boots only. All of its windows have ids above `after_id`.

    Its newest window used `setup`, and ended at `edge_s`. That window's last entry ended at `until_s`.
    """

    origin: TimeOrigin
    after_id: int
    starts: int = 0
    edge_s: int = 0
    until_s: float = 0
    setup: str = ""


class StoreError(Exception):
    """The disk or the file has failed."""


class DamageError(StoreError):
    """The file opens, but does not hold what was written."""


class _TentativeConnection(sqlite3.Connection):
    """While `commits_held`, nothing is committed, so that closing or a crash leaves the file as it was."""

    commits_held = False

    def commit(self) -> None:
        if not self.commits_held:
            super().commit()


# SQLite quotes a damaged table in its message, which Python then fails to decode.
READ_ERRORS = (sqlite3.Error, DamageError, UnicodeError)


def connect(path: Path | None, tentative: bool = False) -> sqlite3.Connection:
    """Open a store for writing, and make or upgrade it if need be. Without a path it is in memory.

    A `tentative` upgrade, with all that is written after it, lasts only once `confirm_upgrade` is called.
    """
    if path is None:
        return _empty_store()
    if not path.exists():
        # The file appears whole or not at all, so an empty one is always damage.
        Path(f"{path}-wal").unlink(missing_ok=True)
        with closing(_empty_store()) as empty:
            write_atomically(path, empty.serialize(), 0o644)
    if not path.stat().st_size:
        raise DamageError("it is empty")
    db = sqlite3.connect(path, check_same_thread=False, factory=_TentativeConnection)
    with closed_on_error(db):
        # Without this, SQLite would map an index file that the kernel writes to the card after each commit.
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        version = _version(db, path)
        _check_tables(db, version)
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA secure_delete = OFF")
        db.execute("PRAGMA temp_store = MEMORY")
        db.execute("PRAGMA journal_size_limit = 1100000")  # just over the 1,000 pages between checkpoints
        if version == 1:
            db.commits_held = tentative
            _upgrade(db)
        return db


def confirm_upgrade(db: sqlite3.Connection) -> None:
    if isinstance(db, _TentativeConnection) and db.commits_held:
        db.commits_held = False
        db.commit()


def connect_read_only(path: Path, salvage: bool = False) -> sqlite3.Connection:
    """With no lock and no index file, this works on a full or read-only disk. No daemon may be writing.

    A store of version 1 is left as it is, and read through temporary tables. With `salvage`, the version is
    not checked, and SQLite reads what it can of a file that is cut short or has a damaged schema.
    """
    if not path.stat().st_size:  # SQLite would delete its write-ahead log
        raise DamageError("it is empty")
    vfs = "win32-none" if sys.platform == "win32" else "unix-none"
    with closed_on_error(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&vfs={vfs}", uri=True)) as db:
        db.execute(f"PRAGMA writable_schema = {salvage}")
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        db.execute("PRAGMA temp_store = MEMORY")
        if (db.execute("PRAGMA user_version").fetchone()[0] if salvage else _version(db, path)) == 1:
            _add_tables_of_version_2(db, "temp", list(readable_rows(db, _BOOTS_OF_VERSION_1)))
            db.commit()
        db.execute("PRAGMA query_only = true")
        return db


def encode_value(value: object) -> bytes:
    """Compression with zlib also gives each value a checksum, which SQLite does not."""
    return zlib.compress(msgspec.msgpack.encode(value))


def decode_value(body: bytes, kind: type[T]) -> T | None:
    """None if the value is damaged."""
    try:
        return msgspec.msgpack.decode(zlib.decompress(body), type=kind)
    except (zlib.error, msgspec.DecodeError, TypeError):
        return None


def readable_rows(db: sqlite3.Connection, query: str) -> Iterator[Any]:
    """The query's rows, up to the first that cannot be read."""
    with suppress(*READ_ERRORS):
        yield from db.execute(query)


@contextmanager
def closed_on_error(db: sqlite3.Connection) -> Iterator[sqlite3.Connection]:
    try:
        yield db
    except BaseException:
        db.close()
        raise


def _empty_store() -> sqlite3.Connection:
    db = sqlite3.connect(":memory:", check_same_thread=False)
    db.execute("PRAGMA page_size = 1024")  # a commit writes whole pages
    db.execute("PRAGMA auto_vacuum = INCREMENTAL")
    db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {VERSION}")
    for table in _TABLES_SINCE_VERSION_1 + _TABLES_SINCE_VERSION_2:
        db.execute(f"CREATE TABLE {table}")
    return db


def _version(db: sqlite3.Connection, path: Path) -> int:
    application, version = (
        db.execute(f"PRAGMA {key}").fetchone()[0] for key in ("application_id", "user_version")
    )
    if application != _APPLICATION_ID or not 1 <= version < 256:
        raise DamageError("it is not a Tinamou store")
    if version > VERSION:
        raise TinamouError(
            f"{path} was written by a newer Tinamou (store version {version}; this release reads {VERSION}). "
            "Install that release again, or choose another state_dir."
        )
    return int(version)


def _check_tables(db: sqlite3.Connection, version: int) -> None:
    """A changed letter in the schema passes SQLite's own checks, and would look like a mistake in a query."""
    try:
        stored = {"".join(str(sql).split()) for (sql,) in db.execute("SELECT sql FROM sqlite_master")}
        if version == 1:
            db.execute(f"{_BOOTS_OF_VERSION_1} LIMIT 0")
    except sqlite3.OperationalError as fault:
        if getattr(fault, "sqlite_errorcode", None) == sqlite3.SQLITE_ERROR:  # also for a bad format byte
            raise DamageError(str(fault)) from None
        raise
    for table in _TABLES_SINCE_VERSION_1 + (_TABLES_SINCE_VERSION_2 if version > 1 else ()):
        if "".join(f"CREATE TABLE {table}".split()) not in stored:
            raise DamageError(f"its table {table.split()[0]} is missing or changed")


def _upgrade(db: sqlite3.Connection) -> None:
    """Go from version 1 to 2 in one transaction, so that a power cut leaves one or the other."""
    db.execute("BEGIN")
    boots = db.execute(_BOOTS_OF_VERSION_1).fetchall()
    db.execute("DROP TABLE boots")
    _add_tables_of_version_2(db, "main", boots)
    for (body,) in db.execute("SELECT body FROM facts WHERE name = 'stream'").fetchall():
        if stream := decode_value(body, tuple[str, str, str]):  # it begins with the board's serial number
            db.execute("REPLACE INTO facts VALUES ('board', ?)", (encode_value(stream[0]),))
    db.execute("DELETE FROM facts WHERE name = 'stream'")
    db.execute(f"PRAGMA user_version = {VERSION}")
    db.commit()


def _add_tables_of_version_2(db: sqlite3.Connection, place: str, old_boots: list[Any]) -> None:
    for table in _TABLES_SINCE_VERSION_2:
        db.execute(f"CREATE TABLE {place}.{table}")
    for boot, utc_s, clock, *rest in old_boots:
        body = encode_value(BootRow(TimeOrigin(boot, utc_s, clock), *rest))
        db.execute(f"INSERT OR IGNORE INTO {place}.boots VALUES (?, ?)", (boot, body))
