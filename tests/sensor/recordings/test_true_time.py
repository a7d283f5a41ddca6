"""Every second of a recording is in a segment or in a named gap, at its true time."""

import os
import socket
import struct
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from rigs.recorders import AUDIOMOTH_BUFFER, add_chunk, chunk, encode, triggered_samples, wamd
from tinamou.audio.segments import RATE_HZ, Gap, Segment
from tinamou.recordings.decoder import RecordingError, read_header
from tinamou.recordings.files import duration_s
from tinamou.recordings.start_time import read_start
from tinamou.recordings.true_time import describe_gaps, merge_gaps, read_timeline, recorded_s


def noise(length_s, rate_hz=8000):
    return np.random.default_rng(0).normal(0, 0.05, round(length_s * rate_hz))


def write(path, length_s, rate_hz=8000, **options):
    soundfile.write(path, noise(length_s, rate_hz), rate_hz, **options)
    return path


def account(path, channel=1):
    """The seconds that were listened to, and the gaps. The time line must have no hole and no overlap."""
    items = list(read_timeline(path, channel))
    assert items[0].start_s == 0
    assert all(abs(one.end_s - following.start_s) < 0.001 for one, following in pairwise(items))
    gaps = merge_gaps(item for item in items if isinstance(item, Gap))
    listened_s = sum(item.length_s for item in items if isinstance(item, Segment))
    return listened_s, [(round(gap.start_s, 1), round(gap.end_s, 1), gap.reason) for gap in gaps]


def state_size(path, size):
    content = path.read_bytes()
    path.write_bytes(
        b"RIFF"
        + struct.pack("<I", min(size + 36, 2**32 - 1))
        + content[8:40]
        + struct.pack("<I", size)
        + content[44:]
    )


@pytest.mark.parametrize("stated_bytes", [0, 48_000, 0x7FFF_F000, 0xFFFF_FFFF])
def test_a_wav_is_read_whole_when_its_header_is_too_short_or_states_nothing(tmp_path, stated_bytes):
    state_size(path := write(tmp_path / "a.wav", 18), stated_bytes)
    assert (account(path), recorded_s(path)) == ((18, []), 18)


def test_a_wav_past_4_gib_has_its_whole_length(tmp_path):
    path = write(tmp_path / "a.wav", 5)
    state_size(path, 48_000)
    os.truncate(path, 44 + 2**32 + 48_000)  # sparse
    assert duration_s(path) == (2**32 + 48_000) / 16_000


@pytest.mark.parametrize(
    "tail",
    [chunk(b"iXML", b"x" * 5001), chunk(b"Abcd", b"x" * 5001) * 2, b"TAG" + b"x" * 125, b"ID3" + b"x" * 9000],
    ids=["known", "unknown", "id3v1", "id3v2"],
)
def test_metadata_after_the_sound_is_not_scored(tmp_path, tail):
    path = write(tmp_path / "a.wav", 3)
    path.write_bytes(path.read_bytes() + tail)
    assert account(path) == (3, [])


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.wav", {}), ("a.wav", {"format": "RF64", "subtype": "PCM_24"}), ("a.aiff", {}), ("a.mp3", {})],
)
def test_a_file_cut_short_is_scored_and_named_as_cut(tmp_path, name, options):
    path = write(tmp_path / name, 20, **options)
    assert account(path) == (20, [])
    os.truncate(path, path.stat().st_size * 3 // 5)
    listened_s, [(from_s, to_s, reason)] = account(path)
    assert (listened_s, from_s, to_s, reason) == pytest.approx((12, 12, 20, "cut"), abs=0.3)


def test_a_flac_whose_last_frame_is_cut_keeps_all_before_it(tmp_path):
    path = write(tmp_path / "a.flac", 22)
    os.truncate(path, path.stat().st_size - 1000)
    assert account(path) == (21.504, [(21.5, 22, "damaged")])


@pytest.mark.parametrize(("suffix", "damaged_bytes"), [(".flac", 1), (".flac", 30_000), (".ogg", 9000)])
def test_sound_after_damage_keeps_its_time(tmp_path, suffix, damaged_bytes):
    path = write(tmp_path / f"a{suffix}", 20)
    content, at = bytearray(path.read_bytes()), path.stat().st_size // 2
    content[at : at + damaged_bytes] = bytes(byte ^ 1 for byte in content[at : at + damaged_bytes])
    path.write_bytes(content)
    _, [(from_s, to_s, reason)] = account(path)
    assert (7 < from_s < to_s < 16, reason) == (True, "damaged")
    assert list(read_timeline(path))[-1].end_s == pytest.approx(20, abs=0.1)


def test_samples_that_are_not_numbers_cost_only_their_second(tmp_path):
    samples = noise(5)
    samples[20_000] = np.nan
    soundfile.write(path := tmp_path / "a.wav", samples, 8000, "FLOAT")
    assert account(path) == (4, [(2, 3, "damaged")])


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.m4a", "aac"),
        ("a.m4a", "alac"),
        ("a.aac", "aac"),
        ("a.webm", "libopus"),
        ("a.caf", "pcm_s24be"),
        ("a.wv", "wavpack"),
        ("a.wav", "adpcm_ima_wav"),
    ],
)
def test_what_phones_and_editors_write_is_scored(tmp_path, name, codec):
    path = encode(tmp_path / name, noise(12, 16_000), 16_000, codec)
    assert account(path) == (pytest.approx(12, abs=0.15), [])
    assert recorded_s(path) == pytest.approx(12, abs=0.15)


