"""The patterns of the Pi's green LED. The kernel blinks it, and they stay distinct on an inverted LED."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from pathlib import Path

from tinamou.config import Settings
from tinamou.status import StatusReport
from tinamou.status_reporter import microphone_problems
from tinamou.system.files import read_text

LED_FOLDER = Path("/sys/class/leds/ACT")


class LedPattern(Enum):
    """Each value is the headline of the card's status file, and the values for the LED's sysfs files."""

    CONNECTED = "Listening and connected.", ("timer", 1000, 1000)
    STORING = "Listening and storing.", ("heartbeat",)
    ATTENTION = "Listening, but something below needs attention.", ("timer", 100, 2900)
    NOT_LISTENING = "NOT LISTENING.", ("timer", 100, 100)


def choose_pattern(
    settings: Settings, report: StatusReport, failed: Collection[str], accepted: Collection[str] = ()
) -> LedPattern:
    """`failed` names the checks that failed, and `accepted` those that someone has chosen to let fail."""
    status = report.status
    # Outside its schedule the daemon has closed the microphone, so only the check knows whether it works.
    resting = report.running and status.listening is False and "microphone" not in failed
    if not (status.listening or (resting and not microphone_problems(status))):
        return LedPattern.NOT_LISTENING
    # Being offline is not a fault, and nor is a clock that waits for the network.
    excused = {
        "broker": report.link != "connected",
        "clock": settings.rtc == "none" and (settings.mqtt is not None or "clock" in accepted),
        "model": "model" in accepted,
    }
    if not all(excused.get(name) for name in failed):
        return LedPattern.ATTENTION
    connects_on_schedule = settings.mqtt and settings.link == "metered" and "broker" not in failed
    return LedPattern.CONNECTED if report.link == "connected" or connects_on_schedule else LedPattern.STORING


def show(pattern: LedPattern) -> None:
    with suppress(OSError):  # not every board has the LED
        for name, value in zip(("trigger", "delay_on", "delay_off"), pattern.value[1], strict=False):
            (LED_FOLDER / name).write_text(f"{value}\n")


@contextmanager
def restored_afterwards() -> Iterator[None]:
    before = re.search(r"\[(.+)]", read_text(LED_FOLDER / "trigger") or "")
    try:
        yield
    finally:
        if before:
            (LED_FOLDER / "trigger").write_text(f"{before[1]}\n")
