import os
from dataclasses import replace
from pathlib import Path

import pytest

from rigs.commands import tools
from tinamou.errors import TinamouError, UsageError
from tinamou_tools.labels.classes import ClassEntry
from tinamou_tools.labels.dataset import load_dataset
from tinamou_tools.training.plan import NEVER_HELD_OUT, plan_training
from tinamou_tools.training.recipe import Recipe, load_recipe


@pytest.fixture(scope="module")
def recordings(voices):
    return load_dataset([voices]).recordings


def edited(recordings, **changes):
    return [replace(r, events=tuple(replace(event, **changes) for event in r.events)) for r in recordings]


def test_a_class_without_events_is_refused_by_name(recordings):
    with pytest.raises(TinamouError, match=r"No training events for: risser, dodo(.|\n)*'riser'"):
        plan_training(recordings, Recipe(classes=("faller", "risser", "dodo")))


def test_the_band_comes_from_the_labels_and_stays_under_the_recorder_s_top(recordings):
    band = plan_training(edited(recordings, low_hz=400, high_hz=900), Recipe()).front_end
    assert 200 <= band.low_hz < 400
    assert 900 < band.high_hz < 2000
    assert plan_training(recordings, Recipe()).front_end.high_hz == 8000


def test_rain_is_never_a_species(recordings):
    assert plan_training(edited(recordings, label="Rain"), Recipe()).classes[0].kind == "interference"


def test_no_group_lies_in_two_folds_and_learnt_groups_are_never_held_out(recordings):
    learnt = recordings[0].group
    plan = plan_training(recordings, Recipe(), seen_groups=frozenset({learnt}))
    pairs = {(r.group, fold) for r, fold in zip(plan.recordings, plan.folds, strict=True)}
    assert len(pairs) == 4
    assert dict(pairs)[learnt] == NEVER_HELD_OUT
    assert set(plan.folds) == {NEVER_HELD_OUT, 0, 1, 2}


def test_the_paper_s_recipe_is_shipped():
    recipe = load_recipe(Path("paper"))
    assert (recipe.architecture, recipe.front_end.low_hz, recipe.front_end.high_hz) == ("E03", 100, 5000)
    assert (len(recipe.classes), recipe.pooling.kind, recipe.learning_rate) == (20, "mean", 0.001)


def test_a_misspelled_recipe_names_its_line(tmp_path):
    (tmp_path / "recipe.yaml").write_text("batch: 8\nstep: 10\n")
    with pytest.raises(UsageError, match=r"line 2.*steps"):
        load_recipe(tmp_path / "recipe.yaml")


def test_a_network_that_averages_time_learns_on_whole_segments(recordings):
    assert plan_training(recordings, Recipe(architecture="c03")).recipe.scene_s == 10


def test_a_recipe_s_region_goes_with_its_classes(recordings):
    assert plan_training(recordings, load_recipe(Path("paper")), [ClassEntry("riser")]).recipe.region is None


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (["--recipe", "quik.yaml"], "or one of: paper, presence"),
        (["--architecture", "leen"], "no architecture 'leen'"),
        (["--recipe", "paper"], "No training events for: Amazona"),
    ],
)
def test_train_refuses_a_mistake_before_it_loads_tensorflow(voices, tmp_path, mistake, cause):
    listing_imports = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    said = tools("train", voices, "--output", tmp_path / "b", *mistake, env=listing_imports).stderr
    assert (cause in said, "numpy" in said, "keras" in said) == (True, True, False)


def test_a_recipe_can_ask_for_a_taught_network_s_front_end(recordings, tmp_path):
    (tmp_path / "r.yaml").write_text("front_end: {fft_size: 640, average: power, taper: 0.5, scale: 1}")
    plan = plan_training(recordings, load_recipe(tmp_path / "r.yaml"))
    for front_end in (plan.front_end, plan.recipe.front_end):
        assert (front_end.fft_size, front_end.taper, front_end.scale) == (640, 0.5, 1)
