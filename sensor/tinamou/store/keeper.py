"""The store as the daemon sees it: shared between threads, and never failing.

    on disk      the normal state
    damaged      the file is set aside, and a new one takes over its readable, undelivered windows
    in memory    the disk is full, read-only or gone; a bounded store takes over until `retry_disk` succeeds

Each new store numbers its windows in a new stream, so no number is ever used twice.
"""

import logging
import os
import secrets
import sqlite3
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from tinamou.errors import SettingsError, TinamouError
from tinamou.store import retention
from tinamou.store.rescue import rescue, write_back
from tinamou.store.schema import UNREADABLE, DamageError, connect
from tinamou.store.store import Store
from tinamou.system.health import disk_free_mb
from tinamou.system.lock import FolderLock

P = ParamSpec("P")
T = TypeVar("T")
log = logging.getLogger(__name__)

FILE = "store.sqlite"
MEMORY_BYTES = 20_000_000
_RESCUED_TO_MEMORY = 10_000  # windows: five weeks of them
_RESCUED_TO_DISK = 200_000
_DAMAGED_KEPT = 3
_ROOM_MB = 5  # to go back to the disk; with less it would fail again at once, and start yet another stream
_FAULTS = (*UNREADABLE, OSError)
_DAMAGE = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_ERROR}


class Keeper:
    """Raises `TinamouError` if another daemon holds the folder, or the store is from a newer release.

    A folder that this user may not use is refused too, if the start is `attended`. In the field it may be a
    disk that has failed to mount, and then listening goes on.
    """

    def __init__(self, folder: Path, board: str, cap_bytes: int, attended: bool = False) -> None:
        self.folder, self._path = folder, folder / FILE
        self._board, self._cap_bytes = board, cap_bytes
        self._lock = threading.RLock()
        self._claim = FolderLock(folder)
        self._opened = False
        self.unwritable: str | None = None  # why the store is in memory
        try:
            self._store = self._open_disk()
        except _FAULTS as fault:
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
                    return method(self._store, *args, **kwargs)
                except _FAULTS as fault:
                    self._fall_back(fault, may_renew=not attempt)
            return method(self._store, *args, **kwargs)

    @property
    def generation(self) -> object:
        return self._store.generation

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
                write_back(self._store, disk)
            except (*_FAULTS, TinamouError) as fault:
                if disk:
                    disk.db.close()
                if _is_damage(fault):
                    with suppress(OSError):
                        self._set_aside(fault)
                return
            self._store.db.close()
            self._store, self.unwritable = disk, None
            log.info("%s can be written again.", self._path)

    def problems(self) -> list[str]:
        problems = []
        if self.unwritable:
            problems.append(
                f"The store cannot be written ({self.unwritable}), so scores are held in memory, "
                "and a restart loses those not sent. Free some space, check state_dir, or replace the card."
            )
        if self._damaged():
            problems.append(
                "The store was damaged and has been set aside. The card may be failing. "
                "Copy the damaged-* files out of the state folder, then delete them."
            )
        if squeezed := self.use(lambda store: retention.problem(store.db)):
            problems.append(
                "Memory is full too, so old scores are given up." if self.unwritable else squeezed
            )
        return problems

    def close(self) -> None:
        with self._lock:
            self.use(Store.commit)
            self.retry_disk(room_mb=0)
            self._store.db.close()
            self._claim.release()

    def _open_disk(self) -> Store:
        self._claim.claim()
        store = Store(connect(self._path), self._board, self._cap_bytes)
        try:
            if self._opened:
                store.start_afresh()
            else:
                store.close_leftover()
        except BaseException:
            store.db.close()
            raise
        self._opened = True
        return store

    def _fall_back(self, fault: Exception, may_renew: bool = True) -> None:
        if self._opened:
            self._store.db.close()
        source = self._path
        if may_renew and _is_damage(fault):
            renewed = None
            try:
                source = self._set_aside(fault)
                renewed = self._open_disk()
                rescue(source, renewed, _RESCUED_TO_DISK, intact=False)
                self._store = renewed
                return
            except _FAULTS as further:
                fault = further
                if renewed:
                    renewed.db.close()
        self._store = Store(connect(None), self._board, MEMORY_BYTES)
        self.unwritable = getattr(fault, "strerror", None) or str(fault)
        log.error("%s cannot be written: %s.", self._path, self.unwritable)
        rescue(source, self._store, _RESCUED_TO_MEMORY, intact=source == self._path and not _is_damage(fault))

    def _set_aside(self, fault: Exception) -> Path:
        # A fault that repeats must not fill the disk. The largest files hold the most.
        for old in sorted(self._damaged(), key=lambda path: -path.stat().st_size)[_DAMAGED_KEPT - 1 :]:
            log.warning("Deleting %s, the smallest of the damaged stores.", old)
            Path(f"{old}-wal").unlink(missing_ok=True)
            old.unlink()
        aside = self.folder / f"damaged-{secrets.token_hex(4)}.sqlite"
        self._path.rename(aside)
        with suppress(FileNotFoundError):
            Path(f"{self._path}-wal").rename(f"{aside}-wal")
        log.error("%s is damaged (%s). It is set aside as %s.", self._path, fault, aside.name)
        return aside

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


def _is_damage(fault: Exception) -> bool:
    code = getattr(fault, "sqlite_errorcode", None)
    if code is None:  # Python's own refusal of text that is not UTF-8 is an OperationalError with no code
        return isinstance(fault, DamageError | UnicodeError | sqlite3.OperationalError)
    return code & 0xFF in _DAMAGE
