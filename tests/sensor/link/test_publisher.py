"""The publisher against a real Mosquitto."""

import itertools
import json
import logging
import signal
import threading
import time

import jinja2
import jsonschema
import pytest

from rigs.mosquitto import Certificates, Mosquitto, wait_until
from rigs.simulation import Simulation, write_settings
from tinamou.config import load_settings
from tinamou.link.connection import Broker, Connection
from tinamou.link.outbox import Outbox
from tinamou.link.probe import probe_broker
from tinamou.report.batch import decode_batch
from tinamou.report.messages import TOPICS, json_schema

SHORT = "window: 10s"


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("tls"))


def wait_for_problem(sensor, words):
    wait_until(lambda: words in sensor.problems(), f"a problem with '{words}'")


def wait_for_delivery(sensor):
    wait_until(lambda: not sensor.store.undelivered(), "the store to drain")


def seqs(messages):
    return [message["seq"] for message in messages]


def ask(folder, url, mqtt=""):
    return probe_broker(load_settings(write_settings(folder / "probe", "", url, mqtt)).mqtt, "s1")


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_every_topic_follows_the_schema_and_only_the_right_ones_are_retained(tmp_path, broker, version):
    text, mqtt = f"{SHORT}\nalerts: {{watch: Turdus merula}}", f"version: {version}, home_assistant: yes"
    with broker.subscribe() as heard, Simulation(tmp_path, text, broker.url, mqtt) as sensor:
        sensor.ensemble.scores = itertools.repeat([1] * 20)
        sensor.hear(1)
        heard.wait_for("class", 20)
        wait_until(lambda: any(message.topic.endswith("/state") for message in heard.messages), "the counts")
        sensor.miss(10)
        wait_for_delivery(sensor)
        heard.wait_for("class", 20, where=lambda message: message["detections"] is None)
        sensor.stop()
        heard.wait_for("status", where=lambda status: status["state"] == "offline")
    schema = json_schema()
    for kind in ("scores", "status", "setup", "alert", "class"):
        validator = jsonschema.Draft202012Validator(
            {"$defs": schema["$defs"], "$ref": f"#/$defs/{TOPICS[kind].__name__}"}
        )
        assert [validator.validate(message) for message in heard.json(kind)]
    assert [alert["label"] for alert in heard.json("alert")] == ["Turdus merula"]
    assert heard.raw("setup")[0].topic == f"tinamou/s1/setup/{heard.json('scores')[0]['setup']}"

    with broker.subscribe() as late:
        wait_until(lambda: len(late.messages) == 42, "status, setup, and 20 classes with their discovery")
    retained = {message.topic: json.loads(message.payload) for message in late.messages}
    entity = retained["homeassistant/sensor/tinamou_s1/turdus-merula/config"]
    assert entity["state_topic"] not in retained  # or it would look fresh when Home Assistant restarts
    first = next(json.loads(m.payload) for m in heard.messages if m.topic == entity["state_topic"])
    assert jinja2.Template(entity["value_template"]).render(value_json=first) == "1"
    assert entity["expire_after"] > 2 * 10
    status = retained[entity["availability_topic"]]
    assert jinja2.Template(entity["availability_template"]).render(value_json=status) == "offline"


def test_booting_offline_is_normal_and_thirty_days_drain_completely_in_order(tmp_path):
    broker, windows = Mosquitto(tmp_path), 30 * 288
    with Simulation(tmp_path, "", broker.url) as sensor:
        sensor.skip_syncing()
        sensor.hear(windows, length_s=300)
        wait_for_problem(sensor, "cannot be reached")
        assert sensor.status().health.backlog == windows
    with broker, broker.subscribe() as heard, Simulation(tmp_path, "", broker.url) as sensor:
        wait_until(lambda: len(heard.messages) > windows, "the backlog", timeout_s=240)
        wait_for_delivery(sensor)
        assert seqs(heard.wait_for("scores", windows)) == list(range(1, windows + 1))


