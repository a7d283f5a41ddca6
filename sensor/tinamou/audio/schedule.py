"""When to listen. A schedule is a list of rules: spans of the day, and at most one duty cycle within them.

Every day has a sunrise and a sunset, even near the poles. As a polar day approaches, the two meet at solar
midnight, and as a polar night approaches, at solar noon. They stay there until the sun rises or sets again.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache

from astral import Observer, sun

from tinamou.audio.segments import SEGMENT_S
from tinamou.system.clock import ClockReading
from tinamou.system.times import parse_duration_s

_DAY_S = 86_400
_NOON_S = _DAY_S // 2
_EXAMPLES = "Write 'always', or a list such as [sunrise-1h to sunrise+3h, 18:00 to 20:00, 1min every 5min]."


@dataclass(frozen=True)
class TimeOfDay:
    anchor: str  # midnight on the wall clock, sunrise or sunset
    offset_s: float


@dataclass(frozen=True)
class DailySpan:
    start: TimeOfDay
    end: TimeOfDay

    @property
    def overnight(self) -> bool:
        """Judged from the rule's text, so 'sunrise to 08:00' is empty in midwinter, not 23 hours long."""
        match self.start.anchor, self.end.anchor:
            case start, end if start == end:
                return self.end.offset_s < self.start.offset_s
            case "sunset", "sunrise":
                return True
            case "midnight", "sunrise":
                return self.start.offset_s >= _NOON_S
            case "sunset", "midnight":
                return self.end.offset_s <= _NOON_S
            case "sunrise", "midnight":
                return self.end.offset_s == 0
        return False


@dataclass(frozen=True)
class DutyCycle:
    """Counted from midnight UTC, so that all sensors listen at the same time."""

    listen_s: float
    every_s: float


class ScheduleRule:
    """One entry under `schedule:`. `parsed` is None for `always`."""

    def __init__(self, text: str) -> None:
        self.text = " ".join(text.split())
        if len(self.text) > 100:
            raise ValueError(f"this is too long for one rule. {_EXAMPLES}")
        try:
            self.parsed = _parse_rule(
                re.sub("[\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}]", "-", self.text.lower())
            )
        except ValueError as fault:
            raise ValueError(f"'{self.text}' {fault}") from None

    def __str__(self) -> str:
        return self.text


def _parse_rule(text: str) -> DailySpan | DutyCycle | None:
    if text == "always":
        return None
    if " every " in text:
        cycle = DutyCycle(*map(parse_duration_s, text.split(" every ", 1)))
        if not SEGMENT_S <= cycle.listen_s < cycle.every_s <= _DAY_S:
            raise ValueError(f"must listen for {SEGMENT_S}s or more, in a longer period of at most 24h.")
        return cycle
    ends = text.split(" to ") if " to " in text or "sun" in text else text.split("-")
    if len(ends) != 2:
        raise ValueError(f"is not a span or a duty cycle. {_EXAMPLES}")
    span = DailySpan(*(_parse_time_of_day(end.strip()) for end in ends))
    if span.start == span.end:
        raise ValueError("ends when it starts. To listen all day, write 'always'.")
    return span


def _parse_time_of_day(text: str) -> TimeOfDay:
    if match := re.fullmatch(r"(sunrise|sunset)(?: ?([+-]) ?(.+))?", text):
        offset_s = parse_duration_s(match[3]) if match[3] else 0
        if offset_s > _NOON_S:
            raise ValueError(f"is more than 12h from {match[1]}. Use a smaller offset.")
        return TimeOfDay(match[1], -offset_s if match[2] == "-" else offset_s)
    if match := re.fullmatch(r"(\d\d?)[:.h]([0-5]\d)(?::00)?", text):
        if (offset_s := int(match[1]) * 3600 + int(match[2]) * 60) <= _DAY_S:
            return TimeOfDay("midnight", offset_s)
    elif match := re.fullmatch(r"(0?[1-9]|1[0-2])(?:[:.]([0-5]\d))? ?([ap])m", text):
        return TimeOfDay(
            "midnight", int(match[1]) % 12 * 3600 + int(match[2] or 0) * 60 + _NOON_S * (match[3] == "p")
        )
    raise ValueError(f"needs a time such as 06:30 or sunset-30min in place of '{text}'.")


