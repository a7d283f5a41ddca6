"""One daemon to a state folder. The system lets go of the lock however the process ends."""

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
        """Makes the folder. Call it again in case the folder has been deleted or mounted anew."""
        self._folder.mkdir(parents=True, exist_ok=True)
        bolt = _bolt(self._folder)
        if (
            self._handle is not None
            and bolt.exists()
            and os.path.samestat(os.fstat(self._handle), bolt.stat())
        ):
            return
        self.release()
        for _ in range(10):  # `is_in_use` holds the lock for an instant
            self._handle = _take(self._folder, shared=False)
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
    if (handle := _take(folder, shared=True)) is not None:
        os.close(handle)
    return handle is None


def _bolt(folder: Path) -> Path:
    """Locking the folder itself needs no writing, so it works on a full disk. Windows locks only files."""
    return folder / "lock" if sys.platform == "win32" else folder


def _take(folder: Path, shared: bool) -> int | None:
    """A handle that holds the lock, or None if another has it."""
    handle = os.open(_bolt(folder), os.O_RDWR | os.O_CREAT if sys.platform == "win32" else os.O_RDONLY)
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
