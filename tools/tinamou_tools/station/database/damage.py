"""Stored rows that cannot be read. The collector names them, sets them aside and asks for them again."""

import logging
import time
from collections.abc import Iterable

from sqlalchemy import Connection, delete, select, update

from tinamou_tools.station.database import gaps, schema
from tinamou_tools.station.database.sensor_state import SensorState
from tinamou_tools.station.database.set_aside import printable, set_aside
from tinamou_tools.station.database.setups import SetupKey
from tinamou_tools.station.database.stale import mark_stale
from tinamou_tools.station.database.windows import WindowRow
from tinamou_tools.station.intake import RefusedMessage

log = logging.getLogger(__name__)

_windows = schema.windows


def window_name(row: WindowRow) -> str:
    return printable(f"window {row.seq} of stream {row.stream} of {row.sensor}")


def setup_name(key: SetupKey) -> str:
    return printable(f"setup {key[1]} of {key[0]}")


def discard_windows(db: Connection, rows: Iterable[WindowRow]) -> None:
    for row in {(row.sensor, row.stream, row.seq, row.reuse): row for row in rows}.values():
        same_seq = _windows.c.sensor == row.sensor, _windows.c.stream == row.stream, _windows.c.seq == row.seq
        if db.scalar(select(_windows.c.seq).where(*same_seq, _windows.c.reuse != row.reuse)):
            db.execute(delete(_windows).where(*same_seq, _windows.c.reuse == row.reuse))
        else:
            gaps.ask_again(db, row.sensor, row.stream, row.seq)
        mark_stale(db, [(row.owner, row.start_s), (row.sensor, row.reported_s)])
        _report(db, f"{row.sensor}/scores", window_name(row), row.body)


def discard_setups(db: Connection, keys: Iterable[SetupKey]) -> None:
    """The collector asks for every setup that it lacks."""
    table = schema.setups
    for key in keys:
        gone = delete(table).where(table.c.sensor == key[0], table.c.id == key[1])
        _report(db, f"{key[0]}/setup/{key[1]}", setup_name(key), db.scalar(gone.returning(table.c.body)))


def discard_statuses(db: Connection) -> None:
    table = schema.sensors
    for row in db.execute(select(table).where(table.c.status.is_not(None))).all():
        if not SensorState(**row._mapping).last_status():
            db.execute(update(table).where(table.c.sensor == row.sensor).values(status=None))
            _report(db, f"{row.sensor}/status", printable(f"status of {row.sensor}"), row.status)


def _report(db: Connection, topic: str, name: str, body: object) -> None:
    reason = f"The stored {name} is damaged. It is left out until the sensor sends it again."
    log.warning("%s Check the station's disk.", reason)
    payload = body if isinstance(body, bytes) else str(body).encode()
    set_aside(db, [RefusedMessage("damaged", topic, reason, payload)], time.time())
