"""What the store knows of each live boot: when it began, and how far its windows reach.

A window is timed from its boot's row whenever it is read. A correction of the clock changes that row, and
the station moves all the boot's windows as soon as one of them arrives with the correction.
"""

import sqlite3
from dataclasses import dataclass

from msgspec.structs import replace

from tinamou.audio.segments import SEGMENT_S
from tinamou.report.messages import Scores
from tinamou.report.windows import TimeOrigin
from tinamou.store.rows import newest_id, read_row
from tinamou.store.schema import BootRow, encode_value

_RESENT_AFTER_STEP = 288  # a day of windows, for subscribers that do not move a boot's windows themselves
_NO_LIMIT = -1  # as SQLite's LIMIT


@dataclass(frozen=True)
class EarlierRun:
    """Where an earlier run in this boot left off."""

    restarts: int = 0
    edge: tuple[str, int] | None = None  # this boot, and the end of its last window
    until_s: float | None = None  # the end of that window's last entry


def read_boot(db: sqlite3.Connection, name: str) -> BootRow | None:
    row = db.execute("SELECT body FROM boots WHERE boot = ?", (name,)).fetchone()
    return read_row(db, row[0], BootRow, f"the time of boot {name}") if row else None


def all_boots(db: sqlite3.Connection) -> list[BootRow]:
    rows = db.execute("SELECT boot, body FROM boots").fetchall()
    boots = (read_row(db, body, BootRow, f"the time of boot {name}") for name, body in rows)
    return [boot for boot in boots if boot]


def write_boot(db: sqlite3.Connection, boot: BootRow) -> None:
    db.execute("REPLACE INTO boots VALUES (?, ?)", (boot.origin.boot, encode_value(boot)))


def count_start(db: sqlite3.Connection, boot: BootRow, uptime_s: float) -> EarlierRun:
    resumed = bool(boot.starts or boot.edge_s)
    if boot.origin.clock == "synced":  # a store that was put back does not know of later corrections
        boot = replace(boot, origin=replace(boot.origin, set_at_s=max(boot.origin.set_at_s, int(uptime_s))))
    # The first start is noted, so that a run killed before its first save is accounted for too.
    write_boot(db, replace(boot, starts=boot.starts + 1, until_s=boot.until_s if resumed else uptime_s))
    edge = (boot.origin.boot, boot.edge_s) if boot.edge_s else None
    return EarlierRun(boot.starts, edge, boot.until_s if resumed else None)


def extend_to_window(db: sqlite3.Connection, window: Scores, until_s: float | None) -> None:
    edge_s = window.uptime_s + window.length_s
    if (boot := read_boot(db, window.boot)) and edge_s > boot.edge_s:
        until_s = max(boot.until_s, edge_s if until_s is None else until_s)
        write_boot(db, replace(boot, edge_s=edge_s, until_s=until_s, setup=window.setup))


def add_boot(db: sqlite3.Connection, origin: TimeOrigin) -> BootRow:
    write_boot(db, boot := BootRow(origin, newest_id(db)))
    return boot


def correct_start(db: sqlite3.Connection, boot: BootRow, origin: TimeOrigin) -> bool:
    """Store a better start time. Return whether windows were put back in the outbox to announce it."""
    known = boot.origin
    if known.clock == "synced":  # of two corrections within one second, the later must still win
        origin = replace(origin, set_at_s=max(origin.set_at_s, known.set_at_s + 1))
    write_boot(db, replace(boot, origin=origin))
    if origin.clock != "synced":
        return False
    if known.clock != "synced":
        count = _NO_LIMIT
    else:  # a link that is mostly down may step the clock by a second or two at every connection
        count = _RESENT_AFTER_STEP if abs(origin.utc_s - known.utc_s) >= SEGMENT_S else 1
    newest = "SELECT id FROM windows WHERE id > ? AND boot = ? ORDER BY id DESC LIMIT ?"
    db.execute(f"INSERT OR IGNORE INTO outbox {newest}", (boot.after_id, origin.boot, count))
    return True
