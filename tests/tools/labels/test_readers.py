import contextlib
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tinamou_tools.labels.dataset import scan_dataset
from tinamou_tools.labels.inspection import inspect_dataset
from tinamou_tools.labels.model import Event
from tinamou_tools.labels.readers import read_label_table
from tinamou_tools.labels.table import RowKind
from tinamou_tools.tables.errors import TableError
from tinamou_tools.tables.sheets import decimal_marks, parse_number

RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)"
REAL_FILES = {
    "audacity/spinetail.txt": 18,
    "birdnet/test_example_1.csv": 73,
    "raven/EmptyExample.Table.1.selections.txt": 0,
    "raven/Recording_1_Segment_01.Table.1.selections.txt": 0,
    "raven/Recording_1_Segment_07.Table.1.selections.txt": 279,
    "raven/raven_with_Annotation_col.txt": 1,
    "raven/sel.01.ch01.221101.153859.04..Table.1.selections.txt": 3,
}


@pytest.fixture
def read(tmp_path):
    def read(text, name="table.txt", label_column=None):
        (tmp_path / name).write_bytes(text.encode())
        return read_label_table(tmp_path / name, label_column)

    return read


def events(table, kind=RowKind.EVENT):
    return [row.event for row in table.rows if row.kind is kind]


def test_every_real_label_file_has_the_right_number_of_events(data):
    folder = data / "formats"
    files = [path for path in folder.glob("*/*") if path.parent.name != "recorders"]
    assert {
        str(p.relative_to(folder)): inspect_dataset(scan_dataset([p])).events for p in files
    } == REAL_FILES


def test_real_audacity_frequency_lines_belong_to_the_label_above(data):
    found = events(read_label_table(data / "formats/audacity/spinetail.txt"))
    assert found[0] == Event(0.101385, 0.36752, "SP", 6441.064453, 12296.577148)
    assert Counter(event.label for event in found) == {"SP": 14, "CRER": 4}


def test_real_birdnet_output_is_only_candidates(data):
    table = read_label_table(data / "formats/birdnet/test_example_1.csv")
    assert table.guesses
    assert {row.kind for row in table.rows} == {RowKind.CANDIDATE}
    assert table.rows[0].event == Event(12, 15, "Strix varia")


@pytest.mark.parametrize(
    "text",
    [
        "file,start_s,end_s,label\na.wav,1.5,62.25,Pica pica\n",
        "\ufeffFile;Start (s);End (s);Species\r\na.wav;1,5;62,25;Pica pica\r\n;;;\r\n",
        "May\n\nSPECIES\tFILE\tBEGIN\tEND\n Pica  pica \ta.wav\t0:01.5\t1:02.25\nTotal\t\t1.5\t62.25\n",
        'sep=,\nfile,start,duration,label,notes\n"a.wav","1.5",60.75,"Pica pica","far,\nfaint"\n',
        "file,start_s,end_s,bird,comment\ra.wav,1.5,6.225E+01,Pica pica,far\r",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    table = read(text, "labels.csv")
    assert [(row.file, row.event) for row in table.rows] == [("a.wav", Event(1.5, 62.25, "Pica pica"))]
    assert not table.problems


def test_both_views_are_one_selection_with_the_frequencies_of_the_spectrogram(read):
    rows = "1\tWaveform 1\t2\t1\t2\t0\t24000\towl\n1\tSpectrogram 1\t2\t1\t2\t300\t900\t\n"
    [row] = read(f"{RAVEN}\tCall type\n{rows}").rows
    assert (row.event, row.channel) == (Event(1, 2, "owl", 300, 900), 2)


def test_a_stray_quote_in_raven_does_not_swallow_the_next_selection(read):
    rows = '1\tS\t1\t1\t2\t0\t9\towl\t"far\n2\tS\t1\t3\t4\t0\t9\towl\t\n'
    assert len(events(read(f"{RAVEN}\tSpecies\tNotes\n{rows}"))) == 2


def test_an_unclear_label_column_is_asked_for(read):
    text = f"{RAVEN}\tEspecie\tObservador\n1\tS\t1\t1\t2\t0\t9\towl\tAna\n"
    with pytest.raises(TableError, match=r"Especie, Observador.*--label-column"):
        read(text)
    assert events(read(text, label_column="especie"))[0].label == "owl"


def test_times_along_several_files_are_refused_without_offsets(read):
    with pytest.raises(TableError, match="File Offset"):
        read(f"{RAVEN}\tBegin File\n1\tS\t1\t1\t2\t0\t9\ta.wav\n2\tS\t1\t31\t32\t0\t9\tb.wav\n")


@pytest.mark.parametrize(
    ("start", "why"), [("soon", "not a number"), ("9", "runs from"), ('"1,234"', "thousands")]
)
def test_a_bad_row_is_named_with_its_cause(read, start, why):
    table = read(f"start,end,label\n\n0.5,1,owl\n{start},2.5,owl\n")
    assert [(problem.row, why in problem.text) for problem in table.problems] == [(4, True)]
    assert table.rows[1].kind is RowKind.UNREADABLE


@pytest.mark.parametrize(
    "text", ["file,start_ms,end_ms,label\na.wav,1,2,owl\n", "id\tfrom\tto\n1\t2.5\t3\n2\t4\t5\n", "a\0b"]
)
def test_columns_that_may_mean_anything_are_refused(read, text):
    with pytest.raises(TableError):
        read(text)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (f"{RAVEN}\tSpecies\tScore\n1\tS\t1\t1\t2\t0\t9\towl\t0.9100\n", RowKind.CANDIDATE),
        (f"{RAVEN}\tSpecies\tConfidence\n1\tS\t1\t1\t2\t0\t9\towl\t3\n", RowKind.EVENT),
        (f"{RAVEN}\tSpecies\tReviewed\n1\tS\t1\t1\t2\t0\t9\towl\tno\n", RowKind.CANDIDATE),
        ("file,start_s,end_s,label,score,detected\na.wav,0,10,owl,0.01,false\n", RowKind.NOTHING),
        ("0.0\t3.0\tStrix varia, Barred Owl\t0.5702\n", RowKind.CANDIDATE),
        ("0.0\t3.0\t? owl\n", RowKind.CANDIDATE),
        ("0.0\t3.0\tNo: owl\n", RowKind.REJECTED),
        ("0.0\t3.0\trecording\n", RowKind.EVENT),
    ],
)
def test_a_models_guess_is_told_from_a_persons_label(read, text, kind):
    assert [row.kind for row in read(text).rows] == [kind]


