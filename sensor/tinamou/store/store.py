"""One SQLite store: the open window, every window and its segments, and which of them wait to be sent.

Each method that adds something ends with a synced commit, so a window that can be read has reached the disk.
Acknowledgements ride along with a later commit: losing one only sends a window twice.
"""

import secrets
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from tinamou.report.messages import HeldRange, Scores, Setup, Status
from tinamou.report.windows import Draft, Entry, Epoch, repair, summarise
from tinamou.store import retention
from tinamou.store.schema import DamageError, fact, freeze, set_fact, thaw

T = TypeVar("T")

_ACKS_PER_COMMIT = 100
_LISTED_STREAMS = 20
_MOST_CELLS = 6000  # windows times classes, in one answer
_BY_KEY = "SELECT id FROM windows WHERE stream = ? AND seq = ?"
_WINDOWS = "SELECT id, body, boot, utc_s, clock FROM windows LEFT JOIN boots USING (boot)"


class _Piece(NamedTuple):
    """Some entries of the open window, with its edges."""

    epoch: Epoch
    start_s: int
    end_s: int
    entries: tuple[Entry, ...]


@dataclass(frozen=True)
class Resumption:
    """Where an earlier run in this boot left off: its last window's edge, and its last entry's end."""

    restarts: int = 0
    edge: tuple[str, int] | None = None
    until_s: float | None = None


@dataclass(frozen=True)
class Holdings:
    backlog: int
    streams: dict[str, HeldRange]
    given_up: dict[str, int]


