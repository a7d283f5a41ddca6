"""The labelled audio as whitened spectra in one file on disk, so that memory does not grow with the hours.

The front end subtracts each frequency's median, so it cannot tell a whitened spectrum from the original. But
once every background has a power of about one, sounds from any two recordings mix at known levels.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d, uniform_filter

from tinamou.audio.segments import RATE_HZ, Floats
from tinamou.model.frontends import FRAMES, Input, Mel, median_over_time
from tinamou_tools.labels.model import LabelledRecording
from tinamou_tools.training.batches.segments import EventFrames, TrainingSegment, cut_segments

Codes = NDArray[np.uint8]

NOISE_POWER = 1 / math.log(2)  # the mean of noise whose median is one
_MARGIN = 1.1  # kept beyond the band, for frequency shifts to draw on
_LEAST_QUIET_FRAMES = 40  # fewer give a median that is itself noisy
# Power is kept as one byte, in steps of 0.35 dB from 30 dB under the background. Zero stands for none.
_STEP, _LOWEST = 0.08, -7.0
POWER = np.exp(np.arange(256) * _STEP + _LOWEST).astype(np.float32)
POWER[0] = 0


class SpectrumCache:
    def __init__(self, recordings: Sequence[LabelledRecording], front_end: Mel, path: Path) -> None:
        self.front_end = front_end
        self._wide = msgspec.structs.replace(
            front_end,
            low_hz=front_end.low_hz / _MARGIN,
            high_hz=min(front_end.high_hz * _MARGIN, RATE_HZ / 2),
        )
        self.bins = self._wide.bins
        self._width = self.bins.stop - self.bins.start
        self._path = path
        self.pieces: list[TrainingSegment] = []
        with path.open("wb") as file:
            for samples, piece in cut_segments(recordings, file):
                spectrum = np.log(self._wide.spectrum(samples)[: piece.frames])
                heard = np.flatnonzero((spectrum > math.log(2 * front_end.floor)).mean(axis=0) > 0.1)
                top_bin = self.bins.start + (int(heard[-1]) + 1 if len(heard) else 0)
                self.pieces.append(replace(piece, top_bin=top_bin))
                file.write(_planes(spectrum, piece.spans).tobytes())

    def inputs(self, pieces: Sequence[TrainingSegment]) -> list[Input]:
        codes = np.concatenate([self.read(piece, 0, piece.frames, calls_only=False) for piece in pieces])
        first, band = self.bins.start, self.front_end.bins
        return [self.as_input(POWER.take(codes[:FRAMES, band.start - first : band.stop - first]))]

    def as_input(self, power: Floats) -> Input:
        return self.front_end.as_input(np.sqrt(power, dtype=np.float32))

    def read(self, piece: TrainingSegment, first: int, end: int, *, calls_only: bool) -> Codes:
        """(frames, bins) of codes into `POWER`: all the sound, or what stands out during its events."""
        offset = piece.offset + (calls_only * piece.frames + first) * self._width
        codes = np.fromfile(self._path, np.uint8, (end - first) * self._width, offset=offset)
        return codes.reshape(-1, self._width)


def _planes(log_spectrum: Floats, spans: Sequence[EventFrames]) -> Codes:
    """(2, frames, bins): the whitened power, and what stands out in it (during the events, if any)."""
    calling = np.zeros(len(log_spectrum), bool)
    for span in spans:
        calling[span.first : span.end] = True
    quiet = log_spectrum[~calling] if np.sum(~calling) >= _LEAST_QUIET_FRAMES else log_spectrum
    power = np.exp(2 * (log_spectrum - median_over_time(quiet)))
    around = np.maximum(uniform_filter(power, 3), 1e-6)
    share = np.clip(1 - 1.7 * NOISE_POWER / around, 0, 1)
    share *= maximum_filter1d(calling, 7)[:, None] if spans else 1
    levels = (np.log(np.maximum([power, power * share], 1e-9)) - _LOWEST) / _STEP
    levels[0] = np.maximum(levels[0], 1)
    return np.asarray(np.clip(np.rint(levels), 0, 255), np.uint8)
