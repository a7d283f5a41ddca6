"""Each file that may be sound is used or named, and damage neither shifts nor silently drops a label."""

import numpy as np
import pytest
import soundfile

from rigs.recorders import triggered_samples
from rigs.whistles import LOW_HZ, recording, whistle_bundle
from tinamou.model.classifier import Ensemble
from tinamou_tools.evaluation.candidates import find_candidates
from tinamou_tools.evaluation.scoring import score_recordings
from tinamou_tools.labels.dataset import load_dataset, scan_dataset
from tinamou_tools.labels.inspection import inspect_dataset
from tinamou_tools.labels.model import IGNORED


def whistling(path):
    """40 s with a labelled whistle in its first, second and last segment."""
    spans = (2, 4), (11, 19), (32, 34)
    recording(path, 40, *((*span, LOW_HZ) for span in spans))
    path.with_suffix(".txt").write_text("".join(f"{start}\t{end}\tlow\n" for start, end in spans))
    return path


def spans(one):
    return [(event.start_s, event.end_s) for event in one.events if event.label != IGNORED]


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_a_cut_recording_keeps_its_earlier_labels_and_the_loss_is_named(tmp_path, name):
    path = whistling(tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 5 // 8])
    dataset = load_dataset([tmp_path])
    [one], [problem] = dataset.recordings, dataset.problems
    assert (spans(one), one.unchecked) == ([(2, 4), (11, 19)], ())
    assert one.duration_s == pytest.approx(25, abs=1)
    assert problem.path == path
    assert "1 labelled event(s) lie in the lost time" in problem.text


def test_the_sound_before_a_cut_stays_checked_wherever_the_cut_is(tmp_path):
    path = recording(tmp_path / "noise/a.flac", 3)
    data = path.read_bytes()
    for tenths in range(2, 10):
        path.write_bytes(data[: len(data) * tenths // 10])
        [one] = load_dataset([tmp_path]).recordings
        assert (one.events, one.unchecked) == ((), ())


def test_a_call_lost_to_damage_is_no_miss_and_later_labels_stay_in_place(tmp_path):
    path = whistling(tmp_path / "field/a.flac")
    data = bytearray(path.read_bytes())
    first, last = len(data) * 13 // 40, len(data) * 17 // 40
    data[first:last] = bytes(last - first)
    path.write_bytes(data)
    dataset = load_dataset([path.parent])
    assert spans(dataset.recordings[0]) == [(2, 4), (32, 34)]
    assert "damaged" in dataset.problems[0].text
    scored = score_recordings(Ensemble([whistle_bundle(tmp_path / "b")]), dataset.recordings)
    assert [start_s for _, start_s in scored.segments] == [0, 20, 30]
    assert scored.truth[:, 0].tolist() == (scored.scores[:, 0] > 0.5).tolist() == [True, False, True]


def test_true_times_are_not_taken_for_places_in_a_triggered_file(tmp_path):
    triggers = [True] * 10 + [False] * 10 + [True] * 20
    sound = np.random.default_rng(0).normal(0, 0.1, 16_384 * len(triggers) - 1000)
    path = tmp_path / "20240501_060000T.WAV"
    soundfile.write(path, triggered_samples(sound, triggers), 48_000)
    table = tmp_path / "scores.csv"
    table.write_text(f"file,start_s,end_s,label,score,detected,review\n{path.name},7,9,owl,0.9,true,yes\n")
    dataset = scan_dataset([tmp_path])
    assert not dataset.recordings
    assert "triggered" in dataset.problems[0].text
    table.write_text(f"file,start_s,end_s,label\n{path.name},7,9,owl\n")  # as marked in an editor
    assert spans(load_dataset([tmp_path]).recordings[0]) == [(7, 9)]


def test_every_file_that_may_be_sound_is_used_or_named(tmp_path):
    root = recording(tmp_path / "data/a.wav", 1).parent
    (root / "a.txt").write_text("")
    unlabelled = recording(root / "b.wav", 1, seed=1)
    recording(tmp_path / "card/c.wav", 1, seed=2).with_suffix(".txt").write_text("")
    (root / "linked").symlink_to(tmp_path / "card")
    (root / "d.wav.part").write_bytes(b"RIFF")
    (root / "scores.csv.not-listened.csv").write_text("file,from_s,to_s,time,reason\na.wav,0,1,,flat\n")
    dataset = load_dataset([root])
    assert [one.path.name for one in dataset.recordings] == ["a.wav", "c.wav"]
    assert [problem.path.name for problem in dataset.problems] == ["d.wav.part"]
    assert inspect_dataset(dataset).left_out == (str(unlabelled),)
    assert "Left out: b.wav." in dataset.notes


def test_suggest_names_a_channel_with_no_signal(tmp_path, caplog):
    soundfile.write(tmp_path / "a.wav", np.zeros(16_000), 8000)
    find_candidates(Ensemble([whistle_bundle(tmp_path / "b")]), tmp_path / "a.wav", None, 1)
    assert "a.wav was not listened to from 0.0 to 2.0 s" in caplog.text
