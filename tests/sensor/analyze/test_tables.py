import csv
import os
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import soundfile

from rigs.commands import tinamou
from rigs.whistles import HIGH_HZ, LOW_HZ, STEP_S, recording, sound, whistle_bundle
from tinamou.cli.options import parse_zone
from tinamou.errors import TinamouError, UsageError
from tinamou.model.bundle import Pooling
from tinamou.model.classifier import load_ensemble
from tinamou.recordings.files import read_segments
from tinamou_tools.labels.readers import read_label_table

OUT = Path("out.txt")


def rows(text=None, delimiter=","):
    return list(csv.DictReader((text or OUT.read_text()).splitlines(), delimiter=delimiter))


def columns(table, *names):
    return [tuple(row[name] for name in names) for row in table]


def test_the_table_holds_the_models_own_scores():
    path = recording(Path("a.flac"), 12.5, (1, 2, LOW_HZ), rate_hz=22_050)
    done = tinamou("analyze", path, "--all", "--model", "europe20")
    assert (done.returncode, done.stderr.splitlines()[0]) == (
        0,
        "Model: europe20, with 20 class(es) for Western Europe.",
    )
    assert done.stdout.startswith(
        "file,start_s,end_s,time,label,score,detected,common_name,model,threshold\n"
    )
    ensemble, table = load_ensemble(["europe20"]), rows(done.stdout)
    scores = np.concatenate([ensemble.score(segment.samples) for segment in read_segments(path)])
    assert [float(row["score"]) for row in table] == pytest.approx(scores, abs=1e-4)
    assert columns(table, "start_s", "end_s", "time", "label") == [
        (*span, "", entry.name)
        for span in [("0.000", "10.000"), ("10.000", "12.500")]
        for entry in ensemble.classes
    ]


def test_only_detections_are_listed_unless_all_is_asked(analyze):
    path = recording(Path("a.wav"), 23, (1, 2, LOW_HZ), (21, 22, HIGH_HZ))
    summary = analyze(path, output=OUT)
    detections = rows()
    assert columns(detections, "file", "end_s", "label") == [
        ("a.wav", "10.000", "low"),
        ("a.wav", "23.000", "high"),
    ]
    assert (summary.detections, summary.listened_s) == (2, 23)
    analyze(path, output=OUT, all_scores=True)
    assert len(rows()) == 6
    assert [row for row in rows() if row["detected"] == "true"] == detections


def test_channel_zone_and_several_models_reach_the_table(model, tmp_path):
    channels = np.stack([sound(12, (1, 2, HIGH_HZ)), sound(12, (10.5, 11.2, LOW_HZ))], axis=1)
    soundfile.write("20240331_015955.wav", channels, 48_000)
    other = whistle_bundle(tmp_path / "other", ["again"]).folder
    done = tinamou(
        "analyze", ".", "--channel", 2, "--timezone", "europe/madrid", "--model", model, "--model", other
    )
    # The clocks went forward at 02:00. The offset is the start's, so the instant is still right.
    assert columns(rows(done.stdout), "time", "label") == [
        ("2024-03-31T02:00:05+01:00", "low"),
        ("2024-03-31T02:00:05+01:00", "again"),
    ]


@pytest.mark.parametrize(
    ("name", "zone", "time"),
    [
        ("20240501_063015.wav", None, "2024-05-01T06:30:15"),
        ("20240501_063015.wav", "UTC-3", "2024-05-01T06:30:15-03:00"),
        ("20241027_023000.wav", "Europe/Madrid", "2024-10-27T02:30:00"),
        ("01-05-2024.wav", "UTC", ""),
    ],
)
def test_a_time_has_an_offset_only_when_one_is_known(analyze, name, zone, time):
    analyze(recording(Path(name), 1), output=OUT, all_scores=True, zone=zone and parse_zone(zone))
    assert rows()[0]["time"] == time


def test_a_misspelled_zone_gets_the_nearest():
    assert parse_zone("+05:30").utcoffset(None) == timedelta(hours=5, minutes=30)
    with pytest.raises(UsageError, match="such as America/Manaus"):
        parse_zone("America/Manuas")


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_bad_recording_is_named_and_skipped_and_shows_in_the_exit_status(model, jobs):
    for name in "a.wav", "b.flac", "c.wav":
        recording(Path(name), 15, (1, 2, LOW_HZ))
    os.truncate("b.flac", 20)
    done = tinamou("analyze", ".", "absent.wav", "--model", model, "--jobs", jobs)
    assert done.returncode == 1
    assert columns(rows(done.stdout), "file") == [("a.wav",), ("c.wav",)]
    _, *skips, summary = done.stderr.partition("\n\n")[0].splitlines()
    assert [sum(name in line for line in skips) for name in ("b.flac", "absent.wav", "Skipped")] == [1, 1, 2]
    assert summary.startswith("Scored 2 of 4")


