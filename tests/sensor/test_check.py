import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from msgspec.structs import replace

from rigs.commands import TINAMOU, tinamou
from rigs.mosquitto import Mosquitto, free_port, wait_until
from rigs.pulse import VirtualMicrophone
from tinamou import check, yamlfile
from tinamou.audio.segments import MicrophoneFormat, Segment
from tinamou.model.bundle import MANIFEST_FILE, Region, load_bundle
from tinamou.model.timing import ScoringTimes, noise_segment
from tinamou.system.clock import Clock


def settings(folder, text=""):
    (folder / "tinamou.yaml").write_text(
        f"sensor: oak\nstate_dir: state\nmicrophone: {{device: virtual}}\n{text}\n"
        + ("" if "models" in text else "models: europe20\n")
    )
    return folder / "tinamou.yaml"


class GoodRecorder:
    format, problem = MicrophoneFormat("USB", 48_000, 1, 1), None

    def __init__(self, _settings, _timetable, _clock, emit):
        self.start, self.stop = lambda: emit(Segment(0, noise_segment())), lambda: None


@pytest.fixture
def failures(tmp_path, monkeypatch):
    """What fails under these settings, on a machine with a good microphone and a synced clock."""
    monkeypatch.setattr(check, "Recorder", GoodRecorder)
    monkeypatch.setattr(check, "time", SimpleNamespace(sleep=lambda _: None))
    monkeypatch.setattr(check, "Clock", lambda: Clock(tmp_path, lambda: True))

    def failures(text=""):
        return {one.name: one.detail for one in check.run_checks(settings(tmp_path, text)) if not one.passed}

    return failures


def copy_of_bundle(folder, **changes):
    bundle = load_bundle("europe20")
    (folder / "own").mkdir()
    shutil.copy(bundle.network_path, folder / "own")
    yamlfile.dump(replace(bundle.manifest, **changes), folder / "own" / MANIFEST_FILE)


def test_a_sound_sensor_passes_and_the_check_leaves_no_trace(tmp_path, failures):
    with Mosquitto(tmp_path) as broker:
        assert failures(f"mqtt:\n  url: {broker.url}") == {}
    assert not (tmp_path / "state").exists()


def test_each_fault_is_named_and_hides_no_other(tmp_path, failures, monkeypatch):
    monkeypatch.setattr(check, "Clock", lambda: Clock(tmp_path, lambda: False))
    (tmp_path / "state").touch()
    copy_of_bundle(tmp_path, sha256="0")
    found = failures(f"models: own\nmqtt:\n  url: mqtt://127.0.0.1:{free_port()}")
    assert list(found) == ["model", "disk", "clock", "broker"]
    assert "Copy the whole bundle again" in found["model"]
    assert "time server" in found["clock"]


@pytest.mark.parametrize(("longitude", "inside"), [(178, True), (-179, True), (-65, False)])
def test_a_model_for_another_part_of_the_world_fails(tmp_path, failures, longitude, inside):
    copy_of_bundle(tmp_path, region=Region(name="Fiji", south=-21, north=-12, west=176, east=-178))
    found = failures(f"models: own\nsite: {{latitude: -17, longitude: {longitude}}}")
    assert list(found) == ([] if inside else ["model"])


def test_a_board_that_cannot_keep_up_fails(failures, monkeypatch):
    monkeypatch.setattr(check, "time_stages", lambda *_, **__: ScoringTimes(10, 1, 8, 0, 9))
    assert "1.1 times real time" in failures()["speed"]


def test_a_disk_too_small_for_the_store_fails(failures):
    assert "lower store_mb" in failures("store_mb: 1000000000")["disk"]


def test_bad_settings_exit_78_with_their_line(tmp_path):
    result = tinamou("check", "--config", settings(tmp_path, "windw: 5min"))
    assert result.returncode == 78
    assert "FAIL  settings" in result.stdout
    assert "line 4" in result.stdout


def test_a_running_daemon_that_lacks_portaudio_has_its_remedy_passed_on(tmp_path):
    (tmp_path / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    command = [*TINAMOU, "run", "--config", settings(tmp_path)]
    search_path = os.pathsep.join([str(tmp_path), *sys.path])
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": search_path}) as daemon:
        try:
            wait_until((tmp_path / "state/status.json").exists)
            assert "apt install libportaudio2" in check.checks_as_text(check.run_checks(command[-1]))
        finally:
            daemon.kill()


def test_the_microphone_passes_only_with_sound(tmp_path):
    soundfile.write(tmp_path / "noise.wav", np.random.default_rng(0).normal(0, 0.01, 48_000 * 90), 48_000)
    microphone = VirtualMicrophone()

    def verdict():
        result = tinamou("check", "--config", settings(tmp_path), "--json", env=microphone.env)
        report = json.loads(result.stdout)
        assert result.returncode == (not report["passed"])
        return next((one["passed"], one["detail"]) for one in report["checks"] if one["name"] == "microphone")

    absent = verdict()
    with microphone:
        flat = verdict()
        microphone.play(tmp_path / "noise.wav")
        assert verdict() == (True, "virtual, 48000 Hz, channel 1 of 1, -40 dBFS")
    assert (absent[0], flat[0]) == (False, False)
    assert "Plug it in" in absent[1]
    assert "flat" in flat[1]
