"""One SQLite store: the open window, every window and its segments, and which of them wait to be sent.

Each method that adds something ends with a synced commit, so a window that can be read has reached the disk.
Acknowledgements ride along with a later commit: losing one only sends a window twice.
"""

import secrets
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from tinamou.audio.segments import SEGMENT_S, Missed
from tinamou.report.messages import HeldRange, Scores, Setup, Status
from tinamou.report.window_message import correct_times, summarise_window
from tinamou.report.windows import OpenWindow, TimelineEntry, TimeOrigin
from tinamou.store import boots, retention, rows, streams
from tinamou.store.boots import Resumption
from tinamou.store.rows import fact, note_damage, read_row, set_fact
from tinamou.store.schema import DamageError, freeze, thaw

T = TypeVar("T")

_ACKS_PER_COMMIT = 100
_MOST_CELLS = 6000  # in one answer. A cell is one class in one window, or four of its listed segments
_CACHED_SETUPS = 4
_BY_KEY = "SELECT id FROM windows WHERE stream = ? AND seq = ?"


class _Piece(NamedTuple):
    """Some entries of the open window, with its edges."""

    origin: TimeOrigin
    start_s: int
    end_s: int
    entries: tuple[TimelineEntry, ...]


@dataclass(frozen=True)
class Holdings:
    backlog: int
    streams: dict[str, HeldRange]
    given_up: dict[str, int]


