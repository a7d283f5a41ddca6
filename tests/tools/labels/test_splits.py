from collections import Counter
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tinamou.errors import TinamouError
from tinamou_tools.labels.classes import read_classes
from tinamou_tools.labels.dataset import load_dataset
from tinamou_tools.labels.model import Event, LabelledRecording
from tinamou_tools.labels.options import GroupBy, LabelOptions
from tinamou_tools.labels.splits import assign_folds


def recording(group, labels):
    return LabelledRecording(Path(), 10, str(group), tuple(Event(0, 1, label) for label in labels))


@given(
    st.lists(st.builds(recording, st.integers(0, 9), st.sets(st.sampled_from("abc"))), min_size=2),
    st.integers(2, 6),
)
def test_groups_stay_whole_and_no_fold_is_empty(recordings, count):
    groups = {one.group for one in recordings}
    assume(len(groups) >= count)
    folds = assign_folds(recordings, count, "abc", seed=1)
    assert len({(one.group, fold) for one, fold in zip(recordings, folds, strict=True)}) == len(groups)
    assert set(folds) == set(range(count))
    assert folds == assign_folds(recordings, count, "abc", seed=1)


def test_classes_and_empty_recordings_are_spread_evenly():
    kinds = ["a"] * 3 + ["b"] * 9 + [""] * 6
    folds = assign_folds([recording(*pair) for pair in enumerate(kinds)], 3, "ab", seed=0)
    for fold in range(3):
        assert Counter(k for k, f in zip(kinds, folds, strict=True) if f == fold) == {"a": 1, "b": 3, "": 2}


def test_too_few_groups_are_refused():
    with pytest.raises(TinamouError, match="one group"):
        assign_folds([recording(1, "a")], 2, "a", seed=0)
    with pytest.raises(TinamouError, match="2 group"):
        assign_folds([recording(1, "a"), recording(2, "a")], 3, "a", seed=0)


@pytest.mark.parametrize("seed", range(3))
def test_four_folds_by_site_leave_out_each_boobook_site_with_calls(data, seed):
    recordings = load_dataset([data / "boobook"], LabelOptions(label="b", group_by=GroupBy.SITE)).recordings
    folds = assign_folds(recordings, 4, ["b"], seed)
    sites = {one.group: fold for one, fold in zip(recordings, folds, strict=True) if one.events}
    assert set(sites) == {"dalby_bush_01", "dalby_cotton_01", "miles_cotton_01", "st_george_cotton_01"}
    assert sorted(sites.values()) == [0, 1, 2, 3]


def test_every_fold_of_nips4b_leaves_every_species_something_to_train_on(data):
    recordings = load_dataset([data / "nips4b/train"]).recordings
    classes = [entry.name for entry in read_classes(data / "nips4b/classes.csv").entries]
    folds = assign_folds(recordings, 3, classes, seed=0)
    for left_out in range(3):
        kept = [one for one, fold in zip(recordings, folds, strict=True) if fold != left_out]
        assert {event.label for one in kept for event in one.events} >= set(classes)