def test_names_cannot_run_as_formulas_and_still_lead_to_the_file(analyze, tmp_path):
    paths = [recording(Path(name), 3, (1, 2, LOW_HZ)) for name in ["=1+1.wav", '@a,"é".wav']]
    analyze(*paths, output=OUT, models=[str(whistle_bundle(tmp_path / "b", ["=2+2"]).folder)])
    assert columns(rows(), "file", "label") == [("./=1+1.wav", "'=2+2"), ('./@a,"é".wav', "'=2+2")]


def test_raven_times_run_on_through_the_files_that_the_table_names(analyze):
    first = recording(Path("a.wav"), 14, (9, 11, LOW_HZ))
    recording(Path("b.wav"), 7)
    last = recording(Path("c.wav"), 6, (2, 3, HIGH_HZ), rate_hz=16_000)
    analyze(Path(), output=OUT, format="raven")
    table = rows(delimiter="\t")
    assert columns(table, "Selection", "Annotation", "High Freq (Hz)", "Begin Path") == [
        ("1", "low", "10000.0", str(first.absolute())),
        ("2", "high", "8000.0", str(last.absolute())),
    ]
    times = np.array(columns(table, "Begin Time (s)", "End Time (s)", "File Offset (s)"), float)
    assert times == pytest.approx(np.array([[9, 11, 9], [16, 17, 2]]), abs=STEP_S)
    assert times[1, 0] - times[1, 2] == pytest.approx(14, abs=0.002)


def test_a_step_over_the_threshold_is_no_region_unless_its_segment_is_a_detection(analyze, tmp_path):
    path = recording(Path("a.wav"), 20, (STEP_S * 4, STEP_S * 5, LOW_HZ), (12, 16, LOW_HZ))
    bundle = whistle_bundle(tmp_path / "long", pooling=Pooling(top_s=4))
    (classifier,) = load_ensemble([bundle.folder]).members
    assert classifier.calibrate(classifier.steps(next(read_segments(path)).samples).logits).max() > 0.5
    analyze(path, output=OUT, format="audacity", models=[str(bundle.folder)])
    (label,) = [line.split("\t") for line in OUT.read_text().splitlines()]
    assert (float(label[0]), float(label[1]), label[2]) == pytest.approx((12, 16, "low"), abs=STEP_S)


def test_all_gives_whole_segments_in_raven_too(analyze):
    analyze(recording(Path("a.wav"), 12), output=OUT, format="raven", all_scores=True)
    assert columns(rows(delimiter="\t"), "End Time (s)", "Annotation") == [
        (end, label) for end in ("10.000", "12.000") for label in ("low", "high")
    ]


def test_audacity_gets_a_track_for_each_recording(analyze):
    recording(Path("cards/1/a.wav"), 5, (1, 2, LOW_HZ))
    recording(Path("cards/2/a.wav"), 5)
    with pytest.raises(UsageError, match="Name a folder with --output"):
        analyze(Path("cards"), format="audacity")
    analyze(Path("cards"), format="audacity", output=Path("labels"))
    tracks = {
        str(path): path.read_text().split("\t")[2:3] for path in Path("labels").rglob("*") if path.is_file()
    }
    assert tracks == {"labels/1/a.wav.txt": ["low"], "labels/2/a.wav.txt": ["nocall"]}
    assert read_label_table(Path("labels/1/a.wav.txt")).guesses, (
        "a model's output would be trained on as truth"
    )


@pytest.mark.parametrize("output", ["a.wav", "new.WAV", "link.csv", "mine.txt", "."])
def test_output_never_destroys_a_recording_or_a_persons_table(analyze, output):
    path = recording(Path("a.wav"), 1)
    Path("link.csv").symlink_to(path)
    Path("mine.txt").write_text("0.1\t0.4\tParus major\n")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    with pytest.raises(UsageError, match="--output"):
        analyze(path, output=Path(output))
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_our_own_table_is_replaced_until_someone_corrects_it(analyze):
    path = recording(Path("a.wav"), 3, (1, 2, LOW_HZ))
    analyze(path, output=OUT)
    analyze(path, output=OUT, format="raven")
    OUT.write_text(corrected := OUT.read_text().replace("\tlow", "\twren"))
    with pytest.raises(UsageError, match="changed"):
        analyze(path, output=OUT, format="raven")
    assert OUT.read_text() == corrected


def test_a_run_that_scores_nothing_leaves_the_older_table(analyze):
    analyze(recording(Path("a.wav"), 3, (1, 2, LOW_HZ)), output=OUT)
    with pytest.raises(TinamouError, match="No recording could be scored"):
        analyze(Path("typo.wav"), output=OUT)
    assert len(rows()) == 1
    assert sorted(path.name for path in Path().iterdir()) == ["a.wav", OUT.name]


def test_a_pipe_is_written_to_and_not_replaced(analyze):
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        analyze(recording(Path("a.wav"), 3, (1, 2, LOW_HZ)), output=Path("pipe"))
        assert len(rows(pipe.read())) == 1
    assert Path("pipe").is_fifo()