def test_the_first_connection_is_tried_again_and_so_is_a_broken_one(tmp_path):
    broker = Mosquitto(tmp_path)
    with Simulation(tmp_path, SHORT, broker.url) as sensor:
        for _ in range(2):
            wait_for_problem(sensor, "The broker")
            sensor.hear(3)
            assert sensor.store.backlog() == 3
            with broker:
                wait_for_delivery(sensor)
                assert not sensor.problems()


def test_a_window_is_not_sent_until_it_is_acknowledged(tmp_path, broker):
    with Simulation(tmp_path, SHORT, broker.url) as sensor:
        wait_until(lambda: sensor.publisher.connected)
        broker.process.send_signal(signal.SIGSTOP)
        sensor.hear(3)
        time.sleep(1)
        sensor.clock.at_s += 100
        wait_for_problem(sensor, "stopped answering")
        assert sensor.store.backlog() == 3
        broker.process.send_signal(signal.SIGCONT)
        wait_for_delivery(sensor)


def test_a_fault_in_the_publisher_does_not_end_publishing(tmp_path, broker, monkeypatch):
    faults, answered = [ZeroDivisionError()], Outbox.answered

    def fail_once(*arguments):
        if faults:
            raise faults.pop()
        answered(*arguments)

    monkeypatch.setattr(Outbox, "answered", fail_once)
    with Simulation(tmp_path, SHORT, broker.url) as sensor:
        sensor.hear(2)
        wait_for_delivery(sensor)
    assert not faults


def test_a_publish_denied_by_acl_loses_nothing_and_arrives_once_it_is_mended(tmp_path):
    login = "username: s1, password: pw"
    with (
        Mosquitto(tmp_path, users={"s1": "pw"}, acl="user s1\ntopic tinamou/s1/status") as broker,
        broker.subscribe() as heard,
        Simulation(tmp_path, SHORT, broker.url, login) as sensor,
    ):
        sensor.hear(25)
        wait_for_problem(sensor, "refuses tinamou/s1/scores")
        sensor.reporter.report_changes()
        sensor.clock.at_s += 5
        (status, *_) = heard.wait_for("status", where=lambda status: "Not authorized" in str(status))
        assert status["health"]["backlog"] == 25
        assert "large" not in sensor.problems()
        assert "Let its user write to tinamou/s1/#" in ask(tmp_path, broker.url, login)
        broker.set_acl("user s1\ntopic tinamou/s1/#")
        assert seqs(heard.wait_for("scores", 25)) == list(range(1, 26))
        assert heard.json("setup")
        wait_until(lambda: not sensor.problems())


@pytest.mark.parametrize("queue_length", [0, 1000])  # with 0, Mosquitto hangs up after each refusal
def test_a_refused_setup_holds_up_no_window(tmp_path, queue_length):
    acl = "user s1\ntopic tinamou/s1/status\ntopic tinamou/s1/scores"
    with (
        Mosquitto(tmp_path, f"max_queued_messages {queue_length}", users={"s1": "pw"}, acl=acl) as broker,
        Simulation(tmp_path, SHORT, broker.url, "password: pw") as sensor,
    ):
        sensor.hear(25)
        wait_until(lambda: not sensor.store.backlog(), "the windows")
        assert "refuses tinamou/s1/setup" in sensor.problems()


@pytest.mark.parametrize(
    ("limit", "mqtt"),
    [
        ("max_packet_size", "version: 5"),
        ("max_packet_size", "version: 3.1.1, max_message_kb: 1"),
        ("message_size_limit", "version: 5, max_message_kb: 1"),
    ],
)
def test_an_oversized_message_is_kept_and_reported_and_blocks_nothing(tmp_path, limit, mqtt):
    with Mosquitto(tmp_path, f"{limit} 1000") as broker, broker.subscribe() as heard:
        with Simulation(tmp_path, SHORT, broker.url, mqtt) as sensor:
            sensor.hear(3)
            sensor.miss(10)  # the only window small enough
            assert seqs(heard.wait_for("scores")) == [4]
            wait_until(lambda: sensor.store.backlog() == 3)
            assert "too large for the limit of 1 kB" in sensor.problems()
            assert broker.log.count(" as tinamou/s1 ") == 1
        broker.kill()
        broker.configure()
        broker.start()
        with Simulation(tmp_path, SHORT, broker.url, clock=sensor.clock) as sensor:
            wait_for_delivery(sensor)
            assert not sensor.problems()


