"""Which hourly totals must be counted again."""

from collections.abc import Iterable

from sqlalchemy import Connection

from tinamou_tools.station.database import schema
from tinamou_tools.station.database.connection import upsert

HOUR_S = 3600


def mark_stale(db: Connection, starts: Iterable[tuple[str | None, int | None]]) -> None:
    """`starts` has the owner and start of changed windows. A window can overlap those of the next hours."""
    hours = {
        (owner, start_s - start_s % HOUR_S + step_s)
        for owner, start_s in starts
        if owner and isinstance(start_s, int) and abs(start_s) < 2**40  # a damaged row can hold anything
        for step_s in (-HOUR_S, 0, HOUR_S)
    }
    upsert(db, schema.stale_hours, [{"sensor": sensor, "hour_s": hour_s} for sensor, hour_s in hours])
