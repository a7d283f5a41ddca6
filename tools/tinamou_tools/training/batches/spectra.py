"""The `FeatureCache` of the Mel networks: the labelled audio as whitened spectra, in one file on disk.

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
from tinamou_tools.training.batches.segments import EventFrames, Segments, TrainingSegment, cut_segments

PowerCodes = NDArray[np.uint8]

NOISE_POWER = 1 / math.log(2)  # the mean of noise whose median is one
_BAND_MARGIN = 1.1  # kept beyond the band, for frequency shifts to draw on
_LEAST_QUIET_FRAMES = 40  # fewer give a median that is itself noisy
# Power is kept as one byte, in steps of 0.35 dB from 30 dB under the background. Zero stands for none.
_LOG_STEP, _LOG_LOWEST = 0.08, -7.0
POWER = np.exp(np.arange(256) * _LOG_STEP + _LOG_LOWEST).astype(np.float32)
POWER[0] = 0


class SpectrumCache:
    def __init__(self, recordings: Sequence[LabelledRecording], front_end: Mel, path: Path) -> None:
        self.front_end = front_end
        self._widened = msgspec.structs.replace(
            front_end,
            low_hz=front_end.low_hz / _BAND_MARGIN,
            high_hz=min(front_end.high_hz * _BAND_MARGIN, RATE_HZ / 2),
        )
        self.bins = self._widened.bins
        self._width = self.bins.stop - self.bins.start
        self._path = path
        self.segments: list[TrainingSegment] = []
        with path.open("wb") as file:
            for samples, segment in cut_segments(recordings, file):
                spectrum = np.log(self._widened.spectrum(samples)[: segment.frames])
                heard = np.flatnonzero((spectrum > math.log(2 * front_end.floor)).mean(axis=0) > 0.1)
                top_bin = self.bins.start + (int(heard[-1]) + 1 if len(heard) else 0)
                self.segments.append(replace(segment, top_bin=top_bin))
                file.write(_encode(spectrum, segment.events).tobytes())

    def inputs(self, segments: Segments) -> list[Input]:
        codes = np.concatenate(
            [self.read(segment, 0, segment.frames, calls_only=False) for segment in segments]
        )
        first, band = self.bins.start, self.front_end.bins
        return [self.as_input(POWER.take(codes[:FRAMES, band.start - first : band.stop - first]))]

    def as_input(self, power: Floats) -> Input:
        return self.front_end.as_input(np.sqrt(power, dtype=np.float32))

    def read(self, segment: TrainingSegment, first: int, end: int, *, calls_only: bool) -> PowerCodes:
        """Return (frames, bins) of indices into `POWER`, for all the sound or for the calls alone."""
        offset = segment.offset + (calls_only * segment.frames + first) * self._width
        codes = np.fromfile(self._path, np.uint8, (end - first) * self._width, offset=offset)
        return codes.reshape(-1, self._width)


def _encode(log_spectrum: Floats, events: Sequence[EventFrames]) -> PowerCodes:
    """Return (2, frames, bins): the whitened power, and what stands out in it (during the events, if any)."""
    calling = np.zeros(len(log_spectrum), bool)
    for event in events:
        calling[event.first : event.end] = True
    quiet = log_spectrum[~calling] if np.sum(~calling) >= _LEAST_QUIET_FRAMES else log_spectrum
    power = np.exp(2 * (log_spectrum - median_over_time(quiet)))
    around = np.maximum(uniform_filter(power, 3), 1e-6)
    share = np.clip(1 - 1.7 * NOISE_POWER / around, 0, 1)
    share *= maximum_filter1d(calling, 7)[:, None] if events else 1
    levels = (np.log(np.maximum([power, power * share], 1e-9)) - _LOG_LOWEST) / _LOG_STEP
    levels[0] = np.maximum(levels[0], 1)
    return np.asarray(np.clip(np.rint(levels), 0, 255), np.uint8)
