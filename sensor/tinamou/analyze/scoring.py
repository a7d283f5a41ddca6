"""One recording to its scores. This is the unit of work, on this machine or another."""

import hashlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from importlib.metadata import version
from pathlib import Path

import msgspec
import numpy as np

from tinamou.analyze.regions import Region, find_regions, merge_regions
from tinamou.audio.recordings import open_recording, read_segments
from tinamou.audio.segments import SEGMENT_S, Floats
from tinamou.audio.start_time import start_time
from tinamou.errors import TinamouError
from tinamou.model.bundle import ModelClass
from tinamou.model.classifier import Ensemble, load_ensemble

_loaded = threading.local()  # a Dask worker has several threads, and an interpreter serves one


@dataclass(frozen=True)
class Job:
    """Everything but the recording that a result depends on."""

    models: tuple[str, ...]
    fingerprint: str
    channel: int
    zone: tzinfo | None
    find_regions: bool


class Scored(msgspec.Struct, frozen=True):
    """`start` is in ISO 8601. `scores` is (segments, classes) of float32, so even 12 hours are small."""

    start: str | None
    duration_s: float
    rate_hz: int
    scores: bytes
    regions: list[Region]

    def matrix(self, classes: Sequence[ModelClass]) -> Floats:
        return np.frombuffer(self.scores, "<f4").reshape(-1, len(classes))

    def segments(self, classes: Sequence[ModelClass]) -> Iterator[tuple[float, float, Floats]]:
        """Each segment's start, end and scores."""
        for index, scores in enumerate(self.matrix(classes)):
            yield index * SEGMENT_S, min((index + 1) * SEGMENT_S, self.duration_s), scores


def thresholds(classes: Sequence[ModelClass]) -> Floats:
    return np.array([entry.threshold for entry in classes], np.float32)


def fingerprint(ensemble: Ensemble) -> str:
    """A manifest holds its network's hash, so this changes with anything that could change a score."""
    manifests = [member.bundle.manifest for member in ensemble.members]
    return hashlib.sha256(msgspec.json.encode([version("tinamou"), manifests])).hexdigest()


def score_recording(
    ensemble: Ensemble, job: Job, path: Path, advance: Callable[[float], None] = lambda _: None
) -> Scored:
    """`advance` is given the share of the recording just done."""
    with open_recording(path) as file:
        rate_hz, stated_s = file.samplerate, file.frames / file.samplerate
    # In the hour that a change of the clocks repeats, the time without its offset is all that is known.
    start = start_time(path, job.zone) or start_time(path, None)
    scores, regions, duration_s = bytearray(), [], 0.0
    for segment in read_segments(path, job.channel):
        for member in ensemble.members:
            steps = member.steps(segment.samples)
            pooled = member.score_steps(steps)
            scores += pooled.astype("<f4").tobytes()
            if job.find_regions:
                # Only within detections: thresholds are set for segments, and lone steps pass them often.
                least = thresholds(member.classes)
                least[pooled < least] = np.inf
                regions += find_regions(member, steps, segment.start_s, least)
        duration_s = segment.end_s
        advance(segment.length_s / max(stated_s, duration_s))
    began = start.isoformat() if start else None
    return Scored(began, duration_s, rate_hz, bytes(scores), merge_regions(regions))


def score_in_worker(job: Job, path: Path) -> Scored:
    if getattr(_loaded, "fingerprint", None) != job.fingerprint:
        ensemble = load_ensemble(job.models)
        if fingerprint(ensemble) != job.fingerprint:
            raise TinamouError(
                f"A worker has another version of Tinamou or of {', '.join(job.models)}. "
                "Install the same on every machine."
            )
        _loaded.ensemble, _loaded.fingerprint = ensemble, job.fingerprint
    return score_recording(_loaded.ensemble, job, path)
