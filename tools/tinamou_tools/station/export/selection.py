"""The windows that an export is about, each with its site, and an account of those left out."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time
from difflib import get_close_matches
from typing import Any, TextIO

from sqlalchemy import Connection, func, select

from tinamou.analyze.tables import as_text
from tinamou.errors import UsageError
from tinamou.progress import progress
from tinamou.report.messages import Scores
from tinamou_tools.fleet import Fleet
from tinamou_tools.labels.sheets import name_key
from tinamou_tools.station import schema
from tinamou_tools.station.sites import Site, Sites
from tinamou_tools.station.windows import ANY, STORED, read_setups, timed_windows, unpack

_DAY_S = 86_400
_AFTER_SEMICOLON = re.compile(r';(?=[\s"]*[-=+@])')  # a spreadsheet set to semicolons starts a cell there


@dataclass(frozen=True)
class Wishes:
    """Days are the site's own, and both are included. No sensors or labels means all."""

    first: date | None = None
    last: date | None = None
    sensors: Sequence[str] = ()
    labels: Sequence[str] = ()


@dataclass(frozen=True)
class Record:
    """`labels` are the wanted classes that it counts for. `day` is None if its time was never established."""

    window: Scores
    labels: list[str]
    site: Site
    day: date | None


@dataclass
class DayTotals:
    """By class."""

    listened_s: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    detections: Counter[str] = field(default_factory=Counter)

    def add(self, record: Record) -> None:
        for label in record.labels:
            if scores := record.window.classes.get(label):
                self.listened_s[label] += record.window.listened_s
                self.detections[label] += scores.detections


class Selection:
    """The counts are complete once `timed` has been read to its end."""

    def __init__(self, db: Connection, fleet: Fleet | None, wishes: Wishes) -> None:
        self._db, self._wishes = db, wishes
        self.sites = Sites(read_setups(db), fleet)
        self._replays = {row.sensor: row.replays for row in db.execute(select(schema.sensors))}
        self._sensors = sorted(
            {_find("sensor", name, self._replays) for name in wishes.sensors} or self._replays
        )
        common = self.sites.common_names()
        listed = (
            one for setup in self.sites.setups.values() for one in setup.classes if one.kind == "target"
        )
        known = {*db.scalars(select(schema.lineups.c.label)), *(one.name for one in listed)} - {ANY}
        self._labels = {_find("class", typed, known, common.get) for typed in wishes.labels}
        self.written = self.overlapping = 0
        self.seen_sites: set[Site] = set()
        self._own = schema.windows.c.sensor.in_(self._sensors)
        self.untimed_count = self._count(schema.windows.c.start_s.is_(None))

    def timed(self) -> Iterator[Record]:
        """By sensor, then by time."""
        first, last = self._wishes.first or date.min, self._wishes.last or date.max
        from_s, to_s = _midnight_s(first) - _DAY_S, _midnight_s(last) + 2 * _DAY_S  # in any time zone
        with progress("Exporting", self._count(schema.windows.c.start_s.between(from_s, to_s))) as advance:
            for sensor in self._sensors:
                for one in timed_windows(
                    self._db, sensor, from_s, to_s, self._replays[sensor], streamed=True
                ):
                    advance(1)
                    site = self.sites.of(sensor, one.window.setup)
                    if first <= (day := one.window.start.astimezone(site.zone).date()) <= last:
                        self.overlapping += ANY not in one.labels
                        if one.labels:
                            yield self._record(one.window, one.labels, day)

    def untimed(self) -> Iterator[Record]:
        table = schema.windows
        query = STORED.where(self._own, table.c.start_s.is_(None)).order_by(*table.primary_key)
        for row in self._db.execute(query, execution_options={"yield_per": 1000}):
            yield self._record(window := unpack(row), set(window.classes), None)

    def _record(self, window: Scores, counted: set[str], day: date | None) -> Record:
        labels = [label for label in window.classes if label in counted]
        if not window.classes:  # it has not listened for any of its setup's classes
            setup = self.sites.setups.get((window.sensor, window.setup))
            labels = [entry.name for entry in setup.classes if entry.kind == "target"] if setup else [ANY]
        self.written += 1
        self.seen_sites.add(site := self.sites.of(window.sensor, window.setup))
        return Record(
            window, [label for label in labels if not self._labels or label in self._labels], site, day
        )

    def _count(self, condition: Any) -> int:
        return self._db.scalar(select(func.count()).where(self._own, condition)) or 0


class Table:
    """CSV in which no text runs as a formula. Numbers must come as numbers. None is written as `empty`."""

    def __init__(self, out: TextIO, titles: Iterable[str], empty: str = "") -> None:
        self._writer, self._empty = csv.writer(out, lineterminator="\n"), empty
        self._safe: dict[str | None, str] = {}
        self.add(titles)

    def add(self, cells: Iterable[object]) -> None:
        self._writer.writerow([self._text(cell) if isinstance(cell, str | None) else cell for cell in cells])

    def _text(self, cell: str | None) -> str:
        if (text := self._safe.get(cell)) is None:
            if len(self._safe) > 10_000:
                self._safe.clear()
            text = self._safe[cell] = (
                _AFTER_SEMICOLON.sub(";'", as_text(cell or "")).replace("\0", "?") or self._empty
            )
        return text


def _midnight_s(day: date) -> int:
    return int(datetime.combine(day, time(), UTC).timestamp())


def _find(kind: str, typed: str, names: Iterable[str], alias: Callable[[str], str | None] = str) -> str:
    if typed in names:
        return typed
    found = sorted(
        name for name in names if name_key(typed) in (name_key(name), name_key(alias(name) or name))
    )
    if len(found) == 1:
        return found[0]
    near = found or get_close_matches(typed, list(names), n=1, cutoff=0)
    raise UsageError(
        f"The database has no one {kind} '{typed}'." + (f" Did you mean {near[0]!r}?" if near else "")
    )
