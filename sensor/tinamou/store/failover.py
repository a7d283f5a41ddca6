"""The store as the daemon sees it: one object that threads share, and that goes on when the disk fails.

There is one rule. When a call fails, another database takes over what can still be read, and the call is made
again. After damage that is a new file. After any other failure it is a bounded database in memory, which
holds the unsaved windows until `retry_disk` can write them back. Each database numbers its windows in a new
stream, so no number is used twice.

A mistake in a query is neither damage nor a failing disk. It is raised, and the store stays as it is.
"""

import logging
import os
import sqlite3
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from tinamou.errors import SettingsError, TinamouError
from tinamou.report.messages import Scores
from tinamou.report.windows import OpenWindow
from tinamou.store import rescue, retention, rows, schema
from tinamou.store.schema import STORE_FILE, DamageError, StoreError, closed_on_error, connect
from tinamou.store.store import Store
from tinamou.system.health import disk_free_mb
from tinamou.system.lock import FolderLock

P = ParamSpec("P")
T = TypeVar("T")
log = logging.getLogger(__name__)

MEMORY_BYTES = 20_000_000
_LEAST_FREE_MB = 5  # to go back to the disk; with less it would fail again at once, and start another stream
_DAMAGE_CODES = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB}
_QUERY_CODES = {
    sqlite3.SQLITE_ERROR,
    sqlite3.SQLITE_CONSTRAINT,
    sqlite3.SQLITE_MISMATCH,
    sqlite3.SQLITE_TOOBIG,
}


def _with_failover(
    method: Callable[Concatenate[Store, P], T],
) -> Callable[Concatenate["FailoverStore", P], T]:
    return lambda self, /, *args, **kwargs: self._call(lambda store: method(store, *args, **kwargs))


