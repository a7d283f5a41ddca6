"""Amendments are shown first, keep the originals, hold for windows that arrive later, and can be undone."""

import time

import pytest
from msgspec.structs import replace

from rigs.commands import tools
from rigs.mosquitto import Mosquitto, wait_until
from rigs.station import collecting, effort_s, exported, faults, rows, setup, status, store, window
from tinamou.errors import UsageError
from tinamou.report.messages import encode
from tinamou_tools.fleet import read_fleet
from tinamou_tools.station.amend import AmendOptions, list_amendments, make_amendment, undo_amendment
from tinamou_tools.station.database import schema, totals
from tinamou_tools.station.database.damage_scan import DamageScan
from tinamou_tools.station.export.selection import ExportFilter

MAY_S = 1_714_521_600  # 2024-05-01T00:00:00Z, which is 02:00 in Paris
FLEET = "sensor,site,lat,lon\ns1,Fig,1,1\ns2,Oak,2,2\n"
SETUP = setup(site="Fig", timezone="Europe/Paris")
SECOND_DAY = {"first": "2024-05-02", "last": "2024-05-02"}


def day(number, **fields):
    return window(number, {"owl": number}, boot_s=MAY_S, uptime_s=(number - 1) * 86_400, **fields)


def amended(database, sensor="s1", **options):
    with database.writing() as db:
        lines = make_amendment(db, AmendOptions(sensor, **options), None, apply=True)
    totals.recount_all_stale_hours(database)
    return "\n".join(lines)


def undone(database, number):
    with database.writing() as db:
        undo_amendment(db, number, apply=True)
    totals.recount_all_stale_hours(database)


def owls(database, folder):
    titles = "sensor", "site", "latitude", "start", "detections"
    return exported(database, folder, *titles, fleet=FLEET, wanted=ExportFilter(labels=["owl"]))[0]


def everything(database):
    return [
        rows(database, table) for table in (schema.windows, schema.hours, schema.detections, schema.sensors)
    ]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"withdraw": True}, []),
        ({"shift": "-1h 30min"}, ["s1 Fig 1.0 2024-05-01T22:30:00Z 2"]),
        ({"new_site": "oak"}, ["s1 Oak 2.0 2024-05-02T00:00:00Z 2"]),
        ({"new_sensor": "S9", "new_site": "Elm"}, ["s9 Elm  2024-05-02T00:00:00Z 2"]),
    ],
)
def test_an_amendment_changes_its_period_holds_for_copies_and_is_undone_exactly(
    either, tmp_path, change, expected
):
    store(either, SETUP, *map(day, (1, 2, 3)))
    before = everything(either)
    assert "1 window(s) of setup a at Fig" in amended(either, **SECOND_DAY, **change)
    store(either, SETUP, *map(day, (1, 2, 3)))
    with either.writing() as db:
        DamageScan().step(db, 0)
    untouched = ["s1 Fig 1.0 2024-05-01T00:00:00Z 1", "s1 Fig 1.0 2024-05-03T00:00:00Z 3"]
    assert sorted(owls(either, tmp_path)) == sorted(untouched + expected)
    assert (effort_s(either), rows(either, schema.set_aside)) == (600 + 300 * len(expected), [])
    undone(either, 1)
    assert everything(either) == before


def test_amendments_build_on_each_other_and_cover_windows_that_come_late(database, tmp_path):
    store(database, SETUP, setup("s2", site="Oak"), day(2))
    amended(database, first="2024-05-01", last="2024-05-02", shift="+10d")
    amended(database, first="2024-05-11", new_sensor="s2")
    store(database, day(1))
    assert owls(database, tmp_path) == [
        "s2 Oak 2.0 2024-05-11T00:00:00Z 1",
        "s2 Oak 2.0 2024-05-12T00:00:00Z 2",
    ]
    undone(database, 1)
    assert owls(database, tmp_path) == [
        "s1 Fig 1.0 2024-05-01T00:00:00Z 1",
        "s1 Fig 1.0 2024-05-02T00:00:00Z 2",
    ]


def test_moving_windows_back_from_the_future_leaves_those_that_are_really_heard_then(database):
    ahead_s = int(time.time()) + 365 * 86_400
    store(database, window(1, boot_s=ahead_s))
    amended(database, first=time.strftime("%Y-%m-%d", time.gmtime(ahead_s)), shift="-365d")
    store(database, window(1, stream="k2", boot="b2", boot_s=ahead_s), now_s=ahead_s + 300)
    assert [row.start_s - ahead_s for row in rows(database, schema.windows)] == [-365 * 86_400, 0]


@pytest.mark.parametrize(("corrected_s", "expected_s"), [(-7200, -7200), (3, -7197)])
def test_a_shift_is_not_added_to_the_sensors_own_later_correction(database, corrected_s, expected_s):
    store(database, window(1, boot_s=MAY_S))
    amended(database, first="2024-04-30", shift="-2h")
    store(database, status(MAY_S + 9000, boot_s=MAY_S + corrected_s))
    assert [row.start_s - MAY_S for row in rows(database, schema.windows)] == [expected_s]


