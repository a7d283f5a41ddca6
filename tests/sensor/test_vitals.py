import itertools
import json

import numpy as np

from rigs.simulation import FakeClock, Simulation, write_settings
from tinamou import vitals
from tinamou.audio.segments import Segment
from tinamou.status import as_json, as_text, read_report
from tinamou.system.health import Health


def test_a_healthy_sensor_has_figures_and_no_problems(tmp_path, monkeypatch):
    monkeypatch.setattr(vitals, "read_health", lambda folder: Health(5000, 45.0, False))
    with Simulation(tmp_path) as sensor:
        sensor.hear(31)
        status = sensor.status()
    assert (status.problems, status.listening, status.clock, status.uptime_s) == ((), True, "synced", 310)
    health = status.health
    assert (health.level_dbfs, health.clipped, health.backlog, health.temperature_c) == (-40, 0, 1, 45)
    assert health.processing_factor > 1


def test_problems_come_in_words_and_go_when_they_are_over(tmp_path, monkeypatch):
    monkeypatch.setattr(vitals, "read_health", lambda folder: Health(20, 83.0, True))
    loud = np.sign(np.sin(np.arange(480_000))).astype(np.float32)
    with Simulation(tmp_path, clock=FakeClock(synced=False)) as sensor:
        for number in range(6):
            sensor.line.worker.take(Segment(10 * number, loud), vitals.live_epoch(sensor.clock))
        for words in ("clipping", "clock has not been set", "voltage", "°C", "MB free"):
            assert words in sensor.problems()
        monkeypatch.setattr(vitals, "read_health", lambda folder: Health(5000, 50.0, False))
        sensor.clock.synced, sensor.end_s = True, 60
        sensor.hear(1)
        assert ["voltage" in problem for problem in sensor.status().problems] == [True]
        sensor.miss(3600, "schedule")
        assert (sensor.problems(), sensor.status().listening) == ("", False)


def test_a_sensor_at_rest_differs_from_a_deaf_one_without_reading_its_problems(tmp_path):
    with Simulation(tmp_path) as sensor:
        assert sensor.status().missed_for is None
        for reason, words in ("schedule", "resting by its schedule"), ("microphone", "not listening"):
            sensor.miss(10, reason)
            sensor.vitals.tick()
            assert (sensor.status().listening, sensor.status().missed_for) == (False, reason)
            assert words in as_text(read_report(sensor.config, sensor.clock))
        sensor.hear(1)
        assert sensor.status().missed_for is None


def test_status_shows_the_last_day_also_after_a_restart(tmp_path):
    with Simulation(tmp_path) as sensor:
        sensor.ensemble.scores = itertools.repeat([1] * 20)
        sensor.hear(30)
        sensor.miss(86_400)
        sensor.ensemble.scores = itertools.repeat([0, 1] + [0] * 18)
        sensor.hear(30)
    with Simulation(tmp_path, clock=sensor.clock) as sensor:
        sensor.hear(1)
        sensor.vitals.tick()
        report = read_report(sensor.config, sensor.clock)
    fields, text = json.loads(as_json(report)), as_text(report)
    assert (fields["running"], fields["state"], fields["link"]) == (True, "online", "storing only")
    assert {name: one["detections"] for name, one in fields["last_day"]["classes"].items()} == {
        sensor.names[1]: 30
    }
    assert text.startswith("s1: running, listening, storing only")
    assert "listened 5 min, missed 24.0 h (microphone)" in text


def test_status_never_passes_off_an_old_report_as_live(tmp_path):
    assert "has not run" in as_text(read_report(write_settings(tmp_path), FakeClock()))
    sensor = Simulation(tmp_path)
    sensor.hear(1)
    sensor.vitals.tick()
    sensor.clock.at_s += 1000
    assert "not up to date" in as_text(read_report(sensor.config, sensor.clock))
    sensor.kill()
    report = read_report(sensor.config, sensor.clock)
    assert (report.running, report.status.state, report.status.listening) == (False, "offline", False)
