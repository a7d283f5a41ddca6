"""The lock that keeps a second daemon out of a state folder. It is released however the process ends."""

import os
import sys
import time
from pathlib import Path

from tinamou.errors import TinamouError


class FolderLock:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._handle: int | None = None

    def claim(self) -> None:
        """Make the folder and lock it. A second call locks it again if it has been deleted or remounted."""
        self._folder.mkdir(parents=True, exist_ok=True)
        path = _lock_path(self._folder)
        if (
            self._handle is not None
            and path.exists()
            and os.path.samestat(os.fstat(self._handle), path.stat())
        ):
            return
        self.release()
        for _ in range(10):  # `is_in_use` holds the lock for an instant
            self._handle = _try_lock(self._folder, shared=False)
            if self._handle is not None:
                return
            time.sleep(0.1)
        raise TinamouError(
            f"{self._folder} is in use by another 'tinamou run'. Stop that one, or choose another state_dir."
        )

    def release(self) -> None:
        if self._handle is not None:
            os.close(self._handle)
            self._handle = None


def is_in_use(folder: Path) -> bool:
    if not folder.is_dir():
        return False
    if (handle := _try_lock(folder, shared=True)) is not None:
        os.close(handle)
    return handle is None


def _lock_path(folder: Path) -> Path:
    """Locking the folder itself needs no writing, so it works on a full disk. Windows locks only files."""
    return folder / "lock" if sys.platform == "win32" else folder


def _try_lock(folder: Path, shared: bool) -> int | None:
    """A handle that holds the lock, or None if another has it."""
    handle = os.open(_lock_path(folder), os.O_RDWR | os.O_CREAT if sys.platform == "win32" else os.O_RDONLY)
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(handle, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(handle, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except OSError as fault:
        os.close(handle)
        if isinstance(fault, BlockingIOError | PermissionError):
            return None
        raise
    return handle
