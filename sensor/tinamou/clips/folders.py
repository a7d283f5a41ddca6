"""The folders that hold clips, called shelves: where a new clip goes, and which clips make room for it."""

import math
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

BEST_FOLDER = "best"
_NAME = re.compile(r"\d{9}_[01]\.\d\d_\d{8}T\d{6}Z(-unsynced)?_\w+\.flac")

# When the quota is full, clips with the greatest value are deleted first.
Dispensability = tuple[int, float]
_INDISPENSABLE: Dispensability = (-1, 0)
_NO_CUTOFF: Dispensability = (2**31, 0)
_RECOUNT_S = 600
_CLEARED_TO = 0.95  # of the quota, so that the next clips fit without another count
_ROOMY_BELOW = 0.8  # of the quota: someone has collected clips, and lesser ones are welcome again


@dataclass(frozen=True)
class ClipSlot:
    """Where a clip would go, and the one that it would replace."""

    path: Path
    replaces: Path | None
    dispensability: Dispensability


@dataclass
class StoredFile:
    """One file with all its links. It is as dispensable as its least dispensable link."""

    size: int
    dispensability: Dispensability
    links: list[str] = field(default_factory=list)


def find_slot(path: Path, room: int) -> ClipSlot | None:
    """None unless `path` outranks a clip on its shelf, or the shelf has room."""
    try:
        with os.scandir(path.parent) as entries:
            held = sorted(entry.name for entry in entries if _NAME.fullmatch(entry.name) and entry.is_file())
    except (FileNotFoundError, NotADirectoryError):
        held = []
    # Ranks alone: a class that often scores 1.00 would otherwise replace a clip each time.
    position = sum(name[:9] >= path.name[:9] for name in held)
    if position >= room or path.name in held:
        return None
    replaces = path.with_name(held[0]) if len(held) >= room else None
    return ClipSlot(path, replaces, _dispensability(path.parent.name, position))


class ClipQuota:
    """Keeps a folder within its size. New clips may displace lesser ones under the folders `deletable_in`.

    With such folders there are thousands of links, so a count of the files is believed for ten minutes.
    """

    def __init__(self, folder: Path, most_bytes: int, deletable_in: Collection[Path]) -> None:
        self._folder, self._most_bytes, self._deletable_in = folder, most_bytes, deletable_in
        self._used_bytes, self._counted_s = 0, -math.inf
        self._cutoff = _NO_CUTOFF  # clips this dispensable have been displaced or turned away

    def refuses(self, value: Dispensability, now_s: float) -> bool:
        """A quick answer, before the clip is encoded."""
        return self._is_counted(now_s) and value >= self._cutoff

    def find_room(self, places: Sequence[ClipSlot], size: int, now_s: float) -> list[StoredFile] | None:
        """The files that must go to make room for a clip, or None if it does not fit."""
        if self._is_counted(now_s) and self._used_bytes + size <= self._most_bytes:
            return []
        value = min(place.dispensability for place in places)
        files = _stored_files(self._folder, places, self._deletable_in)
        self._used_bytes, self._counted_s = sum(file.size for file in files), now_s
        used_bytes, displaced = self._used_bytes + size, list[StoredFile]()
        if used_bytes < _ROOMY_BELOW * self._most_bytes:
            self._cutoff = _NO_CUTOFF
        if value >= self._cutoff and value[0] > 0:
            return None
        if used_bytes <= self._most_bytes:
            return []
        for file in sorted(files, key=lambda file: file.dispensability, reverse=True):
            if used_bytes <= _CLEARED_TO * self._most_bytes or file.dispensability <= value:
                break
            displaced.append(file)
            used_bytes -= file.size
        if used_bytes <= self._most_bytes:
            return displaced
        self._cutoff = value if self._deletable_in else _NO_CUTOFF
        return None

    def note_written(self, size: int, displaced: Sequence[StoredFile]) -> None:
        """Delete what `find_room` named, now that the new clip is on the disk."""
        self._used_bytes += size
        for file in displaced:
            for link in file.links:
                Path(link).unlink(missing_ok=True)
            self._used_bytes -= file.size
            self._cutoff = file.dispensability

    def _is_counted(self, now_s: float) -> bool:
        return bool(self._deletable_in) and abs(now_s - self._counted_s) < _RECOUNT_S


def _stored_files(
    folder: Path, places: Sequence[ClipSlot], deletable_in: Collection[Path]
) -> list[StoredFile]:
    """Every file, clip or not, as it will stand once `places` are filled, without the new clip itself.

    Only clips under one of the folders `deletable_in` are dispensable.
    """
    # Paths are strings here, because `Path` objects for thousands of links would take most of the time.
    new = {str(place.path.parent): place.path.name for place in places}
    replaced = {str(place.replaces) for place in places}
    prefixes = tuple(f"{model}{os.sep}" for model in deletable_in)
    files: dict[int, StoredFile] = {}
    for shelf, _, names in os.walk(folder):
        clips = (
            list(filter(_NAME.fullmatch, [*names, new.get(shelf, "")])) if shelf.startswith(prefixes) else []
        )
        ranked = enumerate(sorted(clips, reverse=True))
        values = {name: _dispensability(shelf.rpartition(os.sep)[2], position) for position, name in ranked}
        for name in names:
            if (path := f"{shelf}{os.sep}{name}") not in replaced:
                stat, value = os.lstat(path), values.get(name, _INDISPENSABLE)
                file = files.setdefault(stat.st_ino, StoredFile(stat.st_size, value))
                file.dispensability = min(file.dispensability, value)
                file.links.append(path)
    return list(files.values())


def _dispensability(shelf: str, position: int) -> Dispensability:
    """Every class's best clip comes first, then its second best and a clip of each bin, high bins first."""
    if edge := re.fullmatch(r"from-(\d\.\d\d)", shelf):
        return position + 1, -float(edge[1])
    return position, -1
