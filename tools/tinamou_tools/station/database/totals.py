"""Hourly totals. Whatever changes a window marks its hour as stale, and `refresh` counts that hour anew.

A window belongs whole to the hour in which it starts.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, select

from tinamou_tools.station.database import damage, schema
from tinamou_tools.station.database.connection import Database
from tinamou_tools.station.database.setups import SetupKey, read_setups
from tinamou_tools.station.database.stale import HOUR_S
from tinamou_tools.station.database.windows import WindowReader

_HOURS_AT_ONCE = 1000


def refresh(db: Connection) -> int:
    """Does a second's work or less, and returns how many hours that was."""
    stale = schema.stale_hours
    due = db.execute(select(stale).order_by(*stale.primary_key).limit(_HOURS_AT_ONCE)).all()
    if not due:
        return 0
    spans = list(_spans((row.sensor, row.hour_s) for row in due))
    damaged_setups: list[SetupKey] = []
    reader = WindowReader(db, read_setups(db, {row.sensor for row in due}, damaged_setups))
    listened_s: dict[tuple[str, int, str, frozenset[str]], float] = defaultdict(float)
    detections: Counter[tuple[str, int, str, str]] = Counter()
    clone_hours = set()
    for sensor, from_s, to_s in spans:
        for one in reader.timed(sensor, from_s, to_s):
            hour = sensor, one.start_s - one.start_s % HOUR_S, one.window.setup
            if one.on_second_board:
                clone_hours.add(hour[:2])
                continue
            for share in one.shares:
                # Without its setup, each sparse window would add a lineup that is never used again.
                apart = reader.awaits_setup(one.window)
                for lineup in [frozenset([label]) for label in share.labels] if apart else [share.labels]:
                    listened_s[*hour, lineup] += share.listened_s
                for label, scores in share.classes.items():
                    if scores.detections:
                        detections[*hour, label] += scores.detections

    bounds = [{"name": sensor, "from_s": from_s, "to_s": to_s} for sensor, from_s, to_s in spans]
    for table in schema.hours, schema.detections, schema.clone_hours, stale:
        within = table.c.hour_s >= bindparam("from_s"), table.c.hour_s < bindparam("to_s")
        db.execute(delete(table).where(table.c.sensor == bindparam("name"), *within), bounds)
    hours = [
        {"sensor": sensor, "hour_s": hour_s, "setup": setup, "lineup": _id(labels), "listened_s": total_s}
        for (sensor, hour_s, setup, labels), total_s in listened_s.items()
    ]
    heard = [
        {"sensor": sensor, "hour_s": hour_s, "setup": setup, "label": label, "detections": count}
        for (sensor, hour_s, setup, label), count in detections.items()
    ]
    for table, rows in (
        (schema.hours, hours),
        (schema.detections, heard),
        (schema.clone_hours, [{"sensor": sensor, "hour_s": hour_s} for sensor, hour_s in clone_hours]),
        (schema.lineups, _new_lineups(db, {key[3] for key in listened_s})),
    ):
        if rows:
            db.execute(insert(table), rows)
    damage.discard_windows(db, reader.damaged)
    damage.discard_setups(db, damaged_setups)
    return len(due)


def _new_lineups(db: Connection, lineups: set[frozenset[str]]) -> list[dict[str, Any]]:
    table = schema.lineups
    return [
        {"lineup": _id(labels), "label": label}
        for labels in lineups
        if not db.scalar(select(table.c.lineup).where(table.c.lineup == _id(labels)).limit(1))
        for label in labels
    ]


def refresh_all(database: Database) -> None:
    while True:
        with database.writing() as db:
            if not refresh(db):
                return


def _spans(hours: Iterable[tuple[str, int]]) -> Iterator[tuple[str, int, int]]:
    """Sorted hours, joined where they follow each other."""
    span = None
    for sensor, hour_s in hours:
        if span and (span[0], span[2]) == (sensor, hour_s):
            span = sensor, span[1], hour_s + HOUR_S
        else:
            yield from [span] if span else ()
            span = sensor, hour_s, hour_s + HOUR_S
    yield from [span] if span else ()


@lru_cache(256)
def _id(labels: frozenset[str]) -> str:
    return hashlib.sha256("\0".join(sorted(labels)).encode()).hexdigest()[:16]
