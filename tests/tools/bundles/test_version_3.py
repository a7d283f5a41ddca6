"""BirdNET 3.0, with a generated model of its signature: the makers' own file has not been tried."""

import numpy as np
import pytest

from rigs.birdnet import RANGE_MODEL, birdnet_model, generated_version_3, tone
from rigs.whistles import dense_network
from tinamou.errors import UsageError
from tinamou.model.classifier import Classifier
from tinamou_tools.bundles.birdnet.importing import import_birdnet
from tinamou_tools.bundles.birdnet.places import NamedLocation

STEM = "BirdNET+_V3.0-preview3.1_Global_11K"
TONES_HZ = [1000, 2000, 3000, 4000, 5000]
HEADER = "\ufeffidx;id;sci_name;com_name;class;order"
ROWS = [
    "0;11;Turdus merula;Common Blackbird;Aves;Passeriformes",
    "1;12;Coloeus monedula;Eurasian Jackdaw;Aves;Passeriformes",
    "2;13;Tinamus major;Great Tinamou;Aves;Tinamiformes",
    "3;14;Litoria caerulea;Australian Green Tree Frog;Amphibia;Anura",
    "4;15;Homo sapiens;Human;Mammalia;Primates",
]
JURA = [NamedLocation(46.55, 6.08)]


@pytest.fixture
def model(tmp_path):
    (tmp_path / f"{STEM}_Labels.csv").write_text("\n".join([HEADER, *ROWS]))
    (path := tmp_path / f"{STEM}_FP32.tflite").write_bytes(generated_version_3(TONES_HZ))
    return path


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"scores_first": True},
        {"named": False},
        {"named": False, "scores_first": True, "any_length": False},
    ],
)
def test_it_hears_32_khz_and_its_probabilities_are_the_scores(model, tmp_path, layout):
    model.write_bytes(generated_version_3(TONES_HZ, **layout))
    bundle = import_birdnet(model, tmp_path / "out")
    classifier = Classifier(bundle)
    assert classifier.score(tone(2000, 3, 48_000)) == pytest.approx(
        [0.007, 0.993, 0.007, 0.007, 0.007], abs=1e-3
    )
    assert classifier.embed(tone(2000, 3, 48_000))[1].shape[-1] == 1280
    assert (classifier.classes[1].name, classifier.classes[1].common_name) == (
        "Coloeus monedula",
        "Eurasian Jackdaw",
    )
    assert "BirdNET 3.0" in bundle.manifest.makers


def test_a_table_that_was_sorted_keeps_each_name_with_its_output(model, tmp_path):
    expected = import_birdnet(model, tmp_path / "out").manifest.classes
    (table := tmp_path / "sorted.csv").write_text("\r\n".join([HEADER, *reversed(ROWS)]).replace(";", ","))
    assert import_birdnet(model, tmp_path / "out", labels=table).manifest.classes == expected


def test_a_table_with_one_output_twice_is_refused(model, tmp_path):
    (table := tmp_path / "twice.csv").write_text("\n".join([HEADER, *ROWS[:4], ROWS[0]]))
    with pytest.raises(UsageError, match=r"line 6: .* idx of its own"):
        import_birdnet(model, tmp_path / "out", labels=table)


def test_coordinates_use_the_range_model_of_2_4_by_either_name(model, tmp_path, capsys):
    with pytest.raises(UsageError, match="--range-model"):
        import_birdnet(model, tmp_path / "out", sites=JURA)
    bundle = import_birdnet(
        model, tmp_path / "out", sites=JURA, range_model=birdnet_model().with_name(RANGE_MODEL)
    )
    assert [(entry.name, entry.output, entry.kind) for entry in bundle.manifest.classes] == [
        ("Turdus merula", 0, "target"),
        ("Coloeus monedula", 1, "target"),
        ("Homo sapiens", 4, "interference"),
    ]
    assert "does not know 1 of this model's classes" in capsys.readouterr().err


def test_a_model_at_32_khz_that_gives_logits_is_refused(model, tmp_path):
    model.write_bytes(dense_network(np.zeros((5, 96_000)), np.full(5, -5)))
    with pytest.raises(UsageError, match="does not give probabilities"):
        import_birdnet(model, tmp_path / "out")
