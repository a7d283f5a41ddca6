"""State that is put back from a copy or cloned, and the many streams of a sensor that often starts."""

import shutil
from itertools import pairwise

import pytest

from rigs.simulation import NEW_YEAR_S, FakeClock, Simulation, deliver, timeless
from tinamou import daemon
from tinamou.report.messages import encode


def by_identity(windows):
    """Fails if two different windows share a stream and a number."""
    known = {}
    for window in windows:
        first = known.setdefault((window.stream, window.seq), window)
        assert timeless(encode(first)) == timeless(encode(window))
    return list(known.values())


@pytest.mark.parametrize("reboot", [False, True])
def test_state_that_is_put_back_from_a_copy_uses_no_number_again(tmp_path, reboot):
    with Simulation(tmp_path) as sensor:
        sensor.hear(30 + 12)
        shutil.copytree(sensor.state, tmp_path / "copy")
        sensor.hear(18 + 60 + 7)
        sensor.pipeline.worker.close_window()
        sent, clock = deliver(sensor), sensor.clock
    for turn in (1, 2):
        shutil.rmtree(sensor.state)
        shutil.copytree(tmp_path / "copy", sensor.state)
        clock = FakeClock(f"boot{turn}", NEW_YEAR_S + turn * 86_400) if reboot else clock
        clock.at_s += 20
        with Simulation(tmp_path, clock=clock) as sensor:
            sensor.hear(45)
            sensor.pipeline.worker.close_window()
            sent += deliver(sensor)
    listened = [window for window in by_identity(sent) if window.listened_s]
    # The copy's open window is the only sound that is sent twice, and both restores give it one identity.
    (leftover,) = (window for window in listened if (window.uptime_s, window.listened_s) == (300, 120))
    listened.remove(leftover)
    assert sum(window.listened_s for window in listened) == 1270 + 2 * 450
    listened.sort(key=lambda window: window.start)
    assert all(one.end <= later.start for one, later in pairwise(listened))


def test_a_clone_keeps_its_sources_unsent_windows_and_gets_a_deployment_of_its_own(tmp_path, monkeypatch):
    sensor = Simulation(tmp_path / "source")
    sensor.hear(30 + 12)
    original = sensor.pipeline.worker.setup.deployment
    sensor.kill()
    shutil.copytree(tmp_path / "source", tmp_path / "clone")
    sent, deployments = {}, {}
    for name in ("source", "clone"):
        with Simulation(tmp_path / name, clock=FakeClock(name, NEW_YEAR_S + 3600)) as sensor:
            sensor.hear(30)
            sent[name], deployments[name] = deliver(sensor), sensor.pipeline.worker.setup.deployment
        monkeypatch.setattr(daemon, "board_serial", lambda: "another board")
    assert sent["source"][:2] == sent["clone"][:2]
    assert len(by_identity(sent["source"] + sent["clone"])) == 4
    assert deployments["source"] == original != deployments["clone"]
    with Simulation(tmp_path / "clone") as sensor:
        assert sensor.pipeline.worker.setup.deployment == deployments["clone"]


def test_statuses_list_every_stream_in_turn_and_newly_delivered_ones_first(tmp_path):
    def start(day):
        sensor = Simulation(tmp_path, clock=FakeClock(f"day{day}", NEW_YEAR_S + day * 86_400))
        sensor.skip_syncing()
        sensor.hear(1)
        return sensor

    def listed(sensor):
        sensor.store.mark_listed(status := sensor.status())
        assert len(status.streams) == 20
        return set(status.streams)

    for day in range(36):
        start(day).stop()
    with start(36) as sensor:
        old = {window.stream for window in deliver(sensor)}
        for _ in range(2):
            assert listed(sensor) | listed(sensor) == old
    for day in range(37, 52):  # offline
        start(day).stop()
    with start(52) as sensor:
        listed(sensor)  # at the connection, with the backlog still to go
        new = {window.stream for window in deliver(sensor)}
        assert len(new) == 16
        assert listed(sensor) >= new


def test_a_remembered_value_survives_a_kill_and_a_time_in_memory(tmp_path):
    sensor = Simulation(tmp_path)
    sensor.store.write_value("ranges", [(1, 2)])
    sensor.kill()
    with Simulation(tmp_path) as sensor:
        sensor.store.current.db.execute("PRAGMA query_only = true")
        sensor.store.write_value("name", "later")
        assert sensor.store.unwritable
        assert sensor.store.read_value("ranges", list[tuple[int, int]], []) == [(1, 2)]
    with Simulation(tmp_path) as sensor:
        assert sensor.store.read_value("name", str, "") == "later"
        assert sensor.store.read_value("unknown", int, 7) == 7
