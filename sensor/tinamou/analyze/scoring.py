"""One recording to its scores. This is the unit of work, on this machine or another."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from importlib.metadata import version
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from tinamou.analyze.regions import DetectedRegion, find_regions, merge_regions
from tinamou.audio.segments import Floats, Gap
from tinamou.errors import TinamouError
from tinamou.model.bundle import ModelClass
from tinamou.model.classifier import Ensemble, load_ensemble
from tinamou.recordings.decoder import RecordingHeader, read_header
from tinamou.recordings.start_time import TimeSource, read_start
from tinamou.recordings.true_time import merge_gaps, read_timeline

_loaded = threading.local()  # a Dask worker has several threads, and an interpreter serves one


@dataclass(frozen=True)
class ScoringJob:
    """Everything but the recording that a result depends on."""

    models: tuple[str, ...]
    fingerprint: str
    channel: int
    zone: tzinfo | None
    find_regions: bool
    everything: bool = False
    threshold: float | None = None
    time_from: TimeSource | None = None


CLASS_SCORE = np.dtype(
    [("index", "<u2"), ("score", "<f4")]
)  # a class, by its place in the ensemble, and its score


class AnalyzedSegment(msgspec.Struct, frozen=True, array_like=True):
    """Only the scores that the table will list are kept, so a model's size adds nothing to a quiet segment.

    `played_s` is where an editor shows the segment's start. Only a triggered recording's differs.
    """

    start_s: float
    end_s: float
    played_s: float
    packed: bytes

    @property
    def cells(self) -> NDArray[np.void]:
        return np.frombuffer(self.packed, CLASS_SCORE)


class AnalyzedRecording(msgspec.Struct, frozen=True):
    """`start` is in ISO 8601. `played_s`, the length, and the regions are in time as an editor shows it."""

    start: str | None
    played_s: float
    rate_hz: int
    segments: list[AnalyzedSegment]
    regions: list[DetectedRegion]
    gaps: list[Gap]
    warnings: list[str]


def thresholds(classes: Sequence[ModelClass], override: float | None = None) -> Floats:
    return np.array([override or entry.threshold for entry in classes], np.float32)


def fingerprint(ensemble: Ensemble) -> str:
    """A manifest holds its network's hash, so this changes with anything that could change a score."""
    manifests = [member.bundle.manifest for member in ensemble.members]
    return hashlib.sha256(msgspec.json.encode([version("tinamou"), manifests])).hexdigest()


def score_recording(
    ensemble: Ensemble, job: ScoringJob, path: Path, advance: Callable[[float], None] = lambda _: None
) -> AnalyzedRecording:
    """`advance` is given the share of the recording just done."""
    header, start = read_header(path), read_start(path, job.zone, job.time_from)
    by_member = [thresholds(member.classes, job.threshold) for member in ensemble.members]
    listed_from = 0 if job.everything else np.concatenate(by_member)
    segments, regions, gaps, unstored_s, played_s = [], [], [], 0.0, 0.0
    for item in read_timeline(path, job.channel):
        if isinstance(item, Gap):
            gaps.append(item)
            unstored_s += item.unstored_s
        else:
            at_s, scores = item.start_s - unstored_s, []
            for member, least in zip(ensemble.members, by_member, strict=True):
                steps = member.steps(item.samples)
                scores.append(pooled := member.score_steps(steps))
                if job.find_regions:
                    # Only within detections: thresholds are set for segments, and lone steps pass them often.
                    regions += find_regions(member, steps, at_s, np.where(pooled >= least, least, np.inf))
            packed = _pack(np.concatenate(scores), listed_from)
            segments.append(AnalyzedSegment(item.start_s, item.end_s, at_s, packed))
        if not isinstance(item, Gap) or item.reason != "cut":
            before_s, played_s = played_s, item.end_s - unstored_s
            advance((played_s - before_s) / max(header.length_s, played_s, 1e-9))
    # In the hour that a change of the clocks repeats, the time without its offset is all that is known.
    began = start.time or start.stated
    return AnalyzedRecording(
        began.isoformat() if began else None,
        played_s,
        header.rate_hz,
        segments,
        merge_regions(regions),
        merge_gaps(gaps),
        _warnings(path, header, start.conflict),
    )


def _pack(scores: Floats, listed_from: Floats | int) -> bytes:
    (indices,) = np.nonzero(scores >= listed_from)
    cells = np.empty(len(indices), CLASS_SCORE)
    cells["index"], cells["score"] = indices, scores[indices]
    return cells.tobytes()


def _warnings(path: Path, header: RecordingHeader, conflict: str | None) -> list[str]:
    warnings = []
    if conflict:
        warnings.append(f"{conflict} Its times are left empty. Choose one with --time-from name or header.")
    if header.wav.held_bytes > header.wav.stated_bytes:
        warnings.append(f"{path} holds more sound than its header states. All of it was read.")
    return warnings


def score_in_worker(job: ScoringJob, path: Path) -> AnalyzedRecording:
    if getattr(_loaded, "fingerprint", None) != job.fingerprint:
        ensemble = load_ensemble(job.models)
        if fingerprint(ensemble) != job.fingerprint:
            raise TinamouError(
                f"A worker has another version of Tinamou or of {', '.join(job.models)}. "
                "Install the same on every machine."
            )
        _loaded.ensemble, _loaded.fingerprint = ensemble, job.fingerprint
    return score_recording(_loaded.ensemble, job, path)
