"""Finished recordings, kept on disk until the table is whole, so that an interrupted run resumes."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from tinamou.analyze.output import is_stream
from tinamou.analyze.scoring import AnalyzedRecording, ScoringJob
from tinamou.errors import TinamouError

FORMAT = 2
RESUME_SUFFIX = ".tinamou-resume"


def resume_path(output: Path | None, is_folder: bool) -> Path | None:
    if output is None or is_stream(output):
        return None
    output = output.resolve()
    path = output / RESUME_SUFFIX if is_folder else output.with_name(output.name + RESUME_SUFFIX)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def result_key(job: ScoringJob, path: Path) -> bytes:
    """Another model, option, format or state of the file gives another key, so results never mix."""
    try:
        stat = path.stat()
        # A copy can keep the size and the modification time, but not the change time.
        state = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    except OSError:
        state = []  # scoring will name the fault
    options = [job.channel, str(job.zone), job.find_regions, job.everything, job.threshold, job.time_from]
    parts = [FORMAT, job.fingerprint, options, path.absolute(), state]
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
    """The file stays only if the block fails after a result was kept. With no path it is a nameless one."""
    unwanted = False
    try:
        with closing(sqlite3.connect(path or "", timeout=0, isolation_level=None)) as database:
            # The lock is held to the end, which keeps a second run away from the same output.
            database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                f"PRAGMA cache_size = 64; PRAGMA user_version = {FORMAT};"
                "CREATE TABLE IF NOT EXISTS results (key BLOB PRIMARY KEY, body BLOB);"
            )
            try:
                yield ResumeCache(database)
            except BaseException:
                unwanted = not database.execute("SELECT 1 FROM results").fetchone()
                raise
            unwanted = True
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
        if path and unwanted:
            path.unlink(missing_ok=True)
