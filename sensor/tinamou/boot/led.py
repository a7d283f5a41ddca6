"""What the Pi's green LED says. The kernel does the blinking, and each pattern also reads upside down."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from pathlib import Path

from tinamou.config import Settings
from tinamou.status import Report
from tinamou.system.files import read_text
from tinamou.vitals import microphone_problems

LED = Path("/sys/class/leds/ACT")


class Signal(Enum):
    """The words for the card, and the LED's files."""

    CONNECTED = "Listening and connected.", ("timer", 1000, 1000)
    STORING = "Listening and storing.", ("heartbeat",)
    ATTENTION = "Listening, but something below needs attention.", ("timer", 100, 2900)
    DEAF = "NOT LISTENING.", ("timer", 100, 100)


def choose(
    settings: Settings, report: Report, failed: Collection[str], accepted: Collection[str] = ()
) -> Signal:
    """`failed` names the checks that failed, and `accepted` those that someone has chosen to let fail."""
    status = report.status
    # At rest by its schedule, the daemon leaves the microphone to the check.
    resting = report.running and status.listening is False and "microphone" not in failed
    if not (status.listening or (resting and not microphone_problems(status))):
        return Signal.DEAF
    # Being offline is no fault, and nor is a clock that waits for the network.
    excused = {
        "broker": report.link != "connected",
        "clock": settings.rtc == "none" and (settings.mqtt is not None or "clock" in accepted),
        "model": "model" in accepted,
    }
    if not all(excused.get(name) for name in failed):
        return Signal.ATTENTION
    visited = settings.mqtt and settings.link == "metered" and "broker" not in failed
    return Signal.CONNECTED if report.link == "connected" or visited else Signal.STORING


def show(signal: Signal) -> None:
    with suppress(OSError):  # not every board has the LED
        for name, value in zip(("trigger", "delay_on", "delay_off"), signal.value[1], strict=False):
            (LED / name).write_text(f"{value}\n")


@contextmanager
def borrowed() -> Iterator[None]:
    before = re.search(r"\[(.+)]", read_text(LED / "trigger") or "")
    try:
        yield
    finally:
        if before:
            (LED / "trigger").write_text(f"{before[1]}\n")
