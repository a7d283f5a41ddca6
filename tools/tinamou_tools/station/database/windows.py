"""Reading stored windows: at their best time, as amended, and past any that are damaged."""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, Row, bindparam, select

from tinamou.model.names import name_key
from tinamou.report.messages import Scores, Setup, encode
from tinamou_tools.station.database import schema
from tinamou_tools.station.database.amendments import reassigned_setup
from tinamou_tools.station.database.overlaps import ANY_CLASS, LONGEST_WINDOW_S, TimedWindow, resolve_overlaps
from tinamou_tools.station.database.setups import SetupKey

WindowRow = Row[*tuple[Any, ...]]

_decode = msgspec.json.Decoder(Scores).decode
_table = schema.windows
SELECT_WINDOWS = select(_table)
_IN_SPAN = SELECT_WINDOWS.where(
    _table.c.owner == bindparam("name"),
    _table.c.start_s >= bindparam("from_s"),
    _table.c.start_s < bindparam("to_s"),
).order_by(_table.c.start_s, *_table.primary_key)


class DamagedWindowError(Exception):
    """A row of `windows` cannot be read."""


def compress_window(window: Scores) -> bytes:
    return zlib.compress(encode(window))


def window_as_sent(row: WindowRow) -> Scores:
    """The message in a row of `SELECT_WINDOWS`. Raises `DamagedWindowError`."""
    try:
        return _decode(zlib.decompress(row.body))
    except (zlib.error, msgspec.DecodeError, ValueError, TypeError) as fault:
        raise DamagedWindowError from fault


def amended_window(row: WindowRow) -> Scores:
    """The same, with the best time that is known, and as amended."""
    window = window_as_sent(row)
    if row.reassigned_by:
        setup = reassigned_setup(window.setup, row.reassigned_by)
        window = replace(window, sensor=row.owner or row.sensor, setup=setup)
    if row.start_s is None:
        return window
    try:
        start = datetime.fromtimestamp(row.start_s, UTC)
        end = start + (window.end - window.start)
    except (ValueError, OverflowError, OSError, TypeError) as fault:
        raise DamagedWindowError from fault
    return replace(window, start=start, end=end, clock="file" if window.clock == "file" else "synced")


def readable_windows(
    rows: Iterable[WindowRow], damaged: list[WindowRow]
) -> Iterator[tuple[WindowRow, Scores]]:
    """Each row with its window. Rows that cannot be read are added to `damaged`."""
    for row in rows:
        try:
            window = amended_window(row)
        except DamagedWindowError:
            damaged.append(row)
        else:
            yield row, window


class WindowReader:
    """For one transaction. `damaged` gathers the rows that it had to pass over."""

    def __init__(self, db: Connection, setups: Mapping[SetupKey, Setup]) -> None:
        self._db, self._setups = db, setups
        self.damaged: list[WindowRow] = []
        self._lineups: dict[SetupKey, frozenset[str]] = {}
        self._sites = {key: name_key(setup.site or "") for key, setup in setups.items()}
        first_met: dict[tuple[str, str], int] = {}
        self._board_order = {
            key: first_met.setdefault((setup.sensor, setup.board), len(first_met) + 1)
            for key, setup in setups.items()
            if setup.board
        }

    def timed(self, sensor: str, from_s: int, to_s: int, streamed: bool = False) -> Iterator[TimedWindow]:
        """The windows that start in a span, in order."""
        span = {"name": sensor, "from_s": from_s - LONGEST_WINDOW_S, "to_s": to_s + LONGEST_WINDOW_S}
        rows = self._db.execute(_IN_SPAN, span, execution_options={"yield_per": 1000} if streamed else {})
        counted = resolve_overlaps(self._counted(*pair) for pair in readable_windows(rows, self.damaged))
        return (one for one in counted if from_s <= one.start_s < to_s)

    def labels(self, window: Scores) -> frozenset[str]:
        """`ANY_CLASS`, and the classes that the window is known to be scored for."""
        key = window.sensor, window.setup
        if window.v == 1 or not window.listened_s or key not in self._setups:
            return _lineup(tuple(window.classes))
        if key not in self._lineups:
            self._lineups[key] = _lineup(tuple(entry.name for entry in self._setups[key].targets))
        lineup = self._lineups[key]
        return lineup if lineup.issuperset(window.classes) else lineup.union(window.classes)

    def awaits_setup(self, window: Scores) -> bool:
        """A sparse window names only the classes that it heard. Its setup tells which others are zeros."""
        return window.v == 2 and bool(window.listened_s) and (window.sensor, window.setup) not in self._setups

    def _counted(self, row: WindowRow, window: Scores) -> TimedWindow:
        key = window.sensor, window.setup
        site, board_order = self._sites.get(key, ""), self._board_order.get(key, 0)
        return TimedWindow(
            window, row.start_s, self.labels(window), row.received_s, row.reuse > 0, site, board_order
        )


@lru_cache(256)
def _lineup(labels: tuple[str, ...]) -> frozenset[str]:
    """Cached, so that windows share one set and its hash is worked out once."""
    return frozenset((ANY_CLASS, *labels))
