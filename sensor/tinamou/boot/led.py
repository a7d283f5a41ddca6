"""What the Pi's green LED says. The kernel does the blinking, and each pattern also reads upside down."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from pathlib import Path

from tinamou.config import Settings
from tinamou.status import StatusReport
from tinamou.status_reporter import microphone_problems
from tinamou.system.files import read_text

LED = Path("/sys/class/leds/ACT")


class LedPattern(Enum):
    """The words for the card, and the LED's files."""

    CONNECTED = "Listening and connected.", ("timer", 1000, 1000)
    STORING = "Listening and storing.", ("heartbeat",)
    ATTENTION = "Listening, but something below needs attention.", ("timer", 100, 2900)
    DEAF = "NOT LISTENING.", ("timer", 100, 100)


def choose_pattern(
    settings: Settings, report: StatusReport, failed: Collection[str], accepted: Collection[str] = ()
) -> LedPattern:
    """`failed` names the checks that failed, and `accepted` those that someone has chosen to let fail."""
    status = report.status
    # At rest by its schedule, the daemon leaves the microphone to the check.
    resting = report.running and status.listening is False and "microphone" not in failed
    if not (status.listening or (resting and not microphone_problems(status))):
        return LedPattern.DEAF
    # Being offline is no fault, and nor is a clock that waits for the network.
    excused = {
        "broker": report.link != "connected",
        "clock": settings.rtc == "none" and (settings.mqtt is not None or "clock" in accepted),
        "model": "model" in accepted,
    }
    if not all(excused.get(name) for name in failed):
        return LedPattern.ATTENTION
    visited = settings.mqtt and settings.link == "metered" and "broker" not in failed
    return LedPattern.CONNECTED if report.link == "connected" or visited else LedPattern.STORING


def show(signal: LedPattern) -> None:
    with suppress(OSError):  # not every board has the LED
        for name, value in zip(("trigger", "delay_on", "delay_off"), signal.value[1], strict=False):
            (LED / name).write_text(f"{value}\n")


@contextmanager
def restored_afterwards() -> Iterator[None]:
    before = re.search(r"\[(.+)]", read_text(LED / "trigger") or "")
    try:
        yield
    finally:
        if before:
            (LED / "trigger").write_text(f"{before[1]}\n")
