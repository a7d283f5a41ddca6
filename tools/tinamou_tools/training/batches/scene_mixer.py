"""Training scenes: real sound with the calls of other segments mixed in, and the labels that go with it.

A small data set ties each class to a few backgrounds, and a network would rather learn those than the calls.
Moving calls between backgrounds takes that way out away.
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
from tinamou_tools.training.batches.segments import EventFrames, TrainingSegment
from tinamou_tools.training.batches.spectra import POWER, SpectrumCache
from tinamou_tools.training.recipe import Augmentation

_OTHER_LABELS_SHARE = 0.25  # of the calls drawn, where there are labels that are no class
_SHORT_SCENES = 0.15  # end early and are filled with zeros, as a short recording is
_NEARLY_BEST = 1  # in logits: segments this close to their recording's best share its label


@dataclass(frozen=True)
class Scene:
    """`truth` and `known` are (frames, outputs). `somewhere` is (outputs,): present, time unknown."""

    input: Input
    truth: Floats
    known: Floats
    somewhere: Floats


@dataclass(frozen=True)
class _Cut:
    """Part of a piece: power of shape (frames, bins), with its events in the same frames."""

    power: Floats
    spans: list[EventFrames]
    piece: TrainingSegment | None  # none once its sounds are erased
    nearly_whole: bool = False


class SceneMixer:
    """Draws scenes from the given pieces alone. The first `classes` of `outputs` are the bundle's classes."""

    def __init__(
        self,
        corpus: SpectrumCache,
        pieces: Sequence[TrainingSegment],
        outputs: Sequence[str],
        classes: int,
        how: Augmentation,
    ) -> None:
        self._corpus, self._how = corpus, how
        # A recording from a sound library sounds like no field site, so only its calls are used. With
        # nothing else to hand, its background is used too, in scenes with and without calls alike.
        self._field = [piece for piece in pieces if not piece.from_folder]
        self._library = [piece for piece in pieces if not piece.complete] or pieces
        self._doubtful: set[tuple[int, str]] = set()
        self._outputs = {name: index for index, name in enumerate(outputs)}
        band = corpus.front_end.bins
        self._bins = np.arange(band.start, band.stop)
        holders: dict[str, list[TrainingSegment]] = defaultdict(list)
        for piece in pieces:
            for label in sorted({span.label for span in piece.spans} & self._outputs.keys()):
                holders[label].append(piece)
        self._holders = self._all_holders = list(holders.items())
        wanted = {IGNORED, *outputs[:classes]}
        self._empty = [piece for piece in pieces if not any(span.label in wanted for span in piece.spans)]
        # Up-sampling: every class is drawn equally often, however few its segments.
        is_class = np.array([self._outputs[label] < classes for label in holders], bool)
        others = np.array([len(held) for held in holders.values()]) ** 0.5 * ~is_class
        chances = is_class / max(is_class.sum(), 1) * (1 - _OTHER_LABELS_SHARE)
        chances += others / max(others.sum(), 1) * _OTHER_LABELS_SHARE
        self._chances = chances / chances.sum()

    def focus(self, pieces: Sequence[TrainingSegment], logits: Floats) -> None:
        """A long recording's label holds only for its likeliest segments. Logits are (pieces, outputs)."""
        best: dict[int, Floats] = {}
        for piece, own in zip(pieces, logits, strict=True):
            best[piece.recording] = np.maximum(best.get(piece.recording, own), own)
        self._doubtful = {
            (piece.offset, label)
            for piece, own in zip(pieces, logits, strict=True)
            for label in {span.label for span in piece.spans} & self._outputs.keys()
            if own[self._outputs[label]] < best[piece.recording][self._outputs[label]] - _NEARLY_BEST
        }
        self._holders = [
            (label, [piece for piece in held if (piece.offset, label) not in self._doubtful])
            for label, held in self._all_holders
        ]

    def draw(self, rng: Generator, frames: int) -> Scene:
        how = self._how
        empty = rng.random() < how.empty
        placed = self._ground(rng, frames, empty)
        power = np.concatenate([cut.power for _, cut in placed])
        # Most clutter goes into empty scenes. Elsewhere it can hide a faint call, whose label then misleads.
        for _ in range(rng.binomial(3 if empty else 1, how.clutter)):
            distortions.add_clutter(rng, power)
        for _ in range(min(rng.poisson(how.mixed_in), 5) if self._holders and not empty else 0):
            placed.append(self._mix_in(rng, power, self._call(rng, len(power), calls_only=True)))
        # Other sounds are moved about as well, or mixing would itself give a call away.
        if self._empty and rng.random() < how.decoys:
            placed.append(self._mix_in(rng, power, self._any(rng, self._empty, len(power), calls_only=True)))
        if empty and rng.random() < how.bandwidth:  # elsewhere it could erase a call and leave its label
            power[:, rng.integers(len(self._bins) * 6 // 10, len(self._bins)) :] = 1
        return self._scene(power, placed, frames)

    def _ground(self, rng: Generator, frames: int, empty: bool) -> list[tuple[int, _Cut]]:
        """Real sound end to end, each cut with the frame at which it starts."""
        placed, filled = [], 0
        while filled < frames:
            if self._holders and not empty and rng.random() < 0.5:
                cut = self._call(rng, frames - filled, calls_only=False)
            else:
                cut = self._background(rng, frames - filled, empty)
            if rng.random() < self._how.distance / 2:
                distortions.drown(rng, cut.power)
            placed.append((filled, cut))
            filled += len(cut.power)
            if rng.random() < _SHORT_SCENES:
                break
        return placed

    def _background(self, rng: Generator, frames: int, empty: bool) -> _Cut:
        pieces = self._empty if empty else self._field
        if pieces and (self._field or rng.random() < 0.5):
            return self._any(rng, pieces, frames, calls_only=False)
        power = self._any(rng, self._library, frames, calls_only=False).power
        return _Cut(distortions.erase(rng, power), [], None)

    def _any(
        self, rng: Generator, pieces: Sequence[TrainingSegment], frames: int, *, calls_only: bool
    ) -> _Cut:
        piece = pieces[int(rng.integers(len(pieces)))]
        return self._cut(rng, piece, rng.uniform(0, piece.frames), frames, calls_only)

    def _call(self, rng: Generator, frames: int, *, calls_only: bool) -> _Cut:
        label, holders = self._holders[rng.choice(len(self._holders), p=self._chances)]
        piece = holders[rng.integers(len(holders))]
        if not piece.complete and not calls_only:
            return self._background(rng, frames, empty=False)
        spans = [span for span in piece.spans if span.label == label]
        span = spans[rng.integers(len(spans))]
        if calls_only and piece.timed:
            frames = int(rng.integers(frames // 2, frames) + 1)
        return self._cut(rng, piece, rng.uniform(span.first, span.end), frames, calls_only)

    def _cut(
        self, rng: Generator, piece: TrainingSegment, around: float, frames: int, calls_only: bool
    ) -> _Cut:
        """At most `frames` that hold the frame `around`, shifted and stretched.

        Cells are picked rather than interpolated, which would smooth the noise into something unreal.
        """
        speed = math.exp(rng.uniform(-1, 1) * self._how.time_stretch)
        pitch = math.exp(rng.triangular(-1, 0, 1) * self._how.frequency_shift)
        frames = max(1, min(frames, int(piece.frames / speed)))
        length = min(piece.frames, math.ceil(frames * speed))
        first = int(np.clip(around - rng.uniform(0.1, 0.9) * length, 0, piece.frames - length))
        rows = np.minimum((np.arange(frames) * speed).astype(int), length - 1)
        bins = np.rint(self._bins / pitch).astype(int)
        codes = self._corpus.read(piece, first, first + length, calls_only=calls_only)
        power = POWER.take(codes[rows].take(bins - self._corpus.bins.start, axis=1, mode="clip"))
        absent = (bins < self._corpus.bins.start) | (bins >= piece.top_bin)
        if calls_only:
            power[:, absent] = 0
        elif (
            absent.any() and rng.random() < 0.7
        ):  # or the network would learn which recorder a class came from
            power[:, absent] = distortions.noise(rng, (frames, int(absent.sum())))
        spans = [
            EventFrames(
                max(0, int((s.first - first) / speed)),
                min(frames, math.ceil((s.end - first) / speed)),
                s.label,
            )
            for s in piece.spans
            if s.end > first and s.first < first + length
        ]
        return _Cut(power, spans, piece, length > 0.8 * piece.frames)

    def _mix_in(self, rng: Generator, power: Floats, cut: _Cut) -> tuple[int, _Cut]:
        at = int(rng.integers(len(power) - len(cut.power) + 1))
        moved = rng.random() < self._how.distance
        power[at : at + len(cut.power)] += distortions.move(rng, cut.power) if moved else cut.power
        return at, cut

    def _scene(self, power: Floats, placed: Sequence[tuple[int, _Cut]], frames: int) -> Scene:
        truth = np.zeros((frames, len(self._outputs)), np.float32)
        known, somewhere = np.ones_like(truth), np.zeros(len(self._outputs), np.float32)
        for at, cut in placed:
            if cut.piece is None:
                continue
            if not cut.piece.complete:
                known[at : at + len(cut.power)] = 0
            for span in cut.spans:
                during, output = slice(at + span.first, at + span.end), self._outputs.get(span.label)
                if span.label == IGNORED:
                    known[during] = 0
                elif output is not None and cut.piece.timed:
                    truth[during, output] = 1
                elif output is not None:
                    known[during, output] = 0
                    if cut.nearly_whole and (cut.piece.offset, span.label) not in self._doubtful:
                        somewhere[output] = 1
        known = np.maximum(known, truth)
        known[len(power) :] = 0
        return Scene(self._corpus.as_input(power), truth, known, somewhere)
