import json
import shutil
from collections import Counter

import numpy as np
import pytest
import soundfile

from rigs.commands import tools
from tinamou.errors import TinamouError
from tinamou_tools.labels.classes import ClassEntry, read_classes
from tinamou_tools.labels.dataset import load_dataset, scan_dataset
from tinamou_tools.labels.duplicates import fingerprint
from tinamou_tools.labels.inspection import inspect_dataset
from tinamou_tools.labels.model import IGNORED, Event
from tinamou_tools.labels.options import GroupBy, LabelOptions, UnlabelledRule

RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tSpecies"
OWL = "1\t2\towl\n"


@pytest.fixture
def folder(tmp_path):
    """Fills a folder: a text makes a table, and a number makes 5 s of noise with so many channels."""

    def fill(files):
        for seed, (name, content) in enumerate(files.items()):
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                path.write_text(content)
            else:
                soundfile.write(path, np.random.default_rng(seed).normal(0, 0.1, (40_000, content)), 8000)
        return tmp_path

    return fill


def labels(dataset):
    return {r.path.stem: [event.label for event in r.events] for r in dataset.recordings}


def load(*paths, **options):
    return load_dataset(paths, LabelOptions(**options))


def test_tables_pair_with_recordings_as_their_tools_name_them(folder):
    root = folder(
        {
            "a.WAV": 1,
            "A.Table.1.selections.txt": OWL,
            "a.Table.2.selections.txt": OWL + "3\t4\tfrog\n",
            "b.1.flac": 1,
            "b.1_labels.txt": OWL,
            "c.wav": 1,
            "c.wav.txt": "",
            "._c.txt": "\0",
            "d.wav": 1,
            "d.2.Table.1.selections.txt": OWL,
            "audio/e.wav": 1,
            "tables/e.txt": OWL,
        }
    )
    dataset = load(root)
    assert labels(dataset) == {"a": ["owl", "frog"], "b.1": ["owl"], "c": [], "e": ["owl"]}
    assert [problem.path.name for problem in dataset.problems] == ["d.2.Table.1.selections.txt"]


def test_a_table_never_takes_the_same_name_at_another_site(folder):
    root = folder({"north/x.wav": 1, "north/x.txt": OWL, "north/y.txt": OWL, "south/y.wav": 1})
    assert labels(load(root)) == {"x": ["owl"]}


def test_a_name_that_fits_two_recordings_labels_neither(folder):
    rows = "file,start,end,label\nx.wav,1,2,owl\nC:\\audio\\south\\y.wav,1,2,frog\n"
    files = {f"{site}/{name}.wav": 1 for site in ("north", "south") for name in "xy"}
    dataset = load(folder({**files, "labels.csv": rows}))
    assert [(r.path.parent.name, r.path.stem) for r in dataset.recordings] == [("south", "y")]
    assert "fits both" in dataset.problems[0].text


def test_offsets_place_selections_in_their_own_files_and_channels(folder):
    table = (
        f"{RAVEN}\tBegin File\tEnd File\tFile Offset (s)\n"
        "1\tS\t1\t4.5\t5.5\towl\ta.wav\tb.wav\t4.5\n2\tS\t2\t7\t8\tfrog\tb.wav\tb.wav\t2\n"
    )
    dataset = load(folder({"a.wav": 2, "b.wav": 2, "night.selections.txt": table}))
    assert [(r.path.stem, r.channel, r.events) for r in dataset.recordings] == [
        ("a", 1, (Event(4.5, 5, "owl"),)),
        ("b", 1, (Event(0, 0.5, "owl"),)),
        ("b", 2, (Event(2, 3, "frog"),)),
    ]


def test_a_recording_without_labels_is_unchecked_until_something_says_otherwise(folder):
    root = folder({"a.wav": 1, "a.txt": OWL, "later/b.wav": 1, "No calls/c.wav": 1})
    dataset = load(root)
    assert labels(dataset) == {"a": ["owl"], "c": []}
    assert any(note.startswith("1 recording(s) are left out as unchecked") for note in dataset.notes)
    assert set(labels(load(root, unlabelled=UnlabelledRule.EMPTY))) == {"a", "b", "c"}
    assert set(labels(load(root, unlabelled=UnlabelledRule.UNCHECKED))) == {"a"}