@pytest.mark.parametrize(("sensor", "expected"), [("s2", "s2 Oak 2.0"), ("s9", "s9 s9 ")])
def test_windows_given_to_a_sensor_that_has_sent_nothing_leave_the_old_site(
    database, tmp_path, sensor, expected
):
    store(database, SETUP, day(2))
    (tmp_path / "fleet.csv").write_text(FLEET)
    with database.writing() as db:
        make_amendment(
            db,
            AmendOptions("s1", setup="a", new_sensor=sensor),
            read_fleet(tmp_path / "fleet.csv"),
            apply=True,
        )
    assert owls(database, tmp_path) == [f"{expected} 2024-05-02T00:00:00Z 2"]


def test_a_placement_with_no_end_gives_way_when_the_card_names_another_site(database, tmp_path):
    store(database, SETUP, day(1))
    amended(database, first="2024-05-01", new_site="Oak")
    store(database, replace(SETUP, id="b"), day(2, setup="b"), setup(id="c", site="Elm"), day(3, setup="c"))
    assert [line.split()[1] for line in owls(database, tmp_path)] == ["Oak", "Oak", "Elm"]


def test_a_move_onto_other_windows_says_so(database):
    store(database, SETUP, *map(day, (1, 2, 3)))
    assert "other window" not in amended(database, first="2024-05-02", shift="+1d")
    assert "1 other window(s) of s1" in amended(database, first="2024-05-02", shift="-2d")


def test_a_new_replay_of_a_withdrawn_period_counts(database):
    store(database, SETUP, day(2, clock="file"))
    amended(database, **SECOND_DAY, withdraw=True)
    store(database, day(2, clock="file", stream="k2"))
    assert effort_s(database) == 0
    store(database, day(2, clock="file", stream="k3", boot="b2"))
    assert effort_s(database) == 300


def test_a_boot_that_was_never_dated_is_listed_and_can_be_dated(either, tmp_path):
    store(either, SETUP, window(2, {"owl": 4}, clock="unsynced"))
    with either.reading() as db:
        assert list_amendments(db)[1].startswith("Boot b1 of s1 has 1 window(s) with no true time")
    amended(either, boot="b1", boot_start="2024-05-01 08:00")
    assert owls(either, tmp_path) == ["s1 Fig 1.0 2024-05-01T06:05:00Z 4"]


def test_a_clone_that_is_given_a_name_of_its_own_counts_and_is_no_fault(database):
    store(database, replace(SETUP, board="pi1"), replace(SETUP, id="b", board="pi2"), day(1))
    store(database, day(1, stream="k2", boot="b2", setup="b"))
    assert (effort_s(database), faults(database)) == (300, {"s1": ["cloned"]})
    amended(database, setup="b", new_sensor="s2", new_site="Oak")
    assert (effort_s(database), faults(database)) == (600, {"s1": [], "s2": []})


def test_reassigning_some_windows_leaves_the_others_at_the_sensors_only_row(database, tmp_path):
    store(database, setup(), day(1), day(2))
    amended(database, **SECOND_DAY, new_site="Elm")
    lines, _ = exported(database, tmp_path, "site", "latitude", fleet="sensor,lat,lon\ns1,1,1\n")
    assert lines == ["s1 1.0", "s1 1.0", "Elm ", "Elm "]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"withdraw": True}, "Choose the windows"),
        ({**SECOND_DAY, "withdraw": True, "shift": "1h"}, "--withdraw alone"),
        ({**SECOND_DAY, "shift": "2"}, "with a unit"),
        ({**SECOND_DAY, "shift": "-30000d"}, "before 1970"),
        ({**SECOND_DAY, "new_sensor": "a/b"}, "a sensor's name"),
        ({**SECOND_DAY, "sensor": "s11", "withdraw": True}, "Did you mean 's1'"),
        ({"first": "2/5/2024", "withdraw": True}, "such as 2027-04-20"),
        ({"first": "2024-10-27T02:30", "withdraw": True}, "repeat or skip"),
        ({"first": "2024-05-03", "last": "2024-05-01", "withdraw": True}, "Swap them"),
        ({"first": "2025-01-01", "withdraw": True}, "There are no windows"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(database, options, words):
    store(database, SETUP, day(2))
    with pytest.raises(UsageError, match=words):
        amended(database, **options)
    assert rows(database, schema.amendments) == []


def test_the_command_shows_first_and_applies_beside_a_running_collector(database, tmp_path):
    store(database, SETUP, day(2), status(MAY_S + 90_000, boot_s=MAY_S))
    words = "amend", "--sensor", "s1", "--from", "2024-05-02", "--shift", "-2h", "--note", "Wrong clock."
    shown = tools(*words, cwd=tmp_path).stdout
    assert "would start from 2024-05-02T00:00:00+02:00" in shown
    assert rows(database, schema.amendments) == []
    with Mosquitto(tmp_path) as broker, collecting(database, broker.url), broker.subscribe() as sensor:
        assert "Made amendment 1" in tools(*words, "--apply", cwd=tmp_path).stdout
        sensor.publish("tinamou/s1/scores", encode(day(3)))
        wait_until(lambda: effort_s(database) == 600, "the totals")
    assert [row.start_s - row.reported_s for row in rows(database, schema.windows)] == [-7200, -7200]
    assert "Wrong clock." in tools("amend", "--list", cwd=tmp_path).stdout
    assert tools("amend", "--undo", "1", "--apply", "--database", "typo.sqlite", cwd=tmp_path).returncode == 1
    assert not (tmp_path / "typo.sqlite").exists()