@pytest.mark.parametrize("loud_first", [True, False])
@pytest.mark.parametrize("skipped_bytes", [0, 100])
def test_an_mp3_with_no_index_or_starting_within_a_frame_is_read_in_silence(
    tmp_path, capfd, loud_first, skipped_bytes
):
    halves = [noise(15, 16_000), 0.1 * np.sin(np.arange(15 * 16_000) / 9)]
    soundfile.write(path := tmp_path / "a.mp3", np.concatenate(halves[:: 1 if loud_first else -1]), 16_000)
    content = path.read_bytes()
    path.write_bytes(
        content[content.index(content[:2], 100) + skipped_bytes :]
    )  # the index is the first frame
    assert account(path) == (pytest.approx(30, abs=0.15), [])
    assert recorded_s(path) == pytest.approx(30, abs=0.15)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("offset", [0, 0.25])
@pytest.mark.parametrize(("name", "channels"), [("a.wav", 2), ("a.flac", 8), ("a.wav", 12)])
def test_a_silent_channel_is_not_listened_to_and_the_one_with_sound_is_named(
    tmp_path, name, channels, offset
):
    samples = np.full((15 * 8000, channels), offset, float)
    samples[:, -1] = noise(15)
    soundfile.write(path := tmp_path / name, samples, 8000)
    assert (account(path), account(path, channels)) == ((0, [(0, 15, "flat")]), (15, []))
    assert describe_gaps(path, list(read_timeline(path))) == [
        f"{path} was not listened to from 0.0 to 15.0 s: the signal is flat. "
        f"There is sound on channel {channels}."
    ]


def test_many_channels_that_are_decoded_apart_are_read(tmp_path):
    soundfile.write(path := tmp_path / "a.ogg", np.tile(noise(2), (10, 1)).T, 8000)
    assert account(path, 10) == (2, [])


@settings(max_examples=25)
@given(st.lists(st.booleans(), min_size=3, max_size=45), st.sampled_from(["060000T.WAV", "060000T.flac"]))
def test_a_triggered_audiomoth_recording_has_each_sample_at_its_true_time(tmp_path_factory, triggers, name):
    sound = noise((len(triggers) * AUDIOMOTH_BUFFER - 1000) / RATE_HZ, RATE_HZ)
    soundfile.write(
        path := tmp_path_factory.mktemp("card") / name, triggered_samples(sound, triggers), RATE_HZ
    )
    stored = np.repeat(triggers, AUDIOMOTH_BUFFER)[244:][: len(sound)]
    listened_s, gaps = account(path)
    heard = np.zeros(len(sound))
    for item in read_timeline(path):
        if isinstance(item, Segment):
            heard[round(item.start_s * RATE_HZ) :][: len(item.samples)] = item.samples
    assert np.allclose(heard, sound * stored, atol=1e-4)
    assert listened_s == pytest.approx(stored.sum() / RATE_HZ, abs=0.006)  # zeros at a block's edge
    assert {reason for *_, reason in gaps} <= {"untriggered"}
    assert recorded_s(path) == pytest.approx(len(sound) / RATE_HZ)


def test_a_renamed_triggered_recording_is_known_by_its_comment(tmp_path):
    with soundfile.SoundFile(path := tmp_path / "pond.wav", "w", 8000, 1) as file:
        file.comment = "Recorded at 06:00:00 01/05/2024 (UTC) by AudioMoth 01. Amplitude threshold was 2%."
        file.write(triggered_samples(noise(20), [True] + [False] * 8 + [True]))
    assert account(path)[1] == [(2, 18.4, "untriggered")]


