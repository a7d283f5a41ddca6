"""The shipped unit, under a real systemd."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile

from rigs.needs import program
from rigs.pulse import VirtualMicrophone
from rigs.systemd import UNIT, Systemd
from tinamou.model.bundle import SHIPPED

CONFIG = "/etc/tinamou/tinamou.yaml"
# Nothing listens on that port, in the container's own network.
SETTINGS = """
models: europe20
microphone: {device: virtual}
window: 10s
store_mb: 5
clips: {enabled: yes}
mqtt: {url: 'mqtt://127.0.0.1:1883'}
"""
WATCHDOG_S = 20
# Only the worker hangs. The recorder and the publisher go on, so they must not be what feeds the watchdog.
HANG_ON_REQUEST = """
import os, threading
from tinamou.model.classifier import Ensemble

def hung_score(self, samples, score=Ensemble.score):
    if os.path.exists("/etc/tinamou/hang"):
        threading.Event().wait()
    return score(self, samples)

Ensemble.score = hung_score
"""


def test_the_package_carries_the_unit():
    assert (SHIPPED / "systemd/tinamou.service").read_text() == UNIT.read_text()


def test_the_sandbox_is_tight():
    command = [program("systemd-analyze"), "security", "--offline=true", "--threshold=25", UNIT]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert "Overall exposure level" in result.stdout


@pytest.mark.timeout(900)  # the first run builds the container's root
def test_the_unit_outlasts_a_missing_microphone_and_broker_and_restarts_a_hung_worker(tmp_path):
    microphone = VirtualMicrophone()
    microphone.folder.chmod(0o755)
    systemd = Systemd(tmp_path, {"/opt/pulse": microphone.folder})
    systemd.write("tinamou/tinamou.yaml", SETTINGS)
    systemd.write("tinamou/python/sitecustomize.py", HANG_ON_REQUEST)
    systemd.write("asound.conf", microphone.alsa_settings("/opt/pulse/socket"))
    systemd.write(
        "systemd/system/tinamou.service.d/quick.conf", f"[Service]\nWatchdogSec={WATCHDOG_S}\nRestartSec=1\n"
    )
    soundfile.write(tmp_path / "noise.wav", np.random.default_rng(0).normal(0, 0.01, 8000 * 600), 8000)

    def status():
        return json.loads(systemd.run("/opt/tinamou/bin/tinamou", "status", "--config", CONFIG, "--json"))

    def fed_for_s():
        stamps = [int(systemd.show(f"{name}TimestampMonotonic")) for name in ("Watchdog", "ActiveEnter")]
        return (stamps[0] - stamps[1]) / 1e6

    with systemd:
        bounds = re.search(r"CapBnd:\t(\w+)", Path(f"/proc/{systemd.pid}/status").read_text())[1]
        assert not int(bounds, 16) & 1 << 25, "the container must not be able to set the host's clock"

        systemd.run("systemctl", "start", "tinamou")
        assert systemd.show("SubState") == "running", systemd.journal
        assert "tinamou.service:" not in systemd.run("journalctl", "--priority=warning")  # no misspelled key
        systemd.wait_until(lambda: fed_for_s() > WATCHDOG_S, "the watchdog to be fed without a microphone")
        assert systemd.show("NRestarts") == "0"
        assert re.match("Not listening, not connected.*microphone", systemd.show("StatusText"))
        assert "microphone" in systemd.run("journalctl", "--identifier=tinamou", "--priority=warning")

        with microphone:
            microphone.play(tmp_path / "noise.wav")
            systemd.wait_until(lambda: systemd.run("find", "/var/lib/tinamou", "-name", "*.flac"), "a clip")
            assert systemd.show("NRestarts") == "0"

            hang = systemd.write("tinamou/hang", "")
            systemd.wait_until(lambda: "Watchdog timeout" in systemd.journal, "the watchdog to bite")
            hang.unlink()
            systemd.wait_until(
                lambda: systemd.show("NRestarts") == "1" and systemd.show("SubState") == "running",
                "a restart",
            )
            assert "in hung_score" in systemd.journal

            systemd.run("systemctl", "stop", "tinamou")
            assert systemd.show("Result") == "success"
        report = status()
        assert report["last_day"]["listened_s"] > 0
        assert report["last_day"]["missed_s"]["microphone"] >= WATCHDOG_S - 10


def test_the_unit_never_gives_up_and_may_ask_whether_the_clock_is_synced(tmp_path):
    systemd = Systemd(tmp_path)
    ask = (
        "import ctypes as c; print('adjtimex', c.CDLL(None).adjtimex(c.create_string_buffer(512))); exit(78)"
    )
    systemd.write("bin/tinamou", f'#!/bin/sh\nexec /usr/bin/python3 -c "{ask}"\n')
    systemd.write("systemd/system/tinamou.service.d/quick.conf", "[Service]\nRestartSec=0\n")
    with systemd:
        systemd.run("systemctl", "start", "--no-block", "tinamou")
        systemd.wait_until(
            lambda: int(systemd.show("NRestarts")) > 10, "more restarts than the default limit"
        )
        assert re.search(r"adjtimex \d", systemd.journal)
