"""Against a real Mosquitto."""

import json
import subprocess
import zlib

import pytest

from rigs.commands import TOOLS, tools
from rigs.mosquitto import Mosquitto, wait_until
from rigs.simulation import NEW_YEAR_S
from rigs.station import collecting, rows, setup, status, stored, total, window
from rigs.station_storm import storm
from tinamou.errors import UsageError
from tinamou.report.batch import encode_batch
from tinamou.report.messages import encode
from tinamou.report.setups import pack_setup
from tinamou_tools.cli.station.collect import collect
from tinamou_tools.station.collecting.subscription import Subscription, broker_from_options
from tinamou_tools.station.database import gaps, ingest, schema, totals
from tinamou_tools.station.database.connection import Database
from tinamou_tools.station.intake import IncomingMessages


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as running:
        yield running


def send(client, *windows):
    for one in windows:
        client.publish(f"tinamou/{one.sensor}/scores", encode(one))


def test_the_command_stores_asks_republishes_and_outlasts_bad_messages(broker, database):
    command = [*TOOLS, "collect", "--broker", broker.url, "--database", database.name, "--republish", "plain"]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process,
        broker.subscribe() as client,
    ):
        try:
            assert "Collecting" in process.stderr.readline()
            client.publish("tinamou/s1/setup/a", encode(setup()), retain=True)
            for topic, payload in ("s1", b"{"), ("s1", b"0" * 2_000_000), ("s2", encode(window(2))):
                client.publish(f"tinamou/{topic}/scores", payload)
            send(client, window(1), window(1))
            client.publish("tinamou/s1/batch", encode_batch([window(3, {"owl": 4}), window(4)]))
            client.publish("tinamou/s1/status", encode(status(NEW_YEAR_S, (1, 6))), retain=True)
            client.wait_for("resend", where=lambda request: request["ranges"] == [[2, 2], [5, 6]])
        finally:
            process.terminate()
        assert "3 new, 1 repeated, 3 set aside" in process.stderr.read()
    assert process.returncode == 0
    again = [json.loads(one.payload) for one in client.messages if one.topic == "plain/s1/scores"]
    assert again == [json.loads(encode(one)) for one in stored(database)[1:]]
    assert [row.kind for row in rows(database, schema.set_aside)] == [
        "malformed",
        "oversized",
        "misattributed",
    ]
    assert total(database, schema.detections.c.detections) == 4


def test_the_session_holds_what_comes_while_the_collector_or_its_database_is_down(broker, postgres, caplog):
    with Database(postgres.empty_database(), writable=True) as database, broker.subscribe() as client:
        with collecting(database, broker.url):
            pass
        send(client, window(1))
        with collecting(database, broker.url):
            wait_until(lambda: stored(database), "the window that waited")
            postgres.crash()
            try:
                send(client, window(2))
                wait_until(lambda: "Trying again" in caplog.text, "the collector to notice")
            finally:
                postgres.start()
            wait_until(lambda: stored(database) == [window(1), window(2)], "the unacknowledged window")


def test_a_setup_and_status_that_a_full_queue_dropped_are_fetched_again(database, tmp_path):
    with Mosquitto(tmp_path, "max_queued_messages 1") as broker, broker.subscribe("+/+/resend") as client:
        with collecting(database, broker.url, version="3.1.1"):
            pass
        send(client, *map(window, range(1, 41)))
        client.publish("tinamou/s1/setup/a", encode(setup()), retain=True)
        client.publish("tinamou/s1/status", encode(status(NEW_YEAR_S, (1, 40))), retain=True)
        with collecting(database, broker.url, version="3.1.1"):
            client.wait_for("resend", where=lambda request: request["ranges"][-1][1] == 40)
            wait_until(lambda: rows(database, schema.setups), "the setup")


def test_a_message_that_breaks_the_storing_does_not_block_the_others(broker, database, monkeypatch):
    pack = ingest.compress_window
    monkeypatch.setattr(ingest, "compress_window", lambda one: 1 / 0 if one.seq == 2 else pack(one))
    with collecting(database, broker.url):
        pass
    with broker.subscribe() as client:
        send(client, window(1), window(2), window(3))
    with collecting(database, broker.url):
        wait_until(lambda: stored(database) == [window(1), window(3)], "the others")
    assert ["ZeroDivisionError" in row.reason for row in rows(database, schema.set_aside)] == [True]


@pytest.mark.parametrize(
    ("owner", "job"),
    [(totals, "recount_stale_hours"), (gaps.ResendScheduler, "requests"), (IncomingMessages, "add_message")],
)
def test_a_fault_that_nobody_foresaw_does_not_stop_the_collector(broker, database, monkeypatch, owner, job):
    faults, sound = [], getattr(owner, job)

    def fail_once(*arguments):
        if not faults:
            faults.append(job)
            raise zlib.error("incorrect data check")
        return sound(*arguments)

    monkeypatch.setattr(owner, job, fail_once)
    with collecting(database, broker.url), broker.subscribe() as client:
        send(client, window(1))
        wait_until(lambda: faults, "the fault")
        send(client, window(2))
        wait_until(lambda: window(2) in stored(database), "the next window", timeout_s=20)


def test_a_packed_setup_is_stored_and_republished_as_json(broker, database):
    with collecting(database, broker.url, republish="plain"), broker.subscribe("plain/#") as client:
        client.publish("tinamou/s1/packed-setup/a", pack_setup(setup()), retain=True)
        client.wait_for("setup", timeout_s=20)
    with broker.subscribe("plain/s1/setup/a") as late:
        assert late.wait_for("setup") == [json.loads(encode(setup()))]
    assert [row.id for row in rows(database, schema.setups)] == ["a"]


def test_it_never_has_more_unanswered_than_the_broker_allows(tmp_path):
    with Mosquitto(tmp_path, "max_inflight_messages 2") as broker:
        subscription, in_flight = Subscription(broker_from_options(broker.url), "test"), []
        for _ in range(6):
            subscription.send("tinamou/s1/resend", b"{}")
            in_flight.append(len(subscription._client._out_messages))
        subscription.close()
    assert max(in_flight) == 2


def test_a_wrong_password_or_option_ends_the_command_in_one_line(tmp_path):
    with Mosquitto(tmp_path, users={"collector": "right"}) as broker:
        done = tools("collect", "--broker", broker.url.replace("//", "//collector:guess@"), cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n"), "guess" in done.stderr) == (1, 1, False)
    assert "refuses collector" in done.stderr
    assert f"Made a new database, {tmp_path / 'station.sqlite'}." in done.stdout
    with pytest.raises(UsageError, match="overlaps"):
        collect(broker.url, republish="tinamou/plain")
    with pytest.raises(UsageError, match="Check --password-file"):
        collect(broker.url, password_file=tmp_path / "none")


def test_every_window_arrives_once_though_all_three_are_killed_and_the_queue_overflows(tmp_path):
    counts = storm(tmp_path, str(tmp_path / "station.sqlite"), rounds=1)
    assert all(counts[f"{victim} kills"] for victim in ("sensor", "broker", "collector"))
    assert counts["windows asked for again"] > 0
