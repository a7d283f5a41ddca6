import itertools
import json
import shutil
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from rigs.commands import tools
from tinamou.errors import TinamouError, UsageError
from tinamou.model.bundle import MANIFEST_FILE, load_bundle
from tinamou.model.classifier import Classifier
from tinamou.model.timing import noise_segment
from tinamou_tools.bundles.folders import keep_earlier
from tinamou_tools.labels.dataset import load_dataset
from tinamou_tools.training import checkpoint, fitting
from tinamou_tools.training.batches.spectra import SpectrumCache
from tinamou_tools.training.conversion import convert_checkpoint
from tinamou_tools.training.job import prepare_job
from tinamou_tools.training.plan import plan_training
from tinamou_tools.training.recipe import FrontEndRecipe, Recipe, load_recipe
from tinamou_tools.training.sweep import sweep
from tinamou_tools.training.train import FoldTrainer, train

TINY = {"steps": 6, "batch": 2, "scene_s": 1, "folds": 2}


@pytest.fixture(scope="module")
def recordings(voices):
    return load_dataset([voices]).recordings


def test_labels_become_a_bundle_that_finds_the_calls_in_new_recordings(trained, new_voices):
    summary = json.loads(tools("evaluate", trained, new_voices, "--json").stdout)
    assert summary["macro_auc"] > 0.95
    assert summary["float_macro_auc"] == pytest.approx(summary["macro_auc"], abs=0.02)
    assert summary["recall"] >= 0.75
    assert summary["false_alarms"] == 0
    assert "Too little data" in trained.with_suffix(".html").read_text()
    assert not trained.with_suffix(".work").exists()


def test_the_bundle_is_int8_throughout(trained):
    from ai_edge_litert.interpreter import Interpreter

    tensors = Interpreter(model_path=str(trained / "model.tflite")).get_tensor_details()
    assert {np.dtype(tensor["dtype"]).name for tensor in tensors} == {"int8", "int32"}


def test_convert_makes_the_same_bundle_from_the_checkpoint(trained, voices, tmp_path):
    done = tools("convert", trained.with_suffix(".float"), voices, "--output", tmp_path / "again")
    assert done.returncode == 0, done.stderr
    again, first = load_bundle(tmp_path / "again").manifest, load_bundle(trained).manifest
    assert again.classes == first.classes
    assert again.self_test.logits == pytest.approx(first.self_test.logits, abs=0.3)


def test_convert_keeps_the_bundle_that_it_replaces(trained, recordings, tmp_path, capsys):
    out = shutil.copytree(trained, tmp_path / "owls")
    shutil.copytree(trained.with_suffix(".float"), tmp_path / "owls.float")
    with (out / MANIFEST_FILE).open("a") as manifest:
        manifest.write("# thresholds checked in May\n")
    with pytest.raises(UsageError, match="checkpoint of its own"):
        convert_checkpoint(checkpoint.load(trained), recordings, out)
    convert_checkpoint(checkpoint.load(out), recordings, out)
    (kept,) = (tmp_path / "owls.earlier").iterdir()
    assert "checked in May" in (kept / "owls" / MANIFEST_FILE).read_text()
    assert str(kept) in capsys.readouterr().err


def test_convert_knows_its_own_checkpoint_through_a_link(trained, recordings, tmp_path):
    (tmp_path / "owls.float").symlink_to(trained.with_suffix(".float"))
    bundle = convert_checkpoint(checkpoint.load(tmp_path / "owls.float"), recordings, tmp_path / "owls")
    assert bundle.manifest.classes == load_bundle(trained).manifest.classes


def slow_clock(monkeypatch, step_s):
    """Training reads the clock once in each step, so each seems to take `step_s`."""
    clock = SimpleNamespace(monotonic=itertools.count(step=step_s).__next__)
    monkeypatch.setattr("tinamou_tools.training.fitting.time", clock)
    monkeypatch.setattr("tinamou_tools.training.train.time", clock)
    return clock


@pytest.fixture
def earlier(trained, tmp_path):
    """A copy of the trained bundle, with its checkpoint and its report."""
    shutil.copytree(trained.with_suffix(".float"), tmp_path / "voices.float")
    shutil.copy(trained.with_suffix(".html"), tmp_path)
    return shutil.copytree(trained, tmp_path / "voices")


def test_training_from_a_checkpoint_fits_its_minutes_and_keeps_the_earlier_model(
    trained, earlier, new_voices, monkeypatch, capsys
):
    clock, start = slow_clock(monkeypatch, 1), checkpoint.load(trained)
    recipe = Recipe(steps=5000, batch=4, scene_s=2, learning_rate=1e-4, folds=2)
    result = train(prepare_job(load_dataset([new_voices]), recipe, earlier, start), minutes=6.5)
    assert 5.5 < clock.monotonic() / 60 <= 6.5
    assert "takes about 7 minute(s)" in capsys.readouterr().err
    assert result.out_of_fold.macro_auc > 0.95
    assert any("time budget" in note for note in result.notes)
    assert checkpoint.load(earlier).fingerprints > start.fingerprints

    (kept,) = earlier.with_suffix(".earlier").glob("*/voices")
    assert load_bundle(kept).manifest == load_bundle(trained).manifest != result.bundle.manifest
    assert checkpoint.load(kept).bundle.manifest == start.bundle.manifest
    assert kept.with_suffix(".html").read_bytes() == trained.with_suffix(".html").read_bytes()


