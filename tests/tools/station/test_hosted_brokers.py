"""A sensor and a collector on Mosquitto, behind a relay that has the limits of hosted brokers."""

import json

import pytest

from rigs.mosquitto import HostedBroker, Mosquitto, wait_until
from rigs.simulation import NEW_YEAR_S, Simulation
from rigs.station import collecting, rows, setup, status, stored, window
from tinamou.link import states
from tinamou.report.batch import encode_batch
from tinamou.report.messages import encode
from tinamou_tools.station.database import schema

METERED = "link: metered\nwindow: 10s"


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as running:
        yield running


def connect_again(sensor, heard):
    """Let a metered sensor make its next connection, and wait until it has left."""

    def sleeps():
        return sum(message["state"] == "sleeping" for message in heard.json("status"))

    before = sleeps()
    sensor.clock.at_s += 6 * 3600 + 60
    wait_until(lambda: sensor.publisher.connected, "the connection")
    wait_until(lambda: sleeps() > before and not sensor.publisher.connected, "its end")


def test_gaps_fill_on_short_sessions_though_the_sensor_stays_only_two_seconds(
    tmp_path, broker, database, monkeypatch
):
    monkeypatch.setattr(states, "LONG_QUIET_S", 2)  # as long as the first release stays
    with (
        HostedBroker(broker, session_s=3600) as hosted,
        broker.subscribe() as heard,
        Simulation(tmp_path, METERED, hosted.url) as sensor,
    ):
        sensor.hear(3)
        heard.wait_for("status", where=lambda message: message["state"] == "sleeping")
        wait_until(lambda: not sensor.publisher.connected)
        with collecting(database, broker.url):
            heard.wait_for("resend")  # which is lost with the session
            for _ in range(3):  # one connection is enough, unless the machine is busy
                sensor.hear(1)
                connect_again(sensor, heard)
                if stored(database) == sensor.windows():
                    break
            assert stored(database) == sensor.windows()


def test_a_sensor_whose_session_is_short_waits_for_a_slow_station(tmp_path, broker):
    with (
        HostedBroker(broker, session_s=3600) as hosted,
        broker.subscribe() as heard,
        Simulation(tmp_path, METERED, hosted.url) as sensor,
    ):
        sensor.hear(2)
        wait_until(lambda: heard.raw("batch") and sensor.publisher.delivered_count >= 2)
        asks_at_s = sensor.clock.uptime_s() + 4  # as a station of the first release does
        wait_until(lambda: sensor.clock.uptime_s() > asks_at_s)
        before = len(heard.raw("batch"))
        heard.publish("tinamou/s1/resend", {"v": 1, "stream": sensor.windows()[0].stream, "ranges": [[1, 1]]})
        wait_until(lambda: len(heard.raw("batch")) > before, "the window", timeout_s=15)


def test_a_new_collector_gets_setups_and_statuses_that_no_wildcard_is_given(broker, database):
    names = [f"s{number}" for number in range(3)]
    with HostedBroker(broker, exact_retained=True) as hosted, broker.subscribe() as client:
        for name in names:
            client.publish(f"tinamou/{name}/setup/a", encode(setup(name)), retain=True)
            client.publish(f"tinamou/{name}/status", encode(status(NEW_YEAR_S, sensor=name)), retain=True)
        with collecting(database, hosted.url):
            for name in names:
                client.publish(f"tinamou/{name}/scores", encode(window(1, sensor=name)))
            wait_until(lambda: len(rows(database, schema.setups)) == 3, "the setups", timeout_s=20)
            wait_until(
                lambda: {row.state for row in rows(database, schema.sensors)} == {"online"}, "statuses"
            )
        assert not client.raw("resend")


def test_a_collector_asks_the_sensor_for_a_setup_that_the_broker_has_lost(tmp_path, broker, database):
    with broker.subscribe() as client, Simulation(tmp_path, "window: 10s", broker.url) as sensor:
        sensor.hear(1)
        client.wait_for("scores")
        client.publish(client.raw("setup")[0].topic, b"", retain=True)
        with collecting(database, broker.url):
            sensor.hear(1)
            (kept,) = wait_until(lambda: rows(database, schema.setups), "the setup", timeout_s=20)
        assert kept.id == sensor.pipeline.worker.setup.id


def test_a_backlog_drains_at_ten_messages_a_second_with_no_problem_reported(tmp_path, broker):
    with Simulation(tmp_path, "window: 10s") as offline:
        offline.hear(16)
    with (
        HostedBroker(broker, per_s=10) as hosted,
        broker.subscribe() as heard,
        Simulation(tmp_path, "window: 10s", hosted.url) as sensor,
    ):
        problems = set()

        def drained():
            problems.update(sensor.publisher.problems())
            return len(heard.raw("scores")) >= 16

        wait_until(drained, "the backlog")
    assert (hosted.refused > 0, problems) == (True, set())
    assert sorted(message["seq"] for message in heard.json("scores")[:16]) == list(range(1, 17))


def test_every_window_is_republished_at_ten_messages_a_second(broker, database):
    with (
        HostedBroker(broker, per_s=10) as hosted,
        broker.subscribe() as client,
        collecting(database, hosted.url, republish="plain"),
    ):
        client.publish("tinamou/s1/batch", encode_batch([window(seq) for seq in range(1, 21)]))
        wait_until(lambda: len(client.raw("scores")) == 20, "the windows", timeout_s=20)
    assert [json.loads(message.payload)["seq"] for message in client.raw("scores")] == list(range(1, 21))
    assert hosted.refused > 0
