"""Labelled recordings cut into segments, each with its events: the units that training draws."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO, Protocol

import numpy as np
from numpy.typing import NDArray

from tinamou.audio.segments import Floats, Segment
from tinamou.model.frontends import FRAME_S, FRAMES, HOP, Input
from tinamou.progress import progress
from tinamou.recordings.files import read_segments
from tinamou_tools.evaluation.scoring import SHORTEST_TAIL_S
from tinamou_tools.labels.model import IGNORED, LabelledRecording

_LONGEST_FFT = 2048


@dataclass(frozen=True, slots=True)
class EventFrames:
    """An event in frames of its segment, end excluded."""

    first: int
    end: int
    label: str


@dataclass(frozen=True, slots=True)
class TrainingSegment:
    """One segment, at `offset` in its store."""

    recording: int
    offset: int
    frames: int
    spans: tuple[EventFrames, ...]
    timed: bool
    from_folder: bool
    top_bin: int = 0  # of a spectrum: bins from here up lie above what was recorded

    @property
    def complete(self) -> bool:
        """Whether the classes that it does not name are absent."""
        return self.timed or not self.from_folder


class FeatureCache(Protocol):
    """What a front end makes of the pieces, kept on disk so that memory does not grow with the hours."""

    pieces: list[TrainingSegment]

    def inputs(self, pieces: Sequence[TrainingSegment]) -> list[Input]:
        """The pieces as they were recorded, end to end, as one segment."""


def cut_segments(
    recordings: Sequence[LabelledRecording], file: BinaryIO
) -> Iterator[tuple[Floats, TrainingSegment]]:
    """Each segment's samples, and its piece. The caller writes what it makes of them to `file`."""
    with progress("Reading recordings", sum(recording.duration_s for recording in recordings)) as advance:
        for index, recording in enumerate(recordings):
            for segment in read_segments(recording.path, recording.channel):
                if not segment.start_s or segment.length_s >= SHORTEST_TAIL_S:
                    frames = min(FRAMES, max(1, (len(segment.samples) - _LONGEST_FFT) // HOP + 1))
                    spans = _spans(recording, segment, frames)
                    yield (
                        segment.samples,
                        TrainingSegment(
                            index, file.tell(), frames, spans, recording.timed, recording.from_folder
                        ),
                    )
                advance(segment.length_s)


def bags_of(pieces: Iterable[TrainingSegment]) -> list[list[TrainingSegment]]:
    """The pieces that share their labels: a whole recording if those have no times, else each alone."""
    bags: dict[tuple[int, int], list[TrainingSegment]] = defaultdict(list)
    for piece in pieces:
        bags[piece.recording, piece.offset if piece.timed else 0].append(piece)
    return list(bags.values())


def bag_labels(
    bag: Sequence[TrainingSegment], names: Sequence[str]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """For each name: whether the bag holds it, and whether that is known."""
    labels = {span.label for piece in bag for span in piece.spans}
    truth = np.array([name in labels for name in names])
    return truth, truth | (bag[0].complete and IGNORED not in labels)


def _spans(recording: LabelledRecording, segment: Segment, frames: int) -> tuple[EventFrames, ...]:
    spans = []
    for event in recording.events:
        if event.start_s < segment.end_s and event.end_s > segment.start_s:
            first = min(max(0, math.floor((event.start_s - segment.start_s) / FRAME_S)), frames - 1)
            end = min(frames, math.ceil((event.end_s - segment.start_s) / FRAME_S))
            spans.append(EventFrames(first, max(end, first + 1), event.label))
    return tuple(spans)
