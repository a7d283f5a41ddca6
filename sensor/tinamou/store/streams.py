"""The names of streams, and which of them a status lists.

No name comes from stored state, because that can be put back from a copy or cloned. So a sensor that starts
daily has hundreds of streams. A station learns where each one ends from the status, which lists them in turn.
"""

import hashlib
import secrets
import sqlite3

from tinamou.report.messages import HeldRange, Scores, Status, encode

_NAME_DIGITS = 12  # two of a sensor's 100,000 streams share a name with a chance of 1 in 50,000
_MOST_LISTED = 20  # a station takes a shorter list as complete
_NEWEST_LISTED = 4


def random_stream() -> str:
    return secrets.token_hex(_NAME_DIGITS // 2)


def stream_named_by(window: Scores) -> str:
    """A stream for this window alone. Every copy of the store gives the same window the same name."""
    return hashlib.sha256(encode(window)).hexdigest()[:_NAME_DIGITS]


def held_ranges(db: sqlite3.Connection, sensor: str) -> dict[str, HeldRange]:
    """What a status lists: the newest streams, those unlisted since a delivery, and the longest unlisted."""
    query = f"""
        SELECT streams.rowid, stream, sensor,
            max(CAST(last AS INTEGER), (SELECT max(seq) FROM windows WHERE stream = streams.stream)),
            (SELECT min(seq) FROM windows WHERE stream = streams.stream) low
        FROM streams LEFT JOIN listed USING (stream) WHERE low IS NOT NULL
        ORDER BY streams.rowid > (SELECT max(rowid) FROM streams) - {_NEWEST_LISTED} DESC, turn, random()
        LIMIT {_MOST_LISTED}
    """
    return {
        stream: HeldRange(first=first, last=last, sensor=None if named == sensor else named)
        for _, stream, named, last, first in sorted(db.execute(query))
    }


def mark_listed(db: sqlite3.Connection, status: Status) -> None:
    """Send the listed streams to the back of the queue."""
    if len(status.streams or ()) < _MOST_LISTED:  # all streams fit in one status, so nothing is written
        return
    (turn,) = db.execute("SELECT coalesce(max(turn), 0) + 1 FROM listed").fetchone()
    rows = [(turn, stream) for stream in status.streams or ()]
    if status.health and status.health.backlog:
        # The station cannot tell a lost window from one in the backlog, so a newly delivered stream is
        # listed again. Only the streams that were in the queue move back.
        db.executemany("UPDATE listed SET turn = ? WHERE stream = ?", rows)
    else:
        db.executemany("REPLACE INTO listed (turn, stream) VALUES (?, ?)", rows)


def forget_empty_streams(db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM streams WHERE NOT EXISTS (SELECT 1 FROM windows WHERE stream = streams.stream)")
    db.execute("DELETE FROM listed WHERE stream NOT IN (SELECT stream FROM streams)")