class FailoverStore:
    """Raises `TinamouError` if another daemon holds the folder, or the store is from a newer release.

    A folder that this user may not use is refused too, if the daemon was `started_by_hand`. In the field the
    cause may be a disk that has failed to mount, and then listening goes on.

    With `tentative`, an older release's store stays as it is on the disk until `confirm_upgrade`. The
    installer goes back to that release when this one does not come up, and it must then find its own store.
    """

    read_value = _with_failover(Store.read_value)
    write_value = _with_failover(Store.write_value)
    deployment = _with_failover(Store.deployment)
    resume = _with_failover(Store.resume)
    set_clock = _with_failover(Store.set_clock)
    commit = _with_failover(Store.commit)
    make_room = _with_failover(Store.make_room)
    rewind_waiting = _with_failover(Store.rewind_waiting)
    next_waiting = _with_failover(Store.next_waiting)
    acknowledge = _with_failover(Store.acknowledge)
    mark_listed = _with_failover(Store.mark_listed)
    setup = _with_failover(Store.setup)
    set_setup_waiting = _with_failover(Store.set_setup_waiting)
    waiting_setups = _with_failover(Store.waiting_setups)
    delivered = _with_failover(Store.delivered)
    windows = _with_failover(Store.windows)
    newest_windows = _with_failover(Store.newest_windows)
    entries = _with_failover(Store.entries)
    unexported_windows = _with_failover(Store.unexported_windows)
    mark_exported = _with_failover(Store.mark_exported)
    replayed_s = _with_failover(Store.replayed_s)
    backlog = _with_failover(Store.backlog)
    undelivered = _with_failover(Store.undelivered)
    given_up = _with_failover(Store.given_up)
    held_ranges = _with_failover(Store.held_ranges)

    def __init__(
        self, folder: Path, board: str, cap_bytes: int, started_by_hand: bool = False, tentative: bool = False
    ) -> None:
        self.folder, self._path = folder, folder / STORE_FILE
        self._board, self._cap_bytes, self._tentative = board, cap_bytes, tentative
        self._thread_lock, self._folder_lock = threading.RLock(), FolderLock(folder)
        self._disk_has_opened = False
        self._rescued_part: OpenWindow | None = None  # of the open window; see `rescue.without_rescued_part`
        self.unwritable: str | None = None  # why the store is in memory
        try:
            try:
                self.current = self._open_disk()
            except StoreError as fault:
                if started_by_hand and _is_forbidden(folder):
                    raise SettingsError(
                        f"This user may not use {folder}. "
                        "In the settings, name a folder of your own, such as 'state_dir: state'."
                    ) from None
                self._fail_over(fault)
        except BaseException:
            self._folder_lock.release()
            raise

    def save(
        self, closed: Sequence[OpenWindow], still_open: OpenWindow | None, replayed: Mapping[str, float]
    ) -> list[Scores]:
        """As `Store.save`, but without the entries that a rescue has already made a window of."""

        def save_the_rest(store: Store) -> list[Scores]:
            rests = [rescue.without_rescued_part(one, self._rescued_part) for one in (*closed, still_open)]
            return store.save([rest for rest in rests[:-1] if rest], rests[-1], replayed)

        return self._call(save_the_rest)

    def confirm_upgrade(self) -> None:
        self._tentative = False
        self._call(lambda store: schema.confirm_upgrade(store.db))

    def retry_disk(self, least_free_mb: int = _LEAST_FREE_MB) -> None:
        """Call this now and then. It also notices a deleted file, which SQLite would go on writing to."""
        with self._thread_lock:
            if not self.unwritable and not os.access(self._path, os.F_OK):
                self.current.db.close()
                self._fail_over(StoreError("the file has gone"))
            if not self.unwritable or (disk_free_mb(self.folder) or 0) < least_free_mb:
                return
            try:
                disk = self._open_disk()
                with closed_on_error(disk.db), _as_store_errors(), _checked_for_damage(disk.db):
                    rescue.write_back(self.current, disk)
            except DamageError as fault:
                with suppress(OSError):
                    rescue.set_aside(self.folder, fault)
            except (StoreError, TinamouError, sqlite3.Error):
                pass  # the windows stay in memory until the next try
            else:
                self.current.db.close()
                self.current, self.unwritable = disk, None
                log.info("%s can be written again.", self._path)

    def problems(self) -> list[str]:
        return self._call(self._problems)

    def close(self) -> None:
        with self._thread_lock:
            self.commit()
            self.retry_disk(least_free_mb=0)
            self.current.db.close()
            self._folder_lock.release()

    def _call(self, method: Callable[[Store], T]) -> T:
        with self._thread_lock:
            may_make_new_file = True  # only once, because a new file that fails too means a failing disk
            while not self.unwritable:
                try:
                    with _as_store_errors(), _checked_for_damage(self.current.db):
                        return method(self.current)
                except StoreError as fault:
                    self.current.db.close()
                    self._fail_over(fault, may_make_new_file)
                    may_make_new_file = False
            return method(self.current)

    def _fail_over(self, fault: StoreError, may_make_new_file: bool = True) -> None:
        if may_make_new_file and isinstance(fault, DamageError):
            try:
                with _as_store_errors():
                    rescue.set_aside(self.folder, fault)
                self.current = self._open_disk()
                return
            except StoreError as second_fault:
                fault = second_fault
        log.error("%s cannot be written: %s.", self._path, fault)
        self.current, self.unwritable = Store(connect(None), self._board, MEMORY_BYTES), str(fault)
        for name in (rescue.RESCUING_FILE, STORE_FILE):
            rescued = rescue.rescue_file(self.folder / name, self.current, room_bytes=MEMORY_BYTES // 2)
            self._rescued_part = rescued.open_part or self._rescued_part

    def _open_disk(self) -> Store:
        with _as_store_errors():
            self._folder_lock.claim()
            is_new = not self._path.exists()
            store = Store(connect(self._path, self._tentative), self._board, self._cap_bytes)
            with closed_on_error(store.db), _checked_for_damage(store.db):
                # Later in a run the worker still has the open window, so the copy on the disk is not needed.
                store.start(keep_open_window=not self._disk_has_opened)
                if (self.folder / rescue.RESCUING_FILE).exists():
                    self._rescued_part = rescue.finish_rescue(self.folder, store) or self._rescued_part
                elif is_new and not self._disk_has_opened and (lost := rescue.last_backlog(self.folder)):
                    log.error("%s has gone, with about %d undelivered window(s).", self._path, lost)
        self._disk_has_opened = True
        return store

    def _problems(self, store: Store) -> list[str]:
        cap_problem = retention.cap_problem(store.db)
        problems = [rescue.rescue_problem(self.folder, store), rows.damaged_rows_problem(store.db)]
        if self.unwritable:
            disk_problem = (
                f"The store cannot be written ({self.unwritable}), so scores are held in memory, "
                "and a restart loses those not sent. Free some space, check state_dir, or replace the card."
            )
            problems.insert(0, disk_problem)
            cap_problem = cap_problem and "Memory is full too, so old scores are given up."
        return [problem for problem in (*problems, cap_problem) if problem]


def _is_forbidden(folder: Path) -> bool:
    """Whether this user lacks the permission to keep a store there. SQLite calls that a fault of the disk."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        list(folder.iterdir())
        tempfile.TemporaryFile(dir=folder).close()
        (folder / STORE_FILE).open("r+b").close()
    except OSError as fault:
        return isinstance(fault, PermissionError)
    return False


@contextmanager
def _as_store_errors() -> Iterator[None]:
    """Raise `DamageError` for a damaged file and `StoreError` for a failing disk. Let query mistakes pass."""
    try:
        yield
    except OSError as fault:
        raise StoreError(fault.strerror or str(fault)) from fault
    except (sqlite3.Error, UnicodeError) as fault:
        if _is_query_mistake(fault):
            raise
        # An error with no code is Python's own refusal of text that is not UTF-8.
        code = getattr(fault, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)
        raise (DamageError if code & 0xFF in _DAMAGE_CODES else StoreError)(str(fault)) from fault


@contextmanager
def _checked_for_damage(db: sqlite3.Connection) -> Iterator[None]:
    """A damaged index can fail a correct query as if it were a mistake. SQLite's check tells them apart."""
    try:
        yield
    except sqlite3.Error as fault:
        if _is_query_mistake(fault):
            db.rollback()
            if (verdict := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                raise DamageError(" ".join(verdict.split())) from fault
        raise


def _is_query_mistake(fault: Exception) -> bool:
    code = getattr(fault, "sqlite_errorcode", 0)
    return code & 0xFF in _QUERY_CODES or isinstance(fault, sqlite3.ProgrammingError | sqlite3.InterfaceError)
