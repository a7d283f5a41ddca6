import os
import struct
import tracemalloc

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st

from tinamou.audio.segments import RATE_HZ, SEGMENT_SAMPLES, SegmentCutter
from tinamou.errors import UsageError
from tinamou.recordings.decoder import SoundBlock, read_blocks
from tinamou.recordings.files import RecordingError, duration_s, find_recordings, read_excerpt, read_segments


def tone(length_s, rate_hz, hz=1000):
    return 0.5 * np.sin(2 * np.pi * hz * np.arange(round(length_s * rate_hz)) / rate_hz)


def read(path, channel=1):
    return np.concatenate([segment.samples for segment in read_segments(path, channel)])


@pytest.mark.parametrize(
    ("name", "rate_hz", "subtype", "error"),
    [
        ("a.wav", 48_000, "PCM_16", 1e-4),
        ("a.WAV", 8_000, "PCM_U8", 2e-2),
        ("a.wav", 22_050, "PCM_24", 1e-4),
        ("a.wav", 96_000, "PCM_32", 1e-4),
        ("a.wav", 384_000, "PCM_16", 1e-4),
        ("a.wav", 44_100, "FLOAT", 1e-4),
        ("a.wav", 32_000, "DOUBLE", 1e-4),
        ("a.wav", 8_000, "ULAW", 3e-2),
        ("a.flac", 44_100, "PCM_24", 1e-4),
        ("a.ogg", 16_000, "VORBIS", 5e-2),
        ("a.ogg", 48_000, "OPUS", 5e-2),
        ("a.mp3", 44_100, "MPEG_LAYER_III", 5e-2),
        ("a.mp3", 16_000, "MPEG_LAYER_III", 5e-2),
    ],
)
def test_any_format_rate_and_depth_gives_the_same_sound(tmp_path, name, rate_hz, subtype, error):
    soundfile.write(path := tmp_path / name, tone(10.5, rate_hz), rate_hz, subtype)
    segments = list(read_segments(path))
    assert [(one.start_s, one.length_s) for one in segments] == [(0, 10), (10, 0.5)]
    assert duration_s(path) == 10.5
    inside = slice(4800, -4800)  # a codec and a resampler both ring at the ends
    assert np.abs(read(path) - tone(10.5, RATE_HZ))[inside].max() < error


@pytest.mark.parametrize("suffix", [".flac", ".ogg", ".mp3"])
def test_streaming_leaves_no_clicks_between_blocks(tmp_path, suffix):
    soundfile.write(path := tmp_path / f"a{suffix}", tone(5, 44_100), 44_100)
    whole = soxr.resample(soundfile.read(path, dtype="float32")[0], 44_100, RATE_HZ)
    assert np.abs(read(path) - whole).max() < 1e-5


def test_one_channel_is_taken_and_never_a_mix(tmp_path):
    channels = np.stack([tone(1, RATE_HZ, hz) for hz in (500, 900, 1300, 1700)], axis=1)
    soundfile.write(path := tmp_path / "a.wav", channels, RATE_HZ, "FLOAT")
    assert np.allclose(read(path), channels[:, 0])
    assert np.allclose(read(path, 3), channels[:, 2])
    with pytest.raises(RecordingError, match=r"4 channel.* no channel 5"):
        read(path, 5)


@pytest.mark.parametrize(("frames", "rate_hz"), [(1, 48_000), (1, 8_000), (100, 44_100)])
def test_a_few_samples_are_a_segment(tmp_path, frames, rate_hz):
    soundfile.write(path := tmp_path / "a.wav", np.full(frames, 0.1), rate_hz)
    assert len(read(path)) == round(frames * RATE_HZ / rate_hz)