@pytest.mark.parametrize(("limit", "version"), [("max_packet_size", "3.1.1"), ("message_size_limit", "5")])
def test_a_broker_that_hangs_up_at_large_messages_gives_a_problem_that_names_the_setting(
    tmp_path, limit, version
):
    with (
        Mosquitto(tmp_path, f"{limit} 1000") as broker,
        broker.subscribe() as heard,
        Simulation(tmp_path, SHORT, broker.url, f"version: {version}") as sensor,
    ):
        sensor.hear(3)
        heard.wait_for("status", where=lambda status: "set mqtt.max_message_kb" in str(status))
        assert "set mqtt.max_message_kb" in sensor.problems()
        assert sensor.store.backlog() == 3
        assert broker.log.count(" as tinamou/s1 ") <= 10
        broker.kill()
        broker.configure()
        broker.start()
        wait_for_delivery(sensor)
        assert not sensor.problems()


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_a_request_waits_for_the_sensor_and_retained_or_malformed_ones_do_nothing(tmp_path, broker, version):
    with broker.subscribe() as heard:
        with Simulation(tmp_path, SHORT, broker.url, f"version: {version}") as sensor:
            sensor.hear(6)
            originals = heard.wait_for("scores", 6)
        request = {"v": 1, "stream": originals[0]["stream"]}
        for payload in (b"\xff{", b"[" * 200_000, request | {"ranges": [[2, 3]]}):
            heard.publish("tinamou/s1/resend", payload)
        with Simulation(tmp_path, SHORT, broker.url, f"version: {version}"):
            assert heard.wait_for("scores", 8)[6:] == originals[1:3]
            heard.publish("tinamou/s1/resend", request | {"ranges": [[5, 5]]}, retain=True)
            heard.wait_for("scores", 9)
        with Simulation(tmp_path, SHORT, broker.url, f"version: {version}") as sensor:
            wait_until(lambda: sensor.publisher.connected)
            heard.publish("tinamou/s1/resend", request | {"ranges": [[6, 6]]})
            assert seqs(heard.wait_for("scores", 10))[6:] == [2, 3, 5, 6]


def test_a_metered_link_sleeps_between_batches_and_wakes_for_an_alert(tmp_path, broker):
    def sleeps(count):
        status = heard.wait_for("status", count, where=lambda status: status["state"] == "sleeping")[-1]
        wait_until(lambda: not sensor.publisher.connected)
        return status

    text = "link: metered\nalerts: {watch: Parus major}"
    with broker.subscribe() as heard, Simulation(tmp_path, text, broker.url) as sensor:
        assert sleeps(1)["next_s"] == 6 * 3600
        sensor.ensemble.scores = itertools.repeat([0] * 20)
        sensor.hear(90)
        time.sleep(1)
        assert not heard.raw("batch")
        sensor.ensemble.scores = itertools.repeat([1] * 20)
        sensor.hear(30)
        assert sleeps(2)["health"]["backlog"] == 0
        assert [alert["uptime_s"] for alert in heard.json("alert")] == [900]
        sensor.miss(300, "schedule")
        sensor.clock.at_s += 6 * 3600
        sleeps(3)
        assert [window for m in heard.raw("batch") for window in decode_batch(m.payload)] == sensor.windows()
    assert not heard.raw("scores")
    assert [status["state"] for status in heard.json("status")] == ["online"] + ["sleeping"] * 3


