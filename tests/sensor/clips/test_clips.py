from collections import Counter

import numpy as np
import pytest
import soundfile
from msgspec.structs import replace

from rigs.simulation import Simulation
from tinamou.audio.segments import SEGMENT_SAMPLES, Segment
from tinamou.clips.saver import ClipSaver, ClipSettings
from tinamou.model.bundle import ModelClass, load_bundle
from tinamou.recordings.files import find_recordings, read_segments
from tinamou.report.windows import TimeOrigin

CLOCK = TimeOrigin("8d1c07aa", 1_799_744_700, "synced")
NOISE = np.random.default_rng(0).normal(0, 0.01, SEGMENT_SAMPLES).astype(np.float32)


@pytest.fixture(scope="module")
def bundle():
    return load_bundle("europe20")


@pytest.fixture
def shelves(tmp_path, bundle):
    """Makes a `ClipSaver`, and a function that offers it a segment in which only the first class scores."""

    def shelves(hears_speech=lambda _: False, folder="clips", **settings):
        count = len(bundle.manifest.classes)
        settings = ClipSettings(**{"enabled": True} | settings)
        clips = ClipSaver(
            settings, tmp_path / folder, [bundle.manifest], [0.5] * count, lambda: 0, hears_speech
        )

        def offer(start_s, score=0.99, samples=NOISE[:480], clock=CLOCK):
            return clips.save_if_wanted(
                Segment(start_s, samples), np.float32([score] + [0] * (count - 1)), clock
            )

        return clips, offer

    return shelves


def scores_on(shelf, folder):
    return sorted(path.name.split("_")[1] for path in folder.rglob(f"{shelf}/*.flac"))


def test_nothing_is_written_by_default(tmp_path, bundle):
    clips = ClipSaver(ClipSettings(), tmp_path / "clips", [bundle.manifest], [0.5] * 20, lambda: 0)
    assert not clips.save_if_wanted(
        Segment(0, NOISE), np.ones(len(bundle.manifest.classes), np.float32), CLOCK
    )
    assert not any(tmp_path.iterdir())


def test_the_best_detections_are_kept_across_restarts(tmp_path, shelves):
    for index, score in enumerate([0.6, 0.95, 0.3, 1.0, 0.7, 0.8, 0.55]):
        shelves(best=3, per_bin=0)[1](10 * index, score)
    assert scores_on("best", tmp_path) == ["0.80", "0.95", "1.00"]


def test_a_clip_is_the_sound_and_is_named_for_its_time(tmp_path, shelves):
    _, offer = shelves(per_bin=0)
    offer(20, 0.9, NOISE)
    offer(30, 0.8, clock=TimeOrigin("8d1c07aa", CLOCK.utc_s, "unsynced"))
    unsynced, synced = sorted(tmp_path.rglob("*.flac"))
    assert synced.name.endswith("_0.90_20270112T090520Z_8d1c07aa.flac")
    assert "Z-unsynced" in unsynced.name
    assert np.abs(soundfile.read(synced)[0] - NOISE).max() < 1e-4


def test_each_bin_keeps_a_sample_that_favours_neither_early_nor_high(tmp_path, shelves):
    _, offer = shelves(best=0, per_bin=40)
    for index in range(200):
        offer(10 * index, 0.5 + index / 1100)
    offer(5000, 0.25)
    late = Counter(float(score) > 0.59 for score in scores_on("from-0.50", tmp_path))
    assert late.total() == 40
    assert min(late[True], late[False]) >= 12
    assert scores_on("from-0.20", tmp_path) == ["0.25"]


def test_the_quota_holds_and_a_better_clip_still_replaces_a_worse(tmp_path, shelves):
    clips, offer = shelves(quota_mb=1, best=2, per_bin=0)
    assert offer(0, 0.6, NOISE)
    assert not offer(10, 0.7, NOISE)
    assert "quota" in clips.problem
    assert shelves(quota_mb=1, best=1, per_bin=0)[1](20, 0.8, NOISE)
    assert scores_on("best", tmp_path) == ["0.80"]


def test_a_clip_on_many_shelves_takes_its_room_once(tmp_path, shelves):
    assert shelves(quota_mb=1)[1](0, 0.6, NOISE)
    paths = list(tmp_path.rglob("*.flac"))
    assert len(paths) > 1
    assert len({path.stat().st_ino for path in paths}) == 1


@pytest.mark.parametrize(("store_mb", "kept"), [(5, True), (1000, False)])
def test_a_store_that_is_not_yet_full_has_room_before_clips(tmp_path, monkeypatch, store_mb, kept):
    monkeypatch.setattr("tinamou.clips.saver.disk_free_mb", lambda _: 900)
    with Simulation(tmp_path, f"store_mb: {store_mb}\nclips: {{enabled: yes}}") as sensor:
        sensor.hear(1)
        assert ("for scores" not in sensor.problems(), any(tmp_path.rglob("*.flac"))) == (kept, kept)


def test_stray_files_survive_break_nothing_and_count_towards_the_quota(tmp_path, shelves):
    clips, offer = shelves(quota_mb=1, best=1, per_bin=0)
    offer(0, 0.6)
    [best] = tmp_path.rglob("best")
    strays = [best / name for name in ("notes.txt", "000000001_keep me.flac", ".DS_Store")]
    for stray in strays:
        stray.write_text("mine")
    (best / "folder").mkdir()
    (best / "dangling").symlink_to("nowhere")
    assert offer(10, 0.7)
    strays[0].write_bytes(bytes(1_000_000))
    assert not offer(20, 0.8)
    assert "quota" in clips.problem
    assert all(stray.exists() for stray in strays)


