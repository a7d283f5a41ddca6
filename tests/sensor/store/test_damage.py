"""Stores that are cut short or emptied, single bad rows, and failures that are not damage."""

import re
import shutil
import sqlite3
from contextlib import closing

import pytest

from rigs.simulation import FakeClock, PaperBroker, Simulation, deliver
from tinamou.report.results import SPOOL_FOLDER
from tinamou.store import retention
from tinamou.store.schema import STORE_FILE, connect_read_only
from tinamou.store.store import Store


@pytest.fixture(scope="module")
def stopped_sensor(tmp_path_factory):
    """A folder whose store holds 4 delivered windows and then 96 undelivered ones, and those windows."""
    with Simulation(folder := tmp_path_factory.mktemp("sensor"), "window: 1min") as sensor:
        sensor.skip_syncing()
        sensor.hear(6 * 4)
        deliver(sensor)
        sensor.hear(6 * 96)
        return folder, sensor.windows()


@pytest.fixture
def windows(stopped_sensor):
    return stopped_sensor[1]


@pytest.fixture
def path(stopped_sensor, tmp_path):
    shutil.copytree(stopped_sensor[0], tmp_path, dirs_exist_ok=True)
    return tmp_path / "state" / STORE_FILE


def restart(folder):
    return Simulation(folder, "window: 1min", clock=FakeClock("next"))


def flip_a_bit(path, table, where="true"):
    with closing(sqlite3.connect(path)) as db, db:
        db.create_function("flip", 1, lambda body: body[:9] + bytes([body[9] ^ 4]) + body[10:])
        assert db.execute(f"UPDATE {table} SET body = flip(body) WHERE {where}").rowcount


@pytest.mark.parametrize("share", [0.3, 0.75, 0.99])
def test_a_store_that_is_cut_short_gives_up_what_can_be_read_and_counts_the_rest(
    tmp_path, path, windows, share, caplog
):
    with closing(sqlite3.connect(path)) as db:
        bodies = [body for (body,) in db.execute("SELECT body FROM windows WHERE seq > 4")]
    path.write_bytes(left := path.read_bytes()[: int(path.stat().st_size * share)])
    with restart(tmp_path) as sensor:
        sent, status = deliver(sensor), sensor.status()
        assert sensor.store.delivered(windows[0].stream, 1, 4, 10) == windows[:4]
        assert len(sensor.store.entries(sent[0].stream, sent[0].seq)) == 6
    assert sent == windows[4 : 4 + len(sent)]
    assert len(sent) >= sum(body[-20:] in left for body in bodies) - 1 > 0
    outcome = f"{len(sent)} were rescued and {96 - len(sent)} could not be read"
    assert outcome in " ".join(status.problems)
    assert outcome in caplog.text
    assert status.health.given_up.get("damaged_windows", 0) == 96 - len(sent)


@pytest.mark.parametrize(("status_file", "lost"), [(True, "96"), (False, "an unknown number")])
def test_an_emptied_store_is_named_with_what_it_held(tmp_path, path, status_file, lost):
    path.write_bytes(b"")
    if not status_file:
        path.with_name("status.json").unlink()
    with restart(tmp_path) as sensor:
        sensor.hear(6)
        assert len(deliver(sensor)) == 1
        assert f"0 were rescued and {lost} could not be read" in sensor.problems()


def test_a_deleted_store_is_named_in_the_log(tmp_path, path, caplog):
    path.unlink()
    restart(tmp_path).stop()
    assert "about 96 undelivered" in caplog.text


def test_a_rescue_that_a_power_cut_ends_goes_on_at_the_next_start(tmp_path, path, windows, monkeypatch):
    def add_then_cut(store, window, entries):
        if window.seq == 30:
            store.commit()
            shutil.copytree(tmp_path / "state", tmp_path / "cut" / "state")
        return add_window(store, window, entries)

    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    add_window = Store.add_window
    with monkeypatch.context() as patch:
        patch.setattr(Store, "add_window", add_then_cut)
        with restart(tmp_path) as sensor:
            whole = deliver(sensor)
    with restart(tmp_path / "cut") as sensor:
        assert deliver(sensor) == whole
        assert len(whole) > 60


