"""`tinamou run` as a process."""

import json
import random
import resource
import socket
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pytest
import soundfile
from typer.testing import CliRunner

from rigs.chaos import Replayer, check_windows, final_status, storm
from rigs.commands import TINAMOU, tinamou
from rigs.mosquitto import Mosquitto, wait_until
from rigs.power import PowerCut
from rigs.simulation import FakeClock, Simulation, write_settings
from rigs.whistles import HIGH_HZ, LOW_HZ, recording, whistle_bundle
from tinamou.cli.sensor import app


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker


def settings(folder, text="", url=None):
    whistle_bundle(folder / "whistles")
    return write_settings(folder, text if "models" in text else f"models: whistles\n{text}", url)


def stored(folder):
    with Simulation(folder, clock=FakeClock("reader")) as sensor:
        return sensor.windows()


def test_recordings_replay_under_their_own_times_once_and_a_bad_one_stops_nothing(tmp_path, broker):
    card = tmp_path / "card"
    recording(card / "20270112_090350.wav", 60, (12, 15, LOW_HZ))
    recording(card / "20270112_090452.WAV", 25)
    recording(card / "20270112_120000.flac", 3, (1, 2, HIGH_HZ))
    (card / "20270112_100000.wav").write_bytes(b"RIFF")
    loose = [recording(tmp_path / name, 15) for name in ("a.wav", "b.wav")]
    config = settings(tmp_path, "site: {timezone: America/Manaus}", broker.url)
    with broker.subscribe() as heard:
        first = tinamou("run", "--config", config, "--input", card, *loose)
        assert first.returncode == 1
        assert "20270112_100000.wav cannot be read" in first.stderr
        assert "Traceback" not in first.stderr
        (card / "20270112_100000.wav").unlink()
        again = tinamou(
            "run", "--config", config, "--input", card.rename(tmp_path / "moved"), "--input", *loose
        )
        assert (again.returncode, "skipped 5" in again.stderr) == (0, True)
        heard.wait_for("status", 2, where=lambda status: status["state"] == "offline")
    *timed, untimed = heard.json("scores")
    assert [(w["start"][11:], w["end"][11:], w["clock"], w["listened_s"], w["missed_s"]) for w in timed] == [
        ("13:03:50Z", "13:05:00Z", "file", 70, {"stopped": 2}),
        ("13:05:00Z", "13:05:17Z", "file", 15, {}),
        ("16:00:00Z", "16:00:03Z", "file", 3, {}),
    ]
    assert [[one["detections"] for one in w["classes"].values()] for w in timed] == [[1, 0], [0, 0], [0, 1]]
    assert (untimed["clock"], untimed["listened_s"]) == ("unsynced", 30)


def test_a_time_with_no_zone_is_asked_about_before_anything_is_scored(tmp_path):
    command = "run", "--config", settings(tmp_path), "--input", recording(tmp_path / "20270112_090000.wav", 2)
    asked = tinamou(*command)
    assert (asked.returncode, "site.timezone" in asked.stderr) == (2, True)
    assert not (tmp_path / "state").exists()
    assert tinamou(*command, "--timezone", "Europe/Madrid").returncode == 0
    assert [window.start.hour for window in stored(tmp_path)] == [8]