class Store:
    """Not for two threads at once. Any method can raise one of `UNREADABLE`, but none for one bad row."""

    def __init__(self, db: sqlite3.Connection, board: str, cap_bytes: int) -> None:
        self.db, self.board, self._cap_bytes = db, board, cap_bytes
        self._last_numbers: dict[str, tuple[str, int]] = {}  # by sensor name, and never stored
        self._setups: dict[str, Setup] = {}
        self._open_saved = 0  # entries of the open window
        self._loose_acks = 0
        self._expired_day: int | None = None
        # The start of the open window, if a failing disk had it and it has become a window of its own.
        self.rescued_head: OpenWindow | None = None
        self._waiting_after = 0  # the id at which `next_waiting` goes on

    def leftovers(self) -> list[OpenWindow]:
        """The open window as far as it was saved, ended there.

        A damaged minute counts as 'stopped' and begins another window, because a station takes such time to
        lie at a window's start when it compares windows that overlap.
        """
        drafts: list[OpenWindow] = []
        for setup_id, body in self.db.execute("SELECT setup, body FROM open ORDER BY id").fetchall():
            piece = read_row(self.db, body, _Piece, "a minute of the open window")
            if not piece or not (setup := self.setup(setup_id)):
                continue
            draft = drafts.pop() if drafts else OpenWindow(setup, piece.origin, piece.start_s, piece.end_s)
            from_s = draft.entries[-1].end_s if draft.entries else draft.start_s
            to_s = piece.entries[0].start_s
            if to_s - from_s > SEGMENT_S + 1:  # the window before may hold up to one segment of this one
                drafts += draft.cut_short()
                start_s = drafts[-1].end_s if drafts else draft.start_s
                draft = replace(draft, start_s=start_s, entries=(Missed(from_s, to_s, "stopped"),))
            drafts.append(
                replace(draft, setup=setup, origin=piece.origin, entries=draft.entries + piece.entries)
            )
        return drafts[:-1] + drafts[-1].cut_short() if drafts else []

    def close_leftover(self) -> None:
        """Make windows of what a killed run left open."""
        for draft in self.leftovers():
            self.add_lone_window(draft)
        self.drop_leftover()

    def drop_leftover(self) -> None:
        self.db.execute("DELETE FROM open")
        # A killed run may have written a window and not synced it. This commit does, before it can be sent.
        set_fact(self.db, "opened", secrets.token_hex(4))
        self.commit()

    def recall(self, name: str, kind: type[T], default: T) -> T:
        return fact(self.db, f"value {name}", kind, default)

    def remember(self, name: str, value: object) -> None:
        """Keep a small value through restarts and power cuts."""
        set_fact(self.db, f"value {name}", value)
        self.commit()

    def deployment(self, site: str) -> str:
        """A random id, renewed when the site changes or the card is in another board."""
        known, deployment = fact(self.db, "deployment", tuple[str, str], ("", ""))
        if known != site or not deployment or fact(self.db, "board", str, self.board) != self.board:
            set_fact(self.db, "deployment", (site, deployment := secrets.token_hex(4)))
        set_fact(self.db, "board", self.board)
        self.commit()
        return deployment

    def resume(self, origin: TimeOrigin, uptime_s: float) -> Resumption:
        """Call once at the start of a live run."""
        for boot in boots.all_boots(self.db):
            # A window that is sent again leaves no gap if it is lost. A new one does, and is then asked for.
            needed = boot.origin.boot != origin.boot and boots.was_corrected_after_its_last_window(boot)
            if needed and (setup := self.setup(boot.setup)):
                end_s = max(boot.origin.set_at_s, boot.edge_s) + 1
                stopped = Missed(boot.edge_s, end_s, "stopped")
                self.add_lone_window(OpenWindow(setup, boot.origin, boot.edge_s, end_s, (stopped,)))
        self.set_clock(origin, uptime_s)
        boot = boots.read_boot(self.db, origin.boot) or boots.add_boot(self.db, origin)
        past = boots.note_start(self.db, boot, uptime_s)
        self.commit()
        return past

    def set_clock(self, origin: TimeOrigin, uptime_s: float = 0) -> None:
        """Time every window of a live boot by what the clock says at `uptime_s`, unless that is worse."""
        origin = replace(origin, set_at_s=int(uptime_s))
        if (boot := boots.read_boot(self.db, origin.boot)) is None:
            boots.add_boot(self.db, origin)
        elif not origin.improves_on(boot.origin):
            return
        elif boots.correct(self.db, boot, origin):
            self.rewind_waiting()
        self.commit()

    def save(
        self,
        closed: Sequence[OpenWindow],
        draft: OpenWindow | None,
        replayed: Mapping[str, float] | None = None,
    ) -> list[Scores]:
        """Number the closed windows; keep the open one's new entries and a replay's progress. All or none."""
        windows, numbers, saved = [], dict(self._last_numbers), 0 if closed else self._open_saved
        draft = next(iter(self._uncounted(draft)), None) if draft else None
        for one in chain.from_iterable(map(self._uncounted, closed)):
            stream, seq = numbers.get(one.setup.sensor) or (streams.random_stream(), 0)
            numbers[one.setup.sensor] = stream, seq + 1
            self.add_setup(one.setup)
            windows.append(
                summarise_window(replace(one, origin=self._best_epoch(one.origin)), stream, seq + 1)
            )
            self.add_window(windows[-1], one.entries)
        if closed:
            self.db.execute("DELETE FROM open")
        if draft and len(draft.entries) > saved:
            self.add_setup(draft.setup)
            piece = _Piece(self._best_epoch(draft.origin), draft.start_s, draft.end_s, draft.entries[saved:])
            self.db.execute("INSERT INTO open (setup, body) VALUES (?, ?)", (draft.setup.id, freeze(piece)))
            saved = len(draft.entries)
        self.db.executemany("REPLACE INTO replayed VALUES (?, ?)", (replayed or {}).items())
        self.commit()
        self._last_numbers, self._open_saved = numbers, saved
        return windows

    def commit(self) -> None:
        self.db.commit()
        self._loose_acks = 0

    def make_room(self) -> None:
        if (day := rows.odometer_s(self.db) // rows.DAY_S) != self._expired_day:
            retention.expire(self.db)
            streams.forget_empty_streams(self.db)
            # A changed id would count as backlog for ever. Its window passes for delivered, and is asked for.
            if self.db.execute("DELETE FROM outbox WHERE id NOT IN (SELECT id FROM windows)").rowcount:
                note_damage(self.db, "a mark that a window is undelivered")
            self._expired_day = day
        retention.keep_within(self.db, self._cap_bytes)

    def _best_epoch(self, origin: TimeOrigin) -> TimeOrigin:
        boot = boots.read_boot(self.db, origin.boot)
        return boot.origin if boot else origin

    def _uncounted(self, draft: OpenWindow) -> list[OpenWindow]:
        head = self.rescued_head
        if (
            not head
            or head.origin.boot != draft.origin.boot
            or not draft.start_s <= head.start_s < draft.end_s
        ):
            return [draft]
        rest = tuple(entry for entry in draft.entries if entry.end_s > head.entries[-1].end_s)
        return [replace(draft, start_s=min(head.end_s, draft.end_s - 1), entries=rest)] if rest else []

    def add_setup(self, setup: Setup) -> None:
        """Also mends a damaged copy."""
        if self.setup(setup.id) is None:
            upsert = "INSERT INTO setups VALUES (?, false, ?) ON CONFLICT DO UPDATE SET body = excluded.body"
            self.db.execute(upsert, (setup.id, freeze(setup)))

    def add_lone_window(self, draft: OpenWindow) -> None:
        """Add a window that is made of stored state, which a copy of this store may make too."""
        window = summarise_window(draft, "", 1)
        self.add_setup(draft.setup)
        self.add_window(replace(window, stream=streams.stream_named_by(window)), draft.entries)

    def add_window(self, window: Scores, entries: tuple[TimelineEntry, ...] | None) -> int:
        """Add it as waiting, unless it is here already. Return its id."""
        if row := self.db.execute(_BY_KEY, (window.stream, window.seq)).fetchone():
            return int(row[0])
        row_id, odometer_s = self.newest_id() + 1, rows.odometer_s(self.db) + window.length_s
        self.db.execute(
            "INSERT INTO windows VALUES (?, ?, ?, ?, ?, ?)",
            (row_id, window.stream, window.seq, window.boot, odometer_s, freeze(window)),
        )
        self.db.execute("REPLACE INTO outbox VALUES (?)", (row_id,))
        if entries:
            self.db.execute("REPLACE INTO segments VALUES (?, ?)", (row_id, freeze(entries)))
        self.db.execute(
            "INSERT INTO streams VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET last = max(last, excluded.last)",
            (window.stream, window.sensor, window.seq),
        )
        boots.note_window(self.db, window, entries[-1].end_s if entries else None)
        return row_id

    def acknowledge(self, windows: Iterable[Scores]) -> None:
        """A window whose boot was corrected while it was on its way stays waiting."""
        read_boot = cache(partial(boots.read_boot, self.db))
        for window in windows:
            boot = read_boot(window.boot) if window.clock != "file" else None
            if not boot or boot.origin.clock_set_s == window.clock_set_s:
                self.db.execute(f"DELETE FROM outbox WHERE id = ({_BY_KEY})", (window.stream, window.seq))
                streams.note_delivery(self.db, window.stream)
                self._loose_acks += 1
        if self._loose_acks >= _ACKS_PER_COMMIT:
            self.commit()

    def note_listed(self, status: Status) -> None:
        """Call when a broker has acknowledged this status, so that the next one lists other streams."""
        streams.note_listed(self.db, status)

    def set_setup_waiting(self, setup_id: str, waiting: bool) -> None:
        """A setup waits from when it is sent until it is acknowledged, even if its windows get through."""
        update = "UPDATE setups SET waiting = ? WHERE id = ? AND waiting != ?"
        self.db.execute(update, (waiting, setup_id, waiting))

    def offer_setup(self, setup_id: str) -> Setup | None:
        setup = self.setup(setup_id)
        self.set_setup_waiting(setup_id, setup is not None)
        return setup

    def waiting_setups(self) -> list[str]:
        return [row[0] for row in self.db.execute("SELECT id FROM setups WHERE waiting").fetchall()]

    def setup(self, setup_id: str) -> Setup | None:
        """None if it is damaged, or if the store that its windows came from has failed since."""
        if setup_id not in self._setups:
            row = self.db.execute("SELECT body FROM setups WHERE id = ?", (setup_id,)).fetchone()
            if not row or not (setup := read_row(self.db, row[0], Setup, f"setup {setup_id}")):
                return None
            if len(self._setups) >= _CACHED_SETUPS:
                del self._setups[next(iter(self._setups))]
            self._setups[setup_id] = setup
        return self._setups[setup_id]

    def rewind_waiting(self) -> None:
        """Make `next_waiting` begin again at the oldest undelivered window."""
        self._waiting_after = 0

    def next_waiting(self, limit: int, skipped_sensors: Sequence[str] = ()) -> list[Scores]:
        """The next undelivered windows, oldest first. A correction of the clock rewinds this."""
        marks = ", ".join("?" * len(skipped_sensors))
        skipped = f"SELECT stream FROM streams WHERE sensor IN ({marks})"
        clause = (
            f"JOIN outbox USING (id) WHERE outbox.id > ? AND stream NOT IN ({skipped}) ORDER BY outbox.id"
        )
        found = self._windows(clause, (self._waiting_after, *skipped_sensors), limit)
        # With none found it moves on too, or it would search the skipped windows at every call.
        self._waiting_after = found[-1][0] if found else self.newest_id()
        return [window for _, window in found]

    def delivered(self, stream: str, first: int, last: int, limit: int) -> list[Scores]:
        """What a request to resend can get. Waiting windows are on their way in any case."""
        where = "WHERE stream = ? AND seq BETWEEN ? AND ? AND id NOT IN (SELECT id FROM outbox)"
        return [window for _, window in self._windows(f"{where} ORDER BY seq", (stream, first, last), limit)]

    def windows(self, after: int, limit: int) -> list[tuple[int, Scores]]:
        """All windows, oldest first, each with the `after` that leads on from it."""
        return self._windows("WHERE id > ? ORDER BY id", (after,), limit)

    def unexported(self, limit: int, most_batches: int) -> list[list[Scores]]:
        """The oldest windows that are in no results file yet, in batches of a bounded size."""
        after = fact(self.db, "exported", int, 0)
        batches: list[list[Scores]] = []
        while len(batches) < most_batches and (found := self.windows(after, limit)):
            batches.append([window for _, window in found])
            after, limit = found[-1][0], limit - len(found)
        return batches

    def mark_exported(self, last: Scores) -> bool:
        """Record that the windows up to `last` are in results files. Return whether others remain."""
        if row := self.db.execute(_BY_KEY, (last.stream, last.seq)).fetchone():
            set_fact(self.db, "exported", row[0])
            self.commit()
        return not row or row[0] < self.newest_id()

    def newest_id(self) -> int:
        return rows.newest_id(self.db)

    def newest(self, before: int | None, limit: int) -> list[tuple[int, Scores]]:
        return self._windows("WHERE id < ? ORDER BY id DESC", (before or 2**62,), limit)

    def entries(self, stream: str, seq: int) -> tuple[TimelineEntry, ...] | None:
        """A window's segments and missed stretches, if they are still held."""
        row = self.db.execute(f"SELECT body FROM segments WHERE id = ({_BY_KEY})", (stream, seq)).fetchone()
        name = f"the segments of window {seq} of stream {stream}"
        return read_row(self.db, row[0], tuple[TimelineEntry, ...], name) if row else None

    def _windows(self, clause: str, values: Sequence[object], limit: int) -> list[tuple[int, Scores]]:
        """Fewer than asked for where they are large, so that memory stays bounded. Skips damaged ones."""
        found: list[tuple[int, Scores]] = []
        damaged, cells, read_boot = [], 0, cache(partial(boots.read_boot, self.db))
        with closing(
            self.db.execute(f"SELECT id, stream, seq, body FROM windows {clause}", values)
        ) as cursor:
            while len(found) < limit and cells < _MOST_CELLS and (row := cursor.fetchone()):
                try:
                    window = thaw(row[3], Scores)
                except DamageError:
                    damaged.append(row[:3])
                    continue
                boot = read_boot(window.boot) if window.clock != "file" else None
                found.append((row[0], correct_times(window, boot.origin) if boot else window))
                cells += sum(1 + len(cell.segments) // 4 for cell in window.classes.values())
        for row_id, stream, seq in damaged:
            # The row stays, because a deleted id would be used again, and readers have gone past it.
            if note_damage(self.db, f"window {seq} of stream {stream}"):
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
        return self.backlog() + len(self.waiting_setups())

    def lost_windows(self) -> int:
        return retention.given_up(self.db).get("undelivered_windows", 0)

    def holdings(self, sensor: str) -> Holdings:
        return Holdings(self.backlog(), streams.held_ranges(self.db, sensor), retention.given_up(self.db))
