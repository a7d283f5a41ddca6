"""Generated sounds that the recordings may lack, so that the student learns how the teacher scores them."""

import numpy as np
from numpy.random import Generator
from scipy.signal import butter, sosfilt

from tinamou.audio.segments import RATE_HZ, Floats


def generated_noise(rng: Generator, size: int) -> Floats:
    """Gusts and insects, drops and knocks, or engines and voices, in a random band."""

    def wandering(spread: float, most_per_s: float) -> Floats:
        knots = rng.normal(0, spread, 2 + round(size / RATE_HZ * most_per_s ** rng.random()))
        places = np.linspace(0, len(knots) - 1, size)
        return np.asarray(np.interp(places, np.arange(len(knots)), np.exp(knots)))

    kind = rng.integers(3)
    if kind == 0:
        sound = rng.normal(size=size) * wandering(rng.uniform(0.2, 2), 60)
    elif kind == 1:
        sound = rng.normal(size=size) ** 3 * (rng.random(size) < 300 ** rng.random() / RATE_HZ)
        sound += 0.001 * rng.normal(size=size)
    else:
        pitch_hz = 60 * 15 ** rng.random() * wandering(rng.uniform(0.01, 0.3), 10)
        sound = (np.cumsum(pitch_hz) / RATE_HZ % 1 - 0.5) * wandering(rng.uniform(0.2, 2), 10)
    centre_hz, width = 300 * 30 ** rng.random(), 1.05 * 8 ** rng.random()
    band = butter(
        2, [centre_hz / width, min(centre_hz * width, 20_000)], "bandpass", fs=RATE_HZ, output="sos"
    )
    return np.asarray(sosfilt(band, sound), np.float32)
