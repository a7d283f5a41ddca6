"""The store as the daemon sees it: shared between threads, and never failing.

    on disk      the normal state
    damaged      the file is set aside, and a new one takes over what can be read of it
    in memory    the disk is full, read-only or gone; a bounded store takes over until `retry_disk` succeeds

Each store that is opened numbers its windows in a new stream, so no number is ever used twice. A mistake in a
query is neither damage nor a failing disk. It is raised, and the store stays as it is.
"""

import logging
import os
import secrets
import sqlite3
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

import msgspec

from tinamou.errors import SettingsError, TinamouError
from tinamou.store import retention
from tinamou.store.rescue import rescue, write_back
from tinamou.store.rows import damage_problem, fact, set_fact
from tinamou.store.schema import UNREADABLE, DamageError, confirm_upgrade, connect
from tinamou.store.store import Store
from tinamou.system.health import disk_free_mb
from tinamou.system.lock import FolderLock

P = ParamSpec("P")
T = TypeVar("T")
log = logging.getLogger(__name__)

FILE = "store.sqlite"
MEMORY_BYTES = 20_000_000
STATUS_FILE = "status.json"
_RESCUING = "rescuing.sqlite"  # a damaged file, until all that can be read of it is in the new store
_DAMAGED_KEPT = 3
_ROOM_MB = 5  # to go back to the disk; with less it would fail again at once, and start yet another stream
_FAULTS = (*UNREADABLE, OSError)
_DAMAGE = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB}
_MISTAKES = {sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_TOOBIG}


def _with_failover(
    method: Callable[Concatenate[Store, P], T],
) -> Callable[Concatenate["FailoverStore", P], T]:
    return lambda self, *args, **kwargs: self.use(method, *args, **kwargs)


