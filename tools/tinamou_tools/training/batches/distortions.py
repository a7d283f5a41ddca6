"""Distance, echo and clutter. Arrays are (frames, bins) of whitened power: the background is near one."""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter, uniform_filter

from tinamou.audio.segments import Floats
from tinamou.model.frontends import FRAMES
from tinamou_tools.training.batches.spectra import NOISE_POWER

_EnvelopesAndSpectra = tuple[NDArray[Any], NDArray[Any]]  # shaped (sounds, frames) and (sounds, bins)

_FAINTEST_PEAK = 40  # 16 dB over the background: a call is never made fainter than can be seen
_LOUDEST_GAIN = 10


def white_noise(rng: Generator, shape: tuple[int, ...]) -> Floats:
    bank = _noise_bank()
    frame, bin_ = rng.integers(np.subtract(bank.shape, shape) + 1)
    return bank[frame : frame + shape[0], bin_ : bin_ + shape[1]]


@cache
def _noise_bank() -> Floats:
    """White noise under a Hann window, whose neighbouring bins move together.

    Independent cells would average out more smoothly, and a network would tell them from real sound.
    """
    cells = np.random.default_rng(0).normal(size=(4 * FRAMES, 1200, 2)) @ [1, 1j]
    power = np.abs(2 * cells[:, 1:-1] - cells[:, 2:] - cells[:, :-2]) ** 2
    return np.asarray(power / np.median(power) + 1e-3, np.float32)


def change_distance(rng: Generator, calls: Floats) -> Floats:
    """The same calls from nearer or farther: another level, another tilt, and perhaps a forest's echo."""
    least_gain = min(1, max(_FAINTEST_PEAK / max(float(calls.max()), 1), 0.003))
    gain = _log_uniform(rng, least_gain, _LOUDEST_GAIN)
    tilt = np.exp(np.linspace(-1, 1, calls.shape[1]) * rng.normal(0, 0.8))
    calls = calls * (gain * tilt).astype(np.float32)
    if rng.random() < 0.4:
        lag = np.subtract.outer(np.arange(len(calls)), np.arange(len(calls)))
        tail = rng.uniform(0.02, 0.3) * np.exp(-np.abs(lag) / rng.uniform(1, 5)) * ((lag > 0) & (lag < 40))
        calls += (tail.astype(np.float32) @ calls) * white_noise(rng, calls.shape) / np.float32(NOISE_POWER)
    return calls


def attenuate(rng: Generator, power: Floats) -> None:
    """Put the sound further away, in place. It is left alone where that would hide it."""
    if power.max() > 8 * _FAINTEST_PEAK:
        keep = rng.uniform(0.15, 0.8)
        # A sum of two noises is smoother than either, so each cell keeps just one of them.
        loud = power > 5 * NOISE_POWER
        power[loud] = (power[loud] - 5 * NOISE_POWER) * keep + 5 * NOISE_POWER


def erase_calls(rng: Generator, power: Floats) -> Floats:
    """The background alone, with noise in place of whatever stands out."""
    loud = maximum_filter(uniform_filter(power, 3) > 4 * NOISE_POWER, 7)
    return np.where(loud, white_noise(rng, power.shape), power)


def add_clutter(rng: Generator, power: Floats) -> None:
    """Add one kind of sound that is no class, in place."""
    kind = rng.choice(5)
    if kind == 0:
        power *= _smooth_gain(rng, *power.shape)
    elif kind == 1:
        power += _smooth_gain(rng, *power.shape) * white_noise(rng, power.shape)
    else:
        envelopes, spectra = (_knocks, _drone, _voices)[kind - 2](rng, *power.shape)
        power += (envelopes.T.astype(np.float32) @ spectra.astype(np.float32)) * white_noise(rng, power.shape)


def _smooth_gain(rng: Generator, frames: int, bins: int) -> Floats:
    """A smooth random gain, as of gusts, traffic or rustling."""

    def interpolation(size: int, knots: int) -> Floats:
        places = np.linspace(0, knots - 1, size, dtype=np.float32)
        return np.asarray(np.maximum(0, 1 - np.abs(places[:, None] - np.arange(knots, dtype=np.float32))))

    rows, columns = round(_log_uniform(rng, 3, 60)), round(_log_uniform(rng, 2, 12))
    level = rng.normal(0, rng.uniform(0.2, 2), (rows, 1))
    knots = (level + rng.normal(0, rng.uniform(0.2, 1), (rows, columns))).astype(np.float32)
    return np.asarray(np.exp(interpolation(frames, rows) @ knots @ interpolation(bins, columns).T))


def _knocks(rng: Generator, frames: int, bins: int) -> _EnvelopesAndSpectra:
    """Drops, steps and twigs: sudden and broad."""
    count = round(_log_uniform(rng, 1, 40)), 1
    since = np.arange(frames) - rng.uniform(0, frames, count)
    envelopes = (since >= 0) * np.exp(-np.minimum(np.abs(since) / rng.uniform(0.2, 4, count), 30))
    away = (np.linspace(0, 1, bins) - rng.uniform(-0.3, 0.8, count)) / rng.uniform(0.25, 1, count)
    return envelopes, np.exp(rng.uniform(0, 6, count) - away**2)


def _drone(rng: Generator, frames: int, bins: int) -> _EnvelopesAndSpectra:
    """Insects and machines: one narrow band, steady or pulsed, that goes on and on."""
    time = np.arange(frames)[None]
    pulses = (time / _log_uniform(rng, 2, 120) + rng.random()) % 1 < rng.uniform(0.3, 1.2)
    away = (np.arange(bins)[None] - rng.uniform(0, bins)) / _log_uniform(rng, 0.7, 6)
    return pulses, np.exp(rng.uniform(1, 5) - np.minimum(away**2, 30))


def _voices(rng: Generator, frames: int, bins: int) -> _EnvelopesAndSpectra:
    """People, dogs and engines: stacks of close harmonics that fade toward the top."""
    count = rng.integers(1, 12), 1
    away = (np.arange(frames) - rng.uniform(0, frames, count)) / _log_uniform(rng, 3, 50)
    comb = np.cos(np.pi * np.arange(bins) / (rng.uniform(2.5, 14) * rng.uniform(0.85, 1.15, count))) ** 8
    fading = np.exp(rng.uniform(1, 6, count) - np.linspace(0, 1, bins) * rng.uniform(2, 14))
    return np.exp(-np.minimum(away**4, 30)), comb * fading


def _log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
