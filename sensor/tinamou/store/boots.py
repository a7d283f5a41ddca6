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
from tinamou.store.schema import Boot, freeze

_RESENT_AFTER_STEP = 288  # a day of windows, for subscribers that do not move a boot's windows themselves
_ALL = -1  # as SQLite's LIMIT


@dataclass(frozen=True)
class Resumption:
    """Where an earlier run in this boot left off: its last window's edge, and its last entry's end."""

    restarts: int = 0
    edge: tuple[str, int] | None = None
    until_s: float | None = None


def read_boot(db: sqlite3.Connection, name: str) -> Boot | None:
    row = db.execute("SELECT body FROM boots WHERE boot = ?", (name,)).fetchone()
    return read_row(db, row[0], Boot, f"the time of boot {name}") if row else None


def all_boots(db: sqlite3.Connection) -> list[Boot]:
    rows = db.execute("SELECT boot, body FROM boots").fetchall()
    boots = (read_row(db, body, Boot, f"the time of boot {name}") for name, body in rows)
    return [boot for boot in boots if boot]


def write_boot(db: sqlite3.Connection, boot: Boot) -> None:
    db.execute("REPLACE INTO boots VALUES (?, ?)", (boot.origin.boot, freeze(boot)))


def note_start(db: sqlite3.Connection, boot: Boot, uptime_s: float) -> Resumption:
    resumed = bool(boot.starts or boot.edge_s)
    if boot.origin.clock == "synced":  # a store that was put back does not know of later corrections
        boot = replace(boot, origin=replace(boot.origin, set_at_s=max(boot.origin.set_at_s, int(uptime_s))))
    # The first start is noted, so that a run killed before its first save is accounted for too.
    write_boot(db, replace(boot, starts=boot.starts + 1, until_s=boot.until_s if resumed else uptime_s))
    edge = (boot.origin.boot, boot.edge_s) if boot.edge_s else None
    return Resumption(boot.starts, edge, boot.until_s if resumed else None)


def note_window(db: sqlite3.Connection, window: Scores, until_s: float | None) -> None:
    edge_s = window.uptime_s + window.length_s
    if (boot := read_boot(db, window.boot)) and edge_s > boot.edge_s:
        until_s = max(boot.until_s, edge_s if until_s is None else until_s)
        write_boot(db, replace(boot, edge_s=edge_s, until_s=until_s, setup=window.setup))


def add_boot(db: sqlite3.Connection, origin: TimeOrigin) -> Boot:
    write_boot(db, boot := Boot(origin, newest_id(db)))
    return boot


def correct(db: sqlite3.Connection, boot: Boot, origin: TimeOrigin) -> bool:
    """Give the boot a better start. Return whether windows were put back in the outbox to carry it."""
    known = boot.origin
    if known.clock == "synced":  # of two corrections within one second, the later must still win
        origin = replace(origin, set_at_s=max(origin.set_at_s, known.set_at_s + 1))
    write_boot(db, replace(boot, origin=origin))
    if origin.clock != "synced":
        return False
    if known.clock != "synced":
        count = _ALL
    else:  # a link that is mostly down may step the clock by a second or two at every connection
        count = _RESENT_AFTER_STEP if abs(origin.utc_s - known.utc_s) >= SEGMENT_S else 1
    newest = "SELECT id FROM windows WHERE id > ? AND boot = ? ORDER BY id DESC LIMIT ?"
    db.execute(f"INSERT OR IGNORE INTO outbox {newest}", (boot.after, origin.boot, count))
    return True


def was_corrected_after_its_last_window(boot: Boot) -> bool:
    return boot.origin.clock == "synced" and 0 < boot.edge_s <= boot.origin.set_at_s