def test_a_recording_that_is_damaged_or_in_a_repeated_hour_counts_once_when_mended(tmp_path):
    cut, repeated = (
        recording(tmp_path / name, 35) for name in ("20241026_090000.flac", "20241027_023000.wav")
    )
    whole, run = cut.read_bytes(), ("run", "--config", settings(tmp_path, "site: {timezone: Europe/Madrid}"))
    cut.write_bytes(whole[: len(whole) * 9 // 10])
    first = tinamou(*run, "--input", cut, repeated)
    assert (first.returncode, "with its offset" in first.stderr) == (1, True)
    cut.write_bytes(whole)
    assert tinamou(*run, "--input", cut, repeated, "--timezone", "UTC+2").returncode == 0
    assert "20241026_090000.flac was not listened to from" in first.stderr
    listened_s = Counter()
    for window in stored(tmp_path):
        listened_s[f"{window.start:%d %H:%M}"] += window.listened_s
    assert listened_s == pytest.approx({"26 07:00": 35, "27 00:30": 35}, abs=0.1)


def test_a_recording_is_scored_again_whenever_its_zone_differs_from_its_latest_replay(tmp_path):
    command = (
        "run",
        "--config",
        settings(tmp_path),
        "--input",
        recording(tmp_path / "20270112_090000.wav", 12),
    )
    for zone in "UTC", "UTC", "UTC+2", "UTC":
        assert tinamou(*command, "--timezone", zone).returncode == 0
    windows = stored(tmp_path)
    assert [window.start.hour for window in windows] == [9, 7, 9]
    assert len({window.recordings for window in windows}) == 1
    assert windows[0].replayed_at < windows[1].replayed_at < windows[2].replayed_at


def test_the_same_network_with_other_thresholds_or_classes_scores_a_recording_again(tmp_path):
    sound = recording(tmp_path / "20270112T090000Z.wav", 12, (2, 5, LOW_HZ))
    whistle_bundle(tmp_path / "renamed", names=("owl", "wren"))
    for text in "", "thresholds: {high: 0.0001}", "models: renamed", "models: renamed":
        assert tinamou("run", "--config", settings(tmp_path, text), "--input", sound).returncode == 0
    assert [{name: one.detections for name, one in w.classes.items()} for w in stored(tmp_path)] == [
        {"low": 1, "high": 0},
        {"low": 1, "high": 2},
        {"owl": 1, "wren": 0},
    ]


def test_a_recording_with_two_times_is_left_out_until_one_is_chosen(tmp_path):
    with soundfile.SoundFile(sound := tmp_path / "20270112T090500Z.wav", "w", 48_000, 1) as file:
        file.comment = "Recorded at 09:00:00 12/01/2027 (UTC) by AudioMoth 24F319055FDF2F5B"
        file.write(np.random.default_rng(0).normal(0, 0.01, 48_000))
    command = "run", "--config", settings(tmp_path), "--input", sound
    refused = tinamou(*command)
    assert (refused.returncode, "--time-from" in refused.stderr, stored(tmp_path)) == (1, True, [])
    assert tinamou(*command, "--time-from", "name").returncode == 0
    assert [window.start.minute for window in stored(tmp_path)] == [5]


@pytest.mark.parametrize("order", [1, -1])
def test_a_wav_and_its_copy_that_was_cut_short_count_once(tmp_path, order):
    whole = recording(tmp_path / "whole/20270112T090000Z.wav", 35, (26, 28, LOW_HZ))
    (cut := tmp_path / whole.name).write_bytes(whole.read_bytes()[: whole.stat().st_size * 2 // 3])
    for path in (cut, whole)[::order]:
        assert tinamou("run", "--config", settings(tmp_path), "--input", path).returncode == 0
    windows = stored(tmp_path)
    assert sum(window.listened_s for window in windows) == pytest.approx(35)
    assert sum(window.classes["low"].detections for window in windows) == 1


def test_recordings_that_only_start_alike_are_each_scored(tmp_path):
    first = recording(tmp_path / "1/a.wav", 12)
    (tmp_path / "2").mkdir()
    (tmp_path / "2/a.wav").write_bytes(first.read_bytes()[:-100] + bytes(100))
    assert "Scored 2" in tinamou("run", "--config", settings(tmp_path), "--input", tmp_path).stderr
    assert [window.listened_s for window in stored(tmp_path)] == [24]


def test_mp3_files_with_the_same_name_and_cover_picture_are_each_scored(tmp_path):
    tag = b"ID3\x03\x00\x00" + bytes([0, 5, 0, 0]) + bytes(5 << 14)
    for folder, length_s in ("1", 12), ("2", 6):
        path = recording(tmp_path / folder / "a.mp3", length_s)
        path.write_bytes(tag + path.read_bytes())
    assert "Scored 2" in tinamou("run", "--config", settings(tmp_path), "--input", tmp_path).stderr
    assert sum(window.listened_s for window in stored(tmp_path)) == pytest.approx(18, abs=0.3)


def test_settings_are_found_in_the_current_folder_else_where_the_installer_puts_them(tmp_path, monkeypatch):
    monkeypatch.setattr("tinamou.cli.sensor.INSTALLED_CONFIG", tmp_path / "etc/tinamou.yaml")
    monkeypatch.chdir(tmp_path)
    assert "state_dir: state" in str(CliRunner().invoke(app, ["status"]).exception)
    for folder, name in (tmp_path / "etc", "installed"), (tmp_path, "here"):
        write_settings(folder, f"sensor: {name}")
        assert CliRunner().invoke(app, ["status"]).stdout.startswith(f"{name}: not running")


def test_an_ensemble_with_interference_and_a_threshold_override(tmp_path):
    whistle_bundle(tmp_path / "noises", names=("engine", "rain"), kind="interference")
    config = settings(tmp_path, "models: [whistles, noises]\nthresholds: {High: 0.0001}")
    sound = recording(tmp_path / "a.wav", 30, (2, 5, LOW_HZ))
    assert tinamou("run", "--config", config, "--input", sound).returncode == 0
    (window,) = stored(tmp_path)
    assert {name: one.detections for name, one in window.classes.items()} == {"low": 1, "high": 3}
    assert window.interference == {"engine": 1}


def test_with_the_broker_away_a_replay_exits_75_and_the_next_one_delivers(tmp_path):
    broker = Mosquitto(tmp_path)
    command = (
        "run",
        "--config",
        settings(tmp_path, "", broker.url),
        "--input",
        recording(tmp_path / "a.wav", 12),
    )
    offline = tinamou(*command)
    assert (offline.returncode, "cannot be reached" in offline.stderr) == (75, True)
    with broker, broker.subscribe() as heard:
        assert tinamou(*command).returncode == 0
        assert [window["listened_s"] for window in heard.wait_for("scores")] == [12]


def test_a_replay_stopped_by_sigterm_stores_its_open_window_and_goes_on_later(tmp_path, broker):
    replayer = Replayer(tmp_path, broker.url)
    replayer.add(16)
    with broker.subscribe() as heard:
        process = replayer.start_scoring()
        process.terminate()
        assert process.wait() == 75
        (goodbye,) = heard.wait_for("status", where=lambda status: status["state"] == "offline")
        assert (goodbye["health"]["backlog"], len(goodbye["streams"])) == (0, 1)
        final_status(heard, replayer)
        check_windows(heard, replayer)


def test_a_replay_with_nowhere_to_put_its_scores_says_so(tmp_path):
    (tmp_path / "state").write_text("a file is in the way")
    result = tinamou("run", "--config", settings(tmp_path), "--input", recording(tmp_path / "a.wav", 2))
    assert (result.returncode, "there is no broker" in result.stderr) == (1, True)


def test_bad_settings_exit_78_with_one_line(tmp_path):
    result = tinamou("run", "--config", write_settings(tmp_path, "widnow: 5min"))
    assert result.returncode == 78
    assert result.stderr.endswith("line 3: unknown key 'widnow'. Did you mean 'window: '?\n")
    assert result.stderr.count("\n") == 1


def test_with_no_microphone_it_stays_up_says_so_and_accounts_for_a_kill(tmp_path, broker, monkeypatch):
    pytest.importorskip("systemd.daemon")
    config = settings(tmp_path, "microphone: {device: no such thing}\nwindow: 10s", broker.url)
    with broker.subscribe() as heard, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
        notices.bind(address := f"\0tinamou-test-{broker.port}")
        notices.settimeout(90)
        monkeypatch.setenv("NOTIFY_SOCKET", address.replace("\0", "@"))
        with subprocess.Popen([*TINAMOU, "run", "--config", config]) as process:
            try:
                while notices.recv(4096) != b"WATCHDOG=1":
                    pass
                heard.wait_for("status", where=lambda status: "microphone" in str(status.get("problems")))
                heard.wait_for("scores")
                report = json.loads(tinamou("status", "--config", config, "--json").stdout)
            finally:
                process.kill()
        assert (report["running"], report["listening"], report["link"]) == (True, False, "connected")
        (will,) = heard.wait_for("status", where=lambda status: status["state"] == "offline")
        assert will == {"v": 1, "sensor": "s1", "state": "offline"}

        monkeypatch.delenv("NOTIFY_SOCKET")
        with subprocess.Popen([*TINAMOU, "run", "--config", config]) as process:
            try:
                heard.wait_for("status", where=lambda status: status.get("health", {}).get("restarts") == 1)
                time.sleep(1)
            finally:
                process.terminate()
        assert process.returncode == 0
        goodbye = heard.wait_for("status", 2, where=lambda status: status["state"] == "offline")[1]
    windows = list({(window["stream"], window["seq"]): window for window in heard.json("scores")}.values())
    missed_s = sum(sum(window["missed_s"].values()) for window in windows)
    assert sum(held["last"] for held in goodbye["streams"].values()) == len(windows)
    assert {reason for window in windows for reason in window["missed_s"]} == {"microphone", "stopped"}
    assert [w["start"] for w in windows[1:]] == [w["end"] for w in windows[:-1]]
    assert 0 <= goodbye["uptime_s"] - windows[0]["uptime_s"] - missed_s + 2 < 12


def test_a_disk_that_takes_no_more_writes_does_not_stop_publishing(tmp_path, broker):
    replayer = Replayer(tmp_path, broker.url)
    replayer.log = Path("/dev/null")
    with broker.subscribe() as heard:
        process = replayer.start()
        psutil.Process(process.pid).rlimit(resource.RLIMIT_FSIZE, (120_000, 120_000))
        assert process.wait() == 0
        heard.wait_for("status", where=lambda status: status["state"] == "offline")
    windows = {(window["stream"], window["seq"]): window for window in heard.json("scores")}
    assert len({stream for stream, _ in windows}) > 1
    assert sum(window["listened_s"] for window in windows.values()) == 8 * 95


def test_random_kills_and_broker_outages_leave_no_gap_and_no_changed_window(tmp_path, broker):
    counts = storm(tmp_path, broker, kills=8)
    assert counts["broker kills"]


def test_power_cuts_never_cost_a_window_that_was_sent(tmp_path, broker):
    power_cut, chance = PowerCut(tmp_path / "power_cut"), random.Random(0)
    replayer = Replayer(tmp_path, broker.url, power_cut.env)
    with broker.subscribe() as heard:
        for _ in range(4):
            replayer.add(8)
            count, process = len(heard.raw("scores")), replayer.start()
            wait_until(
                lambda count=count, process=process: len(heard.raw("scores")) > count or process.poll()
            )
            time.sleep(chance.uniform(0, 0.1))
            process.kill()
            process.wait()
            power_cut.cut(replayer.state)
        final_status(heard, replayer)
        check_windows(heard, replayer)


def test_a_power_cut_costs_at_most_a_minute_of_scored_segments(tmp_path):
    power_cut = PowerCut(tmp_path / "power_cut")
    script = (
        "import os, pathlib, sys; from rigs.simulation import Simulation; "
        "sensor = Simulation(pathlib.Path(sys.argv[1])); sensor.hear(30 + 17); os._exit(0)"
    )
    subprocess.run(
        [sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parents[1], env=power_cut.env, check=True
    )
    power_cut.cut(tmp_path / "state")
    assert [window.listened_s for window in stored(tmp_path)] == [300, 120]
