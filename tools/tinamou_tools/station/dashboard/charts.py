"""Hourly totals as heat maps: a column for each local day, and a row for each hour. No I/O."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta, tzinfo

from tinamou_tools.station.sites import midnight_s

RATE_STEPS = (3, 10, 30, 100)  # detections per listened hour
SHARE_STEPS = (0.25, 0.5, 0.75, 0.95)  # of an hour
_TICKS = 4

GridCell = tuple[int, int]  # column and row


@dataclass(frozen=True)
class DayRange:
    """Both days are included."""

    first: date
    last: date

    @property
    def days(self) -> int:
        return (self.last - self.first).days + 1

    def span_s(self, margin_days: int = 0) -> tuple[int, int]:
        """From its first midnight to its last, in UTC. A day's margin covers every time zone."""
        from_s = midnight_s(self.first)
        return from_s - margin_days * 86_400, from_s + (self.days + margin_days) * 86_400


class HeatMapGrid:
    """An hour that the clocks repeat shares its cell. One that they skip is blank, as is the future."""

    def __init__(self, period: DayRange, zone: tzinfo, now_s: float) -> None:
        self.period, self.cells = period, dict[int, GridCell]()
        self._minute = 0  # of a zone that is not whole hours from UTC
        for hour_s in range(*period.span_s(1), 3600):
            local = datetime.fromtimestamp(hour_s, zone)
            if period.first <= local.date() <= period.last:
                self.cells[hour_s] = (local.date() - period.first).days, local.hour
                self._minute = local.minute
        self.past = _svg_path(cell for hour_s, cell in self.cells.items() if hour_s <= now_s)

    @property
    def hour_ticks(self) -> list[str]:
        return [f"{hour:02}:{self._minute:02}" for hour in range(0, 24, 6)]

    @property
    def day_ticks(self) -> list[tuple[str, date]]:
        """The days to label, each with its position across the map."""
        days = self.period.days
        step = -(-days // _TICKS)
        return [
            (f"{index / days:.2%}", self.period.first + timedelta(index))
            for index in range(0, days - step // 2, step)
        ]


def detection_colour_levels(
    listened_s: Mapping[GridCell, float], detections: Mapping[GridCell, int]
) -> dict[int, str]:
    """An SVG path for each shade. Shade 0 is listening with nothing heard. Not listening has no path."""
    shades: dict[int, list[GridCell]] = defaultdict(list)
    for cell, count in detections.items():
        if effort_s := listened_s.get(cell):
            shades[1 + bisect_right(RATE_STEPS, count * 3600 / effort_s)].append(cell)
    shades[0] = [cell for cell, effort_s in listened_s.items() if effort_s]  # the others are drawn over it
    return {shade: _svg_path(cells) for shade, cells in sorted(shades.items())}


def listening_colour_levels(listened_s: Mapping[GridCell, float]) -> dict[int, str]:
    """An SVG path for each shade, by the share of each hour that was listened to."""
    shades: dict[int, list[GridCell]] = defaultdict(list)
    for cell, effort_s in listened_s.items():
        if effort_s:
            shades[1 + bisect_right(SHARE_STEPS, effort_s / 3600)].append(cell)
    return {shade: _svg_path(cells) for shade, cells in sorted(shades.items())}


def _svg_path(cells: Iterable[GridCell]) -> str:
    """A rectangle for each unbroken run in a column."""
    runs: list[list[int]] = []
    for column, row in sorted(set(cells)):
        if runs and runs[-1][0] == column and runs[-1][1] + runs[-1][2] == row:
            runs[-1][2] += 1
        else:
            runs.append([column, row, 1])
    return "".join(f"M{column} {row}h1v{length}h-1z" for column, row, length in runs)
