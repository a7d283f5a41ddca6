"""The queries of the store: the open window, the windows and their segments, and which wait to be sent.

Each method that adds something ends with a synced commit, so a window that can be read has reached the disk.
Acknowledgements are saved by a later commit, because losing one only sends a window twice.
"""

import secrets
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from functools import cache, partial
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from tinamou.audio.segments import SEGMENT_S, Missed
from tinamou.report.messages import HeldRange, Scores, Setup, Status
from tinamou.report.window_message import correct_times, summarise_window
from tinamou.report.windows import OpenWindow, TimelineEntry, TimeOrigin
from tinamou.store import boots, retention, rows, streams
from tinamou.store.boots import EarlierRun
from tinamou.store.rows import read_fact, read_row, record_damaged_row, write_fact
from tinamou.store.schema import decode_value, encode_value

T = TypeVar("T")

_ACKS_PER_COMMIT = 100
_MOST_CELLS = 6000  # in one answer. A cell is one class in one window, or four of its listed segments
_ID_BY_KEY = "SELECT id FROM windows WHERE stream = ? AND seq = ?"


class _OpenWindowRow(NamedTuple):
    """About a minute of the open window's entries, with that window's edges."""

    origin: TimeOrigin
    start_s: int
    end_s: int
    entries: tuple[TimelineEntry, ...]


