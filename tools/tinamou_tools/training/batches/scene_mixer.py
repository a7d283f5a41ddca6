"""Training scenes: real sound with the calls of other segments mixed in, and the labels that go with it.

A small data set ties each class to a few backgrounds, and a network would rather learn those than the calls.
Moving calls between backgrounds prevents that.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from tinamou.audio.segments import Floats
from tinamou.model.frontends import Input
from tinamou_tools.labels.model import IGNORED
from tinamou_tools.training.batches import distortions
from tinamou_tools.training.batches.segments import EventFrames, Segments, TrainingSegment
from tinamou_tools.training.batches.spectra import POWER, SpectrumCache
from tinamou_tools.training.recipe import Augmentation

_OTHER_LABELS_SHARE = 0.25  # of the calls drawn, where there are labels that are no class
_SHORT_SCENE_SHARE = 0.15  # these end early and are padded with zeros, as a short recording is
_LOGIT_MARGIN = 1  # in logits: segments this close to their recording's best share its label


@dataclass(frozen=True)
class Scene:
    """`truth` and `known` are (frames, outputs). `untimed_truth` is (outputs,): labels with no time."""

    input: Input
    truth: Floats
    known: Floats
    untimed_truth: Floats


@dataclass(frozen=True)
class _Excerpt:
    """Part of a segment: power of shape (frames, bins), with its events in the same frames."""

    power: Floats
    events: list[EventFrames]
    segment: TrainingSegment | None  # none once its sounds are erased
    nearly_whole: bool = False


class SceneMixer:
    """Draws scenes from the given segments alone. The first `classes` outputs are the bundle's classes."""

    def __init__(
        self,
        cache: SpectrumCache,
        segments: Segments,
        outputs: Sequence[str],
        classes: int,
        augment: Augmentation,
    ) -> None:
        self._cache, self._augment = cache, augment
        # A recording from a sound library sounds like no field site, so only its calls are used. With
        # nothing else to hand, its background is used too, in scenes with and without calls alike.
        self._from_field = [segment for segment in segments if not segment.from_folder]
        self._from_library = [segment for segment in segments if not segment.complete] or segments
        self._unlikely: set[tuple[int, str]] = set()
        self._outputs = {name: index for index, name in enumerate(outputs)}
        band = cache.front_end.bins
        self._bins = np.arange(band.start, band.stop)
        by_label: dict[str, list[TrainingSegment]] = defaultdict(list)
        for segment in segments:
            for label in sorted({event.label for event in segment.events} & self._outputs.keys()):
                by_label[label].append(segment)
        self._by_label = self._all_by_label = list(by_label.items())
        wanted = {IGNORED, *outputs[:classes]}
        self._without_class = [
            segment for segment in segments if not any(event.label in wanted for event in segment.events)
        ]
        # Up-sampling: every class is drawn equally often, however few its segments.
        is_class = np.array([self._outputs[label] < classes for label in by_label], bool)
        others = np.array([len(held) for held in by_label.values()]) ** 0.5 * ~is_class
        chances = is_class / max(is_class.sum(), 1) * (1 - _OTHER_LABELS_SHARE)
        chances += others / max(others.sum(), 1) * _OTHER_LABELS_SHARE
        self._chances = chances / chances.sum()

    def locate_labels(self, segments: Segments, logits: Floats) -> None:
        """Keep a long recording's label only on its likeliest segments. Logits are (segments, outputs)."""
        best: dict[int, Floats] = {}
        for segment, own in zip(segments, logits, strict=True):
            best[segment.recording] = np.maximum(best.get(segment.recording, own), own)
        self._unlikely = {
            (segment.offset, label)
            for segment, own in zip(segments, logits, strict=True)
            for label in {event.label for event in segment.events} & self._outputs.keys()
            if own[self._outputs[label]] < best[segment.recording][self._outputs[label]] - _LOGIT_MARGIN
        }
        self._by_label = [
            (label, [segment for segment in held if (segment.offset, label) not in self._unlikely])
            for label, held in self._all_by_label
        ]

    def draw(self, rng: Generator, frames: int) -> Scene:
        augment = self._augment
        empty = rng.random() < augment.empty
        placed = self._base_layer(rng, frames, empty)
        power = np.concatenate([cut.power for _, cut in placed])
        # Most clutter goes into empty scenes. Elsewhere it can hide a faint call, whose label then misleads.
        for _ in range(rng.binomial(3 if empty else 1, augment.clutter)):
            distortions.add_clutter(rng, power)
        for _ in range(min(rng.poisson(augment.mixed_in), 5) if self._by_label and not empty else 0):
            placed.append(self._mix_in(rng, power, self._call_cut(rng, len(power), calls_only=True)))
        # Other sounds are moved about as well, or mixing would itself give a call away.
        if self._without_class and rng.random() < augment.decoys:
            placed.append(
                self._mix_in(
                    rng, power, self._random_cut(rng, self._without_class, len(power), calls_only=True)
                )
            )
        if empty and rng.random() < augment.bandwidth:  # elsewhere it could erase a call and leave its label
            power[:, rng.integers(len(self._bins) * 6 // 10, len(self._bins)) :] = 1
        return self._labelled_scene(power, placed, frames)

    def _base_layer(self, rng: Generator, frames: int, empty: bool) -> list[tuple[int, _Excerpt]]:
        """Return excerpts of real sound that lie end to end, each with the frame at which it starts."""
        placed, filled = [], 0
        while filled < frames:
            if self._by_label and not empty and rng.random() < 0.5:
                cut = self._call_cut(rng, frames - filled, calls_only=False)
            else:
                cut = self._background_cut(rng, frames - filled, empty)
            if rng.random() < self._augment.distance / 2:
                distortions.attenuate(rng, cut.power)
            placed.append((filled, cut))
            filled += len(cut.power)
            if rng.random() < _SHORT_SCENE_SHARE:
                break
        return placed

    def _background_cut(self, rng: Generator, frames: int, empty: bool) -> _Excerpt:
        segments = self._without_class if empty else self._from_field
        if segments and (self._from_field or rng.random() < 0.5):
            return self._random_cut(rng, segments, frames, calls_only=False)
        power = self._random_cut(rng, self._from_library, frames, calls_only=False).power
        return _Excerpt(distortions.erase_calls(rng, power), [], None)

    def _random_cut(self, rng: Generator, segments: Segments, frames: int, *, calls_only: bool) -> _Excerpt:
        segment = segments[int(rng.integers(len(segments)))]
        return self._cut(rng, segment, rng.uniform(0, segment.frames), frames, calls_only)

    def _call_cut(self, rng: Generator, frames: int, *, calls_only: bool) -> _Excerpt:
        label, segments = self._by_label[rng.choice(len(self._by_label), p=self._chances)]
        segment = segments[rng.integers(len(segments))]
        if not segment.complete and not calls_only:
            return self._background_cut(rng, frames, empty=False)
        events = [event for event in segment.events if event.label == label]
        event = events[rng.integers(len(events))]
        if calls_only and segment.timed:
            frames = int(rng.integers(frames // 2, frames) + 1)
        return self._cut(rng, segment, rng.uniform(event.first, event.end), frames, calls_only)

    def _cut(
        self, rng: Generator, segment: TrainingSegment, around: float, frames: int, calls_only: bool
    ) -> _Excerpt:
        """Cut at most `frames` that hold the frame `around`, shifted and stretched.

        Cells are picked rather than interpolated, which would smooth the noise into something unreal.
        """
        speed = math.exp(rng.uniform(-1, 1) * self._augment.time_stretch)
        pitch = math.exp(rng.triangular(-1, 0, 1) * self._augment.frequency_shift)
        frames = max(1, min(frames, int(segment.frames / speed)))
        length = min(segment.frames, math.ceil(frames * speed))
        first = int(np.clip(around - rng.uniform(0.1, 0.9) * length, 0, segment.frames - length))
        rows = np.minimum((np.arange(frames) * speed).astype(int), length - 1)
        bins = np.rint(self._bins / pitch).astype(int)
        codes = self._cache.read(segment, first, first + length, calls_only=calls_only)
        power = POWER.take(codes[rows].take(bins - self._cache.bins.start, axis=1, mode="clip"))
        absent = (bins < self._cache.bins.start) | (bins >= segment.top_bin)
        if calls_only:
            power[:, absent] = 0
        elif absent.any() and rng.random() < 0.7:
            # Otherwise the network would learn which recorder a class came from.
            power[:, absent] = distortions.white_noise(rng, (frames, int(absent.sum())))
        events = []
        for event in segment.events:
            if event.end > first and event.first < first + length:
                start, end = int((event.first - first) / speed), math.ceil((event.end - first) / speed)
                events.append(EventFrames(max(0, start), min(frames, end), event.label))
        return _Excerpt(power, events, segment, length > 0.8 * segment.frames)

    def _mix_in(self, rng: Generator, power: Floats, cut: _Excerpt) -> tuple[int, _Excerpt]:
        at = int(rng.integers(len(power) - len(cut.power) + 1))
        moved = rng.random() < self._augment.distance
        power[at : at + len(cut.power)] += distortions.change_distance(rng, cut.power) if moved else cut.power
        return at, cut

    def _labelled_scene(self, power: Floats, placed: Sequence[tuple[int, _Excerpt]], frames: int) -> Scene:
        truth = np.zeros((frames, len(self._outputs)), np.float32)
        known, untimed_truth = np.ones_like(truth), np.zeros(len(self._outputs), np.float32)
        for at, cut in placed:
            if cut.segment is None:
                continue
            if not cut.segment.complete:
                known[at : at + len(cut.power)] = 0
            for event in cut.events:
                during, output = slice(at + event.first, at + event.end), self._outputs.get(event.label)
                if event.label == IGNORED:
                    known[during] = 0
                elif output is not None and cut.segment.timed:
                    truth[during, output] = 1
                elif output is not None:
                    known[during, output] = 0
                    if cut.nearly_whole and (cut.segment.offset, event.label) not in self._unlikely:
                        untimed_truth[output] = 1
        known = np.maximum(known, truth)
        known[len(power) :] = 0
        return Scene(self._cache.as_input(power), truth, known, untimed_truth)
