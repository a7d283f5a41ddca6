import os
import random
import sqlite3
import tempfile
from contextlib import closing
from itertools import accumulate
from pathlib import Path

import numpy as np
import pytest

from rigs.simulation import NEW_YEAR_S, FakeClock, PaperBroker, Simulation, seqs
from tinamou.errors import TinamouError
from tinamou.report.messages import HeldRange
from tinamou.store import failover
from tinamou.store.schema import STORE_FILE
from tinamou.store.store import Store


def numbers(windows):
    """Each window's stream, counted from 0 in order of appearance, and its `seq`."""
    streams = list(dict.fromkeys(window.stream for window in windows))
    return [(streams.index(window.stream), window.seq) for window in windows]


def test_every_segments_scores_are_kept(tmp_path):
    scores = np.random.default_rng(0).random((30, 20))
    with Simulation(tmp_path) as sensor:
        sensor.ensemble.scores = iter(scores)
        sensor.hear(30)
    with Simulation(tmp_path) as sensor:
        entries = sensor.store.entries(sensor.windows()[0].stream, 1)
    assert [entry.start_s for entry in entries] == list(range(0, 300, 10))
    assert np.array([entry.scores for entry in entries]) / 10_000 == pytest.approx(scores, abs=1.1e-4)


def test_a_window_rebuilt_after_a_kill_equals_one_closed_by_a_stop(tmp_path):
    windows = []
    for end in (Simulation.kill, Simulation.stop):
        sensor = Simulation(tmp_path / end.__name__)
        sensor.hear(12)
        end(sensor)
        with Simulation(tmp_path / end.__name__) as sensor:
            windows += sensor.windows()
    killed, stopped = windows
    assert (killed.listened_s, killed.end, killed.classes) == (120, stopped.end, stopped.classes)


def test_the_time_from_a_kill_to_the_restart_is_missed_as_stopped(tmp_path):
    sensor = Simulation(tmp_path)
    sensor.hear(8)
    sensor.kill()
    sensor.clock.at_s = 100
    with Simulation(tmp_path, clock=sensor.clock) as sensor:
        sensor.hear(20)
        efforts = [(w.uptime_s, w.listened_s, w.missed_s) for w in sensor.windows()]
        assert efforts == [(0, 60, {}), (60, 0, {"stopped": 40}), (100, 200, {})]
        assert sensor.status().health.restarts == 1


def test_each_start_begins_a_stream_and_old_windows_keep_their_name(tmp_path):
    for run, name in enumerate("aaba"):
        with Simulation(tmp_path, f"sensor: {name}", clock=FakeClock(f"boot{run}")) as sensor:
            sensor.hear(60)
            windows, streams, sent = sensor.windows(), sensor.status().streams, PaperBroker(sensor).send()
    assert numbers(windows) == [(stream, seq) for stream in range(4) for seq in (1, 2)]
    assert [parcel.topic.split("/")[1] for parcel in sent if parcel.windows] == list("aaaabbaa")
    assert streams[windows[0].stream] == HeldRange(first=1, last=2)
    assert streams[windows[4].stream] == HeldRange(first=1, last=2, sensor="b")


def test_the_deployment_changes_with_the_site_and_the_setup_never_gives_its_place(tmp_path):
    setups = []
    for latitude, window in [(1.2345, "5min"), (1.2345, "1min"), (1.3456, "1min"), (1.2345, "1min")]:
        text = f"site: {{latitude: {latitude}, longitude: 7.6543}}\nwindow: {window}"
        with Simulation(tmp_path, text) as sensor:
            setups.append(sensor.pipeline.worker.setup)
    assert [setup.deployment == setups[0].deployment for setup in setups] == [True, True, False, False]
    assert len({setup.id for setup in setups}) == 4
    assert "7.6543" not in repr(setups)


def test_a_late_sync_repairs_the_boots_windows_and_sends_them_again(tmp_path):
    with Simulation(tmp_path, clock=FakeClock("earlier", 600, synced=False)) as sensor:
        sensor.hear(30)
    with Simulation(tmp_path, clock=FakeClock("later", 900, synced=False)) as sensor:
        broker = PaperBroker(sensor)
        sensor.hear(30)
        assert seqs(broker.exchange()) == [1, 1]
        sensor.hear(30)
        assert seqs(broker.send()) == [2]  # on its way as a guess when the sync comes
        sensor.clock.boot_utc_s, sensor.clock.synced = NEW_YEAR_S + 100, True
        sensor.hear(50)
        again = [window for parcel in broker.exchange() for window in parcel.windows]
        assert sensor.windows()[0].clock == "unsynced"
    assert [(window.seq, window.clock) for window in again] == [(seq, "synced") for seq in (1, 2, 3, 4)]
    assert [f"{window.end:%Y %M:%S}" for window in again] == [
        "2027 06:40",
        "2027 11:40",
        "2027 15:00",
        "2027 20:00",
    ]


