import struct
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from rigs.recorders import add_chunk, wamd
from tinamou.recordings.files import RecordingError
from tinamou.recordings.start_time import StartTime, read_start, start_time, time_in_name

MADRID = ZoneInfo("Europe/Madrid")


def recording(path, comment=None, guano=None):
    with soundfile.SoundFile(path, "w", 8000, 1, "PCM_U8" if path.suffix == ".wav" else None) as file:
        if comment:
            file.comment = comment
        file.write(np.zeros(801))  # an odd size, so that a pad byte follows the sound
    if guano:
        text = f"GUANO|Version: 1.0\nNote: Timestamp: 2001-01-01T00:00:00\n{guano}\nMake: X\n".encode()
        add_chunk(path, b"guan", text)
    return path


def shown(time):
    return time and time.isoformat()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("20240501_063015", "2024-05-01T06:30:15"),
        ("S4A01234_20240501_063015", "2024-05-01T06:30:15"),
        ("24526B065D325963_20240501_063015T", "2024-05-01T06:30:15"),
        ("SM304472_0+1_20240501$063015", "2024-05-01T06:30:15"),
        ("20240501063015", "2024-05-01T06:30:15"),
        ("pond 2024-05-01 06.30.15", "2024-05-01T06:30:15"),
        ("2024_05_01__x_2024_05_01_06_30_15", "2024-05-01T06:30:15"),
        ("2024-05-01-birdnet-06:30:15", "2024-05-01T06:30:15"),
        ("2024-05-01 at 06.30.15 PM", "2024-05-01T18:30:15"),
        ("2024-05-01 12.30.15am", "2024-05-01T00:30:15"),
        ("20240501_063015_Amazon", "2024-05-01T06:30:15"),
        ("20240501_063015Zambia", "2024-05-01T06:30:15"),
        ("20240501_063015-0007", "2024-05-01T06:30:15"),
        ("20240501_063015-01", "2024-05-01T06:30:15"),
        ("20240501T063015.250Z", "2024-05-01T06:30:15.250000+00:00"),
        ("20240501_063015_UTC", "2024-05-01T06:30:15+00:00"),
        ("20240501_063015_UTC-3", "2024-05-01T06:30:15-03:00"),
        ("20240501_063015(UTC+0530)", "2024-05-01T06:30:15+05:30"),
        ("20240501T063015+1000_farm", "2024-05-01T06:30:15+10:00"),
        ("2024-05-01T06:30:15-03:30", "2024-05-01T06:30:15-03:30"),
        ("20240501T063015.5+10", "2024-05-01T06:30:15.500000+10:00"),
        ("2024-05-01T06-30-15,123456-03-30", "2024-05-01T06:30:15.123456-03:30"),
        ("20240501T063015-03", "2024-05-01T06:30:15-03:00"),
        ("20240501T063015-0007", "2024-05-01T06:30:15"),
        ("20240501T063015_-10.00000+140.00000", "2024-05-01T06:30:15"),
        ("20240501T063015_+10.5_-3.25", "2024-05-01T06:30:15"),
        ("20240501T0630Z", "2024-05-01T06:30:00+00:00"),
        ("2024-05-01T06:30+02:00", "2024-05-01T06:30:00+02:00"),
        (
            "S20240501T060000.250000+1000_E20240501T060003.250000+1000_-10.00000+140.00000",
            "2024-05-01T06:00:00.250000+10:00",
        ),
        (
            "S20240501T060000250+1000_E20240501T060003250+1000_-10.0000+140.0000",
            "2024-05-01T06:00:00.250000+10:00",
        ),
        ("SwiftOne_20240501_063015_-0500", "2024-05-01T06:30:15-05:00"),
    ],
)
def test_a_name_with_one_meaning_is_read(name, expected):
    assert shown(time_in_name(name)) == expected


