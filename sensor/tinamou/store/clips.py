"""Evidence clips: for each class its best detections, and a random sample of each score bin.

    <folder>/v1/<model>/<class>/best/<rank>_<score>_<start>_<boot>.flac
    <folder>/v1/<model>/<class>/from-0.35/...

Each such shelf keeps its highest ranks. On `best` the rank is the score. On a bin's shelf it is a random
number, which leaves every segment the same chance. So the files are the whole state: nothing is lost in a
restart, and any of them may be deleted. A clip on several shelves is one file with several links. Other files
are left alone.
"""

import bisect
import io
import logging
import os
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import soundfile

from tinamou.audio.segments import RATE_HZ, Floats, Segment
from tinamou.model.bundle import Manifest
from tinamou.report.messages import BIN_EDGES
from tinamou.report.windows import Epoch
from tinamou.store.speech import SpeechDetector
from tinamou.system.health import disk_free_mb

log = logging.getLogger(__name__)

_TOP_RANK = 999_999_999
_NAME = re.compile(r"\d{9}_[01]\.\d\d_\d{8}T\d{6}Z(-unsynced)?_\w+\.flac")
_PART = "writing.part"


class ClipSettings(msgspec.Struct, frozen=True, kw_only=True):
    enabled: bool = False
    quota_mb: Annotated[int, msgspec.Meta(ge=1)] = 500
    best: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 10
    per_bin: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 3


@dataclass(frozen=True)
class _Place:
    """Where a clip would go, and the one that it would replace."""

    path: Path
    replaces: Path | None


class Clips:
    """`reserve_mb()` of the disk stays free for scores. `problem` says in words why no clips are kept.

    With clips on and the `clips` extra missing, this raises `TinamouError`. `offer` never raises.
    """

    def __init__(
        self,
        settings: ClipSettings,
        folder: Path,
        manifests: Sequence[Manifest],
        thresholds: Sequence[float],
        reserve_mb: Callable[[], int],
        hears_speech: Callable[[Floats], bool] | None = None,
    ) -> None:
        self._settings, self._folder, self._reserve_mb = settings, folder, reserve_mb
        self._classes = [(manifest, entry) for manifest in manifests for entry in manifest.classes]
        self._thresholds = thresholds
        self._hears_speech = (hears_speech or SpeechDetector().hears_speech) if settings.enabled else None
        self.problem: str | None = None

    def offer(self, segment: Segment, scores: Floats, epoch: Epoch) -> bool:
        """Whether it was kept."""
        if self._hears_speech is None:
            return False
        try:
            places = self._places(segment, scores, epoch)
            return bool(places) and self._keep(segment.samples, places, self._hears_speech)
        except OSError as fault:
            self._report(f"Clips cannot be written to {self._folder}: {fault.strerror}.")
        except Exception as fault:  # whatever the detector or the encoder raises, the scores go on
            self._report(f"No clips are kept, because checking or encoding them fails ({fault}).")
        return False

    def _places(self, segment: Segment, scores: Floats, epoch: Epoch) -> list[_Place]:
        guess = "-unsynced" if epoch.clock == "unsynced" else ""
        when = f"{epoch.time(segment.start_s):%Y%m%dT%H%M%SZ}{guess}_{epoch.boot}"
        # One draw for all classes, so that their samples of the lowest bin are mostly the same few files.
        draw = random.Random(when).randrange(_TOP_RANK)
        places = []
        for (manifest, entry), threshold, score in zip(
            self._classes, self._thresholds, scores.tolist(), strict=True
        ):
            if entry.kind != "target":
                continue
            folder = self._folder / "v1" / _safe(f"{manifest.name}-{manifest.sha256[:8]}") / _safe(entry.name)
            edge = BIN_EDGES[bisect.bisect_right(BIN_EDGES, score) - 1]
            shelves = [(f"from-{edge:.2f}", draw, self._settings.per_bin)]
            if score >= threshold:
                shelves.append(("best", round(score * _TOP_RANK), self._settings.best))
            for shelf, rank, room in shelves:
                places.append(_place(folder / shelf / f"{rank:09}_{score:.2f}_{when}.flac", room))
        return [place for place in places if place]

    def _keep(self, samples: Floats, places: list[_Place], hears_speech: Callable[[Floats], bool]) -> bool:
        sound = io.BytesIO()
        soundfile.write(sound, np.clip(samples, -1, 1), RATE_HZ, "PCM_16", format="FLAC")
        size = sound.getbuffer().nbytes
        part = self._folder / _PART
        part.unlink(missing_ok=True)
        replaced = [place.replaces for place in places if place.replaces]
        if _used_bytes(self._folder, set(replaced)) + size > self._settings.quota_mb * 1_000_000:
            self._report(
                f"The clips fill their quota. Collect them from {self._folder}, or raise clips.quota_mb."
            )
            return False
        if (disk_free_mb(self._folder) or 0) - size / 1_000_000 < self._reserve_mb():
            self._report(
                "No clips are kept, because the rest of the disk is for scores. Make room, or lower store_mb."
            )
            return False
        if hears_speech(samples):
            return False
        for path in replaced:
            path.unlink(missing_ok=True)
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            with part.open("wb") as file:
                file.write(sound.getbuffer())
                file.flush()
                os.fsync(file.fileno())  # a power cut must not leave an empty file under a clip's name
            for place in places:
                place.path.parent.mkdir(parents=True, exist_ok=True)
                place.path.hardlink_to(part)
        finally:
            part.unlink(missing_ok=True)
        self._report(None)
        return True

    def _report(self, problem: str | None) -> None:
        if problem and problem != self.problem:
            log.warning(problem)
        self.problem = problem


def _place(path: Path, room: int) -> _Place | None:
    """None unless `path` outranks a clip on its shelf, or the shelf has room."""
    try:
        with os.scandir(path.parent) as entries:
            held = sorted(entry.name for entry in entries if _NAME.fullmatch(entry.name) and entry.is_file())
    except (FileNotFoundError, NotADirectoryError):
        held = []
    if not room or path.name in held:
        return None
    if len(held) < room:
        return _Place(path, None)
    # Ranks alone: a class that often scores 1.00 would otherwise replace a clip each time.
    return _Place(path, path.with_name(held[0])) if path.name[:9] > held[-room][:9] else None


def _used_bytes(folder: Path, without: set[Path]) -> int:
    """Of every file, clip or not, each counted once however many links it has."""
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    stats = (path.lstat() for path in paths if path not in without)
    return sum({stat.st_ino: stat.st_size for stat in stats}.values())


def _safe(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name)[:60]
