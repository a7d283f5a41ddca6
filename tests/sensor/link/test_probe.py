"""What `tinamou check` asks of the broker, and what it leaves there."""

import time

import paho.mqtt.client as paho
import pytest

from rigs.mosquitto import HostedBroker, Mosquitto, wait_until
from rigs.simulation import write_settings
from tinamou.config import load_settings
from tinamou.link.probe import probe_broker


def ask(folder, url, mqtt=""):
    return probe_broker(load_settings(write_settings(folder, "", url, mqtt)).mqtt, "s1")


def has_session(broker, client_id):
    answers = []
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, client_id, clean_session=False)
    client.on_connect = lambda _client, _data, flags, *_: answers.append(flags.session_present)
    client.connect("127.0.0.1", broker.port)
    wait_until(lambda: client.loop(0.1) or answers)
    client.disconnect()
    return answers[0]


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_a_probe_leaves_no_session_behind(tmp_path, version):
    with Mosquitto(tmp_path) as broker:
        assert ask(tmp_path, broker.url, f"version: {version}") is None
        assert not has_session(broker, "tinamou/s1/check")


def test_a_probe_leaves_no_retained_message_behind(tmp_path):
    with Mosquitto(tmp_path) as broker:
        assert ask(tmp_path, broker.url) is None
        time.sleep(2.1)  # Mosquitto counts expiry in whole seconds
        with broker.subscribe() as late:
            late.publish("tinamou/s1/alert", {})
            late.wait_for("alert")
    assert not late.raw("check")


def test_a_probe_finds_that_the_sensor_may_not_retain(tmp_path):
    with Mosquitto(tmp_path) as broker, HostedBroker(broker, may_retain=False) as hosted:
        assert "iot:RetainPublish" in ask(tmp_path, hosted.url)
    with Mosquitto(tmp_path, "retain_available false") as broker:
        assert "does not retain" in ask(tmp_path, broker.url)
