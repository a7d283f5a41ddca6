import numpy as np
import pytest
import soxr

from tinamou.audio.levels import measure_levels
from tinamou.audio.segments import RATE_HZ, SEGMENT_SAMPLES
from tinamou.recordings.files import find_recordings, read_segments

TIME_S = np.arange(SEGMENT_SAMPLES) / RATE_HZ
NOISE = np.random.default_rng(0).normal(size=SEGMENT_SAMPLES)
RUMBLE = soxr.resample(NOISE[:1000], 100, RATE_HZ)


def levels(samples):
    return measure_levels(np.asarray(samples, np.float32))


@pytest.mark.parametrize("level_dbfs", [-85, -70, -20])
@pytest.mark.parametrize("offset", [0, 0.03])
def test_quiet_sound_is_not_flat_and_an_offset_is_not_sound(level_dbfs, offset):
    found = levels(NOISE * 10 ** (level_dbfs / 20) + offset)
    assert found.level_dbfs == pytest.approx(level_dbfs, abs=0.5)
    assert (found.flat, found.saturated, found.wind, found.clipped) == (False, False, False, 0)


@pytest.mark.parametrize(
    "samples",
    [NOISE * 0, NOISE * 0 + 1, np.sign(NOISE) / 32768, NOISE * np.nan, np.append(NOISE, np.inf), [], [0.5]],
    ids=["zeros", "stuck", "flicker", "nan", "inf", "empty", "one sample"],
)
def test_a_dead_signal_is_flat_and_its_level_is_a_number(samples):
    assert levels(samples).flat
    assert levels(samples).level_dbfs == -120


def test_overdriving_saturates_and_one_click_does_not():
    overdriven = levels(np.clip(2 * np.sin(2 * np.pi * 997 * TIME_S), -1, 1))
    click = levels(np.append(1, NOISE[1:] * 0.01))
    assert overdriven.saturated
    assert overdriven.clipped == pytest.approx(2 / 3, abs=0.01)
    assert not click.saturated
    assert click.clipped > 0


def test_gusts_of_rumble_are_wind_and_hum_engines_and_knocks_are_not():
    gusts = 0.1 * RUMBLE * (1.1 + np.sin(2 * np.pi * 0.3 * TIME_S))
    assert levels(gusts + 0.003 * NOISE).wind
    assert levels(np.clip(100 * gusts, -1, 1)).wind
    assert not levels(gusts / 100).wind
    assert not levels(0.1 * RUMBLE).wind
    assert not levels(0.2 * np.sin(2 * np.pi * 50 * TIME_S)).wind
    assert not levels(0.3 * RUMBLE * (TIME_S < 0.5) + 0.003 * NOISE).wind


def test_a_few_samples_can_be_measured():
    assert levels([0.5, -0.5]).level_dbfs == pytest.approx(-6, abs=0.1)


def test_quiet_field_recordings_are_neither_flat_nor_windy(data):
    found = [
        measure_levels(next(read_segments(path)).samples)
        for path in find_recordings([data / "nips4b/train"])[::4]
    ]
    assert min(one.level_dbfs for one in found) < -60
    assert not any(one.flat or one.wind for one in found)