@pytest.mark.parametrize(("extra", "checked"), [("", {"a", "b"}), ("bb.wav,1,2,owl\n", {"a"})])
def test_a_listed_recording_with_no_row_is_empty_unless_a_name_may_be_misspelt(folder, extra, checked):
    tables = {
        "groups.csv": "file,group\na.wav,1\nb.wav,2\n",
        "labels.csv": f"file,start,end,label\na,1,2,owl\n{extra}",
    }
    assert set(labels(load(folder({"a.wav": 1, "b.wav": 1, "c.wav": 1, **tables})))) == checked


@pytest.mark.parametrize(
    "table",
    [OWL + "x\t2\towl\n", OWL + "50\t51\towl\n", "1\t1\towl\n", f"{RAVEN}\n1\tS\t2\t1\t2\towl\n", "a b c"],
)
def test_a_recording_with_faulty_labels_is_left_out_and_never_empty(folder, table):
    root = folder({"a.wav": 1, "a.txt": OWL, "b.wav": 1, "b.txt": table, "c.wav": "no sound", "c.txt": OWL})
    dataset = load(root, unlabelled=UnlabelledRule.EMPTY)
    assert labels(dataset) == {"a": ["owl"]}
    assert [problem.path.name for problem in dataset.problems] == ["b.txt", "c.wav"]


@pytest.mark.parametrize("text", ["", "who,when\nowl,dusk\n"])
def test_an_unreadable_label_file_does_not_turn_sites_into_classes(folder, text):
    with pytest.raises(TinamouError, match=r"labels\.csv"):
        load(folder({"north/a.wav": 1, "south/b.wav": 1, "labels.csv": text}))


def test_folders_name_classes_alone_or_beside_tables(folder):
    root = folder({"field/a.wav": 1, "field/a.txt": OWL, "web/Owl/b.wav": 1, "web/frog/c.wav": 1})
    dataset = load(root / "field", root / "web")
    assert labels(dataset) == {"a": ["owl"], "b": ["owl"], "c": ["frog"]}
    assert [(r.timed, r.from_folder) for r in dataset.recordings] == [(True, False), *[(False, True)] * 2]
    assert labels(load(root)) == {"a": ["owl"], "b": ["owl"]}  # here 'frog' may be a site


def test_birdnet_output_is_truth_only_on_request(folder):
    table = "Start (s),End (s),Scientific name,Common name,Confidence\n0,3,Strix varia,Barred Owl,0.9\n"
    root = folder({"a.wav": 1, "a.BirdNET.results.csv": table})
    with pytest.raises(TinamouError, match="nobody has reviewed"):
        load(root, unlabelled=UnlabelledRule.EMPTY)
    assert labels(load(root, trust_candidates=True)) == {"a": ["Strix varia"]}


def test_the_classes_file_maps_merges_and_ignores(folder):
    classes = (
        "Label;Type;Common name;Calls per hour;Merge into;Aliases\n"
        "Strix aluco;;Tawny Owl;0,5;;STAL|owl\nhoot;;;;strix aluco;\nrain;interference\nHuman;ignored\n"
    )
    written = ["stal", "hoot", "tawny owl", "Strix_aluco", "human", "UNKNOWN", "owl?", "frog"]
    track = "".join(f"{i / 2}\t4.9\t{label}\n" for i, label in enumerate(written))
    root = folder({"a.wav": 1, "a.txt": track, "mine.csv": classes})
    assert labels(load(root, classes=root / "mine.csv")) == {
        "a": [*["Strix aluco"] * 4, *[IGNORED] * 3, "frog"]
    }
    assert read_classes(root / "mine.csv").entries == (
        ClassEntry("Strix aluco", "target", "Tawny Owl", 0.5),
        ClassEntry("rain", "interference"),
    )