Schedule = tuple[ScheduleRule, ...]
ALWAYS: Schedule = (ScheduleRule("always"),)


class Timetable:
    """A schedule at a place. Raises `ValueError`, with the remedy, where the two do not fit together."""

    def __init__(
        self,
        schedule: Schedule = ALWAYS,
        zone: tzinfo | None = None,
        latitude: float | None = None,
        longitude: float | None = None,
    ) -> None:
        spans = {rule.text: rule.parsed for rule in schedule if isinstance(rule.parsed, DailySpan)}
        cycles = [rule.parsed for rule in schedule if isinstance(rule.parsed, DutyCycle)]
        if not 1 <= len(schedule) <= 100:
            raise ValueError(f"needs from 1 to 100 rules. {_EXAMPLES}")
        if len(cycles) > 1:
            raise ValueError("has two duty cycles. Keep one; it applies within every span.")
        if spans and any(rule.parsed is None for rule in schedule):
            raise ValueError("has both 'always' and a span. Keep one or the other.")
        self._spans, self._cycle, self._zone = list(spans.values()), cycles[0] if cycles else None, zone
        # They are rounded, because the exact second at which a sensor wakes would reveal its location.
        self._coordinates = (
            None if latitude is None or longitude is None else (round(latitude, 1), round(longitude, 1))
        )
        for text, span in spans.items():
            anchors = {span.start.anchor, span.end.anchor}
            if "midnight" in anchors and zone is None:
                raise ValueError(f"'{text}' needs the site's timezone, such as America/Manaus.")
            if anchors != {"midnight"} and self._coordinates is None:
                raise ValueError(f"'{text}' needs the site's latitude and longitude.")
            year = (self._start_and_end_s(span, date(2025, month, 21)) for month in range(1, 13))
            if not any(start_s < end_s for start_s, end_s in year):
                raise ValueError(f"'{text}' ends before it starts all year at this site. Check its two ends.")

    def listens(self, clock: ClockReading) -> bool:
        """An unsynced clock does not know the time of day, so only the duty cycle then applies."""
        return self.listens_at(clock.utc_s) if clock.synced else self._in_duty_cycle(clock.utc_s)

    def listens_at(self, utc_s: float) -> bool:
        if not self._in_duty_cycle(utc_s):
            return False
        today = datetime.fromtimestamp(utc_s, UTC).date()
        days = [today + timedelta(days) for days in range(-3, 3)]
        times = (self._start_and_end_s(span, day) for span in self._spans for day in days)
        return not self._spans or any(start_s <= utc_s < end_s for start_s, end_s in times)

    def _in_duty_cycle(self, utc_s: float) -> bool:
        return self._cycle is None or utc_s % self._cycle.every_s < self._cycle.listen_s

    def _start_and_end_s(self, span: DailySpan, day: date) -> tuple[float, float]:
        last_day = day + timedelta(span.overnight)
        site = self._zone, self._coordinates
        return _utc_s(span.start, day, *site), _utc_s(span.end, last_day, *site)


@lru_cache(maxsize=2048)
def _utc_s(
    time_of_day: TimeOfDay, day: date, zone: tzinfo | None, place: tuple[float, float] | None
) -> float:
    if time_of_day.anchor == "midnight":
        # Adding to a datetime moves the wall clock, whatever daylight saving does.
        return (datetime.combine(day, time(), zone) + timedelta(seconds=time_of_day.offset_s)).timestamp()
    assert place is not None
    observer, solar_zone = Observer(*place), timezone(timedelta(minutes=round(4 * place[1])))
    # Beside the date line, a country's calendar can be a day ahead of the sun's.
    day = datetime.combine(day, time(12), zone or solar_zone).astimezone(solar_zone).date()
    noon = sun.noon(observer, day)
    side, event = (-1, sun.sunrise) if time_of_day.anchor == "sunrise" else (1, sun.sunset)
    with suppress(ValueError):  # astral raises this when the sun stays up or down all day
        event_s = event(observer, day, solar_zone).timestamp()
        if side * (event_s - noon.timestamp()) >= 0:
            return event_s + time_of_day.offset_s
    other_noon = sun.noon(observer, day + timedelta(side)) if sun.elevation(observer, noon) > 0 else noon
    return (noon.timestamp() + other_noon.timestamp()) / 2 + time_of_day.offset_s
