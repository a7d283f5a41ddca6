"""Stored windows, and which of them count.

Two live windows are always two measurements. A replayed one may be sound that was scored before: into another
store, or from an overlapping file. So it does not count for a class if a better window with that class
overlaps it at the same site, or comes from the very same recording. Live is better than replayed, then more
listened than less, then newer than older. The rule looks only at a window's neighbours, so the totals of one
hour agree with an export of everything.
"""

import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, Row, bindparam, select

from tinamou.report.messages import Scores, Setup, encode
from tinamou_tools.labels.sheets import name_key
from tinamou_tools.station import schema

ANY = ""  # stands among a window's classes for its time as such
REACH_S = 3600  # a sensor's longest window, but for one that has not listened
_SLACK_S = 9  # less than a segment: a drifting recorder's files overlap by that, and must not cost a window

_decode = msgspec.json.Decoder(Scores).decode
_table = schema.windows
STORED = select(_table.c.start_s, _table.c.clock, _table.c.received_s, _table.c.body)
_IN_SPAN = STORED.where(
    _table.c.sensor == bindparam("sensor"),
    _table.c.start_s >= bindparam("from_s"),
    _table.c.start_s < bindparam("to_s"),
).order_by(_table.c.start_s)


def pack(window: Scores) -> bytes:
    return zlib.compress(encode(window))


def unpack(row: Row[*tuple[Any, ...]]) -> Scores:
    """A row of `STORED`, with the best time that is known."""
    window = _decode(zlib.decompress(row.body))
    if row.start_s is None:
        return window
    start = datetime.fromtimestamp(row.start_s, UTC)
    return replace(window, start=start, end=start + (window.end - window.start), clock=row.clock)


def read_setups(db: Connection, sensor: str | None = None) -> dict[tuple[str, str], Setup]:
    """By sensor and id."""
    query = select(schema.setups).where(schema.setups.c.sensor == sensor) if sensor else select(schema.setups)
    return {(row.sensor, row.id): msgspec.json.decode(row.body, type=Setup) for row in db.execute(query)}


@dataclass
class Counted:
    """`labels` holds the classes that the window counts for, and `ANY` if its time counts."""

    window: Scores
    labels: set[str]
    start_s: int
    received_s: float

    @property
    def end_s(self) -> float:
        return self.window.end.timestamp()

    @property
    def rank(self) -> tuple[object, ...]:
        window = self.window
        return window.clock != "file", window.listened_s, self.received_s, window.stream, window.seq


def timed_windows(
    db: Connection, sensor: str, from_s: int, to_s: int, replays: bool, streamed: bool = False
) -> Iterator[Counted]:
    """Those that start in a span, in order. `replays` says whether the sensor has replayed anything."""
    margin_s = REACH_S if replays else 0
    span = {"sensor": sensor, "from_s": from_s - margin_s, "to_s": to_s + margin_s}
    sites = (
        {setup.id: name_key(setup.site or "") for setup in read_setups(db, sensor).values()}
        if replays
        else {}
    )
    rows = db.execute(_IN_SPAN, span, execution_options={"yield_per": 1000} if streamed else {})
    found = (
        Counted(window := unpack(row), {ANY, *window.classes}, row.start_s, row.received_s) for row in rows
    )
    return (one for one in (count_once(found, sites) if replays else found) if from_s <= one.start_s < to_s)


def count_once(windows: Iterable[Counted], sites: Mapping[str, str]) -> Iterator[Counted]:
    """Takes and gives windows in order of their start. `sites` has each setup's site."""
    waiting: deque[Counted] = deque()
    running: list[Counted] = []
    for one in windows:
        running = [other for other in running if min(other.end_s, other.start_s + REACH_S) > one.start_s]
        while waiting and not (running and waiting[0] is running[0]):
            yield waiting.popleft()
        for other in running:
            worse, better = sorted((one, other), key=lambda counted: counted.rank)
            if _repeats(worse, better, sites):
                worse.labels -= {ANY, *better.window.classes}
        waiting.append(one)
        running.append(one)
    yield from waiting


def _repeats(worse: Counted, better: Counted, sites: Mapping[str, str]) -> bool:
    first, second = worse.window, better.window
    if first.clock != "file" or (first.listened_s and not second.listened_s):
        return False
    shared_s = min(worse.end_s, better.end_s) - max(worse.start_s, better.start_s)
    same_place = first.boot == second.boot or sites.get(first.setup, "") == sites.get(second.setup, "")
    return same_place and shared_s > min(_SLACK_S, (worse.end_s - worse.start_s) / 2)
