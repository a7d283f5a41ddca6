import numpy as np
import pytest

from rigs.whistles import HIGH_HZ, LOW_HZ, STEP_S, dense_network, sound, whistle_bundle
from tinamou.errors import SettingsError
from tinamou.model.bundle import Pooling
from tinamou.model.classifier import Classifier, Ensemble, StepLogits, load_ensemble, pool, sigmoid
from tinamou.model.network import Network
from tinamou.model.timing import noise_segment, time_stages


def steps_of(*logits):
    starts = np.arange(len(logits)) * 0.5
    return StepLogits(starts, starts + 0.5, 0.5, np.array(logits, np.float32)[:, None])


def test_each_class_hears_its_own_sound(tmp_path):
    classifier = Classifier(whistle_bundle(tmp_path))
    assert (classifier.score(sound(10, (2, 3, LOW_HZ))) > 0.5).tolist() == [True, False]
    assert (classifier.score(sound(10, (2, 3, HIGH_HZ))) > 0.5).tolist() == [False, True]
    assert classifier.score(sound(10)).max() < 0.5


@pytest.mark.parametrize("length_s", [0.001, 0.4, 3, 10])
def test_steps_that_heard_only_padding_are_dropped(tmp_path, length_s):
    steps = Classifier(whistle_bundle(tmp_path)).steps(sound(length_s))
    assert len(steps.logits) == min(32, np.ceil(length_s / STEP_S))
    assert steps.end_s[-1] == pytest.approx(length_s, abs=0.03)
    assert np.allclose(steps.start_s[1:], steps.end_s[:-1])


def test_padding_does_not_dilute_a_mean(tmp_path):
    classifier = Classifier(whistle_bundle(tmp_path, pooling=Pooling(kind="mean")))
    assert classifier.score(sound(2.5, (0.62, 1.25, LOW_HZ)))[0] > 0.2


@pytest.mark.parametrize(("top_s", "expected"), [(0, 4), (0.5, 4), (1, 3), (1.5, 2), (60, 0)])
def test_top_pooling_is_the_mean_of_the_best_seconds(top_s, expected):
    assert pool(steps_of(0, 4, -6, 2), Pooling(top_s=top_s)) == [expected]


def test_top_pooling_does_not_depend_on_how_much_quiet_surrounds_a_call():
    assert pool(steps_of(3, 5, -9), Pooling(top_s=1)) == pool(steps_of(3, 5, *[-9] * 18), Pooling(top_s=1))


def test_softmax_pooling_leans_to_the_best_steps_and_never_passes_them():
    softmax = Pooling(kind="softmax")
    assert pool(steps_of(0, np.log(3)), softmax) == pytest.approx([0.75 * np.log(3)])
    assert pool(steps_of(200, *[-9] * 30), softmax) == pytest.approx([200])


def test_mean_pooling_is_the_mean_probability():
    assert sigmoid(pool(steps_of(200, -200, -200, 0), Pooling(kind="mean"))) == pytest.approx([0.375])
    assert np.isfinite(pool(steps_of(-200), Pooling(kind="mean"))).all()


def test_calibration_scales_then_shifts_the_pooled_logit(tmp_path):
    samples = sound(10, (2, 3, LOW_HZ))
    plain = Classifier(whistle_bundle(tmp_path / "a")).score(samples).astype(float)
    calibrated = Classifier(whistle_bundle(tmp_path / "b", slope=0.5, offset=-1)).score(samples)
    assert calibrated == pytest.approx(1 / (1 + np.exp(1 - 0.5 * np.log(plain / (1 - plain)))), abs=1e-4)


def test_an_ensemble_is_its_members_in_order(tmp_path):
    bundles = [whistle_bundle(tmp_path / "a"), whistle_bundle(tmp_path / "b", ["third"], bias=-1)]
    ensemble, samples = Ensemble(bundles), sound(10, (2, 3, HIGH_HZ))
    assert [entry.name for entry in ensemble.classes] == ["low", "high", "third"]
    assert ensemble.score(samples).tolist() == [s for one in bundles for s in Classifier(one).score(samples)]


def test_a_name_that_two_bundles_share_is_a_settings_error(tmp_path):
    bundles = [whistle_bundle(tmp_path / "a"), whistle_bundle(tmp_path / "b", ["other", "high"])]
    with pytest.raises(SettingsError, match=r"/a and .*/b both score 'high'"):
        Ensemble(bundles)


def test_int8_is_quantised_going_in_and_restored_coming_out(tmp_path):
    (path := tmp_path / "a.tflite").write_bytes(dense_network(np.eye(4), np.ones(4), scales=[0.1, 0.01, 0.2]))
    values = np.array([-2, 0.62, 5, 1000], np.float32)
    # The last saturates at the top of int8, and does not wrap round.
    assert Network(path, (4,))(values)[0] == pytest.approx([-1, 1.6, 6, 14.4], abs=0.11)
    assert values[3] == 1000


def test_every_operator_of_the_shipped_model_runs_in_xnnpack():
    assert load_ensemble(["europe20"]).members[0].network.operators_outside_xnnpack() == []


def test_the_shipped_model_scores_silence_clipping_and_scraps():
    ensemble = load_ensemble(["europe20"])
    for samples in np.zeros(480_000, np.float32), np.sign(sound(10)), sound(0.001):
        scores = ensemble.score(samples)
        assert len(scores) == len(ensemble.classes)
        assert ((scores >= 0) & (scores <= 1)).all()


def test_timing_counts_each_stage_once_for_each_member(tmp_path, monkeypatch):
    ensemble = Ensemble([whistle_bundle(tmp_path / "a"), whistle_bundle(tmp_path / "b", ["third"])])
    ticks = iter(range(1000))
    monkeypatch.setattr("tinamou.model.timing.time.process_time", lambda: next(ticks))
    timing = time_stages(ensemble, noise_segment(), repeats=3)
    assert (timing.front_end_s, timing.network_s, timing.pooling_s, timing.end_to_end_s) == (2, 2, 2, 1)
    assert timing.processing_factor == 10


def test_a_bundle_that_is_copied_over_does_not_change_a_running_classifier(tmp_path):
    classifier, whistle = Classifier(whistle_bundle(tmp_path)), sound(10, (2, 3, LOW_HZ))
    before, path = classifier.score(whistle), classifier.bundle.network_path
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert np.array_equal(classifier.score(whistle), before)
