"""Setups, batches and class topics for a model of 1,200 classes, beside those of a small one."""

import itertools
import json

import jinja2
import numpy as np
import pytest

from rigs.mosquitto import Mosquitto, wait_until
from rigs.simulation import PaperBroker, Simulation
from rigs.whistles import many_class_bundle
from tinamou.link.outbox import Outbox
from tinamou.link.settings import BrokerUrl, MqttSettings
from tinamou.report.batch import decode_batch
from tinamou.report.messages import Resend
from tinamou.report.setups import unpack_setup

SHORT = "window: 10s"


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """The settings of a sensor with that model."""
    many_class_bundle(folder := tmp_path_factory.mktemp("large") / "many", 1200)
    return f"{SHORT}\nmodels: {folder}"


def hear(sensor, *columns):
    """One segment, in which only these classes score."""
    scores = np.zeros(len(sensor.names))
    scores[list(columns)] = 0.9
    sensor.ensemble.scores = itertools.repeat(scores)
    sensor.hear(1)


def setups(messages):
    return [message for message in messages if message.setup]


def send_window(sensor, broker, **connection):
    hear(sensor, 0)
    broker.outbox.connected(20, None, **connection)
    return broker.exchange()


def test_a_metered_link_sends_a_packed_setup_once_also_across_a_restart(tmp_path, large):
    with Simulation(tmp_path, large) as sensor:
        broker = PaperBroker(sensor, metered=True)
        (message,) = setups(send_window(sensor, broker))
        assert message.topic == f"tinamou/s1/packed-setup/{sensor.pipeline.worker.setup.id}"
        assert (unpack_setup(message.payload), message.retain) == (sensor.pipeline.worker.setup, True)
        assert not setups(send_window(sensor, broker, session_lost=True))
    with Simulation(tmp_path, large, clock=sensor.clock) as sensor:
        broker = PaperBroker(sensor, metered=True)
        assert not setups(send_window(sensor, broker))
        broker.outbox = Outbox(sensor.store, MqttSettings(url=BrokerUrl("mqtt://127.0.0.2")), metered=True)
        assert len(setups(send_window(sensor, broker))) == 1  # for another broker


def test_a_small_models_setup_stays_json_and_goes_again_only_to_a_broker_that_has_forgotten(tmp_path):
    with Simulation(tmp_path, SHORT) as sensor:
        broker = PaperBroker(sensor, metered=True)
        (message,) = setups(send_window(sensor, broker))
        assert message.topic == f"tinamou/s1/setup/{json.loads(message.payload)['id']}"
        assert not setups(send_window(sensor, broker))
        assert setups(send_window(sensor, broker, session_lost=True)) == [message]


def test_requests_for_a_setup_are_met_once_a_connection_and_within_the_allowance(tmp_path):
    with Simulation(tmp_path, SHORT) as sensor:
        broker, sent = PaperBroker(sensor, metered=True), []
        send_window(sensor, broker)
        for _ in range(30):
            broker.outbox.connected(20, None)
            for _ in range(2):
                broker.outbox.accept_request(
                    Resend(stream="k", ranges=(), setups=(sensor.pipeline.worker.setup.id,)), 0
                )
                sent.append(len(setups(broker.exchange())))
    assert sent == [1, 0] * 20 + [0, 0] * 10


def test_no_batch_is_over_the_size_limit_though_the_broker_states_none(tmp_path, monkeypatch):
    monkeypatch.setattr("tinamou.link.outgoing.MAX_MESSAGE_BYTES", 1000)  # the real one takes long to fill
    with Simulation(tmp_path, SHORT) as sensor:
        sensor.hear(50)
        batches = [
            message.payload for message in PaperBroker(sensor, metered=True).exchange() if message.windows
        ]
        assert sum(map(len, batches)) > 1000 >= max(map(len, batches))
        assert [window for batch in batches for window in decode_batch(batch)] == sensor.windows()


def test_only_heard_classes_get_a_message_and_a_silent_one_keeps_no_count_even_after_a_restart(
    tmp_path, large
):
    def news(count):
        messages = heard.wait_for("class", len(seen) + count)[len(seen) :]
        seen.extend(messages)
        return {message["label"]: message["detections"] for message in messages}

    seen = []
    with Mosquitto(tmp_path) as broker, broker.subscribe() as heard:
        with Simulation(tmp_path, large, broker.url, "class_topics: yes") as sensor:
            hear(sensor, 1, 2)
            assert news(2) == {"Genus species1": 1, "Genus species2": 1}
            hear(sensor, 2)
            assert news(2) == {"Genus species1": 0, "Genus species2": 1}
            sensor.publisher.drain()
            wait_until(lambda: sensor.publisher.drained)
            hear(sensor, 3)
            assert news(2) == {"Genus species2": 0, "Genus species3": 1}
        with Simulation(tmp_path, large, broker.url, "class_topics: yes", sensor.clock) as sensor:
            hear(sensor)
            assert news(2) == {"Genus species2": 0, "Genus species3": 0}


def test_home_assistant_gets_detected_classes_and_tells_silent_from_deaf_from_dropped(tmp_path, large):
    def state(count):
        topic = entity["state_topic"]
        found = wait_until(lambda: [one for one in heard.messages if one.topic == topic][count - 1 :])
        return json.loads(found[0].payload)

    def shown(counts):
        return jinja2.Template(entity["value_template"]).render(value_json=counts)

    with (
        Mosquitto(tmp_path) as broker,
        broker.subscribe("homeassistant/#") as heard,
        Simulation(tmp_path, large, broker.url, "home_assistant: yes") as sensor,
    ):
        hear(sensor, 7)
        entity = json.loads(wait_until(lambda: heard.messages)[0].payload)
        assert (entity["name"], shown(state(1))) == ("Common Bird 7", "1")
        hear(sensor)
        assert shown(state(2)) == "0"
        sensor.miss(10)
        assert shown(state(3)) == "None"
    assert shown(state(2) | {"classes": "of another model"}) == "None"
    assert len(heard.messages) == 4
