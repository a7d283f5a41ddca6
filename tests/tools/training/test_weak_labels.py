"""Learning from one label for each recording."""

import numpy as np
import pytest
import soundfile

from rigs.commands import tinamou
from rigs.mosquitto import Mosquitto
from rigs.simulation import write_settings
from tinamou.errors import UsageError
from tinamou.model.classifier import Ensemble
from tinamou_tools.evaluation.candidates import find_candidates
from tinamou_tools.labels.dataset import load_dataset
from tinamou_tools.training import checkpoint
from tinamou_tools.training.architectures import build_network
from tinamou_tools.training.batches.sources import cache_features, make_batch_source
from tinamou_tools.training.conversion import convert_checkpoint
from tinamou_tools.training.fitting import learning_rate
from tinamou_tools.training.job import prepare_job
from tinamou_tools.training.plan import plan_training
from tinamou_tools.training.recipe import Augmentation, FrontEndRecipe, Recipe, load_recipe
from tinamou_tools.training.train import FoldTrainer, train
from tinamou_tools.training.validation import EpochMetrics, best_epoch

RATE = 16_000
VOICES = {"riser": (1200, 2000), "faller": (3600, 2600)}
QUICK = {
    "front_end": FrontEndRecipe(low_hz=800, high_hz=4500, bands=32),
    "width": 0.5,
    "steps": 120,
    "epochs": 4,
    "batch": 6,
    "learning_rate": 0.01,
    "folds": 2,
    "augmentation": Augmentation(clutter=0, mixed_in=1),
}


