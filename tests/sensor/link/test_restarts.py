"""What waits to be sent when the daemon stops, against a real Mosquitto."""

import itertools

import pytest

from rigs.mosquitto import Mosquitto, wait_until
from rigs.simulation import NEW_YEAR_S, FakeClock, Simulation, timeless
from tinamou.link import states
from tinamou.link.resends import ResendQueue

WATCHING = "window: 10s\nalerts: {watch: Turdus merula}"


def leave_an_alert(folder, url):
    with Simulation(folder, WATCHING, url) as sensor:
        sensor.ensemble.scores = itertools.repeat([1] * 20)
        sensor.hear(1)
        sensor.kill()


def test_an_alert_that_waits_survives_a_kill_and_is_sent_once(tmp_path):
    broker = Mosquitto(tmp_path)
    leave_an_alert(tmp_path, broker.url)
    with broker, broker.subscribe() as heard:
        for run in 1, 2:
            with Simulation(tmp_path, WATCHING, broker.url):
                heard.wait_for("status", run, where=lambda status: status["state"] == "online")
            heard.wait_for("status", run, where=lambda status: status["state"] == "offline")
    assert [(alert["label"], alert["uptime_s"]) for alert in heard.json("alert")] == [("Turdus merula", 0)]


@pytest.mark.parametrize(("off_s", "sent"), [(600, 1), (7200, 0)])
def test_after_a_reboot_an_alert_is_sent_unless_it_is_over_an_hour_old(tmp_path, off_s, sent):
    broker = Mosquitto(tmp_path)
    leave_an_alert(tmp_path, broker.url)
    clock = FakeClock("b0000002", NEW_YEAR_S + off_s, ticking=True)
    with broker, broker.subscribe() as heard, Simulation(tmp_path, WATCHING, broker.url, clock=clock):
        heard.wait_for("scores")
    assert len(heard.json("alert")) == sent


def test_a_request_that_waits_survives_a_kill(tmp_path, monkeypatch):
    with Mosquitto(tmp_path) as broker, broker.subscribe() as heard:
        with monkeypatch.context() as patch, Simulation(tmp_path, "window: 10s", broker.url) as sensor:
            patch.setattr(ResendQueue, "next_range", lambda *_: None)  # as when the day's allowance is spent
            sensor.hear(4)
            originals = heard.wait_for("scores", 4)
            heard.publish("tinamou/s1/resend", {"v": 1, "stream": originals[0]["stream"], "ranges": [[2, 3]]})
            for _ in range(2):  # by then the request has come
                sensor.hear(1)
                wait_until(lambda: not sensor.store.backlog())
            sensor.store.commit()  # or the windows would go again as unacknowledged
            monkeypatch.setattr(states, "GOODBYE_S", 0.5)
            sensor.kill()
        with Simulation(tmp_path, "window: 10s", broker.url, clock=sensor.clock):
            again = heard.wait_for("scores", 8, timeout_s=20)[6:]
    assert list(map(timeless, again)) == list(map(timeless, originals[1:3]))