@pytest.mark.parametrize(
    "name",
    [
        "01-02-2024_063015",
        "01022024_063015",
        "240501_063015",
        "20240501",
        "20240501_0007",
        "20241301_063015",
        "20240501_253015",
        "19700101_000005",
        "920240501_063015",
        "20240501_063015_to_20240501_073015",
        "trainfile004",
    ],
)
def test_an_ambiguous_or_impossible_name_is_not_guessed(name):
    assert time_in_name(name) is None


@given(st.datetimes(datetime(1990, 1, 1), datetime(2099, 1, 1)), st.sampled_from(["", "site_07_", "A1-"]))
def test_any_time_comes_back_from_a_name(time, prefix):
    assert time_in_name(f"{prefix}{time:%Y%m%d_%H%M%S}_30_0") == time.replace(microsecond=0)


@given(
    st.datetimes(datetime(1990, 1, 1), datetime(2099, 1, 1)),
    st.sampled_from([-570, -180, 0, 345, 600, 840]),
    st.sampled_from([":", ""]),
)
def test_iso_8601_in_a_name_is_read_whole(time, offset_minutes, colon):
    time = time.replace(tzinfo=timezone(timedelta(minutes=offset_minutes)))
    assert shown(time_in_name(f"site_{time.isoformat().replace(':', colon)}_REC")) == time.isoformat()


@given(st.text("0123456789-_+:.TZ UC", max_size=40))
def test_any_tail_leaves_the_time_or_removes_it(tail):
    time = time_in_name(f"20240501_063015_{tail}")
    assert time is None or time.replace(tzinfo=None) == datetime(2024, 5, 1, 6, 30, 15)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Timestamp: 2023-07-04T21:15:03Z", "2023-07-04T21:15:03+00:00"),
        ("Timestamp:2023-07-04 21:15:03-4:00\r", "2023-07-04T21:15:03-04:00"),
        ("Timestamp: 2023-07-04T21:15:03.5+0530", "2023-07-04T21:15:03.500000+05:30"),
        ("Timestamp: 2023-07-04T21:15:03", "2023-07-04T21:15:03+02:00"),
        ("Timestamp: 04/07/2023 21:15", None),
    ],
)
def test_a_guano_timestamp_is_read(tmp_path, line, expected):
    path = recording(tmp_path / "a.wav", guano=line)
    assert shown(start_time(path, MADRID)) == expected


@pytest.mark.parametrize("suffix", [".wav", ".flac"])
@pytest.mark.parametrize(
    ("zone", "offset"), [("UTC-3", "-03:00"), ("UTC+5:30", "+05:30"), ("UTC-0:30", "-00:30")]
)
def test_the_audiomoth_headers_offset_comes_before_the_zone(tmp_path, suffix, zone, offset):
    path = recording(tmp_path / f"20200403_102500{suffix}", f"Recorded at 10:25:00 03/04/2020 ({zone}) by X")
    assert shown(start_time(path, MADRID)) == f"2020-04-03T10:25:00{offset}"


@pytest.mark.parametrize(
    ("stamp", "expected"),
    [
        (b"2024-05-01 06:30:15-04:00", "2024-05-01T06:30:15-04:00"),
        (b"2024-05-01 06:30:15.125+05:30\0", "2024-05-01T06:30:15.125000+05:30"),
        (b"2024-05-01 06:30:15", "2024-05-01T06:30:15+02:00"),
    ],
)
def test_a_song_meters_wamd_chunk_gives_its_time_and_offset(tmp_path, stamp, expected):
    path = recording(tmp_path / "S4A01234_20240501_063015.wav")
    add_chunk(path, b"wamd", wamd({0x01: b"SM4", 0x10: bytes(999), 0x05: stamp}))
    assert shown(start_time(path, MADRID)) == expected


