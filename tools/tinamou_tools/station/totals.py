"""Hourly totals. Whatever changes a window marks its hour as stale, and `refresh` counts that hour anew.

A window belongs whole to the hour in which it starts.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache

from sqlalchemy import Connection, bindparam, delete, insert, select

from tinamou_tools.station import schema
from tinamou_tools.station.database import Database, upsert
from tinamou_tools.station.windows import timed_windows

HOUR_S = 3600
_HOURS_AT_ONCE = 1000


def mark_stale(db: Connection, starts: Iterable[tuple[str, int]], replayers: set[str]) -> None:
    """`starts` are of windows, by sensor. A window can displace replayed ones in the hours beside its own."""
    own = {(sensor, start_s - start_s % HOUR_S) for sensor, start_s in starts}
    beside = {
        (sensor, hour_s + step) for sensor, hour_s in own if sensor in replayers for step in (-HOUR_S, HOUR_S)
    }
    upsert(db, schema.stale_hours, [{"sensor": sensor, "hour_s": hour_s} for sensor, hour_s in own | beside])


def refresh(db: Connection) -> int:
    """Does a second's work or less, and returns how many hours that was."""
    stale, sensors = schema.stale_hours, schema.sensors
    query = select(stale, sensors.c.replays).join(sensors, sensors.c.sensor == stale.c.sensor)
    due = db.execute(query.order_by(stale.c.sensor, stale.c.hour_s).limit(_HOURS_AT_ONCE)).all()
    if not due:
        return 0
    spans = list(_spans((row.sensor, row.hour_s, row.replays) for row in due))
    listened_s: dict[tuple[str, int, str, frozenset[str]], float] = defaultdict(float)
    detections: Counter[tuple[str, int, str, str]] = Counter()
    for span in spans:
        for one in timed_windows(db, *span):
            window = one.window
            if one.labels:
                hour = window.sensor, one.start_s - one.start_s % HOUR_S, window.setup
                listened_s[*hour, frozenset(one.labels)] += window.listened_s
                for label, scores in window.classes.items():
                    if scores.detections and label in one.labels:
                        detections[*hour, label] += scores.detections

    bounds = [{"name": sensor, "from_s": from_s, "to_s": to_s} for sensor, from_s, to_s, _ in spans]
    for table in schema.hours, schema.detections, stale:
        within = table.c.hour_s >= bindparam("from_s"), table.c.hour_s < bindparam("to_s")
        db.execute(delete(table).where(table.c.sensor == bindparam("name"), *within), bounds)
    lineups = {key[3] for key in listened_s}
    upsert(
        db,
        schema.lineups,
        [{"lineup": _id(labels), "label": label} for labels in lineups for label in labels],
    )
    hours = [
        {"sensor": sensor, "hour_s": hour_s, "setup": setup, "lineup": _id(labels), "listened_s": total_s}
        for (sensor, hour_s, setup, labels), total_s in listened_s.items()
    ]
    heard = [
        {"sensor": sensor, "hour_s": hour_s, "setup": setup, "label": label, "detections": count}
        for (sensor, hour_s, setup, label), count in detections.items()
    ]
    for table, rows in (schema.hours, hours), (schema.detections, heard):
        if rows:
            db.execute(insert(table), rows)
    return len(due)


def refresh_all(database: Database) -> None:
    while True:
        with database.writing() as db:
            if not refresh(db):
                return


def _spans(hours: Iterable[tuple[str, int, bool]]) -> Iterator[tuple[str, int, int, bool]]:
    """Sorted hours, joined where they follow each other."""
    span = None
    for sensor, hour_s, replays in hours:
        if span and (span[0], span[2]) == (sensor, hour_s):
            span = sensor, span[1], hour_s + HOUR_S, replays
        else:
            yield from [span] if span else ()
            span = sensor, hour_s, hour_s + HOUR_S, replays
    yield from [span] if span else ()


@lru_cache(256)
def _id(labels: frozenset[str]) -> str:
    return hashlib.sha256("\0".join(sorted(labels)).encode()).hexdigest()[:16]
