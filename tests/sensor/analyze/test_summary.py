"""What `analyze` says about its model, its findings, and the sound that it did not listen to."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest
import soundfile
from msgspec.structs import replace

from rigs.commands import tinamou
from rigs.recorders import encode, triggered_samples
from rigs.whistles import HIGH_HZ, LOW_HZ, STEP_S, recording, sound, whistle_bundle
from tinamou.analyze.summary import describe_model

OUT, NOT_LISTENED = Path("out.csv"), Path("out.csv.not-listened.csv")


def cells(path, *names, delimiter=","):
    table = csv.DictReader(path.read_text().splitlines(), delimiter=delimiter)
    return [tuple(row[name] for name in names) for row in table]


def test_no_model_runs_unless_it_is_named():
    done = tinamou("analyze", recording(Path("a.wav"), 1))
    assert (done.returncode, done.stdout, "import-birdnet" in done.stderr) == (2, "", True)


def test_the_model_is_named_and_a_summary_by_species_ends_the_run(tmp_path):
    model = whistle_bundle(tmp_path / "pond", common_name="=Whistler").folder
    recording(Path("a.wav"), 25, (1, 2, HIGH_HZ), (11, 12, HIGH_HZ), (21, 22, LOW_HZ))
    recording(Path("b.wav"), 5, (1, 2, HIGH_HZ))
    done = tinamou("analyze", ".", "--model", model, "--output", OUT, "--jobs", 1)
    lines = done.stderr.splitlines()
    assert lines[:2] == [
        "Model: pond, with 2 class(es).",
        "Scored 2 of 2 recording(s), 0:00:30 of sound: 4 detection(s).",
    ]
    best = {label: f"{float(score):.2f}" for label, score in sorted(cells(OUT, "label", "score"))}
    assert [line.split() for line in lines[-2:]] == [
        ["3", "2", best["high"], "high", "(=Whistler)"],
        ["1", "1", best["low"], "low", "(=Whistler)"],
    ]
    assert set(cells(OUT, "common_name", "model", "threshold")) == {("'=Whistler", "pond", "0.5")}


def test_a_threshold_replaces_each_classs_own(analyze, tmp_path):
    path = recording(Path("a.wav"), 5, (1, 2, LOW_HZ))
    models = [str(whistle_bundle(tmp_path / "unsure", slope=0.05, threshold=0.99).folder)]
    assert analyze(path, output=OUT, models=models).detections == 0
    assert analyze(path, output=OUT, models=models, threshold=0.5, all_scores=True).detections == 1
    assert cells(OUT, "label", "detected", "threshold") == [("low", "true", "0.5"), ("high", "false", "0.5")]
    analyze(path, output=OUT, models=models, threshold=0.5, format="raven")
    assert cells(OUT, "Annotation", delimiter="\t") == [("low",)]


@pytest.mark.parametrize("threshold", ["0", "50", "nan"])
def test_a_threshold_that_is_no_score_is_refused(model, threshold):
    done = tinamou("analyze", ".", "--model", model, "--threshold", threshold)
    assert (done.returncode, "--threshold must be" in done.stderr) == (2, True)


def test_no_birds_and_not_listening_do_not_look_alike(analyze, capsys):
    soundfile.write("deaf.flac", np.stack([np.zeros(10 * 48_000), sound(10)], axis=1), 48_000)
    summary = analyze(Path("deaf.flac"), output=OUT, all_scores=True)
    assert (cells(OUT, "file"), cells(NOT_LISTENED, "to_s", "reason")) == ([], [("10.000", "flat")])
    assert "the signal is flat. There is sound on channel 2." in capsys.readouterr().err
    assert "detection" not in "".join(summary.lines(all_scores=False))

    summary = analyze(Path("deaf.flac"), output=OUT, all_scores=True, channel=2)
    assert (cells(OUT, "detected"), NOT_LISTENED.exists()) == ([("false",)] * 2, False)
    assert "0 detection(s)" in summary.lines(all_scores=False)[0]


def test_every_file_of_a_folder_and_every_second_is_scored_or_named(model):
    encode(Path("phone.m4a"), sound(5, (1, 2, LOW_HZ)), 48_000, "aac")
    for name in "cut.wav", "damaged.flac":
        path = recording(Path(name), 20, (1, 2, LOW_HZ))
        os.truncate(path, path.stat().st_size * 3 // 4)
    Path("packed.w4v").write_bytes(b"in a format of its own")
    Path("take.bak").touch()
    done = tinamou("analyze", ".", "--model", model, "--output", OUT, "--jobs", 2)
    assert cells(OUT, "file") == [("cut.wav",), ("damaged.flac",), ("phone.m4a",)]
    assert cells(NOT_LISTENED, "file", "to_s", "reason") == [
        ("cut.wav", "20.000", "cut"),
        ("damaged.flac", "20.000", "damaged"),
        ("packed.w4v", "", "unreadable"),
    ]
    for named in "cut.wav was not", "damaged.flac was not", "packed.w4v cannot be", "take.bak is passed over":
        assert named in done.stderr
    assert "Not listened to: 0:00:10 in 2 recording(s)." in done.stderr
    assert done.returncode == 1


@pytest.mark.parametrize(("name", "status"), [("a.wav", 0), ("a.flac", 1)])
def test_the_exit_status_shows_sound_that_cannot_be_decoded(model, name, status):
    path = recording(Path(name), 3)
    os.truncate(path, path.stat().st_size - 1000)
    assert tinamou("analyze", path, "--model", model).returncode == status


def test_a_triggered_recording_has_true_times_and_its_regions_lie_where_an_editor_shows_them(analyze):
    triggers = [index < 3 or 90 <= index < 99 for index in range(118)]
    samples = triggered_samples(sound(40, (31.5, 32.5, LOW_HZ)), triggers)
    soundfile.write(path := Path("20240501_060000T.WAV"), samples, 48_000)
    assert analyze(path, output=OUT).listened_s == pytest.approx(4.09, abs=0.01)
    assert cells(OUT, "start_s", "end_s", "time") == [("30.715", "33.787", "2024-05-01T06:00:30.715")]
    assert cells(NOT_LISTENED, "from_s", "to_s") == [("1.019", "30.715"), ("33.787", "40.000")]
    analyze(path, output=OUT, format="raven")
    loud_s = np.flatnonzero(np.abs(samples) > 3000)[[0, -1]] / 48_000
    (region,) = cells(OUT, "Begin Time (s)", "End Time (s)", delimiter="\t")
    assert np.array(region, float) == pytest.approx(loud_s, abs=STEP_S)


def test_two_start_times_are_named_and_neither_is_given(analyze, model, capsys):
    with soundfile.SoundFile(path := Path("20240501_060010.wav"), "w", 48_000, 1) as file:
        file.comment = "Recorded at 06:00:00 01/05/2024 (UTC) by AudioMoth"
        file.write(sound(3, (1, 2, LOW_HZ)))
    analyze(path, output=OUT)
    assert (cells(OUT, "time"), "two start times" in capsys.readouterr().err) == ([("",)], True)
    tinamou("analyze", path, "--model", model, "--output", OUT, "--time-from", "name", "--timezone", "UTC")
    assert cells(OUT, "time") == [("2024-05-01T06:00:10+00:00",)]


def test_the_makers_are_credited_in_their_own_words(tmp_path):
    manifest = replace(whistle_bundle(tmp_path / "pond").manifest, makers="Pond 2 is by Ann")
    assert describe_model(manifest).endswith(". Credit: Pond 2 is by Ann.")