@pytest.mark.parametrize(
    ("created", "reference_s", "expected"),
    [
        (b"2024-05-0122:00:00", 79_200, "2024-05-01T22:00:00"),
        (b"2024:05:0122-00-00", 0, "2024-05-01T22:00:00"),
        (b"2024-05-0123:59:59", 0.25, "2024-05-02T00:00:00.250000"),
        (b"2024-05-0122:00:00", 79_260, None),  # an editor trimmed a minute off the start
        (bytes(18), 5, None),
    ],
)
def test_a_broadcast_wave_gives_its_start(tmp_path, created, reference_s, expected):
    path = recording(tmp_path / "240501_220000.wav")
    add_chunk(path, b"bext", bytes(320) + created + struct.pack("<Q", round(8000 * reference_s)) + bytes(256))
    assert shown(start_time(path, None)) == expected


def test_a_trimmed_file_with_its_parents_header_gets_no_time_until_a_source_is_chosen(tmp_path):
    path = recording(tmp_path / "20240501_060010.wav", "Recorded at 06:00:00 01/05/2024 (UTC) by AudioMoth")
    assert start_time(path, UTC) is None
    assert all(part in read_start(path, UTC).conflict for part in (path.name, "T06:00:00", "T06:00:10"))
    in_name = datetime(2024, 5, 1, 6, 0, 10)
    assert read_start(path, UTC, "name") == StartTime(in_name, in_name.replace(tzinfo=UTC))
    assert shown(read_start(path, UTC, "header").time) == "2024-05-01T06:00:00+00:00"


def test_a_name_whole_hours_from_its_header_agrees_only_in_a_zone_that_explains_it(tmp_path):
    """It is either in local time, or the third part of a file that was split by the hour."""
    path = recording(tmp_path / "20240501_080000.wav", "Recorded at 06:00:00 01/05/2024 (UTC) by AudioMoth")
    assert shown(start_time(path, MADRID)) == "2024-05-01T06:00:00+00:00"
    assert [start_time(path, zone) for zone in (None, UTC)] == [None, None]


def test_two_headers_that_disagree_and_a_name_with_two_times_are_named(tmp_path):
    comment = "Recorded at 06:00:00 01/05/2024 (UTC) by AudioMoth"
    both = recording(tmp_path / "a.wav", comment, "Timestamp: 2024-05-01T06:00:00+02:00")
    assert "its GUANO block says" in read_start(both, None).conflict
    two = tmp_path / "20240501_060000_to_20240501_070000.wav"
    assert "two start times" in read_start(recording(two), None).conflict
    assert shown(start_time(recording(two, comment), None)) == "2024-05-01T06:00:00+00:00"


def test_seconds_added_to_a_start_stay_right_when_the_clocks_change(tmp_path):
    start = start_time(recording(tmp_path / "20240331_013000.wav"), MADRID)
    assert start + timedelta(hours=2) == datetime(2024, 3, 31, 2, 30, tzinfo=UTC)


@pytest.mark.parametrize("name", ["20241027_023000.wav", "20240331_023000.wav"])
def test_an_hour_that_the_clocks_repeat_or_skip_is_not_guessed(tmp_path, name):
    assert start_time(recording(tmp_path / name), MADRID) is None


def test_a_file_that_is_not_audio_is_named(tmp_path):
    (path := tmp_path / "20240501_063015.wav").write_text("notes")
    with pytest.raises(RecordingError, match=path.name):
        start_time(path, None)


def test_real_recorders(data):
    recorders = data / "formats/recorders"
    assert shown(start_time(recorders / "metadata.wav", MADRID)) == "2020-04-04T10:25:00+00:00"
    assert shown(start_time(recorders / "audiomoth_gps.wav", None)) == "2024-05-28T10:00:00+00:00"
    farm = data / "boobook/calls/dalby_cotton_01_2981_703091_20210209_180330_30_0.flac"
    assert shown(start_time(farm, None)) == "2021-02-09T18:03:30"
    assert shown(start_time(farm, ZoneInfo("Australia/Brisbane"))) == "2021-02-09T18:03:30+10:00"
    assert all(start_time(path, None) for path in (data / "boobook").rglob("*.flac"))
