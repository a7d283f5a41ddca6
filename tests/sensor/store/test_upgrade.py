"""The store and the card's results of the first release."""

import json
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest

from rigs.simulation import NEW_YEAR_S, FakeClock, PaperBroker, Simulation, deliver
from tinamou import daemon
from tinamou.report.messages import encode
from tinamou.report.results import read_results
from tinamou.store import schema
from tinamou.store.schema import STORE_FILE
from tinamou.store.store import Store

RELEASE = Path(__file__).parents[2] / "fixtures" / "release-1" / "sensor"
WINDOWS = [json.loads(line) for line in (RELEASE / "windows.jsonl").read_text().splitlines()]
BOARD, DEPLOYMENT = "10000000c0ffee01", "5135aaac"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "state").mkdir()
    return Path(shutil.copy(RELEASE / STORE_FILE, tmp_path / "state"))


def as_released(windows):
    messages = (json.loads(encode(window)) for window in windows)
    return [{key: value for key, value in one.items() if key != "clock_set_s"} for one in messages]


def read(path):
    """The way that the docs give."""
    with closing(schema.connect_read_only(path)) as db:
        store = Store(db, board="", cap_bytes=0)
        windows = [window for _, window in store.windows(after=0, limit=5)]
        return as_released(windows), [store.entries(window.stream, window.seq) for window in windows]


def start(folder, clock=None):
    return Simulation(folder, "site: {name: Marais}", clock=clock or FakeClock("new", NEW_YEAR_S + 864_000))


def come_up(sensor):
    sensor.hear(1)
    sensor.reporter.report_changes()


def contents(path):
    """The version, and all rows."""
    with closing(sqlite3.connect(path)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0], list(db.iterdump())


def test_reading_gives_the_same_before_and_after_the_upgrade_and_changes_nothing(tmp_path, path):
    windows, entries = read(path)
    assert (windows, list(map(len, entries))) == (WINDOWS, [12, 12, 9, 12, 12])
    assert path.read_bytes() == (RELEASE / STORE_FILE).read_bytes()
    with start(tmp_path) as sensor:
        come_up(sensor)
    assert (read(path), contents(path)[0]) == ((windows, entries), 2)


@pytest.mark.parametrize("end", ["stopped while starting", "killed", "crashed"])
def test_a_release_that_does_not_come_up_leaves_the_old_release_its_store(tmp_path, path, end):
    before = contents(path)
    with suppress(ZeroDivisionError), start(tmp_path) as sensor:
        sensor.miss(300, "stopped")
        assert len(deliver(sensor)) == 4
        if end != "stopped while starting":
            come_up(sensor)
        if end == "killed":
            sensor.kill()
        if end == "crashed":
            raise ZeroDivisionError
    assert contents(path) == before
    assert before[0] == 1


def test_the_upgrade_lasts_once_the_release_has_been_up_for_half_a_minute(tmp_path, path):
    sensor = start(tmp_path)
    come_up(sensor)
    sensor.hear(5)
    sensor.kill()
    assert contents(path)[0] == 2
    with start(tmp_path, FakeClock("next")) as sensor:
        assert [window.listened_s for window in sensor.windows()[5:]] == [60, 60]


@pytest.mark.parametrize("board", [BOARD, "another board"])
def test_a_store_of_version_1_opens_whole(tmp_path, path, monkeypatch, board):
    monkeypatch.setattr(daemon, "board_serial", lambda: board)
    with start(tmp_path) as sensor:
        parcels = PaperBroker(sensor).exchange()
        *waiting, leftover = (window for parcel in parcels for window in parcel.windows)
        assert as_released(waiting) == WINDOWS[3:]
        assert (leftover.boot, leftover.uptime_s, leftover.listened_s) == ("aaaa0002", 240, 60)
        assert [parcel.setup for parcel in parcels if parcel.setup] == [leftover.setup]
        assert as_released(sensor.store.delivered(WINDOWS[0]["stream"], 1, 3, 9)) == WINDOWS[:3]
        assert sensor.store.replayed_s("0123456789abcdef") == 95
        assert (sensor.pipeline.worker.setup.deployment == DEPLOYMENT) == (board == BOARD)
        assert not sensor.problems()


def test_an_upgrade_within_a_boot_goes_on_where_the_old_release_stopped(tmp_path, path):
    clock = FakeClock("aaaa0002", NEW_YEAR_S + 86_400)
    clock.at_s = 400
    with start(tmp_path, clock) as sensor:
        assert (sensor.windows()[-1].uptime_s, sensor.windows()[-1].missed_s) == (300, {"stopped": 100})


def test_an_upgrade_that_is_killed_at_any_statement_leaves_a_store_that_opens_whole(
    tmp_path, path, monkeypatch
):
    def copy_the_files(_):
        if upgrading[0].in_transaction:
            remains.append(shutil.copytree(path.parent, tmp_path / str(len(remains)) / "state"))

    def connect(*args, **kwargs):
        upgrading.append(db := real_connect(*args, **kwargs))
        db.execute("PRAGMA cache_size = 0")  # so that changes reach the files before the commit
        db.set_trace_callback(copy_the_files)
        return db

    remains, upgrading, real_connect = [], [], sqlite3.connect
    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", connect)
        schema.connect(path).close()
    assert len(remains) > 8
    for state in remains:
        with start(state.parent) as sensor:
            assert (as_released(sensor.windows()[:5]), sensor.problems()) == (WINDOWS, "")


def test_a_store_of_version_1_that_is_cut_short_is_rescued(tmp_path, path):
    path.write_bytes(path.read_bytes()[:-2048])
    with start(tmp_path) as sensor:
        rescued = as_released(sensor.windows())
        assert "damaged" in sensor.problems()
    assert rescued[:4] == WINDOWS[:4]


def test_a_results_file_of_the_first_release_is_read_whole():
    (results,) = read_results(RELEASE / "card")
    assert as_released(results.windows) == WINDOWS[:3]
    assert [setup.deployment for setup in results.setups] == [DEPLOYMENT]
