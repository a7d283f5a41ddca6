"""Opens the output files. A table appears whole or not at all, and replaces only an unedited one of ours.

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

NOT_LISTENED_FILE = "not-listened.csv"  # a file of its own, because every row of the table has a score


class OutputFiles:
    def __init__(self) -> None:
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (never raises)
        self._hash_list = Path(cache) / "tinamou" / "tables-v1.txt"
        self._our_hashes: set[str] = set()
        with suppress(OSError):
            self._our_hashes = set(self._hash_list.read_text(errors="replace").split())

    def check(self, path: Path) -> None:
        if path.suffix.lower() in RECORDING_SUFFIXES:
            raise UsageError(f"{path} is named like a recording. Give --output a name such as scores.csv.")
        if path.is_dir():
            raise UsageError(f"{path} is a folder. Give --output the name of a file.")
        if path.is_file() and path.stat().st_size and file_sha256(path) not in self._our_hashes:
            raise UsageError(
                f"{path} exists, and was made or changed by something other than this command. "
                "Name another --output, or move that file away."
            )

    @contextmanager
    def open(self, path: Path | None) -> Iterator[TextIO]:
        """With no path, this opens standard output."""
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
        if digest not in self._our_hashes:
            self._our_hashes.add(digest)
            with suppress(OSError):
                self._hash_list.parent.mkdir(parents=True, exist_ok=True)
                with self._hash_list.open("a") as file:
                    file.write(digest + "\n")


def is_stream(path: Path) -> bool:
    """A pipe or a device, such as /dev/null."""
    return path.exists() and not path.is_file() and not path.is_dir()


def companion_path(output: Path | None, is_folder: bool, name: str) -> Path | None:
    """The path of a file that belongs to the output: inside an output folder, or beside an output file."""
    if output is None or is_stream(output):
        return None
    output = output.resolve()
    return output / name if is_folder else output.with_name(f"{output.name}.{name.lstrip('.')}")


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
