"""Front ends: samples to a network's fixed-shape inputs. Training and the sensor share this one copy."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Literal

import msgspec
import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tinamou.audio.segments import RATE_HZ, SEGMENT_S, Floats

FRAMES = 512
HOP = 935  # gives exactly 512 frames of 2048 samples in 10 s
FRAME_S = HOP / RATE_HZ
_BANDS_AT_ONCE = 16  # a run of filters touches few bins, so the filter matrix is used in narrow blocks


@dataclass(frozen=True)
class Input:
    """One input of a network. It spans `span_s`, of which the first `length_s` is real sound."""

    values: Floats
    start_s: float
    length_s: float
    span_s: float


class Mel(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind", tag="mel"):
    """The equalised Mel spectrogram of Zaugg et al. (2023)."""

    low_hz: Annotated[float, msgspec.Meta(ge=0)] = 100
    high_hz: Annotated[float, msgspec.Meta(le=RATE_HZ / 2)] = 5000
    bands: Annotated[int, msgspec.Meta(ge=8, le=512)] = 128
    fft_size: Annotated[int, msgspec.Meta(ge=256, le=2048)] = 2048
    # The least magnitude, a tenth of the quietest field noise. Without it the resampling residue above a
    # low-rate recording's top frequency would be equalised up to the size of real sound.
    floor: Annotated[float, msgspec.Meta(ge=1e-12)] = 1e-5
    # What the filters average. Power keeps more of a faint whistle, and needs fewer logs and medians.
    average: Literal["log", "power"] = "log"
    # The share of a frame over which the window fades. Without it the window is Hann's, which fades all the
    # way. A flatter window uses more of each frame, so a shorter and cheaper transform hears as much.
    taper: Annotated[float, msgspec.Meta(ge=0.1, le=1)] | None = None
    # A fixed factor, in place of scaling to unit deviation, which makes an empty segment look loud.
    scale: Annotated[float, msgspec.Meta(gt=0)] | None = None

    def __post_init__(self) -> None:
        if self.bins.stop - self.bins.start < 2:
            raise ValueError("high_hz must lie well above low_hz.")

    @property
    def shape(self) -> tuple[int, ...]:
        return FRAMES, self.bands

    @property
    def bin_hz(self) -> float:
        return RATE_HZ / self.fft_size

    @property
    def bins(self) -> slice:
        return slice(math.ceil(self.low_hz / self.bin_hz), math.floor(self.high_hz / self.bin_hz) + 1)

    def inputs(self, samples: Floats) -> list[Input]:
        return [self.as_input(self.spectrum(samples))]

    def as_input(self, spectrum: Floats) -> Input:
        """Short sound is filled with zeros after scaling, so that the filling cannot move the statistics."""
        values = np.zeros(self.shape, np.float32)
        values[: len(spectrum)] = self.spectrogram(spectrum)
        return Input(values, 0, len(spectrum) * FRAME_S, FRAMES * FRAME_S)

    def spectrum(self, samples: Floats) -> Floats:
        """(samples,) to (frames, bins): the magnitude within the band, no less than the floor."""
        if len(samples) < self.fft_size:
            samples = np.pad(samples, (0, self.fft_size - len(samples)))
        frames = sliding_window_view(samples, self.fft_size)[::HOP][:FRAMES]
        bins, window = self.bins, _window(self.fft_size, self.taper or 1)
        spectrum = np.empty((len(frames), bins.stop - bins.start), np.float32)
        at_once = 32 * (2048 // self.fft_size)  # few enough frames to stay in the processor's cache
        for first in range(0, len(frames), at_once):
            rows = slice(first, first + at_once)
            # Only with this norm does NumPy keep a float32 transform in float32.
            np.abs(np.fft.rfft(frames[rows] * window, norm="ortho")[:, bins], out=spectrum[rows])
        return np.maximum(spectrum, self.floor, out=spectrum)

    def spectrogram(self, spectrum: Floats) -> Floats:
        """(frames, bins) to (frames, bands): equalised, filtered and scaled."""
        if self.average == "log":
            logs = np.log(spectrum)
            logs -= median_over_time(logs)
            mel = self._filtered(logs)
        else:
            mel = np.log(np.sqrt(self._filtered(np.square(spectrum))))
            mel -= median_over_time(mel)
        if self.scale:
            return np.multiply(mel, self.scale, out=mel)
        mel -= mel.mean()
        mel /= max(float(mel.std()), 1e-3)  # digital silence has no deviation
        return mel

    def _filtered(self, by_bin: Floats) -> Floats:
        mel = np.empty((len(by_bin), self.bands), np.float32)
        for bins, bands, weights in _filter_blocks(self):
            np.matmul(by_bin[:, bins], weights, out=mel[:, bands])
        return mel

    def filters(self) -> NDArray[np.float64]:
        """(bins, bands): triangles spaced evenly in Mel, each summing to one.

        No side is narrower than a bin, so that no filter can fall between two bins.
        """
        low, high = np.log1p(np.array([self.low_hz, self.high_hz]) / 700)
        edges = 700 * np.expm1(np.linspace(low, high, self.bands + 2))
        sides = np.maximum(np.diff(edges), self.bin_hz)
        away = np.arange(self.bins.start, self.bins.stop)[:, None] * self.bin_hz - edges[1:-1]
        weights = _triangles(away, sides)
        return np.asarray(weights / weights.sum(axis=0))


class Mfcc(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind", tag="mfcc"):
    """The instances of Castro et al. (2020): one second each, every half second, as 99 frames of MFCCs.

    What the paper leaves open is as librosa has it: 128 Slaney filters on the power, and a range of 80 dB.
    """

    coefficients: Literal[15, 30, 60, 120] = 60

    @property
    def shape(self) -> tuple[int, ...]:
        return 1, 99 * self.coefficients

    def inputs(self, samples: Floats) -> list[Input]:
        """The sound may have any length. A last instance that it does not fill ends in zeros."""
        length_s, hop = len(samples) / RATE_HZ, RATE_HZ // 100
        count = max(1, math.ceil(2 * length_s - 1.1))
        samples = np.pad(samples, (0, max(0, (count + 1) * 50 * hop - len(samples))))
        filters, cosines = _mfcc_matrices()
        inputs = []
        for index in range(count):
            frames = sliding_window_view(samples[index * 50 * hop :][:RATE_HZ], 2 * hop)[::hop]
            power = np.abs(np.fft.rfft(frames * _window(2 * hop), norm="ortho")) ** 2 * (2 * hop)
            level_db = 10 * np.log10(np.maximum(power @ filters, 1e-10))
            values = np.maximum(level_db, level_db.max() - 80) @ cosines[:, : self.coefficients]
            inputs.append(Input(values.reshape(self.shape), index / 2, min(1, length_s - index / 2), 1))
        return inputs


class Waveform(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind", tag="waveform"):
    """Raw samples, as BirdNET takes them: as few evenly spaced inputs as cover the segment.

    `length_s` and `rate_hz` describe the real sound. A network for 3 s at 48 kHz that was trained on sound
    played at twice its speed therefore takes 6 s at 24 kHz.
    """

    length_s: Annotated[float, msgspec.Meta(ge=0.1, le=SEGMENT_S)] = 3
    rate_hz: Annotated[int, msgspec.Meta(ge=4000, le=480_000)] = RATE_HZ

    @property
    def shape(self) -> tuple[int, ...]:
        return (round(self.length_s * self.rate_hz),)

    def inputs(self, samples: Floats) -> list[Input]:
        (size,), rate_hz, length_s = self.shape, self.rate_hz, len(samples) / RATE_HZ
        if rate_hz != RATE_HZ:
            samples = soxr.resample(samples, RATE_HZ, rate_hz)
        if len(samples) <= size:
            return [Input(np.pad(samples, (0, size - len(samples))), 0, length_s, self.length_s)]
        starts = np.linspace(0, len(samples) - size, math.ceil(len(samples) / size)).astype(int).tolist()
        return [Input(samples[at : at + size], at / rate_hz, self.length_s, self.length_s) for at in starts]


FrontEnd = Mel | Mfcc | Waveform


def median_over_time(spectrum: Floats) -> Floats:
    """(frames, bins) to (bins,). Sorting whole rows is several times quicker than `numpy.median`."""
    rows = spectrum.T.copy()
    rows.sort()
    count = len(spectrum)
    return np.asarray((rows[:, (count - 1) // 2] + rows[:, count // 2]) / 2)


def _triangles(away: NDArray[np.float64], sides: NDArray[np.float64]) -> NDArray[np.float64]:
    """Of height one. `away` is (bins, bands), in Hz from each peak, and `sides` is (bands + 1,), in Hz."""
    return np.asarray(np.maximum(0, 1 - np.maximum(-away / sides[:-1], away / sides[1:])))


@cache
def _window(size: int, taper: float = 1) -> Floats:
    """A Tukey window: the two halves of a Hann window, with ones between them."""
    hann = np.hanning(round(size * taper) + 1)[:-1].astype(np.float32)
    return np.insert(hann, len(hann) // 2, np.ones(size - len(hann)))


@cache
def _mfcc_matrices() -> tuple[Floats, Floats]:
    """(bins, 128) of Mel filters of equal area, and (128, 128) of the orthonormal cosine transform."""
    per_neper = 27 / math.log(6.4)  # Slaney's scale is linear up to 15 Mel at 1 kHz, and logarithmic above
    mels = np.linspace(0, 15 + per_neper * math.log(RATE_HZ / 2000), 130)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) / per_neper))
    away, sides = np.arange(481.0)[:, None] * 50 - edges[1:-1], np.diff(edges)
    filters = _triangles(away, sides) * 2 / (sides[:-1] + sides[1:])
    cosines = np.cos(np.outer(np.arange(128) + 0.5, np.arange(128)) * np.pi / 128) / 8
    cosines[:, 0] /= math.sqrt(2)
    return filters.astype(np.float32), cosines.astype(np.float32)


@cache
def _filter_blocks(mel: Mel) -> list[tuple[slice, slice, Floats]]:
    filters, blocks = mel.filters(), []
    for first in range(0, mel.bands, _BANDS_AT_ONCE):
        bands = slice(first, first + _BANDS_AT_ONCE)
        used = np.flatnonzero(filters[:, bands].any(axis=1))
        bins = slice(used[0], used[-1] + 1)
        blocks.append((bins, bands, filters[bins, bands].astype(np.float32)))
    return blocks
