"""Finished recordings, kept on disk until the table is whole, so that an interrupted run resumes."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from tinamou.analyze.scoring import AnalyzedRecording, AnalyzeOptions
from tinamou.errors import TinamouError

_FORMAT_VERSION = 2
RESUME_SUFFIX = ".tinamou-resume"


def result_key(options: AnalyzeOptions, fingerprint: str, path: Path) -> bytes:
    """Another model, option, format or state of the file gives another key, so results never mix."""
    try:
        stat = path.stat()
        # A copy can keep the size and the modification time, but not the change time.
        state = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    except OSError:
        state = []  # scoring will name the fault
    selection = [options.needs_regions, options.all_scores, options.threshold]
    used_options = [options.channel, str(options.zone), *selection, options.time_from]
    parts = [_FORMAT_VERSION, fingerprint, used_options, path.absolute(), state]
    return hashlib.sha256(ascii(parts).encode()).digest()


class ResumeCache:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def __contains__(self, key: bytes) -> bool:
        return bool(self._database.execute("SELECT 1 FROM results WHERE key = ?", [key]).fetchone())

    def __getitem__(self, key: bytes) -> AnalyzedRecording:
        if (scored := self.get(key)) is None:
            raise KeyError(key)
        return scored

    def get(self, key: bytes) -> AnalyzedRecording | None:
        row = self._database.execute("SELECT body FROM results WHERE key = ?", [key]).fetchone()
        return msgspec.msgpack.decode(row[0], type=AnalyzedRecording) if row else None

    def __setitem__(self, key: bytes, scored: AnalyzedRecording) -> None:
        self._database.execute("REPLACE INTO results VALUES (?, ?)", [key, msgspec.msgpack.encode(scored)])


@contextmanager
def open_resume_cache(path: Path | None) -> Iterator[ResumeCache]:
    """The file is kept only if the block fails after it has stored a result. With no path it is temporary."""
    should_delete = False
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path or "", timeout=0, isolation_level=None)) as database:
            # The lock is held to the end, which keeps a second run away from the same output.
            database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                f"PRAGMA cache_size = 64; PRAGMA user_version = {_FORMAT_VERSION};"
                "CREATE TABLE IF NOT EXISTS results (key BLOB PRIMARY KEY, body BLOB);"
            )
            try:
                yield ResumeCache(database)
            except BaseException:
                should_delete = not database.execute("SELECT 1 FROM results").fetchone()
                raise
            should_delete = True
    except sqlite3.Error as fault:
        if getattr(fault, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise TinamouError(
                f"Another run is using {path}. Wait for it, or name another --output."
            ) from None
        raise TinamouError(
            f"{path or 'A temporary file'} cannot hold the results so far ({fault}). "
            "Check the folder's permissions and free space; if the file is damaged, delete it."
        ) from None
    finally:
        if path and should_delete:
            path.unlink(missing_ok=True)