class Store:
    """Not for two threads at once. Any method can raise one of `UNREADABLE`."""

    def __init__(self, db: sqlite3.Connection, board: str, cap_bytes: int) -> None:
        self.db, self.board, self._cap_bytes = db, board, cap_bytes
        self._open_saved = 0  # entries of the open window
        self._loose_acks = 0
        self._expired_day: int | None = None
        # The start of the open window, if a failing disk had it and it has become a window of its own.
        self.rescued_head: Draft | None = None
        # Changes whenever windows that a reader has passed may be waiting again.
        self.generation = object()

    def leftover(self) -> Draft | None:
        """The open window, as far as it was saved."""
        draft = None
        for setup, body in self.db.execute("SELECT setup, body FROM open ORDER BY id").fetchall():
            epoch, start_s, end_s, entries = thaw(body, _Piece)
            draft = Draft(
                self.setup(setup), epoch, start_s, end_s, (draft.entries if draft else ()) + entries
            )
        return draft

    def close_leftover(self) -> None:
        """Make a window of what a killed run left open."""
        if draft := self.leftover():
            self.db.execute("DELETE FROM open")
            self.save(draft.cut_short(), None)
        # A killed run may have written a window and not synced it. This commit does, before it can be sent.
        set_fact(self.db, "opened", secrets.token_hex(4))
        self.db.commit()

    def start_afresh(self) -> None:
        """After a time in memory: what was open here has been counted there."""
        self.db.execute("DELETE FROM open")
        self.db.execute("DELETE FROM facts WHERE name = 'stream'")
        self.db.commit()

    def recall(self, name: str, kind: type[T], default: T) -> T:
        return fact(self.db, f"value {name}", kind, default)

    def remember(self, name: str, value: object) -> None:
        set_fact(self.db, f"value {name}", value)
        self.commit()

    def note_listed(self, status: Status) -> None:
        """A broker has acknowledged this status."""

    def deployment(self, site: str) -> str:
        known, deployment = fact(self.db, "deployment", tuple[str, str], ("", ""))
        if known != site or not deployment:
            deployment = secrets.token_hex(4)
            set_fact(self.db, "deployment", (site, deployment))
            self.db.commit()
        return deployment

    def resume(self, epoch: Epoch, uptime_s: float) -> Resumption:
        self.set_clock(epoch)
        query = "SELECT starts, edge_s, until_s FROM boots WHERE boot = ?"
        starts, edge_s, until_s = self.db.execute(query, (epoch.boot,)).fetchone()
        # The first start is noted, so that a run killed before its first save is accounted for too.
        values = starts + 1, until_s if starts or edge_s else uptime_s, epoch.boot
        self.db.execute("UPDATE boots SET starts = ?, until_s = ? WHERE boot = ?", values)
        self.db.commit()
        edge = (epoch.boot, edge_s) if edge_s else None
        return Resumption(starts, edge, until_s if starts or edge_s else None)

    def set_clock(self, epoch: Epoch) -> None:
        """Times every window of a live boot. Those that went out under a guess go again once it is synced."""
        row = self.db.execute(
            "SELECT utc_s, clock, after FROM boots WHERE boot = ?", (epoch.boot,)
        ).fetchone()
        values = epoch.utc_s, epoch.clock, epoch.boot
        if row is None:
            insert = "INSERT INTO boots (utc_s, clock, boot, after) VALUES (?, ?, ?, ?)"
            self.db.execute(insert, (*values, self.newest_id()))
        elif epoch.improves_on(Epoch(epoch.boot, row[0], row[1])):
            self.db.execute("UPDATE boots SET utc_s = ?, clock = ? WHERE boot = ?", values)
            if epoch.clock != row[1]:
                again = "INSERT OR IGNORE INTO outbox SELECT id FROM windows WHERE id > ? AND boot = ?"
                self.db.execute(again, (row[2], epoch.boot))
                self.generation = object()
        else:
            return
        self.db.commit()

    def save(
        self, closed: Sequence[Draft], draft: Draft | None, replayed: Mapping[str, float] | None = None
    ) -> list[Scores]:
        """Number the closed windows; keep the open one's new entries and a replay's progress. All or none."""
        windows = []
        draft = next(iter(self._uncounted(draft)), None) if draft else None
        for one in chain.from_iterable(map(self._uncounted, closed)):
            self.add_setup(one.setup)
            number = self.next_number(one.setup.sensor) or self._new_stream(one.setup.sensor)
            windows.append(summarise(one, *number))
            self.add_window(windows[-1], one.entries)
        if closed:
            self.db.execute("DELETE FROM open")
            self._open_saved = 0
        if draft and len(draft.entries) > self._open_saved:
            self.add_setup(draft.setup)
            piece = _Piece(draft.epoch, draft.start_s, draft.end_s, draft.entries[self._open_saved :])
            self.db.execute("INSERT INTO open (setup, body) VALUES (?, ?)", (draft.setup.id, freeze(piece)))
            self._open_saved = len(draft.entries)
        self.db.executemany("REPLACE INTO replayed VALUES (?, ?)", (replayed or {}).items())
        self.commit()
        return windows

    def commit(self) -> None:
        self.db.commit()
        self._loose_acks = 0

    def make_room(self) -> None:
        if (day := retention.odometer_s(self.db) // retention.DAY_S) != self._expired_day:
            retention.expire(self.db)
            self._expired_day = day
        retention.keep_within(self.db, self._cap_bytes)

    def next_number(self, sensor: str) -> tuple[str, int] | None:
        """None if a new stream is due. A cloned card must not go on with its source's numbers."""
        board, named, stream = fact(self.db, "stream", tuple[str, str, str], ("", "", ""))
        row = self.db.execute("SELECT last FROM streams WHERE stream = ?", (stream,)).fetchone()
        return (stream, row[0] + 1) if row and (board, named) == (self.board, sensor) else None

    def _new_stream(self, sensor: str) -> tuple[str, int]:
        set_fact(self.db, "stream", (self.board, sensor, stream := secrets.token_hex(4)))
        return stream, 1

    def _uncounted(self, draft: Draft) -> list[Draft]:
        head = self.rescued_head
        if not head or (head.epoch.boot, head.start_s) != (draft.epoch.boot, draft.start_s):
            return [draft]
        rest = draft.entries[len(head.entries) :]
        return [replace(draft, start_s=min(head.end_s, draft.end_s - 1), entries=rest)] if rest else []

    def add_setup(self, setup: Setup) -> None:
        if not self.db.execute("SELECT 1 FROM setups WHERE id = ?", (setup.id,)).fetchone():
            self.db.execute("INSERT INTO setups VALUES (?, false, ?)", (setup.id, freeze(setup)))

    def add_window(self, window: Scores, entries: tuple[Entry, ...] | None) -> None:
        """As waiting, unless it is here already."""
        if self.db.execute(_BY_KEY, (window.stream, window.seq)).fetchone():
            return
        odometer_s = retention.odometer_s(self.db) + window.length_s
        row = self.db.execute(
            "INSERT INTO windows VALUES (NULL, ?, ?, ?, ?, ?)",
            (window.stream, window.seq, window.boot, odometer_s, freeze(window)),
        ).lastrowid
        self.db.execute("INSERT INTO outbox VALUES (?)", (row,))
        if entries:
            self.db.execute("INSERT INTO segments VALUES (?, ?)", (row, freeze(entries)))
        self.db.execute(
            "INSERT INTO streams VALUES (?, ?, ?) "
            "ON CONFLICT (stream) DO UPDATE SET last = max(last, excluded.last)",
            (window.stream, window.sensor, window.seq),
        )
        edge_s = window.uptime_s + window.length_s
        self.db.execute(
            "UPDATE boots SET edge_s = max(edge_s, ?), until_s = max(until_s, ?) WHERE boot = ?",
            (edge_s, entries[-1].end_s if entries else edge_s, window.boot),
        )

    def acknowledge(self, windows: Iterable[Scores]) -> None:
        """One that left as a guess and was repaired on the way stays waiting."""
        synced = "SELECT 1 FROM boots WHERE boot = ? AND clock = 'synced'"
        for window in windows:
            if window.clock != "unsynced" or not self.db.execute(synced, (window.boot,)).fetchone():
                self.db.execute(f"DELETE FROM outbox WHERE id = ({_BY_KEY})", (window.stream, window.seq))
                self._loose_acks += 1
        if self._loose_acks >= _ACKS_PER_COMMIT:
            self.commit()

    def set_setup_waiting(self, setup_id: str, waiting: bool) -> None:
        """A setup waits from when it is sent until it is acknowledged, even if its windows get through."""
        update = "UPDATE setups SET waiting = ? WHERE id = ? AND waiting != ?"
        self.db.execute(update, (waiting, setup_id, waiting))

    def offer_setup(self, setup_id: str) -> Setup | None:
        """None where the store that a window came from has failed since."""
        if not self.db.execute("SELECT 1 FROM setups WHERE id = ?", (setup_id,)).fetchone():
            return None
        self.set_setup_waiting(setup_id, True)
        return self.setup(setup_id)

    def waiting_setups(self) -> list[str]:
        return [row[0] for row in self.db.execute("SELECT id FROM setups WHERE waiting").fetchall()]

    def setup(self, setup_id: str) -> Setup:
        row = self.db.execute("SELECT body FROM setups WHERE id = ?", (setup_id,)).fetchone()
        if row is None:
            raise DamageError(f"setup {setup_id} is missing")
        return thaw(row[0], Setup)

    def waiting(
        self, after: int, limit: int, skipped_sensors: Sequence[str] = ()
    ) -> list[tuple[int, Scores]]:
        """Undelivered windows, oldest first, each with the `after` that leads on from it."""
        marks = ", ".join("?" * len(skipped_sensors))
        return self._windows(
            f"JOIN outbox USING (id) WHERE outbox.id > ? AND stream NOT IN "
            f"(SELECT stream FROM streams WHERE sensor IN ({marks})) ORDER BY outbox.id LIMIT ?",
            (after, *skipped_sensors, limit),
        )

    def delivered(self, stream: str, first: int, last: int, limit: int) -> list[Scores]:
        """What a request to resend can get. Waiting windows are on their way in any case."""
        where = "WHERE stream = ? AND seq BETWEEN ? AND ? AND id NOT IN (SELECT id FROM outbox)"
        return [
            window
            for _, window in self._windows(f"{where} ORDER BY seq LIMIT ?", (stream, first, last, limit))
        ]

    def windows(self, after: int, limit: int) -> list[tuple[int, Scores]]:
        """All windows, oldest first, each with the `after` that leads on from it."""
        return self._windows("WHERE id > ? ORDER BY id LIMIT ?", (after, limit))

    def newest_id(self) -> int:
        return int(self.db.execute("SELECT coalesce(max(id), 0) FROM windows").fetchone()[0])

    def newest(self, before: int | None, limit: int) -> list[tuple[int, Scores]]:
        return self._windows("WHERE id < ? ORDER BY id DESC LIMIT ?", (before or 2**62, limit))

    def entries(self, stream: str, seq: int) -> tuple[Entry, ...] | None:
        """A window's segments and missed stretches, if they are still held."""
        row = self.db.execute(f"SELECT body FROM segments WHERE id = ({_BY_KEY})", (stream, seq)).fetchone()
        return thaw(row[0], tuple[Entry, ...]) if row else None

    def _windows(self, clause: str, values: Sequence[object]) -> list[tuple[int, Scores]]:
        """Fewer than asked for where they have very many classes, so that memory stays bounded."""
        found, cells = [], 0
        for row, body, boot, utc_s, clock in self.db.execute(f"{_WINDOWS} {clause}", values).fetchall():
            window = thaw(body, Scores)
            live = clock and window.clock != "file"
            found.append((row, repair(window, Epoch(boot, utc_s, clock)) if live else window))
            if (cells := cells + len(window.classes)) >= _MOST_CELLS:
                break
        return found

    def replayed_s(self, recording: str) -> float:
        row = self.db.execute("SELECT done_s FROM replayed WHERE recording = ?", (recording,)).fetchone()
        return float(row[0]) if row else 0

    def backlog(self) -> int:
        return int(self.db.execute("SELECT count(*) FROM outbox").fetchone()[0])

    def undelivered(self) -> int:
        return self.backlog() + len(self.waiting_setups())

    def lost_windows(self) -> int:
        return retention.given_up(self.db).get("undelivered_windows", 0)

    def holdings(self, sensor: str) -> Holdings:
        query = (
            "SELECT stream, sensor, last, (SELECT min(seq) FROM windows WHERE stream = streams.stream) low "
            "FROM streams WHERE low IS NOT NULL ORDER BY rowid DESC LIMIT ?"
        )
        streams = {
            stream: HeldRange(first=first, last=last, sensor=None if named == sensor else named)
            for stream, named, last, first in reversed(self.db.execute(query, (_LISTED_STREAMS,)).fetchall())
        }
        return Holdings(self.backlog(), streams, retention.given_up(self.db))