class Store:
    """Only one thread may use it at a time. A damaged row raises nothing, but a damaged file can."""

    def __init__(self, db: sqlite3.Connection, board: str, cap_bytes: int) -> None:
        self.db, self._board, self._cap_bytes = db, board, cap_bytes
        self._stream, self._last_seq = streams.random_stream(), 0
        self._last_setup: Setup | None = None  # a cache, because a large model's setup is slow to decode
        self._saved_entries = 0  # of the open window
        self._uncommitted_acks = 0
        self._expired_day: int | None = None
        self._waiting_after = 0  # the id at which `next_waiting` goes on

    def start(self, keep_open_window: bool) -> None:
        """Call this before writing. It makes a window of what a killed run left open, or else drops that."""
        for window in self.saved_open_windows() if keep_open_window else ():
            self.add_recovered_window(window)
        self.db.execute("DELETE FROM open")
        # A killed run may have written a window and not synced it. This commit does, before it can be sent.
        write_fact(self.db, "opened", secrets.token_hex(4))
        self.commit()

    def saved_open_windows(self) -> list[OpenWindow]:
        """The open window, ended where its saved entries end.

        A damaged minute counts as 'stopped' and begins another window, because a station takes such time to
        lie at a window's start when it compares windows that overlap.
        """
        windows: list[OpenWindow] = []
        for setup_id, body in self.db.execute("SELECT setup, body FROM open ORDER BY id").fetchall():
            row = read_row(self.db, body, _OpenWindowRow, "a minute of the open window")
            if not row or not (setup := self.setup(setup_id)):
                continue
            last = windows.pop() if windows else OpenWindow(setup, row.origin, row.start_s, row.end_s)
            from_s = last.entries[-1].end_s if last.entries else last.start_s
            to_s = row.entries[0].start_s
            if to_s - from_s > SEGMENT_S + 1:  # the window before may hold up to one segment of this one
                windows += last.cut_short()
                start_s = windows[-1].end_s if windows else last.start_s
                last = replace(last, start_s=start_s, entries=(Missed(from_s, to_s, "stopped"),))
            windows.append(replace(last, setup=setup, origin=row.origin, entries=last.entries + row.entries))
        return windows[:-1] + windows[-1].cut_short() if windows else []

    def read_value(self, name: str, kind: type[T], default: T) -> T:
        return read_fact(self.db, f"value {name}", kind, default)

    def write_value(self, name: str, value: object) -> None:
        """Keep a small value through restarts and power cuts."""
        write_fact(self.db, f"value {name}", value)
        self.commit()

    def deployment(self, site: str) -> str:
        """A random id, renewed when the site changes or the card is in another board."""
        known, deployment = read_fact(self.db, "deployment", tuple[str, str], ("", ""))
        if known != site or not deployment or read_fact(self.db, "board", str, self._board) != self._board:
            write_fact(self.db, "deployment", (site, deployment := secrets.token_hex(4)))
        write_fact(self.db, "board", self._board)
        self.commit()
        return deployment

    def resume(self, origin: TimeOrigin, uptime_s: float) -> EarlierRun:
        """Call once at the start of a live run."""
        for boot in boots.all_boots(self.db):
            # An earlier boot's last clock correction goes out in a new window. If that is lost on the way,
            # the station sees a gap and asks for it, which it would not do for a window that was sent again.
            corrected_late = boot.origin.clock == "synced" and 0 < boot.edge_s <= boot.origin.set_at_s
            if corrected_late and boot.origin.boot != origin.boot and (setup := self.setup(boot.setup)):
                end_s = max(boot.origin.set_at_s, boot.edge_s) + 1
                stopped = Missed(boot.edge_s, end_s, "stopped")
                self.add_recovered_window(OpenWindow(setup, boot.origin, boot.edge_s, end_s, (stopped,)))
        self.set_clock(origin, uptime_s)
        boot = boots.read_boot(self.db, origin.boot) or boots.add_boot(self.db, origin)
        earlier_run = boots.count_start(self.db, boot, uptime_s)
        self.commit()
        return earlier_run

    def set_clock(self, origin: TimeOrigin, uptime_s: float) -> None:
        """Time all windows of a live boot by `origin`, unless it is unsynced and the stored one is synced."""
        origin = replace(origin, set_at_s=int(uptime_s))
        if (boot := boots.read_boot(self.db, origin.boot)) is None:
            boots.add_boot(self.db, origin)
        elif not origin.improves_on(boot.origin):
            return
        elif boots.correct_start(self.db, boot, origin):
            self.rewind_waiting()
        self.commit()

    def save(
        self, closed: Sequence[OpenWindow], still_open: OpenWindow | None, replayed: Mapping[str, float]
    ) -> list[Scores]:
        """Save closed windows, the open one's new entries and a replay's progress, all in one transaction."""
        messages, saved = [], 0 if closed else self._saved_entries
        for seq, window in enumerate(closed, self._last_seq + 1):
            self.add_setup(window.setup)
            timed = replace(window, origin=self._best_origin(window.origin))
            messages.append(summarise_window(timed, self._stream, seq))
            self.add_window(messages[-1], window.entries)
        if closed:
            self.db.execute("DELETE FROM open")
        if still_open and (new_entries := still_open.entries[saved:]):
            self.add_setup(setup := still_open.setup)
            origin = self._best_origin(still_open.origin)
            row = _OpenWindowRow(origin, still_open.start_s, still_open.end_s, new_entries)
            self.db.execute("INSERT INTO open (setup, body) VALUES (?, ?)", (setup.id, encode_value(row)))
            saved += len(new_entries)
        self.db.executemany("REPLACE INTO replayed VALUES (?, ?)", replayed.items())
        self.commit()
        self._last_seq, self._saved_entries = self._last_seq + len(closed), saved
        return messages

    def commit(self) -> None:
        self.db.commit()
        self._uncommitted_acks = 0

    def make_room(self) -> None:
        """Keep the store within its size cap, and once a day delete what has expired."""
        if (day := rows.total_length_s(self.db) // rows.DAY_S) != self._expired_day:
            retention.expire_old_windows(self.db)
            streams.forget_empty_streams(self.db)
            # A damaged id would count as backlog for ever. The station notices its window's gap and asks.
            if self.db.execute("DELETE FROM outbox WHERE id NOT IN (SELECT id FROM windows)").rowcount:
                record_damaged_row(self.db, "a mark that a window is undelivered")
            self._expired_day = day
        retention.keep_within_cap(self.db, self._cap_bytes)

    def _best_origin(self, origin: TimeOrigin) -> TimeOrigin:
        boot = boots.read_boot(self.db, origin.boot)
        return boot.origin if boot else origin

    def add_setup(self, setup: Setup) -> None:
        """Add the setup if it is new, or replace it if the stored copy is damaged."""
        if self.setup(setup.id) is None:
            upsert = "INSERT INTO setups VALUES (?, false, ?) ON CONFLICT DO UPDATE SET body = excluded.body"
            self.db.execute(upsert, (setup.id, encode_value(setup)))

    def add_recovered_window(self, recovered: OpenWindow) -> None:
        """Add a window that is made of stored state, which a copy of this store may make too."""
        window = summarise_window(recovered, "", 1)
        self.add_setup(recovered.setup)
        self.add_window(replace(window, stream=streams.stream_named_by(window)), recovered.entries)

    def add_window(self, window: Scores, entries: tuple[TimelineEntry, ...] | None) -> int:
        """Add the window as undelivered, unless it is here already. Return its id."""
        if row := self.db.execute(_ID_BY_KEY, (window.stream, window.seq)).fetchone():
            return int(row[0])
        row_id, odometer_s = rows.newest_id(self.db) + 1, rows.total_length_s(self.db) + window.length_s
        self.db.execute(
            "INSERT INTO windows VALUES (?, ?, ?, ?, ?, ?)",
            (row_id, window.stream, window.seq, window.boot, odometer_s, encode_value(window)),
        )
        self.db.execute("REPLACE INTO outbox VALUES (?)", (row_id,))
        if entries:
            self.db.execute("REPLACE INTO segments VALUES (?, ?)", (row_id, encode_value(entries)))
        self.db.execute(
            "INSERT INTO streams VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET last = max(last, excluded.last)",
            (window.stream, window.sensor, window.seq),
        )
        boots.extend_to_window(self.db, window, entries[-1].end_s if entries else None)
        return row_id

    def acknowledge(self, windows: Iterable[Scores]) -> None:
        """Mark windows as delivered, except those whose time was corrected while they were in flight."""
        read_boot = cache(partial(boots.read_boot, self.db))
        for window in windows:
            boot = read_boot(window.boot) if window.clock != "file" else None
            if not boot or boot.origin.clock_set_s == window.clock_set_s:
                self.mark_delivered(window)
                self._uncommitted_acks += 1
        if self._uncommitted_acks >= _ACKS_PER_COMMIT:
            self.commit()

    def mark_delivered(self, window: Scores) -> None:
        self.db.execute(f"DELETE FROM outbox WHERE id = ({_ID_BY_KEY})", (window.stream, window.seq))
        self.db.execute("DELETE FROM listed WHERE stream = ?", (window.stream,))  # so that it is listed soon

    def mark_listed(self, status: Status) -> None:
        """Call when a broker has acknowledged this status, so that the next one lists other streams."""
        streams.mark_listed(self.db, status)

    def set_setup_waiting(self, setup_id: str, waiting: bool) -> None:
        """A setup waits from when it is sent until it is acknowledged, even if its windows get through."""
        update = "UPDATE setups SET waiting = ? WHERE id = ? AND waiting != ?"
        self.db.execute(update, (waiting, setup_id, waiting))

    def waiting_setups(self) -> list[str]:
        return [row[0] for row in self.db.execute("SELECT id FROM setups WHERE waiting").fetchall()]

    def setup(self, setup_id: str) -> Setup | None:
        """None if it is damaged, or if the store that its windows came from has failed since."""
        if not self._last_setup or self._last_setup.id != setup_id:
            row = self.db.execute("SELECT body FROM setups WHERE id = ?", (setup_id,)).fetchone()
            self._last_setup = read_row(self.db, row[0], Setup, f"setup {setup_id}") if row else None
        return self._last_setup

    def rewind_waiting(self) -> None:
        """Make `next_waiting` begin again at the oldest undelivered window."""
        self._waiting_after = 0

    def next_waiting(self, limit: int, skipped_sensors: Sequence[str] = ()) -> list[Scores]:
        """The next undelivered windows, oldest first. A correction of the clock rewinds this."""
        marks = ", ".join("?" * len(skipped_sensors))
        wanted = f"stream NOT IN (SELECT stream FROM streams WHERE sensor IN ({marks}))"
        clause = f"JOIN outbox USING (id) WHERE outbox.id > ? AND {wanted} ORDER BY outbox.id"
        found = self._read_windows(clause, (self._waiting_after, *skipped_sensors), limit)
        # With none found it moves on too, or it would search the skipped windows at every call.
        self._waiting_after = found[-1][0] if found else rows.newest_id(self.db)
        return [window for _, window in found]

    def delivered(self, stream: str, first: int, last: int, limit: int) -> list[Scores]:
        """The windows for a request to resend. Undelivered ones are left out, as they are sent anyway."""
        where = "WHERE stream = ? AND seq BETWEEN ? AND ? AND id NOT IN (SELECT id FROM outbox)"
        found = self._read_windows(f"{where} ORDER BY seq", (stream, first, last), limit)
        return [window for _, window in found]

    def windows(self, after: int, limit: int) -> list[tuple[int, Scores]]:
        """All windows, oldest first. Each comes with its id, to give as `after` in the next call."""
        return self._read_windows("WHERE id > ? ORDER BY id", (after,), limit)

    def unexported_windows(self, limit: int, most_batches: int) -> list[list[Scores]]:
        """The oldest windows that are in no results file yet, in batches of a bounded size."""
        after = read_fact(self.db, "exported", int, 0)
        batches: list[list[Scores]] = []
        while len(batches) < most_batches and (found := self.windows(after, limit)):
            batches.append([window for _, window in found])
            after, limit = found[-1][0], limit - len(found)
        return batches

    def mark_exported(self, last: Scores) -> bool:
        """Record that the windows up to `last` are in results files. Return whether others remain."""
        if row := self.db.execute(_ID_BY_KEY, (last.stream, last.seq)).fetchone():
            write_fact(self.db, "exported", row[0])
            self.commit()
        return not row or row[0] < rows.newest_id(self.db)

    def newest_windows(self, before: int | None, limit: int) -> list[tuple[int, Scores]]:
        return self._read_windows("WHERE id < ? ORDER BY id DESC", (before or 2**62,), limit)

    def entries(self, stream: str, seq: int) -> tuple[TimelineEntry, ...] | None:
        """A window's segments and missed stretches, if they are still held."""
        query = f"SELECT body FROM segments WHERE id = ({_ID_BY_KEY})"
        row = self.db.execute(query, (stream, seq)).fetchone()
        name = f"the segments of window {seq} of stream {stream}"
        return read_row(self.db, row[0], tuple[TimelineEntry, ...], name) if row else None

    def _read_windows(self, clause: str, values: Sequence[object], limit: int) -> list[tuple[int, Scores]]:
        """Large windows come fewer at a time, so that memory stays bounded. Damaged ones are skipped."""
        found: list[tuple[int, Scores]] = []
        damaged, cells, read_boot = [], 0, cache(partial(boots.read_boot, self.db))
        query = f"SELECT id, stream, seq, body FROM windows {clause}"
        with closing(self.db.execute(query, values)) as cursor:
            while len(found) < limit and cells < _MOST_CELLS and (row := cursor.fetchone()):
                if not (window := decode_value(row[3], Scores)):
                    damaged.append(row[:3])
                    continue
                boot = read_boot(window.boot) if window.clock != "file" else None
                found.append((row[0], correct_times(window, boot.origin) if boot else window))
                cells += sum(1 + len(cell.segments) // 4 for cell in window.classes.values())
        for row_id, stream, seq in damaged:
            # The row stays, because a deleted id would be used again, and readers have gone past it.
            if record_damaged_row(self.db, f"window {seq} of stream {stream}"):
                retention.count_given_up(self.db, {"damaged_windows": 1})
            if not rows.is_read_only(self.db):
                self.db.execute("DELETE FROM outbox WHERE id = ?", (row_id,))
        return found

    def replayed_s(self, recording: str) -> float:
        query = "SELECT CAST(done_s AS REAL) FROM replayed WHERE recording = ?"
        row = self.db.execute(query, (recording,)).fetchone()
        return float(row[0] or 0) if row else 0

    def backlog(self) -> int:
        return int(self.db.execute("SELECT count(*) FROM outbox").fetchone()[0])

    def undelivered(self) -> int:
        """The number of windows and setups that wait to be sent."""
        return self.backlog() + len(self.waiting_setups())

    def given_up(self) -> dict[str, int]:
        return retention.given_up(self.db)

    def held_ranges(self, sensor: str) -> dict[str, HeldRange]:
        return streams.held_ranges(self.db, sensor)