@pytest.mark.parametrize(
    "query", ["SELECT unknown FROM windows", "INSERT INTO outbox VALUES (1)", "SELECT ?", "SELEKT"]
)
def test_a_failing_query_leaves_a_healthy_store_alone(tmp_path, query, monkeypatch):
    with Simulation(tmp_path) as sensor:
        sensor.hear(30)
        with monkeypatch.context() as patch:
            patch.setattr(retention, "given_up", lambda db: db.execute(query))
            with pytest.raises(sqlite3.Error):
                sensor.store.given_up()
        sensor.hear(30)
        assert [window.seq for window in deliver(sensor)] == [1, 2]
        assert not sensor.problems()
    assert not list(sensor.state.glob("damaged-*"))


def test_a_query_that_fails_at_the_start_leaves_the_store_alone(tmp_path, path, windows, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Store, "start", lambda store, **_: store.db.execute("SELECT unknown"))
        with pytest.raises(sqlite3.OperationalError, match="unknown"):
            restart(tmp_path)
    with restart(tmp_path) as sensor:
        assert (sensor.windows(), sensor.problems()) == (windows, "")


def test_bad_windows_are_named_and_cost_no_other(tmp_path, path, windows, caplog):
    bad = [2, *range(10, 60), 100]  # more in a row than the link reads at once, and the newest
    flip_a_bit(path, "windows", f"seq IN {tuple(bad)}")
    good = [window for window in windows if window.seq not in bad]
    with closing(connect_read_only(path)) as db:
        assert [window for _, window in Store(db, "", 0).windows(0, 100)] == good
    caplog.clear()
    (tmp_path / "state" / SPOOL_FOLDER).mkdir()
    with restart(tmp_path) as sensor:
        assert deliver(sensor) == good[3:]
        assert sensor.store.delivered(windows[0].stream, 1, 4, 10) == good[:3]
        sensor.hear(6)
        assert [window.boot for window in deliver(sensor)] == ["next"]
        health = sensor.status().health
        assert (health.backlog, health.given_up) == (0, {"damaged_windows": len(bad)})
        assert f"{len(bad)} damaged row(s)" in sensor.problems()
    assert (
        sorted(map(int, re.findall(rf"read window (\d+) of stream {windows[0].stream}", caplog.text))) == bad
    )
    assert not list(sensor.state.glob("damaged-*"))


@pytest.mark.parametrize(
    ("table", "name"), [("setups", "setup"), ("boots", "the time of boot"), ("facts", "its note")]
)
def test_any_other_bad_row_is_named_and_costs_no_window(tmp_path, path, windows, table, name):
    flip_a_bit(path, table)
    with restart(tmp_path) as sensor:
        sensor.hear(6)
        parcels = PaperBroker(sensor).exchange()
        assert [window for parcel in parcels for window in parcel.windows][:-1] == windows[4:]
        assert sensor.store.undelivered() == 0
        assert f"such as {name}" in sensor.problems()
    if table == "setups":  # the running daemon has the same setup, and mends it
        assert [parcel.setup for parcel in parcels if parcel.setup] == [windows[0].setup]
    assert not list(sensor.state.glob("damaged-*"))


@pytest.mark.parametrize(
    ("minute", "expected"),
    [(1, [(0, 180, 120, {"stopped": 60})]), (2, [(0, 60, 60, {}), (60, 120, 60, {"stopped": 60})])],
)
def test_a_bad_minute_of_the_open_window_counts_as_missed(tmp_path, minute, expected):
    sensor = Simulation(tmp_path)
    sensor.hear(18)
    sensor.kill()
    flip_a_bit(sensor.state / STORE_FILE, "open", f"id = {minute}")
    with restart(tmp_path) as sensor:
        assert [(w.uptime_s, w.length_s, w.listened_s, w.missed_s) for w in deliver(sensor)] == expected
        assert "a minute of the open window" in sensor.problems()


def test_changed_numbers_beside_the_windows_leave_the_status_true(tmp_path, path, windows):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE outbox SET id = 9000 WHERE id = 100")
        db.execute("UPDATE streams SET last = -28")
    with restart(tmp_path) as sensor:
        sensor.hear(6)
        deliver(sensor)
        status = sensor.status()
        assert (status.health.backlog, status.streams[windows[0].stream].last) == (0, 100)
        assert sensor.store.delivered(windows[0].stream, 100, 100, 1) == windows[-1:]
        assert "damaged row" in sensor.problems()


@pytest.mark.parametrize("change", ["PRAGMA user_version = 16777218", "ALTER TABLE windows RENAME id TO ie"])
def test_a_changed_header_or_table_costs_no_window(tmp_path, path, windows, change):
    with closing(sqlite3.connect(path)) as db:
        db.execute(change)
    with restart(tmp_path) as sensor:
        assert deliver(sensor) == windows[4:]
        assert "96 were rescued and 0 could not" in sensor.problems()