@pytest.mark.parametrize(
    ("name", "body"),
    [(b"guan", b"GUANO|Version: 1.0\nSamplerate: 80000\nTE: 10\n"), (b"wamd", wamd({0x0F: b"\x0a\0"}))],
)
def test_a_time_expanded_recording_is_refused_with_its_cause(tmp_path, name, body):
    with pytest.raises(RecordingError, match=r"a\.wav has a time expansion of 10.* 80000 Hz"):
        account(add_chunk(write(tmp_path / "a.wav", 15), name, body))


def test_a_recording_that_was_brought_back_to_its_true_rate_is_read(tmp_path):
    path = add_chunk(write(tmp_path / "a.wav", 1.5, 80_000), b"guan", b"Samplerate: 80000\nTE: 10\n")
    assert account(path) == (1.5, [])


@pytest.mark.parametrize("name", ["list.m3u8", "list.ffconcat", "list.mp3"])
def test_a_playlist_is_not_followed_to_another_file_or_to_a_server(tmp_path, name):
    write(tmp_path / "other.mp3", 1)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        stream = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
        for text in (
            "ffconcat version 1.0\nfile other.mp3\n",
            stream.format("other.mp3"),
            stream.format(f"http://127.0.0.1:{server.getsockname()[1]}/a.mp3"),
        ):
            (tmp_path / name).write_text(text)
            with pytest.raises(RecordingError, match=name):
                read_header(tmp_path / name)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.fixture(scope="module")
def small_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    paths = [write(folder / name, 1.5) for name in ("060000T.wav", "a.flac", "a.ogg", "a.mp3")]
    add_chunk(paths[0], b"wamd", wamd({0x05: b"2024-05-01 06:30:15-04:00"}))
    add_chunk(paths[0], b"bext", bytes(320) + b"2024-05-0106:30:15" + bytes(8))
    return {path: path.read_bytes() for path in [*paths, encode(folder / "a.m4a", noise(1.5), 8000, "aac")]}


@settings(max_examples=200)
@given(st.integers(0, 4), st.dictionaries(st.integers(-500, 120), st.integers(0, 255), max_size=4))
def test_any_damage_gives_a_whole_time_line_or_an_error_that_names_the_file(small_files, index, changes):
    path, content = list(small_files.items())[index]
    path.write_bytes(
        bytes(changes.get(at, changes.get(at - len(content), byte)) for at, byte in enumerate(content))
    )
    try:
        read_start(path, None)
        outcome = account(path)[0] >= 0
    except RecordingError as fault:
        outcome = path.name in str(fault)
    assert outcome


def test_samples_of_a_kind_that_cannot_be_read_are_refused_by_name(tmp_path):
    with pytest.raises(RecordingError, match=r"a\.wav has no sound track that can be read"):
        account(encode(tmp_path / "a.wav", noise(1), 8000, "pcm_s64le"))


def test_a_live_sensor_does_not_load_the_decoder():
    script = "import sys, tinamou.cli, tinamou.daemon, tinamou.check; sys.exit('av' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("junk", [bytes, np.random.default_rng(0).bytes], ids=["zeros", "noise"])
def test_sound_after_overwritten_bytes_in_an_mp3_keeps_its_time(tmp_path, junk):
    path = write(tmp_path / "a.mp3", 20, 44_100, bitrate_mode="CONSTANT", compression_level=0.5)
    content, at, size = path.read_bytes(), path.stat().st_size // 2, path.stat().st_size // 5
    path.write_bytes(content[:at] + junk(size) + content[at + size :])
    listened_s, gaps = account(path)
    assert (listened_s, gaps[0][0], gaps[-1][1]) == pytest.approx((16, 10, 14), abs=0.2)
    assert recorded_s(path) == pytest.approx(20, abs=0.1)
    assert "later times are estimates" in describe_gaps(path, [Gap(*gap) for gap in gaps])[0]


def test_a_tag_between_joined_mp3s_is_no_damage_and_takes_no_time(tmp_path):
    path = write(tmp_path / "a.mp3", 5, 44_100)
    tag = b"ID3\4\0\0\0\2\0\0" + np.random.default_rng(0).bytes(32_768)
    path.write_bytes(path.read_bytes() + tag + path.read_bytes())
    assert account(path) == (pytest.approx(10, abs=0.2), [])