def test_a_plain_list_is_a_classes_file(folder):
    root = folder({"list.txt": "# mine\nStrix aluco\n\nBufo bufo\nstrix aluco\n"})
    assert [entry.name for entry in read_classes(root / "list.txt").entries] == ["Strix aluco", "Bufo bufo"]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("owl\nRain\n", "interference"),
        ("label,merge_into\nowl,\ndrizzle,rain\n", "interference"),
        ("label,kind\nowl,\nrain,target\n", "target"),
    ],
)
def test_rain_is_no_species_unless_the_classes_file_says_so(folder, text, kind):
    assert [entry.kind for entry in read_classes(folder({"c.csv": text}) / "c.csv").entries] == [
        "target",
        kind,
    ]


@pytest.mark.parametrize(
    "text",
    [
        "label,kind\nowl,bird\n",
        "label,merge_into\na,b\nb,c\n",
        "label,aliases\na,x\nb,x\n",
        "a,b\nc,d\n",
        "\n",
    ],
)
def test_a_classes_file_that_is_unclear_is_refused(folder, text):
    with pytest.raises(TinamouError, match=r"classes\.csv"):
        read_classes(folder({"classes.csv": text}) / "classes.csv")


def test_duplicates_in_another_format_join_their_groups(folder):
    groups = "file,group\na.wav,1\nb.wav,2\ncopy.flac,2\nc.wav,3\n"
    root = folder({"a.wav": 1, "b.wav": 1, "c.wav": 1, "groups.csv": groups})
    soundfile.write(root / "copy.flac", *soundfile.read(root / "a.wav", dtype="int16"))
    dataset = load(root, unlabelled=UnlabelledRule.EMPTY)
    assert {r.path.stem: r.group for r in dataset.recordings} == {"a": "1", "b": "1", "copy": "1", "c": "3"}
    assert "same sound" in dataset.problems[0].text
    assert fingerprint(root / "copy.flac") == fingerprint(root / "a.wav") != fingerprint(root / "b.wav")


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({}, [1, 1, 2]),
        ({"group_by": GroupBy.SITE}, [1, 3]),
        ({"group_by": GroupBy.DAY}, [1, 3]),
        ({"group_by": GroupBy.FOLDER}, [4]),
        ({"group_by": GroupBy.RECORDING}, [1, 1, 1, 1]),
        ({"group_pattern": r"_(\d\d)0000$"}, [1, 3]),
    ],
)
def test_recordings_group_by_what_their_names_say(folder, options, sizes):
    names = ["n_1_20240501_050000", "n_1_20240501_060000", "n_1_20240502_050000", "n_2_20240501_050000"]
    dataset = load(folder({f"{name}.wav": 1 for name in names}), unlabelled=UnlabelledRule.EMPTY, **options)
    assert sorted(Counter(r.group for r in dataset.recordings).values()) == sizes


def test_two_sites_stay_whole(folder):
    files = {f"{site}_20240501_0{hour}0000.wav": 1 for site in ("north", "south") for hour in (5, 6)}
    dataset = load(folder(files), unlabelled=UnlabelledRule.EMPTY)
    assert sorted(Counter(r.group for r in dataset.recordings).values()) == [2, 2]


def test_boobook_needs_a_label_and_its_zero_length_selection_is_reported_and_ignored(data):
    with pytest.raises(TinamouError, match="--label"):
        load(data / "boobook")
    found = json.loads(tools("inspect", data / "boobook", "--label", "boobook", "--json").stdout)
    assert (found["recordings"], found["empty"], found["labels"]) == (27, 17, {"boobook": 49})
    [problem] = found["problems"]
    assert ("772005" in problem["file"], problem["row"], "no length" in problem["text"]) == (True, 2, True)


def test_nips4b_has_its_empty_clips_and_groups(data):
    dataset = load(data / "nips4b/train", classes=data / "nips4b/classes.csv")
    assert Counter(bool(r.events) for r in dataset.recordings) == {True: 340, False: 60}
    assert sum(len(r.events) for r in dataset.recordings) == 3338
    assert len({r.group for r in dataset.recordings}) == 66
    assert not dataset.problems


