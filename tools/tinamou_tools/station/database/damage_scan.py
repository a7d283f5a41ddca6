"""A slow pass over the database, which finds damaged rows while the sensors still hold their windows."""

import math
from typing import Any

from sqlalchemy import Connection, tuple_

from tinamou.report.messages import Scores
from tinamou_tools.station.database import ingest, schema, set_aside
from tinamou_tools.station.database.amendments import amended_position, read_amendments, stored_position
from tinamou_tools.station.database.setups import SetupKey, stored_setups
from tinamou_tools.station.database.windows import SELECT_WINDOWS, WindowRow, window_as_sent
from tinamou_tools.station.intake import IncomingMessages

_ROWS_AT_ONCE = 200
_BETWEEN_PASSES_S = 3600
_PRIMARY_KEY = list(schema.windows.primary_key)


class DamageScan:
    """A pass begins at once, and again an hour after the last one ended."""

    def __init__(self) -> None:
        self._last_key: tuple[Any, ...] | None = None
        self._stepped_s = -math.inf

    def step(self, db: Connection, now_s: float) -> list[SetupKey]:
        """Checks the next few windows. Returns the setups that were damaged, and so are missing."""
        if self._last_key is None and now_s - self._stepped_s < _BETWEEN_PASSES_S:
            return []
        # A step that fails, as on a page that the database cannot read, ends the pass. Trying it again at
        # once would keep the collector from its other work.
        after, self._last_key, self._stepped_s = self._last_key, None, now_s
        query, setups = SELECT_WINDOWS.order_by(*_PRIMARY_KEY).limit(_ROWS_AT_ONCE), list[SetupKey]()
        if after:
            query = query.where(tuple_(*_PRIMARY_KEY) > after)
        else:
            stored_setups(db, None, setups)
            set_aside.discard_setups(db, setups)
            set_aside.discard_statuses(db)
        rows = db.execute(query).all()
        _check_windows(db, list(rows))
        self._last_key = tuple(rows[-1][: len(_PRIMARY_KEY)]) if len(rows) == _ROWS_AT_ONCE else None
        return setups


def _check_windows(db: Connection, rows: list[WindowRow]) -> None:
    """Only the message has a checksum. A row whose other columns disagree is stored anew from its message."""
    damaged_amendments: list[str] = []
    amendments = read_amendments(db, damaged_amendments)
    unreadable: list[WindowRow] = []
    inconsistent: list[tuple[WindowRow, Scores]] = []
    for row in rows:
        if (window := window_as_sent(row)) is None:
            unreadable.append(row)
            continue
        copied = all(getattr(row, name) == getattr(window, name) for name in ("setup", "boot", "uptime_s"))
        position = stored_position(row._mapping)
        if not copied or not (damaged_amendments or position == amended_position(row._mapping, amendments)):
            inconsistent.append((row, window))
    set_aside.discard_windows(db, [*unreadable, *(row for row, _ in inconsistent)])
    for row, window in inconsistent:
        ingest.store_messages(db, IncomingMessages([window], by_card=True), row.received_s)