def test_a_whole_number_of_segments_leaves_no_empty_one(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", tone(20, 22_050), 22_050)
    assert [segment.length_s for segment in read_segments(path)] == [10, 10]


def test_memory_does_not_grow_with_length(tmp_path):
    peaks = []
    for minutes in (1, 10):
        soundfile.write(path := tmp_path / "a.wav", np.zeros(minutes * 60 * 8000, np.int16), 8000)
        tracemalloc.start()
        assert sum(1 for _ in read_segments(path)) == minutes * 6
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


def test_a_wav_cut_short_gives_the_sound_that_it_has(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", tone(4, RATE_HZ), RATE_HZ)
    os.truncate(path, 44 + 2 * RATE_HZ + 1)
    assert np.allclose(read(path), tone(1, RATE_HZ), atol=1e-4)


@pytest.mark.parametrize("riff_size", [0, 8, 36])
def test_a_wav_whose_header_was_never_finished_is_read_whole(tmp_path, riff_size):
    """A recorder that loses power leaves the sizes at zero, with all the sound behind them."""
    soundfile.write(path := tmp_path / "a.wav", tone(2, RATE_HZ), RATE_HZ)
    whole = path.read_bytes()
    path.write_bytes(b"RIFF" + struct.pack("<I", riff_size) + whole[8:40] + bytes(4) + whole[44:])
    assert np.allclose(read(path), tone(2, RATE_HZ), atol=1e-4)
    assert duration_s(path) == 2


@pytest.mark.parametrize("suffix", [".flac", ".ogg", ".mp3"])
def test_a_compressed_file_cut_short_gives_the_true_sound_that_it_has(tmp_path, suffix):
    noise = np.random.default_rng(0).normal(0, 0.05, 4 * RATE_HZ)
    soundfile.write(path := tmp_path / f"a{suffix}", noise, RATE_HZ)
    whole = read(path)
    os.truncate(path, path.stat().st_size // 2)
    part = read(path)
    assert RATE_HZ < len(part) < len(whole)
    inside = len(part) - 1152  # an MP3's last frame is decoded though its end is missing
    assert np.allclose(part[:inside], whole[:inside], atol=1e-5)


def test_labels_keep_their_place_after_a_damaged_stretch_and_it_is_named(tmp_path, caplog):
    noise = np.random.default_rng(0).normal(0, 0.05, 4 * RATE_HZ)
    soundfile.write(path := tmp_path / "a.flac", noise, RATE_HZ)
    whole, content = read(path), bytearray(path.read_bytes())
    content[100_000:130_000] = bytes(30_000)
    path.write_bytes(content)
    assert np.array_equal(read(path)[2 * RATE_HZ :], whole[2 * RATE_HZ :])
    assert "a.flac is damaged or cut at 1." in caplog.text


def test_mp3s_joined_end_to_end_are_read_whole_even_at_two_rates(tmp_path):
    parts = []
    for rate_hz in 48_000, 32_000:
        soundfile.write(path := tmp_path / "a.mp3", tone(3, rate_hz), rate_hz)
        parts.append(path.read_bytes())
    path.write_bytes(b"".join(parts))
    assert len(read(path)) / RATE_HZ == pytest.approx(6, abs=0.2)
    assert duration_s(path) == pytest.approx(len(read(path)) / RATE_HZ, abs=1e-3)


def test_an_excerpt_is_at_the_files_own_rate(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", tone(5, 8000, 333), 8000, "FLOAT")
    samples, rate_hz = read_excerpt(path, 1, 1.5, 2)
    assert (rate_hz, samples) == (8000, pytest.approx(tone(5, 8000, 333)[12_000:28_000], abs=1e-6))
    assert len(read_excerpt(path, 1, 9, 2)[0]) == 0


def test_a_flac_that_states_no_length_is_measured(tmp_path):
    soundfile.write(path := tmp_path / "a.flac", tone(2, RATE_HZ), RATE_HZ)
    whole = path.read_bytes()
    path.write_bytes(whole[:22] + bytes(4) + whole[26:])  # the count of samples
    assert duration_s(path) == 2


@pytest.mark.parametrize("content", [b"", b"notes from the field", b"RIFF\0\0\0\0WAVE", bytes(5000), None])
def test_a_file_that_is_not_audio_is_named_and_leaks_nothing(tmp_path, content):
    path = tmp_path / "bad.wav"
    if content is not None:
        path.write_bytes(content)
    before = os.listdir("/dev/fd")  # noqa: PTH208
    with pytest.raises(RecordingError, match=r"bad\.wav"):
        read(path)
    assert os.listdir("/dev/fd") == before  # noqa: PTH208


@pytest.mark.parametrize(
    ("samples", "cause"), [([], "no sound"), ([0, np.nan], "not numbers"), ([np.inf], "not numbers")]
)
def test_a_file_without_usable_samples_is_refused(tmp_path, samples, cause):
    soundfile.write(path := tmp_path / "a.wav", np.array(samples, float), RATE_HZ, "FLOAT")
    with pytest.raises(RecordingError, match=cause):
        read(path)


def test_float_samples_far_past_full_scale_are_refused(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", np.full(5000, 3e38), 44_100, "FLOAT")
    with pytest.raises(RecordingError, match="not numbers"):
        read(path)


def test_a_damaged_rate_is_refused_at_once(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", np.zeros(100_000), 1)
    with pytest.raises(RecordingError, match="1 Hz"):
        next(read_segments(path))


def test_folders_are_searched_in_name_order_whatever_the_case(tmp_path):
    names = ["a/2.WAV", "a/10.Flac", "b.mp3", "c.wav/1.ogg"]
    for name in [*names, "a/._2.WAV", "a/notes.txt", ".Trashes/501/old.wav"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = find_recordings([tmp_path, tmp_path / "b.mp3", tmp_path / "a/../a"])
    assert found == sorted(tmp_path / name for name in names)


def test_a_file_that_may_be_sound_is_listed_or_named(tmp_path, caplog):
    listed, named = ["a.m4a", "b.AIFF", "c.opus", "d.w4v"], ["FILE0001.CHK", "e.wav.part", "take 3"]
    for name in [*listed, *named, "CONFIG.TXT", "site.jpg"]:
        (tmp_path / name).touch()
    assert [path.name for path in find_recordings([tmp_path])] == listed
    assert [record.args[0].name for record in caplog.records] == named


def test_a_linked_folder_is_searched_and_a_loop_of_links_ends(tmp_path):
    (card := tmp_path / "card").mkdir()
    (site := tmp_path / "site").mkdir()
    (card / "a.wav").touch()
    (site / "card").symlink_to(card)
    (card / "back").symlink_to(site)
    assert find_recordings([site]) == [site / "card/a.wav"]


def test_a_folder_without_recordings_is_an_error(tmp_path):
    with pytest.raises(UsageError, match="holds no WAV"):
        find_recordings([tmp_path])


@given(st.lists(st.integers(0, 2 * SEGMENT_SAMPLES + 1), max_size=4))
def test_blocks_of_any_size_are_cut_without_loss(sizes):
    samples, cutter = np.arange(sum(sizes), dtype=np.float32), SegmentCutter()
    whole = [one for block in np.split(samples, np.cumsum(sizes, dtype=int)) for one in cutter.add(block)]
    assert all(len(one) == SEGMENT_SAMPLES for one in whole)
    assert np.array_equal(np.concatenate([*whole, cutter.flush()]), samples)


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.aiff", "a.ogg"])
@pytest.mark.parametrize("start_s", [0.5, 17.25, 28, 40])
def test_an_excerpt_from_anywhere_has_the_samples_of_that_place(tmp_path, name, start_s):
    soundfile.write(path := tmp_path / name, np.random.default_rng(0).normal(0, 0.1, 240_000), 8000)
    expected = soundfile.read(path)[0][round(start_s * 8000) :][:40_000]
    np.testing.assert_allclose(read_excerpt(path, 1, start_s, 5)[0], expected, atol=1e-4)


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_a_late_start_does_not_decode_all_that_lies_before_it(tmp_path, name):
    soundfile.write(path := tmp_path / name, tone(100, 8000), 8000)
    first = next(item for item in read_blocks(path, from_s=90) if isinstance(item, SoundBlock))
    assert 80 < first.start_s <= 90


def test_sound_after_damage_keeps_its_place_in_an_excerpt(tmp_path):
    samples = tone(5, 8000, hz=333)
    soundfile.write(
        path := tmp_path / "a.wav", np.where(np.arange(40_000) == 20_000, np.nan, samples), 8000, "FLOAT"
    )
    samples[16_000:24_000] = 0
    np.testing.assert_allclose(read_excerpt(path, 1, 1, 3)[0], samples[8000:32_000], atol=1e-6)
