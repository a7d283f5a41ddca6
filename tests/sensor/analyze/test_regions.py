import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rigs.whistles import HIGH_HZ, LOW_HZ, STEP_S, sound, whistle_bundle
from tinamou.analyze.regions import DetectedRegion, find_regions, merge_regions
from tinamou.analyze.tables import without_formula, write_audacity, write_raven
from tinamou.model.classifier import Classifier


def test_regions_lie_within_a_step_of_their_calls(tmp_path):
    classifier = Classifier(whistle_bundle(tmp_path / "whistles"))
    steps = classifier.steps(sound(10, (1, 2, LOW_HZ), (4, 5.5, HIGH_HZ), (7, 8, LOW_HZ)))
    regions = find_regions(classifier, steps, 60, [0.5, 0.5])
    assert [region.label for region in regions] == ["low", "high", "low"]
    times = [time for region in regions for time in (region.start_s, region.end_s)]
    assert times == pytest.approx([61, 62, 64, 65.5, 67, 68], abs=STEP_S)
    assert [region.label for region in find_regions(classifier, steps, 0, [np.inf, 0.5])] == ["high"]


def test_merging_joins_segments_but_not_classes_and_keeps_the_best_score():
    regions = [
        DetectedRegion(10, 11, "a", 0.9),
        DetectedRegion(9, 9.973, "a", 0.6),
        DetectedRegion(9.5, 10, "b", 1),
        DetectedRegion(11.3, 12, "a", 1),
    ]
    assert merge_regions(regions) == [DetectedRegion(9, 11, "a", 0.9), regions[2], regions[3]]


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 5), st.sampled_from("ab"))))
def test_merged_regions_cover_the_same_time_and_never_touch(spans):
    def covered(regions):
        return [(one.label, second) for one in regions for second in range(one.start_s, one.end_s)]

    regions = [DetectedRegion(start, start + length, label, 1) for start, length, label in spans]
    merged = merge_regions(regions)
    assert sorted(covered(merged)) == sorted(set(covered(regions)))
    assert not {(one.label, one.end_s) for one in merged} & {(one.label, one.start_s) for one in merged}


def test_a_raven_table_counts_from_one_and_takes_extra_columns():
    write_raven(
        out := io.StringIO(),
        [DetectedRegion(0, 1.5, "Parus\tmajor", 0.75, 500, 9000)],
        2,
        {"Review": "to do"},
    )
    assert [line.split("\t")[7:] for line in out.getvalue().splitlines()] == [
        ["Annotation", "Score", "Review"],
        ["Parus major", "0.7500", "to do"],
    ]
    assert "\n1\tSpectrogram 1\t2\t0.000\t1.500\t500.0\t9000.0\t" in out.getvalue()


def test_the_raven_header_starts_as_ravens_own_does(data):
    write_raven(out := io.StringIO(), [])
    real = (data / "formats/raven/raven_with_Annotation_col.txt").read_text()
    assert out.getvalue().split("\t")[:8] == real.split("\t")[:8]


def test_an_audacity_track_has_times_and_bare_labels():
    write_audacity(out := io.StringIO(), [DetectedRegion(0.25, 1.5, "Parus\nmajor", 0.75)])
    assert out.getvalue() == "0.250000\t1.500000\tParus major\n"


@given(st.text("=+-@ \t\r\na1"))
def test_no_text_becomes_a_formula_or_a_second_cell(text):
    assert not without_formula(text).lstrip().startswith(tuple("=+-@"))
    assert not set(without_formula(text)) & set("\t\r\n")
