from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import groupby
from zoneinfo import ZoneInfo

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tinamou import yamlfile
from tinamou.audio.schedule import ALWAYS, Schedule, ScheduleRule, Timetable
from tinamou.errors import SettingsError
from tinamou.system.clock import ClockReading

LONDON = ZoneInfo("Europe/London"), 51.5, -0.1
TROMSO = ZoneInfo("Europe/Oslo"), 69.65, 18.96
APIA = ZoneInfo("Pacific/Apia"), -13.8, -171.8
SYDNEY = ZoneInfo("Australia/Sydney"), -33.9, 151.2


def timetable(rules, place=LONDON):
    return Timetable(tuple(map(ScheduleRule, rules.split(", "))), *place)


def stretches(rules, day, place=LONDON):
    """The start on the wall clock, and the minutes, of each stretch within a local day."""
    start = datetime.fromisoformat(day).replace(tzinfo=place[0])
    minutes = range(int(start.timestamp()), int((start + timedelta(1)).timestamp()), 60)
    runs = [list(run) for listens, run in groupby(minutes, timetable(rules, place).listens_at) if listens]
    return [(f"{datetime.fromtimestamp(run[0], place[0]):%H:%M}", len(run)) for run in runs]


def test_a_span_crosses_midnight():
    assert stretches("22:00 to 02:00", "2027-01-12") == [("00:00", 120), ("22:00", 120)]
    assert stretches("18:00 to 24:00", "2027-01-12") == stretches("18:00 to 00:00", "2027-01-12")


def test_clock_times_follow_the_wall_clock_through_daylight_saving():
    assert stretches("00:30 to 06:00", "2027-03-28") == [("00:30", 270)]
    assert stretches("00:30 to 06:00", "2027-10-31") == [("00:30", 390)]
    assert stretches("06:00 to 07:00", "2027-07-01") == [("06:00", 60)]


@pytest.mark.parametrize(
    ("place", "day", "sunrise", "minutes"),
    [(LONDON, "2027-06-21", "04:43", 998), (SYDNEY, "2027-12-21", "05:41", 865)],
)
def test_sun_times_are_those_of_an_almanac(place, day, sunrise, minutes):
    [(start, length)] = stretches("sunrise to sunset", day, place)
    assert abs(datetime.strptime(start, "%H:%M") - datetime.strptime(sunrise, "%H:%M")) <= timedelta(
        minutes=2
    )
    assert length == pytest.approx(minutes, abs=3)


def test_a_span_from_sun_to_clock_stays_within_its_day_beside_the_date_line():
    [(start, length)] = stretches("sunrise to 09:00", "2027-06-21", APIA)
    assert start.startswith("06:")
    assert 120 < length < 180


def test_a_span_that_the_season_closes_is_empty_and_not_a_whole_day():
    assert stretches("sunrise to 07:00", "2027-12-21") == []
    assert stretches("19:00 to sunset", "2027-12-21") == []
    assert (
        len(stretches("sunset to 02:00", "2027-12-21"))
        == len(stretches("22:00 to sunrise", "2027-12-21"))
        == 2
    )


def test_polar_days_and_nights():
    assert stretches("sunrise to sunset", "2027-06-21", TROMSO) == [("00:00", 1440)]
    assert stretches("sunset to sunrise", "2027-06-21", TROMSO) == []
    assert stretches("sunrise to sunset", "2027-12-21", TROMSO) == []
    assert stretches("sunset to sunrise", "2027-12-21", TROMSO) == [("00:00", 1440)]
    for day in ("2027-06-21", "2027-12-21"):
        minutes = sum(length for _, length in stretches("sunrise-1h to sunrise+3h", day, TROMSO))
        assert minutes == pytest.approx(240, abs=1)


@given(st.floats(-90, 90), st.floats(-180, 180), st.integers(1_700_000_000, 1_900_000_000))
def test_every_moment_on_earth_is_either_day_or_night(latitude, longitude, utc_s):
    place = None, latitude, longitude
    day, night = timetable("sunrise to sunset", place), timetable("sunset to sunrise", place)
    assert day.listens_at(utc_s) != night.listens_at(utc_s)


