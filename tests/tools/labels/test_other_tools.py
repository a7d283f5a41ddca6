"""Other tools' tables and folders. A tool's guess never counts as a person's label."""

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from rigs.commands import tinamou
from rigs.whistles import LOW_HZ, recording, whistle_bundle
from tinamou_tools.labels.dataset import load_dataset, scan_dataset
from tinamou_tools.labels.model import IGNORED
from tinamou_tools.labels.options import LabelOptions, UnlabelledRule
from tinamou_tools.labels.readers import read_label_table
from tinamou_tools.labels.table import RowKind
from tinamou_tools.training.job import prepare_job
from tinamou_tools.training.recipe import Recipe

OWL = "1\t2\towl\n"
RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\tCommon Name"
BIRDNET_KALEIDOSCOPE = "INDIR,FOLDER,IN FILE,OFFSET,DURATION,scientific_name,common_name,confidence\n"
CHIRPITY = (
    "File,Detection start,Detection end,Common name,Latin name,Confidence,Label,File offset,Start (s)\n"
)
CHIRPITY_ROW = (
    "/a.wav,2024-05-01 06:00:03.000,2024-05-01 06:00:06.500,Tawny Owl,Strix aluco,{},Nocmig,00:00:03,3\n"
)
CHIRPITY_RAVEN = (
    RAVEN + "\tConfidence\tBegin Path\tFile Offset (s)\n1\tS\t1\t63\t66.5\t0\t9\tTawny Owl\t{}\t/a.wav\t3\n"
)
GUESSES = {
    "BirdNET Audacity": "0.0\t3.0\tStrix aluco, Tawny Owl\t{}\n",
    "BirdNET CSV": "Start (s),End (s),Scientific name,Common name,Confidence\n0,3,Strix aluco,Tawny Owl,{}\n",
    "BirdNET R": "filepath,start,end,scientific_name,common_name,confidence\n/a.wav,0,3,Strix aluco,Owl,{}\n",
    "BirdNET Raven": RAVEN + "\tSpecies Code\tConfidence\n1\tS\t1\t0\t3\t0\t9\tTawny Owl\ttawowl1\t{}\n",
    "BirdNET Kaleidoscope": BIRDNET_KALEIDOSCOPE + "/,card,a.wav,0.0,3.0,Strix aluco,Tawny Owl,{}\n",
    "Chirpity CSV": CHIRPITY + CHIRPITY_ROW,
    "Chirpity Raven": CHIRPITY_RAVEN,
    "analyze": "file,start_s,end_s,label,score,detected,common_name\na.wav,0,10,Strix aluco,{},true,Owl\n",
}


@pytest.fixture
def folder(tmp_path):
    """Fills a folder with tables, and with 10 s of noise for each name in `recordings`."""

    def fill(recordings, tables=None):
        for seed, name in enumerate(recordings):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(tmp_path / name, np.random.default_rng(seed).normal(0, 0.1, 80_000), 8000)
        for name, text in (tables or {}).items():
            (tmp_path / name).write_text(text)
        return tmp_path

    return fill


def labels(dataset):
    return {r.path.stem: [event.label for event in r.events] for r in dataset.recordings}


def rows(table):
    return [
        (row.kind, row.event.start_s, row.event.end_s, row.event.label) for row in table.rows if row.event
    ]


@pytest.mark.parametrize("score", ["0.8123", "1.0000", "1.0", "1"])
@pytest.mark.parametrize("tool", GUESSES)
def test_a_renamed_table_of_guesses_is_candidates_whatever_its_scores(folder, tool, score):
    dataset = scan_dataset([folder(["a.wav"], {"a.txt": GUESSES[tool].format(score)})])
    assert [row.kind for table in dataset.tables for row in table.rows] == [RowKind.CANDIDATE]
    assert not dataset.recordings


@given(st.floats(0, 1), st.sampled_from(["\t{}", "\t{:.4f}", "\t{:.1f}", " {:.0%}", " {:.1%}"]))
def test_any_score_in_an_audacity_track_marks_a_guess(tmp_path_factory, score, form):
    track = tmp_path_factory.getbasetemp() / "track.txt"
    track.write_text(f"0\t3\ttawny_owl{form.format(score)}\n")
    assert rows(read_label_table(track)) == [(RowKind.CANDIDATE, 0, 3, "tawny_owl")]


