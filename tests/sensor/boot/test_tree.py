"""What the technician sees at the tree."""

import subprocess
import time

import pytest
from msgspec.structs import replace

from rigs.simulation import MQTT, write_settings
from tinamou.boot import board, led, show_status
from tinamou.boot.led import LedPattern
from tinamou.check import CheckResult, checks_as_json
from tinamou.config import Settings, load_settings
from tinamou.report.messages import SensorHealth, Status
from tinamou.status import StatusReport
from tinamou.system.clock import Clock

OFFLINE, ONLINE = Settings(rtc="ds3231"), Settings(mqtt=MQTT)
METERED = Settings(mqtt=MQTT, link="metered")


def report(listening=True, link="not connected", codes=(), running=True):
    status = Status(v=1, sensor="s", state="online", listening=listening, health=SensorHealth())
    status = replace(status, problems=tuple(f"A fault of the {code}." for code in codes), problem_codes=codes)
    return StatusReport(running=running, status=status, link=link)


def fake_commands(monkeypatch, check):
    """`tinamou check` prints what `check()` returns, and systemctl succeeds."""

    def run(command, **_):
        return subprocess.CompletedProcess(command, 0, checks_as_json(check()) if "check" in command else "")

    monkeypatch.setattr(subprocess, "run", run)


@pytest.mark.parametrize(
    ("settings", "seen", "failed", "pattern"),
    [
        (ONLINE, report(link="connected"), [], LedPattern.CONNECTED),
        (ONLINE, report(), ["broker", "clock"], LedPattern.STORING),
        (ONLINE, report(link="connected"), ["card"], LedPattern.ATTENTION),
        (ONLINE, report(False, "connected", ("microphone",)), [], LedPattern.NOT_LISTENING),
        (ONLINE, report(link="connected"), ["broker"], LedPattern.ATTENTION),  # it refuses the messages
        (METERED, report(), [], LedPattern.CONNECTED),
        (METERED, report(), ["broker"], LedPattern.STORING),
        (OFFLINE, report(), [], LedPattern.STORING),
        (OFFLINE, report(), ["clock"], LedPattern.ATTENTION),
        (OFFLINE, report(False, running=False), [], LedPattern.NOT_LISTENING),
        (OFFLINE, report(False), [], LedPattern.STORING),  # at rest by its schedule
        (OFFLINE, report(False), ["microphone"], LedPattern.NOT_LISTENING),
    ],
)
def test_the_led_follows_the_state(settings, seen, failed, pattern):
    assert led.choose_pattern(settings, seen, failed) is pattern


@pytest.mark.parametrize("name", ["model", "clock"])
def test_an_edit_that_card_would_refuse_shows_unless_card_was_told_to_allow_it(name):
    assert led.choose_pattern(Settings(), report(), [name]) is LedPattern.ATTENTION
    assert led.choose_pattern(Settings(), report(), [name], [name]) is LedPattern.STORING
    assert (
        led.choose_pattern(OFFLINE, report(), ["clock"], [name]) is LedPattern.ATTENTION
    )  # a clock was fitted since


def test_the_card_follows_for_ten_minutes_and_then_the_led_is_given_back(tmp_path, monkeypatch):
    now_s, asked, early, real_sleep = [0], [], [], time.sleep

    def sleep(length_s):
        now_s[0] += length_s
        real_sleep(0.0005)

    def check():
        asked.append(now_s[0])
        if len(asked) == 1:
            real_sleep(0.02)  # some ticks
            early.append((tmp_path / "delay_on").exists())
        return [CheckResult("microphone", asked[-1] >= 100, ""), CheckResult("model", False, "")]

    def seen(*_):
        bumped = asked and now_s[0] - asked[-1] < 3  # as by a broker that allows a login once
        codes = () if now_s[0] >= 100 else ("microphone",)
        return report(not codes, "not connected" if bumped else "connected", codes)

    (tmp_path / "tinamou").mkdir()
    (tmp_path / "tinamou/accepted.txt").write_text("model\n")
    (tmp_path / "trigger").write_text("none [mmc0] timer")
    monkeypatch.setattr(led, "LED_FOLDER", tmp_path)
    monkeypatch.setattr(Clock, "uptime_s", lambda _: now_s[0])
    monkeypatch.setattr(Clock, "read", lambda _: type("Reading", (), {"synced": True}))
    monkeypatch.setattr(time, "sleep", sleep)
    fake_commands(monkeypatch, check)
    monkeypatch.setattr(show_status, "read_report", seen)
    show_status.show_status(write_settings(tmp_path), tmp_path)
    assert (len(asked), now_s[0]) == (2, 600)
    assert early == [False], "no pattern before the first check has ended"
    assert (tmp_path / "tinamou-status.txt").read_text().startswith("s1: Listening and connected.")
    assert [(tmp_path / name).read_text() for name in ("trigger", "delay_on")] == ["mmc0\n", "1000\n"]


@pytest.mark.parametrize("resting", [False, True])
def test_the_led_recovers_when_the_microphone_is_plugged_back_in(tmp_path, monkeypatch, resting):
    """It is out only while the first check runs, so the daemon's state looks the same before and after."""
    now_s, verdicts, real_sleep = [0], iter([False]), time.sleep

    def sleep(length_s):
        now_s[0] += length_s
        real_sleep(0.0005)

    monkeypatch.setattr(led, "LED_FOLDER", tmp_path)
    monkeypatch.setattr(Clock, "uptime_s", lambda _: now_s[0])
    monkeypatch.setattr(time, "sleep", sleep)
    fake_commands(monkeypatch, lambda: [CheckResult("microphone", next(verdicts, True), "")])
    monkeypatch.setattr(show_status, "read_report", lambda *_: report(listening=not resting))
    show_status.show_status(write_settings(tmp_path), tmp_path)
    assert (tmp_path / "tinamou-status.txt").read_text().startswith("s1: Listening and storing.")


def test_a_change_of_clock_or_link_is_applied_once_and_undone(tmp_path):
    (tmp_path / "config.txt").write_text("[cm5]\nx=1\n")
    changed = load_settings(write_settings(tmp_path, "rtc: DS3231\nlink: metered"))
    assert "one more boot" in board.configure(changed, tmp_path, tmp_path)[0]
    assert board.configure(changed, tmp_path, tmp_path) == []
    assert list(tmp_path.glob("etc/apt/*/*"))
    board.configure(Settings(), tmp_path, tmp_path)
    assert (tmp_path / "config.txt").read_text() == "[cm5]\nx=1\n"
    assert not list(tmp_path.glob("etc/apt/*/*"))