class FailoverStore:
    """Raises `TinamouError` if another daemon holds the folder, or the store is from a newer release.

    A folder that this user may not use is refused too, if the start is `attended`. In the field it may be a
    disk that has failed to mount, and then listening goes on.

    If the start is `tentative`, an older store stays as it is on the disk until `confirm_upgrade`. The
    installer goes back to the older release when this one does not come up, and that must find its own store.
    """

    recall = _with_failover(Store.recall)
    remember = _with_failover(Store.remember)
    deployment = _with_failover(Store.deployment)
    resume = _with_failover(Store.resume)
    set_clock = _with_failover(Store.set_clock)
    save = _with_failover(Store.save)
    commit = _with_failover(Store.commit)
    make_room = _with_failover(Store.make_room)
    acknowledge = _with_failover(Store.acknowledge)
    note_listed = _with_failover(Store.note_listed)
    set_setup_waiting = _with_failover(Store.set_setup_waiting)
    offer_setup = _with_failover(Store.offer_setup)
    waiting_setups = _with_failover(Store.waiting_setups)
    setup = _with_failover(Store.setup)
    next_waiting = _with_failover(Store.next_waiting)
    rewind_waiting = _with_failover(Store.rewind_waiting)
    delivered = _with_failover(Store.delivered)
    windows = _with_failover(Store.windows)
    newest = _with_failover(Store.newest)
    entries = _with_failover(Store.entries)
    replayed_s = _with_failover(Store.replayed_s)
    backlog = _with_failover(Store.backlog)
    undelivered = _with_failover(Store.undelivered)
    lost_windows = _with_failover(Store.lost_windows)
    unexported = _with_failover(Store.unexported)
    mark_exported = _with_failover(Store.mark_exported)
    holdings = _with_failover(Store.holdings)

    def __init__(
        self, folder: Path, board: str, cap_bytes: int, attended: bool = False, tentative: bool = False
    ) -> None:
        self.folder, self._path = folder, folder / FILE
        self._board, self._cap_bytes = board, cap_bytes
        self._lock = threading.RLock()
        self._claim = FolderLock(folder)
        self._opened, self._tentative = False, tentative
        self.unwritable: str | None = None  # why the store is in memory
        try:
            self.current = self._open_disk()
        except _FAULTS as fault:
            if _is_mistake(fault):
                self._claim.release()
                raise
            if attended and (isinstance(fault, PermissionError) or _is_another_users(folder)):
                self._claim.release()
                raise SettingsError(
                    f"This user may not use {folder}. "
                    "In the settings, name a folder of your own, such as 'state_dir: state'."
                ) from None
            self._fall_back(fault)
        except TinamouError:
            self._claim.release()
            raise

    def use(self, method: Callable[Concatenate[Store, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a method of `Store`. If the store fails, call it again on the one that takes over."""
        with self._lock:
            for attempt in range(2):
                if self.unwritable:
                    break
                try:
                    with _checked_for_damage(self.current.db):
                        return method(self.current, *args, **kwargs)
                except _FAULTS as fault:
                    if _is_mistake(fault):
                        raise
                    self._fall_back(fault, may_renew=not attempt)
            return method(self.current, *args, **kwargs)

    def confirm_upgrade(self) -> None:
        with self._lock:
            self._tentative = False
            self.use(lambda store: confirm_upgrade(store.db))

    def retry_disk(self, room_mb: int = _ROOM_MB) -> None:
        """Call now and then. It also notices a file that was deleted, which SQLite would go on writing to."""
        with self._lock:
            if not self.unwritable and not os.access(self._path, os.F_OK):
                self._fall_back(OSError(None, "the file has gone"))
            if not self.unwritable or (disk_free_mb(self.folder) or 0) < room_mb:
                return
            disk = None
            try:
                disk = self._open_disk()
                with _checked_for_damage(disk.db):
                    write_back(self.current, disk)
            except (*_FAULTS, TinamouError) as fault:
                if disk:
                    disk.db.close()
                if _is_damage(fault):
                    with suppress(OSError):
                        self._set_aside(fault)
                return
            self.current.db.close()
            self.current, self.unwritable = disk, None
            log.info("%s can be written again.", self._path)

    def problems(self) -> list[str]:
        problems = []
        if self.unwritable:
            problems.append(
                f"The store cannot be written ({self.unwritable}), so scores are held in memory, "
                "and a restart loses those not sent. Free some space, check state_dir, or replace the card."
            )
        if self._damaged():
            outcome = self.use(lambda store: fact(store.db, "rescued", str, ""))
            problems.append(
                f"The store was damaged and has been set aside. {outcome}The card may be failing. "
                "Copy the damaged-* files out of the state folder, then delete them."
            )
        if damage := self.use(lambda store: damage_problem(store.db)):
            problems.append(damage)
        if squeezed := self.use(lambda store: retention.problem(store.db)):
            problems.append(
                "Memory is full too, so old scores are given up." if self.unwritable else squeezed
            )
        return problems

    def close(self) -> None:
        with self._lock:
            self.commit()
            self.retry_disk(room_mb=0)
            self.current.db.close()
            self._claim.release()

    def _open_disk(self) -> Store:
        self._claim.claim()
        rescuing, is_new = (self.folder / _RESCUING).exists(), not self._path.exists()
        store = Store(connect(self._path, self._tentative), self._board, self._cap_bytes)
        try:
            with _checked_for_damage(store.db):
                if self._opened:
                    store.rescued_head = self.current.rescued_head
                    store.drop_leftover()  # it has been counted in memory
                else:
                    store.close_leftover()
                if rescuing:
                    self._finish_rescue(store)
                elif is_new and not self._opened and (lost := _last_backlog(self.folder)):
                    log.error("%s has gone, with about %d undelivered window(s).", self._path, lost)
        except BaseException:
            store.db.close()
            raise
        self._opened = True
        return store

    def _finish_rescue(self, store: Store) -> None:
        """A start after a power cut repeats this, because the file keeps its name until the end."""
        source = self.folder / _RESCUING
        roomy = (disk_free_mb(self.folder) or 0) * 1_000_000 > 2 * source.stat().st_size
        copied, held = rescue(source, store, sys.maxsize, with_history=roomy)
        if held is None:
            held = _last_backlog(self.folder)
        lost = "an unknown number" if held is None else max(0, held - copied)
        outcome = f"Of its undelivered windows, {copied} were rescued and {lost} could not be read. "
        set_fact(store.db, "rescued", outcome)
        if isinstance(lost, int):
            retention.count_given_up(store.db, {"damaged_windows": lost})
        store.commit()
        log.error("%sThe damaged file is kept as %s.", outcome, self._keep_damaged(source).name)

    def _fall_back(self, fault: Exception, may_renew: bool = True) -> None:
        if self._opened:
            self.current.db.close()
        if may_renew and _is_damage(fault):
            try:
                self._set_aside(fault)
                self.current = self._open_disk()
                return
            except _FAULTS as further:
                fault = further
        memory = Store(connect(None), self._board, MEMORY_BYTES)
        memory.rescued_head = self.current.rescued_head if self._opened else None
        self.current, self.unwritable = memory, getattr(fault, "strerror", None) or str(fault)
        log.error("%s cannot be written: %s.", self._path, self.unwritable)
        for source in (self.folder / _RESCUING, self._path):
            rescue(source, memory, MEMORY_BYTES // 2, with_history=False)

    def _set_aside(self, fault: Exception) -> None:
        log.error("%s is damaged (%s), and is set aside.", self._path, fault)
        if (self.folder / _RESCUING).exists():  # the rescue into this file did not finish, and starts again
            self._keep_damaged(self._path)
        else:
            _rename_store(self._path, self.folder / _RESCUING)

    def _keep_damaged(self, path: Path) -> Path:
        # A fault that repeats must not fill the disk. The largest files hold the most.
        for old in sorted(self._damaged(), key=lambda path: -path.stat().st_size)[_DAMAGED_KEPT - 1 :]:
            log.warning("Deleting %s, the smallest of the damaged stores.", old)
            Path(f"{old}-wal").unlink(missing_ok=True)
            old.unlink()
        _rename_store(path, kept := self.folder / f"damaged-{secrets.token_hex(4)}.sqlite")
        return kept

    def _damaged(self) -> list[Path]:
        try:
            return list(self.folder.glob("damaged-*.sqlite"))
        except OSError:
            return []


def _is_another_users(folder: Path) -> bool:
    """SQLite calls that a fault of the disk."""
    try:
        tempfile.TemporaryFile(dir=folder).close()
        (folder / FILE).open("r+b").close()
    except OSError as fault:
        return isinstance(fault, PermissionError)
    return False


def _rename_store(path: Path, to: Path) -> None:
    # The log goes first, because a new store deletes a log that has no file.
    with suppress(FileNotFoundError):
        Path(f"{path}-wal").rename(f"{to}-wal")
    path.rename(to)


def _last_backlog(folder: Path) -> int | None:
    """How many windows were undelivered when the daemon last wrote its status file."""
    try:
        return int(msgspec.json.decode((folder / STATUS_FILE).read_bytes())["status"]["health"]["backlog"])
    except (OSError, msgspec.DecodeError, LookupError, TypeError, ValueError):
        return None


@contextmanager
def _checked_for_damage(db: sqlite3.Connection) -> Iterator[None]:
    """A damaged index can fail a sound query as if it were mistaken. SQLite's own check tells them apart."""
    try:
        yield
    except sqlite3.Error as fault:
        if _is_mistake(fault):
            db.rollback()
            if (verdict := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                raise DamageError(" ".join(verdict.split())) from fault
        raise


def _is_mistake(fault: Exception) -> bool:
    code = getattr(fault, "sqlite_errorcode", None) or 0
    return code & 0xFF in _MISTAKES or isinstance(fault, sqlite3.ProgrammingError | sqlite3.InterfaceError)


def _is_damage(fault: Exception) -> bool:
    code = getattr(fault, "sqlite_errorcode", None)
    if code is None:  # Python's own refusal of text that is not UTF-8 is an OperationalError with no code
        return isinstance(fault, DamageError | UnicodeError | sqlite3.OperationalError)
    return code & 0xFF in _DAMAGE