def test_a_busy_machine_refuses_too_few_minutes_before_it_trains(voices, tmp_path, monkeypatch):
    clock = slow_clock(monkeypatch, 6)
    recipe = Recipe(architecture="lean-small", batch=2, scene_s=1)
    with pytest.raises(UsageError, match=r"6 minute\(s\) are too few.* 100 steps take about 5\d minutes"):
        train(prepare_job(load_dataset([voices]), recipe, tmp_path / "b"), minutes=6)
    assert clock.monotonic() < 120
    assert not list(tmp_path.iterdir())


def test_a_model_that_finds_nothing_gives_no_bundle_and_replaces_nothing(earlier, voices, tmp_path):
    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before, recipe = files(), Recipe(architecture="lean-small", **TINY)
    with pytest.raises(TinamouError, match=r"No bundle is written.* faller, riser .* only 6 steps"):
        train(prepare_job(load_dataset([voices]), recipe, earlier))
    assert files() == before


def test_a_class_that_is_not_found_is_left_out_of_the_bundle(voices, quick_recipe, tmp_path):
    """The labels give a mute class to half of the recordings at each site, whatever is in them."""
    data = shutil.copytree(voices, tmp_path / "data")
    with (data / "labels.csv").open("a") as labels:
        labels.writelines(f"clip{index:02}.wav,2.3,2.5,mute\r\n" for index in range(0, 24, 2))
    recipe = msgspec.structs.replace(load_recipe(quick_recipe), steps=200)
    result = train(prepare_job(load_dataset([data]), recipe, tmp_path / "b"))
    assert [(one.name, one.output) for one in result.bundle.manifest.classes] == [("faller", 0), ("riser", 2)]
    assert "does not listen for mute" in result.report.read_text()
    assert checkpoint.load(tmp_path / "b").bundle.manifest.classes == result.bundle.manifest.classes


def test_a_run_that_stopped_halfway_through_replacing_does_not_spoil_the_kept_model(trained, tmp_path):
    assert keep_earlier(tmp_path / "owls") is None
    out = shutil.copytree(trained, tmp_path / "owls")
    original = shutil.copytree(trained.with_suffix(".float"), tmp_path / "owls.float") / "model.tflite"
    kept, before = keep_earlier(out), original.read_bytes()
    original.write_bytes(b"the new one")
    assert keep_earlier(out) == kept
    assert (kept / "owls.float" / "model.tflite").read_bytes() == before


def test_an_interrupted_training_resumes_to_the_same_weights(recordings, tmp_path, monkeypatch):
    plan = plan_training(recordings, Recipe(architecture="lean-small", **TINY))
    whole = FoldTrainer(plan, tmp_path / "whole").fit(0, "").model.get_weights()
    rate, steps = fitting.learning_rate, []

    def interrupting(recipe, step, done):
        steps.append(step)
        if len(steps) == 4:
            raise KeyboardInterrupt
        return rate(recipe, step, done)

    monkeypatch.setattr(fitting, "learning_rate", interrupting)
    # Each step seems to take a minute, so the state is saved after every one.
    monkeypatch.setattr(fitting, "time", SimpleNamespace(monotonic=itertools.count(step=60).__next__))
    with pytest.raises(KeyboardInterrupt):
        FoldTrainer(plan, tmp_path / "cut").fit(0, "")
    resumed = FoldTrainer(plan, tmp_path / "cut").fit(0, "").model.get_weights()
    assert steps == [0, 1, 2, 3, 3, 4, 5]
    for one, other in zip(whole, resumed, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5)


def test_a_fold_s_network_never_meets_its_held_out_sound(recordings, tmp_path, monkeypatch):
    read, touched = SpectrumCache.read, set()
    monkeypatch.setattr(
        SpectrumCache, "read", lambda s, p, *a, **k: touched.add(p.recording) or read(s, p, *a, **k)
    )
    plan = plan_training(recordings, Recipe(architecture="lean-small", **TINY))
    trainer = FoldTrainer(plan, tmp_path)
    trainer.write(trainer.fit(1, ""), tmp_path / "bundle")
    assert {plan.folds[index] for index in touched} == {0}


@pytest.mark.parametrize("name", ["A05", "MOB00"])
def test_the_paper_s_other_networks_train_and_convert(name, recordings, tmp_path):
    recipe = Recipe(architecture=name, width=0.1, front_end=FrontEndRecipe(bands=32), **TINY | {"steps": 2})
    trainer = FoldTrainer(plan_training(recordings, recipe), tmp_path)
    classifier = Classifier(trainer.write(trainer.fit(0, ""), tmp_path / "bundle"))
    assert len(classifier.steps(noise_segment()).logits) == {"A05": 128, "MOB00": 1}[name]


def test_series_c_learns_from_segment_labels_and_a_sweep_resumes(recordings, tmp_path, monkeypatch):
    recipe = Recipe(
        architecture="c04", width=0.2, front_end=FrontEndRecipe(bands=32), steps=150, batch=4, folds=2
    )
    (run,) = sweep(recordings, [recipe], (), 1, tmp_path)
    assert (run.architecture, run.receptive_field) == ("C04", 36)
    assert run.macro_auc > 0.9
    monkeypatch.delattr(FoldTrainer, "fit")
    assert sweep(recordings, [recipe], (), 1, tmp_path)[0].macro_auc == run.macro_auc
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")


def test_a_folder_that_is_no_bundle_is_never_overwritten(voices):
    with pytest.raises(UsageError, match="not a bundle"):
        prepare_job(load_dataset([voices]), Recipe(), voices)


def test_a_person_s_page_is_never_replaced_by_the_report(voices, tmp_path):
    (tmp_path / "owls.html").write_text("mine")
    with pytest.raises(UsageError, match=r"would replace .*owls\.html"):
        prepare_job(load_dataset([voices]), Recipe(), tmp_path / "owls")