def test_a_birdnet_track_stays_guesses_when_audacity_has_dropped_its_scores(folder):
    root = folder(
        [], {"a.BirdNET.results.txt": "0\t3\tStrix aluco, Tawny Owl\n3\t6\tyes: Otus scops, Scops\n"}
    )
    found = rows(read_label_table(root / "a.BirdNET.results.txt"))
    assert found == [(RowKind.CANDIDATE, 0, 3, "Strix aluco"), (RowKind.EVENT, 3, 6, "Otus scops")]


@pytest.mark.parametrize(
    ("text", "label"),
    [
        (CHIRPITY + CHIRPITY_ROW.format("confirmed"), "Strix aluco"),
        (CHIRPITY + "a.wav,1/5/24 23:59:58,2/5/24 0:00:01.5,Owl,Strix aluco,confirmed,,,3\n", "Strix aluco"),
        (CHIRPITY_RAVEN.format(2), "Tawny Owl"),
        ("3\t6.5\t Tawny Owl 200%\r\n", "Tawny Owl"),
    ],
)
def test_a_record_confirmed_in_chirpity_says_nothing_of_the_other_time(folder, text, label):
    [one] = load_dataset([folder(["a.wav"], {"a.txt": text})]).recordings
    assert [(e.start_s, e.end_s, e.label) for e in one.events if e.label != IGNORED] == [(3, 6.5, label)]
    assert one.unchecked == ((0, 3), (6.5, 10))


@pytest.mark.parametrize(("form", "name"), [("csv", "a.csv"), ("raven", "a.txt"), ("audacity", "a.txt")])
@pytest.mark.parametrize("whistles", [(), ((2, 4, LOW_HZ),)])
def test_no_table_from_analyze_checks_a_recording(tmp_path, form, name, whistles):
    path, bundle = recording(tmp_path / "field/a.wav", 10, *whistles), whistle_bundle(tmp_path / "b")
    done = tinamou(
        "analyze", path, "--model", bundle.folder, "--format", form, "--output", path.parent / name
    )
    assert done.returncode == 0, done.stderr
    dataset = scan_dataset([path.parent], LabelOptions(unlabelled=UnlabelledRule.EMPTY))
    assert (dataset.recordings, dataset.problems) == ((), ())
    assert [row[3] for row in rows(dataset.tables[0])] == ["low"] * len(whistles)


def test_birdnets_kaleidoscope_table_gives_candidates_and_sites_are_no_classes(folder):
    table = BIRDNET_KALEIDOSCOPE + (
        "/data,siteA,x.wav,3.0,3.0,Strix aluco,Tawny Owl,0.8123\n"
        "/data,siteB,x.wav,6.0,3.0,Otus scops,Scops,0.41\n"
    )
    root = folder(["siteA/x.wav", "siteB/x.wav", "siteC/y.wav"], {"BirdNET_Kaleidoscope.csv": table})
    dataset = scan_dataset([root])
    assert rows(dataset.tables[0]) == [
        (RowKind.CANDIDATE, 3, 6, "Strix aluco"),
        (RowKind.CANDIDATE, 6, 9, "Otus scops"),
    ]
    assert (dataset.recordings, dataset.problems) == ((), ())
    trusted = load_dataset([root], LabelOptions(trust_candidates=True)).recordings
    assert {r.path.parent.name: r.events[0].label for r in trusted} == {
        "siteA": "Strix aluco",
        "siteB": "Otus scops",
    }


@pytest.mark.parametrize("text", [BIRDNET_KALEIDOSCOPE, "file,species,score\nx.wav,owl,0.31\n"])
def test_a_models_table_with_no_candidates_does_not_turn_sites_into_classes(folder, text):
    assert not scan_dataset([folder(["siteA/x.wav", "siteB/y.wav"], {"results.csv": text})]).recordings


@pytest.mark.parametrize("guess", ["AUTO ID*", "TOP1MATCH*"])
def test_only_kaleidoscopes_manual_id_is_a_persons(folder, guess):
    text = f"FOLDER,IN FILE,CHANNEL,OFFSET,DURATION,{guess},FILES,MANUAL ID\n" + "".join(
        f",a.wav,0,{at},1,{ids}\n"
        for at, ids in enumerate(["owl,1,", 'owl,1,"frog,bat"', "owl,1,Noise", "Noise,1,", "owl,1,NoID"])
    )
    dataset = load_dataset([folder(["a.wav"], {"id.csv": text})])
    assert rows(dataset.tables[0]) == [
        (RowKind.CANDIDATE, 0, 1, "owl"),
        (RowKind.EVENT, 1, 2, "frog"),
        (RowKind.EVENT, 1, 2, "bat"),
        (RowKind.REJECTED, 2, 3, "Noise"),
        (RowKind.EVENT, 4, 5, IGNORED),
    ]
    assert dataset.recordings[0].channel == 1