def test_a_failing_speech_detector_withholds_the_clip(tmp_path, shelves):
    clips, offer = shelves(hears_speech=lambda _: 1 / 0)
    assert not offer(0)
    assert "No clips are kept" in clips.problem
    assert not any(tmp_path.iterdir())


def test_an_unwritable_folder_is_a_problem_and_not_a_crash(tmp_path, shelves):
    (tmp_path / "file").touch()
    clips, offer = shelves(folder="file/clips")
    assert not offer(0)
    assert "cannot be written" in clips.problem


def test_speech_in_quiet_field_audio_is_never_written_and_displaces_nothing(tmp_path, shelves, data):
    _, offer = shelves(hears_speech=None, best=1, per_bin=0)
    voices = [next(read_segments(path)).samples for path in find_recordings([data / "interference/speech"])]
    paths = find_recordings([data / "nips4b/train"])[::20]
    fields = [np.resize(next(read_segments(path)).samples, SEGMENT_SAMPLES) for path in paths]
    kept = [offer(10 * index, 0.5 + index / 100, field) for index, field in enumerate(fields)]
    before = list(tmp_path.rglob("*"))
    for field, voice in zip(fields, voices, strict=True):
        field[: len(voice)] += voice * field.std() / voice.std()
        assert not offer(1000, 0.99, field)
    assert sum(kept) >= 0.9 * len(kept)
    assert list(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("failing", ["os.fsync", "pathlib.Path.hardlink_to"])
def test_the_old_clip_stays_when_the_write_of_a_better_one_fails(tmp_path, shelves, monkeypatch, failing):
    def full(*_):
        raise OSError(28, "No space left on device")

    clips, offer = shelves(best=1, per_bin=0)
    assert offer(0, 0.6)
    with monkeypatch.context() as patch:
        patch.setattr(failing, full)
        assert not offer(10, 0.9)
    assert "No space left" in clips.problem
    assert [path.name.split("_")[1] for path in tmp_path.rglob("*") if path.is_file()] == ["0.60"]
    assert offer(20, 0.9)
    assert scores_on("best", tmp_path) == ["0.90"]


@pytest.fixture
def region(tmp_path, bundle):
    """A `ClipSaver` for 1,200 classes, and a function that offers it a second in which one class scores."""

    def region(**settings):
        classes = tuple(ModelClass(name=f"Bird {number}", output=number) for number in range(1200))
        manifest, settings = replace(bundle.manifest, classes=classes), ClipSettings(enabled=True, **settings)
        clips = ClipSaver(settings, tmp_path, [manifest], [0.5] * 1200, lambda: 0, lambda _: False)

        def offer(start_s, column, score):
            scores = np.full(1200, 0.01, np.float32)
            scores[column] = score
            return clips.save_if_wanted(Segment(start_s, NOISE[:48_000]), scores, CLOCK)

        return clips, offer

    return region


def stored_bytes(folder):
    return sum({path.stat().st_ino: path.stat().st_size for path in folder.rglob("*.flac")}.values())


def test_with_1200_classes_only_those_that_are_heard_get_shelves(tmp_path, region):
    _, offer = region()
    assert offer(0, 7, 0.8)
    quiet = [offer(10 * index, 0, 0.01) for index in range(1, 200)]
    shelves = Counter(f"{path.parts[-3]}/{path.parts[-2]}" for path in tmp_path.rglob("*.flac"))
    assert shelves == {"Bird_7/best": 1, "Bird_7/from-0.70": 1, "all-classes/random": 3}
    assert sum(quiet) < 25


def test_with_1200_classes_few_segments_with_only_low_scores_are_written(region):
    _, offer = region(best=0)
    assert 10 < sum(offer(10 * column, column, 0.15) for column in range(600)) < 60


def test_with_1200_classes_a_late_species_displaces_the_lesser_clips_of_a_common_one(tmp_path, region):
    clips, offer = region(quota_mb=1)
    for index in range(60):
        offer(10 * index, index % 2, 0.06 + index / 65)
    assert stored_bytes(tmp_path) > 800_000
    stray = next(tmp_path.rglob("best")) / "notes.txt"
    stray.write_text("mine")
    assert all(offer(1000 + 10 * column, column, 0.6) for column in range(100, 108))
    assert stored_bytes(tmp_path) <= 1_000_000
    assert len({path.parts[-3] for path in tmp_path.rglob("best/*.flac")}) == 10
    assert scores_on("best", tmp_path)[-2:] == ["0.95", "0.97"]
    assert (clips.problem, stray.exists()) == (None, True)


def test_with_1200_classes_a_quota_too_small_for_each_species_best_is_a_problem(tmp_path, region):
    clips, offer = region(quota_mb=1, per_bin=0)
    kept = [offer(10 * column, column, 0.9) for column in range(30)]
    assert kept == sorted(kept, reverse=True)
    assert len(list(tmp_path.rglob("*.flac"))) == sum(kept) < 30
    assert "quota" in clips.problem
    next(tmp_path.rglob("*.flac")).unlink()
    assert offer(1000, 99, 0.9)
