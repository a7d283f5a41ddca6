"""Where a table goes. It appears whole or not at all, and replaces only an untouched table of our own.

No header can show that nobody has corrected a table, so each table's hash is kept in the user's cache.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from tinamou.errors import UsageError
from tinamou.model.bundle import file_sha256
from tinamou.recordings.files import RECORDING_SUFFIXES

NOT_LISTENED_FILE = "not-listened.csv"


class OutputFiles:
    def __init__(self) -> None:
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (never raises)
        self._ledger = Path(cache) / "tinamou" / "tables-v1.txt"
        self._ours: set[str] = set()
        with suppress(OSError):
            self._ours = set(self._ledger.read_text(errors="replace").split())

    def check(self, path: Path) -> None:
        if path.suffix.lower() in RECORDING_SUFFIXES:
            raise UsageError(f"{path} is named like a recording. Give --output a name such as scores.csv.")
        if path.is_dir():
            raise UsageError(f"{path} is a folder. Give --output the name of a file.")
        if path.is_file() and path.stat().st_size and file_sha256(path) not in self._ours:
            raise UsageError(
                f"{path} exists, and was made or changed by something other than this command. "
                "Name another --output, or move that file away."
            )

    @contextmanager
    def open(self, path: Path | None) -> Iterator[TextIO]:
        """Standard output for no path."""
        if path is None or is_stream(path):
            target = path or sys.stdout.fileno()
            with open(target, "w", encoding="utf-8", errors="surrogateescape", closefd=bool(path)) as out:
                yield out
            return
        path = path.resolve()  # write through a link, not over it
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.tinamou-part")
        try:
            with draft.open("w", encoding="utf-8", errors="surrogateescape") as out:
                yield out
                out.flush()
                os.fsync(out.fileno())
            self.check(path)  # again: it may have been edited while the recordings were scored
            self._remember(file_sha256(draft))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def _remember(self, digest: str) -> None:
        """Without a cache to write in, the table is simply never replaced."""
        if digest not in self._ours:
            self._ours.add(digest)
            with suppress(OSError):
                self._ledger.parent.mkdir(parents=True, exist_ok=True)
                with self._ledger.open("a") as file:
                    file.write(digest + "\n")


def is_stream(path: Path) -> bool:
    """A pipe or a device, such as /dev/null."""
    return path.exists() and not path.is_file() and not path.is_dir()


def not_listened_path(output: Path | None, is_folder: bool) -> Path | None:
    """Where to list what was not listened to. The table cannot hold that, as its rows all have a score."""
    if output is None or is_stream(output):
        return None
    output = output.resolve()
    return output / NOT_LISTENED_FILE if is_folder else output.with_name(f"{output.name}.{NOT_LISTENED_FILE}")


def track_paths(paths: Sequence[Path], recordings: Sequence[Path], folder: Path | None) -> dict[Path, Path]:
    """An Audacity track cannot name its recording, so each gets a file in `folder`, unless there is but one.

    The files are laid out as the recordings are, since names repeat across cards.
    """
    into_folder = folder and (folder.is_dir() or (paths[0].is_dir() and not folder.suffix))
    if len(recordings) == 1 and not into_folder:
        return {}
    if folder is None or (folder.exists() and not folder.is_dir()):
        raise UsageError("Audacity needs a label file for each recording. Name a folder with --output.")
    whole = [Path(os.path.abspath(recording)) for recording in recordings]  # noqa: PTH100 (drops '..', keeps links)
    root = os.path.commonpath([path.parent for path in whole])
    return {
        given: folder / f"{path.relative_to(root)}.txt" for given, path in zip(recordings, whole, strict=True)
    }
