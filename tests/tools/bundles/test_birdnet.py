import csv
import os
import re

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from hypothesis import given
from hypothesis import strategies as st

from rigs.birdnet import LABELS, birdnet_model, tone
from rigs.commands import tinamou, tools
from rigs.whistles import dense_network
from tinamou.errors import TinamouError, UsageError
from tinamou.model.bundle import load_bundle
from tinamou.model.classifier import Classifier
from tinamou.recordings.files import read_segments
from tinamou_tools.bundles.birdnet.classes import listed_classes
from tinamou_tools.bundles.birdnet.importing import import_birdnet

SOME_LABELS = [
    "Curruca melanocephala_Sardinian Warbler",
    "Engine_Engine",
    "Galerida theklae_Thekla's Lark",
    "Parus major_Great Tit",
    "Turdus merula_Eurasian Blackbird",
]


@pytest.fixture(scope="module")
def choose(tmp_path_factory):
    path = tmp_path_factory.mktemp("list") / "species.txt"

    def choose(text, labels=SOME_LABELS):
        path.write_bytes(text.encode())
        return listed_classes(labels, path)

    return choose


@pytest.fixture
def custom(tmp_path):
    """A classifier as BirdNET-Analyzer saves one. Its logits are -5 plus a multiple of the mean sample."""
    weights = np.outer([100, -100, 0], np.full(144_000, 1 / 144_000))
    (tmp_path / "Frogs.tflite").write_bytes(dense_network(weights, np.full(3, -5)))
    (tmp_path / "Frogs_Labels.txt").write_text("Hyla arborea_Tree Frog\r\npond_pump\r\nBufo\r\n")
    return tmp_path / "Frogs.tflite"


def imported(model, **options):
    return import_birdnet(
        model, model.parent / "out", **{"species": None, "labels": None, "threshold": 0.25} | options
    )


@pytest.mark.parametrize(
    "text",
    [
        "Turdus merula\nGalerida theklae",
        "\ufeffeurasian  blackbird \r\n\r\n# larks\r\nThekla\u2019s lark\r\nTURDUS MERULA\r\n",
        "Turdus merula_Eurasian Blackbird\nGalerida theklae_Theklalerche\n",
        "Turdus_merula\nTheklas Lark",
        'species,notes\nTurdus\xa0merula,"often with\nParus major"\nGalerida theklae,',
        'Turdus merula, Amsel\n"Galerida theklae",3',
        "Species;;\n;;\nsite;Scientific Name;count\n1;Turdus merula;2,5\n;;\n1;Galerida theklae;1",
        "Our birds, 2027\nid\tspecies\n1\tTurdus merula\n2\tGalerida theklae\n",
    ],
)
def test_a_list_may_be_written_in_many_ways(choose, text):
    assert [(entry.name, entry.output, entry.common_name) for entry in choose(text)] == [
        ("Turdus merula", 4, "Eurasian Blackbird"),
        ("Galerida theklae", 2, "Thekla's Lark"),
    ]


def test_a_table_can_keep_its_own_names(choose):
    classes = choose(
        "label,birdnet_name\nSylvia melanocephala,Curruca melanocephala\nParus major,\nmotor,engine"
    )
    assert [(entry.name, entry.output, entry.kind) for entry in classes] == [
        ("Sylvia melanocephala", 0, "target"),
        ("Parus major", 3, "target"),
        ("motor", 1, "interference"),
    ]


def test_unknown_names_get_their_lines_and_what_may_be_meant(choose):
    with pytest.raises(UsageError) as refusal:
        choose(
            "Parus major\n\nTurdus merla\nSylvia melanocephala", [*SOME_LABELS, "Sylvia borin_Garden Warbler"]
        )
    assert "line 3: 'Turdus merla' (nearest: 'Turdus merula'," in str(refusal.value)
    assert "line 4: 'Sylvia melanocephala' (if its genus has changed, it may be 'Curruca m" in str(
        refusal.value
    )


