"""Mixtures of the chosen segments, each scored by the teacher. These are the examples that the student sees.

The teacher scores the mixture and not its parts, so a call that the mixing drowns is not taught as heard.
"""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr
from numpy.random import Generator
from scipy.special import expit

from tinamou.audio.segments import RATE_HZ, SEGMENT_SAMPLES, Floats
from tinamou.model.frontends import FRAME_S, Mel
from tinamou_tools.teaching.noises import generated_noise
from tinamou_tools.teaching.rows import Rows, computed_rows
from tinamou_tools.teaching.selection import Indices, Survey
from tinamou_tools.teaching.teacher import Teacher

STRIDE = 16  # frames in one step of the student
LEVELS_PER_UNIT = 16  # a spectrogram is stored as int8, in steps of 0.5 dB
_CONTEXT_S = 1  # on each side of what the teacher hears, so that the front end's medians are as in a segment
_CALLS_ADDED = 0.25, 0.5, 0.25  # the chances of none, one and two
_NOISE_CHANCE = 0.12
_LOW_RATE_CHANCE = 0.08
_LEVEL_FRAME = 2400  # samples over which a level is measured
_LOUDEST = 32_767


@dataclass(frozen=True)
class _Part:
    """`present` is (classes,): 1 for a timed event, and a half for a label without times."""

    samples: Floats
    present: Floats
    checked: bool