@pytest.mark.parametrize(
    "text",
    [
        "file,owl,frog,site,notes\na.wav,1,1.0,1,wind\nb.wav,0,0,1,\nc.wav,no,YES,0,\n",
        "Recording;owl;frog;remarks\na.wav;x;X;wind\nb.wav;;;\nc.wav;;x;\n",
        'file,species,notes\na.wav,"owl, frog",wind\nb.wav,none,\nc.wav,frog,\n',
        "file,labels\na.wav,\"['owl', 'frog']\"\nb.wav,[]\nc.wav,frog\n",
    ],
)
def test_a_row_per_recording_reads_as_flags_or_as_names(read, text):
    table = read(text)
    assert not table.timed
    assert [row.file for row in table.rows if row.kind is RowKind.CHECKED] == ["a.wav", "b.wav", "c.wav"]
    found = [(row.file, row.event.label) for row in table.rows if row.event]
    assert found == [("a.wav", "owl"), ("a.wav", "frog"), ("c.wav", "frog")]


def test_a_blank_or_a_doubt_among_zeros_and_ones_is_not_absence(read):
    table = read("file,owl\na.wav,1\nb.wav,0\nc.wav,\nd.wav,?\n")
    assert [row.file for row in table.rows if row.kind is RowKind.UNREADABLE] == ["c.wav", "d.wav"]
    assert [problem.row for problem in table.problems] == [4, 5]


def test_a_models_list_is_not_read_as_labels(read):
    with pytest.raises(TableError, match="model's scores"):
        read("file,species,confidence\na.wav,owl,0.31\n")


@given(st.floats(0, 99_999), st.sampled_from(".,"))
def test_numbers_read_with_either_decimal_mark(value, mark):
    text = f"{value:.6f}".replace(".", mark)
    assert parse_number(text, decimal_marks([text])) == pytest.approx(value, abs=1e-6)


@given(
    st.sampled_from(["", f"{RAVEN}\n", "file,start,end,label\n", "file;owl\n", "1\t2\towl\n"]),
    st.lists(st.sampled_from([*'\t\t,;\n\n"\\?-.', "1", "2.5", "1e99", "owl", "a.wav"])).map("".join),
)
def test_any_text_is_read_or_refused_clearly(tmp_path_factory, header, body):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_text(header + body)
    with contextlib.suppress(TableError):
        assert all(
            0 <= row.event.start_s < row.event.end_s for row in read_label_table(path).rows if row.event
        )
