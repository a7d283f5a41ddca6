import math

import numpy as np
import pytest
import soxr
from hypothesis import assume, given
from hypothesis import strategies as st

from rigs.whistles import sound
from tinamou.model.bundle import load_bundle
from tinamou.model.frontends import Mel, Mfcc, Waveform, median_over_time
from tinamou.recordings.files import read_segments

MELS = [
    Mel(),
    Mel(low_hz=500, high_hz=12_000, bands=64),
    Mel(low_hz=0, high_hz=24_000, bands=100, fft_size=1024),
    Mel(low_hz=1000, high_hz=10_000, bands=48, fft_size=512),
    Mel(low_hz=800, high_hz=11_000, bands=64, average="power"),
    Mel(low_hz=100, high_hz=400, bands=128, fft_size=1500),
]
CHEAP = Mel(low_hz=200, high_hz=12_000, bands=64, fft_size=640, average="power", taper=0.5, scale=1)


def reference(samples, mel):
    """The method step by step in float64, with a plain Fourier sum and none of the front end's code."""
    size = mel.fft_size
    n = np.arange(size)
    bins = [k for k in range(size // 2 + 1) if mel.low_hz <= k * 48_000 / size <= mel.high_hz]
    starts = [start for start in range(0, 512 * 935, 935) if start + size <= len(samples)]
    frames = np.array([samples[start : start + size] for start in starts], np.float64)
    frames *= np.sin(np.pi * np.minimum(np.minimum(n, size - n) / size / (mel.taper or 1), 0.5)) ** 2
    angles = 2 * np.pi * np.outer(n, bins) / size
    magnitude = np.hypot(frames @ np.cos(angles), frames @ np.sin(angles)) / math.sqrt(size)
    magnitude = np.maximum(magnitude, mel.floor)
    logs = np.log(magnitude) - np.median(np.log(magnitude), axis=0)
    averaged = logs if mel.average == "log" else magnitude**2

    low, high = (2595 * math.log10(1 + hz / 700) for hz in (mel.low_hz, mel.high_hz))
    edges = 700 * (10 ** (np.linspace(low, high, mel.bands + 2) / 2595) - 1)
    bin_hz, columns = 48_000 / size, []
    for left, centre, right in zip(edges, edges[1:], edges[2:], strict=False):
        corners = [min(left, centre - bin_hz), centre, max(right, centre + bin_hz)]
        columns.append(
            np.average(averaged, axis=1, weights=np.interp(np.array(bins) * bin_hz, corners, [0, 1, 0]))
        )
    bands = np.stack(columns, axis=1)
    if mel.average == "power":
        bands = np.log(bands) - np.median(np.log(bands), axis=0)
    return bands / 2 * mel.scale if mel.scale else (bands - bands.mean()) / bands.std()


def values(mel, samples):
    (one,) = mel.inputs(np.asarray(samples, np.float32))
    assert (one.values.shape, one.values.dtype) == ((512, mel.bands), np.float32)
    return one.values


def assert_matches(ours, expected):
    """float32 keeps seven digits of the loudest bin, so the log of a rare near-empty bin is less exact."""
    apart = np.abs(ours - expected)
    assert apart.mean() < 1e-4
    assert apart.max() < 2e-2


@pytest.mark.parametrize("mel", MELS)
def test_the_spectrogram_matches_a_float64_computation(mel):
    samples = sound(10, (1, 2, 300), (4, 4.2, 2500), (7, 9, 9000))
    assert_matches(values(mel, samples), reference(samples, mel))


def test_the_shipped_front_end_matches_on_real_sound(data):
    mel = load_bundle("europe20").manifest.front_end
    samples = next(read_segments(data / "nips4b/train/nips4b_birds_trainfile004.flac")).samples
    expected = reference(samples, mel)
    assert_matches(values(mel, samples)[: len(expected)], expected)


def test_the_default_is_the_papers():
    assert Mel().shape == (512, 128)
    assert len(Mel().spectrum(sound(10))) == 512


def test_clipped_sound_matches_too():
    samples = np.clip(100 * sound(10, (2, 5, 1500)), -1, 1)
    assert_matches(values(Mel(), samples), reference(samples, Mel()))


@pytest.mark.parametrize("level", [0, 1e-9, 1, -1])
def test_silence_and_a_stuck_level_give_zeros(level):
    assert np.abs(values(Mel(), np.full(480_000, level))).max() < 1e-3


@pytest.mark.parametrize("length_s", [0.1, 1, 5])
def test_short_sound_is_scaled_alone_and_then_filled_with_zeros(length_s):
    samples = sound(length_s, (0, length_s / 4, 2000))
    expected = reference(samples, Mel())
    ours = values(Mel(), samples)
    assert_matches(ours[: len(expected)], expected)
    assert not ours[len(expected) :].any()
    assert length_s - 0.05 < Mel().inputs(samples)[0].length_s <= length_s


@pytest.mark.parametrize("count", [1, 100, 2047, 2048])
def test_sound_of_one_frame_or_less_gives_zeros(count):
    assert not values(Mel(), sound(1)[:count]).any()


def test_gain_and_a_steady_hum_are_equalised_away():
    samples = sound(10, (3, 4, 2000))
    assert np.abs(values(Mel(), samples * 3) - values(Mel(), samples)).mean() < 1e-3
    assert np.abs(values(Mel(), sound(10, (0, 10, 1000))).mean(axis=0)).max() < 1


def test_bands_above_a_low_rate_recording_stay_flat():
    samples = soxr.resample(sound(10, (3, 4, 2000), rate_hz=8000), 8000, 48_000)

    def spread_above_5_khz(mel):
        ours = values(mel, samples)[2:-2]  # the abrupt ends are broadband
        return ours[:, mel.filters()[round(5000 / mel.bin_hz) - mel.bins.start].argmax() :].std()

    assert spread_above_5_khz(Mel(high_hz=12_000)) < 0.01
    assert spread_above_5_khz(Mel(high_hz=12_000, floor=1e-12)) > 0.3


@given(st.floats(0, 24_000), st.floats(0, 24_000), st.integers(8, 512), st.integers(256, 2048))
def test_no_filter_is_empty_for_any_band(one_hz, other_hz, bands, fft_size):
    try:
        mel = Mel(low_hz=min(one_hz, other_hz), high_hz=max(one_hz, other_hz), bands=bands, fft_size=fft_size)
    except ValueError:
        assume(False)
    assert mel.filters().min() >= 0
    assert np.allclose(mel.filters().sum(axis=0), 1)
    assert np.isfinite(values(mel, sound(0.1))).all()


def test_a_band_upside_down_is_refused():
    with pytest.raises(ValueError, match="above low_hz"):
        Mel(low_hz=5000, high_hz=100)


@given(st.integers(1, 40))
def test_the_median_is_numpys(frames):
    spectrum = np.random.default_rng(frames).normal(size=(frames, 5)).astype(np.float32)
    assert np.allclose(median_over_time(spectrum), np.median(spectrum, axis=0))


@given(st.integers(1, 480_000))
def test_waveform_windows_cover_every_sample_and_no_more(count):
    samples, seen = np.arange(1, count + 1, dtype=np.float32), np.zeros(count, bool)
    inputs = Waveform().inputs(samples)
    assert len(inputs) == math.ceil(count / 144_000)
    for one in inputs:
        start, length = round(one.start_s * 48_000), round(one.length_s * 48_000)
        assert np.array_equal(one.values, np.pad(samples[start : start + length], (0, 144_000 - length)))
        seen[start : start + length] = True
    assert seen.all()


@pytest.mark.parametrize("coefficients", [15, 30, 60, 120])
def test_mfcc_instances_equal_librosa_s(coefficients):
    import librosa

    samples = sound(3, (0.2, 0.6, 2500), (1.4, 2.2, 9000))
    for one in Mfcc(coefficients=coefficients).inputs(samples):
        second = samples[round(one.start_s * 48_000) :][:48_000].astype(np.float64)
        expected = librosa.feature.mfcc(
            y=second, sr=48_000, n_mfcc=coefficients, n_fft=960, hop_length=480, center=False
        )
        assert (expected.shape, one.values.dtype) == ((coefficients, 99), np.float32)
        np.testing.assert_allclose(one.values[0], expected.T.ravel(), atol=0.01)


@pytest.mark.parametrize(
    ("length_s", "count"), [(0.01, 1), (1, 1), (1.3, 2), (10, 19), (10.02, 19), (60, 119)]
)
def test_a_bag_of_any_length_has_an_instance_every_half_second(length_s, count):
    inputs = Mfcc(coefficients=15).inputs(np.zeros(round(length_s * 48_000), np.float32))
    assert [one.start_s for one in inputs] == [index / 2 for index in range(count)]
    assert inputs[-1].start_s + inputs[-1].length_s == pytest.approx(length_s, abs=0.05)
    assert all(np.isfinite(one.values).all() for one in inputs)


def test_a_flatter_window_and_a_fixed_scale_match_the_reference():
    samples = sound(10, (2, 3, 2000))
    assert_matches(values(CHEAP, samples), reference(samples, CHEAP))


def test_a_fixed_scale_leaves_an_empty_segment_small_and_a_call_as_it_was():
    empty, one, two = sound(10), sound(10, (2, 3, 2000)), sound(10, (2, 3, 2000), (6, 8, 6000))
    assert values(CHEAP, empty).std() < 0.5
    assert values(CHEAP, two)[110:150].max() == pytest.approx(values(CHEAP, one)[110:150].max(), abs=0.05)
