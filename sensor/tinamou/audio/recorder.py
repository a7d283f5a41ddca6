"""The thread that turns the microphone into a time line, whatever the microphone does.

    asleep     outside the schedule; the microphone is closed
    opening    until the first sound; a failure is tried again, for ever
    listening  until the schedule ends, or sound stops arriving, or stays flat
    closing
    stuck      opening or closing has hung; only a new process gets PortAudio back

PortAudio does not report an unplugged or frozen device, so health is judged by sound arriving. Any call into
it can hang, so those calls have a thread of their own, and the time line goes on meanwhile.
"""

import logging
import queue
import threading
from collections.abc import Callable
from dataclasses import replace

import soxr

from tinamou.audio.microphone import MicrophoneError, MicrophoneSettings, open_microphone
from tinamou.audio.schedule import Timetable
from tinamou.audio.segments import RATE_HZ, Floats, MicrophoneFormat, MissedReason, Segment, TimelineItem
from tinamou.audio.timeline import STALL_S, Timeline
from tinamou.system.clock import Clock

log = logging.getLogger(__name__)

_TICK_S = 1.0
_REPORT_S = 5.0
_RETRY_S = 5.0
_HUNG_S = 30.0
_HUNG_FROM_START_S = 600.0  # a restart has just failed to help, so another can wait
_STOP_S = 5.0
_QUEUE_BLOCKS = 20
_FLAT_SEGMENTS = 6  # then the device is opened again, which revives some

_STALLED = "The microphone stopped delivering sound. Check its cable and the power supply."
FLAT_SIGNAL_PROBLEM = "The microphone delivers a flat signal. Check that it is connected and not muted."
_OVERFLOWED = "The microphone is losing sound. Check the power supply, and what else runs on this machine."
_HUNG = "The microphone is frozen. If a restart does not help, plug it in again."


class _Capture(threading.Thread):
    """One opening of the microphone."""

    def __init__(self, settings: MicrophoneSettings, clock: Clock) -> None:
        super().__init__(name="microphone", daemon=True)
        self._settings, self._clock = settings, clock
        self._settled = self._lost = False
        self._resampler: soxr.ResampleStream | None = None
        self._blocks: queue.Queue[tuple[Floats, float, bool]] = queue.Queue(_QUEUE_BLOCKS)
        self.closing = threading.Event()
        self.format: MicrophoneFormat | None = None
        self.problem = _STALLED

    def run(self) -> None:
        try:
            with open_microphone(self._settings, self._on_block) as self.format:
                self.closing.wait()
        except MicrophoneError as fault:
            self.problem = str(fault)

    def _on_block(self, block: Floats, overflowed: bool) -> None:
        try:
            self._blocks.put_nowait((block, self._clock.uptime_s(), overflowed or self._lost))
            self._lost = False
        except queue.Full:
            self._lost = True

    def next_block(self) -> tuple[Floats, float, bool] | None:
        """A block at 48 kHz, when it arrived, and whether sound was lost before it. Waits for a tick."""
        try:
            block, arrived_s, overflowed = self._blocks.get(timeout=_TICK_S)
        except queue.Empty:
            return None
        if self.format is None:
            return None
        if self.format.rate_hz != RATE_HZ:
            self._resampler = self._resampler or soxr.ResampleStream(self.format.rate_hz, RATE_HZ, 1)
            block = self._resampler.resample_chunk(block)
        # The first block holds the click of switching on, which would make a dead microphone look alive.
        settled, self._settled = self._settled, True
        return (block, arrived_s, overflowed) if settled else None


