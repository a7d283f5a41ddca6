"""The recorder against a scripted PortAudio and a fast clock, for the faults that no real rig can make."""

import sys
import threading
import time
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest

from rigs.mosquitto import wait_until
from tinamou.audio import recorder
from tinamou.audio.microphone import MicrophoneSettings
from tinamou.audio.schedule import ScheduleRule, Timetable
from tinamou.audio.segments import RATE_HZ, MicrophoneFormat, Missed, Segment
from tinamou.system.clock import ClockReading


class PortAudio:
    """Stands in for sounddevice and the clock. Time passes only when the recorder waits."""

    class PortAudioError(Exception):
        pass

    def __init__(self):
        self.name, self.rate_hz, self.channels = "USB Audio (hw:1,0)", RATE_HZ, 1
        self.plugged, self.gain, self.overflow = True, 0.1, False
        self.thawed = threading.Event()
        self.thawed.set()
        self.default = SimpleNamespace(device={"input": -1})
        self._initialized, self._exit_handler = 0, lambda: None
        self.now_s, self.opens, self.callback, self.items = 0.0, 0, None, []

    def _initialize(self):
        entry = {"index": 0, "name": self.name, "max_input_channels": self.channels}
        self._devices = [entry | {"default_samplerate": self.rate_hz}] * self.plugged

    def query_devices(self):
        return self._devices

    def InputStream(self, samplerate, channels, callback, **_):
        if (samplerate, channels) != (self.rate_hz, self.channels):
            raise self.PortAudioError("Invalid sample rate")
        self.opens += 1
        return SimpleNamespace(start=lambda: setattr(self, "callback", callback), close=self._close)

    def _close(self):
        self.callback = None
        self.thawed.wait()

    def uptime_s(self):
        return self.now_s

    def read(self):
        return ClockReading("boot", self.now_s, 0, synced=True)

    def wait(self, event, timeout_s):
        def opening():
            running = any(thread.name == "microphone" for thread in threading.enumerate())
            return running and not self.callback and self.thawed.is_set()

        wait_until(lambda: not opening())
        if self.callback:
            self.deliver()
        else:
            self.now_s += timeout_s
            time.sleep(0.002)

    def deliver(self):
        """Half a second: channel n holds a tone of n kHz."""
        self.now_s += 0.5
        if (callback := self.callback) and self.plugged and self.thawed.is_set():
            phase = np.outer(
                np.arange(self.rate_hz // 2) / self.rate_hz, 1000 * np.arange(1, self.channels + 1)
            )
            frames = (self.gain * np.sin(2 * np.pi * phase)).astype(np.float32)
            callback(frames, len(frames), None, SimpleNamespace(input_overflow=self.overflow))
            self.overflow = False

    def wait_for(self, kind, count=1):
        """The next items that are `sound`, or missed for that reason."""
        seen = len(self.items)

        def found():
            return [item for item in self.items[seen:] if getattr(item, "reason", "sound") == kind]

        wait_until(lambda: len(found()) >= count, kind)
        return found()


@pytest.fixture
def card(monkeypatch):
    card = PortAudio()
    monkeypatch.setitem(sys.modules, "sounddevice", card)
    return card


@pytest.fixture
def start(card):
    started = []

    def emit(item):
        card.items.append(item)
        time.sleep(0.01)  # lets the test act between items

    def start(schedule="always", **settings):
        timetable = Timetable((ScheduleRule(schedule),))
        started.append(recorder.Recorder(MicrophoneSettings(**settings), timetable, card, emit))
        started[0].start()
        return started[0]

    yield start
    card.thawed.set()
    started[0].stop()
    assert card.items[0].start_s == 0
    assert card.items[-1].end_s == pytest.approx(card.now_s, abs=1)
    assert all(before.end_s == after.start_s for before, after in pairwise(card.items))


def test_a_microphone_that_appears_late_is_found(card, start):
    card.plugged = False
    listening = start()
    missed = card.wait_for("microphone", 30)
    assert "No microphone was found" in listening.problem
    assert all(item.end_s - item.start_s <= 10 for item in missed)
    card.plugged = True
    card.wait_for("sound")
    assert (listening.problem, listening.stuck) == (None, False)


def test_a_microphone_unplugged_without_a_word_comes_back_under_another_number(card, start):
    listening = start(device="usb audio")
    card.wait_for("sound")
    before, card.plugged = listening.format, False
    card.wait_for("microphone", 2)
    card.name, card.plugged = "USB Audio (hw:3,0)", True
    card.wait_for("sound")
    assert listening.format == before


@pytest.mark.parametrize(
    ("rate_hz", "channels", "channel"), [(48_000, 2, 1), (44_100, 2, 2), (384_000, 1, 1)]
)
def test_a_fussy_microphone_gives_the_chosen_channel_at_48_khz(card, start, rate_hz, channels, channel):
    card.rate_hz, card.channels = rate_hz, channels
    start(channel=channel)
    segment = card.wait_for("sound", 3)[-1]
    assert segment.microphone == MicrophoneFormat("USB Audio", rate_hz, channels, channel)
    assert np.abs(np.fft.rfft(segment.samples)).argmax() == 10 * 1000 * channel
    assert not any(isinstance(item, Missed) for item in card.items[1:])


def test_a_channel_that_the_microphone_lacks_is_named(card, start):
    listening = start(channel=2)
    card.wait_for("microphone")
    assert "it has 1 channel(s), and microphone.channel is 2" in listening.problem


def test_a_flat_microphone_is_missed_reported_and_opened_again(card, start):
    card.gain = 0
    listening = start()
    wait_until(lambda: card.opens > 1)
    assert "flat" in listening.problem
    assert not any(isinstance(item, Segment) for item in card.items)
    card.gain = 0.1
    card.wait_for("sound", 2)
    assert listening.problem is None


def test_an_overflow_is_reported_and_listening_goes_on(card, start, caplog):
    listening = start()
    card.wait_for("sound")
    card.overflow = True
    card.wait_for("sound", 6)
    assert "losing sound" in caplog.text
    assert (listening.problem, card.opens) == (None, 1)


def test_a_close_that_hangs_is_reported_while_the_time_line_goes_on(card, start):
    listening = start()
    listening.close_timeout_s = 1
    card.wait_for("sound")
    card.thawed.clear()
    wait_until(lambda: listening.stuck)
    card.wait_for("microphone", 3)
    assert "frozen" in listening.problem
    listening.stop()
    assert listening.stuck


def test_a_duty_cycle_gives_whole_segments_and_closes_the_microphone_between(card, start):
    listening = start("1min every 5min")
    wait_until(lambda: card.now_s > 700)
    listening.stop()
    assert not listening.stuck
    items = [item for item in card.items if 1 < item.end_s <= 600]
    assert [item.length_s for item in items if isinstance(item, Segment)] == [10] * 12
    assert {item.reason for item in items if isinstance(item, Missed)} == {"schedule"}
    assert card.opens >= 3
    assert card.callback is None
