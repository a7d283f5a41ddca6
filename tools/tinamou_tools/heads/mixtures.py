"""Mixtures of two windows with timed labels, so that a head hears each call in other company."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from tinamou.audio.segments import RATE_HZ, SEGMENT_S, Floats
from tinamou.recordings.files import read_segments
from tinamou_tools.labels.model import LabelledRecording

_SEGMENTS = 100  # that one set of mixtures draws on; they are held in memory
_MIXTURES_EACH = 6  # for each of those segments that holds a class
_GAIN_DB = 6  # one sound is up to this much louder than the other


@dataclass(frozen=True)
class Excerpt:
    """One window, which starts `offset_s` into a segment of a recording. Both are given by their index."""

    recording: int
    segment: int
    offset_s: float

    @property
    def start_s(self) -> float:
        return self.segment * SEGMENT_S + self.offset_s


@dataclass(frozen=True)
class Mixture:
    first: Excerpt
    second: Excerpt
    gain: float


def plan_mixtures(
    recordings: Sequence[LabelledRecording], names: Collection[str], window_s: float, random: Generator
) -> list[Mixture]:
    """Every class gets a segment before any gets a second, so that rare classes are not crowded out."""
    labels: dict[tuple[int, int], set[str]] = {}
    for index, recording in enumerate(recordings):
        # A segment that is shorter than a window would be filled with zeros, so it is not used.
        count = math.floor((recording.duration_s - window_s) / SEGMENT_S) + 1
        labels |= {(index, segment): set() for segment in range(count)}
        for event in (event for event in recording.events if event.label in names):
            for segment in range(int(event.start_s // SEGMENT_S), math.ceil(event.end_s / SEGMENT_S)):
                labels.get((index, segment), set()).add(event.label)

    segments, seen, turns = list(labels), Counter[str](), {}
    for at in random.permutation(len(segments)):
        held = labels[segments[at]] or {""}
        turns[segments[at]] = min(seen[name] for name in held)
        seen.update(held)
    chosen = sorted(turns, key=turns.__getitem__)[:_SEGMENTS]

    def excerpt(index: int, segment: int) -> Excerpt:
        length_s = min(SEGMENT_S, recordings[index].duration_s - segment * SEGMENT_S)
        return Excerpt(index, segment, random.uniform(0, max(length_s - window_s, 0)))

    return [
        Mixture(
            excerpt(*one),
            excerpt(*chosen[random.integers(len(chosen))]),
            10 ** (random.uniform(-_GAIN_DB, _GAIN_DB) / 20),
        )
        for one in chosen
        if labels[one]
        for _ in range(_MIXTURES_EACH)
    ]


def mixed_sounds(
    recordings: Sequence[LabelledRecording], mixtures: Sequence[Mixture], window_s: float
) -> Iterator[Floats]:
    """Segments are first brought to the same power, since recorders differ in gain."""
    wanted = {(one.recording, one.segment) for mixture in mixtures for one in (mixture.first, mixture.second)}
    segments = {}
    for index in sorted({index for index, _ in wanted}):
        for number, segment in enumerate(read_segments(recordings[index].path, recordings[index].channel)):
            if (index, number) in wanted:
                segments[index, number] = (segment.samples / (segment.samples.std() + 1e-9)).astype(
                    np.float16
                )
    size = round(window_s * RATE_HZ)

    def samples(one: Excerpt) -> Floats:
        window = segments[one.recording, one.segment][round(one.offset_s * RATE_HZ) :][:size]
        return np.asarray(0.01 * np.pad(window.astype(np.float32), (0, size - len(window))))

    for mixture in mixtures:
        yield samples(mixture.first) + np.float32(mixture.gain) * samples(mixture.second)