def test_interference_groups_by_source_recording_and_by_speaker(data):
    for recording in load(data / "interference").recordings:
        name = recording.path.stem
        assert recording.group == (name.split("_")[0] if "_" in name else name.rsplit("-", 1)[0])
        assert recording.events[0].label == recording.path.parent.name


def test_presence_is_a_label_per_recording(data):
    recordings = load(data / "presence/train").recordings
    found = Counter((r.timed, *(event.label for event in r.events)) for r in recordings)
    assert found == {(False, "bird"): 128, (False,): 107}


def test_inspect_prints_classes_and_problems_in_any_locale(folder, monkeypatch):
    root = folder({"a.wav": 1})
    (root / "a.txt").write_bytes("1\t2.5\tmésange\n\\\t300\t900\n3\t3\tmésange\n".encode())
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    lines = [" ".join(line.split()) for line in tools("inspect", root).stdout.splitlines()]
    assert r"m\xe9sange 1 1 1 1.5 1.50 1.50 to 1.50 300 to 900" in lines
    assert "a.txt, row 3: the selection has no length, so it is ignored." in lines[-1]


def test_inspect_does_not_call_class_folders_checked(folder):
    said = tools("inspect", folder({"owl/a.wav": 1, "owl/b.wav": 1, "frog/c.wav": 1})).stdout
    assert "3 recording(s), of which 3 can be used" in said
    assert "3 recording(s) are labelled only by their folder's name" in said
    assert "checked" not in said


def test_one_file_brings_only_its_own_partner(folder):
    root = folder({"a.wav": 1, "a.txt": OWL, "b.wav": 1})
    shutil.copy(root / "a.txt", root / "b.txt")
    assert labels(load(root / "a.txt")) == labels(load(root / "a.wav")) == {"a": ["owl"]}


def test_a_table_with_no_class_at_all_stops_a_set_that_has_classes_elsewhere(folder):
    root = folder({"a.wav": 1, "a.txt": "1\t2\t\n", "b.wav": 1, "b.txt": OWL + "3\t4\t\n"})
    with pytest.raises(TinamouError, match=r"a\.txt.*--label"):
        load(root)
    assert labels(load(root, label=IGNORED)) == {"a": [IGNORED], "b": ["owl", IGNORED]}
    assert labels(load(root / "b.wav")) == {"b": ["owl", IGNORED]}


def test_one_recording_is_inspected_without_its_neighbours_tables(folder):
    root = folder({"a.wav": 1, "a.txt": OWL, "b.wav": 1, "b.txt": "1\t2\tfrog\n"})
    assert inspect_dataset(scan_dataset([root / "a.wav"])).labels == {"owl": 1}


def test_inspect_shows_where_labels_and_classes_file_disagree(folder):
    root = folder({"a.wav": 1, "a.txt": "1\t2\towll\n", "classes.txt": "owl\n"})
    *_, missing, others = inspect_dataset(
        scan_dataset([root], LabelOptions(classes=root / "classes.txt"))
    ).notes
    assert (missing.endswith("refuses: owl."), others.endswith("background: owll.")) == (True, True)


def test_a_wrong_folder_or_classes_file_gets_a_remedy(tmp_path):
    with pytest.raises(TinamouError, match="Check the folder"):
        scan_dataset([tmp_path])
    with pytest.raises(TinamouError, match=r"clases\.csv.*Check the path"):
        scan_dataset([tmp_path], LabelOptions(classes=tmp_path / "clases.csv"))


def test_birdnet_analyzers_side_files_do_not_stop_a_persons_labels(folder):
    files = {
        "BirdNET_SelectionTable.list.txt": "/card/a.wav\n",
        "BirdNET_Kaleidoscope.csv": "INDIR,FOLDER,IN FILE,OFFSET,DURATION,scientific_name,confidence\n"
        "/,card,a.wav,0.0,3.0,Strix aluco,0.8123\n",
    }
    assert labels(load(folder({"a.wav": 1, "a.txt": OWL} | files))) == {"a": ["owl"]}