def test_two_daemons_cannot_share_a_state_folder(tmp_path):
    with Simulation(tmp_path), pytest.raises(TinamouError, match="in use by another"):
        Simulation(tmp_path)


def test_a_store_from_a_newer_release_is_refused_and_left_alone(tmp_path):
    Simulation(tmp_path).stop()
    path = tmp_path / "state" / STORE_FILE
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 3")
    before = path.read_bytes()
    with pytest.raises(TinamouError, match="newer Tinamou"):
        Simulation(tmp_path)
    assert path.read_bytes() == before


def test_a_corrupt_store_is_set_aside_and_reported(tmp_path):
    with Simulation(tmp_path) as sensor:
        sensor.hear(30)
        (old,) = sensor.windows()
    (sensor.state / STORE_FILE).write_bytes(b"rubbish" * 1000)
    with Simulation(tmp_path, clock=FakeClock("next")) as sensor:
        sensor.hear(30)
        (new,) = sensor.windows()
        assert new.seq == 1
        assert new.stream != old.stream
        assert "damaged" in sensor.problems()
    assert [path.read_bytes() for path in sensor.state.glob("damaged-*")] == [b"rubbish" * 1000]


def test_damage_found_while_running_costs_only_the_damaged_window(tmp_path):
    with Simulation(tmp_path) as sensor:
        sensor.hear(30 * 4 + 12)
        sensor.store.current.db.execute("UPDATE windows SET body = x'00' WHERE seq = 2")
        sensor.store.commit()
        broker = PaperBroker(sensor)
        sent = broker.exchange()
        sensor.hear(18)
        sent += broker.exchange()
        windows = [window for parcel in sent for window in parcel.windows]
        assert numbers(windows) == [(0, 1), (0, 3), (0, 4), (0, 5)]
        assert windows[-1].listened_s == 300
        assert "damaged" in sensor.problems()


@pytest.mark.parametrize(
    ("good", "bad"), [(b"TABLE facts", b"TABL\xff facts"), (b"s1", b"s\xff"), (b"odometer_s", b"odometer_t")]
)
def test_a_changed_name_or_text_that_is_not_utf8_is_damage_too(tmp_path, good, bad):
    with Simulation(tmp_path) as sensor:
        sensor.hear(30)
    path = sensor.state / STORE_FILE
    path.write_bytes(path.read_bytes().replace(good, bad))
    with Simulation(tmp_path, clock=sensor.clock) as sensor:
        sensor.status()
        assert ("damaged" in sensor.problems(), sensor.store.unwritable) == (True, None)


def test_another_users_state_folder_is_refused_unless_nobody_is_there(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr("pathlib.Path.mkdir", refuse)  # the tests may run as root
    with pytest.raises(TinamouError, match="state_dir: state"):
        failover.FailoverStore(tmp_path / "state", "board", 10**7, started_by_hand=True)
    unattended = failover.FailoverStore(tmp_path / "state", "board", 10**7)
    assert "held in memory" in unattended.problems()[0]
    unattended.close()


def test_a_store_that_root_left_behind_is_refused():
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o777)
        failover.FailoverStore(folder, "board", 10**7).close()
        (folder / STORE_FILE).chmod(0o444)
        user = os.geteuid()
        os.seteuid(user or 65534)
        try:
            with pytest.raises(TinamouError, match="state_dir: state"):
                failover.FailoverStore(folder, "board", 10**7, started_by_hand=True)
        finally:
            os.seteuid(user)