@pytest.mark.parametrize("options", [{}, {"label": "owl"}, {"label_column": "species"}])
@pytest.mark.parametrize(
    "text",
    [
        "file,start,end,ACI,NDSI\nb.wav,0,10,151.2,0.31\n",
        "file,site,start_s,duration,level_db\nb.wav,north,0,10,-41.5\n",
        "file,start,aci,clipped\nb.wav,0,151.2,1\n",
        "INDIR,FOLDER,IN FILE,CHANNEL,OFFSET,DURATION,NDSI\n/,,b.wav,0,0,10,0.31\n",
    ],
)
def test_a_table_of_acoustic_indices_is_named_and_passed_over(folder, text, options):
    root = folder(["a.wav", "b.wav"], {"a.txt": OWL, "indices.csv": text})
    dataset = load_dataset([root], LabelOptions(**options))
    assert labels(dataset) == {"a": ["owl"]}
    assert [problem.path.name for problem in dataset.problems] == ["indices.csv"]


def test_birdnets_training_folders_give_one_class_with_counter_examples(folder):
    root = folder(["Strix aluco/a.wav", "-Strix aluco/b.wav", "Other/c.wav", "Noise/d.wav"])
    assert labels(load_dataset([root])) == {"a": ["Strix aluco"], "b": [], "c": [], "d": []}


def test_a_folder_may_join_classes_and_give_their_common_names(folder):
    owl, scops = "Strix aluco_Tawny Owl", "Otus scops_Scops Owl"
    names = [owl, f"{owl},{scops}", f"{scops},-{owl}", "Noise_Noise", "turdus_merula", "Thrush, Song"]
    names += ["Parus major_song", "Parus major_call"]
    root = folder([f"data/{name}/{stem}.wav" for name, stem in zip(names, "abcdefgh", strict=True)])
    dataset = load_dataset([root / "data"])
    assert labels(dataset) == {
        "a": ["Strix aluco"],
        "b": ["Strix aluco", "Otus scops"],
        "c": ["Otus scops"],
        "d": [],
        **{stem: [name] for stem, name in zip("efgh", names[4:], strict=True)},
    }
    classes = prepare_job(dataset, Recipe(), root / "out").plan.classes
    assert {c.name: c.common_name for c in classes if c.common_name} == {
        "Strix aluco": "Tawny Owl",
        "Otus scops": "Scops Owl",
    }


def test_beside_tables_a_folder_named_other_is_unchecked(folder):
    root = folder(["a.wav", "other/b.wav", "-owl/c.wav"], {"a.txt": OWL})
    assert labels(load_dataset([root])) == {"a": ["owl"], "c": []}


def test_clips_that_birdnet_filed_count_only_after_its_review(folder):
    names = [
        "owl/0.812_1_x_3.0s_6.0s",
        "owl/Positive/0.900_2_x_6.0s_9.0s",
        "owl/Negative/0.300_3_x_0.0s_3.0s",
    ]
    root = folder([f"{name}.wav" for name in names])
    assert labels(load_dataset([root])) == {"0.900_2_x_6.0s_9.0s": ["owl"], "0.300_3_x_0.0s_3.0s": []}
    assert len(load_dataset([root], LabelOptions(trust_candidates=True)).recordings) == 3


@pytest.mark.parametrize(
    "label",
    [
        "Strix aluco, Tawny\nOwl\t0.9",
        "Strix aluco,\nTawny\nOwl\t1.0",
        "Strix aluco, Tawny Owl\n\t0.9",
        "Strix\naluco 90%",
        "Strix aluco\n90%",
    ],
)
def test_a_line_break_in_a_scored_audacity_label_leaves_it_a_guess(tmp_path, label):
    (path := tmp_path / "a.txt").write_text(f"0\t3\t{label}\n")
    [row] = read_label_table(path, None).rows
    assert (row.kind, row.event.label) == (RowKind.CANDIDATE, "Strix aluco")