class Mixer:
    """It mixes the survey's `segments`, which it copies to `path`. Mixture `n` is the same in every run."""

    def __init__(
        self, teacher: Teacher, survey: Survey, segments: Indices, columns: Indices, path: Path
    ) -> None:
        self._teacher, self._columns = teacher, columns
        self._excerpts = [survey.excerpts[index] for index in segments]
        self._names = [teacher.classes[column].name for column in columns]
        own = np.ix_(segments, columns)
        self._peaks_s = survey.peaks_s[own]
        # Doubtful segments are drawn too, since they show where a class ends.
        nearness = expit((survey.logits[own] - teacher.threshold_logits[columns]) / 1.5 + 0.5)
        weights = np.maximum(nearness.astype(np.float64) ** 2, 0.5 * survey.labelled[own]) + 1e-9
        self._chances = (weights / weights.sum(axis=0)).T
        row_type = np.dtype([("length", "i4"), ("peak", "f4"), ("samples", "i2", (SEGMENT_SAMPLES,))])
        self._sounds = computed_rows(path, row_type, len(self._excerpts), self._copy, "Copying segments")

    def examples(self, front_end: Mel, count: int, path: Path) -> Rows:
        """Each spectrogram reaches half a step beyond both ends of what the student is shown at a time."""
        teacher, classes = self._teacher, len(self._columns)
        frames = (math.ceil(teacher.example_s / FRAME_S / STRIDE) + 1) * STRIDE

        def example(number: int) -> tuple[object, ...]:
            samples, present, checked = self.mix(number)
            scores = teacher.score(samples[_CONTEXT_S * RATE_HZ :][: round(teacher.example_s * RATE_HZ)])
            spectrogram = front_end.spectrogram(front_end.spectrum(samples))
            middle = spectrogram[(len(spectrogram) - frames) // 2 :][:frames]
            levels = np.clip(np.rint(middle * LEVELS_PER_UNIT), -128, 127)
            return levels, scores.logits[self._columns], present, checked, scores.embedding

        row_type = np.dtype([
            ("spectrogram", "i1", (frames, front_end.bands)),
            ("logits", "f4", (classes,)),
            ("present", "f2", (classes,)),
            ("checked", "?"),
            ("embedding", "f2", (teacher.features,)),
        ])  # fmt: skip
        return computed_rows(path, row_type, count, example, "Scoring mixtures")

    def mix(self, number: int) -> tuple[Floats, Floats, bool]:
        """The samples, which classes the labels put in them, and whether the labels rule out the others."""
        rng = np.random.default_rng(number)
        added = rng.choice(len(_CALLS_ADDED), p=_CALLS_ADDED)
        ground = self._part(rng, of_a_class=rng.random() < (0.25 if added else 0.6))
        samples, present, checked = ground.samples, ground.present, ground.checked
        background, _ = _levels(samples)
        for part in (self._part(rng, of_a_class=rng.random() < 0.8) for _ in range(added)):
            # From a little louder than its own background allows, down to where its loudest call is faint.
            quiet, loud = _levels(part.samples)
            gain = background * math.exp(-rng.uniform(math.log(0.7 * quiet), math.log(2 * loud)))
            samples = samples + np.float32(gain) * part.samples
            present, checked = np.maximum(present, part.present), checked and part.checked
        if rng.random() < _NOISE_CHANCE:
            noise = generated_noise(rng, len(samples))
            samples = samples + np.float32(background / _levels(noise)[1] * 30 ** rng.random()) * noise
            present = present * np.float32(0.5)
        if rng.random() < _LOW_RATE_CHANCE:
            samples = soxr.resample(soxr.resample(samples, RATE_HZ, 16_000), 16_000, RATE_HZ)
            present = present * np.float32(0.5)
        return samples / max(1, float(np.abs(samples).max())), present, checked

    def _part(self, rng: Generator, *, of_a_class: bool) -> _Part:
        """Some of one segment, perhaps played faster or slower. A short segment is repeated."""
        column = int(rng.integers(len(self._columns)))
        index = int(rng.choice(len(self._excerpts), p=self._chances[column] if of_a_class else None))
        excerpt, sound = self._excerpts[index], self._sounds[index]
        length_s = sound["length"] / RATE_HZ
        around_s = self._peaks_s[index, column] if of_a_class else rng.uniform(0, length_s)
        events = [e for e in excerpt.events if e.label == self._names[column] and excerpt.timed]
        if events and of_a_class:
            event = events[rng.integers(len(events))]
            around_s = rng.uniform(event.start_s, event.end_s)
        # A small change of speed makes another individual. A large one makes a species that is not a class.
        spread = rng.choice([0, 0.08, 0.6], p=[0.4, 0.5, 0.1])
        speed = math.exp(rng.uniform(-spread, spread))
        heard_s = self._teacher.example_s * speed
        start_s = np.clip(around_s - rng.uniform(0.1, 0.9) * heard_s, -0.3, max(0, length_s - heard_s) + 0.3)

        size = round((self._teacher.example_s + 2 * _CONTEXT_S) * RATE_HZ)
        whole = np.roll(sound["samples"][: sound["length"]], -round((start_s - _CONTEXT_S * speed) * RATE_HZ))
        samples = np.resize(whole, math.ceil(size * speed) + 8) * (sound["peak"] / np.float32(_LOUDEST))
        if spread:
            samples = soxr.resample(samples, RATE_HZ * speed, RATE_HZ, "QQ")
        present, is_altered = np.zeros(len(self._names), np.float32), abs(math.log(speed)) > 0.1
        for event in () if is_altered else excerpt.events:
            if event.label in self._names and event.start_s < start_s + heard_s and event.end_s > start_s:
                present[self._names.index(event.label)] = 1 if excerpt.timed else 0.5
        return _Part(samples[:size], present, excerpt.checked and not is_altered)

    def _copy(self, index: int) -> tuple[int, float, Floats]:
        samples = self._excerpts[index].read()
        peak = float(np.abs(samples).max())
        return (
            len(samples),
            peak,
            np.pad(np.rint(samples * (_LOUDEST / peak)), (0, SEGMENT_SAMPLES - len(samples))),
        )


def _levels(samples: Floats) -> tuple[float, float]:
    """The level of the background, and of the loudest moment. Taking differences discounts rumble."""
    frames = np.diff(samples)[: (len(samples) - 1) // _LEVEL_FRAME * _LEVEL_FRAME].reshape(-1, _LEVEL_FRAME)
    levels = np.sqrt(np.einsum("ij,ij->i", frames, frames) / _LEVEL_FRAME) + 1e-7
    return float(np.percentile(levels, 25)), float(levels.max())