def test_tls_with_a_password_or_a_client_certificate(tmp_path, certificates):
    trust = f"ca_file: {certificates.ca}"
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbf0123\r\n")
    with Mosquitto(tmp_path, tls=certificates, users={"s1": "0123"}) as broker:
        with Simulation(tmp_path, SHORT, broker.url, f"{trust}, password_file: password") as sensor:
            sensor.hear(1)
            wait_for_delivery(sensor)
        assert "not trusted" in ask(tmp_path, broker.url, "password: 0123")
        assert "not trusted" in ask(tmp_path, broker.url.removeprefix("mqtts://"), "password: 0123")
        assert "mismatch" in ask(tmp_path, broker.url.replace("localhost", "127.0.0.1"), trust)
        assert "mqtt:// against mqtts://" in ask(tmp_path, broker.url.replace("mqtts", "mqtt"))
    with Mosquitto(tmp_path, "require_certificate true", tls=certificates) as broker:
        own = f"cert_file: {certificates.client}, key_file: {certificates.client_key}"
        assert ask(tmp_path, broker.url, f"{trust}, {own}") is None
        assert "certificate" in ask(tmp_path, broker.url, trust)


def test_a_bare_host_that_leads_to_a_broker_without_tls_names_the_remedy(tmp_path, broker):
    assert "write mqtt:// in mqtt.url" in ask(tmp_path, broker.url.removeprefix("mqtt://"))


def test_a_certificate_that_is_not_yet_valid_is_a_clock_problem(tmp_path):
    future = Certificates(tmp_path / "tls", start="20900101000000Z")
    with Mosquitto(tmp_path, tls=future) as broker:
        assert "clock is behind" in ask(tmp_path, broker.url, f"ca_file: {future.ca}")


def test_a_wrong_password_is_reported_and_appears_nowhere(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    with Mosquitto(tmp_path, users={"s1": "right"}) as broker:
        with Simulation(tmp_path, SHORT, broker.url.replace("//", "//s1:hunter2@")) as sensor:
            sensor.hear(1)
            wait_for_problem(sensor, "Check the username, password")
            sensor.reporter.report_changes()
        assert ask(tmp_path, broker.url.replace("//", "//s1:right@")) is None
    assert "refuses s1" in caplog.text
    assert "hunter2" not in caplog.text + repr(load_settings(sensor.config))
    assert b"hunter2" not in b"".join(path.read_bytes() for path in sensor.state.iterdir())


def test_a_probe_leaves_a_running_daemon_alone(tmp_path, broker):
    with broker.subscribe() as heard, Simulation(tmp_path, SHORT, broker.url) as sensor:
        heard.wait_for("status")
        assert ask(tmp_path, broker.url) is None
        sensor.hear(1)
        heard.wait_for("scores")
        assert {status["state"] for status in heard.json("status")} == {"online"}
        assert broker.log.count(" as tinamou/s1 ") == 1


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_a_probe_that_is_given_the_daemons_session_leaves_its_requests_and_its_will(tmp_path, version):
    with (
        Mosquitto(tmp_path, "use_username_as_clientid true", users={"s1": "word"}) as broker,
        broker.subscribe() as heard,
    ):
        mqtt = load_settings(
            write_settings(tmp_path, "", broker.url, f"password: word, version: {version}")
        ).mqtt
        daemon = Connection(Broker(mqtt, "s1"), "tinamou/s1", will=("tinamou/s1/status", b"{}"))
        daemon.subscribe(["tinamou/s1/resend"])
        daemon.publish("tinamou/s1/status", b'{"state": "online"}')
        heard.wait_for("status")
        heard.publish("tinamou/s1/resend", b"unread")
        assert probe_broker(mqtt, "s1") is None
        daemon.close(goodbye=False)
        heard.wait_for("check")
        assert heard.json("status") == [{"state": "online"}]
        daemon = Connection(Broker(mqtt, "s1"), "tinamou/s1")
        assert [message.payload for message in daemon.wait_for(lambda: daemon.inbox)] == [b"unread"]
        daemon.close(goodbye=True)


def test_another_thread_ends_a_long_poll(tmp_path, broker):
    settings = load_settings(write_settings(tmp_path, "", broker.url)).mqtt
    connection = Connection(Broker(settings, "s1"), "s1")
    connection.poll(0)  # takes the wake-up that connecting left behind
    polling = threading.Thread(target=connection.poll, args=(3600,), daemon=True)
    polling.start()
    polling.join(0.2)
    assert polling.is_alive()
    connection.interrupt_poll()
    wait_until(lambda: not polling.is_alive(), "the poll to end")
    connection.close()
    connection.interrupt_poll()