@pytest.mark.parametrize(
    ("written", "offered"),
    [
        ("Carduelis cannabina", ["Linaria cannabina"]),
        ("Carduelis_cannabina", ["Linaria cannabina"]),
        ("Carduelis chloris", ["Chloris chloris"]),
        ("Parus ater", ["Periparus ater"]),
        ("Parus caeruleus_Eurasian Blue Tit", ["Cyanistes caeruleus"]),
        ("Delichon urbica", ["Delichon urbicum"]),
        ("Corvus corone cornix", ["Corvus cornix"]),
        ("Grey Heron", ["Ardea cinerea"]),
        ("Turdus meurla", ["Turdus merula"]),
        ("Parus palustris", ["Poecile palustris"]),  # a warbler, a wren and a frog have this epithet too
        ("Gypaetus barbatus", []),  # BirdNET lacks these two
        ("Turdus ravidus", []),
    ],
)
def test_another_bird_is_not_offered_for_an_unknown_name(choose, written, offered):
    labels = birdnet_model().with_name(LABELS).read_text().splitlines()
    with pytest.raises(UsageError) as refusal:
        choose(written, labels)
    assert re.findall("'([^']+)'", str(refusal.value)) == [written, *offered]


def test_a_bird_that_shares_only_an_epithet_comes_with_a_warning(choose):
    labels = ["Falco tinnunculus_Eurasian Kestrel", "Leiothlypis peregrina_Tennessee Warbler"]
    with pytest.raises(UsageError, match="Tennessee Warbler, which may be an unrelated bird"):
        choose("Falco peregrina", labels)
    with pytest.raises(UsageError) as refusal:
        choose("Falco peregrinus", labels)
    assert "Warbler" not in str(refusal.value)


def test_two_species_that_are_one_class_of_the_model_are_refused(choose):
    with pytest.raises(UsageError, match="line 3: 'minor' and 'major' are both the model's 'Parus major'"):
        choose("label,birdnet_name\nmajor,Parus major\nminor,Great Tit")


def test_labels_that_differ_only_in_punctuation_can_be_chosen_as_they_are_written(choose):
    assert [entry.output for entry in choose("call 1\ncall-1", ["call-1", "call 1"])] == [1, 0]


def test_noise_is_no_species_in_translated_labels(choose):
    classes = choose("Motor\nDog", ["Dog_Hund", "Engine_Motor"])
    assert [(one.name, one.kind) for one in classes] == [("Engine", "interference"), ("Dog", "interference")]


def test_an_import_keeps_a_network_that_has_no_manifest(custom):
    (folder := custom.with_name("frogs")).mkdir()
    (folder / "model.tflite").write_bytes(b"the user's only copy")
    import_birdnet(custom, folder)
    assert [path.read_bytes() for path in custom.with_name("frogs.earlier").glob("*/frogs/*")] == [
        b"the user's only copy"
    ]


def test_a_bird_that_differs_in_an_initial_is_not_taken_for_a_slip(choose):
    with pytest.raises(UsageError) as refusal:
        choose("Amazona festiva", ["Amazona aestiva_Turquoise-fronted Parrot"])
    assert "aestiva" not in str(refusal.value)


def test_a_name_that_fits_two_classes_is_not_guessed(choose):
    labels = ["Turdus merula_song", "Turdus merula_alarm"]
    with pytest.raises(UsageError, match="line 1: 'Turdus merula' fits both"):
        choose("Turdus merula", labels)
    assert [entry.name for entry in choose("Turdus merula_alarm", labels)] == ["Turdus merula_alarm"]


@given(st.lists(st.sampled_from(["Parus major", "label", "birdnet_name", "x", *',;"\n\t_#\0']), max_size=12))
def test_any_list_gives_its_species_or_a_short_error(choose, pieces):
    try:
        outcome = [entry.output for entry in choose("".join(pieces))]
    except TinamouError as fault:
        outcome = str(fault)
    assert outcome == [3] or ("species.txt" in outcome and len(outcome.splitlines()) <= 2)


def test_a_custom_classifier_needs_no_list_and_scores_its_best_window(custom):
    classifier = Classifier(imported(custom))
    assert [entry.name for entry in classifier.classes] == ["Hyla arborea", "pond_pump", "Bufo"]
    samples = np.zeros(480_000, np.float32)
    samples[-48_000:] = 0.15  # a third of the last window
    assert classifier.score(samples) == pytest.approx([0.5, 0.0067, 0.0067], abs=1e-3)


def test_labels_that_do_not_fit_the_model_are_refused(custom):
    (short := custom.with_name("short.txt")).write_text("Bufo\n")
    with pytest.raises(UsageError, match=r"1 labels, but Frogs\.tflite has 3 outputs"):
        imported(custom, labels=short)
    custom.with_name("Frogs_Labels.txt").unlink()
    with pytest.raises(UsageError, match="--labels"):
        imported(custom)


