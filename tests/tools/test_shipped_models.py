import json
import subprocess

import pytest
import soundfile
import soxr

from rigs.commands import tools
from rigs.needs import program
from tinamou.model.bundle import load_bundle, shipped_names
from tinamou.model.classifier import load_ensemble
from tinamou_tools.bundles.folders import float_folder
from tinamou_tools.labels.duplicates import fingerprint


def card_row(model, title):
    """The cells of the one table row in the model's card that has this title."""
    lines = (load_bundle(model).folder / "README.md").read_text("utf-8").splitlines()
    (row,) = [line for line in lines if line.startswith(f"| {title} |")]
    return row.split("|")[2:]


def test_europe20_has_the_accuracy_of_its_card_and_of_its_float_original_on_unseen_groups(data):
    summary = json.loads(tools("evaluate", "europe20", data / "nips4b/test", "--json").stdout)
    assert (summary["trained_on"], summary["unscored"], len(summary["classes"])) == (0, [], 20)
    assert summary["macro_auc"] == pytest.approx(summary["float_macro_auc"], abs=0.01)
    for row, prefix in {"The 136 test clips": "", "The same, float original": "float_"}.items():
        auc, ap, *_ = card_row("europe20", row)
        assert summary[f"{prefix}macro_auc"] == pytest.approx(float(auc.split()[0]), abs=0.003)
        assert summary[f"{prefix}macro_ap"] == pytest.approx(float(ap), abs=0.005)


@pytest.mark.parametrize("name", shipped_names())
def test_a_shipped_model_has_its_card_and_recipe(name):
    assert {"README.md", "recipe.yaml"} <= {path.name for path in load_bundle(name).folder.iterdir()}


def test_an_unheard_voice_in_unheard_field_sound_is_interference_and_the_field_alone_is_not(data, tmp_path):
    def sound(path):
        return soxr.resample(*soundfile.read(path, dtype="float32"), 48_000)

    # The model was trained on all the recorded speech in the data folder, so this voice is synthesised.
    words = "Three, seven, one, nine, four, two, eight, five."
    subprocess.run([program("espeak-ng"), "-w", tmp_path / "voice.wav", words], check=True)
    trained_on = (float_folder(load_bundle("interference").folder) / "training_recordings.txt").read_text()
    assert fingerprint(data / "interference/speech/george_0.flac") in trained_on
    ensemble = load_ensemble(["europe20", "interference"])
    column, speech = next((i, entry) for i, entry in enumerate(ensemble.classes) if entry.name == "speech")
    assert speech.kind == "interference"

    for number in range(1, 11):
        path = data / f"nips4b/unlabelled/nips4b_birds_testfile{number:04}.flac"
        assert fingerprint(path) not in trained_on
        field = sound(path)
        voice, mixed = sound(tmp_path / "voice.wav")[: len(field)], field.copy()
        mixed[: len(voice)] += voice * 3 * field.std() / voice.std()
        assert ensemble.score(field)[column] < speech.threshold <= ensemble.score(mixed)[column], path.name