def test_no_scribble_on_the_file_stops_listening_or_alters_a_score(tmp_path):
    with Simulation(tmp_path) as sensor:
        sensor.hear(30 * 6)
        good = sensor.windows()
    original, chance = (sensor.state / STORE_FILE).read_bytes(), random.Random(0)
    for page in range(len(original) // 1024):
        size = chance.choice([1, 30, 1024])
        at = page * 1024 + chance.choice([0, chance.randrange(1025 - size), 1024 - size])
        state = tmp_path / str(page) / "state"
        state.mkdir(parents=True)
        (state / STORE_FILE).write_bytes(original[:at] + chance.randbytes(size) + original[at + size :])
        with Simulation(state.parent, clock=FakeClock("next")) as sensor:
            sensor.hear(30)
            sent = [window for parcel in PaperBroker(sensor).exchange() for window in parcel.windows]
            sensor.hear(30)
            sent += [window for parcel in PaperBroker(sensor).exchange() for window in parcel.windows]
            assert sensor.status().streams
        assert (sent[-1].boot, sent[-1].listened_s) == ("next", 300)
        assert all(window.classes == good[window.seq - 1].classes for window in sent if window.boot != "next")


def test_repeated_damage_does_not_fill_the_disk(tmp_path):
    (state := tmp_path / "state").mkdir()
    for size in (9000, 2000, 8000, 3000, 4000):
        (state / STORE_FILE).write_bytes(b"x" * size)
        Simulation(tmp_path).stop()
    assert sorted(path.stat().st_size for path in state.glob("damaged-*")) == [4000, 8000, 9000]


def test_a_full_disk_stops_neither_listening_nor_publishing_and_nothing_is_lost(tmp_path, monkeypatch):
    with Simulation(tmp_path) as sensor:
        broker = PaperBroker(sensor)
        sensor.hear(60)
        with monkeypatch.context() as full:
            full.setattr(failover, "disk_free_mb", lambda folder: 0)
            sensor.store.current.db.execute("PRAGMA max_page_count = 1")
            sensor.hear(60)
            assert "disk is full" in sensor.problems()
            sent = [window for parcel in broker.exchange() for window in parcel.windows]
            assert numbers(sent) == [(0, 1), (0, 2), (1, 1), (2, 1), (2, 2)]
            sensor.hear(30)
        sensor.hear(60)
        assert not sensor.problems()
    with Simulation(tmp_path, clock=sensor.clock) as sensor:
        windows = sensor.windows()
        assert [w.uptime_s for w in windows] == list(accumulate([0, *(w.listened_s for w in windows[:-1])]))
        assert sum(w.listened_s for w in windows) == 7 * 300
        assert sum(len(sensor.store.entries(w.stream, w.seq)) for w in windows) == 7 * 30
        assert [w for parcel in PaperBroker(sensor).exchange() for w in parcel.windows] == windows[5:]


def test_windows_in_flight_when_the_disk_fails_are_not_sent_twice(tmp_path):
    with Simulation(tmp_path) as sensor:
        sensor.hear(90)
        broker = PaperBroker(sensor)
        in_flight = broker.send()
        sensor.store.current.db.execute("PRAGMA query_only = true")
        sensor.store.write_value("name", "value")
        assert sensor.store.unwritable
        assert seqs(in_flight + broker.exchange()) == [1, 2, 3]
        sensor.store.retry_disk()
        assert (sensor.store.unwritable, broker.exchange(), sensor.store.backlog()) == (None, [], 0)


def test_a_window_that_a_failing_disk_holds_in_part_never_counts_twice(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as failing, Simulation(tmp_path) as sensor:
        sensor.hear(30 + 14)
        failing.setattr(Store, "start", full)
        sensor.store.current.db.execute("PRAGMA query_only = true")
        sensor.hear(16)
        sent = [window for parcel in PaperBroker(sensor).exchange() for window in parcel.windows]
    assert [(w.uptime_s, w.listened_s) for w in sent] == [(0, 300), (300, 120), (420, 180)]
    with Simulation(tmp_path, clock=FakeClock("next")) as sensor:
        assert sensor.windows() == sent[:2]


def test_with_no_usable_state_folder_memory_is_bounded_and_losses_are_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(failover, "MEMORY_BYTES", 2_600_000)
    (tmp_path / "state").write_text("a file is in the way")
    with Simulation(tmp_path, "window: 10s") as sensor:
        sensor.hear(500)
        status, windows = sensor.status(), sensor.windows()
    assert "cannot be written" in status.problems[0]
    assert windows[-1].seq == 500
    assert 0 < status.health.given_up["undelivered_windows"] == 500 - len(windows)


def test_a_store_deleted_under_the_daemon_is_made_again(tmp_path):
    with Simulation(tmp_path) as sensor:
        for path in list(sensor.state.iterdir()):
            path.unlink()
        sensor.hear(90)
    with Simulation(tmp_path, clock=sensor.clock) as sensor:
        assert [window.uptime_s for window in sensor.windows()][-2:] == [300, 600]


def test_at_the_cap_delivered_data_goes_first_and_all_that_goes_is_counted(tmp_path):
    with Simulation(tmp_path, "window: 10s\nstore_mb: 5") as sensor:
        sensor.skip_syncing()
        sensor.hear(500)
        PaperBroker(sensor).exchange()
        order = []
        while "undelivered_windows" not in order:
            sensor.hear(40)
            order += [kind for kind in sensor.status().health.given_up if kind not in order]
            assert sum(map(os.path.getsize, sensor.state.iterdir())) <= 5_000_000
        status, windows = sensor.status(), sensor.windows()
    assert order == ["delivered_segments", "delivered_windows", "undelivered_segments", "undelivered_windows"]
    assert status.health.given_up["delivered_windows"] == 500
    assert windows[0].seq == 501 + status.health.given_up["undelivered_windows"]
    assert list(status.streams.values()) == [HeldRange(first=windows[0].seq, last=windows[-1].seq)]
    assert "never delivered" in status.problems[0]


def test_after_400_days_only_delivered_windows_expire_and_a_wild_clock_expires_none(tmp_path):
    with Simulation(tmp_path) as sensor:
        sensor.hear(60)
        sensor.clock.boot_utc_s += 3000 * 86_400
        sensor.hear(1)
        PaperBroker(sensor).exchange()
        sensor.hear(29)
        sensor.miss(399 * 86_400)
        assert sensor.windows()[0].seq == 1
        sensor.miss(2 * 86_400)
        assert sensor.windows()[0].seq == 3
        assert sensor.status().health.given_up == {"expired_windows": 2}
