"""The time since boot, which never jumps, and the best estimate of when that boot began in UTC."""

import ctypes
import secrets
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tinamou.system.files import read_number, read_text

_MIN_STEP_S = 1.0
_EARLIEST_UTC_S = 1_735_689_600  # 2025: a real-time clock that shows less has never been set
_RTC_SLACK_S = 5.0
_CRYSTAL_DRIFT = 1e-4
_TIME_ERROR = 5  # from <sys/timex.h>
_TIMESYNCD_FLAG = "run/systemd/timesync/synchronized"


@dataclass(frozen=True)
class ClockReading:
    """A moment `t` seconds after this boot is `boot_utc_s + t` in Unix time, and a guess unless `synced`."""

    boot: str
    uptime_s: float
    boot_utc_s: float
    synced: bool

    @property
    def utc_s(self) -> float:
        return self.boot_utc_s + self.uptime_s


def kernel_is_synced() -> bool:
    """Whether chrony or ntpd, fed by a network or GPS, has told the kernel that the time is right."""
    if sys.platform != "linux":
        return True  # a laptop keeps its own time
    query = ctypes.create_string_buffer(512)  # a zeroed `struct timex` only reads
    return bool(0 <= ctypes.CDLL(None).adjtimex(query) < _TIME_ERROR)


def rtc_times_s(root: Path) -> list[int]:
    """The Unix time of each real-time clock that has been set."""
    readings = (read_number(path) or 0 for path in sorted(root.glob("sys/class/rtc/rtc*/since_epoch")))
    return [rtc_s for rtc_s in readings if rtc_s >= _EARLIEST_UTC_S]


def rtc_agrees(root: Path, utc_s: float, uptime_s: float) -> bool:
    """Whether a real-time clock has been set, and the system's time came from it.

    One that lost its battery is unreadable or starts again in 1970 or 2000, while the system resumes from the
    last time that it saved. The two then differ by far more than their crystals can drift apart.
    """
    slack_s = _RTC_SLACK_S + _CRYSTAL_DRIFT * uptime_s
    return any(abs(rtc_s - utc_s) <= slack_s for rtc_s in rtc_times_s(root))


class Clock:
    """Safe to share between threads. Where the system names no boot, each process counts as one."""

    def __init__(
        self, root: Path = Path("/"), kernel_is_synced: Callable[[], bool] = kernel_is_synced
    ) -> None:
        self._root = root
        self._kernel_is_synced = kernel_is_synced
        self.boot = (read_text(root / "proc/sys/kernel/random/boot_id") or secrets.token_hex(4))[:8]
        self._last = ClockReading(self.boot, 0, 0, synced=False)

    def uptime_s(self) -> float:
        """Counts through a suspend, so that time asleep shows as missed."""
        if sys.platform == "linux":
            return time.clock_gettime(time.CLOCK_BOOTTIME)
        if sys.platform == "darwin":
            return time.clock_gettime(time.CLOCK_MONOTONIC)
        return time.monotonic()

    def wait(self, event: threading.Event, timeout_s: float) -> None:
        """Wait until `event` is set, or for `timeout_s`. A simulated clock can skip the time instead."""
        event.wait(timeout_s)

    def read(self) -> ClockReading:
        """`boot_utc_s` changes only when the system's time steps. A sync holds until such a step."""
        # Check for a sync first. Otherwise a sync between the two steps would mark the old time as synced.
        synced = read_text(self._root / _TIMESYNCD_FLAG) is not None or self._kernel_is_synced()
        # A pause between the two calls can only lower the difference, so the largest is the most accurate.
        boot_utc_s = max(time.time() - self.uptime_s() for _ in range(3))
        last, uptime_s = self._last, self.uptime_s()
        if abs(boot_utc_s - last.boot_utc_s) < _MIN_STEP_S:
            boot_utc_s, synced = last.boot_utc_s, synced or last.synced
        synced = synced or rtc_agrees(self._root, boot_utc_s + uptime_s, uptime_s)
        self._last = reading = ClockReading(self.boot, uptime_s, boot_utc_s, synced)
        return reading
