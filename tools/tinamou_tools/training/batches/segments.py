"""Labelled recordings cut into segments, each with its events: the units that training draws."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, Protocol

import numpy as np
from numpy.typing import NDArray

from tinamou.audio.segments import Floats, Segment
from tinamou.model.bundle import Pooling
from tinamou.model.classifier import pool, run_network
from tinamou.model.frontends import FRAME_S, FRAMES, HOP, Input
from tinamou.progress import progress
from tinamou.recordings.files import read_segments
from tinamou_tools.evaluation.scoring import SHORTEST_TAIL_S
from tinamou_tools.labels.model import IGNORED, LabelledRecording

_LONGEST_FFT = 2048
_SEGMENTS_AT_ONCE = 16


@dataclass(frozen=True, slots=True)
class EventFrames:
    """An event, as a range of frames in its segment. The frame `end` is not part of it."""

    first: int
    end: int
    label: str


@dataclass(frozen=True, slots=True)
class TrainingSegment:
    """One segment and its labels. Its features start at the byte `offset` of the cache's file."""

    recording: int
    offset: int
    frames: int
    events: tuple[EventFrames, ...]
    timed: bool
    from_folder: bool
    top_bin: int = 0  # the spectrum's bins from here up lie above the recorded bandwidth

    @property
    def complete(self) -> bool:
        """Whether the classes that it does not name are absent."""
        return self.timed or not self.from_folder


Segments = Sequence[TrainingSegment]


class FeatureCache(Protocol):
    """The segments' features, kept on disk so that memory does not grow with the hours of audio."""

    segments: list[TrainingSegment]

    def inputs(self, segments: Segments) -> list[Input]:
        """Return the network's inputs for these segments joined end to end, with no augmentation."""


def cut_segments(
    recordings: Sequence[LabelledRecording], file: BinaryIO
) -> Iterator[tuple[Floats, TrainingSegment]]:
    """Yield each segment with its samples. The caller writes its features to `file` before the next."""
    with progress("Reading recordings", sum(recording.duration_s for recording in recordings)) as advance:
        for index, recording in enumerate(recordings):
            for audio in read_segments(recording.path, recording.channel):
                if not audio.start_s or audio.length_s >= SHORTEST_TAIL_S:
                    frames = min(FRAMES, max(1, (len(audio.samples) - _LONGEST_FFT) // HOP + 1))
                    labels = _event_frames(recording, audio, frames), recording.timed, recording.from_folder
                    yield audio.samples, TrainingSegment(index, file.tell(), frames, *labels)
                advance(audio.length_s)


def group_into_bags(segments: Iterable[TrainingSegment]) -> list[list[TrainingSegment]]:
    """Group the segments that share labels: a whole recording if it has no times, else each one alone."""
    bags: dict[tuple[int, int], list[TrainingSegment]] = defaultdict(list)
    for segment in segments:
        bags[segment.recording, segment.offset if segment.timed else 0].append(segment)
    return list(bags.values())


def bag_labels(bag: Segments, names: Sequence[str]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return, for each name, whether the bag holds it, and whether that is known."""
    labels = {event.label for segment in bag for event in segment.events}
    truth = np.array([name in labels for name in names])
    return truth, truth | (bag[0].complete and IGNORED not in labels)


def pooled_logits(
    model: Callable[[Floats], Any], cache: FeatureCache, segments: Segments, pooling: Pooling
) -> Floats:
    """Return (segments, outputs), from a Keras network in the middle of its training."""
    pooled = []
    for first in range(0, len(segments), _SEGMENTS_AT_ONCE):
        inputs = [cache.inputs([segment]) for segment in segments[first : first + _SEGMENTS_AT_ONCE]]
        # One batch is far quicker than a call for each input, so the classifier is handed ready outputs.
        batch = np.stack([one.values[..., None] for own in inputs for one in own])
        outputs = iter(np.asarray(model(batch))[:, :, 0])
        pooled += [pool(run_network(lambda _: next(outputs), own), pooling) for own in inputs]  # noqa: B023
    return np.array(pooled)


def _event_frames(recording: LabelledRecording, segment: Segment, frames: int) -> tuple[EventFrames, ...]:
    events = []
    for event in recording.events:
        if event.start_s < segment.end_s and event.end_s > segment.start_s:
            first = min(max(0, math.floor((event.start_s - segment.start_s) / FRAME_S)), frames - 1)
            end = min(frames, math.ceil((event.end_s - segment.start_s) / FRAME_S))
            events.append(EventFrames(first, max(end, first + 1), event.label))
    return tuple(events)