class Recorder:
    """Calls `emit`, which must not block, about every 10 s or sooner, from `start` until `stop`.

    `format` is the one last opened. `problem` says in words why there is no sound. Once `stuck`, the time
    line goes on as missed, and the process should exit.
    """

    def __init__(
        self,
        settings: MicrophoneSettings,
        timetable: Timetable,
        clock: Clock,
        emit: Callable[[TimelineItem], None],
    ) -> None:
        self._settings, self._timetable, self._clock, self._emit = settings, timetable, clock, emit
        self._thread = threading.Thread(target=self._run, name="recorder", daemon=True)
        self._stopping = threading.Event()
        self._reason: MissedReason = "stopped"
        self.format: MicrophoneFormat | None = None
        self.problem: str | None = None
        self.stuck = False

    @property
    def _asleep(self) -> bool:
        return not self._timetable.listens(self._clock.read())

    def start(self, from_s: float | None = None) -> None:
        """The time line begins at `from_s`, by default now. Up to now it is missed as `stopped`."""
        self._timeline = Timeline(self._clock.uptime_s() if from_s is None else from_s)
        self._miss("stopped")
        self._thread.start()

    def stop(self) -> None:
        """Emit the part segment and end the time line."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        try:
            while not self._stopping.is_set():
                if self.stuck:
                    self._wait(_TICK_S)
                elif self._asleep:
                    if self._reason != "schedule":
                        self._miss("schedule")
                    self._wait(_TICK_S)
                else:
                    self._record()
            self._miss(self._reason)
        except Exception:
            log.exception("The recorder failed.")
            self.problem, self.stuck = "The recorder failed. The log says why.", True

    def _record(self) -> None:
        capture = _Capture(self._settings, self._clock)
        capture.start()
        reason = self._listen(capture)
        self._miss(reason)
        self._close(capture)
        if reason == "microphone" and not self.stuck:
            self._wait(_RETRY_S)

    def _listen(self, capture: _Capture) -> MissedReason:
        """Returns why it ended."""
        heard_s, flowing, overflowed_s = self._clock.uptime_s(), False, -_HUNG_S
        flat_before = self._timeline.flat_segments
        while not self._stopping.is_set():
            if (arrival := capture.next_block()) is None:
                silent_s = self._clock.uptime_s() - heard_s
                if not capture.is_alive() or silent_s > (STALL_S if flowing else _HUNG_S / 2):
                    self._report(capture.problem)
                    return "microphone"
                if not flowing and silent_s > _REPORT_S:
                    self._miss("microphone")
                continue
            block, heard_s, overflowed = arrival
            if not flowing and capture.format != self.format:
                self.format = capture.format
                log.info("Listening to %s.", self.format)
            flowing, overflowed_s = True, heard_s if overflowed else overflowed_s
            items = self._timeline.hear(block, heard_s, overflowed)
            flat = self._timeline.flat_segments
            self._report(
                FLAT_SIGNAL_PROBLEM if flat else _OVERFLOWED if heard_s - overflowed_s < _HUNG_S else None
            )
            self._send(items)
            # Asked between segments, so that a minute of a duty cycle is six whole segments.
            if items and self._asleep:
                return "schedule"
            flat_before = min(flat_before, flat)
            if flat - flat_before >= _FLAT_SEGMENTS:
                return "microphone"
        return "stopped" if flowing else self._reason

    def _close(self, capture: _Capture) -> None:
        capture.closing.set()
        waited_s, patience_s = 0.0, _HUNG_S if self.format else _HUNG_FROM_START_S
        while waited_s < (_STOP_S if self._stopping.is_set() else patience_s):
            capture.join(_TICK_S)
            if not capture.is_alive():
                return
            waited_s += _TICK_S
            self._tick()
        self._miss("microphone")
        self._report(_HUNG)
        self.stuck = True

    def _wait(self, length_s: float) -> None:
        self._stopping.wait(length_s)
        self._tick()

    def _tick(self) -> None:
        if self._clock.uptime_s() - self._timeline.end_s >= _REPORT_S:
            self._miss(self._reason)

    def _miss(self, reason: MissedReason) -> None:
        self._reason = reason
        self._send(self._timeline.miss(self._clock.uptime_s(), reason))

    def _send(self, items: list[TimelineItem]) -> None:
        for item in items:
            self._emit(replace(item, microphone=self.format) if isinstance(item, Segment) else item)

    def _report(self, problem: str | None) -> None:
        if problem != self.problem:
            log.log(logging.WARNING if problem else logging.INFO, problem or "The microphone works again.")
        self.problem = problem
