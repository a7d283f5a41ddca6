"""A damaged row is named and asked for again, and the rest goes on."""

import pytest
from sqlalchemy import select, text, update

from rigs.browser import fetch, serving
from rigs.simulation import NEW_YEAR_S
from rigs.station import detections_by_hour, effort_s, exported, rows, setup, status, store, stored, window
from tinamou_tools.station.database import gaps, schema, totals
from tinamou_tools.station.database.connection import DatabaseError
from tinamou_tools.station.database.damage_scan import DamageScan

WINDOWS = [window(seq, {"owl": 1}) for seq in (1, 2, 3)]


def flip_a_bit(database, table, *conditions):
    with database.writing() as db:
        body = bytearray(db.scalar(select(table.c.body).where(*conditions)))
        body[len(body) // 2] ^= 4
        db.execute(update(table).where(*conditions).values(body=bytes(body)))


def scan(database):
    scanner = DamageScan()
    with database.writing() as db:
        missing = [key for _ in range(3) for key in scanner.step(db, 0)]
    totals.recount_all_stale_hours(database)
    return missing


def asked(database):
    with database.writing() as db:
        return [request.ranges for _, request in gaps.ResendScheduler().requests(db, 0)]


def reasons(database):
    return " ".join(row.reason for row in rows(database, schema.set_aside) if row.kind == "damaged")


def test_a_flipped_bit_costs_one_window_until_it_is_sent_again(either, tmp_path, caplog):
    store(either, setup(), *WINDOWS)
    flip_a_bit(either, schema.windows, schema.windows.c.seq == 2)
    lines, notes = exported(either, tmp_path, "seq")
    assert lines == list("1133")
    assert "Left out window 2 of stream k1 of s1, which is damaged" in notes
    store(either, window(4, {"owl": 1}))
    assert (detections_by_hour(either), effort_s(either), asked(either)) == ({0: 3}, 900, [((2, 2),)])
    assert "window 2 of stream k1 of s1" in reasons(either)
    assert "window 2 of stream k1 of s1" in caplog.text
    store(either, WINDOWS[1])
    assert (detections_by_hour(either), asked(either)) == ({0: 4}, [])


def test_a_copy_replaces_a_damaged_window_at_once(database):
    store(database, *WINDOWS)
    flip_a_bit(database, schema.windows, schema.windows.c.seq == 3)
    store(database, *WINDOWS)
    assert (stored(database), asked(database)) == (WINDOWS, [])
    assert [row.stored for row in rows(database, schema.streams)] == [3]


def test_the_scan_finds_damage_in_hours_that_nothing_touches(either):
    store(either, *map(window, range(1, 251)))
    flip_a_bit(either, schema.windows, schema.windows.c.seq == 240)
    scan(either)
    assert (asked(either), effort_s(either)) == ([((240, 240),)], 249 * 300)


@pytest.mark.parametrize(
    "change", ["start_s = start_s + 8192", "reported_s = 1e18", "owner = 's3'", "boot = 'b0'"]
)
def test_a_damaged_column_is_mended_from_the_message(database, change):
    store(database, *WINDOWS)
    with database.writing() as db:
        db.execute(text(f"UPDATE windows SET {change} WHERE seq = 2"))
    scan(database)
    assert (stored(database), detections_by_hour(database), asked(database)) == (WINDOWS, {0: 3}, [])
    assert "window 2" in reasons(database)


@pytest.mark.parametrize("table", [schema.setups, schema.class_lists], ids=str)
def test_a_damaged_setup_is_named_and_fetched_again(database, tmp_path, table):
    store(database, setup(site="Fig"), *WINDOWS)
    flip_a_bit(database, table)
    lines, notes = exported(database, tmp_path, "site")
    assert (lines, "Left out setup a of s1, which is damaged" in notes) == (["s1"] * 6, True)
    assert scan(database) == [("s1", "a")]
    store(database, setup(site="Fig"))
    assert exported(database, tmp_path, "site")[0] == ["Fig"] * 6


def test_a_scan_that_the_database_fails_is_not_tried_again_at_once(database):
    scanner = DamageScan()
    with database.writing() as db:
        db.execute(text("ALTER TABLE windows RENAME TO elsewhere"))
    with pytest.raises(DatabaseError), database.writing() as db:
        scanner.step(db, 0)
    with database.writing() as db:
        assert scanner.step(db, 1) == []


def test_pages_name_damaged_rows_and_the_next_status_replaces_a_damaged_one(database):
    store(database, setup(), *WINDOWS, status(NEW_YEAR_S + 900))
    flip_a_bit(database, schema.windows, schema.windows.c.seq == 2)
    flip_a_bit(database, schema.setups)
    with database.writing() as db:
        db.execute(text("UPDATE sensors SET status = CAST(x'7bff' AS TEXT)"))  # not even UTF-8
    with serving(database.file) as url:
        assert [fetch(url + path)[0] for path in ("", "classes", "class?name=owl")] == [200] * 3
        page = fetch(url + "sensor?name=s1")[1]
        assert all(name in page for name in ("setup a of s1", "window 2 of stream k1", "status of s1"))
        store(database, setup(), WINDOWS[1], status(NEW_YEAR_S + 1200))
        assert "Damaged in the database" not in fetch(url + "sensor?name=s1")[1]
