import pytest

from rigs.commands import tools
from rigs.whistles import HIGH_HZ, LOW_HZ, recording, whistle_bundle
from tinamou.errors import TinamouError
from tinamou.model.classifier import Ensemble
from tinamou_tools.evaluation.candidates import suggest
from tinamou_tools.labels.dataset import load_dataset, scan_dataset
from tinamou_tools.labels.model import IGNORED
from tinamou_tools.labels.options import LabelOptions, UnlabelledRule

each_format = pytest.mark.parametrize("audacity", [False, True])


@pytest.fixture
def suggested(tmp_path):
    """The table for a recording with a low whistle across two segments, and a high one."""

    def run(audacity, folder="", whistles=((9, 11, LOW_HZ), (15, 16, HIGH_HZ))):
        path = recording(tmp_path / "field" / folder / "a.wav", 20, *whistles)
        suggest(Ensemble([whistle_bundle(tmp_path / "b")]), [path], None, audacity, None, 1)
        [table] = path.parent.glob("*.txt")
        return table

    return run


def review(table, verdicts):
    """What a person does in Raven's Review column, or to the start of an Audacity label."""
    lines = table.read_text().splitlines()
    for label, yes in verdicts.items():
        for index, line in enumerate(lines):
            if f"\t{label}\t" in line or line.endswith(f"? {label}"):
                lines[index] = line.replace("todo", "Yes" if yes else "no").replace(
                    "? ", "" if yes else "no: "
                )
    table.write_text("\n".join(lines))


def spans(table):
    [one] = load_dataset([table.parent]).recordings
    return [(round(event.start_s), round(event.end_s), event.label) for event in one.events]


@each_format
@pytest.mark.parametrize("whistles", [(), ((2, 4, LOW_HZ),)])
def test_neither_candidates_nor_their_absence_are_truth(suggested, audacity, whistles):
    table = suggested(audacity, whistles=whistles)
    with pytest.raises(TinamouError, match="nobody has reviewed"):
        load_dataset([table.parent], LabelOptions(unlabelled=UnlabelledRule.EMPTY))


@each_format
def test_only_reviewed_time_counts_until_the_whole_recording_is_confirmed(suggested, audacity):
    table = suggested(audacity)
    review(table, {"low": True})
    assert [label for *_, label in spans(table)] == [IGNORED, "low", IGNORED, IGNORED]
    review(table, {"(whole recording)": True})
    assert spans(table) == [(9, 11, "low"), (15, 16, IGNORED)]
    review(table, {"high": False})
    assert spans(table) == [(9, 11, "low")]


@each_format
def test_a_call_that_a_person_adds_is_truth_and_a_rejected_one_is_absence(suggested, audacity):
    table = suggested(audacity)
    review(table, {"low": False, "high": False})
    added = "\n1\t2\tfrog\n" if audacity else "\n9\tSpectrogram 1\t1\t1\t2\t100\t900\tfrog\t\t\n"
    table.write_text(table.read_text() + added)
    assert spans(table) == [
        (0, 1, IGNORED),
        (1, 2, "frog"),
        (2, 9, IGNORED),
        (11, 15, IGNORED),
        (16, 20, IGNORED),
    ]


@each_format
def test_a_review_saved_under_another_name_is_not_hidden_by_the_unreviewed_table(suggested, audacity):
    table = suggested(audacity)
    saved = table.with_name("a.txt" if audacity else "a.Table.1.selections.txt")
    saved.write_text(table.read_text())
    review(saved, {"low": True, "high": False, "(whole recording)": True})
    assert spans(table) == [(9, 11, "low")]


def test_candidates_do_not_undo_a_persons_table_or_folder(suggested, tmp_path):
    table = suggested(False, folder="low")
    [one] = load_dataset([tmp_path / "field"]).recordings
    assert [event.label for event in one.events] == ["low"]
    table.with_name("a.txt").write_text("1\t2\tfrog\n")
    assert spans(table) == [(1, 2, "frog")]


def test_suggest_overwrites_nothing_and_goes_on_past_a_bad_recording(tmp_path):
    whistle_bundle(tmp_path / "b")
    for site in ("north", "south"):
        recording(tmp_path / f"field/{site}/a.wav", 5, (2, 4, LOW_HZ), seed=len(site) + ord(site[0]))
    (tmp_path / "field/bad.wav").write_text("no sound")
    mine = tmp_path / "tables/north/a.candidates.selections.txt"
    mine.parent.mkdir(parents=True)
    mine.write_text("my work")

    done = tools("suggest", tmp_path / "b", tmp_path / "field", "--output", tmp_path / "tables")
    assert (done.returncode, "bad.wav" in done.stderr, mine.read_text()) == (1, True, "my work")
    assert "1 candidate(s) in 1 table(s)" in done.stdout

    mine.unlink()
    review(tmp_path / "tables/south" / mine.name, {"low": True, "(whole recording)": True})
    dataset = load_dataset([tmp_path / "field", tmp_path / "tables"])
    assert [(r.path.parent.name, r.events[0].label) for r in dataset.recordings] == [("south", "low")]


@pytest.mark.parametrize("columns", [8, 10])
def test_the_annotation_column_alone_can_hold_a_review(suggested, columns):
    """Raven Lite offers no other. Whether or not it keeps Score and Review, they stay as they were."""
    table = suggested(False)
    text = "\n".join("\t".join(line.split("\t")[:columns]) for line in table.read_text().splitlines())
    text = text.replace("\tlow", "\tYes: low").replace("\t(whole", "\tyes:(whole")
    table.unlink()
    (saved := table.with_name("a.Table.1.selections.txt")).write_text(text)
    assert spans(saved) == [(9, 11, "low"), (15, 16, IGNORED)]
    saved.write_text(text.replace("\thigh", "\tno: high").replace("(whole", "(Whole"))
    assert spans(saved) == [(9, 11, "low")]


def test_a_yes_typed_before_audacitys_question_mark_accepts_the_candidate(suggested):
    table = suggested(True)
    text = table.read_text().replace("? high", "no: ? high")
    table.write_text(text.replace("? low", "yes: ? low").replace("? (whole", "yes: ? (Whole"))
    assert spans(table) == [(9, 11, "low")]


def test_a_label_and_a_review_that_disagree_are_a_problem(suggested):
    table = suggested(False)
    review(table, {"low": False})
    table.write_text(table.read_text().replace("\tlow", "\tyes: low"))
    assert "label says 'yes' and its review 'no'" in str(scan_dataset([table.parent]).problems[0])
