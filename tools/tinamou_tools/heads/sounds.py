"""Generated sound that holds no class, and copies of a recording as it might sound in the field.

A head that has seen only a few clean recordings and silence learns "any animal" or "this microphone", and
then fires all day in a forest. So the generated scenes hold what a forest does: noise of any colour, wind,
rain, insects, and made-up songs of many shapes.
"""

import math

import numpy as np
from numpy.random import Generator
from scipy import fft

from tinamou.audio.segments import RATE_HZ, Floats

_TOP_HZ = 8000, 11_000, 16_000, 22_000  # what recorders at the usual rates can hold


def generate_scene(random: Generator, size: int) -> Floats:
    """`size` samples of a background, in most cases with one to three made-up singers."""
    sound = _background(random, size)
    for _ in range(random.choice(4, p=[0.2, 0.4, 0.25, 0.15])):
        sound += _log_uniform(random, 0.05, 10) * _unit(_echo(random, _song(random, size)))
    hz = fft.rfftfreq(size, 1 / RATE_HZ)
    return 0.01 * _filter(sound, hz < random.choice(_TOP_HZ))


def _background(random: Generator, size: int) -> Floats:
    """Coloured noise of about unit power, sometimes with gusts, drops or insects."""
    hz = fft.rfftfreq(size, 1 / RATE_HZ)
    octaves = np.log2(hz + 50)
    bumps = np.interp(octaves, np.linspace(5.6, 14.6, 10), random.normal(0, 0.5, 10))
    sound = _noise(random, size, np.exp(bumps - random.uniform(0, 0.7) * octaves))
    if random.random() < 0.3:
        sound *= np.exp(_curve(random.normal(0, 0.6, random.integers(2, 12)), size))
    if random.random() < 0.3:
        drops = np.zeros(size, np.float32)
        count = round(_log_uniform(random, 2, 400))
        drops[random.integers(size, size=count)] = random.lognormal(0, 1, count)
        ring = fft.rfft(random.normal(size=2000) * np.exp(-np.arange(2000) / random.uniform(10, 400)), size)
        sound += _log_uniform(random, 0.2, 3) * _unit(_filter(drops, ring / np.sqrt(hz + 500)))
    for _ in range(random.poisson(0.5)):
        away = (hz - _log_uniform(random, 2500, 14_000)) / _log_uniform(random, 30, 1500)
        cycles = np.arange(size) / RATE_HZ * _log_uniform(random, 1, 80)
        pulses = np.clip(np.sin(2 * np.pi * cycles) + random.uniform(0, 2), 0, 1)
        sound += _log_uniform(random, 0.05, 2) * pulses * _noise(random, size, 1 / (1 + away**4))
    return sound


def distant_copy(random: Generator, samples: Floats) -> Floats:
    """The same calls with an echo, in a generated background of up to their own power."""
    noise = _log_uniform(random, 0.1, 2) * _unit(_background(random, len(samples)))
    return np.asarray(0.01 * (_unit(_echo(random, samples)) + noise), np.float32)


def _song(random: Generator, size: int) -> Floats:
    """A few kinds of note, repeated at one pace while the pitch drifts."""
    pitch_hz, note_s = _log_uniform(random, 300, 8000), _log_uniform(random, 0.02, 0.6)
    if random.random() < 0.5:
        pitch_hz = random.uniform(2000, 7000)  # where most songbirds are
    notes = [
        _note(random, pitch_hz * random.lognormal(0, 0.2), note_s * random.uniform(0.5, 1.5))
        for _ in range(random.integers(1, 7))
    ]
    sound, gap = np.zeros(size, np.float32), _log_uniform(random, 0.1, 3)
    at, repeats = int(random.integers(size // 2)), random.integers(1, 8)
    for index in range(round(_log_uniform(random, 2, 80))):
        note = notes[index // repeats % len(notes)][: max(size - at, 0)]
        sound[at : at + len(note)] += random.uniform(0.6, 1) * note
        at += round(len(note) * (1 + gap * random.uniform(0.8, 1.2)))
    return sound


def _note(random: Generator, pitch_hz: float, length_s: float) -> Floats:
    """A whistle that glides, and may be buzzy, rich in harmonics or hoarse."""
    size = round(length_s * RATE_HZ)
    time_s = np.arange(size) / RATE_HZ
    hz = pitch_hz * np.exp(_curve(random.normal(0, random.uniform(0.03, 0.35), random.integers(2, 6)), size))
    if random.random() < 0.3:
        hz *= 1 + random.uniform(0.02, 0.2) * np.sin(2 * np.pi * _log_uniform(random, 15, 200) * time_s)
    if random.random() < 0.2:
        hz *= 1 + random.uniform(0.03, 0.3) * _curve(random.normal(size=size // 30 + 2), size)
    phase = (2 * np.pi * np.cumsum(hz) / RATE_HZ).astype(np.float32)
    fading = random.uniform(0.4, 1.1) if random.random() < 0.3 else 0.05
    harmonics = range(1, int(np.clip(20_000 / hz.max(), 1, 8)) + 1)
    tone = sum(np.float32(fading**number) * np.sin(number * phase) for number in harmonics)
    return _unit(tone * np.sin(np.pi * time_s / length_s) ** random.uniform(0.3, 2))


def _echo(random: Generator, sound: Floats) -> Floats:
    time_s = np.arange(RATE_HZ // 2) / RATE_HZ
    tail = random.normal(size=len(time_s)) * np.exp(-time_s / random.uniform(0.02, 0.2))
    tail *= _log_uniform(random, 0.1, 2) / np.linalg.norm(tail)
    tail[0] = 1
    return _filter(sound, fft.rfft(tail.astype(np.float32), len(sound)))


def _noise(random: Generator, size: int, gains: np.ndarray) -> Floats:
    return _unit(_filter(random.standard_normal(size, np.float32), gains))


def _filter(sound: Floats, gains: np.ndarray) -> Floats:
    return np.asarray(fft.irfft(fft.rfft(sound) * gains.astype(np.complex64), len(sound)), np.float32)


def _curve(knots: np.ndarray, size: int) -> Floats:
    places = np.linspace(0, len(knots) - 1, size)
    return np.asarray(np.interp(places, np.arange(len(knots)), knots), np.float32)


def _unit(sound: np.ndarray) -> Floats:
    return np.asarray(sound / (sound.std() + 1e-12), np.float32)


def _log_uniform(random: Generator, low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))
