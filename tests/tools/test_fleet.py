from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tinamou.errors import TinamouError
from tinamou_tools.fleet import Placement, parse_degrees, read_fleet
from tinamou_tools.tables.dates import day_comes_first, read_date

HEADER = "sensor,site,latitude,longitude,timezone"
LAKE = Placement(0, "lago-07", "Lago Mamirauá", -2.99, -64.9, "America/Manaus")


def fleet_of(folder, text):
    (folder / "fleet.csv").write_text(text, encoding="utf-8")
    return read_fleet(folder / "fleet.csv")


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\nlago-07,Lago Mamirauá,-2.99,-64.90,America/Manaus\n",
        "\ufeffOur fleet;;\r\n\r\nSensor;Site name;Lat;Long;Time zone\r\n"
        "LAGO-07; Lago Mamirauá ;-2,990;-64,9;america/manaus\r\n;;;;\r\n",
        "notes\ttz\tlon\tlat\tsite\tsensor\nfig\tAmerica/Manaus\t64°54'W\tS 2.99\tLago Mamirauá\tlago-07",
    ],
)
def test_a_fleet_reads_the_same_however_it_was_saved(tmp_path, text):
    assert replace(fleet_of(tmp_path, text).current("Lago-07"), row=0) == LAKE


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("a,Fig,91,0,", "row 2: latitude: '91'"),
        ("a,Fig,-2 S,0,", "row 2: latitude"),
        ("a,Fig,2 W,0,", "row 2: latitude"),
        ("a,Fig,1,,", "both latitude and longitude"),
        ("a,Fig,2,99,64,9,UTC", "more cells than the header"),
        ("a,Fig,1,2,Europe/Pariss", "Europe/Paris"),
        ("a b,Fig,,,", "row 2: sensor"),
        (",Fig,,,", "row 2: sensor"),
        ("a,Fig,,,\nA,Oak,,,", "row 3: 'a' is also in row 2"),
        ("", "needs a header"),
    ],
)
def test_a_fault_names_its_row(tmp_path, rows, words):
    with pytest.raises(TinamouError, match=words):
        fleet_of(tmp_path, f"{HEADER}\n{rows}\n")


@pytest.mark.parametrize("title", ["Lattitude", "Longtitude", "GPS latitude (WGS84)", "timzone"])
def test_a_column_that_is_nearly_one_of_ours_is_not_passed_over(tmp_path, title):
    with pytest.raises(TinamouError, match=r"row 1: the column .* is not read\. Name it"):
        fleet_of(tmp_path, f"sensor,{title}\na,1\n")
    assert fleet_of(tmp_path, "sensor,altitude,time,notes\na,1,2,3\n").placements == (Placement(2, "a"),)


def test_a_moved_sensor_is_where_its_row_has_not_ended(tmp_path):
    fleet = fleet_of(tmp_path, "sensor,site,ended\na,Oak,\na,Fig,2025-03-01\nb,Elm,yes\n")
    assert {name: one.site for name, one in fleet.active.items()} == {"a": "Oak"}
    with pytest.raises(TinamouError, match="each row of 'b' has ended"):
        fleet.current("b")
    with pytest.raises(TinamouError, match="unless you meant 'a'"):
        fleet.current("a1")
    with pytest.raises(TinamouError, match="row 3: row 2 has this sensor and site elsewhere"):
        fleet_of(tmp_path, "sensor,site,lat,lon,ended\na,Fig,1,1,yes\na,fig,2,2,\n")


def test_a_row_ends_on_its_date_and_not_before(tmp_path):
    today = datetime.now(UTC).date()
    later = today + timedelta(days=2)
    rows = f"a,Oak,\na,Fig,{later}\nb,Elm,{later}\nc,Ash,{today}\nd,Yew,stolen {later}\n"
    fleet = fleet_of(tmp_path, f"sensor,site,ended\n{rows}")
    assert {name: one.site for name, one in fleet.active.items()} == {"a": "Fig", "b": "Elm"}


@pytest.mark.parametrize(
    "cells",
    [
        ["2027-04-03"],
        ["2027/4/3 00:00:00"],
        ["2027-04-03T10:00:00Z"],
        ["20270403"],
        ["03.04.2027"],
        ["3 April 2027"],
        ["03-Apr-27"],
        ["Apr 3, 2027"],
        ["Stolen on 2027-04-03"],
        ["2027-04-03 (moved)"],
        ["03/04/2027", "14/04/2027"],
        ["4/3/27", "yes", "4/14/27"],
    ],
    ids=str,
)
def test_a_date_reads_the_same_however_it_was_written(tmp_path, cells):
    rows = "".join(f"s{number};{text}\n" for number, text in enumerate(cells))
    assert fleet_of(tmp_path, f"sensor;ended\n{rows}").placements[0].ended_on == date(2027, 4, 3)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("03/04/2027", "could be 2027-04-03 or 2027-03-04"),
        ("March 2027", "is not a whole date"),
        ("2027-02-30", "is not a whole date"),
        ("46480", "is not a whole date"),
        ("not stolen", "could mean either"),
    ],
)
def test_an_unclear_date_is_never_guessed(tmp_path, text, words):
    with pytest.raises(TinamouError, match=f"row 2: ended: '{text}' {words}"):
        fleet_of(tmp_path, f"sensor,ended\na,{text}\n")


@given(st.dates(date(1970, 1, 1), date(2068, 12, 31)), st.sampled_from(["%d/%m/%Y", "%m/%d/%y", "%F"]))
def test_a_column_that_shows_its_order_gives_every_date_back(day, pattern):
    texts = [one.strftime(pattern) for one in (day, date(2027, 3, 14))]
    assert read_date(texts[0], day_comes_first(texts)) == day


def test_an_empty_cell_as_r_writes_it_or_an_unclear_word_does_not_end_a_sensor(tmp_path):
    fleet = fleet_of(tmp_path, f"{HEADER},ended,deployment\nna,NA,NA,NA,NA,NA,NA\nb,,,,,FALSE,\n")
    assert fleet.placements == (Placement(2, "na"), Placement(3, "b"))
    for word in "active", "FAUX", "não":
        with pytest.raises(TinamouError, match=f"row 2: ended: '{word}' could mean either"):
            fleet_of(tmp_path, f"sensor,ended\na,{word}\n")


def test_a_written_fleet_keeps_its_columns_holds_no_formula_and_reads_back(tmp_path):
    fleet = fleet_of(tmp_path, "sensor;site;lat;lon;notes\na;=Fig;-2,5;3;@home\n")
    text = fleet.as_csv({2: {"password": "-secret", "ca_file": "ca.crt"}})
    assert text.splitlines()[1] == "a,'=Fig,\"-2,5\",3,'@home,'-secret,ca.crt"
    again = fleet_of(tmp_path, text)
    assert again.current("a") == replace(fleet.current("a"), password="-secret", ca_file=tmp_path / "ca.crt")
    assert "secret" not in repr(again)


@given(st.integers(-1_800_000, 1_800_000))
def test_degrees_mean_the_same_with_a_sign_or_a_side(steps):
    value = steps / 10_000
    sided = f"{abs(value):.4f}° {'W' if value < 0 else 'E'}".replace(".", ",")
    assert parse_degrees(f"{value:.4f}", "EW", 180) == parse_degrees(sided, "EW", 180) == value
    assert parse_degrees(f"{value:.6e}", "EW", 180) == value
