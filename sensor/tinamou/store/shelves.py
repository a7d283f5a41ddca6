"""The folders that hold clips, called shelves: where a new clip goes, and which clips make room for it."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

BEST = "best"
_NAME = re.compile(r"\d{9}_[01]\.\d\d_\d{8}T\d{6}Z(-unsynced)?_\w+\.flac")

# When the quota is full, clips with the greatest value are deleted first.
Dispensability = tuple[int, float]
_INDISPENSABLE: Dispensability = (-1, 0)


@dataclass(frozen=True)
class Place:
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


def find_place(path: Path, room: int) -> Place | None:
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
    return Place(path, replaces, _dispensability(path.parent.name, position))


def stored_files(folder: Path, places: Sequence[Place], deletable_in: Collection[Path]) -> list[StoredFile]:
    """Every file, clip or not, as it will stand once `places` are filled, without the new clip itself.

    Only clips under one of the folders `deletable_in` are dispensable.
    """
    # Thousands of links are counted for each new clip, and `Path` objects would take most of the time.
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


def links_to_delete(
    files: Iterable[StoredFile], excess_bytes: int, kept: Dispensability
) -> list[Path] | None:
    """Free `excess_bytes` with files that are more dispensable than `kept`. None if they are too few."""
    links: list[Path] = []
    for file in sorted(files, key=lambda file: file.dispensability, reverse=True):
        if excess_bytes <= 0 or file.dispensability <= kept:
            break
        links += map(Path, file.links)
        excess_bytes -= file.size
    return links if excess_bytes <= 0 else None


def _dispensability(shelf: str, position: int) -> Dispensability:
    """Every class's best clip comes first, then its second best and a clip of each bin, high bins first."""
    if edge := re.fullmatch(r"from-(\d\.\d\d)", shelf):
        return position + 1, -float(edge[1])
    return position, -1
