"""What is wrong with each sensor, and so which needs a visit first. No I/O."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from tinamou.report.messages import Status
from tinamou_tools.station.database.sensor_state import SensorState

WORST_FIRST = ("offline", "deaf", "cloned", "never heard", "site ended", "behind", "wrong clock", "problem")
_URGENT = WORST_FIRST[:3]
_OVERDUE_S = 600
_MOST_SKEW_S = 300
_CLONE_GONE_S = 86_400
_RECENT_S = 7 * 86_400
_IN_FLIGHT = 2  # this many missing windows may simply be on their way


@dataclass
class SensorCondition:
    """`sensor` is None if only the fleet CSV knows it. The counts are of windows."""

    name: str
    sensor: SensorState | None
    now_s: float
    site: str = ""
    retired: bool = False
    replay: bool = False
    to_come: int = 0
    lost: int = 0
    untimed: int = 0
    cloned_s: int | None = None  # the last hour in which a second board used its name
    end_notice: str | None = None  # if its newest window is from after its row of the fleet CSV ended
    status: Status | None = field(init=False)
    faults: dict[str, str] = field(init=False)  # a word of WORST_FIRST, and a sentence

    def __post_init__(self) -> None:
        self.status = self.sensor.last_status() if self.sensor else None
        self.faults = {} if self.retired else dict(self._faults())
        if self.end_notice and self.sensor and self.now_s - self.sensor.newest_s < _RECENT_S:
            self.faults["site ended"] = self.end_notice
        if self.problems and not self.faults:
            self.faults = {"problem": ""}

    @property
    def problems(self) -> tuple[str, ...]:
        """The problems that the sensor itself reports."""
        return (self.status.problems or ())[:10] if self.status and not self.retired else ()

    @property
    def rank(self) -> tuple[object, ...]:
        return [word not in self.faults for word in WORST_FIRST], self.retired, self.name

    @property
    def badges(self) -> list[tuple[str, str]]:
        """Each badge is a word and its CSS class."""
        if self.faults:
            return [(word, "bad" if word in _URGENT else "warn") for word in self.faults]
        state = self.sensor and self.sensor.state
        if self.retired or self.replay or not state:
            return [("retired" if self.retired else "replay" if self.replay else "no status", "calm")]
        return [("resting" if self.status and self.status.listening is False else state, "good")]

    def _faults(self) -> Iterator[tuple[str, str]]:
        sensor, status = self.sensor, self.status
        if sensor is None:
            yield "never heard", "It is in the fleet CSV, and nothing has come from it."
            return
        silent_s = self.now_s - (sensor.seen_s or self.now_s)
        next_s = status.next_s if status and status.next_s else 300
        if sensor.state == "offline" and not self.replay:
            yield "offline", "It has stopped, or lost its power or its network."
        elif silent_s > next_s + max(_OVERDUE_S, next_s / 4) and not self.replay:
            yield "offline", f"Its report is {duration_text(silent_s - next_s)} overdue."
        if sensor.deaf:
            yield "deaf", "Its microphone gives no sound."
        if self.cloned_s is not None and sensor.newest_s - self.cloned_s < _CLONE_GONE_S:
            yield (
                "cloned",
                "Two boards send under this name at once, and the second is left out of the totals. "
                "Prepare its card again, with a name of its own.",
            )
        factor = status.health.processing_factor if status and status.health else None
        if self.to_come > _IN_FLIGHT:
            yield "behind", f"{self.to_come:,} windows have not reached the station."
        elif factor is not None and factor < 1:
            yield "behind", "It scores more slowly than it hears, and drops sound."
        if abs(sensor.skew_s) > _MOST_SKEW_S:
            direction = "fast" if sensor.skew_s > 0 else "slow"
            yield "wrong clock", f"Its clock is {duration_text(abs(sensor.skew_s))} {direction}."
        elif not self.replay and (status.clock == "unsynced" if status else self.untimed):
            yield "wrong clock", "Until its clock is set, its windows have no date."


def duration_text(length_s: float) -> str:
    for unit, unit_s in ("days", 86_400), ("hours", 3600), ("minutes", 60):
        if length_s >= 2 * unit_s:
            return f"{length_s / unit_s:,.0f} {unit}"
    return "a minute"