def test_a_duty_cycle_applies_within_the_spans():
    assert stretches("06:00 to 06:30, 2min every 10min", "2027-01-12") == [
        ("06:00", 2),
        ("06:10", 2),
        ("06:20", 2),
    ]
    assert len(stretches("1min every 1h", "2027-01-12")) == 24


def test_an_unset_clock_listens_at_any_hour_and_keeps_the_duty_cycle():
    noon_s = datetime(2027, 1, 12, 12, tzinfo=UTC).timestamp()
    night = timetable("22:00 to 02:00, 1min every 5min")
    assert not night.listens(ClockReading("boot", 0, noon_s, synced=True))
    assert night.listens(ClockReading("boot", 0, noon_s, synced=False))
    assert not night.listens(ClockReading("boot", 90, noon_s, synced=False))


def test_waking_times_do_not_give_away_the_exact_place():
    here, there = (timetable("sunrise to sunset", (None, 51.5, longitude)) for longitude in (0.96, 1.04))
    start_s = int(datetime(2027, 3, 21, 5, 30, tzinfo=UTC).timestamp())
    seconds = range(start_s, start_s + 3600, 2)
    assert list(map(here.listens_at, seconds)) == list(map(there.listens_at, seconds))
    assert here.listens_at(seconds[0]) != here.listens_at(seconds[-1])


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("Sunrise \N{EN DASH} 1 hour  TO Sunrise + 1.5h", "sunrise-60min to sunrise+1h30min"),
        ("6.30-20:00", "06:30 to 20:00"),
        ("6:30 AM to 12pm", "06:30 to 12:00"),
        ("60 s every 5 minutes", "1min every 5min"),
    ],
)
def test_rules_as_people_type_them(typed, clean):
    assert ScheduleRule(typed).parsed == ScheduleRule(clean).parsed


@pytest.mark.parametrize(
    ("rules", "place", "remedy"),
    [
        ("sunrise to sunset", (UTC, None, None), "latitude and longitude"),
        ("06:00 to 07:00", (None, 1, 1), "timezone"),
        ("sunrise-1 to sunset", LONDON, "length with a unit"),
        ("6 to 8", LONDON, "time such as"),
        ("06:00 to 25:00", LONDON, "time such as"),
        ("06:00 to 06:00", LONDON, "always"),
        ("5min every 1min", LONDON, "longer period"),
        ("always, 06:00 to 07:00", LONDON, "one or the other"),
        ("1min every 5min, 2min every 5min", LONDON, "two duty cycles"),
        ("sunrise to 02:00", LONDON, "all year"),
    ],
)
def test_a_schedule_that_cannot_be_meant_is_refused_with_the_remedy(rules, place, remedy):
    with pytest.raises(ValueError, match=remedy):
        timetable(rules, place)


@given(st.lists(st.sampled_from([*"0123456789:.-+ hms", " to ", " every ", "sunrise", "sunset", "06:00"])))
def test_any_text_is_a_rule_or_a_refusal(pieces):
    with suppress(ValueError):
        assert timetable("".join(pieces)).listens_at(1_800_000_000) in (True, False)


def test_the_settings_file_takes_one_rule_or_a_list(tmp_path):
    class Settings(msgspec.Struct):
        schedule: Schedule = ALWAYS

    def load(text):
        (tmp_path / "s.yaml").write_text(f"schedule: {text}")
        return yamlfile.load(tmp_path / "s.yaml", Settings).schedule

    assert [rule.parsed for rule in load("Always")] == [None]
    assert list(map(str, load("[sunrise to sunset, 18:00 to 20:00]"))) == [
        "sunrise to sunset",
        "18:00 to 20:00",
    ]
    with pytest.raises(SettingsError, match=r"line 1.*a list such as \["):
        load("sunrise to sunset, 18:00 to 20:00")
