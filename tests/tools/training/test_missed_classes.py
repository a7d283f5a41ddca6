"""The rules against a deaf model, on made-up scores and costs."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tinamou.errors import UsageError
from tinamou.model.bundle import ModelClass
from tinamou_tools.evaluation.metrics import summarise
from tinamou_tools.evaluation.scoring import LabelledScores
from tinamou_tools.labels.dataset import load_dataset
from tinamou_tools.training.duration import TrainingCosts, steps_within
from tinamou_tools.training.missed_classes import missed_classes, untested_classes
from tinamou_tools.training.plan import plan_training
from tinamou_tools.training.provenance import caveats
from tinamou_tools.training.recipe import Recipe


@pytest.fixture(scope="module")
def recordings(voices):
    return load_dataset([voices]).recordings


def summary_of(plan, riser):
    """The faller is scored perfectly. `riser` has its scores without and with a call."""
    scored = plan.evaluation_recordings
    names = ("faller", "riser")
    truth = np.array([[any(e.label == name for e in r.events) for name in names] for r in scored])
    scores = np.where(truth, [0.9, riser[1]], [0.1, riser[0]]).astype(np.float32)
    classes = tuple(ModelClass(name=name, output=at, threshold=0.5) for at, name in enumerate(names))
    return summarise(LabelledScores(classes, scores, truth, tuple((r, 0.0) for r in scored)))


@pytest.mark.parametrize(
    ("riser", "steps", "cause"),
    [
        ((0.1, 0.1), 1000, "did not find riser (AUC 0.50)"),
        ((0.9, 0.9), 1000, "did not find riser (AUC 0.50)"),
        ((0.1, 0.4), 1000, "not by enough for a precision of 80%"),
        ((0.1, 0.1), 150, "only 150 of the recipe's 1000 steps"),
    ],
)
def test_a_class_that_is_not_found_is_named_with_the_cause(recordings, riser, steps, cause):
    plan = plan_training(recordings, Recipe())
    summary = summary_of(plan, riser)
    assert missed_classes(plan, summary) == ["riser"]
    (warning,) = [note for note in caveats(plan, steps, 1, summary) if note.startswith("Warning")]
    assert "does not listen for riser." in warning
    assert cause in warning
    assert ("label" in warning.lower()) == (steps == 1000), "a short training does not blame the labels"


@pytest.mark.parametrize("change", [{"group": "one site"}, {"from_folder": True, "timed": False}])
def test_a_class_that_cannot_be_tested_is_unknown_and_not_deaf(recordings, change):
    moved = [replace(r, **change) if any(e.label == "riser" for e in r.events) else r for r in recordings]
    plan = plan_training(moved, Recipe())
    summary = summary_of(plan, (0.1, 0.1))
    assert (missed_classes(plan, summary), untested_classes(plan, summary)) == ([], ["riser"])
    assert any("lists riser untested" in note for note in caveats(plan, 1000, 1, summary))


def test_notes_say_what_the_figures_leave_out(recordings):
    plan = plan_training(recordings, Recipe(), seen_groups=frozenset({recordings[0].group}))
    _, left_out = caveats(plan, 1000, 1, summary_of(plan, (0.1, 0.9)))
    assert "leave out 6 recording(s)" in left_out


@given(st.floats(0.01, 2), st.floats(0, 30), st.floats(0, 300), st.floats(0.1, 200))
def test_the_steps_are_the_most_that_fit_and_never_a_handful(step_s, epoch_end_s, fixed_s, minutes):
    costs, recipe = TrainingCosts(step_s, epoch_end_s, fixed_s), Recipe()
    if costs.minutes(recipe, 100) > minutes:
        with pytest.raises(UsageError, match="too few"):
            steps_within(minutes, recipe, costs)
    else:
        steps = steps_within(minutes, recipe, costs)
        assert 100 <= steps <= 1000
        assert costs.minutes(recipe, steps) <= minutes
        assert steps == 1000 or costs.minutes(recipe, steps + 1) > minutes


def test_the_estimate_counts_every_network_and_the_end_of_each_epoch():
    costs = TrainingCosts(step_s=0.1, epoch_end_s=4, fixed_s=60)
    assert costs.minutes(Recipe(), 1000) == pytest.approx(16)
    assert costs.minutes(Recipe(), 500) == pytest.approx(8.5)
