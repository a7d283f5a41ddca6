import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from tinamou_tools.labels.classes import ClassEntry
from tinamou_tools.training.calibration import HeldOutLogits, calibrate, threshold


def simulate(rng, segments, share, classes=1):
    truth = rng.random((segments, classes)) < share
    return HeldOutLogits(rng.normal(-6 + 6 * truth, 2), truth.astype(float), np.ones(truth.shape))


@pytest.mark.parametrize("calls_per_hour", [2, 10, 60])
def test_the_threshold_gives_the_wanted_precision_at_the_stated_call_rate(calls_per_hour):
    rng = np.random.default_rng(0)
    (entry,), _ = calibrate(simulate(rng, 20_000, 0.3), [ClassEntry("owl")], 0.8, calls_per_hour)
    field = simulate(rng, 1_000_000, calls_per_hour / 360)
    detected = expit(entry.slope * field.logits + entry.offset) >= entry.threshold
    assert field.truth[detected].mean() == pytest.approx(0.8, abs=0.06)


def test_a_class_s_own_rate_overrides_the_recipe_s():
    entries = [ClassEntry("rare", calls_per_hour=1), ClassEntry("common")]
    (rare, common), _ = calibrate(simulate(np.random.default_rng(0), 5000, 0.2, 2), entries, 0.8, 30)
    assert rare.threshold > common.threshold + 0.2
    assert rare.slope == common.slope


def test_a_class_without_evidence_takes_the_shared_offset_and_is_named():
    held_out = simulate(np.random.default_rng(0), 5000, 0.2, 3)
    held_out.weight[:, 2] = 0
    classes, notes = calibrate(held_out, [ClassEntry(name) for name in ("a", "b", "unheard")], 0.8, 10)
    assert classes[2].offset == pytest.approx((classes[0].offset + classes[1].offset) / 2, abs=0.05)
    assert notes[1].startswith("Warning: the thresholds for unheard are guesses")
    assert classes[2].threshold == max(classes[0].threshold, classes[1].threshold)
    assert "unheard (0)" in notes[2]
    assert "a (" not in notes[2].replace("unheard (", "")


def test_calls_alone_set_no_threshold():
    (entry,), notes = calibrate(simulate(np.random.default_rng(0), 50, 1), [ClassEntry("owl")], 0.8, 10)
    assert (entry.threshold, "guesses" in notes[1]) == (0.5, True)


def test_scores_that_part_perfectly_keep_a_finite_calibration():
    truth = np.array([[0.0], [1.0]] * 10)
    (entry,), notes = calibrate(
        HeldOutLogits(truth * 16 - 10, truth, truth * 0 + 1), [ClassEntry("owl")], 0.8, 10
    )
    assert expit(entry.slope * -10 + entry.offset) < entry.threshold < expit(entry.slope * 6 + entry.offset)
    assert any("extrapolation" in note for note in notes)


@given(st.lists(st.floats(1e-6, 1 - 1e-6), max_size=40), st.floats(0.001, 0.4))
def test_a_rarer_class_never_gets_a_lower_threshold(scores, rate):
    scores, weight = np.array(scores), np.ones(len(scores))
    assert 1 > threshold(scores, weight, rate, 0.8) >= threshold(scores, weight, 2 * rate, 0.8) > 0
