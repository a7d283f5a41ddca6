"""Measures how loud a segment is, and whether it is flat, saturated or full of wind noise."""

import math
from dataclasses import dataclass

import numpy as np

from tinamou.audio.segments import RATE_HZ, Floats

SILENCE_DBFS = -120.0
_FLAT_PEAK_TO_PEAK = 2.5 / 32768  # a dead 16-bit converter still flickers by one step either way
_FULL_SCALE = 0.99
_SATURATED_SHARE = 0.001
_BLOCK_SAMPLES = RATE_HZ // 200  # the means of such blocks keep only the sound below about 100 Hz
_GUST_BLOCKS = 50  # a quarter of a second
_WIND_DBFS = -40.0
_WIND_SHARE = 0.5
_GUST_DB = 10.0


@dataclass(frozen=True)
class Levels:
    level_dbfs: float  # RMS without the offset; a full-scale square wave is 0
    clipped: float  # the share of samples at full scale, from 0 to 1
    flat: bool  # no signal at all, so scores would mean nothing
    saturated: bool
    wind: bool


_FLAT = Levels(SILENCE_DBFS, 0, flat=True, saturated=False, wind=False)


def is_flat(samples: Floats) -> bool:
    """Samples that are not numbers count as flat too."""
    return not (len(samples) and _FLAT_PEAK_TO_PEAK < float(samples.max()) - float(samples.min()) < math.inf)


def has_signal(samples: Floats) -> bool:
    """A quicker opposite of `is_flat`. If the first few samples vary, it does not look at the rest."""
    return not is_flat(samples[:_BLOCK_SAMPLES]) or not is_flat(samples)


def measure_levels(samples: Floats) -> Levels:
    if not has_signal(samples):
        return _FLAT
    # einsum rather than a matrix product, which would wake BLAS's threads on every core.
    size = min(_BLOCK_SAMPLES, len(samples))
    blocks = samples[: len(samples) // size * size].reshape(-1, size)
    means = np.einsum("ij->i", blocks).astype(np.float64) / size
    squares = np.einsum("ij,ij->i", blocks, blocks).astype(np.float64)
    if not (np.isfinite(squares).all() and np.isfinite(samples[blocks.size :]).all()):
        return _FLAT
    power = float(squares.mean() / size - means.mean() ** 2)
    clipped = 0.0
    if squares.max() >= _FULL_SCALE**2:
        clipped = int(np.count_nonzero(samples >= _FULL_SCALE) + np.count_nonzero(samples <= -_FULL_SCALE))
        clipped /= len(samples)
    rumble = np.square(means - means.mean()).astype(np.float32)
    saturated = clipped >= _SATURATED_SHARE
    return Levels(_decibels(power), clipped, False, saturated, _is_wind(rumble, power, saturated))


def _is_wind(rumble: Floats, power: float, saturated: bool) -> bool:
    """Wind on a microphone is a loud rumble in gusts. Hum and engines are steady, and a knock is brief."""
    gusts = rumble[: len(rumble) // _GUST_BLOCKS * _GUST_BLOCKS].reshape(-1, _GUST_BLOCKS).mean(axis=1)
    if len(gusts) < 8 or rumble.mean() < _WIND_SHARE * power:
        return False
    gusts.sort()
    lull_db, usual_db, gust_db = (_decibels(gusts[int(share * len(gusts))]) for share in (0.1, 0.7, 0.9))
    # Clipping flattens the gusts of the strongest wind.
    return usual_db >= _WIND_DBFS and (saturated or gust_db - lull_db >= _GUST_DB)


def _decibels(power: float) -> float:
    return 10 * math.log10(max(power, 10 ** (SILENCE_DBFS / 10)))
