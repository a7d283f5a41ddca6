from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from tinamou.model.bundle import ModelClass
from tinamou_tools.evaluation.metrics import summarise
from tinamou_tools.evaluation.ranking import Ranking
from tinamou_tools.evaluation.scoring import LabelledScores, join_scores
from tinamou_tools.labels.model import LabelledRecording


def scored(scores, truth, groups=None, kinds=None):
    scores = np.array(scores, np.float32)
    kinds = kinds or ["target"] * scores.shape[1]
    classes = tuple(ModelClass(name=f"c{i}", output=i, kind=kind) for i, kind in enumerate(kinds))
    groups = range(len(scores)) if groups is None else groups
    segments = tuple((LabelledRecording(Path(str(i)), 10, str(g), ()), 0.0) for i, g in enumerate(groups))
    return LabelledScores(classes, scores, np.array(truth, bool), segments)


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.integers(0, 3)), min_size=4))
def test_auc_and_ap_equal_those_of_scikit_learn_with_ties_and_weights(rows):
    scores, truth, weights = map(np.array, zip(*rows, strict=True))
    assume(weights[truth].any() and weights[~truth].any())
    repeated = np.repeat(truth, weights), np.repeat(scores, weights)
    expected = roc_auc_score(*repeated), average_precision_score(*repeated)
    assert Ranking(scores.astype(np.float32), truth).auc_and_ap(weights.astype(float)) == pytest.approx(
        expected
    )


def test_interference_and_unscorable_classes_are_named_and_stay_out_of_the_means():
    scores = [[0.9, 0.1, 0.0], [0.4, 0.1, 0.9], [0.5, 0.6, 0.9], [0.1, 0.1, 0.9]]
    truth = [[1, 0, 1], [1, 0, 0], [0, 0, 0], [0, 0, 0]]
    summary = summarise(scored(scores, truth, kinds=["target", "target", "interference"]))
    assert (summary.macro_auc, summary.macro_ap) == pytest.approx((0.75, 5 / 6))
    assert summary.unscored == ("c1",)
    assert [(one.name, one.auc) for one in summary.interference] == [("c2", 0)]
    assert (summary.precision, summary.recall) == pytest.approx((1 / 3, 1 / 2))
    assert (summary.false_alarms, summary.empty_segments, summary.false_alarm_share) == (1, 2, 0.5)


def test_more_segments_of_the_same_groups_do_not_narrow_an_interval():
    truth = np.arange(40)[:, None] % 2
    scores = np.random.default_rng(0).random((40, 1)) + 0.3 * truth
    groups = np.arange(40) // 4
    once = summarise(scored(scores, truth, groups), 200)
    copies = summarise(join_scores([scored(scores, truth, groups)] * 10), 200)
    assert once.macro_auc_interval[0] < once.macro_auc < once.macro_auc_interval[1]
    assert copies.macro_auc_interval == pytest.approx(once.macro_auc_interval)


def test_a_class_in_one_group_gets_no_interval():
    summary = summarise(scored([[0.9], [0.8], [0.1], [0.2]], [[1], [1], [0], [0]], "aabc"), 50)
    assert (summary.macro_auc, summary.macro_auc_interval, summary.classes[0].auc_interval) == (1, None, None)
