from dataclasses import replace

import numpy as np
import pytest

from tinamou.model.frontends import FRAME_S, Mel
from tinamou.recordings.files import read_segments
from tinamou_tools.labels.dataset import load_dataset
from tinamou_tools.labels.model import IGNORED
from tinamou_tools.training.batches.scene_mixer import SceneMixer
from tinamou_tools.training.batches.spectra import SpectrumCache
from tinamou_tools.training.recipe import Augmentation

MEL = Mel(low_hz=500, high_hz=6000, bands=64)
OUTPUTS = ("riser", "faller")
PLAIN = Augmentation(distance=0, empty=0, clutter=0, decoys=0, bandwidth=0)


def draw(recordings, folder, how=PLAIN, count=60, frames=256):
    cache = SpectrumCache(recordings, MEL, folder / "spectra")
    scenes, rng = SceneMixer(cache, cache.segments, OUTPUTS, 2, how), np.random.default_rng(0)
    return [scenes.draw(rng, frames) for _ in range(count)]


@pytest.fixture(scope="module")
def recordings(voices):
    return load_dataset([voices]).recordings


def test_a_cached_segment_gives_the_sensor_s_own_spectrogram(recordings, tmp_path):
    cache = SpectrumCache(recordings[:1], MEL, tmp_path / "spectra")
    (stored,) = cache.inputs(cache.segments)
    (heard,) = MEL.inputs(next(read_segments(recordings[0].path)).samples)
    assert stored.length_s == pytest.approx(heard.length_s, abs=0.03)
    assert np.abs(stored.values - heard.values).mean() < 0.03


def test_labels_follow_the_calls_through_shifting_stretching_and_mixing(recordings, tmp_path):
    scenes = draw(recordings, tmp_path)
    for output, bands in enumerate([slice(14, 32), slice(35, 52)]):
        loud = np.concatenate([scene.input.values[:256, bands].max(axis=1) for scene in scenes]) > 4
        labelled = np.concatenate([scene.truth[:, output] for scene in scenes]) > 0
        assert labelled[loud].mean() > 0.9
        assert loud[labelled].mean() > 0.8
    assert any(scene.truth.min(axis=1).any() for scene in scenes), "no scene mixes both classes"


def test_a_rare_class_is_up_sampled(recordings, tmp_path):
    fallers = [r for r in recordings if r.events and r.events[0].label == "faller"]
    scenes = draw([r for r in recordings if r not in fallers[1:]], tmp_path)
    risers, fallers = np.sum([scene.truth.max(axis=0) for scene in scenes], axis=0)
    assert fallers > 0.6 * risers


def test_unknown_events_and_filling_teach_nothing(recordings, tmp_path):
    unknown = [replace(r, events=tuple(replace(e, label=IGNORED) for e in r.events)) for r in recordings]
    for scene in draw([recordings[0], *unknown[1:]], tmp_path):
        assert not scene.known[round(scene.input.length_s / FRAME_S) :].any()
        loud = scene.input.values[:256, 35:52].max(axis=1) > 6
        assert scene.known[loud, 1].sum() <= 0.2 * loud.sum() + 2


def test_a_label_without_times_says_only_that_the_class_is_somewhere(recordings, tmp_path):
    riser = recordings[0]
    weak = replace(riser, timed=False, events=(replace(riser.events[0], start_s=0, end_s=5),))
    scenes = draw([weak], tmp_path, frames=512, count=10)
    assert all(scene.untimed_truth.tolist() == [1, 0] and not scene.truth.any() for scene in scenes)


def test_every_distortion_leaves_finite_values(recordings, tmp_path):
    how = Augmentation(mixed_in=4, distance=1, clutter=1, bandwidth=1, frequency_shift=0.3)
    assert all(np.isfinite(scene.input.values).all() for scene in draw(recordings, tmp_path, how))