def write(path, length_s, *calls, seed):
    """Noise, with half a second of song for each (voice, start_s)."""
    sound, time = np.random.default_rng(seed).normal(0, 0.01, length_s * RATE), np.arange(RATE // 2) / RATE
    for voice, start_s in calls:
        low, high = VOICES[voice]
        sound[int(start_s * RATE) :][: len(time)] += 0.1 * np.sin(
            2 * np.pi * (low + (high - low) * time) * time
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, sound, RATE)
    return path


def listed(folder, length_s, header, cells):
    """Eighteen recordings, in turn with a riser, a faller and nothing. A table says which, but not when."""
    rng, lines = np.random.default_rng(0), [header]
    for index, (voice, cell) in enumerate(list(zip([*VOICES, None], cells, strict=True)) * 6):
        calls = [(voice, rng.uniform(0.5, length_s - 1))] if voice else []
        lines.append(f"{write(folder / f'r{index}.wav', length_s, *calls, seed=index).name};{cell}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return load_dataset([folder])


def test_species_lists_of_long_recordings_teach_where_the_calls_are(tmp_path):
    dataset = listed(
        tmp_path / "data", 20, "File;Species;Remarks", ["riser;", "faller;far off", "none;windy"]
    )
    trained = train(prepare_job(dataset, Recipe(**QUICK), tmp_path / "b"))
    recipe = checkpoint.load(tmp_path / "b").recipe
    assert (recipe.architecture, trained.bundle.manifest.pooling.kind) == ("lean-mil", "softmax")
    assert 'id="epochs"' in trained.report.read_text()

    new = write(tmp_path / "new.wav", 30, ("riser", 3), ("faller", 7), ("riser", 24.5), seed=99)
    _, *found = find_candidates(Ensemble([trained.bundle]), new, None, 1)
    assert [region.label for region in found] == ["riser", "faller", "riser"]
    assert [(r.start_s + r.end_s) / 2 for r in found] == pytest.approx([3.25, 7.25, 24.75], abs=0.5)
    assert all(region.end_s - region.start_s < 2 for region in found)


def test_raven_tables_and_folders_of_mp3s_train_together(tmp_path):
    field, library = tmp_path / "field", tmp_path / "library"
    for index in range(8):
        write(field / f"f{index}.wav", 4, *[("riser", 1 + index / 4)][: index % 2], seed=index)
        rows = [
            "Selection\tBegin Time (s)\tEnd Time (s)\tSpecies",
            f"1\t{1 + index / 4}\t{1.5 + index / 4}\triser",
        ]
        (field / f"f{index}.Table.1.selections.txt").write_text("\n".join(rows[: 1 + index % 2]))
        # A riser sings unmarked behind every other faller.
        behind = [("riser", 3)][: index % 2]
        write(library / "faller" / f"XC{index}.mp3", 4, ("faller", 0.5 + index / 5), *behind, seed=50 + index)
    recipe = Recipe(**QUICK, calls_per_hour=180)  # four held-out calls cannot support a stricter threshold
    trained = train(prepare_job(load_dataset([field, library]), recipe, tmp_path / "b"))

    assert trained.out_of_fold.recordings == 8, "only the field recordings judge"
    assert any(note.startswith("Warning: the thresholds for faller are guesses") for note in trained.notes)
    new = write(tmp_path / "new.wav", 10, ("faller", 2), ("riser", 6), seed=99)
    _, *found = find_candidates(Ensemble([trained.bundle]), new, 0.5, 1)
    assert [(region.label, round(region.start_s)) for region in found] == [("faller", 2), ("riser", 6)]


def test_folders_alone_tell_species_apart_but_set_no_threshold(tmp_path):
    for index in range(12):
        voice = [*VOICES][index % 2]
        write(tmp_path / "library" / voice / f"XC{index}.mp3", 3, (voice, 0.5 + index / 8), seed=index)
    trained = train(prepare_job(load_dataset([tmp_path / "library"]), Recipe(**QUICK), tmp_path / "b"))
    assert {(one.slope, one.offset, one.threshold) for one in trained.bundle.manifest.classes} == {
        (1, 0, 0.5)
    }
    assert trained.out_of_fold.macro_auc > 0.95
    assert trained.out_of_fold.precision > 0.7


def test_a_folder_of_rain_is_not_the_background_of_every_call(tmp_path):
    for index in range(6):
        write(tmp_path / "library/riser" / f"XC{index}.wav", 4, ("riser", 1), seed=index)
        write(tmp_path / "library/rain" / f"wet{index}.wav", 4, seed=10 + index)
    recordings = load_dataset([tmp_path / "library"]).recordings
    plan = plan_training(recordings, Recipe(**QUICK | {"batch": 64}))
    cache = cache_features(recordings, plan.targets, plan.front_end, tmp_path / "s")
    batches = make_batch_source(
        build_network("lean-mil", 2, 32), cache, cache.segments, ("rain", "riser"), plan.recipe
    )
    _, truth, _, untimed_truth, _ = batches.batch(0)
    assert set(truth[untimed_truth[:, 1] > 0, :, 0].max(axis=1)) == {0, 1}
    with pytest.raises(UsageError, match="use lean-mil"):
        plan_training(recordings, Recipe(architecture="deep-mil"))


def test_a_deep_mil_presence_bundle_publishes_beside_europe20(tmp_path):
    dataset = listed(tmp_path / "data", 3, "file;bird", "110")
    (tmp_path / "r.yaml").write_text(
        "{width: 0.05, epochs: 120, batch: 3, schedule: cosine, folds: 2, calls_per_hour: 180,"
        " front_end: {coefficients: 15}}"
    )
    trained = train(prepare_job(dataset, load_recipe(tmp_path / "r.yaml", "Deep-MIL"), tmp_path / "presence"))
    assert trained.out_of_fold.macro_auc > 0.9
    again = convert_checkpoint(checkpoint.load(tmp_path / "presence"), dataset.recordings, tmp_path / "again")
    assert again.manifest.self_test.logits == pytest.approx(trained.bundle.manifest.self_test.logits, abs=0.5)

    write(tmp_path / "card/20270112_090000.wav", 10, ("riser", 4), seed=98)
    write(tmp_path / "card/20270112_100000.wav", 10, seed=99)
    with Mosquitto(tmp_path) as broker, broker.subscribe() as heard:
        config = write_settings(tmp_path, "models: [europe20, presence]\nsite: {timezone: UTC}", broker.url)
        assert tinamou("run", "--config", config, "--input", tmp_path / "card").returncode == 0
        heard.wait_for("scores", 2)
    singing, quiet = (window["classes"] for window in heard.json("scores"))
    assert len(singing) == 21
    assert singing["bird"]["max"] > quiet["bird"]["max"] + 0.2


def test_deep_mil_s_defaults_are_the_paper_s(tmp_path):
    dataset = listed(tmp_path, 2, "file;bird", "110")
    plan = plan_training(dataset.recordings, load_recipe(None, "deep-mil"))
    recipe = plan.recipe
    assert (plan.front_end.shape, plan.pooling.top_s, recipe.batch, recipe.epochs) == ((1, 5940), 0, 50, 200)
    rates = [learning_rate(recipe, 0, epoch / 200) for epoch in (0, 24, 25, 199)]
    assert rates == pytest.approx([0.001, 0.001, 0.00096, 0.001 * 0.96**7])
    weights = sum(np.prod(w.shape) for w in build_network("deep-mil", 1, 1485).trainable_weights)
    assert weights == (1485 + 3) * 1024 + (1024 + 3) * 1024 + 1024 + 3
    with pytest.raises(UsageError, match="Only deep-mil"):
        plan_training(dataset.recordings, Recipe(front_end=FrontEndRecipe(coefficients=15)))


def test_a_bag_longer_than_a_minute_keeps_its_best_instance(tmp_path):
    for index in range(2):
        write(tmp_path / f"r{index}.wav", 130, ("riser", 41), seed=index)
    (tmp_path / "labels.csv").write_text("file,bird\nr0.wav,1\nr1.wav,1")
    recipe = Recipe(architecture="deep-mil", batch=2, front_end=FrontEndRecipe(coefficients=15))
    plan = plan_training(load_dataset([tmp_path]).recordings, recipe)
    cache, model = (
        cache_features(plan.recordings[:1], plan.targets, plan.front_end, tmp_path / "s"),
        build_network("deep-mil", 1, 1485, 0.01),
    )
    values, owners, *_ = make_batch_source(model, cache, cache.segments, ["bird"], plan.recipe).batch(0)
    everything = np.stack([one.values[..., None] for one in cache.inputs(cache.segments)])
    assert np.sum(owners == 0) <= 119 < len(everything)
    assert np.max(model(values[owners == 0])) == pytest.approx(np.max(model(everything)), rel=1e-4)


def test_the_network_goes_back_to_its_best_epoch(tmp_path, monkeypatch):
    aucs, seen = iter([0.6, 0.9, 0.895, 0.7]), []

    def judged(_, model, number):
        seen.append(model.get_weights())
        return EpochMetrics(number, 0, 0, next(aucs))

    monkeypatch.setattr("tinamou_tools.training.validation.EpochValidator.__call__", judged)
    recipe = Recipe(architecture="deep-mil", width=0.01, epochs=4, batch=9, folds=2)
    plan = plan_training(listed(tmp_path / "data", 2, "file;bird", "110").recordings, recipe)
    for _ in ("trained", "resumed"):
        fitted = FoldTrainer(plan, tmp_path).fit(0, "")
        assert best_epoch(fitted.state.epochs).number == 3
        np.testing.assert_array_equal(fitted.model.get_weights()[0], seen[2][0])