@pytest.mark.parametrize(
    ("width", "bias", "cause"), [(1024, -5, "takes 3 s of sound"), (144_000, 0.1, "not logits")]
)
def test_a_model_of_another_kind_is_refused(custom, width, bias, cause):
    custom.write_bytes(dense_network(np.zeros((3, width)), np.full(3, bias)))
    with pytest.raises(UsageError, match=cause):
        imported(custom)
    assert not custom.with_name("out").exists()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("Frogs_Params.csv", "Hidden units,Audio speed,BirdNET Model version\r\n0,2.0,V2.4\r\n"),
        ("Frogs.birdnet.train-params.csv", "Parameter,Value\nBandpass filter maximum,15000\nAudio speed,2\n"),
    ],
)
def test_a_classifier_hears_sound_at_the_speed_of_its_training(custom, name, settings):
    custom.write_bytes(dense_network(np.tile(tone(2000, 3, 48_000) / 7200, (3, 1)), np.full(3, -5)))
    custom.with_name(name).write_text(settings)
    classifier = Classifier(imported(custom))
    assert classifier.score(tone(1000, 6, 48_000))[0] == pytest.approx(0.993, abs=1e-3)
    assert classifier.score(tone(2000, 6, 48_000))[0] == pytest.approx(0.007, abs=1e-3)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("Hidden units,Audio speed\n0,10.0", "audio speed of 10, so it needs 30 s"),
        ("Hidden units,Audio speed\n0,0.1", "audio speed of 0.1, so it listens above 24 kHz"),
        ("Hidden units,Audio speed\n0,fast", "'Audio speed' is 'fast'"),
        ("Parameter,Value\nBandpass filter minimum,500", "bandpass filter from 500 to 15000 Hz"),
        ("", "does not hold training settings"),
    ],
)
def test_training_settings_that_a_bundle_cannot_follow_are_refused(custom, settings, cause):
    custom.with_name("Frogs_Params.csv").write_text(settings)
    with pytest.raises(UsageError, match=cause):
        imported(custom)
    assert not custom.with_name("out").exists()


def test_birdnet_itself_needs_a_list(tmp_path):
    with pytest.raises(UsageError, match=r"6522 classes.*--classes"):
        import_birdnet(birdnet_model(), tmp_path, species=None, labels=None, threshold=0.25)


def test_analyze_gives_birdnets_own_confidences(data, tmp_path):
    model, species = birdnet_model(), data / "nips4b/classes.csv"
    assert tools("import-birdnet", model, "--classes", species, "--output", tmp_path).returncode == 0
    clip = data / "nips4b/train/nips4b_birds_trainfile004.flac"
    rows = list(csv.DictReader(tinamou("analyze", clip, "--all", "--model", tmp_path).stdout.splitlines()))

    interpreter, samples, logits = Interpreter(str(model)), next(read_segments(clip)).samples, []
    interpreter.allocate_tensors()
    for window in samples[:144_000], samples[-144_000:]:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], window[None])
        interpreter.invoke()
        logits.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"])[0])
    names = [line.partition("_")[0] for line in model.with_name(LABELS).read_text().splitlines()]
    confidence = dict(zip(names, 1 / (1 + np.exp(-np.max(logits, axis=0))), strict=True))
    expected = {
        row["label"]: confidence[row["birdnet_name"]]
        for row in csv.DictReader(species.read_text().splitlines())
    }
    assert {row["label"]: float(row["score"]) for row in rows} == pytest.approx(expected, abs=1e-4)
    assert max(expected.values()) > 0.01
    assert "not for commercial use" in load_bundle(tmp_path).manifest.terms


def test_an_import_keeps_the_bundle_that_it_replaces(custom):
    first = imported(custom, threshold=0.5).manifest
    assert imported(custom).manifest != first
    (kept,) = custom.with_name("out.earlier").glob("*/out")
    assert load_bundle(kept).manifest == first


def test_two_bundles_made_in_one_second_are_both_kept(custom):
    for threshold in 0.3, 0.4, 0.5:
        os.utime(imported(custom, threshold=threshold).folder / "model.yaml", (1e9, 1e9))
    kept = [load_bundle(folder) for folder in custom.with_name("out.earlier").glob("*/out")]
    assert sorted(bundle.manifest.classes[0].threshold for bundle in kept) == [0.3, 0.4]


def test_a_trained_model_is_never_replaced_by_an_import(custom):
    custom.with_name("out.float").mkdir()
    with pytest.raises(UsageError, match="a model that 'train' made"):
        imported(custom)
